#include "cloudlab.h"

#include "../request.h"

#include "e2c/base/text.h"
#include "e2c/scenario/fields.h"

#include <string.h>

enum { HOUR = 3600, DEFAULT_MAX_WALLTIME_S = 16 * HOUR };

char *cloudlab_get_attached_name(const struct lease_request *request)
{
    const char *name = request_get_text(request, "experiment");
    if (!name || strchr(name, ','))
        return xstrdup(name);
    return xasprintf("%s,%s", request_get_text(request, "project") ?: "", name);
}

static const char *get_hardware_type(const struct lease_request *request, size_t index)
{
    return scalar_get_text(field_get(request->services[index]->metadata, "hardware"))
               ?: request_get_text(request, "hardware");
}

/* The portal accepts only strings, with Python's spelling of booleans. */
static struct value *build_bindings(const struct lease_request *request)
{
    struct value *bindings = value_map();
    if (!request_get_text(request, "profile")) {
        map_set(bindings, "nodeCount", value_printf("%zu", request->count));
        map_set(bindings, "phystype",
                value_string(request->count ? get_hardware_type(request, 0) : nullptr));
        map_set(bindings, "osImage", value_string(request_get_text(request, "image")));
    }
    MAP_EACH (pair, request_get_setting(request, "bindings")) {
        const char *text = scalar_get_text(pair->value);
        if (value_is(pair->value, VALUE_BOOL))
            text = value_as_bool(pair->value, false) ? "True" : "False";
        map_set(bindings, scalar_get_text(pair->key) ?: "", value_string(text));
    }
    return bindings;
}

struct value *cloudlab_build_request_body(const struct lease_request *request, const char *name)
{
    const char *project = request_get_text(request, "project");
    const char *profile = request_get_text(request, "profile") ?: "PortalProfiles,small-lan";
    const char *comma = strchr(profile, ',');
    uint64_t seconds = request->testbed->walltime_s ?: HOUR;
    return MAP({"name", value_string(name)}, {"project", value_string(project)},
               {"group", value_string(request_get_text(request, "group"))},
               {"profile_name", value_string(comma ? comma + 1 : profile)},
               {"profile_project",
                comma ? value_bytes(profile, (size_t)(comma - profile)) : value_string(project)},
               {"duration", value_int((int64_t)((seconds + HOUR - 1) / HOUR))},
               {"bindings", build_bindings(request)});
}

static void check_experiment_settings(const struct lease_request *request,
                                      struct diagnostics *diagnostics)
{
    struct source_location location = request->testbed->location;
    const struct value *bindings = request_get_setting(request, "bindings");
    if (bindings && field_expect(bindings, VALUE_MAP, "'bindings'", diagnostics)) {
        MAP_EACH (pair, bindings) {
            if (!scalar_get_text(pair->value))
                field_reject(pair->value, "a binding", "text, a number or a boolean", diagnostics);
        }
    }
    bool has_profile = request_get_text(request, "profile") != nullptr;
    if (has_profile &&
        (request_get_text(request, "hardware") || request_get_text(request, "image"))) {
        diagnose(diagnostics, SEVERITY_ERROR, location,
                 "`hardware` and `image` do not go with `profile`");
        diagnose_hint(diagnostics, "give the profile's own parameters under `bindings`");
    }
    for (size_t i = 1; !has_profile && i < request->count; i++) {
        if (text_equal(get_hardware_type(request, i) ?: "", get_hardware_type(request, 0) ?: ""))
            continue;
        diagnose(diagnostics, SEVERITY_ERROR, request->services[i]->location,
                 "the small-lan profile gives all nodes one hardware type");
        diagnose_hint(diagnostics, "mixed types need a `profile` of your own");
        break;
    }
    if (request->testbed->walltime_s > DEFAULT_MAX_WALLTIME_S) {
        diagnose(diagnostics, SEVERITY_WARNING, location,
                 "CloudLab usually grants at most 16 hours");
        diagnose_hint(diagnostics, "ask for less, and then use `e2c extend`");
    }
}

void cloudlab_check(const struct lease_request *request, struct diagnostics *diagnostics)
{
    static const struct setting_spec specs[] = {
        {"project", SETTING_TEXT},    {"group", SETTING_TEXT},        {"profile", SETTING_TEXT},
        {"bindings", SETTING_OTHER},  {"hardware", SETTING_TEXT},     {"image", SETTING_TEXT},
        {"experiment", SETTING_TEXT}, {"manifest", SETTING_FILE},     {"token_file", SETTING_FILE},
        {"user", SETTING_TEXT},       {"ssh_config", SETTING_FILE},   {"link", SETTING_TEXT},
        {"become", SETTING_FLAG},     {"max_wait", SETTING_DURATION}, {nullptr},
    };
    request_check(request, specs, diagnostics);
    struct source_location location = request->testbed->location;
    const char *experiment = request_get_text(request, "experiment");
    const char *manifest = request_get_text(request, "manifest");
    if (experiment && manifest)
        diagnose(diagnostics, SEVERITY_ERROR, location,
                 "give `experiment` or `manifest`, not both");
    if (!manifest && !request_get_text(request, "project") &&
        !(experiment && strchr(experiment, ','))) {
        diagnose(diagnostics, SEVERITY_ERROR, location, "cloudlab needs a `project`");
        diagnose_hint(diagnostics, "under `environment`, write: cloudlab: {project: NAME}");
    }
    if (!experiment && !manifest)
        check_experiment_settings(request, diagnostics);
    if (request->scenario->testbed_count > 1)
        diagnose(diagnostics, SEVERITY_WARNING, location,
                 "CloudLab's experiment addresses are private: other testbeds cannot reach them");
}
