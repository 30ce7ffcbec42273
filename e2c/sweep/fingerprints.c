#include "fingerprints.h"

#include "e2c/base/digest.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"
#include "e2c/record/recorder.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_DIGESTED_BYTES = 256 << 20, MAX_DEPTH = 40 };

struct input_scan {
    const struct input_files *files;
    struct value *fingerprints;
    struct value *visited; /* directories, since symlinks may form cycles */
};

static void add_file(const struct input_scan *input_scan, const char *path, const char *name)
{
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || file_is_own_output(&status))
        return;
    autofree char *size_and_time =
        xasprintf("%jd bytes at %jd.%09ld", (intmax_t)status.st_size,
                  (intmax_t)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    autofree char *stamp = xasprintf("%s, changed %jd.%09ld", size_and_time,
                                     (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    struct value *cache = input_scan->files->cache;
    if (!text_equal(map_get_text(map_get(cache, path), "stamp"), stamp)) {
        autoerror struct error ignored = {0};
        autofree char *sum = status.st_size <= MAX_DIGESTED_BYTES
                                 ? digest_hash_file("sha256", path, &ignored)
                                 : nullptr;
        map_set(cache, path,
                MAP({"stamp", value_string(stamp)}, {"sum", value_string(sum ?: size_and_time)}));
    }
    map_set(input_scan->fingerprints, name, value_ref(map_get(map_get(cache, path), "sum")));
}

static bool is_excluded(const char *name)
{
    return fnmatch("@(.e2c|.git|__pycache__|*~|.*.sw?|?(sweep-|monitor-)20[0-9][0-9][0-9][0-9][0-9]"
                   "[0-9]-[0-9][0-9][0-9][0-9][0-9][0-9]?(-+([0-9])))",
                   name, FNM_EXTMATCH) == 0;
}

static void add_directory(const struct input_scan *input_scan, const char *directory,
                          const char *name, int depth)
{
    autoerror struct error ignored = {0};
    autofree char *real = path_resolve(directory, &ignored);
    if (!real || map_get(input_scan->visited, real) || depth > MAX_DEPTH)
        return;
    map_set(input_scan->visited, real, value_null());
    autovalue struct value *entries = directory_list(directory, &ignored);
    LIST_EACH (entry, entries) {
        autofree char *path = path_join(directory, value_get_text(entry));
        autobuffer struct buffer inner = {0}; /* printable, so that JSON keeps it as it is */
        buffer_printf(&inner, "%s/", name);
        text_add_printable(&inner, entry->string.text, entry->string.length);
        if (is_excluded(value_get_text(entry)) || map_get(input_scan->files->plan_files, path) ||
            text_equal(path, input_scan->files->sweep_file))
            continue;
        if (path_is_directory(path))
            add_directory(input_scan, path, inner.data, depth + 1);
        else
            add_file(input_scan, path, inner.data);
    }
}

struct value *fingerprints_compute(const struct input_files *files)
{
    autovalue struct value *visited = value_map();
    struct input_scan input_scan = {files, value_map(), visited};
    add_file(&input_scan, files->sweep_file, "plan/e2c-sweep.yaml");
    MAP_EACH (entry, files->plan_files) {
        autofree char *name = path_join("plan", path_get_basename(value_get_text(entry->key)));
        add_file(&input_scan, value_get_text(entry->key), name);
    }
    add_directory(&input_scan, files->artifacts_directory, "artifacts", 0);
    add_directory(&input_scan, files->scenario_directory, "scenario", 0);
    return input_scan.fingerprints;
}

struct value *fingerprints_list_changed(const struct value *before, const struct value *now)
{
    struct value *names = value_list();
    MAP_EACH (entry, before) {
        if (!text_equal(value_get_text(entry->value),
                        map_get_text(now, value_get_text(entry->key))))
            list_add(names, value_ref(entry->key));
    }
    MAP_EACH (entry, now) {
        if (text_starts_with(value_get_text(entry->key), "plan/") && !map_find(before, entry->key))
            list_add(names, value_ref(entry->key));
    }
    return names;
}

static void remove_path(struct value *fingerprints, const char *path, const char *root,
                        const char *root_name)
{
    const char *relative_path = path ? path_strip_prefix(path, root) : nullptr;
    if (!relative_path)
        return;
    autobuffer struct buffer name = {0};
    buffer_printf(&name, "%s/", root_name);
    text_add_printable(&name, relative_path, strlen(relative_path));
    map_remove(fingerprints, name.data);
}

static void remove_files_of_run(struct value *fingerprints, const struct input_files *files,
                                const char *index_path)
{
    FILE *index = fopen(index_path, "re");
    if (!index)
        return;
    char *line = nullptr;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, index)) > 0;) {
        autoerror struct error ignored = {0};
        autovalue struct value *entry = value_from_json(line, (size_t)length, &ignored);
        remove_path(fingerprints, map_get_text(entry, "path"), files->artifacts_directory,
                    "artifacts");
        remove_path(fingerprints, map_get_text(entry, "path"), files->scenario_directory,
                    "scenario");
    }
    free(line);
    fclose(index);
}

void fingerprints_remove_saved_files(struct value *fingerprints, const struct input_files *files,
                                     const char *sweep_directory)
{
    for (const char *const *name = (const char *const[]){"runs", "abandoned", nullptr}; *name;
         name++) {
        autofree char *parent = path_join(sweep_directory, *name);
        autoerror struct error ignored = {0};
        autovalue struct value *runs = directory_list(parent, &ignored);
        LIST_EACH (run, runs) {
            autofree char *index_path =
                xasprintf("%s/%s/saved-files.jsonl", parent, value_get_text(run));
            remove_files_of_run(fingerprints, files, index_path);
        }
    }
}
