#include "e2c/timeline/timeline.h"

#include "e2c/base/event.h"
#include "e2c/cluster/clock.h"
#include "e2c/cluster/cluster.h"
#include "e2c/loop/loop.h"
#include "event_log.h"

/* Added to the time that the start needs to reach the nodes. It is one period of a `cpus` limit,
 * for which a node's agent may be throttled. */
constexpr double START_MARGIN_S = 0.1;

/* The nodes are read this long after their next event, so a dense timeline is read in batches. */
constexpr double COLLECTION_DELAY_S = 0.2;

/* How long a signal waits for the nodes. */
constexpr double STOP_TIMEOUT_S = 1;
constexpr double RESTORE_TIMEOUT_S = 2;

struct timeline {
    struct network_config config;
    struct index_set nodes; /* those that have actions */
    struct event_log log;
    double start; /* in clock_now() time */
    struct fiber *collector;
    struct error failure; /* the first */
};

static struct timeline *create_timeline(const struct plan *plan)
{
    struct timeline *timeline = xcalloc(1, sizeof *timeline);
    timeline->config = network_config_create(plan);
    timeline->log = event_log_create(&timeline->config);
    for (size_t node = 0; node < plan->node_count; node++) {
        if (timeline->config.events_by_node[node].count)
            *APPEND(timeline->nodes.items, timeline->nodes.count) = node;
    }
    return timeline;
}

static void destroy_timeline(struct timeline *timeline)
{
    if (!timeline)
        return;
    event_log_clear(&timeline->log);
    network_config_clear(&timeline->config);
    index_set_clear(&timeline->nodes);
    error_clear(&timeline->failure);
    free(timeline);
}
DEFINE_SCOPED(timeline, destroy_timeline)

static struct node_set get_nodes(const struct timeline *timeline)
{
    return plan_get_node_set(timeline->config.plan, &timeline->nodes);
}

double timeline_get_launch_time(const struct timeline *timeline)
{
    return timeline->log.launch_time;
}

static int64_t get_id(const struct timeline *timeline)
{
    return llround(timeline->log.launch_time * 1e6);
}

/* Runs an idempotent `cleanup`. If it is interrupted, runs it again shielded, so that a signal is
 * held up for at most `timeout_s`. */
[[nodiscard]] static int run_cleanup(int (*cleanup)(struct timeline *, struct error *),
                                     struct timeline *timeline, double timeout_s, struct error *err)
{
    if (!loop_get_interrupt()) {
        int status = cleanup(timeline, err);
        if (status == 0 || !loop_get_interrupt())
            return status;
        error_clear(err);
    }
    bool was_shielded = loop_set_shielded(true);
    double outer_deadline =
        loop_set_deadline(loop_get_interrupt() > 0 ? clock_now() + timeout_s : NO_DEADLINE);
    int status = cleanup(timeline, err);
    loop_set_deadline(outer_deadline);
    loop_set_shielded(was_shielded);
    return status;
}

/* Loading and undoing */

struct reset_context {
    const struct timeline *timeline;
    struct network_restore_reply *replies; /* by node */
};

static struct call *start_load(const struct node *node, size_t index, void *context)
{
    const struct reset_context *reset = context;
    const struct network_config *config = &reset->timeline->config;
    const struct index_set *events = &config->events_by_node[index];
    autofree struct link_update *updates = xcalloc(events->count, sizeof *updates);
    autofree struct timeline_action *actions = xcalloc(events->count, sizeof *actions);
    for (size_t i = 0; i < events->count; i++) {
        updates[i] = network_config_get_update(config, index, events->items[i]);
        actions[i] =
            (struct timeline_action){.at_us = config->plan->events[events->items[i]].event->at_us,
                                     .event_index = events->items[i],
                                     .link = &updates[i]};
    }
    struct timeline_load_request request = {
        .network_digest = config->digest, .actions = actions, .actions_count = events->count};
    return cluster_start_call(node, timeline_load_rpc(&request, &reset->replies[index]));
}

static struct call *start_restore(const struct node *node, size_t index, void *context)
{
    const struct reset_context *reset = context;
    return cluster_start_call(node, network_restore_rpc(nullptr, &reset->replies[index]));
}

/* Makes a request that undoes an earlier launch's events, and says on which nodes there were any.
 */
[[nodiscard]] static int reset_nodes(const struct timeline *timeline, node_call_starter *start_call,
                                     struct error *err)
{
    const struct plan *plan = timeline->config.plan;
    autofree struct network_restore_reply *replies = xcalloc(plan->node_count + 1, sizeof *replies);
    int status = cluster_call_each(get_nodes(timeline), start_call,
                                   &(struct reset_context){timeline, replies}, err);
    autoset struct index_set restored = {0};
    for (size_t node = 0; node < plan->node_count; node++) {
        if (replies[node].had_events)
            *APPEND(restored.items, restored.count) = node;
        message_clear(&replies[node]);
    }
    autofree char *names = fold_node_names(plan, &restored);
    if (restored.count)
        event_info("undid the events that an earlier launch left in force on %s", names);
    return status;
}

void timeline_discard(const struct plan *plan)
{
    if (!plan->event_count)
        return;
    scoped(timeline) struct timeline *timeline = create_timeline(plan);
    autoerror struct error err = {0};
    if (reset_nodes(timeline, start_restore, &err) < 0 && err.status != STATUS_INTERRUPTED)
        event_warning("cannot undo the events of launch: %s", err.message);
}

[[nodiscard]] static int restore_links(struct timeline *timeline, struct error *err)
{
    if (cluster_call_all(get_nodes(timeline), network_restore_rpc(nullptr, nullptr), err) < 0)
        return error_wrap(err, "cannot put the links back after launch");
    return 0;
}

int timeline_close(struct timeline *timeline, struct error *err)
{
    int status = run_cleanup(restore_links, timeline, RESTORE_TIMEOUT_S, err);
    destroy_timeline(timeline);
    return status;
}

/* Collecting */

typedef struct rpc query_constructor(const struct timeline_query *, struct timeline_status *);

struct query_context {
    const struct timeline *timeline;
    query_constructor *create_rpc;
    struct timeline_status *replies; /* by node */
};

static struct call *start_query(const struct node *node, size_t index, void *context)
{
    const struct query_context *query = context;
    struct timeline_query request = {.id = get_id(query->timeline),
                                     .first_index =
                                         query->timeline->log.nodes[index].applied_count};
    return cluster_start_call(node, query->create_rpc(&request, &query->replies[index]));
}

static int set_node_failure(const struct timeline *timeline, size_t node, const char *failure,
                            struct error *err)
{
    const struct plan *plan = timeline->config.plan;
    size_t event_index = event_log_get_pending_event(&timeline->log, node);
    error_set(err, "%s: %s", plan->nodes[node]->name, failure);
    if (event_index != SIZE_MAX) {
        error_locate(err, plan->events[event_index].link.rule->location);
        error_wrap(err, "cannot apply the event");
    }
    return error_status(err, STATUS_TESTBED);
}

/* Adds what `nodes` report to the log, also if some of them fail. */
[[nodiscard]] static int query_nodes(struct timeline *timeline, const struct index_set *nodes,
                                     query_constructor *create_rpc, struct error *err)
{
    const struct plan *plan = timeline->config.plan;
    autofree struct timeline_status *replies = xcalloc(plan->node_count + 1, sizeof *replies);
    int status = cluster_call_each(plan_get_node_set(plan, nodes), start_query,
                                   &(struct query_context){timeline, create_rpc, replies}, err);
    for (size_t i = 0; i < nodes->count; i++) {
        size_t node = nodes->items[i];
        event_log_add_status(&timeline->log, node, &replies[node]);
        if (replies[node].failure && status == 0)
            status = set_node_failure(timeline, node, replies[node].failure, err);
        message_clear(&replies[node]);
    }
    return status;
}

[[nodiscard]] static int collect_due_events(struct timeline *timeline, struct error *err)
{
    const struct plan *plan = timeline->config.plan;
    double elapsed_s = clock_now() - timeline->start;
    autoset struct index_set due = {0};
    for (size_t i = 0; i < timeline->nodes.count; i++) {
        size_t event_index = event_log_get_pending_event(&timeline->log, timeline->nodes.items[i]);
        if (event_index != SIZE_MAX && get_event_time_s(plan, event_index) <= elapsed_s)
            *APPEND(due.items, due.count) = timeline->nodes.items[i];
    }
    int status = query_nodes(timeline, &due, timeline_read_rpc, err);
    event_log_emit(&timeline->log, elapsed_s, false);
    return status;
}

static void collect_events(void *context)
{
    struct timeline *timeline = context;
    const struct plan *plan = timeline->config.plan;
    autoerror struct error err = {0};
    while (timeline->log.next_index < plan->event_count) {
        double next_time = timeline->start + get_event_time_s(plan, timeline->log.next_index);
        if (loop_sleep(fmax(next_time - clock_now(), 0) + COLLECTION_DELAY_S, &err) < 0 ||
            collect_due_events(timeline, &err) < 0)
            break;
    }
    if (!err.message || err.status == STATUS_INTERRUPTED)
        return;
    /* Launch may go on for hours, or hang on a dead link, before the failure is returned. */
    event_message("warning", err.location, err.message, "the run will fail when launch ends");
    error_copy(&timeline->failure, &err);
}

[[nodiscard]] static int stop_nodes(struct timeline *timeline, struct error *err)
{
    return query_nodes(timeline, &timeline->nodes, timeline_stop_rpc, err);
}

int timeline_stop(struct timeline *timeline, struct error *err)
{
    double elapsed_s = clock_now() - timeline->start;
    autoerror struct error stop_failure = {0};
    if (timeline->collector) {
        fiber_cancel(timeline->collector);
        fiber_join(STEAL(timeline->collector));
    }
    if (run_cleanup(stop_nodes, timeline, STOP_TIMEOUT_S, &stop_failure) < 0 &&
        !timeline->failure.message)
        error_copy(&timeline->failure, &stop_failure);

    event_log_emit(&timeline->log, elapsed_s, true);
    event_log_report_late(&timeline->log);
    autofree char *ending = xasprintf("launch ended after %.1f s", elapsed_s);
    bool has_failed = timeline->failure.message != nullptr;
    if (!loop_get_interrupt())
        event_log_report_missed(&timeline->log, has_failed ? "the shaping failed" : ending,
                                has_failed ? "" : "; --duration extends launch");
    return has_failed ? error_copy(err, &timeline->failure) : 0;
}

/* Starting */

struct start_context {
    const struct timeline *timeline;
    const struct node_clock *clocks; /* by node */
};

static struct call *start_node(const struct node *node, size_t index, void *context)
{
    const struct start_context *start = context;
    struct timeline_start_request request = {.id = get_id(start->timeline),
                                             .start_time = start->timeline->start +
                                                           start->clocks[index].monotonic_offset_s};
    return cluster_start_call(node, timeline_start_rpc(&request, nullptr));
}

[[nodiscard]] static int start_nodes(struct timeline *timeline, struct error *err)
{
    autofree struct node_clock *clocks =
        xcalloc(timeline->config.plan->node_count + 1, sizeof *clocks);
    if (cluster_measure_clocks(get_nodes(timeline), clocks, err) < 0)
        return -1;
    double load_start = clock_now();
    if (reset_nodes(timeline, start_load, err) < 0)
        return -1;

    /* The start reaches the nodes sooner than the larger request before it did. */
    double now = clock_now(), wall_time = clock_wall();
    double lead_s = timeline->nodes.count ? now - load_start + START_MARGIN_S : 0;
    timeline->start = now + lead_s;
    timeline->log.launch_time = round((wall_time + lead_s) * 1e6) / 1e6;
    if (cluster_call_each(get_nodes(timeline), start_node,
                          &(struct start_context){timeline, clocks}, err) < 0)
        return -1;
    return lead_s > 0 ? loop_sleep(fmax(timeline->start - clock_now(), 0), err) : 0;
}

struct timeline *timeline_start(const struct plan *plan, struct error *err)
{
    struct timeline *timeline = create_timeline(plan);
    if (start_nodes(timeline, err) < 0) {
        autoerror struct error secondary = {0};
        (void)timeline_close(timeline, &secondary);
        error_wrap(err, "cannot start the events");
        return nullptr;
    }
    if (plan->event_count)
        timeline->collector = fiber_start(collect_events, timeline);
    return timeline;
}

struct timeline *timeline_attach(const struct plan *plan, double launch_time,
                                 const char *result_directory, struct error *err)
{
    scoped(timeline) struct timeline *timeline = create_timeline(plan);
    timeline->log.launch_time = launch_time;
    timeline->start = clock_now() - (clock_wall() - launch_time);
    if (event_log_load_recorded(&timeline->log, result_directory, err) < 0 ||
        query_nodes(timeline, &timeline->nodes, timeline_read_rpc, err) < 0)
        return nullptr;
    timeline->collector = fiber_start(collect_events, timeline);
    return STEAL(timeline);
}
