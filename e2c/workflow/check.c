/* Static checks of a workflow against its plan. */
#include "check.h"

#include "access_analysis.h"
#include "roles.h"
#include "run.h"
#include "walk.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <string.h>

/* Maps each variable that the task registers or sets to the task's location. */
static bool find_definitions(const struct task_visit *visit, void *locations)
{
    const struct task *task = visit->task;
    autofree char *location = source_location_format(task->location);
    autovalue struct value *location_name =
        value_string(location ? path_get_basename(location) : "");
    if (map_get_text(task->keywords, "register"))
        map_set(locations, map_get_text(task->keywords, "register"), value_ref(location_name));
    MAP_EACH (entry, module_has_trait(task->module, MODULE_SETS_VARIABLES) ? task->args : nullptr)
        map_put(locations, value_ref(entry->key), value_ref(location_name));
    return true;
}

static const struct task_walker definition_walker = {find_definitions, .visits_disabled = true};

static void define_variable(const struct workflow_checker *checker, const char *name)
{
    const struct host_set *members = &checker->play->members;
    for (size_t i = 0; i < members->count; i++)
        map_set(members->items[i]->set, name, make_unknown_value());
}

static void define_results(struct workflow_checker *checker, const struct task *task)
{
    autovalue struct value *names = value_map();
    task_walk_list(&definition_walker, &(struct task_list){(struct task **)&task, 1}, nullptr,
                   names);
    MAP_EACH (entry, names) {
        checker->has_unknown_definitions |= has_template(entry->key);
        define_variable(checker, value_get_text(entry->key));
    }
}

/* Reports a missing or invalid file; other errors only mean that its name is not known yet. */
static void report_file(const struct check_context *scope, struct source_location location,
                        struct error *err)
{
    struct workflow_checker *checker = scope->checker;
    const struct play *play = checker->play;
    bool is_missing = err->code == ENOENT;
    bool is_inside = !is_missing && err->location.file &&
                     !text_equal(err->location.file, location.file) &&
                     map_get(play->files, err->location.file);
    if (is_missing &&
        (!play->workflow->artifacts_directory || checker->may_have_written || !scope->is_certain))
        return;
    if ((!is_missing && !is_inside) || !checker_is_first_report(checker, location, err->message))
        return;
    if (is_missing)
        err->location = location;
    diagnostics_add_error(checker->diagnostics, is_missing ? SEVERITY_RISK : SEVERITY_ERROR, err);
}

static void include_variables(const struct check_context *scope, const struct task *task)
{
    for (size_t i = 0; i < scope->hosts->count; i++) {
        struct variable_scope view;
        scope_init(&view, scope->checker->play, scope->hosts->items[i], scope->frame);
        view.locals = scope->locals;
        autoerror struct error err = {0};
        autovalue struct value *args = arguments_render(task, &view.scope, &err);
        autovalue struct value *result =
            args ? task->module->define_variables(&view, args, &err) : nullptr;
        if (!result) {
            report_file(scope, task->location, &err);
            scope->checker->has_unknown_definitions = true;
            return;
        }
        map_update(view.host->included, map_get(result, "ansible_facts"));
    }
}

/* Returns the arguments that set the template syntax, or NULL if they are known only at run
 * time. */
static struct value *get_template_syntax(const struct task *task, const struct variable_scope *view)
{
    autovalue struct value *source_value = value_map();
    MAP_EACH (entry, task->args) {
        if (text_ends_with(value_get_text(entry->key), "_string"))
            map_put(source_value, value_ref(entry->key), value_ref(entry->value));
    }
    autoerror struct error ignored = {0};
    return template_expand(source_value, &view->scope, &ignored);
}

/* Reports a missing ROLE_CONTROLLER_SOURCE, and checks its content if it is a template. */
static void check_source(const struct check_context *scope, const struct task *task,
                         const struct variable_scope *view)
{
    autotaskpath struct task_path source = task_resolve_path(task, ROLE_CONTROLLER_SOURCE, view);
    if (!source.name || !task_requires_source(task, &source, view))
        return;
    autoerror struct error err = {0};
    autofree char *path = scope_find_source(view, source.name, source.role->subdirectory, &err);
    if (!path)
        report_file(scope, source.location, &err);
    autovalue struct value *syntax = path && (source.role->traits & PATH_IS_TEMPLATE)
                                         ? get_template_syntax(task, view)
                                         : nullptr;
    if (syntax)
        check_template_file(scope, path, syntax);
}

static bool may_write_on_controller(const struct task *task, const struct variable_scope *view)
{
    /* `view` is of one host, and a delegate may differ on the others. */
    if (frame_get_keyword(view->frame, "delegate_to") || view_predict_target(view) != view->host ||
        view->host == play_get_localhost(view->play))
        return true;
    return module_evaluate_role(task->module, ROLE_CONTROLLER_DESTINATION, task->args, nullptr) !=
               ROLE_INACTIVE ||
           (task->more_args && module_find_role(task->module, ROLE_CONTROLLER_DESTINATION));
}

static bool are_names_pending(const struct plan *plan)
{
    for (size_t i = 0; i < plan->node_count; i++) {
        if (plan->nodes[i]->name_is_pending)
            return true;
    }
    return false;
}

static void check_references(const struct check_context *scope, const struct variable_scope *view)
{
    struct workflow_checker *checker = scope->checker;
    const struct value *delegate = frame_get_keyword(scope->frame, "delegate_to");
    const struct value *notify = frame_get_keyword(scope->frame, "notify");
    autoerror struct error err = {0};
    autovalue struct value *handlers = value_map();
    const char *name = has_template(delegate) ? nullptr : value_get_text(delegate);
    /* Placeholders do not have the nodes' addresses. */
    bool is_address = name && (strchr(name, ':') || name[strspn(name, "0123456789.")] == '\0');
    if (name && !is_address && !are_names_pending(checker->play->plan) &&
        !play_find_delegate(checker->play, name, &err))
        error_locate(&err, delegate->location);
    else if (notify && !has_template(notify))
        (void)scope_find_handlers(view, handlers, &err);
    if (err.message && checker_is_first_report(checker, err.location, err.message))
        diagnose_error(checker->diagnostics, &err);
}

static void check_arguments(const struct check_context *scope, const struct task *task)
{
    MAP_EACH (entry, task->args) {
        const struct argument *argument =
            task->module ? argument_find(task->module, value_get_text(entry->key)) : nullptr;
        autovalue struct value *guards = value_copy(scope->guards);
        struct check_context inner = *scope;
        inner.guards = guards;
        bool is_expression = argument_is_expression(argument);
        if (is_expression)
            collect_guards(entry->value, true, guards);
        check_uses(&inner, entry->value, is_expression);
    }
    check_uses(scope, task->more_args, false);
    check_uses(scope, task->free_form, false);
    static const char *const rendered_keywords[] = {
        "delegate_to", "become", "become_user", "timeout", "async", "poll", "retries", "delay"};
    for (size_t i = 0; i < ARRAY_LEN(rendered_keywords); i++)
        check_uses(scope, frame_get_keyword(scope->frame, rendered_keywords[i]), false);
    bool runs_programs = !task->module || (task->module->traits & MODULE_COMMAND_LINE);
    for (const struct task_frame *frame = scope->frame; frame && runs_programs;
         frame = frame->outer)
        check_uses(scope, map_get(frame->keywords, "environment"), false);
}

static void check_action(const struct check_context *scope, const struct task *task)
{
    struct workflow_checker *checker = scope->checker;
    struct variable_scope view;
    scope_init(&view, checker->play, scope->hosts->items[0], scope->frame);
    view.locals = scope->locals;
    check_arguments(scope, task);
    check_references(scope, &view);
    if (task->kind == TASK_MODULE)
        check_source(scope, task, &view);
    if (module_has_trait(task->module, MODULE_LOADS_VARIABLES))
        include_variables(scope, task);

    bool may_give_facts = task->kind == TASK_ANSIBLE &&
                          (strstr(task->action, "facts") || strstr(task->action, "getent"));
    checker->has_unknown_definitions |=
        may_give_facts ||
        (module_has_trait(task->module, MODULE_SETS_VARIABLES) && task->more_args);
    checker->has_ansible_task |= task->kind == TASK_ANSIBLE;
    checker->may_have_written |= may_write_on_controller(task, &view);
    define_results(checker, task);
    static const char *const verdict_keywords[] = {"until", "failed_when", "changed_when"};
    for (size_t i = 0; i < ARRAY_LEN(verdict_keywords); i++)
        check_uses(scope, map_get(task->keywords, verdict_keywords[i]), true);
}

static void check_included(struct check_context *scope, const struct task_visit *visit)
{
    check_uses(scope, visit->task->args, false);
    scope->checker->has_unknown_definitions |= task_has_unknown_body(visit->task);
    task_walk_children(visit, scope);
    define_results(scope->checker, visit->task);
}

/* Keeps in `hosts` only those for which `condition` may hold. */
static void filter_hosts(struct check_context *scope, const struct value *condition,
                         struct host_set *hosts)
{
    struct host_set retained = {0};
    for (size_t i = 0; i < hosts->count; i++) {
        struct variable_scope view;
        scope_init(&view, scope->checker->play, hosts->items[i], scope->frame);
        view.locals = scope->locals;
        autoerror struct error ignored = {0};
        int is_true = template_evaluate_condition(condition, &view.scope, &ignored);
        if (is_true != 0)
            host_set_add(&retained, hosts->items[i]);
        scope->is_certain &= is_true >= 0;
    }
    host_set_clear(hosts);
    *hosts = retained;
}

static bool check_task(const struct task_visit *visit, void *context)
{
    const struct check_context *outer = context;
    const struct task *task = visit->task;
    autovalue struct value *guards = value_copy(outer->guards);
    autohosts struct host_set hosts = {0};
    for (size_t i = 0; i < outer->hosts->count; i++)
        host_set_add(&hosts, outer->hosts->items[i]);
    bool is_certain = outer->is_certain && !visit->is_in_rescue && !visit->has_rescue;
    struct check_context scope = {outer->checker, visit->frame, nullptr,
                                  &hosts,         is_certain,   guards};
    if (visit->is_in_rescue) {
        define_variable(scope.checker, "ansible_failed_task");
        define_variable(scope.checker, "ansible_failed_result");
    }

    const struct value *loop = map_get(task->keywords, "loop");
    struct variable_scope view;
    scope_init(&view, scope.checker->play, nullptr, visit->frame);
    autovalue struct value *locals = loop ? loop_make_unknown_variables(task, &view) : nullptr;
    scope.locals = locals;
    if (loop) /* a later item sees what an earlier one defined */
        define_results(scope.checker, task);
    autovalue struct value *conditions = value_as_list(map_get(task->keywords, "when"));
    LIST_EACH (condition, conditions) {
        collect_guards(condition, true, guards);
        check_uses(&scope, condition, true);
        filter_hosts(&scope, condition, &hosts);
    }
    if (!text_equal(task->loop_lookup, "first_found"))
        check_uses(&scope, loop, false);

    if (hosts.count == 0 || task->kind == TASK_INVALID)
        define_results(scope.checker, task);
    else if (task->kind == TASK_BLOCK)
        task_walk_children(visit, &scope);
    else if (task_includes_file(task))
        check_included(&scope, visit);
    else
        check_action(&scope, task);
    return false;
}

static void check_play(struct workflow_checker *checker)
{
    struct play *play = checker->play;
    struct task_frame frame = play_make_frame(play);
    autovalue struct value *guards = value_map();
    struct check_context scope = {checker, &frame, nullptr, &play->members, true, guards};
    const struct value *files = map_get(frame.keywords, "vars_files");
    play->has_unknown_names = true;
    checker->has_unknown_definitions = checker->has_ansible_task = false;
    for (size_t i = 0; files && i < play->members.count && !checker->has_unknown_definitions; i++) {
        struct variable_scope view;
        scope_init(&view, play, play->members.items[i], &frame);
        autoerror struct error err = {0};
        if (scope_read_vars_files(&view, view.host->from_files, &err) < 0) {
            check_uses(&scope, files, false);
            report_file(&scope, files->location, &err);
            checker->has_unknown_definitions = true;
        }
    }
    task_walk_list(&(struct task_walker){check_task, play}, &play->entry->phases[play->run.phase],
                   &frame, &scope);
}

static void check_phase(struct workflow_checker *checker, const struct workflow *workflow,
                        const struct plan *plan, const struct phase_run *run)
{
    for (size_t i = 0; i < workflow->entry_count; i++) {
        const struct entry *entry = &workflow->entries[i];
        if (entry->phases[run->phase].count == 0)
            continue;
        scoped(play) struct play *play = play_create(workflow, entry, run);
        autodiagnostics struct diagnostics ignored = {0};
        play_select_hosts(play, plan, &ignored);
        checker->play = play;
        if (play->members.count > 0)
            check_play(checker);
        checker->play = nullptr;
    }
}

void workflow_check(const struct workflow *workflow, const struct plan *plan,
                    const struct value *app_confs, struct diagnostics *diagnostics)
{
    if (access_policy_is_enabled())
        workflow_analyze_access(workflow, plan, app_confs);
    autovalue struct value *reported = value_map();
    autovalue struct value *definitions = value_map();
    for (size_t i = 0; i < workflow->entry_count; i++) {
        const struct entry *entry = &workflow->entries[i];
        scoped(play) struct play *play = play_create(workflow, entry, &(struct phase_run){0});
        play_select_hosts(play, plan, diagnostics);
        for (int phase = 0; phase < PHASE_COUNT; phase++)
            task_walk_list(&definition_walker, &entry->phases[phase], nullptr, definitions);
    }
    struct workflow_checker checker = {.diagnostics = diagnostics,
                                       .reported = reported,
                                       .definitions = definitions,
                                       .is_conf_open = !app_confs};
    check_phase(&checker, workflow, plan, &(struct phase_run){.phase = PHASE_PREPARE});
    for (size_t i = 0; i == 0 || i < value_get_count(app_confs); i++) {
        const char *name = value_get_text(list_get(app_confs, i));
        for (int phase = PHASE_LAUNCH; phase < PHASE_COUNT; phase++)
            check_phase(&checker, workflow, plan,
                        &(struct phase_run){.phase = phase, .app_conf = name});
    }
}
