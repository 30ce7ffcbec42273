#include "fold.h"
#include "format.h"
#include "time_stats.h"

#include "e2c/trace/writer.h"

#include <string.h>

/* Receives complete in any order, but columns are filled in posting order, so each step queues its
 * matches until the earlier ones are resolved. */
struct match {
    struct step *step;
    struct match *previous, *next;
    int64_t peer, posted_tag;
    int64_t source, tag;
    uint64_t count; /* of identical resolved matches; 0 while unresolved */
};

struct step {
    const void *site;
    enum trace_kind kind;
    bool is_idle;
    size_t number;
    struct step *successor; /* the step that followed last time, and the index of that transition */
    size_t successor_edge;
    struct column *sources, *tags; /* the columns that `matches` fill, or NULL */
    struct match *first_match, *last_match;
    size_t column_count;
    struct column columns[];
};

struct edge {
    size_t from, to;
    struct time_stats stats;
};

struct rank_log {
    struct pool step_keys;
    struct step **steps;
    size_t step_count;
    struct fold order;
    struct step *last;
    int64_t idle_repeats; /* of `last` */
    struct pool edge_keys;
    struct edge *edges;
    size_t edge_count;
    struct buffer omissions;
    size_t omission_count;
};

struct rank_log *rank_log_create(void)
{
    return xcalloc(1, sizeof(struct rank_log));
}

void rank_log_destroy(struct rank_log *log)
{
    if (!log)
        return;
    for (size_t i = 0; i < log->step_count; i++) {
        struct step *step = log->steps[i];
        for (size_t j = 0; j < step->column_count; j++)
            fold_clear(&step->columns[j].fold);
        for (struct match *match = step->first_match, *next = nullptr; match; match = next) {
            next = match->next;
            free(match);
        }
        free(step);
    }
    free(log->steps);
    free(log->edges);
    pool_clear(&log->step_keys);
    pool_clear(&log->edge_keys);
    fold_clear(&log->order);
    buffer_clear(&log->omissions);
    free(log);
}

static struct step *step_create(const void *site, enum trace_kind kind, bool is_idle)
{
    size_t count = step_count_columns(kind, is_idle);
    struct step *step = xcalloc(1, sizeof(*step) + count * sizeof(struct column));
    step->site = site;
    step->kind = kind;
    step->is_idle = is_idle;
    step->column_count = count;
    bool matches_later = kind == CALL_IRECV || kind == CALL_START || kind == CALL_STARTALL;
    struct column *column = step->columns;
    for (const uint8_t *field = trace_signatures[kind].fields; matches_later && *field; field++) {
        column += *field >= TRACE_FIRST_LIST;
        if (*field == TRACE_SOURCE || *field == TRACE_SOURCES)
            step->sources = column;
        if (*field == TRACE_MATCHED_TAG || *field == TRACE_MATCHED_TAGS)
            step->tags = column;
        column++;
    }
    return step;
}

static struct step *find_step(struct rank_log *log, const void *site, enum trace_kind kind,
                              bool is_idle)
{
    uint64_t key[] = {(uintptr_t)site, 2 * kind + is_idle};
    size_t number = pool_add(&log->step_keys, key, sizeof(key));
    if (number == log->step_count) {
        *APPEND(log->steps, log->step_count) = step_create(site, kind, is_idle);
        log->steps[number]->number = number;
    }
    return log->steps[number];
}

static size_t find_edge(struct rank_log *log, const struct step *to)
{
    struct edge edge = {log->last ? log->last->number + 1 : 0, to->number + 1};
    uint64_t key = make_edge_key(edge.from, edge.to);
    size_t number = pool_add(&log->edge_keys, &key, sizeof(key));
    if (number == log->edge_count)
        *APPEND(log->edges, log->edge_count) = edge;
    return number;
}

static void flush_idle_repeats(struct rank_log *log)
{
    if (log->last && log->last->is_idle)
        column_add(&log->last->columns[log->last->column_count - 1], log->idle_repeats);
    log->idle_repeats = 0;
}

static void add_fields(struct step *step, const struct trace_call *call)
{
    struct column *column = step->columns;
    for (const uint8_t *field = trace_signatures[step->kind].fields; *field; field++, column++) {
        if (*field >= TRACE_FIRST_LIST) {
            bool is_later = *field == TRACE_SOURCES || *field == TRACE_MATCHED_TAGS;
            const struct trace_list *list = &call->list[is_later ? TRACE_REQUESTS : *field];
            column_add(column++, (int64_t)list->length);
            for (size_t i = 0; !is_later && i < list->length; i++)
                column_add(column, list->items[i]);
        } else if (*field != TRACE_SOURCE && *field != TRACE_MATCHED_TAG) {
            column_add(column, call->value[*field]);
        } else if (!step->sources) {
            int64_t value = call->value[*field];
            column_add(column, value == call_get_posted(call, *field) ? AS_POSTED : value);
        }
    }
}

void rank_log_add(struct rank_log *log, const void *site, const struct trace_call *call,
                  uint64_t compute, uint64_t inside)
{
    bool is_idle = call_is_idle(call);
    struct step *last = log->last;
    struct step *step = last ? last->successor : nullptr;
    size_t edge = last ? last->successor_edge : 0;
    if (!step || step->site != site || step->kind != call->kind || step->is_idle != is_idle) {
        step = find_step(log, site, call->kind, is_idle);
        edge = find_edge(log, step);
        if (last) {
            last->successor = step;
            last->successor_edge = edge;
        }
    }
    time_stats_add(&log->edges[edge].stats, compute, inside);
    if (!is_idle || step != last) {
        flush_idle_repeats(log);
        fold_add(&log->order, (int64_t)step->number);
    }
    log->idle_repeats++;
    log->last = step;
    add_fields(step, call);
}

struct match *rank_log_expect(struct rank_log *log, int64_t peer, int64_t tag)
{
    struct step *step = log->last;
    struct match *match = xmalloc(sizeof(*match));
    *match = (struct match){step, step->last_match, nullptr, peer, tag};
    *(step->last_match ? &step->last_match->next : &step->first_match) = match;
    step->last_match = match;
    return match;
}

static void match_remove(struct match *match)
{
    *(match->previous ? &match->previous->next : &match->step->first_match) = match->next;
    *(match->next ? &match->next->previous : &match->step->last_match) = match->previous;
    free(match);
}

/* Keeps the queue short behind a receive that stays pending for the entire run. */
static void match_absorb(struct match *match, struct match *other)
{
    if (other && other->count > 0 && other->source == match->source && other->tag == match->tag) {
        match->count += other->count;
        match_remove(other);
    }
}

void match_resolve(struct match *match, int64_t source, int64_t tag)
{
    struct step *step = match->step;
    bool is_scalar = step->kind == CALL_IRECV;
    match->source = is_scalar && source == match->peer ? AS_POSTED : source;
    match->tag = is_scalar && tag == match->posted_tag ? AS_POSTED : tag;
    match->count = 1;
    match_absorb(match, match->previous);
    match_absorb(match, match->next);
    if (match->previous)
        return;
    for (struct match *next = nullptr; match && match->count > 0; match = next) {
        for (uint64_t i = 0; i < match->count; i++) {
            column_add(step->sources, match->source);
            column_add(step->tags, match->tag);
        }
        next = match->next;
        match_remove(match);
    }
}

void match_abandon(struct match *match)
{
    bool is_void = match->peer == TRACE_NULL;
    match_resolve(match, match->peer == TRACE_ANY ? TRACE_NONE : match->peer,
                  match->posted_tag == TRACE_ANY && !is_void ? TRACE_NONE : match->posted_tag);
}

void rank_log_omit(struct rank_log *log, const char *name, uint64_t count)
{
    put_text(&log->omissions, name);
    put_number(&log->omissions, count);
    log->omission_count++;
}

static void write_step(struct step *step, const struct rank_totals *totals, struct buffer *out)
{
    while (step->first_match)
        match_abandon(step->first_match); /* NOLINT(clang-analyzer-unix.Malloc): it unlinks it */
    autofree char *site = totals->name_site(step->site);
    put_number(out, 2 * step->kind + step->is_idle);
    put_text(out, site);
    for (size_t i = 0; i < step->column_count; i++) {
        autobuffer struct buffer shape = {0};
        column_finish(&step->columns[i], &shape);
        put_number(out, step->columns[i].has_base ? (uint64_t)step->columns[i].base + 1 : 0);
        put_bytes(out, shape.data, shape.length);
    }
}

void rank_log_finish(struct rank_log *log, const struct rank_totals *totals, struct buffer *out)
{
    flush_idle_repeats(log);
    put_number(out, totals->elapsed);
    put_number(out, totals->is_threaded);
    put_number(out, log->omission_count);
    buffer_add(out, buffer_get_text(&log->omissions), log->omissions.length);

    autobuffer struct buffer order = {0};
    fold_finish(&log->order, &order);
    put_bytes(out, order.data, order.length);
    put_number(out, log->step_count);
    for (size_t i = 0; i < log->step_count; i++)
        write_step(log->steps[i], totals, out);
    put_number(out, log->edge_count);
    for (size_t i = 0; i < log->edge_count; i++) {
        put_number(out, log->edges[i].from);
        put_number(out, log->edges[i].to);
        put_time_stats(out, &log->edges[i].stats);
    }
}
