/* `e2c sweep`: the top-level flow and the final summary. */
#include "sweep.h"

#include "e2c/engine/leases.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"
#include "e2c/record/results.h"
#include "e2c/report/report.h"

#include <inttypes.h>

enum { MAX_PRINTED_FAILURES = 10 };

struct value *sweep_plan(const struct sweep_options *options, struct error *err)
{
    scoped(sweep) struct sweep *sweep = sweep_load(options, err);
    if (!sweep)
        return nullptr;
    diagnostics_emit(&sweep->warnings);
    scoped(sweep_state) struct sweep_state *state = sweep_create_state(sweep);
    struct value *plan = sweep_state_to_value(state);
    map_remove(plan, "status");
    map_remove(plan, "started");
    return plan;
}

static void report_failures(const struct sweep *sweep)
{
    size_t printed_count = 0;
    SWEEP_RUN_EACH (run, sweep->state) {
        if (run->status != RUN_FAILED || printed_count++ >= MAX_PRINTED_FAILURES)
            continue;
        autofree char *values =
            point_describe(list_get(sweep->design->points, (size_t)run->point - 1));
        event_warning("%s (%s): %s", run->directory, values, run->error_message ?: "failed");
    }
}

/* Repeats them, since hours of output may have scrolled past since a run showed them. */
static void report_diagnostics(const char *key, const struct value *diagnostics)
{
    size_t count = value_get_count(diagnostics);
    for (size_t i = 0; i < count && i < MAX_PRINTED_FAILURES; i++) {
        autofree char *text = results_format_diagnostic(list_get(diagnostics, i));
        event_note("%s", text);
    }
    if (count > MAX_PRINTED_FAILURES)
        event_note("sweep.json lists %zu more %s", count - MAX_PRINTED_FAILURES, key);
}

static void report_best(const struct sweep *sweep, const struct value *best)
{
    autofree char *values =
        point_describe(list_get(sweep->design->points, (size_t)map_get_int(best, "point", 0) - 1));
    const char *configuration = map_get_text(best, "configuration");
    bool is_minimum = text_equal(map_get_text(sweep->design->objective, "goal"), "minimize");
    autobuffer struct buffer line = {0};
    buffer_printf(&line, "best: point %" PRId64 " (%s%s%s) has the %s %s, %.6g",
                  map_get_int(best, "point", 0), values, *configuration ? "; " : "", configuration,
                  is_minimum ? "lowest" : "highest", map_get_text(best, "name"),
                  map_get_float(best, "mean", 0));
    if (map_get(best, "low"))
        buffer_printf(&line, " (95 %% interval %.6g to %.6g)", map_get_float(best, "low", 0),
                      map_get_float(best, "high", 0));
    else
        buffer_add_text(&line, " (one run, so no interval)");
    size_t overlap_count = value_get_count(map_get(best, "close"));
    if (overlap_count > 0)
        buffer_printf(&line, "; its confidence interval overlaps that of %zu other point%s",
                      overlap_count, overlap_count == 1 ? "" : "s");
    event_info("%s", line.data);
    autofree char *caveat = results_describe_caveats(best);
    if (caveat)
        event_warning("%s", caveat);
}

/* Returns the exit status, given the `status` that stopped the runs. */
static int report_outcome(const struct sweep *sweep, int status)
{
    size_t failed = sweep_state_count_runs(sweep->state, RUN_FAILED),
           pending = sweep_state_count_runs(sweep->state, RUN_PENDING);
    report_failures(sweep);
    event_info("sweep: %zu of %zu runs ok, %zu failed",
               sweep_state_count_runs(sweep->state, RUN_OK), sweep->state->run_count, failed);
    if (pending > 0) {
        event_note("%zu run%s left; the same command resumes the sweep", pending,
                   pending == 1 ? " is" : "s are");
        return status ?: STATUS_FAILED;
    }
    if (failed > 0)
        event_note("the same command with --retry-failed repeats the failed runs");
    const struct value *best = sweep->state->best;
    const char *requested = map_get_text(sweep->design->objective, "result");
    if (best)
        report_best(sweep, best);
    else if (requested)
        event_warning("there is no best point, as no run gave a number for '%s'", requested);
    return status ?: failed > 0 || (requested && !best) ? STATUS_FAILED : STATUS_OK;
}

[[nodiscard]] static int write_last_files(struct sweep *sweep, int status, struct error *err)
{
    struct sweep_state *state = sweep->state;
    struct sweep_command *command = &state->commands[state->command_count - 1];
    state->status = sweep_state_count_runs(state, RUN_PENDING) > 0  ? SWEEP_INTERRUPTED
                    : sweep_state_count_runs(state, RUN_FAILED) > 0 ? SWEEP_FAILED
                                                                    : SWEEP_OK;
    state->end_time = command->end_time = clock_wall();
    command->exit_status = status;
    if (sweep_save_state(sweep, err) < 0)
        return -1;
    autoerror struct error report_error = {0};
    if (report_write(sweep->directory, &report_error) < 0)
        event_warning("%s", report_error.message);
    return 0;
}

/* sweep.json marks the sweep as ended only once the tables are complete. */
static int finish_sweep(struct sweep *sweep, int status)
{
    autoerror struct error err = {0};
    int written = tables_write(sweep, true, &err);
    struct sweep_state *state = sweep->state;
    autovalue struct value *document = sweep_state_to_value(state);
    value_unref(state->warnings);
    value_unref(state->violations);
    state->warnings = results_fold_warnings(sweep->directory, document);
    state->violations = results_fold_violations(document);
    report_diagnostics("warnings", state->warnings);
    report_diagnostics("violations", state->violations);
    status = report_outcome(sweep, status);
    if (written < 0 || write_last_files(sweep, status, &err) < 0) {
        error_hint(&err, "free disk space, and run the same command to resume");
        event_error(&err);
        status = status ?: STATUS_FAILED;
    }
    event_emit("sweep_ended", MAP({"folder", value_string(sweep->directory)},
                                  {"status", value_string(sweep_status_get_name(state->status))}));
    return status;
}

int run_sweep(const struct sweep_options *options, struct error *err)
{
    scoped(sweep) struct sweep *sweep = sweep_load(options, err);
    scoped(deployment) struct deployment *deployment =
        sweep ? deployment_lock(sweep->files.scenario_directory, options->run.command_line, err)
              : nullptr;
    if (!deployment)
        return -1;
    if (!options->run.fresh &&
        leases_check_reusable(deployment->state, sweep->pool, options->run.stubs, err) < 0)
        return -1;
    loop_catch_signals();
    /* `reproduce` keeps no nodes, so stopping would save no output. */
    sweep->keeps_going = options->keeps_going || access_policy_is_enabled();
    if (sweep_open(sweep, options, err) < 0)
        return -1;
    event_emit("sweep_started", MAP({"folder", value_string(sweep->directory)}));
    int status = sweep_execute_runs(sweep, deployment);
    release_unrecorded(deployment->state);
    leases_report_held_nodes(deployment->state);
    return finish_sweep(sweep, status);
}
