/* A module's arguments: their names, types and choices. */
#include "model.h"

#include "e2c/base/json.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <math.h>
#include <string.h>

static bool is_one_of(const char *word, const char *words)
{
    size_t length = strlen(word);
    for (const char *cursor = words; cursor && *cursor; cursor += strspn(cursor, " ")) {
        size_t word_length = strcspn(cursor, " ");
        if (word_length == length && memcmp(cursor, word, length) == 0)
            return true;
        cursor += word_length;
    }
    return false;
}

const struct argument *argument_find(const struct module *module, const char *name)
{
    for (const struct argument *item = module->arguments; item && item->name; item++) {
        if (strcmp(item->name, name) == 0 || is_one_of(name, item->aliases))
            return item;
    }
    return nullptr;
}

static struct value *to_bool(const struct value *value)
{
    autofree char *printed = value_to_text(value);
    autofree char *trimmed = text_trim(printed);
    autofree char *word = text_to_lower(trimmed);
    if (is_one_of(word, "true yes on y t 1 1.0"))
        return value_bool(true);
    return is_one_of(word, "false no off n f 0 0.0") ? value_bool(false) : nullptr;
}

static struct value *to_float(const struct value *value)
{
    if (value_is(value, VALUE_INT) || value_is(value, VALUE_FLOAT))
        return value_float(value_as_float(value, 0));
    autofree char *text = text_trim(value_get_text(value) ? value_get_text(value) : "");
    char *end = nullptr;
    double number = strtod(text, &end);
    return *text && !*end && isfinite(number) ? value_float(number) : nullptr;
}

static struct value *to_int(const struct value *value)
{
    if (value_is(value, VALUE_INT))
        return value_ref(value);
    autovalue struct value *real = to_float(value);
    if (!real || real->real != floor(real->real) || fabs(real->real) > 0x1p53)
        return nullptr;
    return value_int((int64_t)real->real);
}

static struct value *to_list(const struct value *value)
{
    if (value_is(value, VALUE_LIST))
        return value_ref(value);
    if (value_is(value, VALUE_MAP))
        return nullptr;
    autofree char *text = value_to_text(value);
    return *text ? text_split(text, ',') : value_list();
}

static struct value *to_map(const struct value *value)
{
    const char *text = value_get_text(value);
    if (!text)
        return value_is(value, VALUE_MAP) ? value_ref(value) : nullptr;
    autoerror struct error ignored = {0};
    if (text[0] == '{')
        return value_from_json(text, value->string.length, &ignored);
    autovalue struct value *pairs = value_map();
    autovalue struct value *rest = words_take_pairs(value, nullptr, pairs);
    return rest ? nullptr : STEAL(pairs);
}

static struct value *to_text(const struct value *value)
{
    if (value_is(value, VALUE_STRING))
        return value_ref(value);
    struct buffer text = {0};
    value_print(&text, value);
    return value_from_buffer(&text);
}

static const struct type_conversion {
    struct value *(*convert)(const struct value *value);
    const char *expected;
} conversions[] = {
    [ARGUMENT_TEXT] = {to_text, "text"},
    [ARGUMENT_BOOL] = {to_bool, "true or false"},
    [ARGUMENT_INT] = {to_int, "a whole number"},
    [ARGUMENT_FLOAT] = {to_float, "a number"},
    [ARGUMENT_LIST] = {to_list, "a list"},
    [ARGUMENT_MAP] = {to_map, "a map"},
    [ARGUMENT_ANY] = {value_ref},
    [ARGUMENT_CONDITION] = {value_ref},
    [ARGUMENT_EXPRESSION] = {value_ref},
};

static char *describe_value(const struct value *value)
{
    if (value_is(value, VALUE_LIST) || value_is(value, VALUE_MAP) || value_is(value, VALUE_NULL))
        return xstrdup(value_get_type_name(value));
    autofree char *text = value_to_text(value);
    return xasprintf("'%.80s'", text);
}

/* YAML parses `yes` and `no` as booleans, although some modules have them as choices. */
[[nodiscard]] static struct value *match_choice(const struct argument *argument,
                                                const struct value *value, struct error *err)
{
    autofree char *word = value_to_text(value);
    if (is_one_of(word, argument->choices))
        return conversions[argument->type].convert(value);
    autovalue struct value *choices = text_split(argument->choices, ' ');
    LIST_EACH (choice, choices) {
        autovalue struct value *as_bool = to_bool(choice);
        if (value_is(value, VALUE_BOOL) && value_equal(as_bool, value))
            return value_ref(choice);
    }
    autofree char *listed = text_join(choices, ", ");
    error_at(err, value->location, "'%s' cannot be '%.80s'", argument->name, word);
    error_hint(err, "the choices are: %s", listed);
    return nullptr;
}

struct value *argument_convert(const struct argument *argument, const struct value *value,
                               struct error *err)
{
    if (argument->choices && argument->type != ARGUMENT_LIST)
        return match_choice(argument, value, err);
    autovalue struct value *converted = conversions[argument->type].convert(value);
    if (!converted) {
        autofree char *actual = describe_value(value);
        error_at(err, value->location, "'%s' must be %s, not %s", argument->name,
                 conversions[argument->type].expected, actual);
        return nullptr;
    }
    LIST_EACH (item, argument->choices ? converted : nullptr) {
        autovalue struct value *selected = match_choice(argument, item, err);
        if (!selected)
            return nullptr;
    }
    return STEAL(converted);
}

static void report_unsupported_argument(const struct module *module, const struct value *key,
                                        struct diagnostics *diagnostics)
{
    autofree char *name = value_to_text(key);
    diagnose(diagnostics, SEVERITY_ERROR, key->location, "%s does not support the argument '%s'",
             module->name, name);
    diagnose_set_kind(diagnostics, ERROR_UNKNOWN_KEY);
    autofree const char **argument_names = nullptr;
    size_t count = 0;
    for (const struct argument *item = module->arguments; item && item->name; item++)
        *APPEND(argument_names, count) = item->name;
    *APPEND(argument_names, count) = nullptr;
    autovalue struct value *names = value_strings(argument_names);
    autofree char *listed = text_join(names, ", ");
    if (keyword_is_known(name) && strcmp(name, "name") != 0)
        diagnose_hint(diagnostics, "'%s' is a keyword of the task: indent it as far as '%s'", name,
                      module->name);
    else if (!diagnose_misspelling(diagnostics, name, argument_names))
        diagnose_hint(diagnostics, "it takes: %s", *listed ? listed : "none");
}

void arguments_collect(const struct module *module, const struct value *input_args,
                       struct value *args, struct diagnostics *diagnostics)
{
    autovalue struct value *seen = value_map();
    MAP_EACH (entry, input_args) {
        const char *name = value_get_text(entry->key);
        const struct argument *argument = name ? argument_find(module, name) : nullptr;
        if (argument && map_get(seen, argument->name)) {
            diagnose(diagnostics, SEVERITY_ERROR, entry->key->location,
                     "'%s' and '%s' are the same argument", map_get_text(seen, argument->name),
                     name);
            diagnose_hint(diagnostics, "keep one of them");
        } else if (argument) {
            map_set(seen, argument->name, value_ref(entry->key));
            map_set(args, argument->name, value_ref(entry->value));
        } else if (name && (module->traits & MODULE_ANY_ARGUMENT)) {
            map_put(args, value_ref(entry->key), value_ref(entry->value));
        } else {
            report_unsupported_argument(module, entry->key, diagnostics);
        }
    }
}

static bool is_set(const struct value *value)
{
    return value && value->type != VALUE_NULL;
}

bool argument_is_expression(const struct argument *argument)
{
    return argument &&
           (argument->type == ARGUMENT_CONDITION || argument->type == ARGUMENT_EXPRESSION);
}

static int set_missing_argument_error(const struct task *task, const struct argument *argument,
                                      struct error *err)
{
    return error_at(err, task->location, "%s needs the argument '%s'", task->action,
                    argument->name);
}

void arguments_check(const struct task *task, bool are_all_named, struct diagnostics *diagnostics)
{
    const struct module *module = task->module;
    bool is_complete = are_all_named && !task->more_args;
    MAP_EACH (item, task->args) {
        check_templates(item->key, false, diagnostics);
        check_templates(item->value,
                        argument_is_expression(argument_find(module, value_get_text(item->key))),
                        diagnostics);
    }
    for (const struct argument *item = module->arguments; item && item->name; item++) {
        const struct value *value = map_get(task->args, item->name);
        autoerror struct error err = {0};
        if (!is_set(value) && item->required && is_complete)
            set_missing_argument_error(task, item, &err);
        else if (is_set(value) && !has_template(value))
            value_unref(argument_convert(item, value, &err));
        if (err.message) {
            error_locate(&err, task->location);
            diagnose_error(diagnostics, &err);
        }
    }
    if (module->check && is_complete)
        module->check(task->args, task->location, diagnostics);
}

int take_first_error(const struct diagnostics *diagnostics, struct error *err)
{
    for (size_t i = 0; i < diagnostics->count; i++) {
        const struct diagnostic *item = &diagnostics->items[i];
        if (item->severity == SEVERITY_ERROR)
            return diagnostic_to_error(item, err);
    }
    return 0;
}

[[nodiscard]] static int add_more_args(const struct task *task, const struct template_scope *scope,
                                       struct value *args, struct error *err)
{
    autovalue struct value *extra_args = template_expand(task->more_args, scope, err);
    if (!extra_args)
        return -1;
    if (!value_is(extra_args, VALUE_MAP))
        return error_at(err, task->more_args->location, "the arguments of %s must be a map, not %s",
                        task->action, value_get_type_name(extra_args));
    autodiagnostics struct diagnostics diagnostics = {0};
    if (task->module)
        arguments_collect(task->module, extra_args, args, &diagnostics);
    else
        map_update(args, extra_args);
    return take_first_error(&diagnostics, err);
}

[[nodiscard]] static int convert_all(const struct task *task, struct value *args, struct error *err)
{
    const struct module *module = task->module;
    for (const struct argument *item = module->arguments; item && item->name; item++) {
        const struct value *value = map_get(args, item->name);
        if (is_set(value)) {
            struct value *converted = argument_convert(item, value, err);
            if (!converted)
                return -1;
            map_set(args, item->name, converted);
        } else if (item->required) {
            return set_missing_argument_error(task, item, err);
        } else if (item->type != ARGUMENT_ANY || !(module->traits & MODULE_ON_CONTROLLER)) {
            map_remove(args, item->name);
        }
    }
    return 0;
}

struct value *arguments_render(const struct task *task, const struct template_scope *scope,
                               struct error *err)
{
    autovalue struct value *args = value_map();
    if (task->more_args && add_more_args(task, scope, args, err) < 0)
        return nullptr;
    autovalue struct value *to_render = value_map();
    MAP_EACH (entry, task->args) {
        bool as_written =
            task->module &&
            argument_is_expression(argument_find(task->module, value_get_text(entry->key)));
        struct value *key = has_template(entry->key) ? template_expand(entry->key, scope, err)
                                                     : value_ref(entry->key);
        if (!key)
            return nullptr;
        map_put(as_written ? args : to_render, key, value_ref(entry->value));
    }
    autovalue struct value *rendered = template_expand(to_render, scope, err);
    if (!rendered)
        return nullptr;
    map_update(args, rendered);
    return task->module && convert_all(task, args, err) < 0 ? nullptr : STEAL(args);
}
