/* The entries of workflow.yaml. */
#include "play.h"

#include "e2c/base/text.h"

#include <string.h>

static const char *const phase_names[] = {"prepare", "launch", "finalize"};

const char *phase_get_name(enum phase phase)
{
    return phase_names[phase];
}

/* Returns `value`, which must be a constant of type `form`; NULL if it is absent or invalid. */
[[nodiscard]] static struct value *load_constant(const struct argument *form,
                                                 const struct value *value,
                                                 struct diagnostics *diagnostics)
{
    if (!value || value->type == VALUE_NULL)
        return nullptr;
    autoerror struct error err = {0};
    struct value *converted = nullptr;
    if (has_template(value))
        error_at(&err, value->location, "'%s' cannot be a template", form->name);
    else
        converted = argument_convert(form, value, &err);
    if (!converted)
        diagnose_error(diagnostics, &err);
    return converted;
}

static enum grouping parse_grouping(const char *name)
{
    if (text_equal(name, "asarray"))
        return GROUPING_ASARRAY;
    if (text_equal(name, "aggregate"))
        return GROUPING_AGGREGATE;
    return text_equal(name, "address_match") ? GROUPING_ADDRESS_MATCH : GROUPING_ROUND_ROBIN;
}

const struct argument dependency_keys[] = {
    {"service_selector", ARGUMENT_TEXT, true},
    {"prefix", ARGUMENT_TEXT, true},
    {"grouping", ARGUMENT_TEXT, .choices = "round_robin asarray aggregate address_match"},
    {"array_info", ARGUMENT_TEXT, .choices = "id hostname"},
    {"optional", ARGUMENT_BOOL},
    {nullptr},
};

static void load_dependency(struct entry *entry, const struct value *map,
                            struct diagnostics *diagnostics)
{
    static const struct module form = {.name = "depends_on", .arguments = dependency_keys};
    size_t initial_count = diagnostics->count;
    autovalue struct value *fields = value_map();
    autovalue struct value *settings = value_map();
    arguments_collect(&form, map, fields, diagnostics);
    for (const struct argument *key = dependency_keys; key->name; key++)
        map_set(settings, key->name, load_constant(key, map_get(fields, key->name), diagnostics));
    const struct value *selector = map_get(fields, "service_selector");
    const char *prefix = map_get_text(fields, "prefix");
    if (!value_get_text(selector) || !is_variable_name(prefix)) {
        entry->has_bad_dependency = true;
        if (diagnostics->count > initial_count)
            return;
        diagnose(diagnostics, SEVERITY_ERROR, map->location,
                 "depends_on needs a service_selector, and a prefix that can name a variable");
        diagnose_hint(diagnostics, "for example: {service_selector: cloud.*, prefix: server}");
        return;
    }
    *APPEND(entry->dependencies, entry->dependency_count) = (struct dependency){
        .selector = selector,
        .prefix = prefix,
        .grouping = parse_grouping(map_get_text(settings, "grouping")),
        .lists_host_names = text_equal(map_get_text(settings, "array_info"), "hostname"),
        .optional = map_get_bool(settings, "optional", false),
    };
}

/* Ansible also takes a list of patterns. */
static void load_selector(struct entry *entry, const struct value *hosts,
                          struct diagnostics *diagnostics)
{
    static const struct argument form = {"hosts", ARGUMENT_ANY};
    autovalue struct value *checked = load_constant(&form, hosts, diagnostics);
    autovalue struct value *patterns = value_as_list(checked);
    if (value_get_count(patterns) > 0 && !value_is(hosts, VALUE_MAP)) {
        autofree char *joined = text_join(patterns, ",");
        entry->selector = string_with_origin(hosts, joined, strlen(joined));
    } else if (!has_template(hosts)) {
        diagnose(diagnostics, SEVERITY_ERROR, entry->location,
                 "this entry has no selector under 'hosts'");
        diagnose_hint(diagnostics, "say where its tasks run, as in 'hosts: cloud.*'");
    }
}

static struct task_list *find_task_list(struct entry *entry, const char *name)
{
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
        if (text_equal(name, phase_names[phase]))
            return &entry->phases[phase];
    }
    return text_equal(name, "handlers") ? &entry->handlers : nullptr;
}

[[gnu::nonnull]] static void load_entry_key(const struct workflow *workflow, struct entry *entry,
                                            const struct pair *pair,
                                            struct diagnostics *diagnostics)
{
    static const struct argument optional_form = {"optional", ARGUMENT_BOOL};
    const char *name = value_get_text(pair->key);
    struct task_list *tasks = find_task_list(entry, name);
    if (tasks) {
        task_list_load(workflow, pair->value, tasks, diagnostics);
    } else if (text_equal(name, "optional")) {
        autovalue struct value *optional = load_constant(&optional_form, pair->value, diagnostics);
        entry->optional = value_is_truthy(optional);
    } else if (text_equal(name, "depends_on")) {
        autovalue struct value *dependencies = value_as_list(pair->value);
        LIST_EACH (item, dependencies)
            load_dependency(entry, item, diagnostics);
    } else if (!text_equal(name, "hosts")) {
        keyword_load(pair, ON_ENTRY, entry->keywords, diagnostics);
    }
}

static void load_entry(struct workflow *workflow, const struct value *map,
                       struct diagnostics *diagnostics)
{
    if (!value_is(map, VALUE_MAP)) {
        diagnose(diagnostics, SEVERITY_ERROR, map->location, "an entry must be a map, not %s",
                 value_get_type_name(map));
        diagnose_hint(diagnostics, "start it with '- hosts: SELECTOR'");
        return;
    }
    struct entry *entry = APPEND(workflow->entries, workflow->entry_count);
    entry->location = map->location;
    entry->keywords = value_map();
    load_selector(entry, map_get(map, "hosts"), diagnostics);
    MAP_EACH (pair, map)
        load_entry_key(workflow, entry, pair, diagnostics);
    entry_resolve_includes(workflow, entry, diagnostics);
}

struct workflow *workflow_load(const struct scenario *scenario, const char *artifacts_directory,
                               struct diagnostics *diagnostics)
{
    struct workflow *workflow = xcalloc(1, sizeof *workflow);
    workflow->scenario = scenario;
    workflow->artifacts_directory = xstrdup(artifacts_directory);
    const struct value *entries = scenario->workflow;
    if (entries && entries->type != VALUE_LIST && entries->type != VALUE_NULL) {
        diagnose(diagnostics, SEVERITY_ERROR, entries->location,
                 "a workflow is a list of entries, not %s", value_get_type_name(entries));
        diagnose_hint(diagnostics, "start each entry with '- hosts: SELECTOR'");
    }
    LIST_EACH (item, entries)
        load_entry(workflow, item, diagnostics);
    return workflow;
}

void workflow_destroy(struct workflow *workflow)
{
    if (!workflow)
        return;
    for (size_t i = 0; i < workflow->entry_count; i++) {
        struct entry *entry = &workflow->entries[i];
        value_unref(entry->keywords);
        value_unref(entry->selector);
        free(entry->dependencies);
        for (int phase = 0; phase < PHASE_COUNT; phase++)
            task_list_clear(&entry->phases[phase]);
        task_list_clear(&entry->handlers);
    }
    free(workflow->entries);
    free(workflow->artifacts_directory);
    free(workflow);
}
