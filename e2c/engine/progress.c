#include "e2c/engine/progress.h"

#include "e2c/base/digest.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/options/options.h"
#include "e2c/record/document.h"

#include <unistd.h>

enum { PROGRESS_FORMAT = 1, MAX_INPUT_BYTES = 256 << 20, MAX_BOOT_ID_BYTES = 4096 };

static const char directory_name[] = ".e2c/resume";
static const char file_name[] = "progress.json";

void progress_discard(const char *scenario_directory)
{
    autofree char *directory = path_join(scenario_directory, directory_name);
    autofree char *path = path_join(directory, file_name);
    autoerror struct error ignored = {0};
    unlink(path); /* first, so that it never exists without its checkpoint log */
    (void)tree_remove(directory, &ignored);
}

void progress_destroy(struct progress *progress)
{
    if (!progress)
        return;
    free(progress->directory);
    value_unref(progress->saved);
    free(progress);
}

/* An unrecorded step would run twice, so after a failed write the run cannot be resumed at all. */
[[nodiscard]] static int save_progress(struct progress *progress)
{
    autofree char *path = path_join(progress->directory, file_name);
    autoerror struct error err = {0};
    if (directory_create(progress->directory, 0700, &err) == 0 &&
        document_write(path, progress->saved, false, &err) == 0)
        return 0;
    event_warning("%s; this run cannot be resumed", err.message);
    unlink(path);
    progress->is_broken = true;
    return -1;
}

static struct value *digest_file(const char *path, size_t limit)
{
    autobuffer struct buffer content = {0};
    autoerror struct error ignored = {0};
    (void)file_read(path, limit, &content, &ignored);
    autofree char *sum = compute_sha256(buffer_get_text(&content), content.length);
    return value_string(sum);
}

static struct value *digest_inputs(const struct experiment *experiment)
{
    autovalue struct value *files = experiment_list_input_files(experiment);
    struct value *sums = value_list();
    LIST_EACH (file, files)
        list_add(sums, digest_file(value_get_text(file), MAX_INPUT_BYTES));
    return sums;
}

static struct value *digest_boot(void)
{
    return digest_file("/proc/sys/kernel/random/boot_id", MAX_BOOT_ID_BYTES);
}

static struct value *options_to_value(const struct run_options *options, const char *artifacts)
{
    struct value *saved = options_save(options, STORE_CHECKPOINT);
    map_set(saved, "artifacts", value_string(artifacts));
    return saved;
}

int progress_restore_options(const struct progress *progress, struct run_options *options,
                             struct value *storage, struct error *err)
{
    const struct value *saved = map_get(progress->saved, "options");
    list_add(storage, value_ref(saved));
    options->experiment.artifacts_directory = map_get_text(saved, "artifacts");
    if (options_load(options, STORE_CHECKPOINT, saved, storage, err) < 0)
        return error_wrap(err, "the checkpoint in %s is corrupt", progress->directory);
    return 0;
}

struct progress *progress_create(const struct experiment *experiment,
                                 const struct run_options *options, const char *result, int repeat)
{
    progress_discard(experiment->scenario->directory);
    scoped(progress) struct progress *progress = xcalloc(1, sizeof *progress);
    progress->directory = path_join(experiment->scenario->directory, directory_name);
    progress->saved =
        MAP({"format", value_int(PROGRESS_FORMAT)}, {"result", value_string(result)},
            {"repeat", value_int(repeat)}, {"boot", digest_boot()},
            {"options", options_to_value(options, experiment->artifacts_directory)},
            {"inputs", digest_inputs(experiment)}, {"steps", value_list()}, {"times", value_map()});
    return save_progress(progress) < 0 ? nullptr : STEAL(progress);
}

struct progress *progress_read(const char *scenario_directory, struct error *err)
{
    scoped(progress) struct progress *progress = xcalloc(1, sizeof *progress);
    progress->directory = path_join(scenario_directory, directory_name);
    autofree char *path = path_join(progress->directory, file_name);
    progress->saved = document_read(path, PROGRESS_FORMAT, err);
    if (!progress->saved)
        return nullptr;
    if (value_is(map_get(progress->saved, "steps"), VALUE_LIST) &&
        value_is(map_get(progress->saved, "times"), VALUE_MAP))
        return STEAL(progress);
    error_set(err, "%s is damaged", path);
    return nullptr;
}

int progress_check_inputs(const struct progress *progress, const struct experiment *experiment,
                          struct error *err)
{
    autovalue struct value *now = digest_inputs(experiment);
    const struct value *recorded = map_get(progress->saved, "inputs");
    if (recorded && value_equal(now, recorded))
        return 0;
    error_set(err, "the scenario's files have changed since the run began");
    error_hint(err, "undo the change (%s/inputs has the files as they were), or deploy again",
               map_get_text(progress->saved, "result"));
    return error_status(err, STATUS_USAGE);
}

bool progress_predates_boot(const struct progress *progress)
{
    autovalue struct value *now = digest_boot();
    return !text_equal(value_get_text(now), map_get_text(progress->saved, "boot"));
}

static bool is_recording(const struct progress *progress)
{
    return progress && !progress->is_broken;
}

bool progress_has_step_outcome(const struct progress *progress)
{
    return is_recording(progress) &&
           progress->position < value_get_count(map_get(progress->saved, "steps"));
}

bool progress_is_resuming_step(const struct progress *progress)
{
    autofree char *checkpoint_log = progress_get_checkpoint_log_path(progress);
    return checkpoint_log && path_exists(checkpoint_log);
}

const struct value *progress_skip_completed_step(struct progress *progress)
{
    return progress_has_step_outcome(progress)
               ? list_get(map_get(progress->saved, "steps"), progress->position++)
               : nullptr;
}

bool progress_rewind(struct progress *progress, enum phase phase, size_t launch_count)
{
    struct value *steps = map_get(progress->saved, "steps");
    size_t step_count = value_get_count(steps), kept_count = step_count, concluded_count = 0;
    bool is_finalizing = false;
    for (size_t i = 0; i < step_count; i++) {
        const char *name = map_get_text(list_get(steps, i), "step");
        if (map_get_text(list_get(steps, i), "failure"))
            return false;
        concluded_count += text_equal(name, "launch");
        is_finalizing = text_equal(name, "launch") || text_equal(name, "jobs");
        if (phase == PHASE_PREPARE && text_equal(name, "prepare"))
            kept_count = i;
    }
    if (concluded_count == launch_count || (phase == PHASE_LAUNCH && is_finalizing))
        return false;
    progress->position = step_count;
    autofree char *checkpoint_log = progress_get_checkpoint_log_path(progress);
    progress->position = 0;
    unlink(checkpoint_log);
    while (value_get_count(steps) > kept_count)
        list_remove(steps, kept_count);
    map_set(progress->saved, "times", value_map());
    (void)save_progress(progress);
    return true;
}

void progress_end_step(struct progress *progress, struct value *outcome)
{
    autovalue struct value *owned_outcome = outcome;
    if (!is_recording(progress))
        return;
    progress->is_broken = !owned_outcome;
    if (!owned_outcome)
        return;
    autofree char *checkpoint_log = progress_get_checkpoint_log_path(progress);
    list_add(map_get(progress->saved, "steps"), STEAL(owned_outcome));
    map_set(progress->saved, "times", value_map());
    progress->position++;
    (void)save_progress(progress);
    unlink(checkpoint_log);
}

char *progress_get_checkpoint_log_path(const struct progress *progress)
{
    return is_recording(progress)
               ? xasprintf("%s/tasks-%zu", progress->directory, progress->position)
               : nullptr;
}

double progress_get_time(const struct progress *progress, const char *name)
{
    return is_recording(progress) ? map_get_float(map_get(progress->saved, "times"), name, 0) : 0;
}

void progress_set_time(struct progress *progress, const char *name, double time)
{
    if (!is_recording(progress))
        return;
    map_set(map_get(progress->saved, "times"), name, value_float(time));
    (void)save_progress(progress);
}

double progress_resolve_time(struct progress *progress, const char *name, double time)
{
    double saved_time = progress_get_time(progress, name);
    if (saved_time > 0)
        return saved_time;
    progress_set_time(progress, name, time);
    return time;
}
