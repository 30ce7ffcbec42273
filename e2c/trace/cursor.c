#include "model.h"
#include "time_stats.h"

#include <limits.h>

struct open_step {
    const struct stored_step *stored;
    size_t number;               /* in the trace, 1-based */
    struct sequence_walk *walks; /* NULL until the step first occurs */
    size_t walk_count;
    bool varies; /* some field differs between its calls */
};

struct trace_cursor {
    const struct trace *trace;
    int rank;
    struct sequence_walk order;
    struct open_step *steps;
    size_t step_count;
    struct open_step *step; /* the current step */
    int64_t repeats_left;
    struct trace_call call;
    struct buffer items[TRACE_FIELD_LIMIT];
    struct trace_time time;
    uint64_t edge; /* the key of the transition that `time` describes */
};

struct trace_cursor *trace_cursor_create(const struct trace *trace, int rank, struct error *err)
{
    if (rank < 0 || rank >= trace->info.ranks) {
        error_set(err, "there is no rank %d: the trace has ranks 0 to %d", rank,
                  trace->info.ranks - 1);
        error_status(err, STATUS_USAGE);
        return nullptr;
    }
    size_t count = 0;
    struct rank_column order;
    autofree size_t *numbers = get_rank_steps(trace, rank, &count, err);
    if (!numbers || get_rank_column(&trace->order, rank, &order, err) < 0)
        return nullptr;
    struct trace_cursor *cursor = xcalloc(1, sizeof(*cursor));
    cursor->trace = trace;
    cursor->rank = rank;
    cursor->steps = xcalloc(count + 1, sizeof(*cursor->steps));
    cursor->step_count = count;
    for (size_t i = 0; i < count; i++)
        cursor->steps[i] = (struct open_step){&trace->steps[numbers[i]], numbers[i] + 1};
    walk_start(&cursor->order, order.sequence, 0);
    return cursor;
}

void trace_cursor_destroy(struct trace_cursor *cursor)
{
    if (!cursor)
        return;
    for (size_t i = 0; i < cursor->step_count; i++) {
        for (size_t j = 0; j < cursor->steps[i].walk_count; j++)
            walk_clear(&cursor->steps[i].walks[j]);
        free(cursor->steps[i].walks);
    }
    for (size_t i = 0; i < TRACE_FIELD_LIMIT; i++)
        buffer_clear(&cursor->items[i]);
    free(cursor->steps);
    walk_clear(&cursor->order);
    free(cursor);
}

/* A constant column has one symbol: a special value, or a delta of 0. */
static bool is_constant(const struct sequence_walk *walk)
{
    return walk->sequence->top.length == 1 && walk->sequence->top.delta_sum == 0;
}

[[nodiscard]] static int open_columns(const struct trace_cursor *cursor, struct open_step *step,
                                      struct error *err)
{
    while (step->walk_count < step->stored->column_count) {
        struct rank_column column;
        if (get_rank_column(&step->stored->columns[step->walk_count], cursor->rank, &column, err) <
            0)
            return -1;
        walk_start(APPEND(step->walks, step->walk_count), column.sequence, column.base);
        bool counts_polls = step->stored->is_idle && step->walk_count == step->stored->column_count;
        step->varies |= !counts_polls && !is_constant(&step->walks[step->walk_count - 1]);
    }
    return 0;
}

/* Returns 1, 0 at the end, or -1. */
[[nodiscard]] static int advance_step(struct trace_cursor *cursor, struct error *err)
{
    if (cursor->step && cursor->repeats_left > 0) {
        cursor->repeats_left--;
        return 1;
    }
    int64_t symbol = 0;
    if (!walk_next_symbol(&cursor->order, &symbol))
        return 0;
    if ((uint64_t)symbol >= cursor->step_count) {
        trace_fail_corrupt(err, "a call comes from an unknown site");
        return -1;
    }
    struct open_step *step = cursor->step = &cursor->steps[symbol];
    if (open_columns(cursor, step, err) < 0)
        return -1;
    int64_t repeats = 1;
    if (step->stored->is_idle &&
        (!walk_next_value(&step->walks[step->walk_count - 1], &repeats) || repeats < 1))
        return trace_fail_corrupt(err, "a poll has no count");
    cursor->repeats_left = repeats - 1;
    return 1;
}

static bool is_valid_value(enum trace_field field, int64_t value)
{
    switch (field) {
    case TRACE_OFFSET:
        return true;
    case TRACE_KEY:
        return value >= INT_MIN && value <= INT_MAX;
    case TRACE_SIZE:
    case TRACE_RECV_SIZE:
    case TRACE_SIZES:
    case TRACE_RECV_SIZES:
        return value >= TRACE_UNKNOWN;
    default:
        return value >= TRACE_UNKNOWN && value <= INT_MAX;
    }
}

[[nodiscard]] static bool read_scalar(struct trace_call *call, enum trace_field field,
                                      struct sequence_walk *walk)
{
    int64_t *value = &call->value[field];
    if (!walk_next_value(walk, value))
        return false;
    if (*value == AS_POSTED && (field == TRACE_SOURCE || field == TRACE_MATCHED_TAG))
        *value = call_get_posted(call, field);
    return is_valid_value(field, *value);
}

[[nodiscard]] static bool read_list(struct trace_cursor *cursor, enum trace_field field,
                                    struct sequence_walk *walks)
{
    int64_t length = 0;
    if (!walk_next_value(&walks[0], &length) || length < 0 || length > TRACE_MAX_LIST_LENGTH)
        return false;
    void *destination = buffer_reserve(&cursor->items[field], (size_t)length * sizeof(int64_t));
    int64_t *items = destination;
    for (int64_t i = 0; i < length; i++) {
        if (!walk_next_value(&walks[1], &items[i]) || !is_valid_value(field, items[i]))
            return false;
    }
    cursor->call.list[field] = (struct trace_list){items, (size_t)length};
    return true;
}

[[nodiscard]] static bool read_fields(struct trace_cursor *cursor)
{
    struct sequence_walk *walk = cursor->step->walks;
    cursor->call.kind = cursor->step->stored->kind;
    for (const uint8_t *field = trace_signatures[cursor->call.kind].fields; *field; field++) {
        bool is_list = *field >= TRACE_FIRST_LIST;
        if (is_list ? !read_list(cursor, *field, walk) : !read_scalar(&cursor->call, *field, walk))
            return false;
        walk += 1 + is_list;
    }
    return true;
}

[[nodiscard]] static bool read_time(struct trace_cursor *cursor, size_t from)
{
    const struct trace *trace = cursor->trace;
    uint64_t key = make_edge_key(from, cursor->step->number);
    if (key == cursor->edge)
        return true;
    size_t number = pool_find(&trace->edge_keys, &key, sizeof(key));
    if (number == NOT_IN_POOL)
        return false;
    int time_class = trace->classes[cursor->rank / 2] >> 4 * (cursor->rank % 2) & 0xf;
    cursor->time = trace->edges[number].time;
    cursor->time.compute = trace->edges[number].by_class[time_class];
    cursor->edge = key;
    return true;
}

int trace_cursor_next(struct trace_cursor *cursor, const struct trace_call **call,
                      struct error *err)
{
    size_t from = cursor->step ? cursor->step->number : 0;
    int status = advance_step(cursor, err);
    if (status <= 0)
        return status;
    /* A poll may repeat millions of times, and the replay must be faster than the recording. */
    bool is_same = from == cursor->step->number && !cursor->step->varies;
    if (!is_same && !read_fields(cursor))
        return trace_fail_corrupt(err, "a call has a missing or impossible argument");
    if (!read_time(cursor, from))
        return trace_fail_corrupt(err, "a call has no times");
    *call = &cursor->call;
    return 1;
}

const struct trace_time *trace_cursor_get_time(const struct trace_cursor *cursor)
{
    return &cursor->time;
}
