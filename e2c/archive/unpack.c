#include "contents.h"

#include "e2c/record/provenance/long_path.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <stdio.h>
#include <unistd.h>

enum { MAX_LISTED_PROBLEMS = 20 };

/* Takes ownership of `problems`, which is NULL after an error. */
[[nodiscard]] static int fail_if_problems(const char *file, struct value *problems,
                                          struct error *err)
{
    autovalue struct value *owned_problems = problems;
    if (value_get_count(owned_problems) == 0)
        return owned_problems ? 0 : -1;
    autobuffer struct buffer lines = {0};
    for (size_t i = 0; i < value_get_count(owned_problems) && i < MAX_LISTED_PROBLEMS; i++) {
        autofree char *line = archive_describe_problem(list_get(owned_problems, i));
        buffer_printf(&lines, "\n  %s", line);
    }
    error_set(err, "%s failed verification, so nothing was unpacked:%s", file, lines.data);
    return value_get_count(owned_problems) > MAX_LISTED_PROBLEMS
               ? error_hint(err, "`e2c verify` lists the other problems")
               : -1;
}

[[nodiscard]] static int create_links(const struct contents *contents, const char *staging,
                                      struct error *err)
{
    MAP_EACH (each, contents->entries) {
        const char *target = map_get_text(each->value, "link");
        if (!target)
            continue;
        autofree char *path = path_join(staging, value_get_text(each->key));
        autofree char *parent = path_get_parent(path);
        if (create_deep_directory(parent, err) < 0)
            return -1;
        autoalias struct path_alias alias = path_alias_open(path);
        if (symlink(target, alias.path) < 0)
            return error_errno(err, "cannot write %s", path);
    }
    return 0;
}

[[nodiscard]] static int move_entries(const char *from, const char *directory, struct error *err)
{
    autovalue struct value *names = directory_list(from, err);
    LIST_EACH (name, names) {
        autofree char *old = path_join(from, value_get_text(name));
        autofree char *new = path_join(directory, value_get_text(name));
        if (rename(old, new) < 0)
            return error_errno(err, "cannot write %s", new);
    }
    return names ? 0 : -1;
}

/* Verifies the extracted files again, because `file` may have been replaced after verification. */
[[nodiscard]] static int extract_archive(const char *file, const char *directory,
                                         struct archive_limits limits, struct error *err)
{
    autofree char *suffix = text_random_hex(8);
    autofree char *staging = xasprintf("%s/.unpacking-%s", directory, suffix);
    autocontents struct contents contents = {0};
    if (directory_create(staging, 0700, err) < 0 ||
        contents_read_archive(&contents, file, staging, limits, err) < 0)
        return error_wrap(err, "cannot unpack %s", file);
    autofree char *root_name = contents_find_root(&contents, err);
    if (!root_name || fail_if_problems(file, contents_verify(&contents, root_name, err), err) < 0 ||
        create_links(&contents, staging, err) < 0)
        return -1;
    autofree char *root = path_join(staging, root_name);
    return move_entries(root, directory, err) < 0 ? -1 : tree_remove(staging, err);
}

static void remove_entries(const char *directory)
{
    autoerror struct error ignored = {0};
    autovalue struct value *names = directory_list(directory, &ignored);
    LIST_EACH (name, names) {
        autofree char *path = path_join(directory, value_get_text(name));
        (void)tree_remove(path, &ignored);
    }
}

int archive_unpack(const char *file, const char *directory, struct archive_limits limits,
                   struct error *err)
{
    bool existed = path_exists(directory);
    autovalue struct value *names = existed ? directory_list(directory, err) : value_list();
    if (value_get_count(names) > 0)
        error_set(err, "%s is not empty", directory);
    if (path_is_directory(file))
        error_set(err, "%s is a directory, not an archive", file);
    if (!names || value_get_count(names) > 0 || path_is_directory(file))
        return error_status(err, STATUS_USAGE);
    if (fail_if_problems(file, archive_verify(file, limits, err), err) < 0 ||
        directory_create(directory, 0777, err) < 0)
        return -1;
    if (extract_archive(file, directory, limits, err) == 0)
        return 0;
    remove_entries(directory);
    if (!existed)
        rmdir(directory);
    return -1;
}
