#include "e2c/engine/walltime.h"

#include "e2c/engine/leases.h"

#include "e2c/base/event.h"
#include "e2c/base/units.h"
#include "e2c/loop/loop.h"

constexpr double max_default_margin_s = 600;

/* The walltime requested from every scheduler if the scenario sets none. */
constexpr double default_walltime_s = 3600;

/* Polling interval for the wall clock, since the loop's clock stops while a laptop is suspended. */
constexpr double poll_interval_s = 1;

struct finalize_margin {
    struct lease_record *lease_record;
    double seconds;
};

static double get_time_to_margin(struct finalize_margin margin)
{
    return margin.lease_record && margin.seconds > 0
               ? margin.lease_record->lease.ends_at - margin.seconds - clock_wall()
               : NO_DEADLINE;
}

static double get_margin_seconds(const struct testbed *testbed, double granted_s)
{
    if (testbed->finalize_margin_s >= 0)
        return testbed->finalize_margin_s;
    double walltime = testbed->walltime_s > 0 ? (double)testbed->walltime_s : granted_s;
    return fmin(walltime / 10, max_default_margin_s);
}

static void check_duration_fits(const struct testbed *testbed, double needed_s, bool is_held,
                                struct diagnostics *diagnostics)
{
    const struct provider *provider = provider_find(testbed->name);
    bool has_walltime = testbed->walltime_s > 0;
    if (!has_walltime && !(provider && provider->is_reserved))
        return;
    double walltime_s = has_walltime ? (double)testbed->walltime_s : default_walltime_s;
    double usable_s = walltime_s - get_margin_seconds(testbed, walltime_s);
    if (needed_s < usable_s || usable_s <= 0)
        return;
    autofree char *needed = format_seconds(needed_s);
    autofree char *walltime = format_seconds(walltime_s);
    autofree char *usable = format_seconds(usable_s);
    /* Nodes that are already held, or that e2c only attaches to, may have more time than the file
     * says. */
    diagnose(diagnostics, has_walltime && !is_held ? SEVERITY_RISK : SEVERITY_WARNING,
             testbed->location,
             "--duration needs %s in all, but the %swalltime of %s on %s stops the run after %s",
             needed, has_walltime ? "" : "default ", walltime, testbed->name, usable);
    diagnose_hint(diagnostics, "ask for a longer walltime, or a shorter --duration");
}

void walltime_check_duration(const struct scenario *scenario, const struct run_options *options,
                             struct diagnostics *diagnostics)
{
    double launches =
        (double)(value_get_count(options->experiment.app_confs) ?: 1) * (options->repeat + 1);
    for (size_t i = 0; i < scenario->testbed_count; i++)
        check_duration_fits(&scenario->testbeds[i], options->duration_s * launches,
                            state_exists(scenario->directory), diagnostics);
}

static struct finalize_margin get_margin(const struct state *state,
                                         const struct lease_request *request)
{
    struct lease_record *lease_record = leases_find(state, request);
    if (!lease_record || lease_record->lease.ends_at <= 0)
        return (struct finalize_margin){0};
    double previous_end = lease_record->lease.ends_at;
    lease_record_read_extension(lease_record);
    if (lease_record->lease.ends_at > previous_end) {
        autofree char *description = lease_record_describe(lease_record);
        event_info("extended: %s", description);
    }
    return (struct finalize_margin){lease_record,
                                    get_margin_seconds(request->testbed, lease_record->granted_s)};
}

static struct finalize_margin find_nearest_margin(const struct deployment *deployment)
{
    const struct experiment *experiment = deployment->experiment;
    struct finalize_margin nearest = {0};
    for (size_t i = 0; i < experiment->scenario->testbed_count; i++) {
        struct finalize_margin margin = get_margin(deployment->state, &experiment->requests[i]);
        if (get_time_to_margin(margin) < get_time_to_margin(nearest))
            nearest = margin;
    }
    return nearest;
}

void walltime_warn_of_duration(const struct session *session)
{
    const struct run_options *options = session->options;
    double needed_s =
        options->duration_s * (double)(value_get_count(options->experiment.app_confs) ?: 1);
    struct finalize_margin margin = find_nearest_margin(session->deployment);
    if (needed_s <= 0 || needed_s < get_time_to_margin(margin))
        return;
    const struct provider *provider = margin.lease_record->lease.provider;
    autofree char *needed = format_seconds(needed_s);
    autofree char *usable = format_seconds(fmax(floor(get_time_to_margin(margin)), 0));
    autofree char *text =
        xasprintf("--duration needs %s in all, but the walltime on %s stops the run in %s", needed,
                  provider->name, usable);
    event_message("warning", (struct source_location){0}, text,
                  provider->extend
                      ? "use `e2c extend` while the run goes on, or a shorter --duration"
                      : "use a shorter --duration");
}

double walltime_get_seconds_left(const struct deployment *deployment)
{
    return get_time_to_margin(find_nearest_margin(deployment));
}

static void stop_at_margin(struct session *session, const struct lease *lease)
{
    autofree char *left = format_seconds(fmax(round(lease->ends_at - clock_wall()), 0));
    autoerror struct error err = {0};
    error_set(&err, "stopped with %s of the walltime on %s left, so the results are partial", left,
              lease->provider->name);
    error_hint(&err, "ask for a longer walltime%s",
               lease->provider->extend ? ", or use `e2c extend` while the run goes on" : "");
    session_fail(session, &err);
    record_set(session->record, "stopped_by", value_string("walltime"));
    session->is_out_of_time = true;
    loop_interrupt(INTERRUPT_WALLTIME);
}

static void run_watcher(void *context)
{
    struct session *session = context;
    autoerror struct error stop_error = {0};
    for (;;) {
        struct finalize_margin margin = find_nearest_margin(session->deployment);
        /* More time may have been granted late, or requested outside e2c. */
        if (margin.lease_record && get_time_to_margin(margin) <= 0)
            lease_record_query_status(margin.lease_record,
                                      fmin(margin.seconds / 4, STATUS_QUERY_TIMEOUT_S));
        double left = get_time_to_margin(margin);
        if (loop_sleep(fmax(fmin(left, poll_interval_s), 0), &stop_error) < 0)
            return;
        if (margin.lease_record && left <= 0) {
            stop_at_margin(session, &margin.lease_record->lease);
            return;
        }
    }
}

void walltime_watch(struct session *session, bool collects)
{
    struct finalize_margin margin = find_nearest_margin(session->deployment);
    if (margin.lease_record && !(collects && get_time_to_margin(margin) <= 0))
        session->watcher = fiber_start(run_watcher, session);
}

void walltime_unwatch(struct session *session)
{
    if (!session->watcher)
        return;
    fiber_cancel(session->watcher);
    fiber_join(STEAL(session->watcher));
    loop_clear_walltime_interrupt();
    find_nearest_margin(session->deployment); /* reads any last extension */
}
