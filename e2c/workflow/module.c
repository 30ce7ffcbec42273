/* The runner's helpers for modules. */
#include "pipeline.h"
#include "roles.h"
#include "run.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <unistd.h>

const char *phase_get_result_directory(const struct phase_run *run)
{
    autofree char *parent = run->app_conf ? path_get_parent(run->result_directory) : nullptr;
    return text_intern(parent ?: run->result_directory);
}

struct rpc as_only_request(struct rpc rpc)
{
    rpc.options.is_ordered = (optional_boolean){.is_set = true, .value = true};
    return rpc;
}

struct call *module_start(const struct module_call *call, struct rpc rpc)
{
    rpc.options.user = call->user;
    return pipeline_start_call(call->node, rpc);
}

int module_call_node(const struct module_call *call, struct rpc rpc, struct error *err)
{
    scoped(call) struct call *running = module_start(call, rpc);
    return call_wait(running, err);
}

struct call *module_start_exec(const struct module_call *call, const struct exec_request *request,
                               struct exec_reply *reply)
{
    const struct task_run *run = call->task;
    struct exec_request complete = *request;
    autovalue struct value *environment = value_map();
    map_update(environment, run->environment);
    map_update(environment, request->env);
    complete.env = value_get_count(environment) > 0 ? environment : nullptr;
    autofree char *current_directory =
        call->node == cluster_get_controller_node() && !request->cwd ? getcwd(nullptr, 0) : nullptr;
    complete.cwd = request->cwd ?: current_directory;

    struct rpc rpc = exec_rpc(&complete, reply);
    rpc.options.tag = phase_get_name(run->execution->play->run.phase);
    automessage struct cache_key key = {0};
    if (checkpoint_get_cache_key(call, request->argv, &key))
        rpc.options.cache_key = &key;
    bool is_command = module_has_trait(run->execution->task->module, MODULE_COMMAND_LINE);
    return module_start(call, is_command ? as_only_request(rpc) : rpc);
}

struct value *module_exec(const struct module_call *call, const struct exec_request *request,
                          struct error *err)
{
    automessage struct exec_reply reply = {0};
    scoped(call) struct call *running = module_start_exec(call, request, &reply);
    call_end_input(running);
    autovalue struct value *output = capture_output(call->task, running, 0, err);
    if (!output)
        return nullptr;
    struct value *result = MAP({"rc", value_int(reply.rc)}, {"start", value_float(reply.start)},
                               {"end", value_float(reply.end)});
    map_update(result, output);
    return result;
}

bool module_result_is_read(const struct module_call *call)
{
    const struct task_run *run = call->task;
    return map_get(run->execution->task->keywords, "register") || run->host->rescues > 0;
}

char *module_find_source(const struct module_call *call, const char *name, struct error *err)
{
    const struct argument *source =
        module_find_role(call->task->execution->task->module, ROLE_CONTROLLER_SOURCE);
    const struct variable_scope *view = &call->task->var_scope;
    autofree char *path = scope_find_source(view, name, source->role->subdirectory, err);
    if (!pipeline_may_write_path(path))
        return STEAL(path);
    error_clear(err);
    return pipeline_await_turn(err) < 0
               ? nullptr
               : scope_find_source(view, name, source->role->subdirectory, err);
}
