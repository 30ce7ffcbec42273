#include "testbeds.h"

#include "e2c/base/units.h"
#include "e2c/provider/provider.h"

static void check_margin(const struct testbed *testbed, struct diagnostics *diagnostics)
{
    if (testbed->walltime_s == 0 || testbed->finalize_margin_s < (double)testbed->walltime_s)
        return;
    autofree char *margin = format_seconds(testbed->finalize_margin_s);
    autofree char *walltime = format_seconds((double)testbed->walltime_s);
    diagnose(diagnostics, SEVERITY_ERROR, map_get(testbed->settings, "walltime")->location,
             "a finalize_margin of %s leaves nothing of the walltime of %s", margin, walltime);
    diagnose_hint(diagnostics, "two numbers are hours and minutes: five minutes are 5min or 0:05");
}

/* Nodes that e2c creates on this machine are on an isolated network. */
static bool is_isolated(const struct testbed *testbed)
{
    const struct provider *provider = provider_find(testbed->name);
    return provider && provider->is_disposable;
}

static bool contains_any_node(const struct service *service, const struct index_set *nodes)
{
    for (size_t k = 0; k < service->quantity; k++) {
        if (!nodes || index_set_has(nodes, service->first_node + k))
            return true;
    }
    return false;
}

/* NULL means every node. */
static void check_link(const struct scenario *scenario, const struct index_set *src,
                       const struct index_set *dst, struct source_location location,
                       struct diagnostics *diagnostics)
{
    const struct service *end = scenario->services + scenario->service_count;
    for (const struct service *from = scenario->services; from < end; from++) {
        for (const struct service *to = scenario->services; to < end; to++) {
            if (from->testbed == to->testbed ||
                !(is_isolated(from->testbed) || is_isolated(to->testbed)) ||
                !contains_any_node(from, src) || !contains_any_node(to, dst))
                continue;
            diagnose(diagnostics, SEVERITY_ERROR, location,
                     "there is no link to shape between nodes on %s and nodes on %s",
                     from->testbed->name, to->testbed->name);
            diagnose_hint(diagnostics, "local and vm nodes reach only their own kind; %s",
                          src ? "put both ends on one testbed" : "give rules, not defaults");
            return;
        }
    }
}

void testbeds_check(const struct plan *plan, struct diagnostics *diagnostics)
{
    const struct scenario *scenario = plan->scenario;
    for (size_t i = 0; i < scenario->testbed_count; i++)
        check_margin(&scenario->testbeds[i], diagnostics);
    if (scenario->testbed_count < 2)
        return;
    if (scenario->network_defaults.set_fields)
        check_link(scenario, nullptr, nullptr, scenario->network_defaults_location, diagnostics);
    for (size_t i = 0; i < plan->link_count + plan->event_count; i++) {
        const struct link_rule *link =
            i < plan->link_count ? &plan->links[i] : &plan->events[i - plan->link_count].link;
        check_link(scenario, &link->src, &link->dst, link->rule->location, diagnostics);
    }
}
