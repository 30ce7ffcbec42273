/* Finds builtins by name, and binds their arguments. */
#include "builtin.h"

#include "e2c/base/text.h"

#include <assert.h>
#include <string.h>

static const struct builtin *const *const families[] = {
    [FAMILY_FILTER] =
        (const struct builtin *const[]){logic_filters, list_filters, selection_filters,
                                        number_filters, text_filters, regex_filters, map_filters,
                                        combination_filters, encoding_filters, path_filters,
                                        random_filters, date_filters, nullptr},
    [FAMILY_TEST] = (const struct builtin *const[]){value_tests, regex_tests, path_tests,
                                                    version_tests, nullptr},
    [FAMILY_FUNCTION] = (const struct builtin *const[]){global_functions, date_functions, nullptr},
};

const struct builtin *builtin_find_in_table(const struct builtin *table, const char *name)
{
    for (; table && table->name; table++) {
        if (table->name[0] == name[0] && text_equal(table->name, name))
            return table;
    }
    return nullptr;
}

const struct builtin *builtin_find(enum builtin_family family, const char *name)
{
    if (text_starts_with(name, "ansible.builtin.") || text_starts_with(name, "ansible.legacy."))
        name = strrchr(name, '.') + 1;
    const struct builtin *match = nullptr;
    for (const struct builtin *const *table = families[family]; *table && !match; table++)
        match = builtin_find_in_table(*table, name);
    return match;
}

int builtin_report_unknown(enum builtin_family family, const char *name, struct error *err)
{
    autofree const char **names = nullptr;
    size_t count = 0;
    for (const struct builtin *const *table = families[family]; *table; table++) {
        for (const struct builtin *each = *table; each->name; each++)
            *APPEND(names, count) = each->name;
    }
    *APPEND(names, count) = nullptr;
    const char *suggestion = text_find_closest(name, names);
    error_set(err, "there is no %s named '%s'", family == FAMILY_TEST ? "test" : "filter", name);
    if (builtin_find(family == FAMILY_TEST ? FAMILY_FILTER : FAMILY_TEST, name))
        return error_hint(err,
                          family == FAMILY_TEST ? "it is a filter: write '| %s'"
                                                : "it is a test: write 'is %s'",
                          name);
    if (suggestion)
        return error_hint(err, "did you mean '%s'?", suggestion);
    return error_hint(err, "e2c has those of Jinja and ansible.builtin; see docs/templates.md");
}

const struct builtin *method_find(const struct value *owner, const char *name)
{
    const struct object_class *class = get_object_class(owner);
    if (class)
        return builtin_find_in_table(class->methods, name);
    if (owner->type == VALUE_MAP || is_lazy_map(owner))
        return builtin_find_in_table(map_methods, name);
    if (owner->type == VALUE_LIST)
        return owner->is_tuple && method_mutates(name) ? nullptr
                                                       : builtin_find_in_table(list_methods, name);
    if (owner->type == VALUE_STRING)
        return builtin_find_in_table(string_methods, name);
    return is_number(owner) ? builtin_find_in_table(number_methods, name) : nullptr;
}

struct value *call_fail(struct builtin_call_args *call, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    autofree char *message = xvasprintf(format, args);
    va_end(args);
    return render_fail(call->render, "%s: %s", call->builtin->name, message);
}

[[nodiscard]] static struct value *convert_input(struct builtin_call_args *call,
                                                 const struct value *argument,
                                                 enum input_conversion expected, const char *role)
{
    if (expected == INPUT_RAW)
        return value_ref(argument);
    struct render *render = call->render;
    autovalue struct value *value = render_require_defined(render, value_ref(argument));
    if (!value || expected == INPUT_ANY)
        return STEAL(value);
    if (expected == INPUT_DATA)
        return render_resolve(render, value);
    if (expected == INPUT_TEXT || (expected == INPUT_STRING && value->type == VALUE_STRING))
        return render_to_text(render, value);
    if (expected == INPUT_ITEMS && is_iterable(value))
        return render_iterate(render, value);
    if (expected == INPUT_MAP && (value->type == VALUE_MAP || is_lazy_map(value)))
        return render_expand_lazy_map(render, value);
    if (expected == INPUT_NUMBER && is_number(value))
        return STEAL(value);
    assert(expected <= INPUT_MAP);
    static const char *const names[] = {[INPUT_STRING] = "a string",
                                        [INPUT_NUMBER] = "a number",
                                        [INPUT_ITEMS] = "a list",
                                        [INPUT_MAP] = "a map"};
    call_fail(call, "%s must be %s, not %s", role, names[expected], value_get_type_name(value));
    if (expected == INPUT_NUMBER && value_get_text(value))
        return render_set_hint(render, "convert it with the int or float filter");
    return nullptr;
}

struct parameter {
    char name[32];
    bool required;
    char type;
};

/* Parses the parameter at `cursor`, and returns the start of the next one. */
static const char *read_parameter(const char *cursor, struct parameter *parameter)
{
    *parameter = (struct parameter){0};
    for (size_t length = 0; *cursor && *cursor != ' '; cursor++) {
        if (*cursor == '!')
            parameter->required = true;
        else if (*cursor == '#' || *cursor == '$' || *cursor == '@' || *cursor == '%' ||
                 *cursor == '~')
            parameter->type = *cursor;
        else
            parameter->name[length++] = *cursor;
    }
    return cursor + (*cursor == ' ');
}

static bool bind_argument(struct builtin_call_args *call, const struct parameter *parameter,
                          const struct value *argument, struct value **slot)
{
    char type = parameter->type;
    if (!argument || (argument->type == VALUE_NULL && (type == '#' || type == '$'))) {
        if (parameter->required)
            call_fail(call, "the argument '%s' is missing", parameter->name);
        return !parameter->required;
    }
    enum input_conversion expected = type == '#'   ? INPUT_NUMBER
                                     : type == '$' ? INPUT_STRING
                                     : type == '@' ? INPUT_ITEMS
                                     : type == '%' ? INPUT_TEXT
                                     : type == '~' ? INPUT_RAW
                                                   : INPUT_ANY;
    *slot = convert_input(call, argument, expected, parameter->name);
    if (type == '#' && value_is(*slot, VALUE_FLOAT)) {
        call_fail(call, "%s must be an integer, not %g", parameter->name, get_real(*slot));
        render_set_hint(call->render, "convert it with the int filter, or divide with //");
        return false;
    }
    return *slot != nullptr;
}

static bool bind_arguments(struct builtin_call_args *call, const struct call_arguments *arguments)
{
    autovalue struct value *keywords = value_copy(arguments->keywords);
    size_t consumed_count = 0;
    size_t slot = 0;
    for (const char *cursor = call->builtin->parameters; cursor && *cursor;) {
        struct parameter parameter;
        cursor = read_parameter(cursor, &parameter);
        if (parameter.name[0] == '*' && parameter.name[1] == '*') {
            call->options = keywords ? STEAL(keywords) : value_map();
        } else if (parameter.name[0] == '*') {
            call->varargs = list_slice(arguments->positional, consumed_count, SIZE_MAX);
            consumed_count = value_get_count(arguments->positional);
        } else {
            const struct value *argument = list_get(arguments->positional, consumed_count);
            if (!bind_argument(call, &parameter,
                               argument || !keywords ? argument : map_get(keywords, parameter.name),
                               &call->arg[slot++]))
                return false;
            if (argument)
                consumed_count++;
            else if (keywords)
                map_remove(keywords, parameter.name);
        }
    }
    if (consumed_count < value_get_count(arguments->positional))
        call_fail(call, "it takes at most %zu argument%s", consumed_count,
                  consumed_count == 1 ? "" : "s");
    else if (keywords && value_get_count(keywords) > 0)
        call_fail(call, "unexpected argument '%s'", value_get_text(keywords->map.pairs[0].key));
    else
        return true;
    return false;
}

static void call_clear(struct builtin_call_args *call)
{
    value_unref(call->input);
    for (size_t i = 0; i < MAX_PARAMETERS && call->builtin->parameters; i++)
        value_unref(call->arg[i]);
    value_unref(call->varargs);
    value_unref(call->options);
}

struct value *builtin_call(struct render *render, const struct builtin *builtin,
                           const struct value *input, const struct call_arguments *arguments)
{
    [[gnu::cleanup(call_clear)]] struct builtin_call_args call = {render, builtin,
                                                                  builtin->variant};
    if (input && !(call.input = convert_input(&call, input, builtin->input, "its input")))
        return nullptr;
    if (!bind_arguments(&call, arguments) || !render_yield(render) || !render_descend(render))
        return nullptr;
    autovalue struct value *result = builtin->run(&call);
    render->depth--;
    /* Builtins whose output can far exceed their input check the limit before allocating it. */
    bool is_new = result && result->references == 1;
    if (is_new && !(value_get_text(result) ? render_charge_text(render, result->string.length)
                                           : render_charge_steps(render, value_get_count(result))))
        return nullptr;
    return STEAL(result);
}
