/* The controller's side of the `local` provider. */
#include "local.h"
#include "../request.h"

#include "../providers.h"
#include "e2c/base/files.h"
#include "e2c/scenario/fields.h"

constexpr int BRIDGE_PORTS = 1023;
constexpr int DEFAULT_NEIGHBOUR_LIMIT = 1024;

static void check_bridge(const struct lease_request *request, struct source_location location,
                         struct diagnostics *diagnostics)
{
    long limit = sysctl_read("net/ipv4/neigh/default/gc_thresh3");
    size_t neighbours = limit > 0 ? (size_t)limit : DEFAULT_NEIGHBOUR_LIMIT;
    size_t pairs = request->count * (request->count - 1);
    if (request->count > BRIDGE_PORTS) {
        diagnose(diagnostics, SEVERITY_ERROR, location, "a bridge takes %d nodes, not %zu",
                 BRIDGE_PORTS, request->count);
        diagnose_hint(diagnostics, "leave out broadcast, which puts the nodes on a routed hub");
    } else if (pairs > neighbours) {
        diagnose(diagnostics, SEVERITY_WARNING, location,
                 "%zu nodes on a bridge may learn %zu neighbours, and the kernel drops packets "
                 "beyond %zu",
                 request->count, pairs, neighbours);
        diagnose_hint(diagnostics,
                      "leave out broadcast, or raise net.ipv4.neigh.default.gc_thresh3");
    }
}

static void check_request(const struct lease_request *request, struct diagnostics *diagnostics)
{
    static const char *const keys[] = {"internet", "broadcast", nullptr};
    const struct value *settings = request->testbed->settings;
    bool has_internet = false;
    bool has_broadcast = false;
    supervised_check(request, keys, diagnostics);
    field_read_boolean(settings, "internet", &has_internet, diagnostics);
    field_read_boolean(settings, "broadcast", &has_broadcast, diagnostics);
    autofree char *slirp = has_internet ? path_find_program("slirp4netns") : nullptr;
    if (has_internet && !slirp) {
        diagnose(diagnostics, SEVERITY_ERROR, map_get(settings, "internet")->location,
                 "internet: true needs the program slirp4netns");
        diagnose_hint(diagnostics, "install the package slirp4netns");
    }
    if (has_broadcast)
        check_bridge(request, map_get(settings, "broadcast")->location, diagnostics);
}

[[nodiscard]] static int acquire_lease(struct lease *lease, const struct lease_request *request,
                                       struct error *err)
{
    struct value *settings = value_map();
    if (request_get_flag(request, "broadcast", false))
        map_set(settings, "broadcast", value_string("yes"));
    if (request_get_flag(request, "internet", false)) {
        autofree char *slirp = path_find_program("slirp4netns");
        map_set(settings, "internet", value_string(slirp));
    }
    caps_describe(request, settings);
    if (!path_exists("/proc/sys/net/ipv6"))
        map_set(settings, "no_ipv6", value_string("yes"));
    return supervised_acquire(lease, request, settings, err);
}

static const struct restricted_setting restricted_settings[] = {
    {"internet", "let its nodes reach your network and the Internet", .can_be_disabled = true},
    {nullptr},
};

const struct provider local_provider = {
    .name = "local",
    .is_disposable = true,
    .supervisor_ops = &local_supervisor_ops,
    .state_schema = &supervised_state_schema,
    .restricted_settings = restricted_settings,
    .check = check_request,
    .check_limit = caps_check_limit,
    .acquire = acquire_lease,
    .is_alive = supervised_is_alive,
    .release = supervised_release,
    .doctor = local_report_prerequisites,
};
