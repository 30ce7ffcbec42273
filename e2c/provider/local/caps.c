/* Passes a service's `cpus` and `memory` limits from the scenario to the supervisor's settings. */
#include "e2c/base/text.h"
#include "e2c/scenario/fields.h"
#include "local.h"

#include <inttypes.h>
#include <math.h>

static const char *const controllers[] = {[LIMIT_CPUS] = "cpu", [LIMIT_MEMORY] = "memory"};

int caps_check_limit(const struct lease_request *, enum limit_kind kind, double, struct error *err)
{
    return cgroups_check(controllers[kind], err);
}

/* Returns 0 if there is no limit. limits_check() has already reported an invalid or unenforceable
 * one. */
static double get_enforceable_limit(const struct service *service, enum limit_kind kind)
{
    autoerror struct error ignored = {0};
    const struct value *value = field_get(service->metadata, limit_keys[kind]);
    double amount = 0;
    if (!value || limit_parse(kind, value, &amount, &ignored) < 0 ||
        cgroups_check(controllers[kind], &ignored) < 0)
        return 0;
    return amount;
}

static struct node_limits get_enforceable_limits(const struct service *service)
{
    return (struct node_limits){
        (uint64_t)llround(get_enforceable_limit(service, LIMIT_CPUS) * CAP_PERIOD_US),
        (uint64_t)get_enforceable_limit(service, LIMIT_MEMORY)};
}

/* A setting "cap-INDEX" applies from that node up to the next such setting. */
void caps_describe(const struct lease_request *request, struct value *settings)
{
    struct node_limits last = {0};
    for (size_t i = 0; i < request->count; i++) {
        struct node_limits limits = i == 0 || request->services[i] != request->services[i - 1]
                                        ? get_enforceable_limits(request->services[i])
                                        : last;
        if (limits.cpu_us == last.cpu_us && limits.memory_bytes == last.memory_bytes)
            continue;
        autofree char *key = xasprintf("cap-%zu", request->indexes[i]);
        map_set(settings, key,
                value_printf("%" PRIu64 ",%" PRIu64, limits.cpu_us, limits.memory_bytes));
        last = limits;
    }
}

struct node_limits caps_get_node_limits(const struct value *settings, size_t index)
{
    struct node_limits limits = {0};
    MAP_EACH (setting, settings) {
        const char *key = value_get_text(setting->key);
        if (!text_starts_with(key, "cap-") || strtoul(key + 4, nullptr, 10) > index)
            continue;
        char *comma = nullptr;
        limits.cpu_us = strtoull(value_get_text(setting->value), &comma, 10);
        limits.memory_bytes = strtoull(comma + 1, nullptr, 10);
    }
    return limits;
}
