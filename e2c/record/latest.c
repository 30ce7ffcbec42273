/* Finds a scenario's runs and sweeps, in creation order. */
#include "e2c/base/collections.h"
#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"
#include "e2c/record/document.h"
#include "e2c/record/record.h"
#include "e2c/record/results.h"

#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

static const char sweep_prefix[] = "sweep-";

static const char *get_timestamp(const char *directory)
{
    const char *name = path_get_basename(directory);
    return name + (text_starts_with(name, sweep_prefix) ? strlen(sweep_prefix) : 0);
}

static bool is_result(const char *directory)
{
    static const char stamp[] =
        "[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]-[0-9][0-9][0-9][0-9][0-9][0-9]?(-+([0-9]))";
    bool is_run = get_timestamp(directory) == path_get_basename(directory);
    return fnmatch(stamp, get_timestamp(directory), FNM_EXTMATCH) == 0 &&
           (is_run ? path_is_directory(directory) : results_directory_is_sweep(directory));
}

static double get_modification_time(const char *directory)
{
    struct stat status;
    return stat(directory, &status) < 0
               ? 0
               : (double)status.st_mtim.tv_sec + (double)status.st_mtim.tv_nsec / 1e9;
}

/* Only a run and a sweep can have the same timestamp. */
static int compare_ages(const void *left, const void *right)
{
    const char *a = value_get_text(*(struct value *const *)left);
    const char *b = value_get_text(*(struct value *const *)right);
    return strverscmp(get_timestamp(a), get_timestamp(b))
               ?: get_modification_time(a) < get_modification_time(b) ? -1
                                                                      : 1;
}

/* The paths of the result and sweep directories, oldest first. Fails if there is none. */
[[nodiscard]] static struct value *list_results(const char *scenario_directory, struct error *err)
{
    autovalue struct value *names = directory_list(scenario_directory, err);
    autovalue struct value *directories = value_list();
    LIST_EACH (name, names) {
        autofree char *directory = path_join(scenario_directory, value_get_text(name));
        if (is_result(directory))
            list_add(directories, value_string(directory));
    }
    list_sort(directories, compare_ages);
    if (value_get_count(directories) > 0)
        return STEAL(directories);
    if (names) {
        error_set(err, "%s has no result directory", scenario_directory);
        error_hint(err, "`e2c deploy` and `e2c layers-services` make one");
    }
    error_status(err, STATUS_USAGE);
    return nullptr;
}

char *result_find_newest(const char *scenario_directory, struct error *err)
{
    autovalue struct value *directories = list_results(scenario_directory, err);
    return directories
               ? xstrdup(value_get_text(list_get(directories, value_get_count(directories) - 1)))
               : nullptr;
}

/* Returns [`directory`] for a run, or a sweep's started runs up to the current one. */
static struct value *list_runs(const char *directory)
{
    if (!results_directory_is_sweep(directory))
        return LIST(value_string(directory));
    autofree char *path = path_join(directory, "sweep.json");
    autoerror struct error ignored = {0};
    autovalue struct value *sweep = document_read(path, SWEEP_FORMAT, &ignored);
    struct value *runs = value_list();
    LIST_EACH (run, map_get(sweep, "runs")) {
        autofree char *run_directory = path_join(directory, map_get_text(run, "folder") ?: "");
        autofree char *events = path_join(run_directory, "events.jsonl");
        if (path_exists(events))
            list_add(runs, value_string(run_directory));
        if (text_equal(map_get_text(run, "status"), "running"))
            break;
    }
    return runs;
}

char *result_find_latest_run(const char *directory, struct error *err)
{
    autovalue struct value *directories = results_directory_is_sweep(directory)
                                              ? LIST(value_string(directory))
                                              : list_results(directory, err);
    for (size_t i = value_get_count(directories); i-- > 0;) {
        autovalue struct value *runs = list_runs(value_get_text(list_get(directories, i)));
        if (value_get_count(runs) > 0)
            return xstrdup(value_get_text(list_get(runs, value_get_count(runs) - 1)));
    }
    if (directories)
        error_set(err, "no run has begun in %s", directory);
    error_status(err, STATUS_USAGE);
    return nullptr;
}

char *result_find_next(const char *scenario_directory, const char *directory)
{
    autoerror struct error ignored = {0};
    autovalue struct value *directories = list_results(scenario_directory, &ignored);
    bool is_reached = false, is_passed = false;
    LIST_EACH (each, directories) {
        is_reached |= path_strip_prefix(directory, value_get_text(each)) != nullptr;
        autovalue struct value *runs = is_reached ? list_runs(value_get_text(each)) : nullptr;
        LIST_EACH (run, runs) {
            if (is_passed)
                return xstrdup(value_get_text(run));
            is_passed = text_equal(value_get_text(run), directory);
        }
    }
    return nullptr;
}

char *result_get_scenario_directory(const char *directory)
{
    autofree char *parent = path_get_parent(directory);
    autofree char *sweep = path_get_parent(parent);
    return results_directory_is_sweep(sweep) ? path_get_parent(sweep) : STEAL(parent);
}
