#include "plan.h"
#include "../running.h"

#include "e2c/base/text.h"

/* prepare runs once; launch and finalize once for each configuration. */
static struct value *describe_tasks(const struct experiment *experiment, bool render)
{
    struct value *tasks = value_list();
    size_t rounds = render && experiment->app_confs ? value_get_count(experiment->app_confs) : 1;
    for (size_t round = 0; round < rounds; round++) {
        const struct value *app_conf = render ? list_get(experiment->app_confs, round) : nullptr;
        autovalue struct value *described = workflow_describe(
            experiment->workflow, experiment->plan, value_get_text(app_conf), render);
        LIST_EACH (task, described) {
            bool is_prepare =
                text_equal(map_get_text(task, "phase"), phase_get_name(PHASE_PREPARE));
            if (!is_prepare)
                map_set(task, "app_conf", value_ref(app_conf));
            if (!is_prepare || round == 0)
                list_add(tasks, value_ref(task));
        }
    }
    return tasks;
}

static struct value *describe_requests(const struct experiment *experiment)
{
    struct value *requests = value_list();
    for (size_t i = 0; i < experiment->scenario->testbed_count; i++) {
        const struct lease_request *request = &experiment->requests[i];
        const struct provider *provider = provider_find(request->testbed->name);
        autovalue struct value *described =
            provider && provider->describe ? provider->describe(request) : nullptr;
        LIST_EACH (item, described) {
            struct value *labelled = MAP({"testbed", value_string(request->testbed->name)});
            map_update(labelled, item);
            list_add(requests, labelled);
        }
    }
    return requests;
}

[[nodiscard]] static int handle_plan(const struct invocation *invocation, struct error *err)
{
    const struct value *flags = invocation->flags;
    struct run_options options = {
        .experiment.scenario_directory = value_get_text(list_get(invocation->operands, 0)),
        .experiment.artifacts_directory = value_get_text(list_get(invocation->operands, 1))};
    autovalue struct value *storage = value_list();
    if (options_parse(&options, flags, storage, err) < 0)
        return -1;
    autodiagnostics struct diagnostics diagnostics = {0};
    scoped(experiment) struct experiment *experiment =
        experiment_load(&options.experiment, &diagnostics);
    diagnostics_emit(&diagnostics);
    if (!experiment)
        return STATUS_USAGE;
    autovalue struct value *tasks = describe_tasks(experiment, map_get_bool(flags, "tasks", false));
    autovalue struct value *requests = describe_requests(experiment);
    if (map_get_bool(flags, "json", false))
        plan_print_json(experiment->plan, requests, tasks);
    else
        plan_print_text(experiment->plan, requests, tasks);
    return STATUS_OK;
}

const struct command plan_command = {
    .name = "plan",
    .operands = "SCENARIO [ARTIFACTS]",
    .summary = "check a scenario and show its nodes, ids, links and tasks; runs nothing",
    .example = "e2c plan scenario artifacts --on local --tasks",
    .option_set = COMMAND_PLAN,
    .flags =
        (const struct flag[]){{"json", 0, nullptr, "for scripts, with every shaped pair"},
                              {"tasks", 0, nullptr, "show each node's commands as they would run"},
                              {nullptr}},
    .run = handle_plan,
};
