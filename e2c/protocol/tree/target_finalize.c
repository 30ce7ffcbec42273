/* Owners, modes and times. */
#include "target.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

[[nodiscard]] static int get_requested_mode(const struct tree_target *target,
                                            const struct tree_entry *entry,
                                            const struct previous_entry *previous, mode_t *mode,
                                            struct error *err)
{
    bool is_directory = S_ISDIR(entry->mode);
    mode_t base_mode =
        target->options->plain_modes ? (is_directory ? 0777 : 0666) : entry->mode & 0777;
    if (target->options->perms || (!is_directory && target->options->file_perms))
        *mode = entry->mode;
    else if (previous->exists)
        *mode = previous->mode;
    else /* a new directory may have inherited setgid */
        *mode = (entry->mode & S_IFMT) | mode_apply_umask(base_mode) | (previous->mode & S_ISGID);
    if (target->options->executability && !is_directory && !(*mode & 0111) != !(entry->mode & 0111))
        *mode = entry->mode & 0111 ? *mode | (*mode & 0444) >> 2 : *mode & ~(mode_t)0111;
    if (target->options->no_setuid && !is_directory)
        *mode &= ~(mode_t)(S_ISUID | S_ISGID);
    const char *change =
        is_directory ? target->options->directory_mode : target->options->file_mode;
    return change && !(is_directory && previous->exists) ? mode_change(change, mode, err) : 0;
}

static bool preserves_time(const struct tree_target *target, const struct tree_entry *entry)
{
    return target->options->times && !(S_ISDIR(entry->mode) && target->options->omit_dir_times);
}

/* An owner that was only to be preserved is skipped if the system does not allow it. */
[[nodiscard]] static int apply_owner(struct tree_target *target, const struct tree_entry *entry,
                                     const struct previous_entry *previous, const char *leaf,
                                     const struct stat *current, char *flags)
{
    uint32_t uid = previous->exists ? previous->uid : current->st_uid;
    uint32_t gid = previous->exists ? previous->gid : current->st_gid;
    if (target->set_uid >= 0 || (target->is_root && target->options->owner))
        uid = target->set_uid >= 0 ? (uint32_t)target->set_uid : entry->uid;
    if (target->set_gid >= 0 || target->options->group)
        gid = target->set_gid >= 0 ? (uint32_t)target->set_gid : entry->gid;
    if (!target->is_dry && (uid != current->st_uid || gid != current->st_gid) &&
        fchownat(target->directory, leaf, uid, gid, AT_SYMLINK_NOFOLLOW) < 0)
        return target->set_uid >= 0 || target->set_gid >= 0 ? -1 : 0;
    flags[6] = uid != previous->uid ? 'o' : '.';
    flags[7] = gid != previous->gid ? 'g' : '.';
    return uid != current->st_uid || gid != current->st_gid;
}

int target_set_mode(const struct tree_target *target, const char *leaf, mode_t mode)
{
    /* The caller has just checked that `leaf` is not a symlink, and has not yielded since. */
    return fchmodat(target->directory, leaf, mode & MODE_BITS, 0);
}

int target_finalize(struct tree_target *target, size_t index, const char *leaf, char action,
                    struct error *err)
{
    const struct tree_entry *entry = &target->listing->entries[index];
    const struct previous_entry *previous = &target->previous_entries[index];
    const char *kind = S_ISDIR(entry->mode) ? "d" : S_ISREG(entry->mode) ? "f" : "S";
    char flags[] = "...........";
    flags[0] = action;
    flags[1] = *(entry->target ? "L" : kind);

    /* A file that is being written is reported once it has its name. */
    if (action != '>' && target_report_file(target, entry, err) < 0)
        return -1;

    struct stat current = {.st_mode = entry->mode};
    mode_t mode = 0;
    if (fstatat(target->directory, leaf, &current, AT_SYMLINK_NOFOLLOW) < 0 && !target->is_dry)
        return target_set_error(target, entry, err);
    if ((current.st_mode ^ entry->mode) & S_IFMT && !target->is_dry)
        return 0; /* a link to a directory that is kept, or another transfer has replaced it */
    if (get_requested_mode(target, entry, previous, &mode, err) < 0)
        return -1;
    int chowned = apply_owner(target, entry, previous, leaf, &current, flags);
    bool sets_mode = !entry->target && (chowned || mode != current.st_mode);
    bool sets_time =
        preserves_time(target, entry) && (current.st_mtim.tv_sec != entry->modified.tv_sec ||
                                          current.st_mtim.tv_nsec != entry->modified.tv_nsec);
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, entry->modified};
    if (!target->is_dry &&
        (chowned < 0 || (sets_mode && target_set_mode(target, leaf, mode) < 0) ||
         (sets_time && utimensat(target->directory, leaf, times, AT_SYMLINK_NOFOLLOW) < 0)))
        return target_set_error(target, entry, err);

    flags[3] = S_ISREG(entry->mode) && action == '>' && previous->size != entry->size ? 's' : '.';
    flags[4] = preserves_time(target, entry) && previous->modified.tv_sec != entry->modified.tv_sec
                   ? 't'
                   : '.';
    flags[5] = !entry->target && mode != previous->mode ? 'p' : '.';
    if (!previous->exists)
        memset(flags + 2, '+', sizeof flags - 3);
    if (action != '.' || flags[2 + strspn(flags + 2, ".")])
        target_record(target, flags, entry->name, entry->mode, entry->target);
    return 0;
}
