#include "model.h"
#include "time_stats.h"

#include "e2c/base/files.h"

constexpr size_t MAX_FILE_BYTES = (size_t)1 << 34;
constexpr double NANOSECOND = 1e-9;

int trace_fail_corrupt(struct error *err, const char *description)
{
    error_set(err, "the trace is corrupt: %s", description);
    return error_status(err, STATUS_USAGE);
}

static void read_info(struct trace_info *info, struct input *in)
{
    info->ranks = (int)get_below(in, MAX_RANKS + 1);
    in->is_bad |= info->ranks == 0;
    info->is_threaded = get_below(in, 2);
    info->program = get_text(in);
    info->library = get_text(in);
    for (size_t left = get_count(in); left > 0 && !in->is_bad; left--) {
        struct trace_omission *omission = APPEND(info->omissions, info->omission_count);
        omission->name = get_text(in);
        omission->count = get_number(in);
    }
}

static void read_sequences(struct trace *trace, struct input *in)
{
    for (size_t left = get_count(in); left > 0 && !in->is_bad; left--) {
        struct input bytes = get_bytes(in);
        in->is_bad |= !sequence_parse(APPEND(trace->sequences, trace->sequence_count), bytes);
    }
}

static const struct sequence *get_sequence(const struct trace *trace, struct input *in)
{
    size_t number = get_below(in, trace->sequence_count);
    return in->is_bad ? nullptr : &trace->sequences[number];
}

static void read_stored_column(const struct trace *trace, struct input *in,
                               struct stored_column *stored)
{
    for (size_t left = get_count(in); left > 0 && !in->is_bad; left--)
        *APPEND(stored->variants, stored->variant_count) = get_sequence(trace, in);
    stored->choices = get_sequence(trace, in);
    stored->bases = get_sequence(trace, in);
    stored->first_base = (int64_t)get_below(in, INT64_MAX);
}

static void read_steps(struct trace *trace, struct input *in)
{
    for (size_t left = get_count(in); left > 0 && !in->is_bad; left--) {
        struct stored_step *step = APPEND(trace->steps, trace->step_count);
        uint64_t code = get_below(in, 2 * TRACE_KIND_LIMIT);
        step->kind = (enum trace_kind)(code / 2);
        step->is_idle = code % 2;
        step->site = get_text(in);
    }
    read_stored_column(trace, in, &trace->order);
    read_stored_column(trace, in, &trace->step_numbers);
    for (size_t i = 0; i < trace->step_count && !in->is_bad; i++) {
        struct stored_step *step = &trace->steps[i];
        for (size_t left = step_count_columns(step->kind, step->is_idle); left > 0; left--)
            read_stored_column(trace, in, APPEND(step->columns, step->column_count));
    }
}

static void read_edge_times(struct stored_edge *edge, struct input *times)
{
    struct trace_time *time = &edge->time;
    time->count = get_fixed(times, 8);
    double *statistics[] = {&time->mean, &time->min, &time->max, &time->deviation, &time->inside};
    for (size_t i = 0; i < ARRAY_LEN(statistics); i++)
        *statistics[i] = get_duration(times) * NANOSECOND;
    for (size_t i = 0; i < TIME_CLASSES; i++)
        edge->by_class[i] = get_duration(times) * NANOSECOND;
}

static void read_times(struct trace *trace, struct input *in, struct input *times)
{
    struct trace_info *info = &trace->info;
    info->seconds = (double)get_fixed(times, 8) * NANOSECOND;
    double *shares[] = {&info->mpi_fraction, &info->min_mpi_fraction, &info->max_mpi_fraction};
    for (size_t i = 0; i < ARRAY_LEN(shares); i++)
        *shares[i] = (double)get_fixed(times, 2) / UINT16_MAX;
    for (size_t left = get_count(in); left > 0 && !in->is_bad; left--) {
        size_t from = get_below(in, trace->step_count + 1);
        size_t to = get_below(in, trace->step_count + 1);
        uint64_t key = make_edge_key(from, to);
        in->is_bad |= pool_add(&trace->edge_keys, &key, sizeof(key)) != trace->edge_count;
        struct stored_edge *edge = APPEND(trace->edges, trace->edge_count);
        edge->to = to - 1;
        read_edge_times(edge, times);
        in->is_bad |= to == 0 || times->is_bad;
    }
    trace->classes = in->cursor;
    in->is_bad |= input_get_remaining(in) != ((size_t)info->ranks + 1) / 2 || times->is_bad ||
                  input_get_remaining(times) > 0;
}

struct trace *trace_parse(const void *bytes, size_t length, struct error *err)
{
    scoped(trace) struct trace *trace = xcalloc(1, sizeof(*trace));
    struct input times = {0};
    if (container_open(input_create(bytes, length), &trace->structure, &times, err) < 0) {
        error_status(err, STATUS_USAGE);
        return nullptr;
    }
    trace->info.file_bytes = length;
    struct input in = input_create(trace->structure.data, trace->structure.length);
    read_info(&trace->info, &in);
    read_sequences(trace, &in);
    read_steps(trace, &in);
    read_times(trace, &in, &times);
    if (in.is_bad) {
        trace_fail_corrupt(err, "its tables are inconsistent");
        return nullptr;
    }
    return STEAL(trace);
}

struct trace *trace_open(const char *path, struct error *err)
{
    autobuffer struct buffer bytes = {0};
    if (file_read(path, MAX_FILE_BYTES, &bytes, err) < 0) {
        error_status(err, STATUS_USAGE);
        return nullptr;
    }
    struct trace *trace = trace_parse(bytes.data, bytes.length, err);
    if (!trace)
        error_wrap(err, "%s", path);
    return trace;
}

void trace_destroy(struct trace *trace)
{
    if (!trace)
        return;
    free(trace->info.program);
    free(trace->info.library);
    for (size_t i = 0; i < trace->info.omission_count; i++)
        free(trace->info.omissions[i].name);
    free(trace->info.omissions);
    for (size_t i = 0; i < trace->sequence_count; i++)
        sequence_clear(&trace->sequences[i]);
    free(trace->sequences);
    free(trace->order.variants);
    free(trace->step_numbers.variants);
    for (size_t i = 0; i < trace->step_count; i++) {
        for (size_t j = 0; j < trace->steps[i].column_count; j++)
            free(trace->steps[i].columns[j].variants);
        free(trace->steps[i].columns);
        free(trace->steps[i].site);
    }
    free(trace->steps);
    pool_clear(&trace->edge_keys);
    free(trace->edges);
    buffer_clear(&trace->structure);
    free(trace);
}

const struct trace_info *trace_get_info(const struct trace *trace)
{
    return &trace->info;
}

int get_rank_column(const struct stored_column *stored, int rank, struct rank_column *column,
                    struct error *err)
{
    int64_t choice = 0;
    if (!column_get_value(stored->choices, 0, (uint64_t)rank, &choice) || choice >= 0 ||
        (uint64_t)~choice >= stored->variant_count ||
        !column_get_value(stored->bases, stored->first_base, (uint64_t)rank, &column->base)) {
        trace_fail_corrupt(err, "a rank is missing from a column");
        return -1;
    }
    column->sequence = stored->variants[~choice];
    return 0;
}

size_t *get_rank_steps(const struct trace *trace, int rank, size_t *count, struct error *err)
{
    struct rank_column column;
    if (get_rank_column(&trace->step_numbers, rank, &column, err) < 0)
        return nullptr;
    if (column.sequence->top.length > trace->step_count) {
        trace_fail_corrupt(err, "a rank has too many call sites");
        return nullptr;
    }
    *count = column.sequence->top.length;
    autofree size_t *numbers = xcalloc(*count + 1, sizeof(*numbers));
    autowalk struct sequence_walk walk;
    walk_start(&walk, column.sequence, column.base);
    for (size_t i = 0; i < *count; i++) {
        int64_t number = 0;
        if (!walk_next_value(&walk, &number) || (uint64_t)number >= trace->step_count) {
            trace_fail_corrupt(err, "a rank has an unknown call site");
            return nullptr;
        }
        numbers[i] = (size_t)number;
    }
    return STEAL(numbers);
}
