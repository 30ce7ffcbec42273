/* Describes a workflow's tasks for `plan`, in a dry run that contacts no node. */
#include "run.h"
#include "walk.h"

#include "e2c/base/json.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"

#include <string.h>

struct dry_run {
    struct play *play;
    struct value *tasks;
    bool renders;
    bool is_in_handler;
};

static void add_argument(struct buffer *line, const struct variable_scope *view,
                         const struct pair *argument)
{
    autofree char *text = scope_render_partially(view, argument->value);
    bool is_plain = *text && !strpbrk(text, " \t\n\"'");
    buffer_add_text(line, line->length && line->data[line->length - 1] != '\n' ? " " : "");
    value_print(line, argument->key);
    buffer_add_char(line, '=');
    autovalue struct value *string = value_string(text);
    if (is_plain)
        buffer_add_text(line, text);
    else
        value_print_json(line, string, (struct json_style){0});
}

static void add_call(struct buffer *line, const struct task *task,
                     const struct variable_scope *view)
{
    const char *main_name = task->module ? task->module->free_form : nullptr;
    const struct value *bare[] = {main_name ? map_get(task->args, main_name) : task->free_form,
                                  task->more_args};
    for (size_t i = 0; i < ARRAY_LEN(bare); i++) {
        autofree char *text = bare[i] ? scope_render_partially(view, bare[i]) : nullptr;
        autofree char *trimmed = text_trim(text ? text : "");
        buffer_add_text(line, trimmed);
    }
    MAP_EACH (entry, task->args) {
        const struct argument *argument =
            task->module ? argument_find(task->module, value_get_text(entry->key)) : nullptr;
        if (argument && argument->role && argument->role->kind == ROLE_SECRET)
            buffer_printf(line, "%s%s=" SECRET_MASK, line->length ? " " : "", argument->name);
        else if (!text_equal(value_get_text(entry->key), main_name))
            add_argument(line, view, entry);
    }
    const struct value *delegate = frame_get_keyword(view->frame, "delegate_to");
    if (delegate) {
        autofree char *name = scope_render_partially(view, delegate);
        buffer_printf(line, "  [on %s]", name);
    }
}

static void mark_names_unknown(const struct task *task, const struct variable_scope *view)
{
    MAP_EACH (entry, task->args) {
        view->play->has_unknown_names |= has_template(entry->key);
        map_put(view->host->set, value_ref(entry->key), make_unknown_value());
    }
    view->play->has_unknown_names |= task->more_args != nullptr;
}

/* Defines the variables that set_fact or include_vars would, or else marks them as unknown. */
static void define_variables(const struct task *task, const struct variable_scope *view,
                             bool is_certain)
{
    if (!task->module || !task->module->define_variables)
        return;
    bool sets = module_has_trait(task->module, MODULE_SETS_VARIABLES);
    autoerror struct error ignored = {0};
    autovalue struct value *args = arguments_render(task, &view->scope, &ignored);
    autovalue struct value *result =
        args ? task->module->define_variables(view, args, &ignored) : nullptr;
    MAP_EACH (entry, map_get(result, "ansible_facts"))
        map_put(sets ? view->host->set : view->host->included, value_ref(entry->key),
                is_certain ? value_ref(entry->value) : make_unknown_value());
    if (!result && sets)
        mark_names_unknown(task, view);
    else if (!result)
        view->play->has_unknown_names = true;
}

/* Returns whether the task may run. */
static bool describe_iteration(struct buffer *lines, const struct task *task,
                               const struct variable_scope *view, bool is_certain)
{
    autoerror struct error ignored = {0};
    int is_true = scope_evaluate_when(view, &ignored);
    if (is_true == 0)
        return false;
    buffer_add_text(lines, lines->length ? "\n" : "");
    bool is_secret = false;
    if (scope_evaluate_flag(view, "no_log", &is_secret, &ignored) < 0 || is_secret)
        buffer_add_text(lines, "[hidden by no_log]");
    else
        add_call(lines, task, view);
    if (is_true < 0)
        buffer_add_text(lines, "  [if its condition holds]");
    define_variables(task, view, is_certain && is_true > 0);
    return true;
}

static struct value *describe_on_host(struct play *play, const struct task *task,
                                      const struct task_frame *frame, struct host *host,
                                      bool is_certain)
{
    struct variable_scope view;
    scope_init(&view, play, host, frame);
    struct buffer lines = {0};
    bool may_run = false;
    autoerror struct error ignored = {0};
    bool loops = map_get(task->keywords, "loop") != nullptr;
    autovalue struct value *items = loops ? loop_evaluate_items(task, &view, &ignored) : nullptr;
    for (size_t i = 0; i < value_get_count(items); i++) {
        autovalue struct value *variables = loop_make_variables(task, &view, items, i, &ignored);
        view.locals = variables;
        may_run |= describe_iteration(&lines, task, &view, is_certain);
        view.locals = nullptr;
    }
    if (!items) {
        autovalue struct value *variables =
            loops ? loop_make_unknown_variables(task, &view) : nullptr;
        view.locals = variables;
        may_run |= describe_iteration(&lines, task, &view, is_certain && !loops);
        buffer_add_text(&lines, loops && may_run ? "  [for each item]" : "");
    }
    if (!may_run)
        buffer_add_text(&lines, "[skipped]");
    return value_from_buffer(&lines);
}

static void describe_task(const struct dry_run *dry_run, const struct task *task,
                          const struct task_frame *frame, bool is_certain)
{
    struct play *play = dry_run->play;
    struct variable_scope view;
    scope_init(&view, play, play->members.items[0], frame);
    autoerror struct error ignored = {0};
    bool runs_once = task->module && (task->module->traits & MODULE_RUNS_ONCE);
    (void)scope_evaluate_flag(&view, "run_once", &runs_once, &ignored);
    const struct host_set hosts = {play->members.items, runs_once ? 1 : play->members.count};

    bool is_named = !dry_run->renders || map_get(task->keywords, "name");
    autofree char *name = is_named ? task_format_title(task, &view) : xstrdup(task->action);
    struct value *commands = dry_run->renders ? value_map() : nullptr;
    for (size_t i = 0; i < (commands ? hosts.count : 1); i++) {
        autovalue struct value *line =
            describe_on_host(play, task, frame, hosts.items[i], is_certain);
        if (commands)
            map_put(commands, value_ref(hosts.items[i]->name), STEAL(line));
    }
    const char *registered = map_get_text(task->keywords, "register");
    for (size_t i = 0; i < play->members.count; i++) {
        struct host *host = play->members.items[i];
        if (registered)
            map_set(host->set, registered, make_unknown_value());
        if (runs_once && i > 0) {
            scope_init(&view, play, host, frame);
            define_variables(task, &view, false);
        }
    }
    autofree char *location = source_location_format(task->location);
    list_add(dry_run->tasks,
             MAP({"phase", value_string(phase_get_name(play->run.phase))},
                 {"hosts", value_string(value_get_text(play->entry->selector))},
                 {"nodes", host_set_list_names(&hosts)}, {"name", value_string(name)},
                 {"module", value_string(task->action)}, {"place", value_string(location)},
                 {"via_ansible", value_bool(task->kind == TASK_ANSIBLE)}, {"commands", commands}));
}

static bool visit_task(const struct task_visit *visit, void *context)
{
    const struct dry_run *dry_run = context;
    const struct task *task = visit->task;
    bool is_certain = !dry_run->is_in_handler && !visit->is_in_rescue && !visit->is_in_loop;
    bool is_replaced_by_body =
        task->kind == TASK_BLOCK || (task->kind == TASK_IMPORT && task->is_body_known);
    if (task->kind != TASK_INVALID && !is_replaced_by_body)
        describe_task(dry_run, task, visit->frame, is_certain);
    dry_run->play->has_unknown_names |= task_has_unknown_body(task);
    return task->kind != TASK_INVALID;
}

static void describe_play(struct dry_run *dry_run)
{
    struct play *play = dry_run->play;
    struct task_frame frame = play_make_frame(play);
    for (size_t i = 0; i < play->members.count; i++) {
        struct variable_scope view;
        scope_init(&view, play, play->members.items[i], &frame);
        autoerror struct error ignored = {0};
        play->has_unknown_names |=
            scope_read_vars_files(&view, view.host->from_files, &ignored) < 0;
    }
    const struct task_walker walker = {visit_task, play};
    task_walk_list(&walker, &play->entry->phases[play->run.phase], &frame, dry_run);
    dry_run->is_in_handler = true;
    task_walk_list(&walker, &play->entry->handlers, &frame, dry_run);
}

struct value *workflow_describe(const struct workflow *workflow, const struct plan *plan,
                                const char *app_conf, bool render)
{
    struct value *tasks = value_list();
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
        for (size_t i = 0; i < workflow->entry_count; i++) {
            const struct entry *entry = &workflow->entries[i];
            if (entry->phases[phase].count == 0)
                continue;
            scoped(play) struct play *play = play_create(
                workflow, entry, &(struct phase_run){.phase = phase, .app_conf = app_conf});
            autodiagnostics struct diagnostics ignored = {0};
            play_select_hosts(play, plan, &ignored);
            if (play->members.count > 0)
                describe_play(&(struct dry_run){play, tasks, render});
        }
    }
    return tasks;
}
