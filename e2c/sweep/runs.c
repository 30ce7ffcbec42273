/* Executes a sweep's runs in sequence, each as its own session on the same nodes. */
#include "coverage.h"
#include "e2c/engine/retention.h"
#include "e2c/engine/walltime.h"
#include "nodes.h"
#include "processes.h"
#include "step_cache.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"
#include "e2c/loop/loop.h"
#include "e2c/validity/validity.h"

#include <inttypes.h>
#include <string.h>
#include <sys/statvfs.h>

struct sweep_runner {
    struct sweep *sweep;
    struct deployment *deployment;
    struct sweep_nodes nodes;
    struct step_cache step_cache;
    bool needs_services_finalize; /* the services were left running for the next run */
    struct sweep_run *last_run;   /* borrowed */
    bool prepare_gave_results;    /* in the current run */
    bool write_has_failed;        /* likewise */
    struct value *coverage;       /* likewise */
    bool has_warned_of_walltime;
    bool has_warned_of_results;
};

static const struct value *get_point_values(const struct sweep *sweep, const struct sweep_run *run)
{
    return list_get(sweep->design->points, (size_t)run->point - 1);
}

/* Estimates a pending run by its point's last successful run, or else by the mean of all runs. */
static double estimate_seconds_left(const struct sweep *sweep)
{
    autofree double *by_point =
        xcalloc(value_get_count(sweep->design->points) + 1, sizeof *by_point);
    double sum = 0, count = 0, left = 0;
    SWEEP_RUN_EACH (run, sweep->state) {
        if (run->status != RUN_OK)
            continue;
        sum += by_point[run->point] = run->duration_s;
        count++;
    }
    if (count == 0)
        return 0;
    SWEEP_RUN_EACH (run, sweep->state) {
        double point_seconds = by_point[run->point];
        left += run->status != RUN_PENDING ? 0 : point_seconds > 0 ? point_seconds : sum / count;
    }
    return left;
}

static void warn_of_walltime(struct sweep_runner *runner, double needed_s)
{
    double granted_s =
        runner->last_run ? walltime_get_seconds_left(runner->deployment) : NO_DEADLINE;
    if (needed_s <= granted_s || runner->has_warned_of_walltime)
        return;
    runner->has_warned_of_walltime = true;
    autofree char *granted = format_seconds(fmax(round(granted_s), 0));
    autofree char *text =
        xasprintf("the walltime stops the sweep in %s, probably before its end", granted);
    event_message("warning", (struct source_location){0}, text,
                  "`e2c extend` asks for more time; otherwise run the sweep again to resume it");
}

static void show_progress(struct sweep_runner *runner, const struct sweep_run *run)
{
    const struct sweep *sweep = runner->sweep;
    size_t total = sweep->state->run_count,
           failed = sweep_state_count_runs(sweep->state, RUN_FAILED);
    double seconds = estimate_seconds_left(sweep);
    autofree char *values = point_describe(get_point_values(sweep, run));
    autofree char *left =
        seconds < 60 ? xasprintf("%.0f s", ceil(seconds)) : format_seconds(seconds);
    autobuffer struct buffer line = {0};
    buffer_printf(&line, "run %zu of %zu: %s",
                  total - sweep_state_count_runs(sweep->state, RUN_PENDING) + 1, total, values);
    if (sweep->design->repeats > 1)
        buffer_printf(&line, ", repeat %" PRId64, run->repeat);
    if (failed > 0)
        buffer_printf(&line, "; %zu failed so far", failed);
    if (seconds > 0)
        buffer_printf(&line, "; about %s left", left);
    event_info("%s", line.data);
    warn_of_walltime(runner, seconds);
}

/* Finalizes services that were left running for a run that cannot reuse them. */
static void resolve_services(struct sweep_runner *runner)
{
    if (!runner->needs_services_finalize || loop_get_interrupt() ||
        deployment_get_plan(runner->deployment)->nodes[0]->is_placeholder)
        return;
    runner->needs_services_finalize = false;
    autofree char *directory = path_join(runner->sweep->directory, runner->last_run->directory);
    autovalue struct value *vars = value_map();
    autoerror struct error err = {0};
    if (experiment_run_services(runner->deployment->experiment, HOOK_FINALIZE, directory, vars,
                                &err) < 0)
        event_warning("%s", err.message);
}

static void list_processes_before_launch(struct session *session)
{
    struct sweep_nodes *nodes = session->context;
    if (!nodes->processes)
        nodes->processes = processes_list_running(session_get_plan(session));
}

/* A step stays cached only while every process that it had running at launch still runs. */
static void discard_damaged_steps(struct sweep_runner *runner)
{
    autovalue struct value *before = STEAL(runner->nodes.processes);
    if (!runner->step_cache.producer_runs || !runner->needs_services_finalize)
        return;
    autovalue struct value *after = processes_list_running(deployment_get_plan(runner->deployment));
    if (!processes_are_intact(before, after, "services")) {
        event_info("a process of the services has ended, so they are deployed again");
        resolve_services(runner);
        step_cache_clear(&runner->step_cache);
    } else if (!processes_are_intact(before, after, "prepare")) {
        event_info("a process that prepare started has ended, so prepare runs again");
        map_remove(runner->step_cache.producer_runs, "prepare");
    }
}

[[nodiscard]] static int load_point(struct sweep_runner *runner, const struct run_options *options,
                                    struct error *err)
{
    int have_changed = sweep_review_inputs(runner->sweep, err);
    if (have_changed < 0)
        return -1;
    discard_damaged_steps(runner);
    if (have_changed) {
        resolve_services(runner);
        step_cache_clear(&runner->step_cache);
    }
    autodiagnostics struct diagnostics diagnostics = {0};
    struct experiment *experiment = experiment_load(&options->experiment, &diagnostics);
    if (!experiment) {
        diagnostics_emit(&diagnostics);
        return error_set(err, "the point can no longer be planned");
    }
    experiment_destroy(runner->deployment->experiment);
    runner->deployment->experiment = experiment;
    return 0;
}

[[nodiscard]] static struct record *begin_run(const struct sweep *sweep, struct sweep_run *run,
                                              const struct value *reused, struct error *err)
{
    autofree char *directory = sweep_create_run_directory(sweep, run, err);
    run->status = RUN_RUNNING;
    if (!directory || sweep_save_state(sweep, err) < 0)
        return nullptr;
    struct record *record = record_create_in(directory, sweep->files.scenario_directory,
                                             sweep->options.command_line, err);
    if (!record)
        return nullptr;
    record_set(record, "repeat", value_int(run->repeat - 1));
    record_set(record, "app_confs", value_ref(sweep->options.experiment.app_confs));
    record_set(record, "sweep",
               MAP({"point", value_int(run->point)}, {"repeat", value_int(run->repeat)},
                   {"values", point_export_values(get_point_values(sweep, run))},
                   {"reused", value_ref(reused)}));
    return record;
}

static struct value *list_steps_to_skip(const struct value *reused, bool keeps_services)
{
    struct value *names = LIST(keeps_services ? value_string("services_finalize") : nullptr);
    MAP_EACH (entry, reused)
        list_add(names, value_ref(entry->key));
    return names;
}

static bool is_storage_failure(const struct value *report)
{
    return text_equal(map_get_text(report, "error_kind"), error_kind_get_name(ERROR_STORAGE));
}

/* Samples or output that are lost to a full disk are reported as a violation, without a kind. */
static bool is_disk_full(const char *directory)
{
    struct statvfs disk;
    return statvfs(directory, &disk) == 0 && disk.f_blocks > 0 && disk.f_bavail == 0;
}

static void on_run_event(const char *kind, const struct value *event, void *context)
{
    struct sweep_runner *runner = context;
    runner->prepare_gave_results |=
        text_equal(kind, "task_values") && text_equal(map_get_text(event, "phase"), "prepare");
    coverage_add_event(runner->coverage, kind, event);
    /* A full disk may be reported only as the failure of a task whose output was not saved. */
    runner->write_has_failed |= is_storage_failure(event);
    LIST_EACH (item, map_get(event, "items"))
        runner->write_has_failed |= is_storage_failure(item);
}

/* Excludes the time in a testbed's queue, which does not predict the duration of other runs. */
static double get_seconds_after_nodes(const struct record *record)
{
    double seconds = 0;
    LIST_EACH (step, record_get_steps(record))
        seconds +=
            text_equal(map_get_text(step, "step"), "nodes") ? 0 : map_get_float(step, "seconds", 0);
    return seconds;
}

/* Whether the failure is external (no nodes, walltime, signal, storage); the run then stays
 * pending. */
static bool is_external_failure(const struct sweep_runner *runner, const struct session *session)
{
    return !runner->nodes.are_bound || session->is_out_of_time ||
           session->failure.status == STATUS_INTERRUPTED || runner->write_has_failed;
}

/* Ends the session and records the run's outcome. Returns a status that stops the sweep, or 0. */
static int finish_run(struct sweep_runner *runner, struct session *session, struct sweep_run *run,
                      bool is_last)
{
    runner->write_has_failed |= is_disk_full(runner->sweep->directory);
    bool has_failed = session_has_failed(session);
    bool stays_pending = has_failed && is_external_failure(runner, session);
    run->status = has_failed ? RUN_FAILED : RUN_OK;
    run->duration_s = get_seconds_after_nodes(session->record);
    if (has_failed) {
        autovalue struct value *message = value_string(session->failure.message);
        autovalue struct value *masked = secret_mask_value(message);
        run->error_message = xstrdup(value_get_text(masked));
        run->error_kind = xstrdup(error_get_kind_name(&session->failure));
    }
    if (session->failure.status == STATUS_TESTBED)
        runner->nodes.condition = NODES_NEED_RECOVERY;
    /* The next run would overwrite the output that is still on the nodes. */
    bool stops_sweep = !is_last && !runner->sweep->keeps_going &&
                       session->failure.status == STATUS_FAILED &&
                       session->has_incomplete_finalize &&
                       retention_has_failed_fetch(record_get_steps(session->record),
                                                  record_get_violations(session->record));
    if (stops_sweep)
        event_message(
            "note", (struct source_location){0},
            "the sweep stops, since finalize failed and the next run could overwrite "
            "this run's output on the nodes",
            "`e2c finalize` fetches it; with --keep-going a sweep does not stop for this");
    if (is_last || stays_pending || stops_sweep)
        session_release(session);
    autovalue struct value *violations = value_ref(record_get_violations(session->record));
    int status = session_end(session);
    stays_pending |= runner->write_has_failed && status != STATUS_OK;
    if (stays_pending) {
        sweep_run_reset(run);
        run->violations = STEAL(violations);
    }
    return stays_pending || stops_sweep || !has_failed ? status : STATUS_OK;
}

/* Warns once, and immediately, since the sweep may have hours left. */
static void check_objective(struct sweep_runner *runner, const struct value *rows)
{
    const char *name = map_get_text(runner->sweep->design->objective, "result");
    const char *text = nullptr;
    bool is_present = false;
    LIST_EACH (row, rows) {
        bool is_requested = text_equal(map_get_text(row, "name"), name);
        is_present |= is_requested;
        text = text ?: is_requested ? map_get_text(row, "value") : nullptr;
    }
    if (runner->has_warned_of_results)
        return;
    runner->has_warned_of_results = true;
    if (value_get_count(rows) == 0)
        event_warning(
            "the run gave no results; a task gives one by printing E2C_RESULT name=value");
    else if (name && !is_present)
        event_warning("the run gave no result '%s', which the objective names", name);
    else if (text)
        event_warning("the run gave %s=%.40s, which is no number, so the run counts in no mean",
                      name, text);
    else
        runner->has_warned_of_results = false;
}

[[nodiscard]] static int record_outcome(struct sweep_runner *runner, struct sweep_run *run,
                                        const struct value *reused, struct error *err)
{
    if (tables_read_run(runner->sweep, run, err) < 0)
        return -1;
    if (run->status == RUN_OK)
        step_cache_add_run(&runner->step_cache, run, reused);
    else
        step_cache_clear(&runner->step_cache);
    /* What prepare measures belongs to every run's table. */
    if (runner->prepare_gave_results && runner->step_cache.producer_runs)
        map_remove(runner->step_cache.producer_runs, "prepare");
    coverage_record(runner->coverage, run);
    if (run->status == RUN_OK)
        check_objective(runner, run->rows);
    return tables_write(runner->sweep, false, err) < 0 ? -1 : sweep_save_state(runner->sweep, err);
}

/* Returns 0 to continue, a status that stops the sweep, or -1. `next` is NULL for the last run. */
[[nodiscard]] static int execute_run(struct sweep_runner *runner, struct sweep_run *run,
                                     const struct sweep_run *next, struct error *err)
{
    struct sweep *sweep = runner->sweep;
    int64_t point = run->point;
    struct run_options options = sweep->options;
    autovalue struct value *settings =
        design_get_point_settings(sweep->design, point, options.experiment.scenario.settings);
    options.experiment.scenario.settings = settings;
    if (load_point(runner, &options, err) < 0)
        return -1;
    autovalue struct value *reused = step_cache_get_reusable(&runner->step_cache, sweep, point);
    struct record *record = begin_run(sweep, run, reused, err);
    if (!record) {
        sweep_run_reset(run);
        return -1;
    }
    bool keeps_services = next && points_share_services(sweep, point, next->point);
    autovalue struct value *skipped = list_steps_to_skip(reused, keeps_services);
    if (!map_get(reused, "prepare")) {
        value_unref(runner->step_cache.read_by_prepare);
        runner->step_cache.read_by_prepare = value_map();
    }
    struct session session = {.options = &options,
                              .deployment = runner->deployment,
                              .repeat = (int)run->repeat - 1,
                              .get_nodes = sweep_acquire_nodes,
                              .before_launch = list_processes_before_launch,
                              .context = &runner->nodes,
                              .skipped_steps = skipped,
                              .read_by_prepare = runner->step_cache.read_by_prepare};
    runner->nodes.reused = reused;
    step_cache_report_violations(sweep, reused);
    bool has_invalid_inputs =
        sweep_report_changed_inputs(sweep) && !validity_is_allowed(CHECK_INPUTS_CHANGED);
    if (session_begin(&session, record, runner->last_run ? nullptr : &sweep->warnings) == 0)
        session_run(&session);
    runner->needs_services_finalize = keeps_services && !session_has_failed(&session);
    int status = finish_run(runner, &session, run, !next);
    if (has_invalid_inputs)
        event_note("undo the change to resume, or add --restart to begin a new sweep");
    return run->status == RUN_PENDING || record_outcome(runner, run, reused, err) == 0 ? status
                                                                                       : -1;
}

/* The first pending run from `start` on, or nullptr. */
static struct sweep_run *find_pending_run(const struct sweep_state *state, struct sweep_run *start)
{
    for (struct sweep_run *run = start; run != state->runs + state->run_count; run++) {
        if (run->status == RUN_PENDING)
            return run;
    }
    return nullptr;
}

int sweep_execute_runs(struct sweep *sweep, struct deployment *deployment)
{
    struct sweep_runner runner = {
        .sweep = sweep, .deployment = deployment, .nodes = {.sweep = sweep}};
    struct sweep_run *next = find_pending_run(sweep->state, sweep->state->runs);
    autoerror struct error err = {0};
    int status = STATUS_OK;
    event_subscribe(on_run_event, &runner);
    while (status == STATUS_OK && next) {
        struct sweep_run *run = next;
        next = find_pending_run(sweep->state, run + 1);
        bool needed_recovery = runner.nodes.condition == NODES_NEED_RECOVERY;
        runner.nodes.are_bound = runner.prepare_gave_results = false;
        value_unref(runner.coverage);
        runner.coverage = value_map();
        show_progress(&runner, run);
        status = execute_run(&runner, run, next, &err);
        /* The nodes are lost permanently, so the last run failed because of the testbed, not its
         * point. */
        if (needed_recovery && status == STATUS_TESTBED && !runner.nodes.are_bound)
            sweep_run_reset(runner.last_run);
        if (status >= 0 || runner.nodes.are_bound)
            runner.last_run = run;
    }
    event_unsubscribe(on_run_event, &runner);
    if (status < 0) {
        event_error(&err);
        resolve_services(&runner);
    }
    step_cache_clear(&runner.step_cache);
    value_unref(runner.coverage);
    value_unref(runner.nodes.processes);
    return status < 0 ? STATUS_FAILED : status;
}
