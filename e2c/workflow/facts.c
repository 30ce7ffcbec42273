/* Facts, gathered from a node when a template first uses one. */
#include "access_analysis.h"

#include "e2c/base/text.h"

#include <string.h>

static const char fact_names[] =
    " facts hostname nodename fqdn domain system kernel kernel_version machine architecture"
    " userspace_bits distribution distribution_version distribution_major_version"
    " distribution_release os_family pkg_mgr service_mgr lsb processor processor_count"
    " processor_cores processor_threads_per_core processor_vcpus processor_nproc memtotal_mb"
    " memfree_mb swaptotal_mb swapfree_mb memory_mb mounts uptime_seconds date_time env user"
    " user_id user_uid user_gid user_dir user_shell real_user_id effective_user_id interfaces"
    " default_ipv4 default_ipv6 all_ipv4_addresses all_ipv6_addresses lo ";

/* Each network device is a fact too, and these are how their names start. */
static const char *const device_prefixes[] = {"eth",  "en",   "em",   "ib",  "wl",     "br",
                                              "bond", "vlan", "veth", "tun", "docker", "e2c"};

bool is_fact_name(const char *name)
{
    if (!text_starts_with(name, "ansible_"))
        return false;
    name += strlen("ansible_");
    for (size_t i = 0; i < ARRAY_LEN(device_prefixes); i++) {
        if (text_starts_with(name, device_prefixes[i]))
            return true;
    }
    autofree char *word = xasprintf(" %s ", name);
    return strstr(fact_names, word) != nullptr;
}

int host_connect(struct host *host, struct error *err)
{
    if (cluster_is_connected(host->node))
        return 0;
    if (host->node == cluster_get_controller_node())
        return cluster_connect(host->node, err);
    error_set(err, "%s cannot be reached", host->node->name);
    return error_status(err, STATUS_TESTBED);
}

struct value *facts_request(const struct node *node, const char *user, struct error *err)
{
    const struct facts_request request = {
        .address = node == cluster_get_controller_node() ? nullptr : node->address};
    automessage struct facts_reply reply = {0};
    struct rpc rpc = facts_rpc(&request, &reply);
    rpc.options.user = user;
    if (cluster_call(node, rpc, err) < 0)
        return nullptr;
    /* A node must not be able to define arbitrary variables. */
    struct value *facts = value_map();
    MAP_EACH (entry, reply.facts) {
        if (value_get_text(entry->key))
            map_put(facts, value_printf("ansible_%s", value_get_text(entry->key)),
                    value_ref(entry->value));
    }
    if (!user)
        map_set(facts, "ansible_user", value_ref(map_get(reply.facts, "user_id")));
    return facts;
}

int facts_gather(struct host *host, struct error *err)
{
    while (host->facts_state == FACTS_REQUESTED) {
        if (condition_wait(&host->facts_arrived, NO_DEADLINE, err) < 0)
            return -1;
    }
    if (host->facts_state == FACTS_KNOWN)
        return 0;
    if (host->node == cluster_get_controller_node() && check_controller_facts_access(err) < 0)
        return -1;
    host->facts_state = FACTS_REQUESTED;
    struct value *facts =
        host_connect(host, err) < 0 ? nullptr : facts_request(host->node, nullptr, err);
    host->facts_state = facts ? FACTS_KNOWN : FACTS_UNKNOWN;
    condition_wake(&host->facts_arrived);
    if (!facts)
        return error_wrap(err, "cannot gather facts");
    map_update(facts, host->facts);
    value_unref(host->facts);
    host->facts = facts;
    return 0;
}

[[nodiscard]] static int gather_member_facts(size_t index, void *context, struct error *err)
{
    const struct play *play = context;
    return facts_gather(play->members.items[index], err);
}

void facts_gather_all(struct play *play)
{
    if (play->are_all_facts_requested)
        return;
    play->are_all_facts_requested = true;
    autoerror struct error ignored = {0};
    (void)parallel(play->members.count, gather_member_facts, play, &ignored);
}
