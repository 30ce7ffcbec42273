/* Internals of the `local` provider, whose nodes are Linux namespaces.
 *
 * There are two privilege levels. The supervisor has the outer one: real root, or root of its own
 * user namespace. It sets up each node's mounts. The node then enters an inner user namespace, in
 * which the kernel locks those mounts: the node's root cannot make them writable or unmount them,
 * and cannot change the machine's clock, modules or devices. */
#pragma once

#include "../layout.h"
#include "../supervisor.h"

/* ids.c */

/* Returns true if newuidmap can give this user's nodes ids other than root's. */
bool ids_have_range(void);

/* Enters the outer privilege level, in a new mount namespace. */
[[nodiscard]] int ids_enter(struct error *err);

/* Returns true if ids are mapped as on the machine, so that files keep their owners. Call after
 * ids_enter(). */
bool ids_are_identity_mapped(void);

/* Returns the number of consecutive mapped group ids from 0. Call after ids_enter(). */
unsigned long ids_count_groups(void);

/* Creates the inner user namespace and returns its descriptor. Moves the caller into a new network
 * namespace owned by it. */
[[nodiscard]] int ids_create_inner(struct error *err);

/* limits.c */

/* Adds to the kernel error in `err` the limit or policy that caused it, and the remedy. Returns
 * -1. */
int add_kernel_error_hint(struct error *err);

/* Returns the value of /proc/sys/`name`, or -1 if it does not exist. */
[[nodiscard]] long sysctl_read(const char *name);

/* doctor.c */

void local_report_prerequisites(doctor_report *report, void *context);

/* overlay_root.c: the layers of the nodes' root file system, computed once for all nodes. */

enum layer_kind {
    LAYER_OVERLAY,  /* overlay: the machine's directory, the skeleton's, the node's changes */
    LAYER_REBUILT,  /* overlay without the machine's directory; its children are separate layers */
    LAYER_MASKED,   /* no mount: the skeleton's opaque directory hides the overlay's content */
    LAYER_FILE,     /* a large file in a rebuilt directory, read-only */
    LAYER_PRIVATE,  /* an empty directory */
    LAYER_SPECIALS, /* /dev, /proc and /sys */
};

struct mount_layer {
    enum layer_kind kind;
    char *path;
    mode_t mode;
    uid_t owner;
    gid_t group;
    bool is_required; /* if false, the layer is skipped when the kernel rejects it */
};

struct overlay_root {
    char *skeleton; /* tmpfs directory shared by all nodes, overlaid on the machine's files */
    char *changes;  /* has one upper directory per node */
    char *root;     /* mount point of each node's root, in its own mount namespace */
    struct mount_layer *layers; /* in mount order */
    size_t layer_count;
};

[[nodiscard]] int overlay_root_create(struct overlay_root *overlay,
                                      const struct supervisor *supervisor, struct error *err);

/* removal.c */

/* Unmounts the overlay root, and removes the nodes' changes. */
void overlay_root_remove(const struct supervisor *supervisor);

/* skeleton.c */

struct stat;

/* Creates the machine's directory `path` and its parents in `skeleton`. */
[[nodiscard]] int skeleton_add_directory(const char *skeleton, const char *path, struct error *err);

/* Marks the directory `path` of `skeleton` opaque, which hides the machine's. Requires root on the
 * machine. */
[[nodiscard]] int skeleton_make_opaque(const char *skeleton, const char *path, struct error *err);

/* Copies `path` into `skeleton` if it is a symlink or a small file. Returns true if it did. */
bool skeleton_add_copy(const char *skeleton, const char *path, const struct stat *status);

[[nodiscard]] int skeleton_add_file(const char *skeleton, const char *path, const char *text,
                                    size_t length, mode_t mode, struct error *err);

/* Adds a script that replaces sudo, for nodes whose only user is root. */
[[nodiscard]] int skeleton_add_sudo(const char *skeleton, struct error *err);

/* Adds to `skeleton` the top levels of the system directories and the files of /etc, owned by the
 * user, since an unprivileged node can change only what that user owns. */
void skeleton_add_system(const char *skeleton, const struct value *private_directories);

/* mounts.c */

[[nodiscard]] int mount_overlay(const char *target, const char *skeleton, const char *machine,
                                const char *upper, const char *work, struct error *err);

/* Mounts the file system of node `name` and makes it the root. Writes notes to `reports`, unless
 * that is -1. */
[[nodiscard]] int mounts_enter(const struct overlay_root *overlay, const char *name, int reports,
                               struct error *err);

/* Mounts a new sysfs at `path`, so that it shows the node's own network devices. */
[[nodiscard]] int mounts_remount_sysfs(const char *path, struct error *err);

/* network.c */

struct hub_config {
    bool is_bridged;
    bool has_ipv6;
};

struct nl_sock;

/* Opens a routing socket in the current network namespace. */
[[nodiscard]] struct nl_sock *netlink_open(struct error *err);

/* Returns true if the kernel supports the queueing discipline `kind`. It is tested on the loopback
 * device of the current network namespace, which must be a new one. */
bool network_has_qdisc(const char *kind);

/* Configures the current network namespace as the hub. */
[[nodiscard]] int network_create_hub(const struct hub_config *network, struct error *err);

/* Enables forwarding in the hub between the nodes and `device`, which has its default route. */
[[nodiscard]] int network_open_hub(const char *device, struct error *err);

/* Configures the current network namespace as node `index`, and connects it to `hub`. */
[[nodiscard]] int network_join(const struct hub_config *network, struct nl_sock *hub, size_t index,
                               struct error *err);

/* internet.c */

struct internet_uplink {
    int sync_pipe, ready;
};

/* Call while the supervisor is still in the machine's network namespace. */
[[nodiscard]] int internet_prepare(struct internet_uplink *internet, struct supervisor *supervisor,
                                   struct error *err);

/* Call once the supervisor is in the hub. */
[[nodiscard]] int internet_connect(struct internet_uplink *internet,
                                   const struct supervisor *supervisor, struct error *err);

/* Configures name resolution, so that nodes resolve the same names as the machine. */
[[nodiscard]] int internet_add_names(const struct overlay_root *overlay, struct error *err);

/* caps.c */

constexpr int CAP_PERIOD_US = 100000; /* the kernel's default */

/* A node's resource limits; 0 means unlimited. */
struct node_limits {
    uint64_t cpu_us; /* CPU quota per period */
    uint64_t memory_bytes;
};

/* Implements the provider's check_limit(). */
[[nodiscard]] int caps_check_limit(const struct lease_request *request, enum limit_kind kind,
                                   double amount, struct error *err);

/* Adds the enforceable limits of `request` to the supervisor's `settings`, for
 * caps_get_node_limits(). */
void caps_describe(const struct lease_request *request, struct value *settings);
struct node_limits caps_get_node_limits(const struct value *settings, size_t index);

/* cgroups.c; `directory` is the lease directory. */

/* Fails, with a remedy, unless this user can create cgroups with `controller`. */
[[nodiscard]] int cgroups_check(const char *controller, struct error *err);

bool cgroups_are_unified(void);
[[nodiscard]] int cgroups_create(const struct supervisor *supervisor, struct error *err);

/* Moves this process into a new cgroup for `node`, if `limits` has a limit. */
[[nodiscard]] int cgroups_join(const char *directory, const char *node, struct node_limits limits,
                               struct error *err);

/* Opens cgroup.procs of the unlimited cgroup, for the agent to inherit across exec. */
[[nodiscard]] int cgroups_open_for_emulator(const char *directory, const char *controller,
                                            struct error *err);

/* Mounts the node's cgroup where runtimes such as Java look for limits. Call in the node's
 * namespaces. */
void cgroups_mount_node_group(struct node_limits limits, bool are_unified);

/* Removes the cgroups. Call after the nodes have exited. */
void cgroups_remove(const char *directory);

extern const struct supervisor_ops local_supervisor_ops;
