#include "fields.h"

#include <inttypes.h>
#include <string.h>

enum {
    MAX_RANGES = 8,
    MAX_ALTERNATIVES = 4,
    MAX_LISTED_VALUES = 8,
    MAX_CYCLE_LENGTH = 32,
    MAX_SCANNED = 1 << 22, /* a longer column is not searched for a cycle */
};

static size_t measure_run(const int *ranks, size_t count)
{
    size_t length = 1;
    while (length < count && ranks[length] == ranks[length - 1] + 1)
        length++;
    return length;
}

static void add_run(struct buffer *out, const int *ranks, size_t length)
{
    buffer_printf(out, "%d", ranks[0]);
    if (length > 1)
        buffer_printf(out, "-%d", ranks[length - 1]);
}

/* Returns how many runs of `width` follow each other at the stride of the first two. */
static size_t count_runs(const int *ranks, size_t count, size_t width)
{
    size_t runs = 1;
    for (size_t offset = width; offset < count; offset += width, runs++) {
        if (measure_run(ranks + offset, count - offset) != width ||
            ranks[offset] - ranks[offset - width] != ranks[width] - ranks[0])
            break;
    }
    return runs;
}

void format_ranks(struct buffer *out, const int *ranks, size_t count)
{
    for (int listed_count = 0; count > 0; listed_count++) {
        buffer_add_text(out, listed_count ? ", " : "");
        if (listed_count == MAX_RANGES) {
            buffer_printf(out, "and %zu more", count);
            return;
        }
        size_t width = measure_run(ranks, count);
        size_t runs = count_runs(ranks, count, width);
        runs = runs < 3 ? 1 : runs;
        add_run(out, ranks, width);
        if (runs > 1 && width == 1) {
            buffer_printf(out, "-%d by %d", ranks[runs - 1], ranks[1] - ranks[0]);
        } else if (runs > 1) {
            buffer_printf(out, " and every %d to ", ranks[width] - ranks[0]);
            add_run(out, ranks + (runs - 1) * width, width);
        }
        ranks += runs * width;
        count -= runs * width;
    }
}

/* The first values of a column, relative to a base of 0. */
struct sample {
    const struct sequence *sequence;
    uint64_t offsets[2 * MAX_CYCLE_LENGTH];
    bool is_word[2 * MAX_CYCLE_LENGTH];
    size_t count;
    size_t cycle; /* the period of the whole column, or 0 */
};

static bool sample_matches(const struct sample *sample, size_t index, int64_t symbol,
                           uint64_t offset)
{
    return sample->is_word[index] == (symbol & 1) && sample->offsets[index] == offset;
}

static uint64_t next_offset(struct sequence_walk *walk, int64_t *symbol)
{
    walk_next_symbol(walk, symbol);
    if (*symbol & 1)
        return (uint64_t)((*symbol - 1) / 2);
    return walk->last += (uint64_t)(*symbol / 2);
}

static bool has_cycle(const struct sample *sample, size_t period)
{
    for (size_t i = period; i < sample->count; i++) {
        if (!sample_matches(sample, i - period, sample->is_word[i], sample->offsets[i]))
            return false;
    }
    return true;
}

static void take_sample(struct sample *sample, const struct sequence *sequence)
{
    uint64_t length = sequence->top.length;
    *sample = (struct sample){sequence};
    autowalk struct sequence_walk walk;
    walk_start(&walk, sequence, 0);
    int64_t symbol = 0;
    for (; sample->count < length && sample->count < ARRAY_LEN(sample->offsets); sample->count++) {
        sample->offsets[sample->count] = next_offset(&walk, &symbol);
        sample->is_word[sample->count] = symbol & 1;
    }
    size_t period = 1;
    while (period <= MAX_CYCLE_LENGTH && !has_cycle(sample, period))
        period++;
    if (period > MAX_CYCLE_LENGTH || length == 0 || length > MAX_SCANNED)
        return;
    for (uint64_t i = sample->count; i < length; i++) {
        uint64_t offset = next_offset(&walk, &symbol);
        if (!sample_matches(sample, i % period, symbol, offset))
            return;
    }
    sample->cycle = period;
}

/* The parameters for formatting one rank's values. */
struct value_format {
    enum trace_field field;
    const struct sample *sample;
    int64_t base;
    int origin; /* the rank, for values relative to it; or -1 */
};

static void add_values(struct buffer *out, const struct value_format *format, size_t count)
{
    const struct sample *sample = format->sample;
    for (size_t i = 0; i < count; i++) {
        size_t offset = sample->cycle ? i % sample->cycle : i;
        int64_t value = (int64_t)(sample->offsets[offset] +
                                  (sample->is_word[offset] ? 0 : (uint64_t)format->base));
        buffer_add_text(out, i ? "," : "");
        if (sample->is_word[offset] && value == AS_POSTED && format->field != TRACE_KEY &&
            format->field != TRACE_OFFSET)
            buffer_add_text(out, "same");
        else if (format->origin < 0 || value < 0)
            trace_add_value(out, format->field, value);
        else if (value == format->origin)
            buffer_add_text(out, "rank");
        else
            buffer_printf(out, "rank%+" PRId64, value - format->origin);
    }
}

static void add_start(struct buffer *out, const struct value_format *format)
{
    add_values(out, format,
               format->sample->count < MAX_LISTED_VALUES ? format->sample->count
                                                         : MAX_LISTED_VALUES);
    if (format->sample->count > MAX_LISTED_VALUES)
        buffer_add_text(out, ",...");
}

static void add_scalar(struct buffer *out, const struct value_format *format)
{
    size_t cycle = format->sample->cycle;
    buffer_add_text(out, cycle == 1 ? "" : "(");
    if (cycle > 0 && cycle <= 2 * MAX_LISTED_VALUES)
        add_values(out, format, cycle);
    else
        add_start(out, format);
    buffer_add_text(out, cycle == 1 ? "" : ")");
}

/* `length` is negative if it varies. */
static void add_list(struct buffer *out, const struct value_format *format, int64_t length)
{
    size_t cycle = format->sample->cycle;
    if (length == 0) {
        buffer_add_text(out, "[]");
    } else if (length < 0 || cycle == 0 || (uint64_t)length % cycle != 0) {
        buffer_add_char(out, '[');
        add_scalar(out, format);
        buffer_add_char(out, ']');
    } else {
        buffer_add_char(out, '[');
        add_values(out, format,
                   length <= 2 * MAX_LISTED_VALUES ? (size_t)length : MAX_LISTED_VALUES);
        buffer_add_text(out, length <= 2 * MAX_LISTED_VALUES ? "]" : ",...]");
    }
}

/* The distinct texts of a field over a group of ranks. */
struct alternatives {
    struct pool texts;
    size_t *text_indexes; /* by position in the group */
};

static void alternatives_clear(struct alternatives *alternatives)
{
    pool_clear(&alternatives->texts);
    free(alternatives->text_indexes);
}

static void add_alternative(struct alternatives *alternatives, size_t position,
                            const struct value_format *format, int64_t length)
{
    autobuffer struct buffer text = {0};
    if (format->field >= TRACE_FIRST_LIST)
        add_list(&text, format, length);
    else
        add_scalar(&text, format);
    alternatives->text_indexes[position] = pool_add(&alternatives->texts, text.data, text.length);
}

static void add_choice(struct buffer *out, const struct alternatives *alternatives,
                       const int *ranks, size_t count)
{
    size_t choices = alternatives->texts.count;
    autofree int *matching_ranks = xcalloc(count, sizeof(int));
    buffer_add_text(out, choices > 1 ? "{" : "");
    for (size_t choice = 0; choice < choices && choice < MAX_ALTERNATIVES; choice++) {
        struct input text = pool_get(&alternatives->texts, choice);
        buffer_add_text(out, choice ? "; " : "");
        buffer_add(out, text.cursor, input_get_remaining(&text));
        if (choices == 1)
            return;
        size_t match_count = 0;
        for (size_t i = 0; i < count; i++) {
            if (alternatives->text_indexes[i] == choice)
                matching_ranks[match_count++] = ranks[i];
        }
        buffer_add_text(out, " on ");
        format_ranks(out, matching_ranks, match_count);
    }
    if (choices > MAX_ALTERNATIVES)
        buffer_printf(out, "; %zu more", choices - MAX_ALTERNATIVES);
    buffer_add_char(out, '}');
}

struct samples {
    struct sample *all;
    size_t count;
};

static void samples_clear(struct samples *samples)
{
    free(samples->all);
}

static const struct sample *get_sample(struct samples *samples, const struct sequence *sequence)
{
    for (size_t i = 0; i < samples->count; i++) {
        if (samples->all[i].sequence == sequence)
            return &samples->all[i];
    }
    struct sample *sample = APPEND(samples->all, samples->count);
    take_sample(sample, sequence);
    return sample;
}

int format_field(struct buffer *out, enum trace_field field, const struct stored_column *columns,
                 const int *ranks, size_t count, struct error *err)
{
    [[gnu::cleanup(
        alternatives_clear)]] struct alternatives absolute = {.text_indexes =
                                                                  xcalloc(count, sizeof(size_t))},
                                                  relative = {.text_indexes =
                                                                  xcalloc(count, sizeof(size_t))};
    [[gnu::cleanup(samples_clear)]] struct samples samples = {0};
    for (size_t i = 0; i < count; i++) {
        struct rank_column first, values;
        if (get_rank_column(&columns[0], ranks[i], &first, err) < 0 ||
            get_rank_column(&columns[field >= TRACE_FIRST_LIST], ranks[i], &values, err) < 0)
            return -1;
        int64_t length = first.sequence->top.length == 1 ? first.base : -1;
        struct value_format format = {field, get_sample(&samples, values.sequence), values.base,
                                      -1};
        add_alternative(&absolute, i, &format, length);
        format.origin = ranks[i];
        add_alternative(&relative, i, &format, length);
    }
    bool is_peer = field == TRACE_PEER || field == TRACE_RECV_PEER;
    bool is_relative =
        absolute.texts.count > 1 && relative.texts.count <= (is_peer ? absolute.texts.count : 1);
    add_choice(out, is_relative ? &relative : &absolute, ranks, count);
    return 0;
}
