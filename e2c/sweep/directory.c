/* The sweep's directory: beginning or resuming it, and detecting changed inputs. sweep.json is
 * replaced atomically before and after each run. */
#include "sweep.h"

#include "e2c/base/blocking.h"
#include "e2c/base/clock.h"
#include "e2c/base/collections.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"
#include "e2c/options/options.h"
#include "e2c/record/document.h"
#include "e2c/record/recorder.h"
#include "e2c/record/results.h"
#include "e2c/report/report.h"
#include "e2c/scenario/settings.h"
#include "e2c/validity/validity.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { MAX_SWEEP_FILE_BYTES = 8 << 20 };

static const char directory_prefix[] = "sweep-";
static const char fingerprints_file_name[] = "fingerprints.json";

static struct value *describe_options(const struct run_options *options)
{
    struct value *saved = options_save(options, STORE_SWEEP);
    map_set(saved, "settings", secret_mask_words(map_get(saved, "settings")));
    return saved;
}

struct sweep_state *sweep_create_state(const struct sweep *sweep)
{
    const struct design *design = sweep->design;
    struct sweep_state *state = xmalloc(sizeof *state);
    *state = (struct sweep_state){.start_time = clock_wall(),
                                  .e2c_version = xstrdup(E2C_VERSION),
                                  .scenario_directory = xstrdup(sweep->files.scenario_directory),
                                  .artifacts_directory = xstrdup(sweep->files.artifacts_directory),
                                  .options = describe_options(&sweep->options),
                                  .node_count = (int64_t)sweep->pool->scenario->node_count,
                                  .repeat_count = design->repeats,
                                  .is_shuffled = design->shuffles,
                                  .seed = design->seed,
                                  .objective = value_ref(design->objective),
                                  .parameters = value_list(),
                                  .points = value_list()};
    MAP_EACH (entry, design->targets)
        list_add(state->parameters,
                 MAP({"name", value_ref(entry->key)}, {"targets", value_ref(entry->value)}));
    LIST_EACH (values, design->points)
        list_add(state->points,
                 MAP({"point", value_int((int64_t)value_get_count(state->points) + 1)},
                     {"values", point_export_values(values)}));
    state->runs = design_list_runs(design, &state->run_count);
    SWEEP_RUN_EACH (run, state)
        run->directory = xasprintf("runs/%03" PRId64 "-%" PRId64, run->point, run->repeat);
    return state;
}

int sweep_save_state(const struct sweep *sweep, struct error *err)
{
    autofree char *path = path_join(sweep->directory, "sweep.json");
    autovalue struct value *document = sweep_state_to_value(sweep->state);
    return document_write(path, document, true, err);
}

[[nodiscard]] static int write_first_files(const struct sweep *sweep, struct error *err)
{
    autobuffer struct buffer text = {0};
    autofree char *copy = path_join(sweep->directory, "e2c-sweep.yaml");
    autofree char *fingerprints_path = path_join(sweep->directory, fingerprints_file_name);
    autovalue struct value *fingerprints =
        MAP({"format", value_int(SWEEP_FORMAT)}, {"files", value_ref(sweep->fingerprints)});
    if (file_read(sweep->files.sweep_file, MAX_SWEEP_FILE_BYTES, &text, err) < 0 ||
        blocking_replace_file(copy, buffer_get_text(&text), text.length, err) < 0 ||
        document_write(fingerprints_path, fingerprints, true, err) < 0)
        return -1;
    return sweep_save_state(sweep, err);
}

static void add_command(struct sweep *sweep)
{
    struct sweep_state *state = sweep->state;
    *APPEND(state->commands, state->command_count) = (struct sweep_command){
        .argv = secret_mask_words(sweep->options.command_line), .start_time = clock_wall()};
    state->status = SWEEP_RUNNING;
    state->end_time = 0;
}

[[nodiscard]] static int begin_sweep(struct sweep *sweep, struct error *err)
{
    sweep->state = sweep_create_state(sweep);
    sweep->initial_fingerprints = value_copy(sweep->fingerprints);
    add_command(sweep);
    sweep->directory =
        result_create_directory(sweep->files.scenario_directory, directory_prefix, err);
    if (sweep->directory && write_first_files(sweep, err) == 0)
        return 0;
    autoerror struct error ignored = {0};
    if (sweep->directory)
        (void)tree_remove(sweep->directory, &ignored);
    return -1;
}

static char *find_latest(const char *scenario_directory)
{
    autoerror struct error ignored = {0};
    autovalue struct value *names = directory_list(scenario_directory, &ignored);
    char *latest = nullptr;
    LIST_EACH (name, names) {
        autofree char *directory = path_join(scenario_directory, value_get_text(name));
        if (!text_starts_with(value_get_text(name), directory_prefix) ||
            !results_directory_is_sweep(directory) || (latest && strverscmp(directory, latest) < 0))
            continue;
        free(latest);
        latest = STEAL(directory);
    }
    return latest;
}

static struct value *list_changed_inputs(struct sweep *sweep)
{
    autovalue struct value *changed =
        fingerprints_list_changed(sweep->initial_fingerprints, sweep->fingerprints);
    if (value_get_count(changed) == 0)
        return STEAL(changed);
    fingerprints_remove_saved_files(sweep->initial_fingerprints, &sweep->files, sweep->directory);
    return fingerprints_list_changed(sweep->initial_fingerprints, sweep->fingerprints);
}

[[nodiscard]] static int check_same_files(struct sweep *sweep, struct error *err)
{
    autofree char *path = path_join(sweep->directory, fingerprints_file_name);
    autovalue struct value *saved = document_read(path, SWEEP_FORMAT, err);
    if (!saved)
        return -1;
    sweep->initial_fingerprints = value_ref(map_ensure_map(saved, "files"));
    autovalue struct value *changed = list_changed_inputs(sweep);
    LIST_EACH (name, changed) {
        const char *text = value_get_text(name);
        if (text_starts_with(text, "plan/") || !validity_is_allowed(CHECK_INPUTS_CHANGED))
            return error_set(err, "%s has changed since it began",
                             text_starts_with(text, "plan/") ? path_get_basename(text) : text);
    }
    return 0;
}

static bool have_same_runs(const struct sweep_state *a, const struct sweep_state *b)
{
    bool is_equal =
        a->run_count == b->run_count && value_get_count(a->points) == value_get_count(b->points);
    for (size_t i = 0; is_equal && i < a->run_count; i++)
        is_equal = a->runs[i].point == b->runs[i].point && a->runs[i].repeat == b->runs[i].repeat &&
                   text_equal(a->runs[i].directory, b->runs[i].directory);
    return is_equal;
}

[[nodiscard]] static int check_same_sweep(struct sweep *sweep, struct error *err)
{
    if (check_same_files(sweep, err) < 0)
        return -1;
    scoped(sweep_state) struct sweep_state *current = sweep_create_state(sweep);
    struct sweep_state *stored = sweep->state;
    stored->options = stored->options ?: value_map();
    const struct run_option *changed = options_reconcile_sweep(stored->options, current->options);
    if (changed || current->seed != stored->seed) {
        autofree char *words =
            text_join(stored->command_count > 0 ? stored->commands[0].argv : nullptr, " ");
        return error_set(err, "it began with another %s%s: %s", changed ? "--" : "",
                         changed ? changed->flag.name : "seed", words);
    }
    if (!have_same_runs(current, stored))
        return error_set(err, "its sweep.json does not list the runs of e2c-sweep.yaml");
    return 0;
}

/* A kill may occur between a run's end and its record, and a power failure may lose a run's
 * files. */
static void reconcile_run(struct sweep *sweep, struct sweep_run *run, bool retries_failed)
{
    autofree char *directory = path_join(sweep->directory, run->directory);
    autoerror struct error err = {0};
    if (!sweep_run_is_finished(run)) {
        autovalue struct value *run_directory = result_read(directory, &err);
        bool has_succeeded =
            run->status == RUN_RUNNING && text_equal(map_get_text(run_directory, "status"), "ok");
        sweep_run_reset(run);
        (void)result_mark_abandoned(directory, report_write_or_warn, &err);
        /* Fetched files are masked only at a run's end, which a kill skips. */
        if (run_directory && result_redact_logs(directory, report_write_or_warn, &err) < 0)
            event_warning("%s", err.message);
        if (!has_succeeded)
            return;
        run->duration_s =
            map_get_float(run_directory, "ended", 0) - map_get_float(run_directory, "started", 0);
        run->status = RUN_OK;
    }
    if (retries_failed && run->status == RUN_FAILED) {
        sweep_run_reset(run);
    } else if (tables_read_run(sweep, run, &err) < 0) {
        event_warning("%s; that run is repeated", err.message);
        sweep_run_reset(run);
    }
}

[[nodiscard]] static int resume_sweep(struct sweep *sweep, bool retries_failed, struct error *err)
{
    if (check_same_sweep(sweep, err) < 0) {
        error_wrap(err, "cannot resume %s", path_get_basename(sweep->directory));
        error_hint(err, "undo the change, or add --restart to begin a new sweep");
        return error_status(err, STATUS_USAGE);
    }
    SWEEP_RUN_EACH (run, sweep->state)
        reconcile_run(sweep, run, retries_failed);
    add_command(sweep);
    size_t total = sweep->state->run_count;
    event_info("resuming %s: %zu of %zu runs are done", path_get_basename(sweep->directory),
               total - sweep_state_count_runs(sweep->state, RUN_PENDING), total);
    return sweep_save_state(sweep, err);
}

int sweep_open(struct sweep *sweep, const struct sweep_options *options, struct error *err)
{
    sweep->fingerprints = fingerprints_compute(&sweep->files);
    autofree char *latest =
        options->start == SWEEP_BEGIN ? nullptr : find_latest(sweep->files.scenario_directory);
    autofree char *path = latest ? path_join(latest, "sweep.json") : nullptr;
    autovalue struct value *document = path ? document_read(path, SWEEP_FORMAT, err) : nullptr;
    if (path && !document) {
        error_hint(err, "add --restart to begin a new sweep");
        return error_status(err, STATUS_USAGE);
    }
    scoped(sweep_state) struct sweep_state *stored =
        document ? sweep_state_from_value(document) : nullptr;
    if (stored && stored->status != SWEEP_OK &&
        (stored->status != SWEEP_FAILED || options->retries_failed)) {
        sweep->directory = STEAL(latest);
        sweep->state = STEAL(stored);
        return resume_sweep(sweep, options->retries_failed, err);
    }
    if (options->start != SWEEP_RESUME && !options->retries_failed)
        return begin_sweep(sweep, err);
    error_set(err, "%s has no sweep with pending runs", sweep->files.scenario_directory);
    if (stored && sweep_state_count_runs(stored, RUN_FAILED) > 0)
        error_hint(err, "--retry-failed repeats the failed runs");
    return error_status(err, STATUS_USAGE);
}

[[nodiscard]] static int move_to_abandoned(const struct sweep *sweep, const char *directory,
                                           struct error *err)
{
    autofree char *abandoned_directory = path_join(sweep->directory, "abandoned");
    if (directory_create(abandoned_directory, 0777, err) < 0)
        return -1;
    for (int attempt = 1;; attempt++) {
        autofree char *destination =
            xasprintf("%s/%s.%d", abandoned_directory, path_get_basename(directory), attempt);
        if (!path_exists(destination))
            return rename(directory, destination) < 0
                       ? error_errno(err, "cannot move %s", directory)
                       : 0;
    }
}

char *sweep_create_run_directory(const struct sweep *sweep, const struct sweep_run *run,
                                 struct error *err)
{
    autofree char *directory = path_join(sweep->directory, run->directory);
    if ((path_exists(directory) && move_to_abandoned(sweep, directory, err) < 0) ||
        directory_create(directory, 0777, err) < 0)
        return nullptr;
    return STEAL(directory);
}

int sweep_review_inputs(struct sweep *sweep, struct error *err)
{
    autovalue struct value *before = sweep->fingerprints;
    sweep->fingerprints = fingerprints_compute(&sweep->files);
    autovalue struct value *changed = fingerprints_list_changed(before, sweep->fingerprints);
    LIST_EACH (name, changed) {
        if (!text_starts_with(value_get_text(name), "plan/"))
            continue;
        error_set(err, "%s was edited, so further runs could not be compared with those made",
                  path_get_basename(value_get_text(name)));
        return error_hint(err, "undo the change and run the sweep again to resume it");
    }
    return !value_equal(before, sweep->fingerprints);
}

bool sweep_report_changed_inputs(struct sweep *sweep)
{
    autovalue struct value *changed = list_changed_inputs(sweep);
    if (value_get_count(changed) == 0)
        return false;
    struct sweep_state *state = sweep->state;
    state->changed_inputs = state->changed_inputs ?: value_list();
    LIST_EACH (name, changed) {
        if (!list_has_text(state->changed_inputs, value_get_text(name)))
            list_add(state->changed_inputs, value_ref(name));
    }
    autofree char *others = xasprintf(" and %zu more", value_get_count(changed) - 1);
    violation_report(CHECK_INPUTS_CHANGED, (struct source_location){0},
                     "%s%s changed after the sweep began, so its runs have different inputs",
                     value_get_text(list_get(changed, 0)),
                     value_get_count(changed) > 1 ? others : "");
    return true;
}
