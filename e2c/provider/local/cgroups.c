/* Control groups (v1 or v2) for nodes with resource limits.
 *
 * For each controller, a lease has a cgroup named after its directory, which contains one cgroup
 * per node and an unlimited one for the nodes' emulators. A symlink in the lease directory points
 * to it, so that whoever removes the directory can find the cgroups. */
#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"
#include "local.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define TOP "/sys/fs/cgroup"
#define EMULATOR_GROUP "emulators"

static const char *const controllers[] = {"cpu", "memory"};

static bool is_unified(const char *group)
{
    autofree char *path = path_join(group, "cgroup.controllers");
    return path_exists(path);
}

static bool has_word(const char *text, char separator, const char *word)
{
    autofree char *trimmed = text_trim(text);
    autovalue struct value *words = text_split(trimmed, separator);
    return list_has_text(words, word);
}

/* Returns this process's cgroup for `controller`, or NULL. Lines are "ID:CONTROLLERS:PATH"; in
 * version 2, CONTROLLERS is empty. */
static char *get_own_cgroup(const char *controller)
{
    autoerror struct error ignored = {0};
    autobuffer struct buffer table = {0};
    (void)file_read("/proc/self/cgroup", 1 << 20, &table, &ignored);
    autovalue struct value *lines = text_split(buffer_get_text(&table), '\n');
    LIST_EACH (line, lines) {
        const char *names = strchr(value_get_text(line), ':');
        const char *path = names ? strchr(++names, ':') : nullptr;
        if (!path)
            continue;
        autofree char *controller_list = xstrndup(names, (size_t)(path - names));
        const char *subpath = text_equal(path, ":/") ? "" : path + 1;
        if (!*controller_list && is_unified(TOP))
            return xasprintf(TOP "%s", subpath);
        if (has_word(controller_list, ',', controller))
            return xasprintf(TOP "/%s%s", controller, subpath);
    }
    return nullptr;
}

static bool can_create_children(const char *group, const char *controller)
{
    autofree char *members = path_join(group, "cgroup.procs");
    if (access(group, W_OK) < 0 || access(members, W_OK) < 0)
        return false;
    autoerror struct error ignored = {0};
    autobuffer struct buffer subtree_control = {0};
    autofree char *control = path_join(group, "cgroup.subtree_control");
    return file_read(control, 4096, &subtree_control, &ignored) < 0 ||
           has_word(buffer_get_text(&subtree_control), ' ', controller);
}

/* In version 2 a cgroup with processes cannot delegate controllers, so use an ancestor of ours. */
[[nodiscard]] static char *find_parent_cgroup(const char *controller, struct error *err)
{
    char *group = get_own_cgroup(controller);
    while (group && path_is_within(group, TOP) && !can_create_children(group, controller)) {
        autofree char *child = group;
        group = is_unified(child) ? path_get_parent(child) : nullptr;
    }
    if (group && path_is_within(group, TOP))
        return group;
    free(group);
    error_set(err, "you may not make a cgroup with the %s controller", controller);
    error_hint(err, "run e2c as root, or with cgroup v2 through 'systemd-run --user --scope -p "
                    "Delegate=yes'");
    return nullptr;
}

int cgroups_check(const char *controller, struct error *err)
{
    autofree char *parent_cgroup = find_parent_cgroup(controller, err);
    return parent_cgroup ? 0 : -1;
}

[[nodiscard]] static int write_cgroup_file(const char *group, const char *file, const char *text,
                                           struct error *err)
{
    autofree char *path = path_join(group, file);
    return file_write(path, text, strlen(text), err);
}

[[nodiscard]] static int create_cgroup(const char *group, struct error *err)
{
    if (mkdir(group, 0755) < 0 && errno != EEXIST)
        return error_errno(err, "cannot make the cgroup %s", group);
    return 0;
}

static char *get_link_path(const char *directory, const char *controller)
{
    return xasprintf("%s/cgroup-%s", directory, controller);
}

[[nodiscard]] static int create_lease_cgroup(const char *directory, const char *controller,
                                             struct error *err)
{
    autofree char *parent_cgroup = find_parent_cgroup(controller, err);
    if (!parent_cgroup)
        return -1;
    autofree char *group = path_join(parent_cgroup, path_get_basename(directory));
    autofree char *link = get_link_path(directory, controller);
    if (symlink(group, link) < 0)
        return error_errno(err, "cannot create %s", link);
    if (create_cgroup(group, err) < 0)
        return -1;
    autofree char *enable_command = xasprintf("+%s", controller);
    return is_unified(group)
               ? write_cgroup_file(group, "cgroup.subtree_control", enable_command, err)
               : 0;
}

/* In version 2 a process is in one cgroup, which must have both controllers. */
[[nodiscard]] static int create_unified_cgroup(const char *directory, struct error *err)
{
    if (create_lease_cgroup(directory, "cpu", err) < 0)
        return -1;
    autofree char *cpu = get_link_path(directory, "cpu");
    if (!is_unified(cpu))
        return create_lease_cgroup(directory, "memory", err);
    autofree char *memory = get_link_path(directory, "memory");
    if (symlink(cpu, memory) < 0)
        return error_errno(err, "cannot create %s", memory);
    return write_cgroup_file(cpu, "cgroup.subtree_control", "+memory", err);
}

int cgroups_create(const struct supervisor *supervisor, struct error *err)
{
    bool caps_cpu = false, caps_memory = false;
    for (size_t i = 0; i < supervisor->count; i++) {
        struct node_limits limits =
            caps_get_node_limits(supervisor->settings, supervisor->indexes[i]);
        caps_cpu |= limits.cpu_us > 0;
        caps_memory |= limits.memory_bytes > 0;
    }
    if (caps_cpu && caps_memory)
        return create_unified_cgroup(supervisor->directory, err);
    if (caps_cpu || caps_memory)
        return create_lease_cgroup(supervisor->directory, caps_cpu ? "cpu" : "memory", err);
    return 0;
}

[[nodiscard]] static int limit_cpu(const char *group, uint64_t quota_us, struct error *err)
{
    autofree char *quota = xasprintf("%" PRIu64, quota_us);
    return write_cgroup_file(group, is_unified(group) ? "cpu.max" : "cpu.cfs_quota_us", quota, err);
}

/* Swap would let a node exceed its limit unnoticed. Not every kernel accounts for it. */
[[nodiscard]] static int limit_memory(const char *group, uint64_t bytes, struct error *err)
{
    autofree char *limit = xasprintf("%" PRIu64, bytes);
    bool unified = is_unified(group);
    if (write_cgroup_file(group, unified ? "memory.max" : "memory.limit_in_bytes", limit, err) < 0)
        return -1;
    autoerror struct error ignored = {0};
    (void)write_cgroup_file(group, unified ? "memory.swap.max" : "memory.swappiness", "0",
                            &ignored);
    return 0;
}

[[nodiscard]] static int join_node_cgroup(const char *directory, const char *controller,
                                          const char *node, uint64_t amount,
                                          int (*limit)(const char *, uint64_t, struct error *),
                                          struct error *err)
{
    if (amount == 0)
        return 0;
    autofree char *link = get_link_path(directory, controller);
    autofree char *group = path_join(link, node);
    if (create_cgroup(group, err) < 0 || limit(group, amount, err) < 0)
        return -1;
    return write_cgroup_file(group, "cgroup.procs", "0", err);
}

int cgroups_join(const char *directory, const char *node, struct node_limits limits,
                 struct error *err)
{
    if (join_node_cgroup(directory, "cpu", node, limits.cpu_us, limit_cpu, err) < 0)
        return -1;
    return join_node_cgroup(directory, "memory", node, limits.memory_bytes, limit_memory, err);
}

int cgroups_open_for_emulator(const char *directory, const char *controller, struct error *err)
{
    autofree char *link = get_link_path(directory, controller);
    autofree char *group = path_join(link, EMULATOR_GROUP);
    if (create_cgroup(group, err) < 0)
        return -1;
    /* Between cgroups the weight applies, not the emulator's nice value. */
    autoerror struct error ignored = {0};
    (void)write_cgroup_file(group, is_unified(group) ? "cpu.weight" : "cpu.shares", "10000",
                            &ignored);
    autofree char *path = path_join(group, "cgroup.procs");
    int fd = open(path, O_WRONLY);
    return fd < 0 ? error_errno(err, "cannot open %s", path) : fd;
}

bool cgroups_are_unified(void)
{
    return is_unified(TOP);
}

void cgroups_mount_node_group(struct node_limits limits, bool are_unified)
{
    const unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOEXEC;
    if ((!limits.cpu_us && !limits.memory_bytes) || unshare(CLONE_NEWCGROUP) < 0)
        return;
    if (are_unified) {
        mount("cgroup2", TOP, "cgroup2", flags | MS_RDONLY, nullptr);
        return;
    }
    mount("cgroup", TOP, "tmpfs", flags, "mode=755");
    if (limits.memory_bytes && mkdir(TOP "/memory", 0755) == 0)
        mount("cgroup", TOP "/memory", "cgroup", flags | MS_RDONLY, "memory");
    if (limits.cpu_us && mkdir(TOP "/cpu", 0755) == 0 &&
        mount("cgroup", TOP "/cpu", "cgroup", flags | MS_RDONLY, "cpu") < 0)
        mount("cgroup", TOP "/cpu", "cgroup", flags | MS_RDONLY, "cpu,cpuacct");
}

void cgroups_remove(const char *directory)
{
    for (size_t i = 0; i < ARRAY_LEN(controllers); i++) {
        autofree char *link = get_link_path(directory, controllers[i]);
        autofree char *group = realpath(link, nullptr);
        if (!group || !text_equal(path_get_basename(group), path_get_basename(directory)))
            continue;
        autoerror struct error ignored = {0};
        autovalue struct value *names = directory_list(group, &ignored);
        LIST_EACH (name, names) {
            autofree char *node = path_join(group, value_get_text(name));
            rmdir(node);
        }
        rmdir(group);
    }
}
