#include "running.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <stdio.h>

/* Every command reads layers_services.yaml and the plugins. */
static const struct checked_command {
    const char *command;
    bool reads_network;
    bool reads_workflow;
} steps[] = {{"deploy", true, true},   {"layers-services"},       {"layers_services"},
             {"network", true, false}, {"workflow", false, true}, {"finalize", false, true}};

[[nodiscard]] static const struct checked_command *find_step(const char *command, struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(steps); i++) {
        if (text_equal(steps[i].command, command))
            return &steps[i];
    }
    usage_error(err,
                "--command takes deploy, layers-services, network, workflow or finalize, not '%s'",
                command);
    return nullptr;
}

static bool is_relevant_diagnostic(const struct diagnostic *diagnostic, const void *context)
{
    const struct checked_command *step = context;
    const char *name =
        path_get_basename(diagnostic->location.file ? diagnostic->location.file : "");
    if (!*name || text_starts_with(name, "layers_services.") || text_ends_with(name, ".lua"))
        return true;
    return text_starts_with(name, "network.") ? step->reads_network : step->reads_workflow;
}

[[nodiscard]] static int handle_check_configuration(const struct invocation *invocation,
                                                    struct error *err)
{
    const char *directory = value_get_text(list_get(invocation->operands, 0));
    const char *command = map_get_text(invocation->flags, "command");
    const struct checked_command *step = find_step(command ? command : "deploy", err);
    struct run_options options = {.experiment.scenario_directory = directory};
    autovalue struct value *storage = value_list();
    if (!step || options_parse(&options, invocation->flags, storage, err) < 0)
        return -1;
    autodiagnostics struct diagnostics diagnostics = {0};
    experiment_destroy(experiment_load(&options.experiment, &diagnostics));
    filter_diagnostics_from(&diagnostics, 0, is_relevant_diagnostic, step);
    autofree char *workflow = scenario_file_find(directory, "workflow");
    if (step->reads_workflow && !workflow && path_is_directory(directory))
        diagnose(&diagnostics, step->reads_network ? SEVERITY_WARNING : SEVERITY_ERROR,
                 (struct source_location){0},
                 "'%s' holds no workflow.yaml, so there is no task to run", directory);
    diagnostics_emit(&diagnostics);
    if (diagnostics_count(&diagnostics, SEVERITY_ERROR) > 0)
        return path_exists(directory) ? STATUS_FAILED : STATUS_USAGE;
    printf("%s is valid for %s\n", directory, step->command);
    return STATUS_OK;
}

const struct command check_configuration_command = {
    .name = "check-configuration",
    .operands = "SCENARIO",
    .summary = "check a scenario's files; exits 1 if they are invalid",
    .example = "e2c check-configuration scenario -c network",
    .option_set = COMMAND_CHECK_CONFIGURATION,
    .flags =
        (const struct flag[]){
            {"command", 'c', "COMMAND",
             "only the files for deploy (default), layers-services, network, workflow or finalize"},
            {"app_conf", 'a', "A,B", "the configurations of workflow_env.yaml to check with"},
            {nullptr}},
    .run = handle_check_configuration,
};
