#include "../../e2c/trace/fold.h"
#include "../../e2c/trace/sequence.h"

#include "e2c/trace/reader.h"
#include "e2c/trace/writer.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

static uint64_t random_below(uint64_t *state, uint64_t limit)
{
    *state += 0x632be59bd9b4e019;
    return hash_mix(hash_mix(*state)) % limit;
}

struct values {
    int64_t *items;
    size_t count;
};

/* The same seed gives the same calls, as a function's body would. */
static void add_program(struct values *values, uint64_t seed, int depth, uint64_t alphabet)
{
    for (uint64_t left = 1 + random_below(&seed, 4); left > 0; left--) {
        if (depth == 0 || random_below(&seed, 2)) {
            *APPEND(values->items, values->count) = (int64_t)random_below(&seed, alphabet) - 2;
            continue;
        }
        uint64_t body = random_below(&seed, UINT64_MAX);
        for (uint64_t iterations = 1 + random_below(&seed, 4); iterations > 0; iterations--)
            add_program(values, body, depth - 1, alphabet);
    }
}

/* Checks that the values round-trip, in order and by index. Returns their encoded size in bytes. */
static size_t round_trip(const struct values *values)
{
    struct column column = {0};
    for (size_t i = 0; i < values->count; i++)
        column_add(&column, values->items[i]);
    autobuffer struct buffer bytes = {0};
    column_finish(&column, &bytes);

    struct sequence sequence;
    cr_assert(sequence_parse(&sequence, input_create(bytes.data, bytes.length)));
    autowalk struct sequence_walk walk;
    walk_start(&walk, &sequence, column.base);
    int64_t value = 0;
    for (size_t i = 0; i < values->count; i++) {
        if (!walk_next_value(&walk, &value) || value != values->items[i])
            cr_assert_fail("value %zu of %zu differs", i, values->count);
        if (i % (values->count / 16 + 1) == 0 &&
            (!column_get_value(&sequence, column.base, i, &value) || value != values->items[i]))
            cr_assert_fail("value %zu differs when sought", i);
    }
    if (sequence.top.length != 1 && sequence.top.length != values->count)
        cr_assert_fail("the length differs");
    sequence_clear(&sequence);
    return bytes.length;
}

Test(trace_fold, random_programs_round_trip_in_bounded_size)
{
    for (uint64_t seed = 0; seed < 300; seed++) {
        size_t sizes[2];
        for (int i = 0; i < 2; i++) {
            struct values values = {0};
            for (int iteration = 0; iteration < (i ? 96 : 24); iteration++)
                add_program(&values, seed, 3, seed % 2 ? 4 : 1000);
            sizes[i] = round_trip(&values);
            free(values.items);
        }
        if (sizes[1] > 2 * sizes[0] + 4)
            cr_assert_fail("seed %d: %zu bytes, then %zu", (int)seed, sizes[0], sizes[1]);
    }
}

Test(trace_fold, noise_round_trips_past_the_window)
{
    static const uint64_t alphabets[] = {2, 3, 50, COLUMN_LIMIT};
    uint64_t seed = 1;
    for (size_t i = 0; i < 200; i++) {
        struct values values = {0};
        for (size_t left = i == 2 ? 150000 : i; left > 0; left--)
            *APPEND(values.items, values.count) =
                (int64_t)random_below(&seed, alphabets[i % 4]) - (int64_t)alphabets[i % 4] / 3;
        round_trip(&values);
        free(values.items);
    }
}

Test(trace_fold, long_bodies_fold_even_from_few_symbols)
{
    static const uint64_t alphabets[] = {3, 100000};
    for (size_t i = 0; i < ARRAY_LEN(alphabets); i++) {
        struct fold fold = {0};
        size_t memory = 0;
        for (int iteration = 0; iteration < 12; iteration++) {
            uint64_t seed = 7;
            for (int call = 0; call < 10000; call++)
                fold_add(&fold, (int64_t)random_below(&seed, alphabets[i]));
            memory = iteration == 3 ? fold_estimate_memory(&fold) : memory;
        }
        cr_expect_eq(fold_estimate_memory(&fold), memory);
        autobuffer struct buffer bytes = {0};
        fold_finish(&fold, &bytes);
        cr_expect_lt(bytes.length, i ? 40000 : 25000, "%zu bytes", bytes.length);
    }
}

Test(trace_fold, values_that_follow_the_iteration_take_a_few_bytes)
{
    struct values values = {0};
    for (int64_t iteration = 0; iteration < 20000; iteration++) {
        for (int64_t side = 0; side < 4; side++)
            *APPEND(values.items, values.count) =
                side == 2 ? TRACE_NULL : iteration % 500 * 8 + side;
    }
    cr_expect_lt(round_trip(&values), 64);
    free(values.items);
}

static const char SITES[16];

static char *name_site(const void *site)
{
    return xasprintf("site%d", (int)((const char *)site - SITES) / 2); /* some share a name */
}

typedef void rank_program(struct rank_log *log, int rank, int ranks, void *context);

static void write_trace(int ranks, rank_program *program, void *context, struct buffer *file)
{
    autoerror struct error err = {0};
    scoped(trace_merger) struct trace_merger *merger = trace_merger_create();
    for (int rank = 0; rank < ranks; rank++) {
        scoped(rank_log) struct rank_log *log = rank_log_create();
        program(log, rank, ranks, context);
        autobuffer struct buffer bytes = {0};
        rank_log_finish(log, &(struct rank_totals){1000000000, false, name_site}, &bytes);
        if (trace_merger_add(merger, bytes.data, bytes.length, &err) < 0)
            cr_assert_fail("%s", err.message);
    }
    cr_assert_eq(trace_merger_finish(merger, "test", "none", file, &err), 0);
}

static struct trace *record_trace(int ranks, rank_program *program, void *context)
{
    autoerror struct error err = {0};
    autobuffer struct buffer file = {0};
    write_trace(ranks, program, context, &file);
    struct trace *trace = trace_parse(file.data, file.length, &err);
    cr_assert_not_null(trace, "%s", err.message);
    return trace;
}

static void fill_at_random(struct trace_call *call, uint64_t *seed, int rank, int64_t items[][4])
{
    for (int field = 1; field < TRACE_FIRST_LIST; field++)
        call->value[field] = (int64_t)random_below(seed, 6) + (field % 2 ? rank : TRACE_UNKNOWN);
    call->value[TRACE_FLAG] = random_below(seed, 4) == 0;
    for (int field = TRACE_FIRST_LIST; field < TRACE_FIELD_LIMIT; field++) {
        call->list[field] = (struct trace_list){items[field], random_below(seed, 5)};
        for (int i = 0; i < 4; i++)
            items[field][i] = (int64_t)random_below(seed, 5) - 1;
    }
    call->list[TRACE_SOURCES].length = call->list[TRACE_REQUESTS].length;
    call->list[TRACE_MATCHED_TAGS].length = call->list[TRACE_REQUESTS].length;
}

struct late_match {
    struct match *match;
    int64_t source, tag;
};

/* Calls of any kind, whose receives complete out of order. `context` gets each rank's lines. */
static void add_random_calls(struct rank_log *log, int rank, int, void *context)
{
    static const enum trace_kind common[] = {CALL_IRECV, CALL_STARTALL, CALL_TEST, CALL_TEST};
    struct buffer *lines = (struct buffer *)context + rank;
    struct late_match late[8] = {0};
    uint64_t seed = (uint64_t)rank % 3;
    for (int i = 0; i < 2000 + 100 * (rank % 2); i++) {
        struct trace_call call = {random_below(&seed, 2) ? common[random_below(&seed, 4)]
                                                         : random_below(&seed, TRACE_KIND_LIMIT)};
        int64_t items[TRACE_FIELD_LIMIT][4];
        fill_at_random(&call, &seed, rank, items);
        rank_log_add(log, &SITES[random_below(&seed, 2)], &call, 10, 10);
        trace_add_call(lines, &call);
        bool is_list = trace_kind_has(call.kind, TRACE_SOURCES);
        size_t posted = is_list ? call.list[TRACE_SOURCES].length : call.kind == CALL_IRECV;
        for (size_t j = 0; j < posted; j++) {
            struct late_match *slot = &late[random_below(&seed, ARRAY_LEN(late))];
            if (slot->match)
                match_resolve(slot->match, slot->source, slot->tag);
            *slot = (struct late_match){
                rank_log_expect(log, call.value[TRACE_PEER], call.value[TRACE_TAG]),
                is_list ? items[TRACE_SOURCES][j] : call.value[TRACE_SOURCE],
                is_list ? items[TRACE_MATCHED_TAGS][j] : call.value[TRACE_MATCHED_TAG]};
        }
    }
    for (size_t i = 0; i < ARRAY_LEN(late); i++)
        match_resolve(late[i].match, late[i].source, late[i].tag);
}

Test(trace, random_calls_of_every_kind_round_trip_on_every_rank)
{
    struct buffer lines[7] = {0};
    scoped(trace) struct trace *trace = record_trace(ARRAY_LEN(lines), add_random_calls, lines);
    for (int rank = 0; rank < (int)ARRAY_LEN(lines); rank++) {
        autoerror struct error err = {0};
        scoped(trace_cursor) struct trace_cursor *cursor = trace_cursor_create(trace, rank, &err);
        autobuffer struct buffer read = {0};
        for (const struct trace_call *call = nullptr; trace_cursor_next(cursor, &call, &err) > 0;)
            trace_add_call(&read, call);
        cr_expect_null(err.message, "%s", err.message);
        cr_expect(strcmp(buffer_get_text(&read), buffer_get_text(&lines[rank])) == 0, "rank %d",
                  rank);
        buffer_clear(&lines[rank]);
    }
}

/* Tags count the iterations, which `context` gives. */
static void add_stencil_calls(struct rank_log *log, int rank, int ranks, void *context)
{
    int side = (int)sqrt(ranks), row = rank / side, column = rank % side;
    int peers[] = {row > 0 ? rank - side : TRACE_NULL, row < side - 1 ? rank + side : TRACE_NULL,
                   column > 0 ? rank - 1 : TRACE_NULL, column < side - 1 ? rank + 1 : TRACE_NULL};
    struct trace_call call = {CALL_SEND, {[TRACE_COUNT] = 100, [TRACE_SIZE] = 8}};
    for (int iteration = 0; iteration < *(int *)context; iteration++) {
        for (size_t i = 0; i < ARRAY_LEN(peers); i++) {
            call.value[TRACE_PEER] = peers[i];
            call.value[TRACE_TAG] = iteration;
            rank_log_add(log, &SITES[2 * i], &call, 1000, 10);
        }
    }
}

static size_t measure_stencil(int ranks, int iterations)
{
    scoped(trace) struct trace *trace = record_trace(ranks, add_stencil_calls, &iterations);
    return trace_get_info(trace)->file_bytes;
}

Test(trace, a_stencil_hardly_grows_with_ranks_or_iterations)
{
    size_t small = measure_stencil(16, 20);
    size_t wide = measure_stencil(1024, 20), lengthy = measure_stencil(16, 2000);
    cr_expect_lt(wide, small * 11 / 10, "%zu bytes, then %zu", small, wide);
    cr_expect_lt(lengthy, small * 11 / 10, "%zu bytes, then %zu", small, lengthy);
}

static uint64_t get_uneven_time(int rank, int site)
{
    if (site == 0)
        return rank == 37 ? 9000000 : 1000000;
    return 500000 * (uint64_t)(1 + rank % 5);
}

static void add_uneven_calls(struct rank_log *log, int rank, int, void *)
{
    for (int i = 0; i < 20; i++)
        rank_log_add(log, &SITES[i % 2 * 2], &(struct trace_call){CALL_BARRIER},
                     get_uneven_time(rank, i % 2), 2000);
}

Test(trace, ranks_keep_their_own_computing_times_at_each_site)
{
    scoped(trace) struct trace *trace = record_trace(100, add_uneven_calls, nullptr);
    for (int rank = 0; rank < 100; rank++) {
        autoerror struct error err = {0};
        scoped(trace_cursor) struct trace_cursor *cursor = trace_cursor_create(trace, rank, &err);
        const struct trace_call *call = nullptr;
        for (int i = 0; i < 4; i++) {
            cr_assert_eq(trace_cursor_next(cursor, &call, &err), 1);
            double expected = (double)get_uneven_time(rank, i % 2) * 1e-9;
            cr_assert_float_eq(trace_cursor_get_time(cursor)->compute, expected, expected / 1000);
        }
        const struct trace_time *time = trace_cursor_get_time(cursor);
        cr_assert_eq(time->count, 1000);
        cr_assert_float_eq(time->min, 0.5e-3, 1e-6);
        cr_assert_float_eq(time->mean, 1.5e-3, 2e-6);
        cr_assert_float_eq(time->max, 2.5e-3, 3e-6);
        cr_assert_float_eq(time->deviation, sqrt(0.5) * 1e-3, 1e-6);
        cr_assert_float_eq(time->inside, 2e-6, 1e-8);
    }
}

Test(trace, every_truncation_and_changed_byte_is_rejected)
{
    autobuffer struct buffer file = {0};
    write_trace(4, add_stencil_calls, &(int){3}, &file);
    for (size_t i = 1; i < file.length; i++) {
        autoerror struct error err = {0};
        cr_assert_null(trace_parse(file.data, i, &err));
        cr_assert_not_null(strstr(err.message, "truncated"), "%s", err.message);
        file.data[i] ^= 0x10;
        cr_assert_null(trace_parse(file.data, file.length, &err));
        cr_assert_eq(err.status, STATUS_USAGE);
        file.data[i] ^= 0x10;
    }
}
