/* Invokes a module: resolves its node, user, environment and timeout. */
#include "access_analysis.h"
#include "ansible/ansible.h"
#include "modules/output_guard.h"
#include "pipeline.h"
#include "run.h"

#include "e2c/base/text.h"

#include <errno.h>
#include <string.h>

struct host *play_find_delegate(const struct play *play, const char *name, struct error *err)
{
    if (text_is_one_of(name, (const char *const[]){"localhost", "127.0.0.1", "::1", nullptr}))
        return play_get_localhost(play);
    struct host *named_host = play_find_host(play, name);
    for (size_t i = 0; i < play->host_count && !named_host; i++) {
        const struct node *node = play->hosts[i].node;
        if (text_equal(node->address, name) || text_equal(node->address6, name))
            named_host = &play->hosts[i];
    }
    if (named_host)
        return named_host;
    autoset struct index_set nodes = {0};
    if (plan_select_nodes(play->plan, name, &nodes, err) == 0 && nodes.count == 1)
        return &play->hosts[nodes.items[0]];
    error_set(err, "delegate_to: '%s' is not one node of this experiment", name);
    error_hint(err, "give a node's name, address or id, or localhost");
    return nullptr;
}

[[nodiscard]] static int find_target(struct task_run *run, struct module_call *call,
                                     struct error *err)
{
    autovalue struct value *delegate = nullptr;
    autovalue struct value *connection = nullptr;
    bool delegates_facts = false;
    if (scope_evaluate_keyword(&run->var_scope, "delegate_to", ARGUMENT_TEXT, &delegate, err) < 0 ||
        scope_evaluate_keyword(&run->var_scope, "connection", ARGUMENT_TEXT, &connection, err) <
            0 ||
        scope_evaluate_flag(&run->var_scope, "delegate_facts", &delegates_facts, err) < 0)
        return -1;
    const struct play *play = run->execution->play;
    call->is_delegated = value_is_truthy(delegate);
    run->target =
        call->is_delegated ? play_find_delegate(play, value_get_text(delegate), err) : run->host;
    if (!run->target)
        return -1;
    run->facts_owner = delegates_facts && call->is_delegated ? run->target : nullptr;
    if (text_equal(value_get_text(connection), "local")) {
        run->target = play_get_localhost(play);
        call->is_delegated = true;
    }
    call->node = run->target->node;
    return 0;
}

[[nodiscard]] static int find_user(struct task_run *run, struct module_invocation *invocation,
                                   struct error *err)
{
    const struct node *node = run->target->node;
    bool use_become = false;
    if (scope_evaluate_flag(&run->var_scope, "become", &use_become, err) < 0)
        return -1;
    if (!use_become && node == cluster_get_controller_node())
        return 0;
    if (scope_evaluate_keyword(&run->var_scope, use_become ? "become_user" : "remote_user",
                               ARGUMENT_TEXT, &invocation->user, err) < 0)
        return -1;
    const char *user = value_get_text(invocation->user);
    bool needs_root = user ? strcmp(user, "root") == 0 : use_become;
    invocation->call.user = needs_root ? "root" : user;
    if (!needs_root || node->has_root)
        return 0;
    error_set(err, "cannot become root on %s", node->name);
    return error_hint(err, "%s",
                      node == cluster_get_controller_node()
                          ? "give 'become: false' to tasks that are delegated to localhost"
                          : "log in as root or allow passwordless sudo there, or remove 'become'");
}

[[nodiscard]] static int add_environment(const struct variable_scope *view,
                                         const struct task_frame *frame, struct value *into,
                                         struct error *err)
{
    if (frame->outer && add_environment(view, frame->outer, into, err) < 0)
        return -1;
    const struct value *source = map_get(frame->keywords, "environment");
    if (!source)
        return 0;
    autovalue struct value *rendered = template_expand(source, &view->scope, err);
    if (!rendered)
        return -1;
    autovalue struct value *maps = value_as_list(rendered);
    LIST_EACH (item, maps) {
        if (!value_is(item, VALUE_MAP))
            return error_at(err, source->location, "'environment' must be a map, not %s",
                            value_get_type_name(item));
        MAP_EACH (entry, item) {
            autofree char *name = value_to_text(entry->key);
            autofree char *text = value_to_text(entry->value);
            map_set(into, name, value_string(text));
        }
    }
    return 0;
}

[[nodiscard]] static int prepare_node(struct module_invocation *invocation, struct task_run *run,
                                      struct error *err)
{
    value_unref(run->environment);
    run->environment = value_map();
    if (host_connect(run->target, err) < 0 || find_user(run, invocation, err) < 0)
        return -1;
    return add_environment(&run->var_scope, run->var_scope.frame, run->environment, err);
}

[[nodiscard]] static int read_limits(struct module_invocation *invocation, struct task_run *run,
                                     struct error *err)
{
    double poll = 15;
    if (scope_evaluate_number(&run->var_scope, "timeout", &invocation->timeout_s, err) < 0 ||
        scope_evaluate_number(&run->var_scope, "async", &invocation->async_s, err) < 0 ||
        scope_evaluate_number(&run->var_scope, "poll", &poll, err) < 0)
        return -1;
    const struct module *module = run->execution->task->module;
    bool detaches = poll <= 0 && module && (module->traits & MODULE_DETACHES);
    run->job_limit_s = detaches ? invocation->async_s : 0;
    invocation->runs_in_background =
        poll <= 0 && invocation->async_s > 0 && module_has_trait(module, MODULE_OVERLAPS);
    return 0;
}

int invocation_prepare(struct module_invocation *invocation, struct task_run *run,
                       struct error *err)
{
    const struct task *task = run->execution->task;
    invocation->args = arguments_render(task, &run->var_scope.scope, err);
    if (!invocation->args)
        return -1;
    if (task->free_form) {
        invocation->free_form =
            scope_render_as(&run->var_scope, task->action, task->free_form, ARGUMENT_TEXT, err);
        if (!invocation->free_form)
            return -1;
    }
    invocation->call = (struct module_call){.args = invocation->args,
                                            .host = run->host->node,
                                            .scope = &run->var_scope.scope,
                                            .task = run};
    if (find_target(run, &invocation->call, err) < 0 || read_limits(invocation, run, err) < 0)
        return -1;
    bool needs_node = !task->module || !(task->module->traits & MODULE_ON_CONTROLLER);
    if (task_check_access(task, &run->var_scope, run->target, err) < 0)
        return -1;
    return needs_node ? prepare_node(invocation, run, err) : 0;
}

[[nodiscard]] static struct value *run_through_ansible(const struct module_invocation *invocation,
                                                       struct error *err)
{
    struct task_run *run = invocation->call.task;
    const char *name = "ansible_python_interpreter";
    autovalue struct value *source =
        MAP({name, value_ref(scope_get_stored_variable(&run->var_scope, name))});
    autovalue struct value *variables = template_expand(source, &run->var_scope.scope, err);
    if (!variables)
        return nullptr;
    autovalue struct value *directories = scope_list_search_directories(&run->var_scope);
    return ansible_run_task(
        &(struct ansible_task){
            .module = run->execution->task->action,
            .args = invocation->args,
            .free_form = value_get_text(invocation->free_form),
            .node = invocation->call.node,
            .on_controller = invocation->call.node == cluster_get_controller_node(),
            .user = invocation->call.user,
            .environment = run->environment,
            .exec_prefix = run->execution->play->run.exec_prefix,
            .search_directories = directories,
            .variables = variables,
        },
        err);
}

/* An awaited async task is an ordinary task with a timeout. async_status can still query it. */
static struct value *make_finished_job_result(const struct task_run *run, struct value *result)
{
    struct value *done_jobs = run->execution->play->done_jobs;
    autofree char *id = xasprintf("done.%zu", value_get_count(done_jobs));
    map_set(result, "ansible_job_id", value_string(id));
    map_set(result, "started", value_int(1));
    map_set(result, "finished", value_int(1));
    map_set(done_jobs, id, value_copy(result));
    return result;
}

struct value *invocation_run(struct module_invocation *invocation, struct error *err)
{
    if (invocation->runs_in_background)
        return background_start(invocation);
    struct task_run *run = invocation->call.task;
    const struct task *task = run->execution->task;
    double now = clock_now();
    double timeout = invocation->timeout_s > 0 ? now + invocation->timeout_s : NO_DEADLINE;
    bool is_awaited = invocation->async_s > 0 && run->job_limit_s <= 0;
    double limit = fmin(timeout, is_awaited ? now + invocation->async_s : NO_DEADLINE);

    double outer = loop_set_deadline(NO_DEADLINE);
    loop_set_deadline(fmin(outer, limit));
    run->error_kind = nullptr; /* of an earlier attempt */
    struct value *result = nullptr;
    if (!task->module)
        result = run_through_ansible(invocation, err);
    else if (output_guard_check_arguments(&invocation->call, err) == 0)
        result = task->module->run(&invocation->call, err);
    loop_set_deadline(outer);
    if (pipeline_end_requests(err) < 0)
        value_unref(STEAL(result));

    if (!result && err->status == STATUS_INTERRUPTED)
        return nullptr;
    if (!result && clock_now() >= timeout) {
        error_set(err,
                  "The %s action failed to execute in the expected time frame (%g) and was "
                  "terminated",
                  task->action, invocation->timeout_s);
        err->code = ETIMEDOUT;
        return nullptr;
    }
    if (!result && clock_now() >= limit) {
        error_set(err, "async task did not complete within the requested time - %gs",
                  invocation->async_s);
        err->code = ETIMEDOUT;
    }
    if (!result && err->status == STATUS_TESTBED)
        return nullptr;
    if (!result) {
        result = make_error_result(run, err);
        error_clear(err);
    }
    bool has_no_job = invocation->async_s > 0 && !map_get(result, "ansible_job_id");
    return has_no_job ? make_finished_job_result(run, result) : result;
}

void invocation_clear(struct module_invocation *invocation)
{
    value_unref(invocation->args);
    value_unref(invocation->user);
    value_unref(invocation->free_form);
}
