#include "e2c/base/metrics.h"

#include "e2c/base/text.h"
#include "e2c/base/units.h"

const char *const module_names[] = {"cpu",     "process",     "memory",     "numa",
                                    "network", "disk",        "infiniband", "lustre",
                                    "power",   "temperature", "gpu",        nullptr};

#define DESCRIBE(id, module, name, unit, label) {MODULE_##module, name, unit, label},
const struct metric_description metric_descriptions[METRIC_COUNT] = {METRICS(DESCRIBE)};

/* Remora's memory module covers the processes too. */
static const struct {
    const char *name;
    unsigned modules;
} remora_names[] = {
    {"memory", MODULE_BIT(MODULE_MEMORY) | MODULE_BIT(MODULE_PROCESS)},
    {"eth", MODULE_BIT(MODULE_NETWORK)},
    {"ib", MODULE_BIT(MODULE_INFINIBAND)},
    {"opa", MODULE_BIT(MODULE_INFINIBAND)},
    {"lnet", MODULE_BIT(MODULE_LUSTRE)},
    {"nv_power", MODULE_BIT(MODULE_POWER)},
    {"nv_temperature", MODULE_BIT(MODULE_TEMPERATURE)},
};

static const char *const remora_only[] = {"dvs", "impi", "impi_mpip", "mv2", "ompi_mpip", nullptr};

static unsigned find_modules(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(remora_names); i++) {
        if (text_equal(name, remora_names[i].name))
            return remora_names[i].modules;
    }
    for (enum module module = 0; module < MODULE_COUNT; module++) {
        if (text_equal(name, module_names[module]))
            return MODULE_BIT(module);
    }
    return 0;
}

static int reject_module(const char *name, struct error *err)
{
    error_set(err, "unknown module '%.60s'", name);
    const char *closest = text_find_closest(name, module_names);
    if (closest)
        return error_hint(err, "did you mean '%s'?", closest);
    autovalue struct value *all = modules_to_names(ALL_MODULES);
    autofree char *names = text_join(all, ", ");
    return error_hint(err, "the modules are %s", names);
}

int modules_parse(const struct value *names, unsigned *modules, struct value *unsupported,
                  struct error *err)
{
    unsigned selected = 0;
    size_t dropped = 0;
    LIST_EACH (each, names) {
        autofree char *word = text_to_lower(value_get_text(each) ?: "");
        const char *name = word + (*word == '-');
        dropped += *word == '-';
        if (!find_modules(name) && !text_is_one_of(name, remora_only))
            return reject_module(name, err);
        if (!find_modules(name) && *word != '-')
            list_add(unsupported, value_string(name));
        selected |= find_modules(name);
    }
    if (dropped > 0 && dropped < value_get_count(names))
        return error_set(err, "name either the modules to use or those to drop, not both");
    *modules = dropped > 0 ? *modules & ~selected : selected;
    return *modules ? 0 : error_set(err, "no module is left to sample");
}

struct value *modules_to_names(unsigned modules)
{
    struct value *names = value_list();
    for (enum module module = 0; module < MODULE_COUNT; module++) {
        if (modules & MODULE_BIT(module))
            list_add(names, value_string(module_names[module]));
    }
    return names;
}

int parse_period(const char *text, double *seconds, struct error *err)
{
    char *end = nullptr;
    double period = strtod(text, &end);
    if (end == text || *end) {
        uint64_t microseconds = 0;
        if (parse_delay(text, &microseconds, err) < 0) {
            error_set(err, "'%.60s' is not a period", text);
            return error_hint(err, "give seconds, as in 0.5, or a unit, as in 500ms");
        }
        period = (double)microseconds / 1e6;
    }
    if (!(period >= 0.1 && period <= 86400))
        return error_set(err, "period '%.60s' is outside the range 0.1 s to one day", text);
    *seconds = period;
    return 0;
}

char *format_memory(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < ARRAY_LEN(units); unit++)
        bytes /= 1024;
    return xasprintf("%.*f %s", unit > 0 && bytes < 100, bytes, units[unit]);
}
