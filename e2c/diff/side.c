/* Opens a run, a sweep or an archive for comparison. Its content is untrusted. */
#include "diff.h"

#include "e2c/archive/archive.h"
#include "e2c/base/collections.h"
#include "e2c/base/environment.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/base/yaml.h"
#include "e2c/record/options.h"

#include <string.h>
#include <sys/stat.h>

char *resolve_recorded_path(const char *directory, const char *name)
{
    autofree char *top = directory && name ? realpath(directory, nullptr) : nullptr;
    autofree char *joined = top ? path_join(top, name) : nullptr;
    autofree char *path = joined ? realpath(joined, nullptr) : nullptr;
    return path && text_starts_with(path, top) && path[strlen(top)] == '/' ? STEAL(path) : nullptr;
}

struct value *read_yaml_within(const char *directory, const char *name)
{
    enum { SIZE_LIMIT = 64 << 20 };
    autofree char *path = resolve_recorded_path(directory, name);
    autoerror struct error unreadable = {0};
    autobuffer struct buffer text = {0};
    struct stat status;
    if (!path || stat(path, &status) < 0 || !S_ISREG(status.st_mode) ||
        file_read(path, SIZE_LIMIT, &text, &unreadable) < 0)
        return nullptr;
    return value_from_yaml(buffer_get_text(&text), text.length, &unreadable);
}

char *format_point_name(const struct value *values)
{
    autovalue struct value *words = value_list();
    MAP_EACH (each, values) {
        autofree char *name = value_to_text(each->key);
        autofree char *value = value_to_text(each->value);
        list_add(words, value_printf("%s=%s", name, value));
    }
    list_sort_texts(words);
    return text_join(words, " ");
}

const char *get_node_label(const struct value *run, const char *name)
{
    LIST_EACH (node, map_get(run, "nodes")) {
        if (text_equal(map_get_text(node, "name"), name))
            return value_get_text(list_get(map_get(node, "ids"), 0)) ?: name;
    }
    return name ?: "?";
}

[[nodiscard]] static int unpack_archive(struct side *side, struct error *err)
{
    autofree char *directory = path_join(environment_get_temporary_directory(), "e2c-diff-XXXXXX");
    if (!mkdtemp(directory))
        return error_errno(err, "cannot create a directory to unpack %s", side->path);
    side->unpacked = STEAL(directory);
    return archive_unpack(side->path, side->unpacked, (struct archive_limits){0}, err);
}

static void add_run(struct side *side, const char *directory, const struct value *values)
{
    autoerror struct error not_begun = {0};
    autofree char *path = resolve_recorded_path(directory, "run.json");
    struct value *run = path ? json_file_read(path, &not_begun) : nullptr;
    autofree char *point = format_point_name(values);
    if (run)
        list_add(side->runs, MAP({"folder", value_string(directory)},
                                 {"point", value_string(point)}, {"run", run}));
}

[[nodiscard]] static int read_runs(struct side *side, struct error *err)
{
    const char *top = side->provenance->results;
    side->runs = value_list();
    side->summary = value_ref(side->results->sweep);
    LIST_EACH (run, map_get(side->summary, "runs")) {
        autofree char *directory = resolve_recorded_path(top, map_get_text(run, "folder"));
        const struct value *point =
            list_get(map_get(side->summary, "points"), (size_t)map_get_int(run, "point", 0) - 1);
        add_run(side, directory, map_get(point, "values"));
    }
    if (side->summary)
        return 0;
    add_run(side, top, nullptr);
    side->summary = value_ref(map_get(list_get(side->runs, 0), "run"));
    return side->summary ? 0 : error_set(err, "%s has no readable run.json", side->path);
}

[[nodiscard]] static int open_parts(struct side *side, struct error *err)
{
    if (!path_exists(side->path))
        return error_set(err, "there is no result directory or archive '%s'", side->path);
    if (!path_is_directory(side->path) && unpack_archive(side, err) < 0)
        return -1;
    side->provenance = provenance_open(side->unpacked ?: side->path, err);
    side->results = side->provenance ? results_read(side->provenance->results, err) : nullptr;
    return side->results ? read_runs(side, err) : -1;
}

int side_open(struct side *side, const char *path, struct error *err)
{
    *side = (struct side){.path = path};
    return open_parts(side, err) < 0 ? error_status(err, STATUS_USAGE) : 0;
}

void side_close(struct side *side)
{
    autoerror struct error ignored = {0};
    if (side->unpacked)
        (void)tree_remove(side->unpacked, &ignored);
    free(side->unpacked);
    provenance_destroy(side->provenance);
    results_destroy(side->results);
    value_unref(side->summary);
    value_unref(side->runs);
}
