/* Submits each statically known access to the controller to the access policy, so that the user can
 * be asked before the run. An access that is missed here is still checked when it happens. */
#include "access_analysis.h"

#include "lookups/lookups.h"
#include "roles.h"
#include "run.h"
#include "walk.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

enum { MAX_ITEMS = 200 };

struct access_analysis {
    struct variable_scope var_scope;
    struct value *templates; /* the paths analyzed so far, as keys */
};

static bool acts_on_controller(const struct task *task, const struct variable_scope *view,
                               const struct host *target)
{
    const struct host *localhost = play_get_localhost(view->play);
    const struct argument *source = module_find_role(task->module, ROLE_CONTROLLER_SOURCE);
    bool acts_on_own_node = source && (source->role->traits & PATH_FOLLOWS_DELEGATE);
    if (!task->module || (view->host == localhost && acts_on_own_node))
        return true;
    return target == localhost && !(task->module->traits & MODULE_ON_CONTROLLER);
}

int task_check_access(const struct task *task, const struct variable_scope *view,
                      const struct host *target, struct error *err)
{
    if (!access_policy_is_enabled() || !acts_on_controller(task, view, target))
        return 0;
    const struct task_frame *frame = view->frame;
    autovalue struct value *args = task->args ? value_copy(task->args) : value_map();
    map_set(args, "args", value_ref(task->more_args));
    map_set(args, "words", value_ref(task->free_form));
    map_set(args, "become", value_ref(frame_get_keyword(frame, "become")));
    autovalue struct value *variables = value_list();
    for (; frame; frame = frame->outer)
        list_add(variables, value_ref(map_get(frame->keywords, "environment")));
    if (value_get_count(variables) > 0)
        map_set(args, "environment", STEAL(variables));
    autobuffer struct buffer task_text = {0};
    value_print_repr(&task_text, args);
    bool is_ansible = task->kind == TASK_ANSIBLE;
    autofree char *description =
        xasprintf("%s %s %s",
                  is_ansible ? "run Ansible on this machine, with your environment, for the task"
                             : "run on this machine the task",
                  task->action, task_text.data);
    bool is_on_controller = !is_ansible || target == play_get_localhost(view->play);
    return access_policy_check_request(
        &(struct access_request){is_ansible ? ACCESS_ANSIBLE : ACCESS_TASK,
                                 is_on_controller ? task_text.data : nullptr, description,
                                 task->location},
        err);
}

int check_controller_facts_access(struct error *err)
{
    return access_policy_check_request(
        &(struct access_request){.kind = ACCESS_TASK,
                                 .description = "read the facts of this machine"},
        err);
}

static void analyze_template(struct access_analysis *analysis, const char *path,
                             struct template_file_options options);

static void analyze_lookup(struct access_analysis *analysis, const char *name, const char *term,
                           struct source_location location)
{
    autovalue struct value *directories = scope_list_search_directories(&analysis->var_scope);
    autofree char *template = lookup_analyze_access(name, term, directories, location);
    if (template)
        analyze_template(analysis, template, (struct template_file_options){0});
}

static void analyze_use(const struct template_use *use, void *analysis)
{
    if (!use->variable)
        analyze_lookup(analysis, use->lookup, use->term, use->location);
}

static void analyze_template(struct access_analysis *analysis, const char *path,
                             struct template_file_options options)
{
    if (map_get(analysis->templates, path))
        return;
    map_set(analysis->templates, path, value_null());
    autoerror struct error ignored = {0};
    autobuffer struct buffer text = {0};
    if (file_read(path, TEMPLATE_SIZE_LIMIT, &text, &ignored) == 0)
        (void)template_check_file(buffer_get_text(&text), text.length, path, options, analyze_use,
                                  analysis, &ignored);
}

/* A string without braces may be a condition, so one that parses as a condition is treated as
 * one. */
static void analyze_strings(struct access_analysis *analysis, const struct value *value)
{
    LIST_EACH (item, value)
        analyze_strings(analysis, item);
    MAP_EACH (entry, value)
        analyze_strings(analysis, entry->value);
    autoerror struct error ignored = {0};
    if (value_get_text(value) && value->is_template)
        (void)template_check(value, !has_template(value), analyze_use, analysis, &ignored);
}

static void analyze_source(struct access_analysis *analysis, const struct task *task)
{
    autotaskpath struct task_path source =
        task_resolve_path(task, ROLE_CONTROLLER_SOURCE, &analysis->var_scope);
    autoerror struct error ignored = {0};
    autofree char *path = source.name ? scope_find_source(&analysis->var_scope, source.name,
                                                          source.role->subdirectory, &ignored)
                                      : nullptr;
    if (path && (source.role->traits & PATH_IS_TEMPLATE))
        analyze_template(analysis, path, template_module_get_options(task->args));
}

static void analyze_destination(const struct variable_scope *view, const struct task *task)
{
    autotaskpath struct task_path destination =
        task_resolve_path(task, ROLE_CONTROLLER_DESTINATION, view);
    if (!destination.name)
        return;
    autoerror struct error ignored = {0};
    autofree char *path = access_policy_expand_home(destination.name);
    if (!(destination.role->traits & PATH_IS_PREFIX) || !access_policy_contains_path(path))
        (void)access_policy_check_write(path, task->location, &ignored);
}

static void analyze_variables(struct access_analysis *analysis, const struct task *task)
{
    autoerror struct error ignored = {0};
    autovalue struct value *args = arguments_render(task, &analysis->var_scope.scope, &ignored);
    autovalue struct value *result =
        args ? task->module->define_variables(&analysis->var_scope, args, &ignored) : nullptr;
    analyze_strings(analysis, result);
    map_update(analysis->var_scope.host->included, map_get(result, "ansible_facts"));
}

static void analyze_action(struct access_analysis *analysis, const struct task *task)
{
    const struct variable_scope *view = &analysis->var_scope;
    autoerror struct error ignored = {0};
    (void)task_check_access(task, view, view_predict_target(view), &ignored);
    analyze_source(analysis, task);
    analyze_destination(view, task);
    if (module_has_trait(task->module, MODULE_LOADS_VARIABLES))
        analyze_variables(analysis, task);
}

static void analyze_loop(struct access_analysis *analysis, const struct task *task)
{
    const struct value *loop = map_get(task->keywords, "loop");
    autoerror struct error ignored = {0};
    autovalue struct value *terms = value_as_list(task->loop_lookup ? loop : nullptr);
    LIST_EACH (source, terms) {
        autovalue struct value *term =
            scope_render_as(&analysis->var_scope, "loop", source, ARGUMENT_ANY, &ignored);
        analyze_lookup(analysis, task->loop_lookup, value_get_text(term), source->location);
    }
    autovalue struct value *items =
        loop ? loop_evaluate_items(task, &analysis->var_scope, &ignored) : nullptr;
    for (size_t i = 0; i < value_get_count(items) && i < MAX_ITEMS; i++) {
        autovalue struct value *locals =
            loop_make_variables(task, &analysis->var_scope, items, i, &ignored);
        analysis->var_scope.locals = locals;
        analyze_action(analysis, task);
        analysis->var_scope.locals = nullptr;
    }
    if (!items)
        analyze_action(analysis, task);
}

static bool analyze_task(const struct task_visit *visit, void *context)
{
    struct access_analysis *analysis = context;
    const struct task *task = visit->task;
    analysis->var_scope.frame = visit->frame;
    const struct value *const parts[] = {task->keywords, task->args, task->more_args,
                                         task->free_form};
    for (size_t i = 0; i < ARRAY_LEN(parts); i++)
        analyze_strings(analysis, parts[i]);
    if (task->kind == TASK_MODULE || task->kind == TASK_ANSIBLE)
        analyze_loop(analysis, task);
    return true;
}

/* Every member is analyzed, since a path may depend on the node. */
static void analyze_play(const struct workflow *workflow, const struct entry *entry,
                         const struct plan *plan, const struct phase_run *run)
{
    scoped(play) struct play *play = play_create(workflow, entry, run);
    autodiagnostics struct diagnostics known = {0};
    play_select_hosts(play, plan, &known);
    if (play->members.count == 0 || entry->phases[run->phase].count == 0)
        return;
    if (run->phase == PHASE_FINALIZE)
        map_set(play->globals, "working_dir",
                value_printf("%s/RUN", workflow->scenario->directory));
    autovalue struct value *templates = value_map();
    for (size_t i = 0; i < play->members.count; i++) {
        struct task_frame frame = play_make_frame(play);
        struct access_analysis analysis = {.templates = templates};
        scope_init(&analysis.var_scope, play, play->members.items[i], &frame);
        autoerror struct error ignored = {0};
        if (analysis.var_scope.host == play_get_localhost(play))
            (void)check_controller_facts_access(&ignored);
        (void)scope_read_vars_files(&analysis.var_scope, analysis.var_scope.host->from_files,
                                    &ignored);
        analyze_strings(&analysis, analysis.var_scope.host->from_files);
        analyze_strings(&analysis, entry->keywords);
        analyze_strings(&analysis, play->globals);
        const struct task_walker walker = {analyze_task, play};
        task_walk_list(&walker, &entry->phases[run->phase], &frame, &analysis);
        task_walk_list(&walker, &entry->handlers, &frame, &analysis);
    }
}

void workflow_analyze_access(const struct workflow *workflow, const struct plan *plan,
                             const struct value *app_confs)
{
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
        for (size_t k = 0; k == 0 || k < value_get_count(app_confs); k++) {
            struct phase_run run = {.phase = phase,
                                    .app_conf = value_get_text(list_get(app_confs, k))};
            for (size_t i = 0; i < workflow->entry_count; i++)
                analyze_play(workflow, &workflow->entries[i], plan, &run);
        }
    }
}
