#include "settings_check.h"

#include "e2c/base/text.h"
#include "e2c/plugin/plugins.h"
#include "e2c/scenario/fields.h"
#include "e2c/scenario/settings.h"

#include <string.h>

static void check_variable(const struct experiment *experiment, const char *setting,
                           const char *name, struct diagnostics *diagnostics)
{
    static const char *const builtin_names[] = {
        "scenario_dir", "artifacts_dir", "working_dir", "app_conf", "current_repeat", "hostvars",
        "vars",         "groups",        "_self",       "item",     "omit",           nullptr};
    if (text_is_one_of(name, builtin_names) || text_starts_with(name, "inventory_hostname")) {
        diagnose(diagnostics, SEVERITY_ERROR, setting_get_location(setting),
                 "e2c itself defines '%s'", name);
        return;
    }
    autovalue struct value *direct_variables =
        workflow_list_referenced_variables(experiment->workflow, false);
    if (map_get(direct_variables, name) || text_ends_with(setting, "?"))
        return;
    autovalue struct value *all_variables =
        workflow_list_referenced_variables(experiment->workflow, true);
    if (!all_variables || map_get(all_variables, name))
        return;
    diagnose(diagnostics, SEVERITY_ERROR, setting_get_location(setting),
             "nothing in the workflow uses the variable '%s'", name);
    autofree const char **variable_names =
        xcalloc(value_get_count(direct_variables) + 1, sizeof *variable_names);
    for (size_t i = 0; i < value_get_count(direct_variables); i++)
        variable_names[i] = value_get_text(direct_variables->map.pairs[i].key);
    if (!diagnose_misspelling(diagnostics, name, variable_names))
        diagnose_hint(diagnostics,
                      "a key of a file needs its path, as in networks.1.%s or "
                      "layers.LAYER.SERVICE.%s; '%s?' sets the variable regardless",
                      name, name, name);
}

static void check_service_key(const struct experiment *experiment, const struct value *added,
                              struct diagnostics *diagnostics)
{
    static const char *const hardware_keys[] = {"hardware", "cpus", "memory", nullptr};
    const char *key = map_get_text(added, "key");
    const char *service = scalar_get_text(map_get(added, "owner"));
    if (text_is_one_of(key, service_keys) || text_is_one_of(key, hardware_keys) ||
        plugin_reads_key(experiment->scenario->directory, service, key))
        return;
    diagnose(diagnostics, SEVERITY_ERROR, setting_get_location(map_get_text(added, "setting")),
             "neither e2c nor the plugin '%s' reads a key '%s'", service ?: "", key);
    if (!diagnose_misspelling(diagnostics, key, service_keys))
        diagnose_hint(diagnostics, "`e2c services show %s` lists its keys", service ?: "NAME");
}

/* The readers of most maps reject unknown keys. These maps accept any key. */
static void check_new_key(const struct experiment *experiment, const struct value *added,
                          struct diagnostics *diagnostics)
{
    const struct value *key_path = map_get(added, "trail");
    const char *setting = map_get_text(added, "setting"), *key = map_get_text(added, "key");
    const char *stem = value_get_text(list_get(key_path, 0));
    size_t level = value_get_count(key_path);
    const char *parent = value_get_text(list_get(key_path, level - 1));
    bool is_layers = text_equal(stem, "layers_services");
    if (text_equal(stem, "workflow") && text_equal(parent, "vars")) {
        check_variable(experiment, setting, key, diagnostics);
    } else if (text_equal(stem, "workflow_env") && level == 2) {
        autofree char *name = xasprintf("env_%s", key);
        check_variable(experiment, setting, name, diagnostics);
    } else if (is_layers && level == 5 &&
               text_equal(value_get_text(list_get(key_path, 3)), "services")) {
        check_service_key(experiment, added, diagnostics);
    } else if (is_layers && level == 2 && text_equal(parent, "environment") &&
               !environment_is_known_key(key)) {
        diagnose(diagnostics, SEVERITY_ERROR, setting_get_location(setting),
                 "'environment' has no key '%s'", key);
        diagnose_hint(diagnostics, "name the testbed whose key it is: environment.%s.%s",
                      experiment->scenario->testbed_count ? experiment->scenario->testbeds->name
                                                          : "TESTBED",
                      key);
    }
}

static bool has_diagnostic_for(const struct diagnostics *diagnostics, const char *setting)
{
    for (size_t i = 0; i < diagnostics->count; i++) {
        if (diagnostics->items[i].severity == SEVERITY_ERROR &&
            diagnostics->items[i].location.file == setting_get_location(setting).file)
            return true;
    }
    return false;
}

void settings_check(const struct experiment *experiment, const struct value *settings,
                    struct diagnostics *diagnostics)
{
    for (size_t i = 0; i < diagnostics->count; i++) {
        struct diagnostic *diagnostic = &diagnostics->items[i];
        if (location_is_setting(diagnostic->location) &&
            (diagnostic->kind == ERROR_UNKNOWN_KEY || diagnostic->kind == ERROR_IGNORED_KEY))
            diagnostic->severity = SEVERITY_ERROR;
    }
    MAP_EACH (entry, settings) {
        const char *setting = value_get_text(entry->key);
        autofree char *name = setting_get_last_key(setting);
        if (setting_is_variable(setting))
            check_variable(experiment, setting, name, diagnostics);
    }
    LIST_EACH (added, experiment->scenario->new_keys) {
        if (!has_diagnostic_for(diagnostics, map_get_text(added, "setting")))
            check_new_key(experiment, added, diagnostics);
    }
}
