/* Confines the `environment` of an untrusted scenario. The user's credentials bypass the access
 * policy: providers read them from their default paths, or from the user's own --set values. */
#include "consent.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/engine/experiment.h"
#include "e2c/scenario/fields.h"
#include "e2c/scenario/settings.h"

#include <string.h>

static struct {
    const struct consent *consent;
    const struct value *own_settings;
    struct value *reported;
} watch;

void testbeds_set_consent(const struct consent *consent, const struct value *user_settings)
{
    value_unref(watch.reported);
    watch.reported = consent ? value_map() : nullptr;
    watch.consent = consent;
    experiment_set_scenario_filter(consent ? testbeds_confine : nullptr);
    watch.own_settings = user_settings;
}

static bool contains_setting(const struct value *map, const char *key, const struct value *value)
{
    MAP_EACH (entry, map) {
        if ((text_equal(value_get_text(entry->key), key) && value_equal(entry->value, value)) ||
            contains_setting(entry->value, key, value))
            return true;
    }
    return false;
}

/* Compares by value, since a sweep's parameter may set the same path again. */
static bool is_user_setting(const char *key, const struct value *value)
{
    MAP_EACH (entry, watch.own_settings) {
        autofree char *last = setting_get_last_key(value_get_text(entry->key));
        if (!setting_is_variable(value_get_text(entry->key)) &&
            ((text_equal(last, key) && value_equal(entry->value, value)) ||
             contains_setting(entry->value, key, value)))
            return true;
    }
    return false;
}

static void report_dropped(const struct testbed *testbed, const char *setting_name,
                           struct source_location location)
{
    if (map_get(watch.reported, setting_name))
        return;
    map_set(watch.reported, setting_name, value_null());
    autofree char *text =
        xasprintf("%s's '%s' is the author's, and is dropped", testbed->name, setting_name);
    event_message("note", location, text, nullptr);
}

static void remove_setting(struct testbed *testbed, const char *key)
{
    map_remove(testbed->settings, key);
    map_remove(testbed->specific_settings, key);
}

static void drop_personal_options(struct testbed *testbed, const struct restricted_setting *rule)
{
    const struct value *options = map_get(testbed->settings, rule->key);
    if (!value_is(options, VALUE_LIST) || is_user_setting(rule->key, options))
        return;
    struct value *retained = value_list();
    retained->location = options->location;
    LIST_EACH (option, options) {
        const char *text = value_get_text(option) ?: "";
        autofree char *name = xstrndup(text, strcspn(text, "="));
        if (text_is_one_of(name, rule->personal_options))
            report_dropped(testbed, name, option->location);
        else
            list_add(retained, value_ref(option));
    }
    map_set(testbed->settings, rule->key, retained);
}

/* The analysis continues after a denial, to list the remaining accesses. */
static void report_denial(struct error *err, struct diagnostics *diagnostics)
{
    if (!watch.consent->is_analyzing)
        diagnose_error(diagnostics, err);
}

static bool is_disabled_value(const struct value *value)
{
    bool is_on = true;
    scalar_parse_boolean(value, &is_on);
    return !is_on || (value_is(value, VALUE_LIST) && value_get_count(value) == 0);
}

static void apply_rule(struct testbed *testbed, const struct restricted_setting *rule,
                       struct diagnostics *diagnostics)
{
    if (rule->personal_options)
        drop_personal_options(testbed, rule);
    const struct value *value = field_get(testbed->settings, rule->key);
    if (!value || is_user_setting(rule->key, value))
        return;
    if (!rule->access_description) {
        report_dropped(testbed, rule->key, value->location);
        remove_setting(testbed, rule->key);
        return;
    }
    autoerror struct error err = {0};
    autobuffer struct buffer value_text_buffer = {0};
    value_print_repr(&value_text_buffer, value);
    if ((rule->can_be_disabled && is_disabled_value(value)) ||
        access_policy_check(value->location, &err, "%s (%s: %s)", rule->access_description,
                            rule->key, value_text_buffer.data) == 0)
        return;
    report_denial(&err, diagnostics);
    if (rule->is_path)
        remove_setting(testbed, rule->key);
}

void testbeds_confine(struct scenario *scenario, struct diagnostics *diagnostics)
{
    for (size_t i = 0; watch.consent && i < scenario->testbed_count; i++) {
        struct testbed *testbed = &scenario->testbeds[i];
        const struct provider *provider = provider_find(testbed->name);
        if (!provider)
            continue;
        for (const struct restricted_setting *rule = provider->restricted_settings;
             rule && rule->key; rule++)
            apply_rule(testbed, rule, diagnostics);
        autoerror struct error err = {0};
        if (provider->inherent_access && access_policy_check((struct source_location){0}, &err,
                                                             "%s", provider->inherent_access) < 0)
            report_denial(&err, diagnostics);
    }
}
