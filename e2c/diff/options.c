/* Command-line options and --set values. */
#include "e2c/options/options.h"
#include "e2c/record/options.h"

#include "diff.h"

#include "e2c/base/text.h"
#include "e2c/scenario/settings.h"

struct value *read_recorded_options(const struct provenance *provenance,
                                    const struct value *summary, struct error *err)
{
    bool is_sweep = provenance->is_sweep;
    const struct value *recorded = map_get(is_sweep ? summary : provenance->record, "options");
    autovalue struct value *options =
        options_normalize(is_sweep ? STORE_SWEEP : STORE_PROVENANCE, recorded, err);
    if (!options)
        return nullptr;
    const char *number = is_sweep ? "seed" : "repeat";
    map_set(options, number, value_ref(map_get(summary, number)) ?: value_int(0));
    return STEAL(options);
}

static bool is_environment_setting(const char *setting)
{
    if (setting_is_variable(setting))
        return false;
    if (text_starts_with(setting, "layers_services."))
        setting += sizeof "layers_services." - 1;
    autofree char *key = setting_get_last_key(setting);
    return text_starts_with(setting, "environment") || text_starts_with(setting, "tolerance") ||
           (text_starts_with(setting, "layers.") &&
            text_is_one_of(key, (const char *[]){"cluster", "servers", "environment", nullptr}));
}

static void compare_settings(const struct value *a, const struct value *b,
                             const struct changes *changes)
{
    autovalue struct value *names = list_key_union(a, b);
    LIST_EACH (each, names) {
        const char *name = value_get_text(each) ?: "";
        change_add(is_environment_setting(name) ? changes->environment : changes->inputs, "--set",
                   name, map_get(a, name), map_get(b, name));
    }
}

void compare_options(const struct side *a, const struct side *b, const struct changes *changes)
{
    autoerror struct error err = {0};
    autovalue struct value *before = read_recorded_options(a->provenance, a->summary, &err);
    autovalue struct value *after =
        before ? read_recorded_options(b->provenance, b->summary, &err) : nullptr;
    if (!after) {
        change_describe(changes->inputs, "options", "%s", err.message);
        return;
    }
    compare_settings(map_get(before, "set"), map_get(after, "set"), changes);
    RUN_OPTION_EACH (option) {
        autofree char *flag = xasprintf("--%s", option->flag.name);
        if (option->traits & (OPTION_DIFF_INPUT | OPTION_DIFF_ENVIRONMENT))
            change_add(option->traits & OPTION_DIFF_INPUT ? changes->inputs : changes->environment,
                       "options", flag, map_get(before, option->key), map_get(after, option->key));
    }
    change_add(changes->environment, "options", "--seed", map_get(before, "seed"),
               map_get(after, "seed"));
}
