#include "run.h"

#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/similar_text.h"
#include "e2c/base/text.h"
#include "e2c/record/record.h"
#include "e2c/record/task_call.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MAX_FAILURES = 40, MAX_TOLERATED_FAILURES = 15, MAX_MESSAGES = 5000 };
constexpr size_t MAX_CALLS_PER_TASK = 20;

struct event_reader {
    struct run_model *run;
    struct value *task_indexes; /* by number, for the tasks that have not ended */
    struct label step;
    struct value *jobs;           /* the job_seen events */
    struct value *warning_groups; /* for similar_messages_admit() */
};

struct label format_step_label(const struct value *step)
{
    const char *app_conf = map_get_text(step, "app_conf");
    return label_printf("%s%s%s", map_get_text(step, "step") ?: "", app_conf ? " of " : "",
                        app_conf ?: "");
}

const struct run_node *run_find_node(const struct run_model *run, const char *name)
{
    int64_t index = map_get_int(run->node_indexes, name ?: "", -1);
    return index < 0 ? nullptr : &run->nodes[index];
}

static size_t find_service(struct run_model *run, struct value *indexes, const char *layer,
                           const char *name, const char *position)
{
    autofree char *key = xasprintf("%s.%s.%s", layer, name, position);
    if (!map_get(indexes, key)) {
        map_set(indexes, key, value_int((int64_t)run->service_count));
        *APPEND(run->services, run->service_count) = (struct run_service){
            label_printf("%s", layer), label_printf("%s", name), value_list(), value_map()};
    }
    return (size_t)map_get_int(indexes, key, 0);
}

/* An id is LAYER.SERVICE.S[.SUBSERVICE].M. */
static size_t join_service(struct run_model *run, struct value *indexes, const struct value *node)
{
    const struct value *ids = map_get(node, "ids");
    autovalue struct value *first = text_split(value_get_text(list_get(ids, 0)) ?: "no layer", '.');
    size_t index = find_service(run, indexes, value_get_text(list_get(first, 0)) ?: "",
                                value_get_text(list_get(first, 1)) ?: "no service",
                                value_get_text(list_get(first, 2)) ?: "");
    assert(index < run->service_count && run->services);
    struct run_service *service = &run->services[index];
    list_add(service->nodes, value_ref(map_get(node, "name")));
    LIST_EACH (id, ids) {
        autovalue struct value *parts = text_split(value_get_text(id) ?: "", '.');
        const char *role =
            value_get_count(parts) > 4 ? value_get_text(list_get(parts, 3)) : nullptr;
        if (role)
            map_set(service->roles, role, value_int(map_get_int(service->roles, role, 0) + 1));
    }
    return index;
}

static size_t get_node_index(struct run_model *run, const char *name, size_t service)
{
    if (!run_find_node(run, name)) {
        map_set(run->node_indexes, name, value_int((int64_t)run->node_count));
        *APPEND(run->nodes, run->node_count) =
            (struct run_node){value_get_text(map_find_text(run->node_indexes, name)->key), service};
    }
    return (size_t)map_get_int(run->node_indexes, name, 0);
}

/* Tasks may also run on hosts without a service, such as localhost. */
static size_t get_task_node_index(struct run_model *run, const char *name)
{
    return get_node_index(run, name ?: "", SIZE_MAX);
}

static void read_nodes(struct run_model *run)
{
    autovalue struct value *service_indexes = value_map();
    LIST_EACH (node, map_get(run->document, "nodes")) {
        if (map_get_text(node, "name"))
            get_node_index(run, map_get_text(node, "name"),
                           join_service(run, service_indexes, node));
    }
}

static void start_task(struct event_reader *reader, const struct value *event)
{
    struct run_model *run = reader->run;
    struct value *pending_nodes = value_map();
    LIST_EACH (node, map_get(event, "nodes"))
        map_set(pending_nodes, value_get_text(node) ?: "", value_null());
    map_put(reader->task_indexes, value_int(map_get_int(event, "task", 0)),
            value_int((int64_t)run->task_count));
    *APPEND(run->tasks, run->task_count) = (struct run_task){
        .number = map_get_int(event, "task", 0),
        .name = label_printf("%s", map_get_text(event, "name") ?: ""),
        .location = xstrdup(path_get_basename(map_get_text(event, "place") ?: "")),
        .step = xstrdup(reader->step.text),
        .start = map_get_float(event, "time", run->end),
        .pending_nodes = pending_nodes,
        .calls = value_map(),
    };
}

static enum outcome_status parse_status(const char *name)
{
    if (text_equal(name, "skipped"))
        return OUTCOME_SKIPPED;
    enum severity_level level = get_status_level(name);
    return level == LEVEL_BAD       ? OUTCOME_FAILED
           : level == LEVEL_WARNING ? OUTCOME_TOLERATED
                                    : OUTCOME_OK;
}

/* Tolerated failures have a lower limit, so that they cannot displace the others. */
static void add_failure(struct run_model *run, const struct outcome *outcome,
                        const struct value *event)
{
    struct value *node = value_string(run->nodes[outcome->node].name);
    for (size_t i = 0; i < run->failure_count; i++) {
        const struct failure *failure = &run->failures[i];
        if (failure->task == outcome->task &&
            text_equal(map_get_text(failure->event, "status"), map_get_text(event, "status")) &&
            text_equal(map_get_text(failure->event, "msg") ?: "",
                       map_get_text(event, "msg") ?: "")) {
            list_add(failure->nodes, node);
            return;
        }
    }
    if (run->failure_count <
        (outcome->status == OUTCOME_FAILED ? MAX_FAILURES : MAX_TOLERATED_FAILURES)) {
        *APPEND(run->failures, run->failure_count) =
            (struct failure){outcome->task, value_ref(event), LIST(node)};
    } else {
        run->failures_left_out++;
        value_unref(node);
    }
}

static const struct pair *find_task(const struct event_reader *reader, const struct value *event)
{
    autovalue struct value *number = value_int(map_get_int(event, "task", 0));
    return reader->run->tasks ? map_find(reader->task_indexes, number) : nullptr;
}

static void add_outcome(struct event_reader *reader, const struct value *event)
{
    struct run_model *run = reader->run;
    const struct pair *pair = find_task(reader, event);
    if (!pair)
        return;
    double end = map_get_float(event, "time", run->end);
    struct outcome outcome = {
        .task = (size_t)pair->value->integer,
        .node = get_task_node_index(run, map_get_text(event, "node")),
        .start = end - fmax(map_get_float(event, "seconds", 0), 0),
        .end = end,
        .status = parse_status(map_get_text(event, "status")),
    };
    *APPEND(run->outcomes, run->outcome_count) = outcome;
    struct value *pending_nodes = run->tasks[outcome.task].pending_nodes;
    if (pending_nodes)
        map_set(pending_nodes, run->nodes[outcome.node].name, value_bool(true));
    if (outcome.status >= OUTCOME_TOLERATED)
        add_failure(run, &outcome, event);
}

static void add_call(struct event_reader *reader, const struct value *event)
{
    const struct pair *pair = find_task(reader, event);
    if (!pair)
        return;
    struct run_task *task = &reader->run->tasks[pair->value->integer];
    task_call_add_to_groups(task->calls, event);
    if (value_get_count(task->calls) <= MAX_CALLS_PER_TASK)
        return;
    autovalue struct value *newest = value_ref(map_end(task->calls)[-1].key);
    map_remove_key(task->calls, newest);
    task->omitted_call_count++;
}

static void end_task(struct event_reader *reader, const struct value *event)
{
    const struct pair *pair = find_task(reader, event);
    if (pair)
        value_unref(STEAL(reader->run->tasks[pair->value->integer].pending_nodes));
}

/* Ends the unfinished tasks at the time of the last event. */
static void abandon_tasks(struct event_reader *reader)
{
    struct run_model *run = reader->run;
    MAP_EACH (each, reader->task_indexes) {
        assert(run->tasks);
        size_t index = (size_t)each->value->integer;
        autovalue struct value *pending_nodes = STEAL(run->tasks[index].pending_nodes);
        MAP_EACH (node, pending_nodes) {
            if (value_is_truthy(node->value))
                continue;
            struct outcome outcome = {index, get_task_node_index(run, value_get_text(node->key)),
                                      run->tasks[index].start, run->end, OUTCOME_UNFINISHED};
            *APPEND(run->outcomes, run->outcome_count) = outcome;
        }
    }
    value_unref(reader->task_indexes);
    reader->task_indexes = value_map();
}

static void add_message(struct event_reader *reader, const struct value *event)
{
    struct run_model *run = reader->run;
    const char *level = map_get_text(event, "level");
    if (map_get(event, "check"))
        return; /* run.json has the violations that still apply */
    if (text_equal(level, "error") ||
        (text_equal(level, "warning") && value_get_count(run->messages) < MAX_MESSAGES &&
         similar_messages_admit(reader->warning_groups, event)))
        list_add(run->messages, value_ref(event));
}

static void apply_event(struct event_reader *reader, const struct value *event)
{
    struct run_model *run = reader->run;
    const char *kind = map_get_text(event, "event");
    if (text_equal(kind, "run_ended"))
        /* Emitted after the run's report is written, and a later report must be identical. */
        return;
    if (text_equal(kind, "run_started"))
        abandon_tasks(reader);
    run->end = fmax(run->end, map_get_float(event, "time", 0));
    if (text_equal(kind, "task_result"))
        add_outcome(reader, event);
    else if (text_equal(kind, "task_started"))
        start_task(reader, event);
    else if (text_equal(kind, "task_call"))
        add_call(reader, event);
    else if (text_equal(kind, "task_ended"))
        end_task(reader, event);
    else if (text_equal(kind, "step_started"))
        reader->step = format_step_label(event);
    else if (text_equal(kind, "step_ended"))
        list_add(run->step_ends, value_float(map_get_float(event, "time", 0)));
    else if (text_equal(kind, "link_changed"))
        list_add(run->link_changes, /* without `node_times`, which grows with the nodes */
                 MAP({"time", value_ref(map_get(event, "time"))},
                     {"text", value_ref(map_get(event, "text"))},
                     {"description", value_ref(map_get(event, "description"))}));
    else if (text_equal(kind, "message"))
        add_message(reader, event);
    else if (text_equal(kind, "job_seen"))
        list_add(reader->jobs, value_ref(event));
}

static void read_events(struct page *page, struct run_model *run, struct value *jobs)
{
    autofree char *path = path_join(page->directory, "events.jsonl");
    FILE *file = fopen(path, "re");
    autoerror struct error err = {0};
    if (!file) {
        error_errno(&err, "cannot read it");
        page_warn_unreadable(page, "events.jsonl", &err);
        return;
    }
    autovalue struct value *warning_groups = value_map();
    struct event_reader reader = {run, value_map(), .jobs = jobs, .warning_groups = warning_groups};
    autofree char *line = nullptr;
    size_t capacity = 0, damaged = 0;
    for (ssize_t length = 0; (length = getline(&line, &capacity, file)) > 0;) {
        /* Both are large, and no page shows them. */
        if (text_starts_with(line, "{\"event\": \"task_values\"") ||
            text_starts_with(line, "{\"event\": \"emulator_checked\""))
            continue;
        autovalue struct value *event = value_from_json(line, (size_t)length, &err);
        if (event)
            apply_event(&reader, event);
        else
            damaged += line[length - 1] == '\n'; /* SIGKILL may truncate the last line */
    }
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): autofree frees `line` */
    if (damaged > 0 || ferror(file))
        page_warn(page, "events.jsonl is damaged, so tasks may be missing from this report.");
    fclose(file);
    autovalue struct value *summaries = similar_messages_summarize(warning_groups);
    LIST_EACH (summary, summaries)
        list_add(run->messages, value_ref(summary));
    abandon_tasks(&reader);
    value_unref(reader.task_indexes);
}

static int compare_outcomes(const void *left, const void *right)
{
    const struct outcome *a = left, *b = right;
    if (a->task != b->task)
        return a->task < b->task ? -1 : 1;
    return (a->node > b->node) - (a->node < b->node);
}

static void index_outcomes(struct run_model *run)
{
    if (run->outcome_count > 0)
        qsort(run->outcomes, run->outcome_count, sizeof *run->outcomes, compare_outcomes);
    for (size_t i = 0; i < run->outcome_count; i++) {
        struct run_task *task = &run->tasks[run->outcomes[i].task];
        if (task->outcome_count++ == 0)
            task->first_outcome = i;
    }
}

/* An unfinished job ran at least until its job_seen event. */
static void attach_job(struct run_model *run, const struct value *event)
{
    const struct run_node *node = run_find_node(run, map_get_text(event, "node"));
    struct outcome expected = {run->task_count, node ? (size_t)(node - run->nodes) : SIZE_MAX};
    while (expected.task-- > 0 && run->tasks[expected.task].number != map_get_int(event, "task", 0))
        continue;
    struct outcome *outcome = run->outcomes ? bsearch(&expected, run->outcomes, run->outcome_count,
                                                      sizeof expected, compare_outcomes)
                                            : nullptr;
    if (!outcome)
        return;
    double seen = map_get_float(event, "time", 0);
    double end = fmin(outcome->end + map_get_float(event, "seconds", INFINITY), seen);
    outcome->job_end = fmax(outcome->job_end, end);
}

struct run_model *run_model_read(struct page *page, struct error *err)
{
    struct value *document = result_read(page->directory, err);
    if (!document)
        return nullptr;
    struct run_model *run = xmalloc(sizeof *run);
    *run = (struct run_model){.document = document,
                              .start = map_get_float(document, "started", 0),
                              .end = map_get_float(document, "started", 0),
                              .node_indexes = value_map(),
                              .messages = value_list(),
                              .step_ends = value_list(),
                              .link_changes = value_list()};
    read_nodes(run);
    autovalue struct value *jobs = value_list();
    read_events(page, run, jobs);
    run->end = fmax(run->end, map_get_float(document, "ended", 0));
    index_outcomes(run);
    LIST_EACH (event, jobs)
        attach_job(run, event);
    return run;
}

void run_model_destroy(struct run_model *run)
{
    if (!run)
        return;
    for (size_t i = 0; i < run->service_count; i++) {
        value_unref(run->services[i].nodes);
        value_unref(run->services[i].roles);
    }
    for (size_t i = 0; i < run->task_count; i++) {
        free(run->tasks[i].location);
        free(run->tasks[i].step);
        value_unref(run->tasks[i].calls);
        value_unref(run->tasks[i].pending_nodes);
    }
    for (size_t i = 0; i < run->failure_count; i++) {
        value_unref(run->failures[i].event);
        value_unref(run->failures[i].nodes);
    }
    free(run->services);
    free(run->tasks);
    free(run->failures);
    free(run->outcomes);
    free(run->nodes);
    value_unref(run->node_indexes);
    value_unref(run->messages);
    value_unref(run->link_changes);
    value_unref(run->step_ends);
    value_unref(run->document);
    free(run);
}
