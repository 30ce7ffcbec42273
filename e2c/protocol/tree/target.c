#include "target.h"

#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { CHANGES_LIMIT = 4 << 20 };

const char *target_get_leaf(const struct tree_target *target, const struct tree_entry *entry)
{
    return target->only_name ?: path_get_basename(entry->name);
}

char *target_get_path(const struct tree_target *target, const struct tree_entry *entry)
{
    return path_join(target->top_path, target->only_name ?: entry->name);
}

int target_before_replace(const struct tree_target *target, const char *path, const char *new_path,
                          struct error *err)
{
    const struct tree_guard *guard = target->side->guard;
    return guard && !target->is_dry ? guard->before_replace(guard->context, path, new_path, err)
                                    : 0;
}

int target_report_file(const struct tree_target *target, const struct tree_entry *entry,
                       struct error *err)
{
    const struct tree_guard *guard = target->is_dry ? nullptr : target->side->guard;
    autofree char *path = guard && S_ISREG(entry->mode) ? target_get_path(target, entry) : nullptr;
    return path ? guard->on_file(guard->context, path, err) : 0;
}

int target_set_error(const struct tree_target *target, const struct tree_entry *entry,
                     struct error *err)
{
    return error_errno(err, "cannot write %s/%s", target->top_path,
                       target->only_name ?: entry->name);
}

int target_enter(struct tree_target *target, const char *name)
{
    if (target->directory >= 0 && text_equal(name, target->directory_name))
        return 0;
    close_fd(&target->directory);
    free(target->directory_name);
    free(target->directory_path);
    target->directory_name = xstrdup(name);
    target->directory_path = path_join(target->top_path, name);
    target->directory = target->options->keep_dirlinks
                            ? openat(target->top, name, O_PATH | O_DIRECTORY | O_CLOEXEC)
                            : directory_open_beneath(target->top, name, false);
    return target->directory < 0 ? -1 : 0;
}

int target_enter_parent(struct tree_target *target, const struct tree_entry *entry)
{
    autofree char *parent = path_get_parent(entry->name);
    return target_enter(target, parent);
}

void target_record(struct tree_target *target, const char *flags, const char *name, mode_t mode,
                   const char *link)
{
    if (target->changes.length < CHANGES_LIMIT)
        buffer_printf(&target->changes, "%s %s%s%s%s\n", flags, name, S_ISDIR(mode) ? "/" : "",
                      link ? " -> " : "", link ?: "");
}

[[nodiscard]] static int write_piece(struct tree_target *target, const struct value *piece,
                                     struct error *err)
{
    size_t index = (size_t)value_as_int(list_get(piece, 0), -1);
    const struct value *bytes = list_get(piece, 1);
    bool is_last = value_as_bool(list_get(piece, 2), true);
    struct temporary_file *temporary = &target->temporary;
    if (index >= target->listing->count || target->previous_entries[index].state != IS_REQUESTED ||
        (temporary->path && index != target->writing))
        return error_set(err, "the other side sent a file that was not asked for");
    const struct tree_entry *entry = &target->listing->entries[index];
    target->writing = index;
    if (is_last)
        target->previous_entries[index].state = IS_SKIPPED;
    if (!value_is(bytes, VALUE_STRING)) {
        temporary_file_discard(temporary);
        return 0;
    }
    if (!temporary->path && target_enter_parent(target, entry) < 0)
        return target_set_error(target, entry, err);
    if (target->is_dry)
        return is_last ? target_finalize(target, index, target_get_leaf(target, entry), '>', err)
                       : 0;
    if (!temporary->path &&
        temporary_file_open(temporary, target->directory, target->directory_path, err) < 0)
        return -1;
    if (write_all(temporary->fd, bytes->string.text, bytes->string.length) < 0)
        return target_set_error(target, entry, err);
    if (!is_last)
        return 0;
    autofree char *path = target_get_path(target, entry);
    if (target_before_replace(target, path, temporary->path, err) < 0 ||
        target_finalize(target, index, path_get_basename(temporary->path), '>', err) < 0)
        return -1;
    if (temporary_file_commit(temporary, target_get_leaf(target, entry)) < 0)
        return target_set_error(target, entry, err);
    return target_report_file(target, entry, err);
}

int tree_target_write(struct tree_target *target, const struct value *pieces, struct error *err)
{
    LIST_EACH (piece, pieces) {
        if (write_piece(target, piece, err) < 0)
            return -1;
    }
    return 0;
}

/* Finalizes directories, deepest first now that nothing more is written in them, and unchanged
 * files. */
[[nodiscard]] static int finish_entry(struct tree_target *target, size_t index, struct error *err)
{
    const struct tree_entry *entry = &target->listing->entries[index];
    const struct previous_entry *previous = &target->previous_entries[index];
    if (previous->state == IS_SKIPPED || (target->is_dry && !previous->exists))
        return 0;
    if (target_enter_parent(target, entry) < 0)
        return target_set_error(target, entry, err);
    size_t recorded = target->changes.length;
    if (target_finalize(target, index, target_get_leaf(target, entry), '.', err) < 0)
        return -1;
    if (previous->state == IS_NEW)
        buffer_resize(&target->changes, recorded); /* it was recorded when it was created */
    return 0;
}

char *tree_target_finish(struct tree_target *target, struct error *err)
{
    if (target->temporary.path) {
        error_set(err, "the other side stopped in the middle of a file");
        return nullptr;
    }
    for (size_t i = target->listing->count; i > 0; i--) {
        if (finish_entry(target, i - 1, err) < 0)
            return nullptr;
    }
    return buffer_steal(&target->changes);
}

/* The destination and its missing parents. */
[[nodiscard]] static int make_top(const struct tree_target *target, const char *path,
                                  struct error *err)
{
    if (path_is_directory(path))
        return 0;
    autofree char *parent = path_get_parent(path);
    if ((!text_equal(parent, path) && !path_exists(parent) && make_top(target, parent, err) < 0) ||
        directory_create(path, 0777, err) < 0)
        return -1;
    const char *change = target->options->directory_mode;
    mode_t mode = S_IFDIR | mode_apply_umask(0777);
    if (change && mode_change(change, &mode, err) < 0)
        return -1;
    bool has_owner = target->set_uid >= 0 || target->set_gid >= 0;
    if ((has_owner && lchown(path, (uid_t)target->set_uid, (gid_t)target->set_gid) < 0) ||
        (change && chmod(path, mode & MODE_BITS) < 0))
        return error_errno(err, "cannot set up the directory %s", path);
    return 0;
}

[[nodiscard]] static int open_top(struct tree_target *target, const char *destination,
                                  struct error *err)
{
    const struct tree_listing *listing = target->listing;
    if (listing->count == 1 && !S_ISDIR(listing->entries[0].mode) &&
        !text_ends_with(destination, "/") && !path_is_directory(destination)) {
        target->only_name = xstrdup(path_get_basename(destination));
        target->top_path = path_get_parent(destination);
    } else {
        size_t length = strlen(destination);
        while (length > 1 && destination[length - 1] == '/')
            length--;
        target->top_path = xstrndup(destination, length);
    }
    target->has_created_top = !path_is_directory(target->top_path);
    if (listing->count == 0 || (target->has_created_top && target->is_dry))
        return 0;
    if (make_top(target, target->top_path, err) < 0)
        return -1;
    target->top = open(target->top_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return target->top < 0 ? error_errno(err, "cannot write in %s", target->top_path) : 0;
}

[[nodiscard]] static int find_id(const struct tree_target *target, bool is_group, int64_t *id,
                                 struct error *err)
{
    const char *name = is_group ? target->options->set_group : target->options->set_owner;
    *id = name ? target->side->get_id(is_group, name) : -1;
    if (name && *id < 0)
        return error_set(err, "there is no %s '%s'", is_group ? "group" : "user", name);
    return 0;
}

static void redirect_entries(const struct tree_target *target, const struct tree_guard *guard)
{
    for (size_t i = 0; i < target->listing->count && !target->only_name; i++) {
        struct tree_entry *entry = &target->listing->entries[i];
        autofree char *path = target_get_path(target, entry);
        autofree char *new_path = guard->redirect(guard->context, path);
        const char *name = path_strip_prefix(new_path, target->top_path);
        if (name && !text_equal(path, new_path)) {
            free(entry->name);
            entry->name = xstrdup(name);
        }
    }
}

struct tree_target *tree_target_create(const struct tree_side *side, const char *destination,
                                       const struct tree_options *options,
                                       struct tree_listing *listing, bool is_partial,
                                       struct error *err)
{
    scoped(tree_target) struct tree_target *target = xmalloc(sizeof *target);
    *target = (struct tree_target){
        .side = side,
        .options = options,
        .listing = listing,
        .previous_entries = xcalloc(listing->count + 1, sizeof(struct previous_entry)),
        .is_dry = options->dry_run,
        .is_root = geteuid() == 0,
        .top = -1,
        .directory = -1,
        .temporary = {.watch = side->watch_temporary_file, .context = side->context},
    };
    if (find_id(target, false, &target->set_uid, err) < 0 ||
        find_id(target, true, &target->set_gid, err) < 0 || open_top(target, destination, err) < 0)
        return nullptr;
    if (side->guard)
        redirect_entries(target, side->guard);
    if (target->options->delete && !is_partial && !target->only_name) {
        target->names = value_map();
        for (size_t i = 0; i < listing->count; i++)
            map_set(target->names, listing->entries[i].name, value_null());
    }
    return STEAL(target);
}

void tree_target_destroy(struct tree_target *target)
{
    if (!target)
        return;
    temporary_file_discard(&target->temporary);
    close_fd(&target->directory);
    close_fd(&target->top);
    buffer_clear(&target->changes);
    value_unref(target->names);
    free(target->previous_entries);
    free(target->top_path);
    free(target->only_name);
    free(target->directory_name);
    free(target->directory_path);
    free(target);
}
