/* Merges the ranks' logs, storing each distinct sequence once. The sequence and the base that each
 * rank has for a column are themselves columns, with one value per rank. Folding those gives nested
 * strided ranges of ranks, and peers relative to the rank. */
#include "fold.h"
#include "format.h"
#include "time_stats.h"

#include "e2c/trace/writer.h"

#include <string.h>

/* One column across all ranks. */
struct merged_column {
    struct pool variants; /* of sequence numbers */
    struct column choices, bases;
    size_t rank_count;
    int64_t choice, base; /* of the last rank added */
};

struct merged_step {
    size_t latest_rank; /* plus 1 */
    size_t column_count;
    struct merged_column *columns;
};

struct trace_merger {
    size_t rank_count;
    bool is_threaded;
    struct pool omission_names;
    uint64_t *omission_counts;
    size_t omission_count;
    struct pool sequences;
    struct merged_column order, step_numbers;
    struct pool step_keys; /* each is a step's kind and site, as encoded in the file */
    struct merged_step *steps;
    size_t step_count;
    struct timetable times;
};

/* A rank without the step never reads its column, so repeat the previous value, which folds
 * best. */
static void merged_column_fill(struct merged_column *merged, size_t rank_count)
{
    for (; merged->rank_count < rank_count; merged->rank_count++) {
        column_add(&merged->choices, merged->choice);
        column_add(&merged->bases, merged->base);
    }
}

/* `base` is negative if the column has only special values, and so needs none. */
static void merged_column_add(struct trace_merger *merger, struct merged_column *merged,
                              int64_t base, struct input shape)
{
    if (merged->rank_count > 0)
        merged_column_fill(merged, merger->rank_count);
    size_t sequence = pool_add(&merger->sequences, shape.cursor, input_get_remaining(&shape));
    /* Negative, because the delta between two choices is meaningless. */
    merged->choice = -1 - (int64_t)pool_add(&merged->variants, &sequence, sizeof(sequence));
    merged->base = base < 0 ? merged->base : base;
    merged_column_fill(merged, merger->rank_count + 1);
}

static void write_rank_column(struct trace_merger *merger, struct column *column,
                              struct buffer *out)
{
    autobuffer struct buffer shape = {0};
    column_finish(column, &shape);
    put_number(out, pool_add(&merger->sequences, shape.data, shape.length));
}

static void merged_column_write(struct trace_merger *merger, struct merged_column *merged,
                                struct buffer *out)
{
    merged_column_fill(merged, merger->rank_count);
    put_number(out, merged->variants.count);
    for (size_t i = 0; i < merged->variants.count; i++) {
        size_t sequence;
        memcpy(&sequence, pool_get(&merged->variants, i).cursor, sizeof(sequence));
        put_number(out, sequence);
    }
    write_rank_column(merger, &merged->choices, out);
    write_rank_column(merger, &merged->bases, out);
    put_number(out, (uint64_t)merged->bases.base);
}

static void merged_column_clear(struct merged_column *merged)
{
    pool_clear(&merged->variants);
    fold_clear(&merged->choices.fold);
    fold_clear(&merged->bases.fold);
}

struct trace_merger *trace_merger_create(void)
{
    return xcalloc(1, sizeof(struct trace_merger));
}

void trace_merger_destroy(struct trace_merger *merger)
{
    if (!merger)
        return;
    for (size_t i = 0; i < merger->step_count; i++) {
        for (size_t j = 0; j < merger->steps[i].column_count; j++)
            merged_column_clear(&merger->steps[i].columns[j]);
        free(merger->steps[i].columns);
    }
    free(merger->steps);
    merged_column_clear(&merger->order);
    merged_column_clear(&merger->step_numbers);
    pool_clear(&merger->omission_names);
    free(merger->omission_counts);
    pool_clear(&merger->sequences);
    pool_clear(&merger->step_keys);
    timetable_clear(&merger->times);
    free(merger);
}

static void add_omissions(struct trace_merger *merger, struct input *in)
{
    for (size_t left = get_count(in); left > 0; left--) {
        struct input name = get_bytes(in);
        size_t number = pool_add(&merger->omission_names, name.cursor, input_get_remaining(&name));
        if (number == merger->omission_count)
            *APPEND(merger->omission_counts, merger->omission_count) = 0;
        merger->omission_counts[number] += get_number(in);
    }
}

static size_t find_step(struct trace_merger *merger, struct input *in)
{
    uint64_t code = get_below(in, 2 * TRACE_KIND_LIMIT);
    struct input name = get_bytes(in);
    autobuffer struct buffer site = {0};
    buffer_add(&site, name.cursor, input_get_remaining(&name));
    /* Two sites of one rank can share a name, as when two libraries do. */
    for (;; buffer_add_char(&site, '\'')) {
        autobuffer struct buffer key = {0};
        put_number(&key, code);
        put_bytes(&key, site.data, site.length);
        size_t number = pool_add(&merger->step_keys, key.data, key.length);
        if (number == merger->step_count) {
            size_t count = step_count_columns((enum trace_kind)(code / 2), code % 2);
            *APPEND(merger->steps, merger->step_count) =
                (struct merged_step){0, count, xcalloc(count + 1, sizeof(struct merged_column))};
        }
        if (merger->steps[number].latest_rank <= merger->rank_count) {
            merger->steps[number].latest_rank = merger->rank_count + 1;
            return number;
        }
    }
}

/* Stores in `numbers` the merged number of each of the rank's steps, both 1-based. */
static void add_steps(struct trace_merger *merger, struct input *in, size_t *numbers, size_t count)
{
    struct column column = {0};
    for (size_t i = 0; i < count; i++) {
        size_t number = find_step(merger, in);
        struct merged_step *step = &merger->steps[number];
        for (size_t j = 0; j < step->column_count; j++) {
            int64_t base = (int64_t)get_number(in) - 1;
            merged_column_add(merger, &step->columns[j], base, get_bytes(in));
        }
        column_add(&column, (int64_t)number);
        numbers[i + 1] = number + 1;
    }
    autobuffer struct buffer shape = {0};
    column_finish(&column, &shape);
    merged_column_add(merger, &merger->step_numbers, column.base,
                      input_create(shape.data, shape.length));
}

int trace_merger_add(struct trace_merger *merger, const void *log, size_t length, struct error *err)
{
    struct input in = input_create(log, length);
    timetable_add_rank(&merger->times, get_number(&in));
    merger->is_threaded |= get_number(&in) != 0;
    add_omissions(merger, &in);
    merged_column_add(merger, &merger->order, 0, get_bytes(&in));
    size_t step_count = get_count(&in);
    autofree size_t *numbers = xcalloc(step_count + 1, sizeof(*numbers));
    add_steps(merger, &in, numbers, step_count);
    for (size_t left = get_count(&in); left > 0; left--) {
        size_t from = numbers[get_below(&in, step_count + 1)];
        size_t to = numbers[get_below(&in, step_count + 1)];
        struct time_stats stats = get_time_stats(&in);
        timetable_add(&merger->times, make_edge_key(from, to), &stats);
    }
    if (in.is_bad || input_get_remaining(&in) > 0)
        return error_set(err, "the log of rank %zu is invalid", merger->rank_count);
    merger->rank_count++;
    return 0;
}

static void write_steps(struct trace_merger *merger, struct buffer *out)
{
    put_number(out, merger->step_count);
    for (size_t i = 0; i < merger->step_count; i++) {
        struct input key = pool_get(&merger->step_keys, i);
        buffer_add(out, key.cursor, input_get_remaining(&key));
    }
    merged_column_write(merger, &merger->order, out);
    merged_column_write(merger, &merger->step_numbers, out);
    for (size_t i = 0; i < merger->step_count; i++) {
        for (size_t j = 0; j < merger->steps[i].column_count; j++)
            merged_column_write(merger, &merger->steps[i].columns[j], out);
    }
}

int trace_merger_finish(struct trace_merger *merger, const char *program, const char *library,
                        struct buffer *out, struct error *err)
{
    autobuffer struct buffer steps = {0}; /* first, as it adds to the sequences */
    write_steps(merger, &steps);

    autobuffer struct buffer structure = {0};
    autobuffer struct buffer times = {0};
    put_number(&structure, merger->rank_count);
    put_number(&structure, merger->is_threaded);
    put_text(&structure, program);
    put_text(&structure, library);
    put_number(&structure, merger->omission_count);
    for (size_t i = 0; i < merger->omission_count; i++) {
        struct input name = pool_get(&merger->omission_names, i);
        put_bytes(&structure, name.cursor, input_get_remaining(&name));
        put_number(&structure, merger->omission_counts[i]);
    }
    pool_write(&merger->sequences, &structure);
    buffer_add(&structure, steps.data, steps.length);
    timetable_write(&merger->times, &structure, &times);
    /* Every rank waits for this, so a large irregular trace uses a faster level. */
    int level = structure.length < 1 << 20 ? 19 : 6;
    return container_write(&structure, &times, level, out, err);
}
