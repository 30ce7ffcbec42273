/* Nodes see the machine only through overlays, never through a bind mount of a directory: an
 * overlay keeps writes on the node, and makes the sockets and pipes in it unreachable. The kernel
 * denies an unprivileged user an overlay of a directory with a submount. Such a directory is
 * rebuilt in the skeleton, and each child becomes a separate layer. Root needs only one overlay per
 * mount, which starts nodes faster; the skeleton then masks the files under mount points. */
#include "overlay_root.h"

#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"
#include "e2c/provider/visibility.h"
#include "local.h"

#include <mntent.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

struct mount_scan {
    struct overlay_root *view;
    const struct value *private_directories;
    struct value *mounts;  /* a map from the machine's mount points to their types */
    struct value *rebuilt; /* a list of paths */
    /* NULL unless nodes are confined; see e2c/provider/visibility.h. */
    const struct value *system_directories, *private_paths;
    bool overlays_whole_mounts;
};

[[nodiscard]] static struct value *read_mounts(struct error *err)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table) {
        error_errno(err, "cannot read /proc/self/mounts");
        return nullptr;
    }
    struct value *mounts = value_map();
    for (const struct mntent *entry = nullptr; (entry = getmntent(table));)
        map_set(mounts, entry->mnt_dir, value_string(entry->mnt_type));
    endmntent(table);
    return mounts;
}

static bool has_mount_below(const struct mount_scan *mount_scan, const char *directory)
{
    MAP_EACH (entry, mount_scan->mounts) {
        const char *point = value_get_text(entry->key);
        if (path_is_within(point, directory) && !text_equal(point, directory))
            return true;
    }
    return false;
}

/* True for kernel file systems, and for container stores, whose many mounts would slow every
 * node. */
static bool is_left_empty(const struct mount_scan *mount_scan, const char *path)
{
    static const char *const types[] = {"autofs",  "proc",       "sysfs",      "devtmpfs", "devpts",
                                        "cgroup",  "cgroup2",    "rpc_pipefs", "nsfs",     "bpf",
                                        "debugfs", "fuse.lxcfs", nullptr};
    static const char *const stores[] = {"/var/lib/docker",
                                         "/var/lib/containerd",
                                         "/var/lib/containers",
                                         "/var/lib/kubelet",
                                         "/var/snap",
                                         "/snap",
                                         nullptr};
    const char *type = map_get_text(mount_scan->mounts, path);
    return (type && text_is_one_of(type, types)) || text_is_one_of(path, stores);
}

static void add_layer(struct overlay_root *overlay, enum layer_kind kind, const char *path,
                      const struct stat *status, bool is_required)
{
    *APPEND(overlay->layers, overlay->layer_count) = (struct mount_layer){
        kind, xstrdup(path), status->st_mode & 07777, status->st_uid, status->st_gid, is_required};
}

static bool contains_programs(const char *path)
{
    static const char *const directories[] = {"/usr", "/etc",   "/bin", "/sbin",
                                              "/lib", "/lib64", nullptr};
    return text_is_one_of(path, directories);
}

static struct mount_layer *find_top_layer(const struct overlay_root *overlay, const char *path)
{
    size_t i = overlay->layer_count - 1;
    while (i > 0 && !path_is_within(path, overlay->layers[i].path))
        i--;
    return &overlay->layers[i];
}

/* Returns true if the overlay of an ancestor shows the machine's entry at `path`, or the files that
 * it hides. */
static bool is_in_overlay(const struct mount_scan *mount_scan, const char *path)
{
    return mount_scan->overlays_whole_mounts &&
           find_top_layer(mount_scan->view, path)->kind == LAYER_OVERLAY;
}

static int add_entry(struct mount_scan *mount_scan, const char *path, struct error *err);

[[nodiscard]] static int rebuild_directory(struct mount_scan *mount_scan, const char *directory,
                                           struct error *err)
{
    list_add(mount_scan->rebuilt, value_string(directory));
    autoerror struct error ignored = {0};
    autovalue struct value *names = directory_list(directory, &ignored);
    LIST_EACH (name, names) {
        autofree char *path = path_join(directory, value_get_text(name));
        if (add_entry(mount_scan, path, err) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static int add_directory(struct mount_scan *mount_scan, const char *path,
                                       const struct stat *status, struct error *err)
{
    autofree char *parent = path_get_parent(path);
    if (skeleton_add_directory(mount_scan->view->skeleton, path, err) < 0)
        return -1;
    bool starts_hiding = layout_is_hidden_path(mount_scan->private_directories, path) &&
                         !layout_is_hidden_path(mount_scan->private_directories, parent);
    bool is_empty = starts_hiding || is_left_empty(mount_scan, path) || access(path, X_OK) < 0;
    bool has_mounts = has_mount_below(mount_scan, path);
    if (is_in_overlay(mount_scan, path)) {
        if (!is_empty && !map_get(mount_scan->mounts, path))
            return has_mounts ? rebuild_directory(mount_scan, path, err) : 0;
        if (skeleton_make_opaque(mount_scan->view->skeleton, path, err) < 0)
            return -1;
        add_layer(mount_scan->view, LAYER_MASKED, path, status, false);
    }
    if (is_empty)
        return 0;
    if (has_mounts && !mount_scan->overlays_whole_mounts)
        return rebuild_directory(mount_scan, path, err);
    autoerror struct error ignored = {0};
    autovalue struct value *names = directory_list(path, &ignored);
    if (!names || value_get_count(names) > 0)
        add_layer(mount_scan->view, LAYER_OVERLAY, path, status, contains_programs(path));
    return has_mounts ? rebuild_directory(mount_scan, path, err) : 0;
}

[[nodiscard]] static int add_entry(struct mount_scan *mount_scan, const char *path,
                                   struct error *err)
{
    const char *skeleton = mount_scan->view->skeleton;
    struct stat status;
    if (map_get(mount_scan->private_paths, path) || lstat(path, &status) < 0)
        return 0;
    if (S_ISDIR(status.st_mode))
        return add_directory(mount_scan, path, &status, err);
    if (S_ISREG(status.st_mode) && is_in_overlay(mount_scan, path) &&
        !map_get(mount_scan->mounts, path))
        return 0;
    if (skeleton_add_copy(skeleton, path, &status) || !S_ISREG(status.st_mode) ||
        access(path, R_OK) < 0)
        return 0;
    add_layer(mount_scan->view, LAYER_FILE, path, &status, false);
    return skeleton_add_file(skeleton, path, "", 0, 0644, err);
}

/* Makes `path` visible to nodes, even if its parents are hidden. */
[[nodiscard]] static int expose_path(struct mount_scan *mount_scan, const char *path,
                                     bool is_required, struct error *err)
{
    struct overlay_root *overlay = mount_scan->view;
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISDIR(status.st_mode))
        return 0;
    /* This also lets an ordinary user's node write there, below directories that root owns. */
    if (skeleton_add_directory(overlay->skeleton, path, err) < 0)
        return -1;
    struct mount_layer *top = find_top_layer(overlay, path);
    if (top->kind == LAYER_OVERLAY) {
        top->is_required |= is_required;
    } else if (!has_mount_below(mount_scan, path)) {
        add_layer(overlay, LAYER_OVERLAY, path, &status, is_required);
    } else if (!list_has_text(mount_scan->rebuilt, path)) {
        add_layer(overlay, LAYER_REBUILT, path, &status, is_required);
        return rebuild_directory(mount_scan, path, err);
    }
    return 0;
}

/* The user's home and programs may be behind an automounter, which is left out. */
[[nodiscard]] static int expose_user_directories(struct mount_scan *mount_scan, struct error *err)
{
    autofree char *search_path = xasprintf("%s:%s", getenv("HOME") ?: "", getenv("PATH") ?: "");
    autovalue struct value *directories = text_split(search_path, ':');
    LIST_EACH (directory, directories) {
        autofree char *path = realpath(value_get_text(directory), nullptr);
        if (path && !layout_is_hidden_path(mount_scan->private_directories, path) &&
            expose_path(mount_scan, path, false, err) < 0)
            return -1;
    }
    return 0;
}

/* Software expects such directories as /srv and /var/log/nginx, so they exist and are empty. */
[[nodiscard]] static int add_empty_directories(const char *skeleton, struct error *err)
{
    static const char *const parents[] = {"/",        "/var",       "/var/lib",
                                          "/var/log", "/var/cache", "/var/spool"};
    for (size_t i = 0; i < ARRAY_LEN(parents); i++) {
        autoerror struct error ignored = {0};
        autofree char *parent = realpath(parents[i], nullptr);
        autovalue struct value *names = parent ? directory_list(parent, &ignored) : nullptr;
        LIST_EACH (name, names) {
            autofree char *path = path_join(parent, value_get_text(name));
            struct stat status;
            if (lstat(path, &status) < 0)
                continue;
            if (S_ISLNK(status.st_mode))
                skeleton_add_copy(skeleton, path, &status);
            else if (S_ISDIR(status.st_mode) && skeleton_add_directory(skeleton, path, err) < 0)
                return -1;
        }
    }
    return 0;
}

[[nodiscard]] static int add_host_directories(struct mount_scan *mount_scan, struct error *err)
{
    if (!mount_scan->system_directories)
        return rebuild_directory(mount_scan, "/", err) < 0
                   ? -1
                   : expose_user_directories(mount_scan, err);
    if (add_empty_directories(mount_scan->view->skeleton, err) < 0)
        return -1;
    LIST_EACH (directory, mount_scan->system_directories) {
        const char *path = value_get_text(directory);
        if (!map_get(mount_scan->private_paths, path) &&
            !layout_is_hidden_path(mount_scan->private_directories, path) &&
            expose_path(mount_scan, path, contains_programs(path), err) < 0)
            return -1;
    }
    return 0;
}

/* Removes the skeleton's copy of `path`, and covers the machine's with an overlayfs whiteout. */
[[nodiscard]] static int hide_path(const struct overlay_root *overlay, const char *path,
                                   struct error *err)
{
    autofree char *copy = xasprintf("%s%s", overlay->skeleton, path);
    autofree char *parent = path_get_parent(path);
    if (tree_remove(copy, err) < 0)
        return -1;
    if (find_top_layer(overlay, path)->kind != LAYER_OVERLAY)
        return 0;
    if (skeleton_add_directory(overlay->skeleton, parent, err) < 0)
        return -1;
    return mknod(copy, S_IFCHR, 0) < 0 ? error_errno(err, "cannot hide %s from nodes", path) : 0;
}

/* A confined node sees nothing else in the parent, so its mode need not restrict the node's
 * users. */
static void make_parent_searchable(const struct overlay_root *overlay, const char *path)
{
    autofree char *parent = path_get_parent(path);
    autofree char *copy = xasprintf("%s%s", overlay->skeleton, parent);
    struct stat status;
    if (stat(copy, &status) == 0)
        chmod(copy, status.st_mode | S_IXGRP | S_IXOTH);
}

[[nodiscard]] static int plan_layers(struct mount_scan *mount_scan,
                                     const struct value *visible_directories, bool has_specials,
                                     struct error *err)
{
    struct overlay_root *overlay = mount_scan->view;
    add_layer(overlay, mount_scan->overlays_whole_mounts ? LAYER_OVERLAY : LAYER_REBUILT, "/",
              &(struct stat){.st_mode = 0755}, true);
    if (add_host_directories(mount_scan, err) < 0)
        return -1;
    if (has_specials)
        add_layer(overlay, LAYER_SPECIALS, "/dev", &(struct stat){0}, true);
    MAP_EACH (directory, mount_scan->private_directories) {
        struct stat status = {.st_mode = (mode_t)value_as_int(directory->value, 0700)};
        if (skeleton_add_directory(overlay->skeleton, value_get_text(directory->key), err) < 0)
            return -1;
        add_layer(overlay, LAYER_PRIVATE, value_get_text(directory->key), &status, true);
    }
    LIST_EACH (directory, visible_directories) {
        if (expose_path(mount_scan, value_get_text(directory), true, err) < 0)
            return -1;
        if (mount_scan->system_directories)
            make_parent_searchable(overlay, value_get_text(directory));
    }
    return 0;
}

[[nodiscard]] static int add_generated_files(const struct overlay_root *overlay,
                                             const struct supervisor *supervisor, struct error *err)
{
    static const char *const directories[] = {"/etc", "/run/lock", "/run/sshd"};
    for (size_t i = 0; i < ARRAY_LEN(directories); i++) {
        if (skeleton_add_directory(overlay->skeleton, directories[i], err) < 0)
            return -1;
    }
    autovalue struct value *files =
        layout_generate_files(supervisor->indexes, supervisor->count, supervisor->has_ipv6);
    LIST_EACH (file, files) {
        const struct value *text = map_get(file, "text");
        if (skeleton_add_file(overlay->skeleton, map_get_text(file, "path"), text->string.text,
                              text->string.length, (mode_t)map_get_int(file, "mode", 0), err) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static int mount_tmpfs(const char *directory, struct error *err)
{
    if (mount("e2c", directory, "tmpfs", MS_NODEV, "mode=755") < 0)
        return error_errno(err, "cannot mount a tmpfs on %s", directory);
    return 0;
}

[[nodiscard]] static int try_overlay(const struct overlay_root *overlay, struct error *err)
{
    autofree char *upper = path_join(overlay->changes, "trial");
    autofree char *work = path_join(overlay->changes, "trial.work");
    struct statvfs disk;
    if (directory_create(upper, 0700, err) < 0 || directory_create(work, 0700, err) < 0 ||
        mount_overlay(overlay->root, overlay->skeleton, nullptr, upper, work, err) < 0)
        return -1;
    /* The kernel falls back to read-only when it cannot use the work directory. */
    bool is_usable = statvfs(overlay->root, &disk) == 0 && !(disk.f_flag & ST_RDONLY) &&
                     statvfs(upper, &disk) == 0 && !(disk.f_flag & ST_NOEXEC);
    umount2(overlay->root, MNT_DETACH);
    return is_usable ? 0 : error_set(err, "%s cannot hold the nodes' files", overlay->changes);
}

/* Changes are stored on disk, unless its file system cannot back an overlay, like NFS or another
 * overlay. */
[[nodiscard]] static int mount_writable_layer(const struct overlay_root *overlay,
                                              const char *lease_directory, struct error *err)
{
    autoerror struct error on_disk = {0};
    if (try_overlay(overlay, &on_disk) == 0)
        return 0;
    if (mount_tmpfs(overlay->changes, err) < 0)
        return -1;
    if (try_overlay(overlay, err) < 0)
        return error_hint(err, "local nodes need overlayfs, and without root Linux 5.11 or later");
    autofree char *base = path_get_parent(lease_directory);
    supervisor_report_note(STDOUT_FILENO,
                           "the file system of %s cannot hold the nodes' files, so they are kept "
                           "in memory; E2C_NODES_DIR sets another directory",
                           base);
    return 0;
}

/* Lets the node of an ordinary user change the system's upper directories. */
static void add_writable_system(const struct mount_scan *mount_scan)
{
    static const char *const data_directories[] = {"/var", "/opt", "/srv"};
    autovalue struct value *skipped = value_copy(mount_scan->private_directories);
    for (size_t i = 0; mount_scan->system_directories && i < ARRAY_LEN(data_directories); i++) {
        autofree char *path = realpath(data_directories[i], nullptr);
        map_set(skipped, path ?: data_directories[i], value_null());
    }
    skeleton_add_system(mount_scan->view->skeleton, skipped);
}

/* `modules` is NULL for local nodes. Guests only read the view, and have their own overlay. */
[[nodiscard]] static int create_layers(struct overlay_root *overlay,
                                       const struct supervisor *supervisor, const char *modules,
                                       struct error *err)
{
    *overlay = (struct overlay_root){.skeleton = path_join(supervisor->directory, "skeleton"),
                                     .changes = path_join(supervisor->directory, "changes"),
                                     .root = path_join(supervisor->directory, "root")};
    /* Read before our own mounts exist, since those do not prevent an overlay. */
    autovalue struct value *mounts = read_mounts(err);
    if (!mounts)
        return -1;
    if (directory_create(overlay->skeleton, 0755, err) < 0 ||
        directory_create(overlay->root, 0755, err) < 0 ||
        directory_create(overlay->changes, 0700, err) < 0 ||
        mount_tmpfs(overlay->skeleton, err) < 0 ||
        (modules ? mount_tmpfs(overlay->changes, err)
                 : mount_writable_layer(overlay, supervisor->directory, err)) < 0)
        return -1;
    autovalue struct value *visible =
        layout_list_visible_directories(supervisor->input_directories);
    list_add(visible, value_string(modules));
    autovalue struct value *system_directories =
        layout_is_confined() ? visibility_list_system_directories() : nullptr;
    autovalue struct value *private_paths =
        visibility_find_private_paths(system_directories, visible);
    autovalue struct value *rebuilt = value_list();
    struct mount_scan mount_scan = {
        overlay,      supervisor->private_directories, mounts, rebuilt, system_directories,
        private_paths};
    /* The flag has no effect on the root of a layer, so this only tests for support. */
    autoerror struct error unsupported = {0};
    mount_scan.overlays_whole_mounts =
        !system_directories && ids_are_identity_mapped() &&
        skeleton_make_opaque(overlay->skeleton, "", &unsupported) == 0;
    if (plan_layers(&mount_scan, visible, !modules, err) < 0)
        return -1;
    if (!modules && !ids_are_identity_mapped())
        add_writable_system(&mount_scan);
    MAP_EACH (entry, private_paths) {
        if (hide_path(overlay, value_get_text(entry->key), err) < 0)
            return -1;
    }
    return 0;
}

int overlay_root_create(struct overlay_root *overlay, const struct supervisor *supervisor,
                        struct error *err)
{
    if ((layout_is_confined() && visibility_leave_session_keyring(err) < 0) ||
        create_layers(overlay, supervisor, nullptr, err) < 0 ||
        (ids_count_groups() == 1 && skeleton_add_sudo(overlay->skeleton, err) < 0))
        return -1;
    return add_generated_files(overlay, supervisor, err);
}

int overlay_root_enter_confined(const struct supervisor *supervisor, const char *modules,
                                struct error *err)
{
    /* Static, as it lasts for the life of the process. */
    static struct overlay_root overlay;
    if (ids_enter(err) < 0 || create_layers(&overlay, supervisor, modules, err) < 0)
        return -1;
    return mounts_enter(&overlay, "guests", STDOUT_FILENO, err);
}
