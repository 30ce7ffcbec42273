/* Detects undefined variables and fields. A variable that holds a template is checked where it is
 * used, since that is where it is rendered. */
#include "check.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <string.h>

bool checker_is_first_report(struct workflow_checker *checker, struct source_location location,
                             const char *subject)
{
    autofree char *key =
        xasprintf("%s:%d:%s", location.file ? location.file : "", location.line, subject);
    bool is_first = !map_get(checker->reported, key);
    map_set(checker->reported, key, value_null());
    return is_first;
}

static void visit_string(const struct value *string, bool is_expression, template_visitor *visit,
                         void *context, struct error *err)
{
    bool is_bare = is_expression && string->is_template && !has_template(string);
    if (string->string.length > 0 && (is_bare || has_template(string)))
        (void)template_check(string, is_bare, visit, context, err);
}

static char *format_guard_name(const char *variable, const char *attribute)
{
    return attribute ? xasprintf("%s.%s", variable, attribute) : xstrdup(variable);
}

static void record_guard(const struct template_use *use, void *guards)
{
    if (!use->variable || !use->guarded)
        return;
    autofree char *name = format_guard_name(use->variable, use->attribute);
    map_set(guards, use->variable, value_null());
    map_set(guards, name, value_null());
}

void collect_guards(const struct value *value, bool is_expression, struct value *guards)
{
    LIST_EACH (item, value)
        collect_guards(item, is_expression, guards);
    autoerror struct error ignored = {0};
    if (value_get_text(value))
        visit_string(value, is_expression, record_guard, guards, &ignored);
}

struct use_search {
    struct check_context scope;
    struct value *followed; /* the variables visited so far */
};

static void search_value(const struct use_search *search, const struct value *value,
                         bool is_expression);

static void open_check_context(struct variable_scope *view, const struct check_context *scope,
                               size_t host)
{
    scope_init(view, scope->checker->play, scope->hosts->items[host], scope->frame);
    view->locals = scope->locals;
}

static const char *find_closest_key(const struct value *map, const char *word)
{
    autofree const char **keys = xcalloc(value_get_count(map) + 1, sizeof(char *));
    size_t count = 0;
    MAP_EACH (entry, map) {
        if (value_get_text(entry->key))
            keys[count++] = value_get_text(entry->key);
    }
    return text_find_closest(word, keys);
}

static bool is_from_configuration(const struct play *play, const char *name)
{
    MAP_EACH (entry, play->workflow->scenario->workflow_env) {
        if (text_starts_with(name, "env_") && map_get(entry->value, name + strlen("env_")))
            return true;
    }
    return strcmp(name, "app_conf") == 0;
}

static void add_cause_hint(const struct check_context *scope, const char *name)
{
    const struct workflow_checker *checker = scope->checker;
    const struct play *play = checker->play;
    struct variable_scope view;
    open_check_context(&view, scope, 0);
    autovalue struct value *visible = scope_list_variables(&view);
    const char *closest = find_closest_key(visible, name);
    const char *definition = map_get_text(checker->definitions, name);
    if (is_from_configuration(play, name) && play->run.phase == PHASE_PREPARE)
        diagnose_hint(checker->diagnostics,
                      "prepare runs once for all configurations, so it has none");
    else if (is_from_configuration(play, name) && play->run.app_conf)
        diagnose_hint(checker->diagnostics, "add it to '%s' in workflow_env.yaml",
                      play->run.app_conf);
    else if (is_from_configuration(play, name))
        diagnose_hint(checker->diagnostics, "it exists only with --app_conf");
    else if (definition)
        diagnose_hint(checker->diagnostics,
                      "the task at %s defines it, but only for the rest of its own entry and phase",
                      definition);
    else if (closest)
        diagnose_hint(checker->diagnostics, "did you mean '%s'?", closest);
    else if (text_starts_with(name, "ansible_"))
        diagnose_hint(checker->diagnostics,
                      "'setup' with 'register' shows the facts that e2c gathers");
    else if (strcmp(name, "item") == 0)
        diagnose_hint(checker->diagnostics, "add a loop, or use the name that 'loop_var' gives");
    else
        diagnose_hint(checker->diagnostics, "define it under 'vars', or add '| default(...)'");
}

static void report_variable(const struct check_context *scope, const struct template_use *use)
{
    struct workflow_checker *checker = scope->checker;
    const struct play *play = checker->play;
    if (checker->has_unknown_definitions || play->lacks_dependency ||
        !checker_is_first_report(checker, use->location, use->variable))
        return;
    if (checker->is_conf_open && play->run.phase != PHASE_PREPARE &&
        is_from_configuration(play, use->variable)) {
        if (checker_is_first_report(checker, (struct source_location){0}, "app_conf"))
            diagnose(checker->diagnostics, SEVERITY_NOTE, use->location,
                     "'%s' is defined only when the workflow runs with --app_conf", use->variable);
        return;
    }
    bool is_uncertain = checker->has_ansible_task || scope->may_be_unread;
    diagnose(checker->diagnostics, is_uncertain ? SEVERITY_WARNING : SEVERITY_RISK, use->location,
             "nothing defines the variable '%s'", use->variable);
    diagnose_set_kind(checker->diagnostics, ERROR_UNDEFINED_VARIABLE);
    add_cause_hint(scope, use->variable);
}

static void add_fields_hint(struct diagnostics *diagnostics, const struct value *record,
                            const char *field)
{
    const char *closest = find_closest_key(record, field);
    autovalue struct value *fields = value_list();
    MAP_EACH (entry, record)
        list_add(fields, value_ref(entry->key));
    autofree char *listed = text_join(fields, ", ");
    if (closest)
        diagnose_hint(diagnostics, "did you mean '%s'?", closest);
    else
        diagnose_hint(diagnostics, "it has %.300s; others come from a plugin's 'extra'", listed);
}

/* For `_self` and the records of depends_on. */
static void check_field(const struct check_context *scope, const struct template_use *use)
{
    static const char *const methods[] = {"get", "items", "keys", "values", "copy", nullptr};
    /* A node's IPv6 address is unknown until the node is acquired. */
    static const char *const run_time_fields[] = {"__address6__", "url6", "__url6__", "gateway",
                                                  nullptr};
    const struct value *nodes_without_field = nullptr;
    autovalue struct value *names = value_list();
    for (size_t i = 0; i < scope->hosts->count; i++) {
        struct variable_scope view;
        open_check_context(&view, scope, i);
        const struct value *record = scope_get_stored_variable(&view, use->variable);
        bool is_record = record == map_get(view.host->plan_variables, use->variable) ||
                         record == map_get(view.play->plan_variables, use->variable);
        if (!is_record || !value_is(record, VALUE_MAP) || map_get(record, use->attribute) ||
            text_is_one_of(use->attribute, methods) ||
            (view.host->node->is_placeholder && text_is_one_of(use->attribute, run_time_fields)))
            continue;
        nodes_without_field = record;
        list_add(names, value_ref(view.host->name));
    }
    if (!nodes_without_field ||
        (!scope->is_certain && value_get_count(names) < scope->hosts->count) ||
        !checker_is_first_report(scope->checker, use->location, use->attribute))
        return;
    autofree char *nodes = text_fold_names(names);
    diagnose(scope->checker->diagnostics, scope->may_be_unread ? SEVERITY_WARNING : SEVERITY_RISK,
             use->location, "%s has no field '%s' on %s", use->variable, use->attribute, nodes);
    add_fields_hint(scope->checker->diagnostics, nodes_without_field, use->attribute);
}

static void check_use(const struct template_use *use, void *context)
{
    const struct use_search *search = context;
    const struct check_context *scope = &search->scope;
    if (!use->variable || use->guarded || is_magic_variable(scope->checker->play, use->variable))
        return;
    const struct value *value = nullptr;
    for (size_t i = 0; i < scope->hosts->count && !value; i++) {
        struct variable_scope view;
        open_check_context(&view, scope, i);
        value = scope_get_stored_variable(&view, use->variable);
    }
    bool is_guarded = map_get(scope->guards, use->variable) != nullptr;
    if (!value && !is_guarded && !is_fact_name(use->variable))
        report_variable(scope, use);
    autofree char *full_name = format_guard_name(use->variable, use->attribute);
    if (value && use->attribute && !map_get(scope->guards, full_name))
        check_field(scope, use);
    if (value && !is_guarded && !map_get(search->followed, use->variable)) {
        map_set(search->followed, use->variable, value_null());
        search_value(search, value, false);
    }
}

static void search_value(const struct use_search *search, const struct value *value,
                         bool is_expression)
{
    LIST_EACH (item, value)
        search_value(search, item, is_expression);
    MAP_EACH (entry, value)
        search_value(search, entry->value, is_expression);
    const char *text = value_get_text(value);
    if (!text)
        return;
    struct use_search inner = *search;
    if (strstr(text, "if ") || strstr(text, " and ") || strstr(text, " or "))
        inner.scope.is_certain = false;
    autoerror struct error err = {0};
    visit_string(value, is_expression, check_use, &inner, &err);

    /* Loading has already checked every string, except those in files of variables. */
    struct workflow_checker *checker = search->scope.checker;
    if (err.message && value->location.file &&
        map_get(checker->play->files, value->location.file) &&
        checker_is_first_report(checker, value->location, "syntax"))
        diagnose_error(checker->diagnostics, &err);
}

void check_uses(const struct check_context *scope, const struct value *value, bool is_expression)
{
    autovalue struct value *followed = value_map();
    if (scope->hosts->count > 0)
        search_value(&(struct use_search){*scope, followed}, value, is_expression);
}

static void check_file_use(const struct template_use *use, void *context)
{
    static const char *const template_variables[] = {"template_path", "template_fullpath",
                                                     "template_destpath", nullptr};
    struct use_search search = *(const struct use_search *)context;
    search.scope.may_be_unread = use->conditional;
    search.scope.is_certain &= !use->conditional;
    if (use->variable && !text_is_one_of(use->variable, template_variables))
        check_use(use, &search);
}

void check_template_file(const struct check_context *scope, const char *path,
                         const struct value *args)
{
    autobuffer struct buffer text = {0};
    autovalue struct value *followed = value_map();
    autoerror struct error err = {0};
    if (file_read(path, TEMPLATE_SIZE_LIMIT, &text, &err) == 0 &&
        template_check_file(buffer_get_text(&text), text.length, path,
                            template_module_get_options(args), check_file_use,
                            &(struct use_search){*scope, followed}, &err) == 0)
        return;
    error_locate(&err, scope->frame->location);
    if (!checker_is_first_report(scope->checker, err.location, "syntax"))
        return;
    diagnostics_add_error(scope->checker->diagnostics, SEVERITY_RISK, &err);
}
