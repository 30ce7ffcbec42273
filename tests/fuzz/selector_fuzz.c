/* Any text as a selector: what it picks is in range and has no repeats, and it can be explained. */
#include "../unit/sample_plan.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_distinct(const struct index_set *set, size_t bound)
{
    uint64_t seen = 0;
    for (size_t i = 0; i < set->count; i++) {
        if (set->items[i] >= bound || seen >> set->items[i] & 1)
            abort();
        seen |= UINT64_C(1) << set->items[i];
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct sample sample;
    if (!sample.plan)
        sample_open(&sample);
    autofree char *selector = xstrndup((const char *)data, size);
    autoerror struct error err = {0};
    autodiagnostics struct diagnostics found = {0};
    autoset struct index_set nodes = {0};
    autoset struct index_set roles = {0};
    if (plan_select_nodes(sample.plan, selector, &nodes, &err) < 0 && !err.message)
        abort();
    (void)plan_select_roles(sample.plan, selector, &roles, &err);
    check_distinct(&nodes, sample.plan->node_count);
    check_distinct(&roles, sample.plan->role_count);

    autovalue struct value *selves = plan_create_self_records(sample.plan, selector, &nodes);
    if (value_get_count(selves) != nodes.count)
        abort();
    plan_check_selector(sample.plan, selector, (struct source_location){0}, &found);
    if (nodes.count == 0)
        plan_report_no_match(sample.plan, selector, (struct source_location){0}, &err);
    return 0;
}
