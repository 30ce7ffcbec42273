#include "e2c/provider/limits.h"

#include "e2c/base/text.h"
#include "e2c/base/units.h"
#include "e2c/provider/provider.h"
#include "e2c/scenario/fields.h"
#include "e2c/validity/validity.h"

#include <string.h>

constexpr double MIN_CPUS = 0.01; /* the kernel's minimum quota */
constexpr int MAX_CPUS = 4096;
constexpr int MIN_MEMORY_BYTES = 16 << 20; /* the agent, a worker and a shell need most of that */

const char *const limit_keys[] = {[LIMIT_CPUS] = "cpus", [LIMIT_MEMORY] = "memory"};

[[nodiscard]] static bool parse_cpus(const struct value *value, double *cores)
{
    const char *text = scalar_get_text(value);
    bool is_millicores = text && text_ends_with(text, "m");
    autofree char *digits = is_millicores ? xstrndup(text, strlen(text) - 1) : nullptr;
    autovalue struct value *number = digits ? value_string(digits) : value_ref(value);
    if (!scalar_parse_number(number, cores))
        return false;
    *cores /= is_millicores ? 1000 : 1;
    return *cores >= MIN_CPUS && *cores <= MAX_CPUS;
}

[[nodiscard]] static bool parse_memory(const struct value *value, double *amount)
{
    autoerror struct error ignored = {0};
    const char *text = scalar_get_text(value);
    uint64_t bytes = 0;
    if (!text || parse_size(text, &bytes, &ignored) < 0)
        return false;
    *amount = (double)bytes;
    return bytes >= MIN_MEMORY_BYTES;
}

int limit_parse(enum limit_kind kind, const struct value *value, double *amount, struct error *err)
{
    if (kind == LIMIT_CPUS ? parse_cpus(value, amount) : parse_memory(value, amount))
        return 0;
    autofree char *text = value_to_text(value);
    error_at(err, value->location, "'%.60s' is not a valid %s limit", text, limit_keys[kind]);
    if (kind == LIMIT_CPUS)
        return error_hint(err, "give a number of cores from %g to %d, such as 2, 0.5 or 500m",
                          MIN_CPUS, MAX_CPUS);
    return error_hint(err, "give a size of at least %dM with its unit, such as 256M or 1Gi",
                      MIN_MEMORY_BYTES >> 20);
}

enum limit_status { LIMIT_OK, LIMIT_INVALID, LIMIT_UNENFORCEABLE };

/* Sets `err` unless it returns LIMIT_OK. */
static enum limit_status evaluate_limit(const struct lease_request *request,
                                        const struct service *service, enum limit_kind kind,
                                        struct error *err)
{
    const struct provider *provider = provider_find(request->testbed->name);
    const struct value *value = field_get(service->metadata, limit_keys[kind]);
    double amount = 0;
    if (!value)
        return LIMIT_OK;
    if (limit_parse(kind, value, &amount, err) < 0)
        return LIMIT_INVALID;
    if (!provider || !provider->check_limit) {
        error_set(err, "e2c does not limit nodes on %s", request->testbed->name);
        error_hint(err, "remove '%s', or add --allow resource_limit to run without it",
                   limit_keys[kind]);
    } else if (provider->check_limit(request, kind, amount, err) == 0) {
        return LIMIT_OK;
    }
    error_wrap(err, "the %s limit cannot be enforced", limit_keys[kind]);
    error_locate(err, value->location);
    return LIMIT_UNENFORCEABLE;
}

/* Adds problems to `diagnostics`, or reports them as violations if it is NULL. */
static void check_all_limits(const struct lease_request *request,
                             plugin_key_predicate *is_plugin_key, struct diagnostics *diagnostics)
{
    for (size_t i = 0; i < request->count; i++) {
        const struct service *service = request->services[i];
        if (i > 0 && service == request->services[i - 1])
            continue;
        for (enum limit_kind kind = 0; kind < LIMIT_KIND_COUNT; kind++) {
            autoerror struct error err = {0};
            enum limit_status status = evaluate_limit(request, service, kind, &err);
            /* In a file written for local nodes, a valid value is a limit even if a plugin also
             * reads it. */
            bool is_certain =
                status == LIMIT_UNENFORCEABLE && text_equal(service->written_testbed, "local");
            if (status == LIMIT_OK ||
                (!is_certain &&
                 is_plugin_key(request->scenario->directory, service->name, limit_keys[kind])))
                continue;
            if (diagnostics) {
                diagnose(diagnostics, status == LIMIT_INVALID ? SEVERITY_ERROR : SEVERITY_WARNING,
                         err.location, "%s", err.message);
                diagnose_hint(diagnostics, "%s", err.hint ?: "");
            } else {
                violation_report(CHECK_RESOURCE_LIMIT, err.location, "%s", err.message);
            }
        }
    }
}

void limits_check(const struct lease_request *request, plugin_key_predicate *is_plugin_key,
                  struct diagnostics *diagnostics)
{
    check_all_limits(request, is_plugin_key, diagnostics);
}

void limits_report_violations(const struct lease_request *request,
                              plugin_key_predicate *is_plugin_key)
{
    check_all_limits(request, is_plugin_key, nullptr);
}
