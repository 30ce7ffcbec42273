#include "e2c/outputs/reserved.h"

#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define TIMESTAMP "+([0-9])-+([0-9])?(-+([0-9]))"

/* results.csv and report.html are not reserved: e2c renames its own if a task saves those names. */
#define SHARED_NAMES "inputs?(-+([0-9]))|provenance?(.json)|e2c-report.html"
static const char run_names[] =
    "@(" SHARED_NAMES "|run.json?(.tmp)|events.jsonl|e2clab.@(log|err)|stub-calls.log|"
    "@(layers_services|network|rdma)-validate.yaml|workflow-validate.out|e2c-results.csv|tasks|"
    "services|monitoring-data|network-tc|replaced|saved-files?(.jsonl))";
static const char sweep_names[] = "@(" SHARED_NAMES "|sweep.json|e2c-sweep.yaml|fingerprints.json|"
                                  "results.csv|summary.csv|abandoned)";

constexpr size_t SNAPSHOT_BYTES = 16;

static bool matches_glob(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}

bool reserved_name_matches(const char *name)
{
    return matches_glob(run_names, name);
}

bool reserved_accepts_configuration(const char *name)
{
    static const char *const owned[] = {"", ".", "..", "results.csv", "report.html", nullptr};
    return !text_is_one_of(name, owned) && !strchr(name, '/') && !reserved_name_matches(name);
}

char *output_path_resolve(const char *path)
{
    autofree char *real = path_is_directory(path) ? realpath(path, nullptr) : nullptr;
    autofree char *parent = path_get_parent(path);
    if (!real && !text_equal(parent, path)) {
        autofree char *real_parent = output_path_resolve(parent);
        autofree char *joined = path_join(real_parent, path_get_basename(path));
        real = path_normalize(joined);
    }
    return text_ends_with(path, "/") ? path_join(real ?: path, "") : xstrdup(real ?: path);
}

enum directory_kind { SCENARIO, SWEEP, SWEEP_RUNS, RUN, CONFIGURATION, OTHER };

/* Returns the kind of the non-reserved entry `name` in a directory of `kind`. */
static enum directory_kind get_child_kind(enum directory_kind kind, const char *name)
{
    switch (kind) {
    case SCENARIO:
        return matches_glob(TIMESTAMP, name)            ? RUN
               : matches_glob("sweep-" TIMESTAMP, name) ? SWEEP
                                                        : OTHER;
    case SWEEP:
        return text_equal(name, "runs") ? SWEEP_RUNS : OTHER;
    case SWEEP_RUNS:
        return RUN;
    case RUN:
        return CONFIGURATION;
    default:
        return OTHER;
    }
}

/* `name` is an entry of `directory`. */
static bool is_reserved(enum directory_kind kind, const char *directory, size_t directory_length,
                        const char *name)
{
    if (kind == CONFIGURATION) {
        if (!text_equal(name, "tasks") && !text_equal(name, "workflow-validate.out"))
            return false;
        autofree char *log =
            xasprintf("%.*s/workflow-validate.out", (int)directory_length, directory);
        return path_exists(log);
    }
    return (kind == SCENARIO && text_equal(name, ".e2c")) ||
           (kind == SWEEP && matches_glob(sweep_names, name)) ||
           (kind == RUN && matches_glob(run_names, name));
}

/* Returns the first reserved component of `path`, or NULL. Sets `*is_in_results` if `path` is a
 * result or sweep directory, or is below one. */
static const char *find_reserved_component(const char *scenario_directory, const char *path,
                                           bool *is_in_results)
{
    const char *cursor = path_strip_prefix(path, scenario_directory);
    for (enum directory_kind kind = SCENARIO; cursor && *cursor && kind != OTHER;) {
        autofree char *name = xstrndup(cursor, strcspn(cursor, "/"));
        if (is_reserved(kind, path, (size_t)(cursor - path), name))
            return cursor;
        kind = get_child_kind(kind, name);
        *is_in_results |= kind != OTHER;
        cursor += strlen(name);
        cursor += strspn(cursor, "/");
    }
    return nullptr;
}

char *reserved_path_redirect(const char *scenario_directory, const char *path)
{
    const char *component = find_reserved_component(scenario_directory, path, &(bool){false});
    return component
               ? xasprintf("%.*s" REDIRECT_PREFIX "%s", (int)(component - path), path, component)
               : nullptr;
}

bool reserved_path_is_undeletable(const char *scenario_directory, const char *result_directory,
                                  const char *path)
{
    bool is_in_results = false;
    if (find_reserved_component(scenario_directory, path, &is_in_results))
        return true;
    if (!is_in_results)
        return false;
    const char *relative = path_strip_prefix(path, result_directory);
    if (!relative || !*relative)
        return true;
    autofree char *log = path_join(path, "workflow-validate.out");
    return !strchr(relative, '/') && path_exists(log);
}

/* Returns an empty string for a directory, and NULL if `path` does not exist. */
static struct value *read_first_bytes(const char *path)
{
    autoclose int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    char bytes[SNAPSHOT_BYTES];
    ssize_t length = fd < 0 ? -1 : read_all(fd, bytes, sizeof bytes);
    return fd < 0 ? nullptr : value_bytes(bytes, length < 0 ? 0 : (size_t)length);
}

struct value *reserved_files_snapshot(const char *result_directory)
{
    autoerror struct error ignored = {0};
    autovalue struct value *names = directory_list(result_directory, &ignored);
    struct value *snapshot = value_map();
    LIST_EACH (name, names) {
        autofree char *path = path_join(result_directory, value_get_text(name));
        if (reserved_name_matches(value_get_text(name)))
            map_set(snapshot, value_get_text(name), read_first_bytes(path));
    }
    return snapshot;
}

struct value *reserved_files_check(const char *result_directory, const struct value *snapshot)
{
    struct value *damaged_names = value_list();
    MAP_EACH (each, snapshot) {
        const char *name = value_get_text(each->key);
        autofree char *path = path_join(result_directory, name);
        autovalue struct value *bytes = read_first_bytes(path);
        size_t length = each->value->string.length;
        if (bytes && bytes->string.length >= length &&
            memcmp(bytes->string.text, each->value->string.text, length) == 0)
            continue;
        list_add(damaged_names, value_ref(each->key));
        autofree char *renamed = xasprintf("%s/" REDIRECT_PREFIX "%s", result_directory, name);
        if (bytes && !path_exists(renamed))
            rename(path, renamed);
    }
    return damaged_names;
}
