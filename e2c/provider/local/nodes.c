/* The supervisor's operations for local nodes. Each node is one process that sets itself up in new
 * namespaces, and then executes the agent as their process 1. */
#include "e2c/base/environment.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/protocol/socket.h"
#include "e2c/transport/image.h"
#include "local.h"

#include <fcntl.h>
#include <netlink/socket.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

/* Setup takes kernel-wide locks, so more concurrency would only use more memory. */
constexpr int MAX_CONCURRENT_STARTS = 16;

struct node_setup {
    struct supervisor *supervisor;
    struct overlay_root view;
    struct hub_config network;
    struct value *environment;
    int inner_user_namespace;
    int agent;
    bool has_unified_cgroups;
};

static int exec_agent(const struct node_setup *setup, struct value *words, int listener,
                      struct error *err)
{
    list_add(words, value_printf("--listen-fd=%d", listener));
    autofree char **argv = list_to_argv(words);
    autofree char **environment = list_to_argv(setup->environment);
    autoclose int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        dup2(null_fd, fd);
    fcntl(listener, F_SETFD, 0);
    setsid();
    supervisor_reset_signals();
    fexecve(setup->agent, argv, environment);
    return error_errno(err, "cannot start the agent");
}

[[nodiscard]] static int drop_to_inner_level(const struct node_setup *setup, size_t index,
                                             struct error *err)
{
    struct nl_sock *hub = netlink_open(err);
    if (!hub)
        return -1;
    int result = 0;
    if (setns(setup->inner_user_namespace, CLONE_NEWUSER) < 0 ||
        unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWUTS | CLONE_NEWIPC) < 0)
        result = set_namespace_error(err, "its namespaces");
    else
        result = network_join(&setup->network, hub, index, err);
    nl_socket_free(hub);
    return result < 0 ? -1 : mounts_remount_sysfs("/sys", err);
}

/* The emulator is part of the network, so the node's limits must not apply to it. */
[[nodiscard]] static int add_emulator_cgroups(struct value *words, const char *lease_directory,
                                              struct node_limits limits, struct error *err)
{
    const char *controllers[] = {limits.cpu_us ? "cpu" : nullptr,
                                 limits.memory_bytes ? "memory" : nullptr};
    for (size_t i = 0; i < ARRAY_LEN(controllers); i++) {
        if (!controllers[i])
            continue;
        int fd = cgroups_open_for_emulator(lease_directory, controllers[i], err);
        if (fd < 0)
            return -1;
        list_add(words, value_printf("--emulator-cgroup-fd=%d", fd));
    }
    return 0;
}

[[nodiscard]] static int set_up_node(const struct node_setup *setup, size_t index, int reports,
                                     struct error *err)
{
    bool is_first = index == setup->supervisor->indexes[0];
    struct node_identity identity = layout_get_identity(index);
    autofree char *socket_path = supervisor_get_socket_path(setup->supervisor->directory, index);
    autofree char *name_line = xasprintf("%s\n", identity.name);
    struct node_limits limits = caps_get_node_limits(setup->supervisor->settings, index);
    autoclose int listener = unix_socket_listen(socket_path, err);
    autovalue struct value *words = supervisor_build_agent_argv(setup->supervisor, "e2c-agent");
    if (listener < 0 ||
        add_emulator_cgroups(words, setup->supervisor->directory, limits, err) < 0 ||
        cgroups_join(setup->supervisor->directory, identity.name, limits, err) < 0 ||
        mounts_enter(&setup->view, identity.name, is_first ? STDOUT_FILENO : -1, err) < 0 ||
        drop_to_inner_level(setup, index, err) < 0 ||
        file_write("/etc/hostname", name_line, strlen(name_line), err) < 0)
        return -1;
    cgroups_mount_node_group(limits, setup->has_unified_cgroups);
    if (sethostname(identity.name, strlen(identity.name)) < 0)
        return error_errno(err, "cannot set the host name");
    return supervisor_bind_lifetime(reports, err) < 0 ? -1
                                                      : exec_agent(setup, words, listener, err);
}

static int run_node(void *context, size_t index, int reports, struct error *err)
{
    (void)set_up_node(context, index, reports, err);
    return add_kernel_error_hint(err);
}

/* Leaves the supervisor in the hub's network namespace. */
[[nodiscard]] static int create_shared_resources(struct node_setup *setup, struct error *err)
{
    struct supervisor *supervisor = setup->supervisor;
    bool is_open = map_get(supervisor->settings, "internet") != nullptr;
    struct internet_uplink internet = {0};
    if (cgroups_create(supervisor, err) < 0 ||
        (is_open && internet_prepare(&internet, supervisor, err) < 0))
        return -1;
    setup->inner_user_namespace = ids_create_inner(err);
    if (setup->inner_user_namespace < 0 || network_create_hub(&setup->network, err) < 0 ||
        overlay_root_create(&setup->view, supervisor, err) < 0)
        return -1;
    if (!is_open)
        return 0;
    if (internet_connect(&internet, supervisor, err) < 0)
        return -1;
    return internet_add_names(&setup->view, err);
}

[[nodiscard]] static int start_nodes(struct supervisor *supervisor, struct error *err)
{
    /* Static, as it lasts for the life of the supervisor. */
    static struct node_setup setup;
    setup.supervisor = supervisor;
    setup.network = (struct hub_config){map_get(supervisor->settings, "broadcast") != nullptr,
                                        supervisor->has_ipv6};
    setup.environment =
        layout_build_environment(supervisor->private_directories, supervisor->input_directories);
    setup.has_unified_cgroups = cgroups_are_unified();
    setup.agent = agent_image_get_fd(err);
    if (setup.agent < 0)
        return -1;
    struct node_start node_start = {CLONE_NEWPID | CLONE_NEWNS, MAX_CONCURRENT_STARTS, run_node,
                                    &setup};
    if (create_shared_resources(&setup, err) < 0 ||
        supervisor_start_nodes(supervisor, &node_start, err) < 0)
        return add_kernel_error_hint(err);
    return 0;
}

const struct supervisor_ops local_supervisor_ops = {.name = "local",
                                                    .enter = ids_enter,
                                                    .start = start_nodes,
                                                    .finish = overlay_root_remove,
                                                    .remove_outside = cgroups_remove};
