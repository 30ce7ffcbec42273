/* The commands that each do one part of `deploy`. */
#include "running.h"

#include "e2c/base/text.h"
#include "e2c/engine/deployment.h"

#include <stdio.h>

[[nodiscard]] static int handle_layers_services(const struct invocation *invocation,
                                                struct error *err)
{
    autoruncontext struct run_command_context context = {0};
    if (run_context_begin(&context, invocation, err) < 0)
        return -1;
    context.options.experiment.artifacts_directory =
        value_get_text(list_get(invocation->operands, 1));
    return run_layers_services(&context.options, err);
}

const struct command layers_services_command = {
    .name = "layers-services",
    .operands = "SCENARIO ARTIFACTS",
    .summary = "get the nodes, deploy the services and keep them",
    .example = "e2c layers-services scenarios/hello artifacts/hello",
    .option_set = COMMAND_LAYERS_SERVICES,
    .run = handle_layers_services,
};

/* Rejects an option that would have no effect, unless it comes only from an E2C_* variable. */
[[nodiscard]] static int reject_options(const struct invocation *invocation,
                                        const char *const *options, const char *with,
                                        struct error *err)
{
    for (; *options; options++) {
        autofree char *with_value = xasprintf("%s=", *options);
        LIST_EACH (word, invocation->argv) {
            if (text_equal(value_get_text(word), *options) ||
                text_starts_with(value_get_text(word), with_value))
                return usage_error(err, "%s does not go with %s", *options, with);
        }
    }
    return 0;
}

#define REFUSE_TYPED(invocation, with, err, ...)                                                   \
    reject_options(invocation, (const char *[]){__VA_ARGS__, nullptr}, with, err)

[[nodiscard]] static int show_network(const char *scenario_directory, bool as_json,
                                      struct error *err)
{
    scoped(deployment) struct deployment *deployment = deployment_attach(scenario_directory, err);
    if (!deployment || deployment_connect(deployment, nullptr, err) < 0)
        return -1;
    autobuffer struct buffer text = {0};
    autovalue struct value *report = network_show(deployment_get_plan(deployment), &text, err);
    if (!report)
        return -1;
    autobuffer struct buffer printable = {0};
    text_add_printable(&printable, buffer_get_text(&text), text.length);
    if (as_json)
        print_json(report);
    else
        fputs(buffer_get_text(&printable), stdout);
    return STATUS_OK;
}

[[nodiscard]] static int handle_network(const struct invocation *invocation, struct error *err)
{
    bool is_show = map_get_bool(invocation->flags, "show", false);
    bool check = map_get_bool(invocation->flags, "check", false);
    bool as_json = map_get_bool(invocation->flags, "json", false);
    if (is_show && check)
        return usage_error(err, "--show and --check cannot be used together");
    if (is_show &&
        REFUSE_TYPED(invocation, "--show", err, "--strict", "--allow", "--validate", "--set") < 0)
        return error_hint(err, "use --check to validate the links");
    if (is_show)
        return show_network(value_get_text(list_get(invocation->operands, 0)), as_json, err);
    if (list_has_text(invocation->argv, "--json"))
        return usage_error(err, "--json goes with --show");
    autoruncontext struct run_command_context context = {0};
    if (run_context_begin(&context, invocation, err) < 0)
        return -1;
    return run_network(&context.options, check ? NETWORK_CHECK : NETWORK_APPLY, err);
}

const struct command network_command = {
    .name = "network",
    .operands = "SCENARIO",
    .summary = "shape the links and measure them",
    .example = "e2c network scenarios/hello --validate full",
    .option_set = COMMAND_NETWORK,
    .flags =
        (const struct flag[]){
            {"check", 0, nullptr, "measure the links as they are, changing nothing"},
            {"show", 0, nullptr, "read the shaping back from the nodes' kernels"},
            {"json", 0, nullptr, "with --show, print JSON"},
            {nullptr},
        },
    .run = handle_network,
};

[[nodiscard]] static int read_phase(const char *name, enum phase *phase, struct error *err)
{
    const char *names[PHASE_COUNT + 1] = {0};
    for (*phase = 0; *phase < PHASE_COUNT; ++*phase) {
        names[*phase] = phase_get_name(*phase);
        if (text_equal(name, names[*phase]))
            return 0;
    }
    usage_error(err, "the phase must be prepare, launch or finalize, not '%s'", name);
    const char *closest = text_find_closest(name, names);
    return closest ? error_hint(err, "did you mean '%s'?", closest) : -1;
}

[[nodiscard]] static int handle_workflow(const struct invocation *invocation, struct error *err)
{
    autoruncontext struct run_command_context context = {0};
    enum phase phase = PHASE_PREPARE;
    if (read_phase(value_get_text(list_get(invocation->operands, 1)), &phase, err) < 0 ||
        run_context_begin(&context, invocation, err) < 0)
        return -1;
    bool then_finalize = map_get_bool(invocation->flags, "finalize", false);
    if (phase == PHASE_PREPARE && context.options.experiment.app_confs)
        return usage_error(err,
                           "prepare runs once for all configurations, so it takes no --app_conf");
    if (phase != PHASE_LAUNCH && then_finalize)
        return usage_error(err, "--finalize goes with launch");
    if ((phase != PHASE_LAUNCH &&
         REFUSE_TYPED(invocation, phase_get_name(phase), err, "--duration") < 0) ||
        (phase == PHASE_PREPARE && REFUSE_TYPED(invocation, "prepare", err, "--wait") < 0))
        return -1;
    if (phase == PHASE_LAUNCH)
        run_context_resolve_configurations(&context);
    context.options.needs_workflow_env = true;
    return run_workflow(&context.options, phase, then_finalize, err);
}

const struct command workflow_command = {
    .name = "workflow",
    .operands = "SCENARIO prepare|launch|finalize",
    .summary = "run one phase of the workflow",
    .example = "e2c workflow scenarios/hello launch --finalize",
    .option_set = COMMAND_WORKFLOW,
    .flags =
        (const struct flag[]){
            FLAG_VERBOSE,
            {"finalize", 0, nullptr, "run finalize after each launch"},
            {nullptr},
        },
    .run = handle_workflow,
};

[[nodiscard]] static int handle_finalize(const struct invocation *invocation, struct error *err)
{
    autoruncontext struct run_command_context context = {0};
    return run_context_begin(&context, invocation, err) < 0 ? -1
                                                            : run_finalize(&context.options, err);
}

const struct command finalize_command = {
    .name = "finalize",
    .operands = "SCENARIO",
    .summary = "run the finalize tasks, then finalize the services",
    .example = "e2c finalize scenarios/hello --destroy",
    .option_set = COMMAND_FINALIZE,
    .flags =
        (const struct flag[]){
            FLAG_VERBOSE,
            {"app_conf", 0, "A,B", "the configurations to finalize; by default the last launched"},
            {nullptr},
        },
    .run = handle_finalize,
};

[[nodiscard]] static int handle_destroy(const struct invocation *invocation, struct error *err)
{
    autoruncontext struct run_command_context context = {0};
    if (run_context_begin(&context, invocation, err) < 0)
        return -1;
    if (map_get_bool(invocation->flags, "network", false))
        return run_network(&context.options, NETWORK_REMOVE, err);
    return run_destroy(&context.options, err);
}

const struct command destroy_command = {
    .name = "destroy",
    .operands = "SCENARIO",
    .summary = "free the nodes that a scenario holds",
    .example = "e2c destroy scenarios/hello",
    .flags =
        (const struct flag[]){
            {"network", 0, nullptr, "remove only the shaping, and keep the nodes"},
            {"force", 0, nullptr, "forget the nodes that cannot be freed"},
            {nullptr},
        },
    .run = handle_destroy,
};
