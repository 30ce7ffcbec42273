/* The loops of a trace, as text. */
#include "fields.h"

#include "e2c/trace/show.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_GROUPS = 64, MAX_LINES = 1000 };

/* Ranks that execute the same steps in the same order. */
struct group {
    int *ranks;
    size_t count;
};

struct printer {
    struct buffer *out;
    const struct trace *trace;
    const struct sequence *order;
    char **lines; /* for each of the group's steps */
    size_t step_count;
    size_t lines_left;
};

static void add_times(struct buffer *out, const struct trace *trace, size_t step)
{
    double count = 0, before = 0, inside = 0;
    for (size_t i = 0; i < trace->edge_count; i++) {
        const struct trace_time *time = &trace->edges[i].time;
        double weight = trace->edges[i].to == step ? (double)time->count : 0;
        count += weight;
        before += weight * time->mean;
        inside += weight * time->inside;
    }
    autofree char *before_text = format_duration(count > 0 ? before / count : 0);
    autofree char *inside_text = format_duration(count > 0 ? inside / count : 0);
    buffer_printf(out, "  # %s: %s before, %s inside", trace->steps[step].site, before_text,
                  inside_text);
}

[[nodiscard]] static char *describe_step(const struct trace *trace, size_t number,
                                         const struct group *group, struct error *err)
{
    const struct stored_step *step = &trace->steps[number];
    const struct stored_column *columns = step->columns;
    autobuffer struct buffer line = {0};
    buffer_add_text(&line, trace_signatures[step->kind].name);
    for (const uint8_t *field = trace_signatures[step->kind].fields; *field; field++) {
        autobuffer struct buffer text = {0};
        if (format_field(&text, *field, columns, group->ranks, group->count, err) < 0)
            return nullptr;
        if (*field != TRACE_MEMBERS && strcmp(buffer_get_text(&text), "same") != 0)
            buffer_printf(&line, " %s=%s", trace_field_names[*field], buffer_get_text(&text));
        columns += *field >= TRACE_FIRST_LIST ? 2 : 1;
    }
    if (step->is_idle) {
        buffer_add_text(&line, " times=");
        if (format_field(&line, TRACE_COUNT, columns, group->ranks, group->count, err) < 0)
            return nullptr;
    }
    add_times(&line, trace, number);
    return buffer_steal(&line);
}

[[nodiscard]] static int add_segment(struct printer *printer, struct input tokens, int depth,
                                     struct error *err)
{
    while (input_get_remaining(&tokens) > 0 && printer->lines_left > 0) {
        printer->lines_left--;
        struct sequence_token token = sequence_read_token(printer->order, &tokens);
        buffer_printf(printer->out, "%*s", 2 * depth, "");
        if (token.body) {
            buffer_printf(printer->out, "repeat %" PRIu64 ":\n", token.count);
            if (add_segment(printer, token.body->tokens, depth + 1, err) < 0)
                return -1;
            continue;
        }
        if ((uint64_t)token.symbol >= printer->step_count)
            return trace_fail_corrupt(err, "a call comes from an unknown site");
        if (token.count > 1)
            buffer_printf(printer->out, "repeat %" PRIu64 ": ", token.count);
        buffer_printf(printer->out, "%s\n", printer->lines[token.symbol]);
    }
    return 0;
}

[[nodiscard]] static int add_group(struct buffer *out, const struct trace *trace,
                                   const struct group *group, struct error *err)
{
    size_t count = 0;
    struct rank_column order;
    autofree size_t *steps = get_rank_steps(trace, group->ranks[0], &count, err);
    if (!steps || get_rank_column(&trace->order, group->ranks[0], &order, err) < 0)
        return -1;
    buffer_add_text(out, group->count == 1 ? "\nRank " : "\nRanks ");
    format_ranks(out, group->ranks, group->count);
    buffer_add_text(out, ":\n");
    autofree char **lines = xcalloc(count + 1, sizeof(*lines));
    struct printer printer = {out, trace, order.sequence, lines, count, MAX_LINES};
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++)
        result = (lines[i] = describe_step(trace, steps[i], group, err)) ? 0 : -1;
    if (result == 0)
        result = add_segment(&printer, order.sequence->top.tokens, 1, err);
    if (printer.lines_left == 0)
        buffer_printf(out, "  ... (cut at %d lines; --rank N --flat gives every call)\n",
                      MAX_LINES);
    for (size_t i = 0; i < count; i++)
        free(lines[i]);
    return result;
}

[[nodiscard]] static int find_groups(const struct trace *trace, struct group *groups,
                                     size_t *ranks_left_out, struct error *err)
{
    [[gnu::cleanup(pool_clear)]] struct pool keys = {0};
    for (int rank = 0; rank < trace->info.ranks; rank++) {
        struct rank_column key[2];
        if (get_rank_column(&trace->order, rank, &key[0], err) < 0 ||
            get_rank_column(&trace->step_numbers, rank, &key[1], err) < 0)
            return -1;
        size_t number = pool_add(&keys, key, sizeof(key));
        if (number < MAX_GROUPS)
            *APPEND(groups[number].ranks, groups[number].count) = rank;
        else
            ++*ranks_left_out;
    }
    return 0;
}

int trace_add_structure(struct buffer *out, const struct trace *trace, int rank, struct error *err)
{
    if (rank != ALL_RANKS)
        return add_group(out, trace, &(struct group){&rank, 1}, err);
    struct group groups[MAX_GROUPS] = {0};
    size_t ranks_left_out = 0;
    int result = find_groups(trace, groups, &ranks_left_out, err);
    for (size_t i = 0; i < MAX_GROUPS; i++) {
        if (result == 0 && groups[i].count > 0)
            result = add_group(out, trace, &groups[i], err);
        free(groups[i].ranks);
    }
    if (ranks_left_out > 0)
        buffer_printf(out, "\n... (%zu more ranks; --rank N shows one)\n", ranks_left_out);
    return result;
}
