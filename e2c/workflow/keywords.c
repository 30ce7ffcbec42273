/* The keywords of entries, blocks and tasks: where each is allowed, and its type. */
#include "lookups/lookups.h"
#include "model.h"
#include "result_parser.h"

#include "e2c/base/text.h"

#include <ctype.h>
#include <string.h>

enum {
    IN_PHASE = ON_BLOCK | ON_INCLUDE | ON_TASK,
    INHERITED = ON_ENTRY | ON_BLOCK | ON_TASK,
    ANYWHERE = ON_ENTRY | IN_PHASE,
};

struct keyword {
    struct argument form;
    unsigned sites;
    /* Optional. Returns the value to store, or NULL after adding an error. */
    struct value *(*load)(const struct value *value, struct diagnostics *diagnostics);
    const char *alternative; /* for an unsupported Ansible keyword: the alternative */
};

bool is_variable_name(const char *name)
{
    if (!name || !*name || isdigit((unsigned char)*name))
        return false;
    while (isalnum((unsigned char)*name) || *name == '_')
        name++;
    return !*name;
}

static void check_lookup(const struct template_use *use, void *found)
{
    if (!use->lookup || lookup_exists(use->lookup))
        return;
    diagnose(found, SEVERITY_ERROR, use->location, "e2c has no lookup '%s'", use->lookup);
    diagnose_misspelling(found, use->lookup,
                         (const char *const[]){"pipe", "env", "file", "fileglob", "template",
                                               "lines", "vars", "first_found", "sequence",
                                               nullptr});
}

void check_templates(const struct value *value, bool is_expression, struct diagnostics *diagnostics)
{
    LIST_EACH (item, value)
        check_templates(item, is_expression, diagnostics);
    MAP_EACH (entry, value)
        check_templates(entry->value, is_expression, diagnostics);
    if (!value_is(value, VALUE_STRING))
        return;
    bool is_bare = is_expression && value->string.length > 0 && !has_template(value);
    autoerror struct error err = {0};
    if ((is_bare || has_template(value)) &&
        template_check(value, is_bare, check_lookup, diagnostics, &err) < 0) {
        error_locate(&err, value->location);
        diagnose_error(diagnostics, &err);
    }
}

[[nodiscard]] static struct value *load_name(const struct value *value,
                                             struct diagnostics *diagnostics)
{
    if (is_variable_name(value_get_text(value)))
        return value_ref(value);
    autofree char *text = value_to_text(value);
    diagnose(diagnostics, SEVERITY_ERROR, value->location, "'%s' cannot name a variable", text);
    diagnose_hint(diagnostics, "use letters, digits and _, and do not start with a digit");
    return nullptr;
}

/* Ansible also takes a list of maps. */
[[nodiscard]] static struct value *load_vars(const struct value *value,
                                             struct diagnostics *diagnostics)
{
    autovalue struct value *maps = value_as_list(value);
    autovalue struct value *vars = value_map();
    LIST_EACH (item, maps) {
        if (!value_is(item, VALUE_MAP)) {
            diagnose(diagnostics, SEVERITY_ERROR, item->location, "'vars' must be a map, not %s",
                     value_get_type_name(item));
            diagnose_hint(diagnostics, "write each variable as 'name: value'");
            return nullptr;
        }
        MAP_EACH (entry, item)
            value_unref(load_name(entry->key, diagnostics));
        map_update(vars, item);
    }
    return STEAL(vars);
}

[[nodiscard]] static struct value *load_environment(const struct value *value,
                                                    struct diagnostics *diagnostics)
{
    autovalue struct value *maps = value_as_list(value);
    LIST_EACH (item, maps) {
        if (!value_is(item, VALUE_MAP) && !has_template(item)) {
            diagnose(diagnostics, SEVERITY_ERROR, item->location,
                     "'environment' must be a map, not %s", value_get_type_name(item));
            diagnose_hint(diagnostics, "write each variable as 'NAME: value'");
            return nullptr;
        }
    }
    return value_ref(value);
}

[[nodiscard]] static struct value *load_loop(const struct value *value,
                                             struct diagnostics *diagnostics)
{
    if (value_is(value, VALUE_LIST) || (value_get_text(value) && has_template(value)))
        return value_ref(value);
    diagnose(diagnostics, SEVERITY_ERROR, value->location, "'loop' needs a list, not %s",
             value_get_type_name(value));
    if (is_variable_name(value_get_text(value)))
        diagnose_hint(diagnostics, "a variable is written \"{{ %s }}\"", value_get_text(value));
    else if (value_is(value, VALUE_MAP))
        diagnose_hint(diagnostics,
                      "use with_dict for a map, and quote a value that starts with {{");
    return nullptr;
}

[[nodiscard]] static struct value *load_loop_control(const struct value *value,
                                                     struct diagnostics *diagnostics)
{
    static const struct argument controls[] = {
        {"loop_var", ARGUMENT_TEXT},
        {"index_var", ARGUMENT_TEXT},
        {"label", ARGUMENT_ANY},
        {"pause", ARGUMENT_FLOAT},
        {"extended", ARGUMENT_BOOL},
        {"extended_allitems", ARGUMENT_BOOL},
        {nullptr},
    };
    static const struct module form = {.name = "loop_control", .arguments = controls};
    if (!value_is(value, VALUE_MAP)) {
        diagnose(diagnostics, SEVERITY_ERROR, value->location, "'loop_control' must be a map");
        return nullptr;
    }
    struct value *control = value_map();
    arguments_collect(&form, value, control, diagnostics);
    arguments_check(&(struct task){.location = value->location, .module = &form, .args = control},
                    true, diagnostics);
    MAP_EACH (entry, control) {
        if (text_ends_with(value_get_text(entry->key), "_var") && !has_template(entry->value))
            value_unref(load_name(entry->value, diagnostics));
    }
    return control;
}

[[nodiscard]] static struct value *load_check_mode(const struct value *value,
                                                   struct diagnostics *diagnostics)
{
    if (!value_as_bool(value, true))
        return value_ref(value);
    diagnose(diagnostics, SEVERITY_ERROR, value->location, "e2c has no check mode");
    diagnose_hint(diagnostics, "rehearse with 'e2c plan --tasks' or '--on local'");
    return nullptr;
}

[[nodiscard]] static struct value *load_condition(const struct value *value,
                                                  struct diagnostics *diagnostics)
{
    autovalue struct value *conditions = value_as_list(value);
    LIST_EACH (item, conditions) {
        if (value_is(item, VALUE_MAP)) {
            diagnose(diagnostics, SEVERITY_ERROR, item->location, "a condition cannot be a map");
            diagnose_hint(diagnostics, "quote a condition that holds ': ' or starts with {");
            return nullptr;
        }
    }
    return value_ref(value);
}

#define CHOICE(name, words) {name, ARGUMENT_TEXT, .choices = words}

static const struct keyword keywords[] = {
    {{"name", ARGUMENT_TEXT}, ANYWHERE},
    {{"vars", ARGUMENT_ANY}, ANYWHERE, load_vars},
    {{"tags", ARGUMENT_LIST}, ANYWHERE},
    {{"ignore_errors", ARGUMENT_BOOL}, ANYWHERE},
    {{"no_log", ARGUMENT_BOOL}, ANYWHERE},
    {{"run_once", ARGUMENT_BOOL}, ANYWHERE},
    {{"timeout", ARGUMENT_FLOAT}, ANYWHERE},
    {{"when", ARGUMENT_CONDITION}, IN_PHASE, load_condition},

    {{"environment", ARGUMENT_ANY}, INHERITED, load_environment},
    {{"become", ARGUMENT_BOOL}, INHERITED},
    {{"become_user", ARGUMENT_TEXT}, INHERITED},
    {CHOICE("become_method", "sudo su"), INHERITED},
    {{"remote_user", ARGUMENT_TEXT}, INHERITED},
    {CHOICE("connection", "ssh smart paramiko local"), INHERITED},
    {{"any_errors_fatal", ARGUMENT_BOOL}, INHERITED},
    {{"abort_on_failure", ARGUMENT_BOOL}, INHERITED},
    {{"ignore_unreachable", ARGUMENT_BOOL}, INHERITED},
    {{"throttle", ARGUMENT_INT}, INHERITED},
    {{"check_mode", ARGUMENT_BOOL}, INHERITED, load_check_mode},
    {{"diff", ARGUMENT_BOOL}, INHERITED},
    {{"delegate_to", ARGUMENT_TEXT}, ON_BLOCK | ON_TASK},
    {{"delegate_facts", ARGUMENT_BOOL}, ON_BLOCK | ON_TASK},
    {{"notify", ARGUMENT_ANY}, ON_BLOCK | ON_TASK},

    {{"register", ARGUMENT_TEXT}, ON_INCLUDE | ON_TASK, load_name},
    {{"loop", ARGUMENT_ANY}, ON_INCLUDE | ON_TASK, load_loop},
    {{"loop_control", ARGUMENT_ANY}, ON_INCLUDE | ON_TASK, load_loop_control},
    {{"listen", ARGUMENT_ANY}, ON_INCLUDE | ON_TASK},
    {{"until", ARGUMENT_CONDITION}, ON_TASK, load_condition},
    {{"retries", ARGUMENT_INT}, ON_TASK},
    {{"delay", ARGUMENT_FLOAT}, ON_TASK},
    {{"failed_when", ARGUMENT_CONDITION}, ON_TASK, load_condition},
    {{"changed_when", ARGUMENT_CONDITION}, ON_TASK, load_condition},
    {{"results", ARGUMENT_ANY}, ON_TASK, result_parser_load_patterns},
    {{"async", ARGUMENT_FLOAT}, ON_TASK},
    {{"poll", ARGUMENT_FLOAT}, ON_TASK},

    {{"vars_files", ARGUMENT_ANY}, ON_ENTRY},
    {{"gather_facts", ARGUMENT_BOOL}, ON_ENTRY},
    {{"serial", ARGUMENT_ANY}, ON_ENTRY},
    {CHOICE("strategy", "linear"), ON_ENTRY},
    {CHOICE("order", "inventory"), ON_ENTRY},

    /* Read where entries and tasks are loaded; here for messages. */
    {{"hosts"}, ON_ENTRY},
    {{"optional"}, ON_ENTRY},
    {{"depends_on"}, ON_ENTRY},
    {{"prepare"}, ON_ENTRY},
    {{"launch"}, ON_ENTRY},
    {{"finalize"}, ON_ENTRY},
    {{"handlers"}, ON_ENTRY},
    {{"block"}},
    {{"rescue"}},
    {{"always"}},
    {{"args"}},
    {{"action"}},
    {{"local_action"}},
    {{"with_items"}},

    {{"tasks"}, .alternative = "put tasks under prepare, launch or finalize"},
    {{"pre_tasks"}, .alternative = "put tasks under prepare, launch or finalize"},
    {{"post_tasks"}, .alternative = "put tasks under prepare, launch or finalize"},
    {{"roles"}, .alternative = "use import_tasks on the role's tasks/main.yml"},
    {{"vars_prompt"}, .alternative = "use vars, or workflow_env.yaml with --app_conf"},
    {{"module_defaults"}, .alternative = "give the arguments to each task; a YAML anchor helps"},
    {{"collections"}, .alternative = "write each module's full name"},
    {{"max_fail_percentage"},
     .alternative = "any failed node fails the phase; see any_errors_fatal"},
    {{"force_handlers"}, .alternative = "use a block with 'always'"},
    {{"gather_subset"}, .alternative = "remove it: facts are gathered only when used"},
    {{"gather_timeout"}, .alternative = "remove it: facts are gathered only when used"},
    {{"become_flags"}, .alternative = "e2c changes user itself, without sudo; see 'environment'"},
    {{"become_exe"}, .alternative = "e2c changes user itself, without sudo"},
    {{"port"}, .alternative = "give the port in layers_services.yaml"},
    {{"debugger"}, .alternative = "keep the nodes with --keep, then use 'e2c ssh'"},
    {{"sudo"}, .alternative = "use 'become'"},
    {{"sudo_user"}, .alternative = "use 'become' and 'become_user'"},
};

static const struct keyword *find_keyword(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(keywords); i++) {
        if (text_equal(keywords[i].form.name, name))
            return &keywords[i];
    }
    return nullptr;
}

bool keyword_is_known(const char *name)
{
    return find_keyword(name) != nullptr;
}

const struct argument *keyword_get(size_t index, unsigned *sites)
{
    if (index >= ARRAY_LEN(keywords))
        return nullptr;
    *sites = keywords[index].sites;
    return &keywords[index].form;
}

static const char *get_site_name(enum keyword_site site)
{
    if (site == ON_ENTRY)
        return "an entry";
    if (site == ON_BLOCK)
        return "a block or an import";
    return site == ON_INCLUDE ? "include_tasks" : "a task";
}

static void report_unknown_keyword(const char *name, struct source_location location,
                                   enum keyword_site site, struct diagnostics *diagnostics)
{
    const char *keyword_names[ARRAY_LEN(keywords) + 1] = {0};
    size_t count = 0;
    for (size_t i = 0; i < ARRAY_LEN(keywords); i++) {
        const struct keyword *item = &keywords[i];
        if (!item->alternative && (item->sites ? item->sites & site : site != ON_ENTRY))
            keyword_names[count++] = item->form.name;
    }
    diagnose(diagnostics, SEVERITY_ERROR, location, "'%s' is not a keyword of %s", name,
             get_site_name(site));
    if (!diagnose_misspelling(diagnostics, name, keyword_names) && site == ON_ENTRY)
        diagnose_hint(diagnostics,
                      "tasks go under prepare, launch or finalize, and variables under vars");
}

static void report_misplaced_keyword(const struct keyword *keyword, struct source_location location,
                                     enum keyword_site site, struct diagnostics *diagnostics)
{
    const char *name = keyword->form.name;
    if (keyword->alternative) {
        diagnose(diagnostics, SEVERITY_ERROR, location, "the keyword '%s' is not supported", name);
        diagnose_hint(diagnostics, "%s", keyword->alternative);
        return;
    }
    diagnose(diagnostics, SEVERITY_ERROR, location, "'%s' cannot be used on %s", name,
             get_site_name(site));
    if (site == ON_INCLUDE && (keyword->sites & ON_BLOCK))
        diagnose_hint(diagnostics, "put it under the 'apply' argument, or use import_tasks");
    else if (site == ON_BLOCK && (keyword->sites & ON_INCLUDE))
        diagnose_hint(diagnostics, "put it on each task, or on an include_tasks");
    else if (keyword->sites == ON_ENTRY)
        diagnose_hint(diagnostics, "it belongs to the entry, beside 'hosts'");
    else if (keyword->sites == 0)
        diagnose_hint(diagnostics,
                      "check its indentation; rescue and always need a block beside them");
    else
        diagnose_hint(diagnostics, "put it on each task");
}

static struct value *load_plain(const struct keyword *keyword, const struct value *value,
                                struct diagnostics *diagnostics)
{
    if (has_template(value))
        return value_ref(value);
    autoerror struct error err = {0};
    struct value *converted = argument_convert(&keyword->form, value, &err);
    if (!converted)
        diagnose_error(diagnostics, &err);
    return converted;
}

void keyword_load(const struct pair *pair, enum keyword_site site, struct value *into,
                  struct diagnostics *diagnostics)
{
    autofree char *name = value_to_text(pair->key);
    const struct keyword *keyword = find_keyword(name);
    if (!keyword) {
        report_unknown_keyword(name, pair->key->location, site, diagnostics);
    } else if (!(keyword->sites & site)) {
        report_misplaced_keyword(keyword, pair->key->location, site, diagnostics);
    } else if (!value_is(pair->value, VALUE_NULL)) {
        struct value *value = keyword->load ? keyword->load(pair->value, diagnostics)
                                            : load_plain(keyword, pair->value, diagnostics);
        check_templates(value, keyword->form.type == ARGUMENT_CONDITION, diagnostics);
        map_set(into, name, value);
    }
}
