#include "files.h"

#include "../accounts.h"
#include "e2c/base/files.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

int64_t get_id_by_name(bool is_group, const char *name)
{
    if (name[0] && !name[strspn(name, "0123456789")])
        return strtoll(name, nullptr, 10) < UINT32_MAX ? strtoll(name, nullptr, 10) : -1;
    autoerror struct error ignored = {0};
    gid_t gid = 0;
    if (is_group)
        return group_find(name, &gid, &ignored) < 0 ? -1 : (int64_t)gid;
    struct account account = {0};
    int64_t uid = account_find(name, &account, &ignored) < 0 ? -1 : (int64_t)account.uid;
    account_clear(&account);
    return uid;
}

char *get_name_for_id(bool is_group, uint32_t id)
{
    return is_group ? group_get_name(id) : account_get_name(id);
}

int attributes_read(const struct file_attributes *args, struct attributes *out, struct error *err)
{
    const char *owner = args->owner ?: "";
    const char *group = args->group ?: "";
    *out = (struct attributes){
        .mode = args->mode,
        .uid = (uid_t)(owner[0] ? get_id_by_name(false, owner) : -1),
        .gid = (gid_t)(group[0] ? get_id_by_name(true, group) : -1),
    };
    if (owner[0] && out->uid == (uid_t)-1)
        return error_set(err, "chown failed: failed to look up user %s", owner);
    if (group[0] && out->gid == (gid_t)-1)
        return error_set(err, "chgrp failed: failed to look up group %s", group);
    return out->mode ? mode_change(out->mode, &(mode_t){0}, err) : 0;
}

int attributes_apply(const struct attributes *attributes, const char *path, struct error *err)
{
    struct stat status;
    if (lstat(path, &status) < 0)
        return error_errno(err, "cannot examine %s", path);
    bool new_owner = (attributes->uid != (uid_t)-1 && attributes->uid != status.st_uid) ||
                     (attributes->gid != (gid_t)-1 && attributes->gid != status.st_gid);
    /* Changing the owner may clear setuid bits, so stat again. */
    if (new_owner &&
        (lchown(path, attributes->uid, attributes->gid) < 0 || lstat(path, &status) < 0))
        return error_errno(err, "cannot change the owner of %s", path);
    mode_t mode = status.st_mode;
    if (attributes->mode && !S_ISLNK(mode) && mode_change(attributes->mode, &mode, err) < 0)
        return -1;
    if (mode != status.st_mode && chmod(path, mode & MODE_BITS) < 0)
        return error_errno(err, "cannot change the mode of %s", path);
    return new_owner || mode != status.st_mode;
}

int create_directories(const char *path, const struct attributes *attributes, struct error *err)
{
    if (path_is_directory(path))
        return 0;
    autofree char *parent = path_get_parent(path);
    int created = path_exists(parent) || strcmp(parent, path) == 0
                      ? 0
                      : create_directories(parent, attributes, err);
    if (created < 0)
        return -1;
    if (mkdir(path, 0777) == 0)
        return attributes_apply(attributes, path, err) < 0 ? -1 : 1;
    int cause = errno;
    if (path_is_directory(path))
        return created;
    errno = cause;
    return error_errno(err, "cannot create the directory %s", path);
}

const char *get_path_state(const char *path)
{
    struct stat status;
    if (lstat(path, &status) < 0)
        return "absent";
    if (S_ISLNK(status.st_mode))
        return "link";
    if (S_ISDIR(status.st_mode))
        return "directory";
    return status.st_nlink > 1 ? "hard" : "file";
}

struct value *describe_path(struct value *result, const char *path)
{
    struct stat status;
    if (lstat(path, &status) < 0)
        return result;
    autofree char *owner = account_get_name(status.st_uid);
    autofree char *group = group_get_name(status.st_gid);
    map_set(result, "uid", value_int(status.st_uid));
    map_set(result, "gid", value_int(status.st_gid));
    map_set(result, "owner", value_string(owner) ?: value_printf("%u", status.st_uid));
    map_set(result, "group", value_string(group) ?: value_printf("%u", status.st_gid));
    map_set(result, "mode", value_printf("0%03o", status.st_mode & MODE_BITS));
    map_set(result, "state", value_string(get_path_state(path)));
    map_set(result, "size", value_int(status.st_size));
    return result;
}
