/* Supervises the shaping during launch. */
#include "e2c/network/network.h"

#include "e2c/base/event.h"
#include "e2c/cluster/cluster.h"
#include "e2c/loop/loop.h"
#include "e2c/validity/validity.h"
#include "review.h"

/* One fiber polls the calls, since a fiber for each node would cost more memory than its
 * connection.
 */
constexpr double POLL_INTERVAL_S = 0.1;

struct emulator_call {
    struct call *call; /* NULL once it has ended, or if the node has no emulator */
    struct network_watch_reply reply;
};

struct network_watch {
    struct network_config config;
    const char *result_directory;
    struct emulator_call *calls; /* by node */
    struct fiber *poller;
    struct error failure; /* the first */
};

/* A node that cannot be reached is for the tasks on it to report. */
static void finish_call(struct network_watch *watch, size_t node)
{
    struct emulator_call *entry = &watch->calls[node];
    scoped(call) struct call *call = STEAL(entry->call);
    autoerror struct error unreachable = {0};
    if (call_wait(call, &unreachable) < 0 || !entry->reply.has_emulator_ended ||
        watch->failure.message)
        return;
    error_set(&watch->failure, "%s: the shaping process has died, so its links lose every packet",
              watch->config.plan->nodes[node]->name);
    error_status(&watch->failure, STATUS_TESTBED);
    /* Launch may go on for hours, or hang on a dead link, before the failure is returned. */
    event_message("warning", watch->failure.location, watch->failure.message,
                  "the run will fail when launch ends");
}

static void poll_calls(void *context)
{
    struct network_watch *watch = context;
    autoerror struct error cancelled = {0};
    while (loop_sleep(POLL_INTERVAL_S, &cancelled) == 0) {
        for (size_t node = 0; node < watch->config.plan->node_count; node++) {
            if (watch->calls[node].call && call_has_ended(watch->calls[node].call))
                finish_call(watch, node);
        }
    }
}

static void destroy_watch(struct network_watch *watch)
{
    if (!watch)
        return;
    network_config_clear(&watch->config);
    error_clear(&watch->failure);
    free(watch->calls);
    free(watch);
}
DEFINE_SCOPED(network_watch, destroy_watch)

struct network_watch *network_watch_start(const struct plan *plan, bool is_resumed,
                                          const char *result_directory, struct error *err)
{
    scoped(network_watch) struct network_watch *watch = xmalloc(sizeof *watch);
    *watch = (struct network_watch){network_config_create(plan), result_directory,
                                    xcalloc(plan->node_count + 1, sizeof *watch->calls)};
    autoreadings struct readings readings = readings_create(plan);
    if (readings_update(&readings, plan_get_node_set(plan, &watch->config.sources),
                        (struct network_read_request){.resets_load = !is_resumed}, err) < 0)
        return nullptr;
    for (size_t node = 0; node < plan->node_count; node++) {
        if (!reading_uses_emulator(&readings.items[node]))
            continue;
        struct emulator_call *entry = &watch->calls[node];
        entry->call =
            cluster_start_call(plan->nodes[node], network_watch_rpc(nullptr, &entry->reply));
        watch->poller = watch->poller ?: fiber_start(poll_calls, watch);
    }
    return STEAL(watch);
}

/* The poller may not have reported it yet, and misses an emulator that only stopped answering. */
static void fail_if_emulator_is_dead(struct network_watch *watch, const struct readings *readings)
{
    for (size_t node = 0; node < readings->count && !watch->failure.message; node++) {
        const struct network_reading *reading = &readings->items[node];
        if (!reading_uses_emulator(reading) || reading->health)
            continue;
        error_set(&watch->failure, "%s: %s", watch->config.plan->nodes[node]->name,
                  reading->faults_count ? reading->faults[0].text : "");
        error_status(&watch->failure, STATUS_TESTBED);
    }
}

static void review_launch(struct network_watch *watch)
{
    const struct plan *plan = watch->config.plan;
    autoerror struct error err = {0};
    autoreadings struct readings readings = readings_create(plan);
    if (readings_update(&readings, plan_get_node_set(plan, &watch->config.sources),
                        (struct network_read_request){0}, &err) == 0) {
        fail_if_emulator_is_dead(watch, &readings);
        review_shaping(&watch->config, &readings, "after launch", watch->result_directory);
        review_emulator_load(plan, &readings);
    } else if (err.status != STATUS_INTERRUPTED) {
        violation_report(CHECK_LINK_MISMATCH, (struct source_location){0},
                         "cannot read the links back after launch: %s", err.message);
    }
}

int network_watch_stop(struct network_watch *watch, struct error *err)
{
    if (watch->poller) {
        fiber_cancel(watch->poller);
        fiber_join(watch->poller);
    }
    for (size_t node = 0; node < watch->config.plan->node_count; node++) {
        call_destroy(watch->calls[node].call);
        message_clear(&watch->calls[node].reply);
    }
    if (!loop_get_interrupt())
        review_launch(watch);
    int status = watch->failure.message ? error_copy(err, &watch->failure) : 0;
    destroy_watch(watch);
    return status;
}
