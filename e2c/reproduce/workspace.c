#include "workspace.h"

#include "e2c/base/blocking.h"
#include "e2c/base/collections.h"
#include "e2c/base/digest.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"
#include "e2c/record/options.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_OUTSIDE_FILE_BYTES = 16 << 20 };

static size_t count_missing_ancestors(const char *directory)
{
    autofree char *parent = path_get_parent(directory);
    if (path_exists(directory) || text_equal(parent, directory))
        return 0;
    return !text_is_one_of(path_get_basename(directory), (const char *[]){"", ".", "..", nullptr}) +
           count_missing_ancestors(parent);
}

int workspace_create(struct workspace *space, const char *directory, struct error *err)
{
    size_t created_count = count_missing_ancestors(directory);
    /* List it after creating it, since "new/.." is absent before but not empty after. */
    autofree char *top =
        directory_create(directory, 0777, err) == 0 ? path_resolve(directory, err) : nullptr;
    autovalue struct value *names = top ? directory_list(top, err) : nullptr;
    if (value_get_count(names) > 0) {
        error_set(err, "the directory '%s' is not empty", directory);
        error_hint(err, "give -o a new directory, so that the archive can harm nothing in it");
    }
    if (!names || value_get_count(names) > 0)
        return error_status(err, STATUS_USAGE);
    *space = (struct workspace){.top = xstrdup(top),
                                .original = path_join(top, "original"),
                                .scenario = path_join(top, "scenario"),
                                .outside = path_join(top, "outside"),
                                .home = path_join(top, "home"),
                                .state = path_join(top, ".state"),
                                .temporary_directory = path_join(top, ".state/tmp"),
                                .created_count = created_count};
    return 0;
}

[[nodiscard]] static int copy_file(const char *from, const char *to, bool is_executable,
                                   struct error *err)
{
    autoclose int source = open(from, O_RDONLY | O_CLOEXEC);
    if (source < 0)
        return error_errno(err, "cannot read %s", from);
    autoclose int target =
        open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, is_executable ? 0777 : 0666);
    if (target < 0 || blocking_copy_data(target, source) < 0)
        return error_errno(err, "cannot copy %s to %s", from, to);
    return 0;
}

[[nodiscard]] static int copy_link(const char *from, const char *to, size_t depth,
                                   struct error *err)
{
    char target[PATH_MAX] = "";
    if (readlink(from, target, sizeof target - 1) < 0)
        return error_errno(err, "cannot read %s", from);
    if (!link_target_is_confined(target, depth))
        return error_set(err, "the link %s to '%s' could lead out of the directory", from, target);
    return symlink(target, to) < 0 ? error_errno(err, "cannot write %s", to) : 0;
}

/* `depth` counts the directories between the workspace and `to`. */
[[nodiscard]] static int copy_tree(const char *from, const char *to, size_t depth,
                                   struct error *err)
{
    struct stat status;
    if (lstat(from, &status) < 0)
        return error_errno(err, "cannot read %s", from);
    if (S_ISLNK(status.st_mode))
        return copy_link(from, to, depth, err);
    if (!S_ISDIR(status.st_mode))
        return copy_file(from, to, status.st_mode & S_IXUSR, err);
    autovalue struct value *names = directory_list(from, err);
    if (!names || directory_create(to, 0777, err) < 0)
        return -1;
    LIST_EACH (name, names) {
        /* A deployment's state names programs to run and directories to remove. */
        if (text_equal(value_get_text(name), ".e2c"))
            continue;
        autofree char *source = path_join(from, value_get_text(name));
        autofree char *target = path_join(to, value_get_text(name));
        if (copy_tree(source, target, depth + 1, err) < 0)
            return -1;
    }
    return 0;
}

/* Returns the part of `path` below `directory`, or NULL if it is outside. */
static const char *get_relative_path(const char *path, const char *directory)
{
    return path && path_is_within(path, directory) ? path + strlen(directory) : nullptr;
}

int workspace_fill(struct workspace *space, const struct provenance *recorded, struct error *err)
{
    autofree char *scenario = recorded->scenario ? realpath(recorded->scenario, nullptr) : nullptr;
    autofree char *artifacts =
        recorded->artifacts ? realpath(recorded->artifacts, nullptr) : nullptr;
    if (!scenario)
        return error_set(err, "the archive holds no scenario");
    const char *inner = get_relative_path(artifacts, scenario);
    space->artifacts =
        inner ? xasprintf("%s%s", space->scenario, inner) : path_join(space->top, "artifacts");
    if (copy_tree(scenario, space->scenario, 0, err) < 0 ||
        (artifacts && !inner && copy_tree(artifacts, space->artifacts, 0, err) < 0))
        return -1;
    if (directory_create(space->artifacts, 0777, err) < 0 ||
        directory_create(space->home, 0777, err) < 0)
        return -1;
    return directory_create(space->temporary_directory, 0700, err);
}

int workspace_restore_outside_files(const struct workspace *space,
                                    const struct provenance *recorded, const struct value *files,
                                    struct error *err)
{
    MAP_EACH (file, files) {
        autofree char *source = resolve_recorded_path(recorded->store, value_get_text(file->value));
        autobuffer struct buffer content = {0};
        if (source && file_read(source, MAX_OUTSIDE_FILE_BYTES, &content, err) < 0)
            return -1;
        /* A masked copy is not what the author's tasks got. */
        if (!source || !path_is_safe_relative(value_get_text(file->key) + 1) ||
            memmem(buffer_get_text(&content), content.length, SECRET_MASK, strlen(SECRET_MASK)))
            continue;
        autofree char *target = xasprintf("%s%s", space->outside, value_get_text(file->key));
        autofree char *parent = path_get_parent(target);
        if (directory_create(parent, 0777, err) < 0 ||
            file_write(target, content.data, content.length, err) < 0)
            return -1;
    }
    return 0;
}

/* Returns the workspace path of the recorded file `name`, or NULL if the name could escape it. */
static char *get_workspace_path(const struct workspace *space, const char *name)
{
    autovalue struct value *parts = text_split(name, '/');
    if (list_has_text(parts, "..") || list_has_text(parts, ".e2c"))
        return nullptr;
    const char *in_scenario = get_relative_path(name, "scenario");
    const char *rest = in_scenario ?: get_relative_path(name, "artifacts");
    return rest ? xasprintf("%s%s", in_scenario ? space->scenario : space->artifacts, rest)
                : nullptr;
}

/* Checks the copy, since the user's file could change meanwhile. */
[[nodiscard]] static int check_hash(const char *copy, const char *name, const struct value *file,
                                    struct error *err)
{
    const char *expected = map_get_text(file, "sha256");
    if (!expected || !text_equal(map_get_text(file, "left_out"), "large"))
        return 0;
    autofree char *actual = digest_hash_file("sha256", copy, err);
    if (!actual || text_equal(actual, expected))
        return actual ? 0 : -1;
    return error_set(err, "the file given for %s is another: its SHA-256 is %s, and not %s", name,
                     actual, expected);
}

[[nodiscard]] static int supply_file(const struct workspace *space,
                                     const struct provenance *recorded, const char *name,
                                     const char *source, struct error *err)
{
    const struct value *file = map_get(recorded->files, name);
    autofree char *path = map_get(file, "left_out") ? get_workspace_path(space, name) : nullptr;
    if (!path)
        return error_set(err, "--supply names '%s', but the archive left out no such file", name);
    autofree char *parent = path_get_parent(path);
    autofree char *real =
        directory_create(parent, 0777, err) < 0 ? nullptr : path_resolve(parent, err);
    if (real && !text_equal(real, parent))
        return error_set(err, "the path to %s goes through a link", name);
    if (!real || copy_file(source, path, map_get_bool(file, "executable", false), err) < 0)
        return -1;
    return check_hash(path, name, file, err);
}

/* Supplies each file that was left out below `name` and that `directory` has. */
[[nodiscard]] static int supply_directory(const struct workspace *space,
                                          const struct provenance *recorded, const char *name,
                                          const char *directory, struct value *supplied,
                                          struct error *err)
{
    autofree char *prefix = path_normalize(name);
    size_t earlier_count = value_get_count(supplied);
    MAP_EACH (file, recorded->files) {
        const char *file_name = value_get_text(file->key) ?: "";
        const char *rest = path_strip_prefix(file_name, prefix);
        if (!rest || !path_is_safe_relative(rest) || !map_get(file->value, "left_out"))
            continue;
        autofree char *source = path_join(directory, rest);
        if (!path_exists(source) || path_is_directory(source))
            continue;
        if (supply_file(space, recorded, file_name, source, err) < 0)
            return -1;
        map_set(supplied, file_name, value_null());
    }
    if (value_get_count(supplied) == earlier_count)
        return error_set(err,
                         "--supply: %s has none of the files that the archive left out below '%s'",
                         directory, name);
    return 0;
}

/* `names` maps each reason to the list of files that were left out for it. */
static void warn_of_missing_files(const struct value *names)
{
    MAP_EACH (entry, names) {
        const char *first = value_get_text(list_get(entry->value, 0)),
                   *reason = value_get_text(entry->key);
        autofree char *word = shell_quote(first);
        if (value_get_count(entry->value) == 1)
            event_warning("%s was left out as %s; --supply %s=FILE gives your own", first, reason,
                          word);
        else
            event_warning("%s and %zu more were left out as %s; --supply NAME=FILE or "
                          "NAME=DIRECTORY gives your own, and original/README.md has the names",
                          first, value_get_count(entry->value) - 1, reason);
    }
}

[[nodiscard]] static int check_supplied(const struct provenance *recorded,
                                        const struct value *supplied, struct error *err)
{
    autobuffer struct buffer flags = {0};
    autovalue struct value *missing_names = value_map();
    MAP_EACH (entry, recorded->files) {
        const char *name = value_get_text(entry->key),
                   *why = map_get_text(entry->value, "left_out");
        if (!name || !why || map_get(supplied, name))
            continue;
        autofree char *word = shell_quote(name);
        if (!text_equal(why, "large")) {
            list_add(map_ensure_list(missing_names, why), value_string(name));
            continue;
        }
        event_note("the archive lacks %s: %" PRId64 " bytes, SHA-256 %s", name,
                   map_get_int(entry->value, "size", 0),
                   map_get_text(entry->value, "sha256") ?: "unknown");
        buffer_printf(&flags, " --supply %s=FILE", word);
    }
    warn_of_missing_files(missing_names);
    if (flags.length == 0)
        return 0;
    error_set(err, "nothing was run, as large files were left out of the archive");
    return error_hint(err, "get them from the author, and add%s", flags.data);
}

/* Both parts may contain "=", so the recorded names determine where `word` is split. */
static char *find_supplied_name(const struct provenance *recorded, const char *word)
{
    for (const char *cursor = word; (cursor = strchr(cursor, '=')); cursor++) {
        autofree char *name = xstrndup(word, (size_t)(cursor - word));
        if (map_get(recorded->files, name) || !strchr(cursor + 1, '='))
            return STEAL(name);
    }
    return nullptr;
}

int workspace_supply(const struct workspace *space, const struct provenance *recorded,
                     const struct value *supplies, struct error *err)
{
    autovalue struct value *supplied = value_map();
    LIST_EACH (item, supplies) {
        const char *word = value_get_text(item);
        autofree char *name = find_supplied_name(recorded, word);
        if (!name)
            return error_set(err, "--supply takes NAME=FILE, not '%s'", word);
        autofree char *source = path_expand_home(word + strlen(name) + 1);
        if ((path_is_directory(source)
                 ? supply_directory(space, recorded, name, source, supplied, err)
                 : supply_file(space, recorded, name, source, err)) < 0)
            return -1;
        map_set(supplied, name, value_null());
    }
    return check_supplied(recorded, supplied, err);
}

void workspace_discard(const struct workspace *space)
{
    autoerror struct error ignored = {0};
    autovalue struct value *names = space->top ? directory_list(space->top, &ignored) : nullptr;
    LIST_EACH (name, names) {
        autofree char *path = path_join(space->top, value_get_text(name));
        (void)tree_remove(path, &ignored);
    }
    autofree char *directory = space->top ? xstrdup(space->top) : nullptr;
    for (size_t i = 0; directory && i < space->created_count && rmdir(directory) == 0; i++) {
        autofree char *removed = directory;
        directory = path_get_parent(removed);
    }
}

void workspace_clear(struct workspace *space)
{
    free(space->top);
    free(space->original);
    free(space->scenario);
    free(space->artifacts);
    free(space->outside);
    free(space->home);
    free(space->state);
    free(space->temporary_directory);
}
