#include "field.h"

#include "e2c/base/text.h"

#include <math.h>
#include <string.h>

struct value *option_get_value(const struct run_option *option, const struct run_options *options)
{
    const void *field = (const char *)options + option->offset;
    switch (option->type) {
    case OPTION_SWITCH:
        return value_bool(*(const bool *)field);
    case OPTION_TEXT:
        return value_string(*(const char *const *)field);
    case OPTION_COUNT:
        return value_int(*(const int *)field);
    case OPTION_SECONDS:
        return value_float(*(const double *)field);
    case OPTION_VALIDATION:
        return value_string(validation_name(*(const enum validation *)field));
    default:
        return value_ref(*(const struct value *const *)field);
    }
}

void option_set_value(const struct run_option *option, struct run_options *options,
                      struct value *value, struct value *storage)
{
    void *field = (char *)options + option->offset;
    list_add(storage, value);
    switch (option->type) {
    case OPTION_SWITCH:
        *(bool *)field = value_is_truthy(value);
        break;
    case OPTION_TEXT:
        *(const char **)field = value_get_text(value);
        break;
    case OPTION_COUNT:
        *(int *)field = (int)value_as_int(value, 0);
        break;
    case OPTION_SECONDS:
        *(double *)field = value_as_float(value, 0);
        break;
    case OPTION_VALIDATION:
        if (!validation_parse(value_get_text(value), field))
            *(enum validation *)field = VALIDATE_QUICK;
        break;
    default:
        *(const struct value **)field = value;
    }
}

static bool is_c_string(const struct value *value)
{
    return value_get_text(value) && strlen(value_get_text(value)) == value->string.length;
}

bool option_accepts_value(const struct run_option *option, const struct value *value)
{
    switch (option->type) {
    case OPTION_SWITCH:
        return value_is(value, VALUE_BOOL);
    case OPTION_TEXT:
        return is_c_string(value);
    case OPTION_COUNT:
        return value_as_int(value, -1) >= 0 && value_as_int(value, -1) <= MAX_OPTION_COUNT;
    case OPTION_SECONDS:
        return isfinite(value_as_float(value, NAN)) && value_as_float(value, NAN) >= 0;
    case OPTION_VALIDATION:
        return validation_parse(value_get_text(value), &(enum validation){0});
    case OPTION_SETTINGS:
        return value_is(value, VALUE_MAP);
    default:
        LIST_EACH (item, value) {
            if (!is_c_string(item))
                return false;
        }
        return value_is(value, VALUE_LIST);
    }
}

int option_check_names(const struct run_option *option, const struct value *names,
                       struct error *err)
{
    LIST_EACH (name, option->check_name ? names : nullptr) {
        if (option->check_name(value_get_text(name), err) < 0)
            return -1;
    }
    return 0;
}

struct value *option_get_default(const struct run_option *option)
{
    if (option->type == OPTION_WORDS || option->type == OPTION_NAMES)
        return value_list();
    if (option->type == OPTION_SETTINGS)
        return value_map();
    return option_get_value(option, &(struct run_options){0}) ?: value_null();
}

bool option_is_default(const struct run_option *option, const struct value *value)
{
    autovalue struct value *default_value = option_get_default(option);
    return !value || value_equal(value, default_value);
}
