/* One node's mounts, made in its own mount namespace. */
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "local.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#define INERT (MS_NOSUID | MS_NODEV | MS_NOEXEC)
constexpr int TTY_GROUP = 5;

[[nodiscard]] static int mount_new(const char *type, const char *target, unsigned long flags,
                                   const char *options, struct error *err)
{
    if (directory_create(target, 0755, err) < 0)
        return -1;
    if (mount(type, target, type, flags, options) < 0)
        return error_errno(err, "cannot mount %s", type);
    return 0;
}

[[nodiscard]] static int bind_path(const char *source, const char *target, struct error *err)
{
    if (mount(source, target, nullptr, MS_BIND, nullptr) < 0)
        return error_errno(err, "cannot bind %s", source);
    return 0;
}

[[nodiscard]] static int make_read_only(const char *target, struct error *err)
{
    /* A remount must repeat the current flags; these three have the same ST_* and MS_* values. */
    struct statvfs fs_status;
    if (statvfs(target, &fs_status) < 0 ||
        mount(nullptr, target, nullptr,
              MS_REMOUNT | MS_BIND | MS_RDONLY | (fs_status.f_flag & INERT), nullptr) < 0)
        return error_errno(err, "cannot make %s read-only", target);
    return 0;
}

[[nodiscard]] static int bind_read_only(const char *source, const char *target, struct error *err)
{
    return bind_path(source, target, err) < 0 ? -1 : make_read_only(target, err);
}

int mount_overlay(const char *target, const char *skeleton, const char *machine, const char *upper,
                  const char *work, struct error *err)
{
    /* Pass descriptors, since commas and colons in a path would be parsed as option syntax. */
    const int flags = O_PATH | O_DIRECTORY | O_CLOEXEC;
    autoclose int machine_fd = machine ? open(machine, flags) : -1;
    autoclose int skeleton_fd = open(skeleton, flags);
    autoclose int upper_fd = open(upper, flags);
    autoclose int work_fd = open(work, flags);
    if ((machine && machine_fd < 0) || skeleton_fd < 0 || upper_fd < 0 || work_fd < 0)
        return error_errno(err, "cannot open the layers of %s", machine ?: "the root");
    autobuffer struct buffer options = {0};
    buffer_printf(&options, "upperdir=/proc/self/fd/%d,workdir=/proc/self/fd/%d", upper_fd,
                  work_fd);
    buffer_printf(&options, ",lowerdir=/proc/self/fd/%d", skeleton_fd);
    if (machine)
        buffer_printf(&options, ":/proc/self/fd/%d", machine_fd);
    /* Without volatile, every unmount would wait for the whole disk to be synced. */
    buffer_add_text(&options, ids_are_identity_mapped() ? ",volatile" : ",volatile,userxattr");
    if (mount("overlay", target, "overlay", MS_NODEV, options.data) < 0)
        return error_errno(err, "cannot mount an overlay of %s", machine ?: "the root");
    return 0;
}

/* A read-only bind prevents a chmod of the machine's device, but not its use. */
[[nodiscard]] static int add_device(const char *path, struct error *err)
{
    const char *relative_path = path + 1;
    if (access(path, R_OK | W_OK) < 0)
        return 0;
    return file_write(relative_path, "", 0, err) < 0 ? -1
                                                     : bind_read_only(path, relative_path, err);
}

[[nodiscard]] static int mount_dev(struct error *err)
{
    static const char *const devices[] = {"/dev/null",    "/dev/zero", "/dev/full",   "/dev/random",
                                          "/dev/urandom", "/dev/tty",  "/dev/net/tun"};
    static const char *const links[][2] = {{"dev/fd", "/proc/self/fd"},
                                           {"dev/stdin", "/proc/self/fd/0"},
                                           {"dev/stdout", "/proc/self/fd/1"},
                                           {"dev/stderr", "/proc/self/fd/2"},
                                           {"dev/ptmx", "pts/ptmx"}};
    autofree char *terminals = xasprintf("newinstance,ptmxmode=0666,mode=0620,gid=%d",
                                         ids_count_groups() > TTY_GROUP ? TTY_GROUP : 0);
    if (mount_new("tmpfs", "dev", MS_NOSUID | MS_NODEV, "mode=755", err) < 0 ||
        mount_new("tmpfs", "dev/shm", MS_NOSUID | MS_NODEV, "mode=1777", err) < 0 ||
        mount_new("devpts", "dev/pts", MS_NOSUID | MS_NOEXEC, terminals, err) < 0 ||
        directory_create("dev/net", 0755, err) < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_LEN(devices); i++) {
        if (add_device(devices[i], err) < 0)
            return -1;
    }
    for (size_t i = 0; i < ARRAY_LEN(links); i++) {
        if (symlink(links[i][1], links[i][0]) < 0)
            return error_errno(err, "cannot create /%s", links[i][0]);
    }
    return 0;
}

/* Confined nodes see neither the files that only root can read, nor the user's keys. */
static bool is_masked(const char *path, const struct stat *status)
{
    return layout_is_confined() && S_ISREG(status->st_mode) &&
           (!(status->st_mode & S_IROTH) || text_equal(path, "proc/keys"));
}

[[nodiscard]] static int make_writable(const char *target, struct error *err)
{
    if (mount(nullptr, target, nullptr, MS_REMOUNT | MS_BIND | INERT, nullptr) < 0)
        return error_errno(err, "cannot make %s writable", target);
    return 0;
}

/* Their owner may write or chmod the machine-wide files of /proc without any capability. */
[[nodiscard]] static int mount_proc(struct error *err)
{
    /* A bind inherits the read-only flag of its source, which saves a remount for each entry. */
    if (mount_new("proc", "proc", INERT, nullptr, err) < 0 || make_read_only("proc", err) < 0)
        return -1;
    autovalue struct value *names = directory_list("proc", err);
    if (!names)
        return -1;
    LIST_EACH (name, names) {
        autofree char *path = path_join("proc", value_get_text(name));
        struct stat status;
        if (isdigit((unsigned char)value_get_text(name)[0]) || lstat(path, &status) < 0 ||
            S_ISLNK(status.st_mode))
            continue;
        if (is_masked(path, &status)
                ? bind_read_only("/dev/null", path, err) < 0
                : (status.st_uid == 0 || S_ISDIR(status.st_mode)) && bind_path(path, path, err) < 0)
            return -1;
    }
    if (bind_path("proc/sys/net", "proc/sys/net", err) < 0 ||
        make_writable("proc/sys/net", err) < 0)
        return -1;
    return make_writable("proc", err);
}

int mounts_remount_sysfs(const char *path, struct error *err)
{
    return mount_new("sysfs", path, INERT | MS_RDONLY, nullptr, err);
}

[[nodiscard]] static int mount_specials(const char *root, struct error *err)
{
    if (chdir(root) < 0)
        return error_errno(err, "cannot enter %s", root);
    return mount_dev(err) < 0 || mount_proc(err) < 0 ? -1 : mounts_remount_sysfs("sys", err);
}

[[nodiscard]] static int make_upper(const char *upper, const struct mount_layer *layer,
                                    struct error *err)
{
    if (mkdir(upper, 0700) < 0 ||
        (ids_are_identity_mapped() && chown(upper, layer->owner, layer->group) < 0) ||
        chmod(upper, layer->mode) < 0)
        return error_errno(err, "cannot create the directory %s", upper);
    return 0;
}

[[nodiscard]] static int mount_layer(const struct overlay_root *overlay,
                                     const struct mount_layer *layer, const char *upper,
                                     struct error *err)
{
    autofree char *target = xasprintf("%s%s", overlay->root, layer->path);
    if (layer->kind == LAYER_MASKED)
        return 0;
    if (layer->kind == LAYER_SPECIALS)
        return mount_specials(overlay->root, err);
    if (layer->kind == LAYER_FILE)
        return bind_read_only(layer->path, target, err);
    if (directory_create(target, 0755, err) < 0 || make_upper(upper, layer, err) < 0)
        return -1;
    if (layer->kind == LAYER_PRIVATE)
        return bind_path(upper, target, err);
    autofree char *work = xasprintf("%s.work", upper);
    autofree char *skeleton = xasprintf("%s%s", overlay->skeleton, layer->path);
    if (directory_create(work, 0700, err) < 0)
        return -1;
    const char *machine = layer->kind == LAYER_OVERLAY ? layer->path : nullptr;
    return mount_overlay(target, skeleton, machine, upper, work, err);
}

/* Distinguishes an unsupported mount from resource exhaustion, which must be reported. */
static bool is_unsupported(const struct error *err)
{
    return err->code != ENOSPC && err->code != ENOMEM && err->code != EDQUOT && err->code != EMFILE;
}

int mounts_enter(const struct overlay_root *overlay, const char *name, int reports,
                 struct error *err)
{
    autofree char *node_directory = path_join(overlay->changes, name);
    if (directory_create(node_directory, 0700, err) < 0)
        return -1;
    for (size_t i = 0; i < overlay->layer_count; i++) {
        const struct mount_layer *layer = &overlay->layers[i];
        autofree char *upper = xasprintf("%s/%zu", node_directory, i);
        if (mount_layer(overlay, layer, upper, err) == 0)
            continue;
        /* A file that could not be made read-only must not stay. */
        if (layer->is_required || layer->kind == LAYER_FILE || !is_unsupported(err))
            return -1;
        if (reports >= 0)
            supervisor_report_note(reports, "%s is empty on local nodes: %s", layer->path,
                                   err->message);
        error_clear(err);
    }
    if (chdir(overlay->root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 ||
        umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return error_errno(err, "cannot change the root");
    return 0;
}
