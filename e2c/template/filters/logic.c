/* Filters that choose between values, or report a value's type. */
#include "../builtin.h"

#include "e2c/base/text.h"

static struct value *filter_default(struct builtin_call_args *call)
{
    if (!is_undefined(call->input) &&
        (!value_is_truthy(call->arg[1]) || value_is_truthy(call->input)))
        return value_ref(call->input);
    return call->arg[0] ? value_ref(call->arg[0]) : value_string("");
}

[[nodiscard]] static struct value *filter_mandatory(struct builtin_call_args *call)
{
    struct value *value = render_require_defined(call->render, value_ref(call->input));
    if (value)
        return value;
    if (call->arg[0])
        return render_fail(call->render, "%s", value_get_text(call->arg[0]));
    call->render->err->kind = ERROR_UNCLASSIFIED;
    error_wrap(call->render->err, "a mandatory variable is missing");
    return nullptr;
}

static struct value *filter_ternary(struct builtin_call_args *call)
{
    if (call->input->type == VALUE_NULL && is_not_none(call->arg[2]))
        return value_ref(call->arg[2]);
    return value_ref(call->arg[value_is_truthy(call->input) ? 0 : 1]);
}

static struct value *to_bool(struct builtin_call_args *call)
{
    static const char *const truths[] = {"yes", "on", "1", "true", nullptr};
    if (call->input->type == VALUE_NULL)
        return value_null();
    if (!value_get_text(call->input))
        return value_bool(is_number(call->input) && get_real(call->input) == 1);
    autofree char *lower =
        call->input->string.length < 8 ? text_to_lower(value_get_text(call->input)) : nullptr;
    return value_bool(lower && text_is_one_of(lower, truths));
}

static struct value *filter_type_debug(struct builtin_call_args *call)
{
    static const char *const names[] = {
        [VALUE_NULL] = "NoneType", [VALUE_BOOL] = "bool",  [VALUE_INT] = "int",
        [VALUE_FLOAT] = "float",   [VALUE_STRING] = "str", [VALUE_LIST] = "list",
        [VALUE_MAP] = "dict",
    };
    const struct value *value = call->input;
    if (value->type == VALUE_OBJECT)
        return value_string(is_undefined(value) ? "AnsibleUndefined" : value->object.class->name);
    return value_string(value->type == VALUE_LIST && value->is_tuple ? "tuple"
                                                                     : names[value->type]);
}

const struct builtin logic_filters[] = {
    {"bool", to_bool, INPUT_ANY},
    {"d", filter_default, INPUT_RAW, "default_value~ boolean"},
    {"default", filter_default, INPUT_RAW, "default_value~ boolean"},
    {"mandatory", filter_mandatory, INPUT_RAW, "msg%"},
    {"ternary", filter_ternary, INPUT_ANY, "true_val!~ false_val!~ none_val~"},
    {"type_debug", filter_type_debug},
    {0},
};
