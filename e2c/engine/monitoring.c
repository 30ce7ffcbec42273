#include "e2c/engine/monitoring.h"

#include "e2c/engine/steps.h"

#include "e2c/cluster/cluster.h"
#include "e2c/monitor/monitor.h"
#include "e2c/validity/validity.h"

#include <strings.h>

constexpr double TIMEOUT_SECONDS = 10.0;

static bool has_monitoring_role(const struct service *service)
{
    LIST_EACH (role, service->roles) {
        if (strcasecmp(value_get_text(role) ?: "", "monitoring") == 0)
            return true;
    }
    return false;
}

static void add_nodes(struct monitor *monitor, const struct plan *plan, bool by_role)
{
    for (size_t i = 0; i < plan->scenario->service_count; i++) {
        const struct service *service = &plan->scenario->services[i];
        for (size_t n = 0; n < service->quantity && (!by_role || has_monitoring_role(service));
             n++) {
            struct node *node = plan->nodes[service->first_node + n];
            if (cluster_is_connected(node))
                monitor_add(monitor, (struct monitor_target){.node = node});
        }
    }
}

void monitoring_start(struct session *session)
{
    const struct plan *plan = deployment_get_plan(session->deployment);
    const struct value *section = map_get(plan->scenario->sections, "monitoring");
    if (!section || session->monitor)
        return;
    struct monitor_settings settings = {.period_s = map_get_float(section, "period_s", 1),
                                        .modules = (unsigned)map_get_int(section, "modules", 0),
                                        .is_persistent = true};
    autoerror struct error err = {0};
    session->monitor = monitor_create(record_get_directory(session->record), settings, &err);
    if (!session->monitor) {
        violation_report(CHECK_RESULTS_INCOMPLETE, (struct source_location){0},
                         "nothing is monitored: %s", err.message);
        return;
    }
    add_nodes(session->monitor, plan, map_get_bool(section, "by_role", false));
    monitor_begin(session->monitor, TIMEOUT_SECONDS);
}

static void report_missing_samples(const struct monitor *monitor)
{
    autovalue struct value *nodes = monitor_get_nodes(monitor);
    MAP_EACH (node, nodes) {
        if (map_get_text(node->value, "error"))
            violation_report(CHECK_RESULTS_INCOMPLETE, (struct source_location){0},
                             "%s: monitoring samples are missing: %s", value_get_text(node->key),
                             map_get_text(node->value, "error"));
    }
}

static void end_monitoring(struct session *session, enum monitor_ending ending)
{
    if (!session->monitor)
        return;
    monitor_end(session->monitor, ending, TIMEOUT_SECONDS);
    /* Until the samplers stop, a later command can still read what this one missed. */
    if (ending == MONITOR_STOP && !session_has_failed(session))
        report_missing_samples(session->monitor);
    monitor_destroy(STEAL(session->monitor));
}

void monitoring_stop(struct session *session)
{
    bool can_resume = session->progress && session->progress->is_broken && !session->is_out_of_time;
    end_monitoring(session, can_resume ? MONITOR_LEAVE : MONITOR_STOP);
}

void monitoring_leave(struct session *session)
{
    end_monitoring(session, MONITOR_LEAVE);
}
