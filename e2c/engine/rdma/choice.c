#include "choice.h"

#include "e2c/base/text.h"

#include <inttypes.h>
#include <string.h>

/* From least to most preferred. On a testbed the default route uses the control network, whose card
 * often supports RoCE too; on a node with one network it uses that one. */
enum rank {
    RANK_CONTROL,
    RANK_NO_ADDRESS,
    RANK_ROUTED_EXPERIMENT,
    RANK_SEPARATE,
    RANK_EXPERIMENT,
};

static struct value *create_candidate(const struct value *device, const struct value *port,
                                      const struct value *address)
{
    struct value *candidate = MAP({"device", value_ref(map_get(device, "name"))});
    for (const char *const *key =
             (const char *const[]){"port", "state", "link_layer", "mtu", "netdev", nullptr};
         *key; key++)
        map_set(candidate, *key, value_ref(map_get(port, *key)));
    map_set(candidate, "software", value_ref(map_get(device, "software")));
    map_set(candidate, "transport", value_ref(map_get(device, "transport")));
    if (address)
        map_update(candidate, address);
    return candidate;
}

static char *format_port_name(const struct value *candidate)
{
    return xasprintf("%s:%" PRId64, map_get_text(candidate, "device") ?: "",
                     map_get_int(candidate, "port", 0));
}

/* One for each address of each port, or for the port itself if it has none. */
static struct value *list_candidates(const struct value *devices)
{
    struct value *candidates = value_list();
    LIST_EACH (device, devices) {
        LIST_EACH (port, map_get(device, "ports")) {
            LIST_EACH (address, map_get(port, "addresses"))
                list_add(candidates, create_candidate(device, port, address));
            if (value_get_count(map_get(port, "addresses")) == 0)
                list_add(candidates, create_candidate(device, port, nullptr));
        }
    }
    return candidates;
}

static bool is_requested(const struct value *candidate, const char *requested)
{
    autofree char *name = format_port_name(candidate);
    return !requested || text_equal(requested, name) ||
           text_equal(requested, strrchr(name, ':') + 1) ||
           text_equal(requested, map_get_text(candidate, "device")) ||
           text_equal(requested, map_get_text(candidate, "netdev"));
}

static bool is_active(const struct value *candidate)
{
    return text_equal(map_get_text(candidate, "state"), "active");
}

static enum rank rank_candidate(const struct value *candidate, const struct node *node)
{
    const char *address = map_get_text(candidate, "address");
    bool is_experiment = text_equal(address, node->address);
    if (!address)
        return RANK_NO_ADDRESS;
    if (map_get_bool(candidate, "default_route", false))
        return is_experiment ? RANK_ROUTED_EXPERIMENT : RANK_CONTROL;
    return is_experiment ? RANK_EXPERIMENT : RANK_SEPARATE;
}

/* The rank has priority: a port that is down must not move the job to another network. */
static int score_candidate(const struct value *candidate, const struct node *node)
{
    bool is_ipv4 = strchr(map_get_text(candidate, "address") ?: "", '.') != nullptr;
    return (int)rank_candidate(candidate, node) * 4 + is_active(candidate) * 2 + is_ipv4;
}

static char *describe_candidates(const struct value *candidates)
{
    autovalue struct value *texts = value_list();
    LIST_EACH (candidate, candidates) {
        autofree char *name = format_port_name(candidate);
        list_add(texts, value_printf("%s (%s, %s, %s)", name,
                                     map_get_text(candidate, "netdev") ?: "no device",
                                     map_get_text(candidate, "address") ?: "no address",
                                     map_get_text(candidate, "state") ?: "unknown"));
    }
    return text_join(texts, ", ");
}

static int set_no_device_error(const struct value *devices, struct error *err)
{
    const struct value *first = list_get(devices, 0);
    if (map_get_text(first, "error")) {
        error_set(err, "cannot open the RDMA device %s: %s", map_get_text(first, "name") ?: "",
                  map_get_text(first, "error"));
        return error_hint(err, "let this account read and write /dev/infiniband/uverbs*");
    }
    error_set(err, "there is no RDMA device");
    return error_hint(err, "use nodes with an RDMA card and load its driver and ib_uverbs; "
                           "`vm: {rdma: true}` gives Soft-RoCE");
}

static int set_port_state_error(const struct value *selected, struct error *err)
{
    autofree char *name = format_port_name(selected);
    const char *state = map_get_text(selected, "state") ?: "unknown";
    const char *netdev = map_get_text(selected, "netdev") ?: "DEVICE";
    if (text_equal(state, "init") || text_equal(state, "armed")) {
        error_set(err, "the RDMA port %s has a link but is not active (%s)", name, state);
        return error_hint(err, "start a subnet manager, such as opensm, on one node of the fabric");
    }
    error_set(err, "the RDMA port %s is %s", name, state);
    return error_hint(err, "run `ip link set %s up` and check its cable, or choose another port",
                      netdev);
}

[[nodiscard]] static int check_choice(const struct value *best, const struct node *node,
                                      struct error *err)
{
    const struct value *selected = list_get(best, 0);
    autofree char *described = describe_candidates(best);
    if (rank_candidate(selected, node) == RANK_CONTROL) {
        error_set(err, "RDMA would cross the control network, through %s", described);
        return error_hint(err, "use a port on the experiment network; if this is that network, "
                               "say so with the provider's `network` key");
    }
    if (!is_active(selected))
        return set_port_state_error(selected, err);
    LIST_EACH (other, best) {
        autofree char *name = format_port_name(selected), *other_name = format_port_name(other);
        if (text_equal(name, other_name) &&
            text_equal(map_get_text(selected, "netdev") ?: "", map_get_text(other, "netdev") ?: ""))
            continue;
        error_set(err, "several RDMA ports are suitable: %s", described);
        return error_hint(err, "choose one, as with `rdma_port: %s`",
                          map_get_text(selected, "netdev") ?: name);
    }
    return 0;
}

struct value *rdma_choose_port(const struct node *node, const struct value *devices,
                               const char *requested, struct error *err)
{
    autovalue struct value *candidates = list_candidates(devices);
    int best_score = -1;
    LIST_EACH (candidate, candidates) {
        if (is_requested(candidate, requested) && score_candidate(candidate, node) > best_score)
            best_score = score_candidate(candidate, node);
    }
    autovalue struct value *best = value_list();
    LIST_EACH (candidate, candidates) {
        if (is_requested(candidate, requested) && score_candidate(candidate, node) == best_score)
            list_add(best, value_ref(candidate));
    }
    if (value_get_count(candidates) == 0) {
        set_no_device_error(devices, err);
    } else if (value_get_count(best) == 0) {
        autofree char *described = describe_candidates(candidates);
        error_set(err, "there is no RDMA port '%s'", requested ?: "");
        error_hint(err, "the ports are %s", described);
    } else if (check_choice(best, node, err) == 0) {
        return value_copy(list_get(best, 0));
    }
    return nullptr;
}

int rdma_check_memlock(int64_t limit, int64_t needed, struct error *err)
{
    if (needed <= limit)
        return 0;
    error_set(err,
              "the memlock limit (ulimit -l) is %" PRId64 " KiB, and the job locks %" PRId64 " KiB",
              limit >> 10, (needed + 1023) >> 10);
    return error_hint(err,
                      "put `* - memlock unlimited` in /etc/security/limits.conf, with UsePAM in "
                      "sshd_config or LimitMEMLOCK=infinity in the unit of sshd or slurmd, and "
                      "deploy again; with root, e2c lifts the limit itself (`sudo: true`)");
}
