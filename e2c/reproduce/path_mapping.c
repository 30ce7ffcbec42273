#include "path_mapping.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"
#include "e2c/record/options.h"

static char *get_source_directory(const struct provenance *recorded, const char *index)
{
    autoerror struct error ignored = {0};
    autofree char *path = resolve_recorded_path(recorded->store, index);
    autovalue struct value *content = path ? json_file_read(path, &ignored) : nullptr;
    const char *source = map_get_text(content, "source");
    autofree char *normalized = source && *source == '/' ? path_normalize(source) : nullptr;
    return text_equal(normalized, "/") ? nullptr : STEAL(normalized);
}

struct path_mapping path_mapping_create(const struct workspace *space,
                                        const struct provenance *recorded,
                                        const struct value *outside_files)
{
    return (struct path_mapping){
        .space = space,
        .outside = outside_files,
        .scenario = get_source_directory(recorded, "provenance/inputs.json"),
        .artifacts = get_source_directory(recorded, "provenance/artifacts.json")};
}

void path_mapping_clear(struct path_mapping *mapping)
{
    free(mapping->scenario);
    free(mapping->artifacts);
}

/* Replaces the prefix `from` of `path` with `to`. Returns NULL unless `path` is within `from`. */
static char *rebase_path(const char *path, const char *from, const char *to)
{
    const char *rest = from && to ? path_strip_prefix(path, from) : nullptr;
    return rest ? xasprintf("%s%s%s", to, *rest && *rest != '/' ? "/" : "", rest) : nullptr;
}

/* The scenario comes first, as it may lie within the artifacts. A final slash matters to copy. */
static void add_copy(struct value *copies, const struct path_mapping *mapping,
                     const char *author_path)
{
    autofree char *normalized = path_normalize(author_path);
    autofree char *copy =
        rebase_path(normalized, mapping->scenario, mapping->space->scenario)
            ?: rebase_path(normalized, mapping->artifacts, mapping->space->artifacts);
    if (copy)
        list_add(copies, value_printf("%s%s", copy, text_ends_with(author_path, "/") ? "/" : ""));
    autofree char *restored = xasprintf("%s%s", mapping->space->outside, normalized);
    if (!copy && map_get(mapping->outside, normalized) && path_exists(restored))
        list_add(copies, value_string(restored));
}

/* The author's home and current directory are not recorded, but must have been ancestors of
 * `directory` if a path from them led into it. */
static void add_copies_from_ancestors(struct value *copies, const struct path_mapping *mapping,
                                      const char *directory, const char *path)
{
    autofree char *ancestor = directory ? xstrdup(directory) : nullptr;
    while (ancestor && !text_equal(ancestor, "/")) {
        autofree char *child = ancestor;
        ancestor = path_get_parent(child);
        autofree char *author_path = rebase_path(path, mapping->space->home, ancestor);
        add_copy(copies, mapping, author_path);
    }
}

/* Returns the outside files that `path`, which is in the home directory, may correspond to. */
static struct value *find_outside_files(const struct path_mapping *mapping, const char *path)
{
    autofree char *suffix = path_join("/", path_strip_prefix(path, mapping->space->home));
    autofree char *normalized = path_normalize(suffix);
    struct value *matches = value_list();
    MAP_EACH (file, mapping->outside) {
        if (text_ends_with(value_get_text(file->key), normalized))
            list_add(matches, value_ref(file->key));
    }
    return matches;
}

/* If the author read the file elsewhere, a file of that name in the two copies is a different
 * file. */
static void add_copies_for_home(struct value *copies, const struct path_mapping *mapping,
                                const char *path)
{
    autovalue struct value *matches = find_outside_files(mapping, path);
    if (value_get_count(matches) == 1) {
        add_copy(copies, mapping, value_get_text(list_get(matches, 0)));
    } else if (value_get_count(matches) == 0) {
        add_copies_from_ancestors(copies, mapping, mapping->scenario, path);
        add_copies_from_ancestors(copies, mapping, mapping->artifacts, path);
    }
}

struct value *path_mapping_find_copies(const char *path, void *context)
{
    struct path_mapping *mapping = context;
    const struct workspace *space = mapping->space;
    struct value *copies = value_list();
    autofree char *author_path = rebase_path(path, space->scenario, mapping->scenario)
                                     ?: rebase_path(path, space->artifacts, mapping->artifacts);
    if (author_path) {
        add_copy(copies, mapping, author_path);
    } else if (path_is_within(path, space->home)) {
        add_copies_for_home(copies, mapping, path);
    } else if (!path_is_within(path, space->top)) {
        add_copy(copies, mapping, path);
        if (value_get_count(copies) > 0 && !mapping->was_reported)
            event_note(
                "paths into the author's directories, such as %s, lead to their copies in %s", path,
                space->top);
        mapping->was_reported |= value_get_count(copies) > 0;
    }
    return copies;
}
