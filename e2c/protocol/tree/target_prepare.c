/* The first pass: creates directories and links, and selects the files to request. */
#include "target.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

[[nodiscard]] static int prepare_directory(struct tree_target *target, size_t index,
                                           struct error *err)
{
    const struct tree_entry *entry = &target->listing->entries[index];
    struct previous_entry *previous = &target->previous_entries[index];
    const char *leaf = target_get_leaf(target, entry);
    bool is_top = text_equal(entry->name, ".");
    if (!previous->exists && !target->is_dry) {
        struct stat created;
        if ((!is_top && mkdirat(target->directory, leaf, 0700) < 0 && errno != EEXIST) ||
            fstatat(target->directory, leaf, &created, AT_SYMLINK_NOFOLLOW) < 0)
            return target_set_error(target, entry, err);
        previous->mode = created.st_mode;
    }
    previous->state = previous->exists ? IS_KEPT : IS_NEW;
    if (!previous->exists)
        target_record(target, "cd+++++++++", entry->name, entry->mode, nullptr);
    else if (!target->is_dry && !target->is_root && (previous->mode & S_IRWXU) != S_IRWXU)
        target_set_mode(target, leaf, previous->mode | S_IRWXU); /* until the end */
    bool is_fully_listed = is_top || target->options->recursive;
    if (previous->exists && target->names && is_fully_listed)
        return target_delete_extraneous(target, entry->name, err) < 0 ? -1 : 0;
    return 0;
}

/* A symlink or a named pipe. */
[[nodiscard]] static int prepare_other(struct tree_target *target, size_t index, struct error *err)
{
    const struct tree_entry *entry = &target->listing->entries[index];
    const char *leaf = target_get_leaf(target, entry);
    char text[PATH_MAX] = "";
    if (target->previous_entries[index].exists) {
        if (!entry->target || (readlinkat(target->directory, leaf, text, sizeof text - 1) > 0 &&
                               text_equal(text, entry->target)))
            return target_finalize(target, index, leaf, '.', err);
        if (target_remove_conflict(target, entry, entry->mode, err) < 0)
            return -1;
    }
    if (!target->is_dry && (entry->target ? symlinkat(entry->target, target->directory, leaf)
                                          : mkfifoat(target->directory, leaf, 0600)) < 0)
        return target_set_error(target, entry, err);
    return target_finalize(target, index, leaf, 'c', err);
}

[[nodiscard]] static int prepare_file(struct tree_target *target, size_t index,
                                      struct value *requested, struct error *err)
{
    const struct tree_entry *entry = &target->listing->entries[index];
    struct previous_entry *previous = &target->previous_entries[index];
    const char *leaf = target_get_leaf(target, entry);
    if (previous->exists && target->options->update &&
        previous->modified.tv_sec > entry->modified.tv_sec)
        return 0;
    bool may_match = previous->exists && previous->size == entry->size;
    autofree char *checksum = nullptr;
    const struct tree_guard *guard = target->side->guard;
    autofree char *path = may_match ? target_get_path(target, entry) : nullptr;
    if (may_match &&
        (target->options->checksum || (guard && guard->needs_checksum(guard->context, path)))) {
        autoerror struct error ignored = {0}; /* then it is replaced */
        checksum = target->side->checksum(path, &ignored);
    } else if (may_match && !target->options->ignore_times) {
        /* A file rewritten within one second differs, unless this file system has no fractions. */
        bool has_same_time =
            previous->modified.tv_sec == entry->modified.tv_sec &&
            (!previous->modified.tv_nsec || !entry->modified.tv_nsec ||
             previous->modified.tv_nsec / 1000000 == entry->modified.tv_nsec / 1000000);
        if (has_same_time || target->options->size_only)
            return target_finalize(target, index, leaf, '.', err);
    }
    if (target->is_dry && !checksum)
        return target_finalize(target, index, leaf, '>', err);
    previous->state = IS_REQUESTED;
    struct value *number = value_int((int64_t)index);
    list_add(requested, checksum ? LIST(number, value_string(checksum)) : number);
    return 0;
}

static bool is_received(const struct tree_target *target, const struct tree_entry *entry)
{
    if (S_ISREG(entry->mode))
        return entry->size >= target->options->min_size &&
               (!target->options->max_size.is_set ||
                entry->size <= target->options->max_size.value);
    return S_ISDIR(entry->mode) || (entry->target && target->options->links) ||
           (S_ISFIFO(entry->mode) && target->options->specials);
}

/* Stricter than --safe-links: after a name, which may be a link, ".." could lead anywhere. */
static bool link_escapes(const struct tree_entry *entry, bool allows_parent)
{
    const char *rest = entry->target;
    for (const char *slash = strchr(entry->name, '/');
         allows_parent && slash && text_starts_with(rest, "../"); slash = strchr(slash + 1, '/'))
        rest += strlen("../");
    autovalue struct value *parts = text_split(rest, '/');
    return rest[0] == '/' || list_has_text(parts, "..");
}

/* Under an access policy, or where e2c also writes, no symlink may point outside, since e2c's own
 * writes could follow it, and no pipe may block them. */
static bool is_forbidden(const struct tree_target *target, const struct tree_entry *entry)
{
    bool is_confined = access_policy_is_enabled();
    if (!is_confined && !target->options->confined)
        return false;
    bool escapes = entry->target && link_escapes(entry, !is_confined);
    if (!escapes && !S_ISFIFO(entry->mode))
        return false;
    event_warning("%s%s%s is left out: %s takes no %s from a node", entry->name,
                  escapes ? " -> " : "", escapes ? entry->target : "",
                  is_confined ? "a reproduction" : "the result directory itself",
                  !escapes      ? "named pipe"
                  : is_confined ? "link that leads up or out"
                                : "link that leads out");
    return true;
}

[[nodiscard]] static int prepare_entry(struct tree_target *target, size_t index,
                                       struct value *requested, struct error *err)
{
    const struct tree_entry *entry = &target->listing->entries[index];
    bool is_directory = S_ISDIR(entry->mode);
    if (!is_received(target, entry) || is_forbidden(target, entry))
        return 0;
    if (target_enter_parent(target, entry) < 0 && !target->is_dry)
        return target->options->existing ? 0 : target_set_error(target, entry, err);
    struct stat existing;
    int follow = is_directory && target->options->keep_dirlinks ? 0 : AT_SYMLINK_NOFOLLOW;
    bool exists =
        fstatat(target->directory, target_get_leaf(target, entry), &existing, follow) == 0 &&
        !(target->has_created_top && text_equal(entry->name, "."));
    if (exists ? !is_directory && target->options->ignore_existing : target->options->existing)
        return 0;
    if (exists && !((existing.st_mode ^ entry->mode) & S_IFMT)) {
        target->previous_entries[index] =
            (struct previous_entry){IS_SKIPPED,       true,
                                    existing.st_mode, existing.st_uid,
                                    existing.st_gid,  existing.st_size,
                                    existing.st_mtim};
    } else if (exists && (S_ISDIR(existing.st_mode) || !S_ISREG(entry->mode))) {
        if (target_remove_conflict(target, entry, existing.st_mode, err) < 0)
            return -1;
    }
    if (is_directory)
        return prepare_directory(target, index, err);
    return S_ISREG(entry->mode) ? prepare_file(target, index, requested, err)
                                : prepare_other(target, index, err);
}

struct value *tree_target_prepare(struct tree_target *target, struct error *err)
{
    autovalue struct value *requested = value_list();
    for (size_t i = 0; i < target->listing->count; i++) {
        if (prepare_entry(target, i, requested, err) < 0 ||
            tree_pause(target->side, i + 1, err) < 0)
            return nullptr;
    }
    return STEAL(requested);
}
