/* Validates a plugin's `params`, and a service's keys against them. */
#include "plugin.h"

#include "e2c/base/text.h"
#include "e2c/scenario/fields.h"

#include <ctype.h>
#include <string.h>

/* Each converter returns `value` as its type, or NULL. */

static struct value *convert_string(const struct value *value)
{
    autofree char *printed = value_to_text(value);
    if (value->type == VALUE_LIST || value->type == VALUE_MAP)
        return nullptr;
    return value_string(scalar_get_text(value) ? scalar_get_text(value) : printed);
}

static struct value *convert_integer(const struct value *value)
{
    int64_t integer = 0;
    return scalar_parse_integer(value, &integer) ? value_int(integer) : nullptr;
}

static struct value *convert_number(const struct value *value)
{
    double number = 0;
    struct value *integer = value->type == VALUE_FLOAT ? nullptr : convert_integer(value);
    return integer ? integer : scalar_parse_number(value, &number) ? value_float(number) : nullptr;
}

static struct value *convert_boolean(const struct value *value)
{
    bool boolean = false;
    return scalar_parse_boolean(value, &boolean) ? value_bool(boolean) : nullptr;
}

static struct value *convert_list(const struct value *value)
{
    return value->type == VALUE_LIST ? value_ref(value) : nullptr;
}

/* Lua's empty table arrives as a list. */
static struct value *convert_map(const struct value *value)
{
    bool is_empty = value->type == VALUE_LIST && value_get_count(value) == 0;
    return is_empty || value->type == VALUE_MAP ? value_ref(value) : nullptr;
}

static const struct param_type {
    const char *name;
    const char *expected;
    struct value *(*convert)(const struct value *value);
} types[] = {
    {"string", "text", convert_string},     {"integer", "an integer", convert_integer},
    {"number", "a number", convert_number}, {"boolean", "true or false", convert_boolean},
    {"list", "a list", convert_list},       {"map", "a map", convert_map},
    {"any", "anything", value_ref},
};

static const struct param_type *get_declared_type(const struct value *declaration)
{
    const char *name = map_get(declaration, "type") ? map_get_text(declaration, "type") : "any";
    for (size_t i = 0; i < ARRAY_LEN(types); i++) {
        if (text_equal(types[i].name, name))
            return &types[i];
    }
    return nullptr;
}

struct source_location plugin_get_location(const struct plugin *plugin, const char *name)
{
    const char *source = buffer_get_text(&plugin->source);
    struct source_location location = {.file = plugin->file};
    for (const char *cursor = source; *name && (cursor = strstr(cursor, name)); cursor++) {
        const char *after = cursor + strlen(name);
        bool starts_word =
            cursor == source || (!isalnum((unsigned char)cursor[-1]) && cursor[-1] != '_');
        after += strspn(after, " ");
        if (starts_word && (*after == '=' || *after == '(')) {
            for (location.line = 1; source < cursor; source++)
                location.line += *source == '\n';
            break;
        }
    }
    return location;
}

[[nodiscard]] static int check_declaration(const struct value *declaration, struct error *err)
{
    static const char *const keys[] = {"type",    "default", "help", "required",
                                       "choices", "min",     "max",  nullptr};
    autovalue struct value *table = convert_map(declaration);
    if (!table)
        return error_set(err, "it must be a table such as { type = \"integer\", default = 1 }");
    MAP_EACH (each, declaration) {
        autofree char *key = value_to_text(each->key);
        if (!text_is_one_of(key, keys)) {
            error_set(err, "unknown key '%s'", key);
            return error_hint(err, "the keys are type, default, help, required, choices, min, max");
        }
    }
    const struct param_type *type = get_declared_type(declaration);
    if (!type) {
        autofree char *name = value_to_text(map_get(declaration, "type"));
        error_set(err, "unknown type '%s'", name);
        return error_hint(err, "the types are string, integer, number, boolean, list, map and any");
    }
    const struct value *fallback = map_get(declaration, "default");
    autovalue struct value *converted = fallback ? type->convert(fallback) : nullptr;
    if (fallback && !converted)
        return error_set(err, "its default must be %s", type->expected);
    const struct value *choices = map_get(declaration, "choices");
    return choices && choices->type != VALUE_LIST ? error_set(err, "its choices must be a list")
                                                  : 0;
}

bool params_check_declarations(const struct plugin *plugin, struct diagnostics *diagnostics)
{
    size_t before = diagnostics->count;
    if (value_is(plugin->params, VALUE_LIST) && value_get_count(plugin->params) > 0)
        diagnose(diagnostics, SEVERITY_ERROR, plugin_get_location(plugin, "params"),
                 "'params' must map each name to a table, as in port = { type = \"integer\" }");
    MAP_EACH (each, plugin->params) {
        autoerror struct error err = {0};
        autofree char *name = value_to_text(each->key);
        if (check_declaration(each->value, &err) == 0)
            continue;
        error_wrap(&err, "the parameter '%s'", name);
        error_locate(&err, plugin_get_location(plugin, name));
        diagnose_error(diagnostics, &err);
    }
    return diagnostics->count == before;
}

/* Returns a description of the constraint in `declaration` that `value` violates, or NULL. */
static char *find_violated_constraint(const struct value *declaration, const struct value *value)
{
    const struct value *choices = map_get(declaration, "choices");
    bool is_listed = !choices;
    LIST_EACH (choice, choices)
        is_listed |= value_equal(choice, value);
    if (!is_listed) {
        autofree char *listed = text_join(choices, ", ");
        return xasprintf("one of %s", listed);
    }
    double number = value_as_float(value, 0);
    if (value->type != VALUE_INT && value->type != VALUE_FLOAT)
        return nullptr;
    if (number < map_get_float(declaration, "min", number))
        return xasprintf("at least %.15g", map_get_float(declaration, "min", 0));
    if (number > map_get_float(declaration, "max", number))
        return xasprintf("at most %.15g", map_get_float(declaration, "max", 0));
    return nullptr;
}

/* A Lua table cannot store a null, so the plugin would not receive that key. */
static void check_no_nulls(const struct plugin *plugin, const char *name, const struct value *map,
                           struct diagnostics *diagnostics)
{
    MAP_EACH (each, map) {
        if (each->value->type != VALUE_NULL)
            continue;
        autofree char *key = value_to_text(each->key);
        diagnose(diagnostics, plugin->is_builtin ? SEVERITY_ERROR : SEVERITY_WARNING,
                 each->key->location, "'%s' in '%s' has no value, so %s would not get it", key,
                 name, plugin->name);
        diagnose_hint(diagnostics, "give it one, such as true, or remove it");
    }
}

[[nodiscard]] static struct value *read_param(const struct plugin *plugin,
                                              const struct service *service, const char *name,
                                              const struct value *declaration,
                                              struct diagnostics *diagnostics)
{
    const struct param_type *type = get_declared_type(declaration);
    const struct value *input_value = field_get(service->metadata, name);
    const struct value *fallback = map_get(declaration, "default");
    if (!input_value && (fallback || !map_get_bool(declaration, "required", false)))
        return fallback ? type->convert(fallback) : nullptr;
    autovalue struct value *value = input_value ? type->convert(input_value) : nullptr;
    check_no_nulls(plugin, name, value, diagnostics);
    autofree char *constraint =
        value ? find_violated_constraint(declaration, value) : xstrdup(type->expected);
    if (!constraint)
        return STEAL(value);
    autofree char *description = xasprintf("'%s' of %s", name, plugin->name);
    if (input_value)
        field_reject(input_value, description, constraint, diagnostics);
    else
        diagnose(diagnostics, SEVERITY_ERROR, service->location, "%s needs the key '%s'",
                 plugin->name, name);
    if (map_get_text(declaration, "help"))
        diagnose_hint(diagnostics, "%s: %s", name, map_get_text(declaration, "help"));
    return nullptr;
}

/* A service may have any keys, so only likely typos of known keys are reported. A typo is an error
 * if ignoring the key would change the nodes. */
static void check_spelling(const struct plugin *plugin, const struct service *service,
                           struct diagnostics *diagnostics)
{
    static const char *const critical_keys[] = {"quantity", "repeat", "environment", nullptr};
    const char **known = nullptr;
    size_t count = 0;
    for (const char *const *key = service_keys; *key; key++)
        *APPEND(known, count) = *key;
    MAP_EACH (each, plugin->params)
        *APPEND(known, count) = value_get_text(each->key) ? value_get_text(each->key) : "";
    *APPEND(known, count) = nullptr;
    MAP_EACH (each, service->metadata) {
        const char *key = value_get_text(each->key);
        const char *typo = field_find_typo(service->metadata, key, known);
        const char *suggestion =
            typo || !key || !plugin->is_builtin ? typo : text_find_closest(key, critical_keys);
        if (!suggestion || map_get(service->metadata, suggestion) || text_is_one_of(key, known))
            continue;
        diagnose(diagnostics,
                 text_is_one_of(typo, critical_keys) ? SEVERITY_ERROR : SEVERITY_WARNING,
                 each->key->location, "unknown key '%s' in the service '%s'", key, service->name);
        diagnose_set_kind(diagnostics, ERROR_UNKNOWN_KEY);
        diagnose_hint(diagnostics, "did you mean '%s'?", suggestion);
    }
    free(known);
}

struct value *params_read(const struct plugin *plugin, const struct service *service,
                          struct diagnostics *diagnostics)
{
    size_t before = diagnostics->count;
    check_spelling(plugin, service, diagnostics);
    autovalue struct value *params = value_map();
    MAP_EACH (each, plugin->params) {
        autofree char *name = value_to_text(each->key);
        map_set(params, name, read_param(plugin, service, name, each->value, diagnostics));
    }
    for (size_t i = before; i < diagnostics->count; i++) {
        if (diagnostics->items[i].severity == SEVERITY_ERROR)
            return nullptr;
    }
    return STEAL(params);
}
