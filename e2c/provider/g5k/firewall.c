/* `firewall_rules`: opens ports on the nodes' IPv6 addresses to the Internet until the job ends. */
#include "g5k.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/cluster/cluster.h"
#include "e2c/loop/loop.h"
#include "e2c/scenario/fields.h"

#include <string.h>

static const struct value *get_rules(const struct lease_request *request)
{
    return field_get(request->testbed->settings, "firewall_rules");
}

static bool service_has_name(const struct service *service, const char *name)
{
    return strcasecmp(service->name, name) == 0 || strcasecmp(service->layer, name) == 0 ||
           list_has_text(service->roles, name);
}

static bool rule_matches_service(const struct value *rule, const struct service *service)
{
    autovalue struct value *names = g5k_to_string_list(field_get(rule, "services"));
    LIST_EACH (name, names)
        if (service_has_name(service, value_get_text(name)))
            return true;
    return false;
}

/* Returns the ports of `rule`, or NULL if there are none or one is invalid. */
static struct value *get_rule_ports(const struct value *rule)
{
    autovalue struct value *words = g5k_to_string_list(field_get(rule, "ports"));
    autovalue struct value *ports = value_list();
    LIST_EACH (word, words) {
        int64_t port = 0;
        if (!scalar_parse_integer(word, &port) || port < 1 || port > 65535)
            return nullptr;
        list_add(ports, value_int(port));
    }
    return value_get_count(ports) > 0 ? STEAL(ports) : nullptr;
}

static void check_rule(const struct lease_request *request, const struct value *rule,
                       struct diagnostics *diagnostics)
{
    static const char *const keys[] = {"services", "ports", nullptr};
    fields_check(rule, keys, "a firewall rule", SEVERITY_ERROR, diagnostics);
    autovalue struct value *ports = get_rule_ports(rule);
    autovalue struct value *names = g5k_to_string_list(field_get(rule, "services"));
    if (!ports || value_get_count(names) == 0)
        diagnose(diagnostics, SEVERITY_ERROR, rule->location,
                 "a firewall rule needs 'services', and 'ports' from 1 to 65535");
    LIST_EACH (name, names) {
        bool is_known = false;
        for (size_t i = 0; i < request->count; i++)
            is_known = is_known || service_has_name(request->services[i], value_get_text(name));
        if (!is_known)
            diagnose(diagnostics, SEVERITY_WARNING, rule->location,
                     "no service, layer or role on g5k is named '%s', so nothing is opened for it",
                     value_get_text(name));
    }
}

void g5k_firewall_check(const struct lease_request *request, struct diagnostics *diagnostics)
{
    const struct value *rules = get_rules(request);
    if (!rules || !field_expect(rules, VALUE_LIST, "'firewall_rules'", diagnostics))
        return;
    LIST_EACH (rule, rules)
        if (field_expect(rule, VALUE_MAP, "a firewall rule", diagnostics))
            check_rule(request, rule, diagnostics);
}

/* A node has no IPv6 address until it requests one. */
[[nodiscard]] static int enable_ipv6(size_t index, void *context, struct error *err)
{
    const struct g5k *g5k = context;
    const struct node *node = g5k->lease->nodes[index];
    bool is_covered = false;
    LIST_EACH (rule, get_rules(g5k->request))
        is_covered = is_covered || rule_matches_service(rule, g5k->request->services[index]);
    if (!is_covered || node->address6)
        return 0;
    const char *argv[] = {"dhclient", "-6", node->device, nullptr};
    if (g5k_run(node, value_strings(argv), nullptr, err) < 0)
        return error_wrap(err, "%s needs an IPv6 address", node->name);
    return 0;
}

static struct value *list_job_openings(const struct g5k *g5k, size_t job)
{
    struct value *openings = value_list();
    LIST_EACH (rule, get_rules(g5k->request)) {
        autovalue struct value *addresses = value_list();
        for (size_t i = 0; i < g5k->request->count; i++) {
            const struct g5k_placement *placement = &g5k_get_state(g5k)->placements[i];
            const char *host = placement->host;
            int length = (int)strcspn(host, ".");
            if (placement->job_index == (int64_t)job &&
                rule_matches_service(rule, g5k->request->services[i]))
                list_add(addresses, value_printf("%.*s-ipv6%s", length, host, host + length));
        }
        if (value_get_count(addresses) > 0)
            list_add(openings, MAP({"addr", STEAL(addresses)}, {"port", get_rule_ports(rule)},
                                   {"proto", value_string("tcp+udp")}));
    }
    return openings;
}

int g5k_firewall_open(const struct g5k *g5k, struct error *err)
{
    if (parallel(g5k->lease->node_count, enable_ipv6, (void *)g5k, err) < 0)
        return -1;
    for (size_t i = 0; i < g5k_get_state(g5k)->job_count; i++) {
        struct g5k_job *job = &g5k_get_state(g5k)->jobs[i];
        autovalue struct value *openings = list_job_openings(g5k, i);
        if (value_get_count(openings) == 0 || job->is_firewall_open)
            continue;
        autofree char *path = g5k_job_get_path(job);
        autovalue struct value *reply =
            g5k_call(g5k->api, G5K_POST(openings), err, "%s/firewall", path);
        if (!reply)
            return -1;
        job->is_firewall_open = true;
        LIST_EACH (opening, openings) {
            autofree char *ports = value_to_text(map_get(opening, "port"));
            autofree char *names = text_fold_names(map_get(opening, "addr"));
            event_info("g5k: ports %s of %s are open to the Internet", ports, names);
        }
    }
    return 0;
}
