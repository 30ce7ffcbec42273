#include "pipeline.h"

#include "e2c/base/text.h"
#include "result_parser.h"

#include <sys/queue.h>

/* Limits on the items in flight, which the hosts of a batch share equally. */
constexpr size_t MAX_TOTAL_ITEMS = 2048;
constexpr size_t MAX_TOTAL_REQUEST_BYTES = 32 << 20;

constexpr double DROP_TIMEOUT_S = 2;

struct item {
    struct pipeline *pipeline;
    size_t index;
    struct task_run run;
    struct fiber *fiber;
    const struct module_invocation *deferred_invocation;
    char *destination; /* its `dest` argument, or NULL */
    struct call *call; /* its ordered request; valid until its turn */
    size_t request_bytes;
    bool has_ended_requests;
    bool has_turn;
    struct condition turn_granted;
    bool is_finished;
    struct value *result;
    struct error err;
    TAILQ_ENTRY(item) in_window;
};

TAILQ_HEAD(item_queue, item);

struct pipeline {
    struct task_run *run;
    const struct value *items;
    item_function *execute_item;
    struct item_queue window; /* started and not yet returned */
    struct condition item_advanced;
    size_t started_count;
    size_t returned_count;
    size_t max_item_count;
    size_t request_bytes;
    size_t max_request_bytes;
    int64_t call_count; /* task_run.calls, for the next item to start */
    bool has_sent_request;
    struct error stop;      /* the interrupt that ends the loop */
    size_t completed_count; /* of the items, on the node, once `stop` is set */
};

/* Eligibility */

struct dependency_scan {
    const struct task_run *run;
    struct value *visited_names; /* as keys */
    bool has_external_input;
};

static void scan_value(struct dependency_scan *scan, const struct value *value, bool is_condition);

static void scan_use(const struct template_use *use, void *context)
{
    struct dependency_scan *scan = context;
    const char *name = use->variable;
    /* `vars` and `hostvars` can lead to any variable or fact. */
    if (!name || text_equal(name, "vars") || text_equal(name, "hostvars")) {
        scan->has_external_input = true;
        return;
    }
    if (map_get(scan->visited_names, name))
        return;
    map_set(scan->visited_names, name, value_null());
    const struct task_run *run = scan->run;
    const struct value *value = map_get(run->execution->play->globals, name)
                                    ?: scope_get_stored_variable(&run->var_scope, name);
    scan->has_external_input |=
        !value && is_fact_name(name) && run->host->facts_state != FACTS_KNOWN;
    scan_value(scan, value, false);
}

static void scan_value(struct dependency_scan *scan, const struct value *value, bool is_condition)
{
    LIST_EACH (element, value)
        scan_value(scan, element, is_condition);
    MAP_EACH (each, value)
        scan_value(scan, each->value, false);
    autoerror struct error ignored = {0};
    if (value_get_text(value))
        (void)template_check(value, is_condition && !has_template(value), scan_use, scan, &ignored);
}

/* These keywords are rendered after an item has run, when later items may have run too. A lookup
 * in them would see the later items' effects, and the reply to a request for facts would queue
 * behind their unread output. */
static bool has_late_external_input(const struct task_run *run)
{
    const struct value *keywords = run->execution->task->keywords;
    autovalue struct value *visited_names = value_map();
    struct dependency_scan scan = {run, visited_names};
    scan_value(&scan, map_get(keywords, "changed_when"), true);
    scan_value(&scan, map_get(keywords, "failed_when"), true);
    scan_value(&scan, frame_get_keyword(run->execution->frame, "ignore_errors"), false);
    scan_value(&scan, map_get(map_get(keywords, "loop_control"), "label"), false);
    return scan.has_external_input;
}

static bool requires_sequential_execution(const struct task_run *run)
{
    static const char *const keywords[] = {"until", "timeout", "async", "delegate_to",
                                           "connection"};
    const struct task_execution *step = run->execution;
    for (size_t i = 0; i < ARRAY_LEN(keywords); i++) {
        if (frame_get_keyword(step->frame, keywords[i]))
            return true;
    }
    return !module_has_trait(step->task->module, MODULE_PIPELINES) || step->aborts ||
           run->host->node == cluster_get_controller_node() ||
           map_get(map_get(step->task->keywords, "loop_control"), "pause") ||
           has_late_external_input(run);
}

struct pipeline *pipeline_create(struct task_run *run, const struct value *items,
                                 item_function *execute_item)
{
    size_t host_count = run->execution->play->batch.count ?: 1;
    size_t item_share = MAX_TOTAL_ITEMS / host_count;
    if (value_get_count(items) < 2 || item_share < 2 || requires_sequential_execution(run))
        return nullptr;
    struct pipeline *pipeline = xmalloc(sizeof *pipeline);
    *pipeline = (struct pipeline){
        .run = run,
        .items = items,
        .execute_item = execute_item,
        .max_item_count = item_share < MAX_ORDERED_REQUESTS ? item_share : MAX_ORDERED_REQUESTS,
        .max_request_bytes = MAX_TOTAL_REQUEST_BYTES / host_count,
        .call_count = run->calls,
    };
    TAILQ_INIT(&pipeline->window);
    return pipeline;
}

/* In an item's fiber */

static const char *get_register_name(const struct item *item)
{
    return map_get_text(item->run.execution->task->keywords, "register");
}

int pipeline_await_turn(struct error *err)
{
    struct item *item = fiber_get_local();
    while (item && !item->has_turn) {
        if (condition_wait(&item->turn_granted, NO_DEADLINE, err) < 0)
            return -1;
    }
    return 0;
}

int pipeline_end_requests(struct error *err)
{
    struct item *item = fiber_get_local();
    if (item && !item->has_ended_requests) {
        item->has_ended_requests = true;
        item->pipeline->call_count = item->run.calls;
        condition_wake(&item->pipeline->item_advanced);
    }
    return pipeline_await_turn(err);
}

int pipeline_await_variable(const char *name, struct error *err)
{
    const struct item *item = fiber_get_local();
    bool is_affected =
        item && (text_equal(name, get_register_name(item)) || text_equal(name, "vars"));
    return is_affected ? pipeline_await_turn(err) : 0;
}

int pipeline_begin_impure_call(struct error *err)
{
    const struct item *item = fiber_get_local();
    /* A late lookup that has_late_external_input() cannot see, as in an included template. */
    if (item && item->has_ended_requests)
        item->pipeline->max_item_count = 1;
    return pipeline_await_turn(err);
}

bool pipeline_may_write_path(const char *path)
{
    const struct item *item = fiber_get_local();
    if (!item || item->has_turn)
        return false;
    for (const struct item *earlier = TAILQ_FIRST(&item->pipeline->window); earlier != item;
         earlier = TAILQ_NEXT(earlier, in_window)) {
        if (!path || (earlier->destination && text_starts_with(path, earlier->destination)))
            return true;
    }
    return false;
}

void pipeline_report_call(const struct module_invocation *invocation)
{
    struct item *item = fiber_get_local();
    if (item)
        item->destination = xstrdup(map_get_text(invocation->args, "dest"));
    if (item && !item->has_turn)
        item->deferred_invocation = invocation;
    else
        report_call(invocation);
}

/* The node may run ahead of the checkpoint log, so it caches every outcome for `resume`. */
static void send_ordered_request(struct item *item, const struct node *node, struct rpc rpc)
{
    struct pipeline *pipeline = item->pipeline;
    automessage struct cache_key key = {.continues_group = {true, pipeline->has_sent_request}};
    rpc.options.cache_key = checkpoint_get_item_cache_key(&item->run, &key) ? &key : nullptr;
    autobuffer struct buffer payload = {0};
    rpc_encode(&payload, &rpc);
    item->request_bytes = payload.length;
    pipeline->request_bytes += payload.length;
    pipeline->has_sent_request = true;
    item->call = cluster_start_call(node, rpc);
}

struct call *pipeline_start_call(const struct node *node, struct rpc rpc)
{
    struct item *item = fiber_get_local();
    if (!item) {
        rpc.options.is_ordered.is_set = false;
        return cluster_start_call(node, rpc);
    }
    /* A wait fails only in a cancelled fiber, where the wait for the reply will fail too. */
    autoerror struct error ignored = {0};
    if (!rpc.options.is_ordered.value)
        (void)pipeline_await_turn(&ignored);
    if (item->pipeline->stop.message) {
        fiber_cancel(item->fiber);
        return cluster_start_call(node, drop_ordered_rpc(nullptr, nullptr)); /* starts nothing */
    }
    if (!rpc.options.is_ordered.value)
        return cluster_start_call(node, rpc);
    send_ordered_request(item, node, rpc);
    (void)pipeline_end_requests(&ignored);
    return item->call;
}

static void run_item(void *context)
{
    struct item *item = context;
    struct pipeline *pipeline = item->pipeline;
    fiber_set_local(item);
    loop_ignore_interrupts(); /* stop_pipeline() decides which items to cancel */
    item->result = pipeline->execute_item(&item->run, pipeline->items, item->index, &item->err);
    item->is_finished = true;
    condition_wake(&pipeline->item_advanced);
}

/* In the host's fiber */

static bool can_start_item(const struct pipeline *pipeline)
{
    const struct item *last = TAILQ_LAST(&pipeline->window, item_queue);
    if (!last)
        return true;
    return last->has_ended_requests && pipeline->started_count < value_get_count(pipeline->items) &&
           pipeline->started_count - pipeline->returned_count < pipeline->max_item_count &&
           pipeline->request_bytes < pipeline->max_request_bytes;
}

static void start_item(struct pipeline *pipeline)
{
    const struct task_run *run = pipeline->run;
    struct item *item = xmalloc(sizeof *item);
    *item = (struct item){.pipeline = pipeline,
                          .index = pipeline->started_count++,
                          .run = {.execution = run->execution,
                                  .host = run->host,
                                  .locals = value_copy(run->locals),
                                  .key = run->key,
                                  .calls = pipeline->call_count,
                                  .defined = run->defined}};
    scope_init(&item->run.var_scope, run->execution->play, run->host, run->execution->frame);
    item->run.var_scope.locals = item->run.locals;
    item->fiber = fiber_start(run_item, item);
    TAILQ_INSERT_TAIL(&pipeline->window, item, in_window);
}

/* Moves the state that a loop accumulates from item to item. */
static void move_loop_state(struct task_run *to, struct task_run *from)
{
    to->output = from->output;
    from->output = (struct output){0};
    to->item_reports = STEAL(from->item_reports);
    to->retained_bytes = from->retained_bytes;
}

static void grant_turn(struct item *item)
{
    struct task_run *run = item->pipeline->run;
    move_loop_state(&item->run, run);
    const char *name = get_register_name(item);
    if (name && map_get(run->locals, name))
        map_set(item->run.locals, name, value_ref(map_get(run->locals, name)));
    item->has_turn = true;
    if (item->deferred_invocation) {
        result_parser_restart(item->run.output.result_parser, nullptr);
        report_call(item->deferred_invocation);
    }
    condition_wake(&item->turn_granted);
}

/* Waits for its fiber, and returns the item's result. */
[[nodiscard]] static struct value *remove_item(struct item *item, struct error *err)
{
    struct pipeline *pipeline = item->pipeline;
    struct task_run *run = pipeline->run;
    fiber_join(item->fiber);
    if (item->has_turn) {
        move_loop_state(run, &item->run);
        map_update(run->locals, item->run.locals);
        run->calls = item->run.calls;
        run->is_secret = item->run.is_secret;
        run->ignores_errors = item->run.ignores_errors;
        run->is_unreachable = item->run.is_unreachable;
        if (item->run.stop.message)
            error_copy(&run->stop, &item->run.stop);
    }
    struct value *result = item->result;
    if (!result)
        error_copy(err, &item->err);
    pipeline->request_bytes -= item->request_bytes;
    TAILQ_REMOVE(&pipeline->window, item, in_window);
    output_close(&item->run.output);
    value_unref(item->run.locals);
    value_unref(item->run.environment);
    error_clear(&item->run.stop);
    error_clear(&item->err);
    free(item->destination);
    free(item);
    return result;
}

/* Keeps the node from starting further items, and finds out which it has completed: their replies
 * precede the one to drop_ordered. */
static void stop_pipeline(struct pipeline *pipeline, const struct error *cause)
{
    error_copy(&pipeline->stop, cause);
    if (!pipeline->has_sent_request || TAILQ_EMPTY(&pipeline->window))
        return;
    autoerror struct error ignored = {0};
    bool was_shielded = loop_set_shielded(true);
    double outer_deadline = loop_set_deadline(clock_now() + DROP_TIMEOUT_S);
    (void)cluster_call(pipeline->run->host->node, drop_ordered_rpc(nullptr, nullptr), &ignored);
    loop_set_deadline(outer_deadline);
    loop_set_shielded(was_shielded);
    for (const struct item *item = TAILQ_FIRST(&pipeline->window); item;
         item = TAILQ_NEXT(item, in_window)) {
        if (!item->has_turn && item->call && call_has_ended(item->call))
            pipeline->completed_count = item->index + 1;
    }
}

/* Returns once the first item of the window has finished, or else after stop_pipeline(). */
static void advance_window(struct pipeline *pipeline)
{
    autoerror struct error err = {0};
    do {
        if (can_start_item(pipeline))
            start_item(pipeline);
        struct item *first = TAILQ_FIRST(&pipeline->window);
        if (!first->has_turn)
            grant_turn(first);
        if (first->is_finished)
            return;
    } while (condition_wait(&pipeline->item_advanced, NO_DEADLINE, &err) == 0);
    stop_pipeline(pipeline, &err);
}

struct value *pipeline_get_next_result(struct pipeline *pipeline, struct error *err)
{
    if (!pipeline->stop.message)
        advance_window(pipeline);
    struct item *first = TAILQ_FIRST(&pipeline->window);
    bool is_completed = pipeline->returned_count++ < pipeline->completed_count;
    if (!first || !(first->has_turn || first->call || is_completed)) {
        error_copy(err, &pipeline->stop);
        return nullptr;
    }
    if (!first->has_turn)
        grant_turn(first);
    if (!first->is_finished && !is_completed)
        fiber_cancel(first->fiber);
    return remove_item(first, err);
}

void pipeline_destroy(struct pipeline *pipeline)
{
    if (!pipeline)
        return;
    autoerror struct error err = {0};
    error_set(&err, "the loop has ended");
    if (!pipeline->stop.message)
        stop_pipeline(pipeline, &err);
    struct item *item = TAILQ_FIRST(&pipeline->window);
    for (const struct item *entry = item; entry; entry = TAILQ_NEXT(entry, in_window))
        fiber_cancel(entry->fiber);
    for (struct item *next = nullptr; item; item = next) {
        next = TAILQ_NEXT(item, in_window);
        value_unref(remove_item(item, &err));
    }
    error_clear(&pipeline->stop);
    free(pipeline);
}
