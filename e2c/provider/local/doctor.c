/* `e2c doctor` checks for local nodes. Starts one node, the only reliable test. */
#include "../providers.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/cluster/membership.h"
#include "e2c/loop/loop.h"
#include "local.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

constexpr int MANY_NODES = 1000;

[[nodiscard]] static int skip_save(void *, struct error *)
{
    return 0;
}

[[nodiscard]] static int start_test_node(struct error *err)
{
    char directory[] = "/etc";
    struct lease_request request = {.scenario = &(struct scenario){.directory = directory},
                                    .testbed = &(struct testbed){0},
                                    .count = 1,
                                    .services = (const struct service *[]){&(struct service){0}},
                                    .indexes = &(size_t){0}};
    autofree char *id = text_random_hex(12);
    struct lease lease = {.provider = &local_provider,
                          .id = id,
                          .state = lease_state_create(local_provider.state_schema),
                          .save = skip_save};
    int result = local_provider.acquire(&lease, &request, err);
    if (lease.node_count > 0) {
        cluster_disconnect(lease.nodes[0]);
        node_destroy(lease.nodes[0]);
    }
    free(STEAL(lease.nodes));
    lease.node_count = 0;
    autoerror struct error ignored = {0};
    bool was_shielded = loop_set_shielded(true);
    local_provider.release(&lease, &ignored);
    loop_set_shielded(was_shielded);
    lease_state_destroy(local_provider.state_schema, lease.state);
    return result;
}

static bool kernel_has_qdisc(const char *kind)
{
    pid_t child = fork_with_namespaces(CLONE_NEWUSER | CLONE_NEWNET);
    if (child == 0)
        _exit(!network_has_qdisc(kind));
    int status = 0;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static void report_ids(doctor_report *report, void *context)
{
    autofree char *mapper = path_find_program("newuidmap");
    if (geteuid() == 0 || ids_have_range())
        report(true, "nodes have other users than root, for chown, become_user and sshd", nullptr,
               context);
    else
        report(false, "nodes have no other user than root, so chown, become_user and sshd fail",
               mapper
                   ? "as root, run 'usermod --add-subuids 100000-165535 --add-subgids "
                     "100000-165535 YOU', with a range that /etc/subuid does not hold yet"
                   : "install the package uidmap, and have a range in /etc/subuid and /etc/subgid",
               context);
}

static void report_shaping(doctor_report *report, void *context)
{
    static const char remedy[] = "as root, run 'modprobe sch_netem', or use --on vm";
    if (kernel_has_qdisc("netem"))
        report(true, "links are shaped by the kernel's netem", nullptr, context);
    else if (kernel_has_qdisc("clsact"))
        report(true, "the kernel has no netem, so links are shaped by e2c's user-space emulator",
               nullptr, context);
    else
        report(false, "links cannot be shaped: the kernel has neither netem nor clsact", remedy,
               context);
}

static void report_optional_features(doctor_report *report, void *context)
{
    autofree char *slirp = path_find_program("slirp4netns");
    if (slirp)
        report(true, "`internet: true` can give nodes the machine's outward access", nullptr,
               context);
    else
        report(false, "`internet: true` is refused", "install the package slirp4netns", context);
    autoerror struct error err = {0};
    if (cgroups_check("cpu", &err) == 0 && cgroups_check("memory", &err) == 0) {
        report(true, "a service's `cpus` and `memory` cap its nodes", nullptr, context);
        return;
    }
    error_wrap(&err, "a service's `cpus` or `memory` caps nothing");
    report(false, err.message, err.hint, context);
}

struct node_limit {
    long nodes;
    const char *limit;
};

static void lower_node_limit(struct node_limit *node_limit, long allowed, long per_node,
                             const char *limit)
{
    if (allowed >= 0 && allowed / per_node < node_limit->nodes)
        *node_limit = (struct node_limit){allowed / per_node, limit};
}

static void report_limits(doctor_report *report, void *context)
{
    struct node_limit node_limit = {NODE_LIMIT, "the number of addresses"};
    struct rlimit files = {0}, processes = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    getrlimit(RLIMIT_NPROC, &processes);
    lower_node_limit(&node_limit, (long)files.rlim_max, FILES_PER_NODE, "open files (ulimit -Hn)");
    /* The agent, a worker, a shell and its command. */
    lower_node_limit(&node_limit, geteuid() ? (long)processes.rlim_cur : -1, 4,
                     "processes (ulimit -u)");
    lower_node_limit(&node_limit, sysctl_read("user/max_net_namespaces"), 1,
                     "user.max_net_namespaces");
    lower_node_limit(&node_limit, sysctl_read("user/max_pid_namespaces"), 1,
                     "user.max_pid_namespaces");
    lower_node_limit(&node_limit, sysctl_read("user/max_mnt_namespaces"), 1,
                     "user.max_mnt_namespaces");
    autofree char *description = xasprintf("limits allow about %ld nodes; the nearest is %s",
                                           node_limit.nodes, node_limit.limit);
    bool is_sufficient = node_limit.nodes >= MANY_NODES;
    report(is_sufficient, description, is_sufficient ? nullptr : "raise that limit to run more",
           context);
}

void local_report_prerequisites(doctor_report *report, void *context)
{
    autoerror struct error err = {0};
    if (start_test_node(&err) < 0) {
        error_wrap(&err, "nodes do not start");
        report(false, err.message, err.hint, context);
        return;
    }
    autofree char *base = supervised_get_base_directory(&err);
    autofree char *description =
        xasprintf("nodes start, in namespaces, with their files under %s", base);
    report(true, description, nullptr, context);
    report_ids(report, context);
    report_shaping(report, context);
    report_optional_features(report, context);
    report_limits(report, context);
}
