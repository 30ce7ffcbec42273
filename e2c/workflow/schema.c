/* The schema accepts all that the parser does, so it allows a string wherever a template is
 * allowed. */
#include "e2c/workflow/schema.h"

#include "model.h"

#include "e2c/base/text.h"

#include <string.h>

static struct value *make_reference(const char *name)
{
    return MAP({"$ref", value_printf("#/definitions/%s", name)});
}

static struct value *make_type_schema(const char *names)
{
    return MAP({"type", text_split(names, ' ')});
}

/* Takes ownership of both. */
static struct value *make_any_of(struct value *first, struct value *other)
{
    return MAP({"anyOf", LIST(first, other)});
}

static struct value *describe_argument(const struct argument *argument)
{
    if (argument->choices)
        return make_any_of(MAP({"enum", text_split(argument->choices, ' ')}),
                           make_reference("unknown"));
    switch (argument->type) {
    case ARGUMENT_BOOL:
        return make_reference("boolean");
    case ARGUMENT_INT:
    case ARGUMENT_FLOAT:
        return make_reference("number");
    case ARGUMENT_MAP:
        return make_type_schema("object string null");
    default:
        return value_map();
    }
}

/* Takes ownership of `properties`. */
static struct value *make_closed_map(struct value *properties)
{
    return MAP({"type", value_string("object")}, {"properties", properties},
               {"additionalProperties", value_bool(false)});
}

static struct value *describe_arguments(const struct argument *arguments)
{
    struct value *properties = value_map();
    for (const struct argument *item = arguments; item && item->name; item++) {
        map_set(properties, item->name, describe_argument(item));
        autovalue struct value *aliases = item->aliases ? text_split(item->aliases, ' ') : nullptr;
        LIST_EACH (alias, aliases)
            map_set(properties, value_get_text(alias), describe_argument(item));
    }
    return make_closed_map(properties);
}

static struct value *describe_module(const struct module *module)
{
    struct value *schema = describe_arguments(module->arguments);
    map_set(schema, "type", text_split("object string number boolean null", ' '));
    map_set(schema, "additionalProperties", value_bool(module->traits & MODULE_ANY_ARGUMENT));
    return schema;
}

static struct value *describe_keywords(enum keyword_site site)
{
    struct value *properties = value_map();
    const struct argument *form = nullptr;
    unsigned sites = 0;
    for (size_t i = 0; (form = keyword_get(i, &sites)); i++) {
        if (sites & site)
            map_set(properties, form->name, describe_argument(form));
    }
    return properties;
}

/* Allows additional properties, since any other key may name an Ansible module. */
static struct value *describe_task(void)
{
    struct value *properties = describe_keywords(ON_TASK | ON_BLOCK | ON_INCLUDE);
    for (const char *const *name = (const char *[]){"block", "rescue", "always", nullptr}; *name;
         name++)
        map_set(properties, *name, make_reference("tasks"));
    const struct module *const *modules = module_table;
    for (size_t i = 0; modules[i]; i++)
        map_set(properties, modules[i]->name, describe_module(modules[i]));
    return MAP({"type", value_string("object")}, {"properties", properties});
}

static struct value *describe_entry(void)
{
    struct value *properties = describe_keywords(ON_ENTRY);
    map_set(properties, "hosts", make_type_schema("string number array"));
    map_set(properties, "optional", make_reference("boolean"));
    for (int phase = 0; phase < PHASE_COUNT; phase++)
        map_set(properties, phase_get_name(phase), make_reference("tasks"));
    map_set(properties, "handlers", make_reference("tasks"));
    struct value *list_schema = make_type_schema("array null");
    map_set(list_schema, "items", make_reference("dependency"));
    map_set(properties, "depends_on", make_any_of(make_reference("dependency"), list_schema));
    struct value *entry = make_closed_map(properties);
    map_set(entry, "required", LIST(value_string("hosts")));
    return entry;
}

static struct value *describe_dependency(void)
{
    struct value *schema = describe_arguments(dependency_keys);
    struct value *required = value_list();
    for (const struct argument *key = dependency_keys; key->name; key++) {
        if (key->required)
            list_add(required, value_string(key->name));
    }
    map_set(schema, "required", required);
    return schema;
}

/* Text must match `pattern`, or be a template. */
static struct value *make_scalar_schema(const char *types, const char *pattern)
{
    struct value *schema = make_type_schema(types);
    map_set(schema, "pattern", value_printf("%s%s\\{[{%%]", pattern, *pattern ? "|" : ""));
    return schema;
}

struct value *workflow_build_schema(void)
{
    struct value *tasks = make_type_schema("array null");
    map_set(tasks, "items", make_reference("task"));
    struct value *definitions = MAP(
        {"entry", describe_entry()}, {"dependency", describe_dependency()}, {"tasks", tasks},
        {"task", describe_task()},
        /* YAML 1.1 reads `no` and `on` as booleans, which some choices are. */
        {"unknown", make_scalar_schema("string boolean null", "")},
        {"boolean",
         make_scalar_schema(
             "boolean number string null",
             "^\\s*([Tt]([Rr][Uu][Ee])?|[Ff]([Aa][Ll][Ss][Ee])?|[Yy]([Ee][Ss])?|[Nn][Oo]?|"
             "[Oo][Nn]|[Oo][Ff][Ff]|[01](\\.0)?)\\s*$")},
        {"number", make_scalar_schema("number string null", "^\\s*[-+]?[0-9.][0-9.eE+-]*\\s*$")});
    return MAP({"$schema", value_string("http://json-schema.org/draft-07/schema#")},
               {"title", value_string("e2c workflow.yaml")},
               {"type", text_split("array null", ' ')}, {"items", make_reference("entry")},
               {"definitions", definitions});
}
