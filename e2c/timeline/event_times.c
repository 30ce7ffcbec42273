/* Finds, before anything is reserved, timed events that launch cannot reach. */
#include "e2c/timeline/timeline.h"

#include "e2c/validity/validity.h"

#include <math.h>

static bool has_launch_tasks(const struct scenario *scenario)
{
    LIST_EACH (entry, scenario->workflow) {
        if (value_is_truthy(map_get(entry, "launch")))
            return true;
    }
    return false;
}

void timeline_check_event_times(const struct plan *plan, double duration_s, bool is_held,
                                struct diagnostics *diagnostics)
{
    const struct scenario *scenario = plan->scenario;
    double limit_s = has_launch_tasks(scenario) ? INFINITY : duration_s;
    const char *cause = "launch has no task, and --duration is";
    for (size_t i = 0; !is_held && i < scenario->testbed_count; i++) {
        double walltime_s = (double)scenario->testbeds[i].walltime_s;
        if (walltime_s > 0 && walltime_s < limit_s) {
            limit_s = walltime_s;
            cause = "the walltime is";
        }
    }
    for (size_t i = 0; i < plan->event_count && !validity_is_allowed(CHECK_EVENT_MISSED); i++) {
        double at_s = (double)plan->events[i].event->at_us / 1e6;
        if (at_s <= limit_s)
            continue;
        diagnose(diagnostics, SEVERITY_ERROR, plan->events[i].link.rule->location,
                 "the event at %g s would never take effect: %s %g s", at_s, cause, limit_s);
        diagnose_hint(diagnostics, "make launch last longer, or add --allow event_missed");
        return;
    }
}
