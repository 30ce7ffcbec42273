/* Removes the entries that are not in the listing, and those that conflict with it. */
#include "target.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* Returns the rules that protect the contents of the directory `name`, including those of its
 * ancestors' filter files. */
[[nodiscard]] static struct value *get_directory_rules(const struct tree_target *target,
                                                       const char *name, struct error *err)
{
    const struct value *option_rules = target->options->rules;
    if (!target->options->filter_files)
        return value_ref(option_rules) ?: value_list();
    autofree char *parent = path_get_parent(name);
    autofree char *path = path_join(target->top_path, name);
    if (text_equal(name, "."))
        return tree_rules_enter(option_rules, path, name, err);
    autovalue struct value *outer = get_directory_rules(target, parent, err);
    return outer ? tree_rules_enter(outer, path, name, err) : nullptr;
}

int target_delete_extraneous(struct tree_target *target, const char *name, struct error *err)
{
    autofree char *path = path_join(target->top_path, name);
    autovalue struct value *rules = get_directory_rules(target, name, err);
    autovalue struct value *children = rules ? directory_list(path, err) : nullptr;
    int remaining_count = children ? 0 : -1;
    LIST_EACH (item, children) {
        const char *leaf = value_get_text(item);
        autofree char *child = path_join(text_equal(name, ".") ? "" : name, leaf);
        struct stat status;
        if (map_get(target->names, child) || target_enter(target, name) < 0 ||
            fstatat(target->directory, leaf, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        bool is_directory = S_ISDIR(status.st_mode);
        char verdict = tree_rules_match(rules, child, is_directory, true);
        const struct tree_guard *guard = target->side->guard;
        autofree char *child_path = path_join(target->top_path, child);
        int retained_count = verdict == 'P' ||
                             (verdict == '-' && !target->options->delete_excluded) ||
                             (guard && guard->is_undeletable(guard->context, child_path));
        if (!retained_count && is_directory) {
            if (!target->is_dry && (status.st_mode & S_IRWXU) != S_IRWXU)
                target_set_mode(target, leaf, status.st_mode | S_IRWXU);
            retained_count = target_delete_extraneous(target, child, err);
        }
        if (retained_count < 0)
            return -1;
        remaining_count += retained_count;
        if (retained_count)
            continue;
        if (target_before_replace(target, child_path, nullptr, err) < 0)
            return -1;
        if (!target->is_dry &&
            (target_enter(target, name) < 0 ||
             unlinkat(target->directory, leaf, is_directory ? AT_REMOVEDIR : 0) < 0))
            return error_errno(err, "cannot delete %s/%s", path, leaf);
        target_record(target, "*deleting  ", child, status.st_mode, nullptr);
    }
    return remaining_count;
}

int target_remove_conflict(struct tree_target *target, const struct tree_entry *entry,
                           mode_t existing_mode, struct error *err)
{
    if (S_ISDIR(existing_mode) && target->names &&
        target_delete_extraneous(target, entry->name, err) < 0)
        return -1;
    autofree char *path = target_get_path(target, entry);
    if (target_before_replace(target, path, nullptr, err) < 0)
        return -1;
    if (!target->is_dry && (target_enter_parent(target, entry) < 0 ||
                            unlinkat(target->directory, target_get_leaf(target, entry),
                                     S_ISDIR(existing_mode) ? AT_REMOVEDIR : 0) < 0))
        return target_set_error(target, entry, err);
    return 0;
}
