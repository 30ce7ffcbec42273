/* Passing options from one command to the next. */
#include "field.h"

#include "e2c/base/text.h"
#include "e2c/scenario/settings.h"

void options_copy(struct run_options *target, const struct run_options *source,
                  enum option_trait trait, struct value *storage)
{
    RUN_OPTION_EACH (option) {
        if (option->traits & trait)
            option_set_value(option, target, option_get_value(option, source), storage);
    }
}

static struct value *unite_lists(const struct value *earlier, const struct value *later)
{
    struct value *united = value_copy(earlier);
    LIST_EACH (item, later) {
        if (!list_has_text(united, value_get_text(item)))
            list_add(united, value_ref(item));
    }
    return united;
}

/* An edit may have removed the last use of an earlier variable. "?" keeps that from failing. */
static struct value *merge_settings(const struct value *earlier, const struct value *later)
{
    autovalue struct value *optional = value_map();
    MAP_EACH (each, earlier) {
        const char *name = value_get_text(each->key);
        bool needs_suffix = setting_is_variable(name) && !text_ends_with(name, "?");
        map_put(optional, value_printf("%s%s", name, needs_suffix ? "?" : ""),
                value_ref(each->value));
    }
    return settings_merge(optional, later);
}

static struct value *combine_values(const struct run_option *option, const struct value *earlier,
                                    const struct value *later)
{
    if (option->type == OPTION_SETTINGS)
        return merge_settings(earlier, later);
    if (value_is(earlier, VALUE_LIST))
        return unite_lists(earlier, later);
    return value_ref(option_is_default(option, later) ? earlier : later);
}

void options_inherit(struct run_options *options, const struct run_options *earlier,
                     enum option_trait trait, struct value *storage)
{
    RUN_OPTION_EACH (option) {
        if (!(option->traits & trait))
            continue;
        autovalue struct value *earlier_value = option_get_value(option, earlier);
        autovalue struct value *later_value = option_get_value(option, options);
        option_set_value(option, options, combine_values(option, earlier_value, later_value),
                         storage);
    }
}
