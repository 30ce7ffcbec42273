/* The `monitoring` section, and what E2Clab writes there. */
#include "monitoring.h"

#include "e2c/base/metrics.h"
#include "e2c/base/text.h"
#include "e2c/scenario/fields.h"

#include <strings.h>

static const char *const keys[] = {"period",     "modules", "type",    "provider",
                                   "cluster",    "servers", "network", "ipv",
                                   "agent_conf", "options", nullptr};
static const char *const *const e2clab_only_keys = keys + 3;

static const struct service *find_monitored_service(const struct scenario *scenario)
{
    for (size_t i = 0; i < scenario->service_count; i++) {
        LIST_EACH (role, scenario->services[i].roles) {
            if (strcasecmp(value_get_text(role) ?: "", "monitoring") == 0)
                return &scenario->services[i];
        }
    }
    return nullptr;
}

static double read_period(const struct value *input_value, struct diagnostics *diagnostics)
{
    double seconds = 1;
    autoerror struct error err = {0};
    if (input_value && !scalar_get_text(input_value)) {
        field_reject(input_value, "'period'", "a number of seconds", diagnostics);
    } else if (input_value && parse_period(scalar_get_text(input_value), &seconds, &err) < 0) {
        error_locate(&err, input_value->location);
        diagnose_error(diagnostics, &err);
    }
    return seconds;
}

static unsigned read_modules(const struct value *input_value, struct diagnostics *diagnostics)
{
    unsigned modules = ALL_MODULES;
    if (!input_value || !field_expect(input_value, VALUE_LIST, "'modules'", diagnostics))
        return modules;
    LIST_EACH (name, input_value) {
        if (!value_get_text(name)) {
            field_reject(name, "a module", "a name", diagnostics);
            return modules;
        }
    }
    autoerror struct error err = {0};
    autovalue struct value *unsupported = value_list();
    if (modules_parse(input_value, &modules, unsupported, &err) < 0) {
        error_locate(&err, input_value->location);
        diagnose_error(diagnostics, &err);
        return ALL_MODULES;
    }
    LIST_EACH (name, unsupported)
        diagnose(diagnostics, SEVERITY_WARNING, input_value->location,
                 "e2c lacks Remora's module '%s'", value_get_text(name));
    return modules;
}

static void diagnose_type(const struct value *input_value, struct diagnostics *diagnostics)
{
    const char *type = scalar_get_text(input_value);
    if (text_equal(type, "dstat"))
        diagnose(diagnostics, SEVERITY_NOTE, input_value->location,
                 "e2c's own sampler replaces dstat: see monitoring-data/ and report.html");
    else if (text_equal(type, "tig") || text_equal(type, "tpg"))
        diagnose(diagnostics, SEVERITY_NOTE, input_value->location,
                 "e2c's own sampler replaces %s, with no extra node, database or Grafana: see "
                 "monitoring-data/ and report.html",
                 type);
    else
        field_reject(input_value, "'type'", "dstat, tig or tpg", diagnostics);
}

static void diagnose_e2clab_keys(const struct value *section, struct diagnostics *diagnostics)
{
    if (field_get(section, "type"))
        diagnose_type(field_get(section, "type"), diagnostics);
    autovalue struct value *unused = value_list();
    for (const char *const *key = e2clab_only_keys; *key; key++)
        list_add(unused, map_get(section, *key) ? value_printf("'%s'", *key) : nullptr);
    autofree char *names = text_join(unused, ", ");
    if (*names)
        diagnose(diagnostics, SEVERITY_NOTE, section->location, "e2c's sampler ignores %s", names);
}

void monitoring_read(struct scenario *scenario, const struct pair *entry,
                     struct diagnostics *diagnostics)
{
    const struct service *monitored_service = find_monitored_service(scenario);
    const struct value *section = entry ? entry->value : nullptr;
    bool is_on = entry || monitored_service;
    if (value_is(section, VALUE_MAP)) {
        fields_check(section, keys, "'monitoring'", SEVERITY_ERROR, diagnostics);
        diagnose_e2clab_keys(section, diagnostics);
    } else if (section && section->type != VALUE_NULL && !scalar_parse_boolean(section, &is_on)) {
        field_reject(section, "'monitoring'", "true, false or a map such as {period: 1}",
                     diagnostics);
    }
    if (!is_on)
        return;
    if (monitored_service)
        diagnose(diagnostics, SEVERITY_NOTE, monitored_service->location,
                 "the nodes of services with the role 'monitoring' are monitored, and no others");
    map_set(scenario->sections, "monitoring",
            MAP({"period_s", value_float(read_period(field_get(section, "period"), diagnostics))},
                {"modules", value_int(read_modules(field_get(section, "modules"), diagnostics))},
                {"by_role", value_bool(monitored_service != nullptr)}));
}
