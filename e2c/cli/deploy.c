#include "detach.h"
#include "outcome.h"
#include "running.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/loop/loop.h"

#include <unistd.h>

/* EOF counts as Enter, so that a script never hangs here. */
[[nodiscard]] static int wait_for_enter(struct error *err)
{
    event_info("paused before launch; press Enter to continue");
    for (char key = 0; key != '\n';) {
        struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
        if (poll(&input, 1, 0) > 0) {
            if (read(STDIN_FILENO, &key, 1) <= 0)
                break;
        } else if (loop_sleep(0.05, err) < 0) {
            return -1;
        }
    }
    return 0;
}

/* Checks every scenario before the first one runs. */
[[nodiscard]] static int deploy_each(struct run_options options, const struct value *names,
                                     struct error *err)
{
    const char *parent = options.experiment.scenario_directory;
    LIST_EACH (name, names) {
        autofree char *directory = path_join(parent, value_get_text(name));
        options.experiment.scenario_directory = directory;
        if (run_check(&options, err) < 0)
            return -1;
    }
    LIST_EACH (name, names) {
        autofree char *directory = path_join(parent, value_get_text(name));
        options.experiment.scenario_directory = directory;
        event_info("scenario %s", value_get_text(name));
        int status = run_deploy(&options, err);
        if (status != STATUS_OK)
            return status;
    }
    return STATUS_OK;
}

[[nodiscard]] static int run_deploy_command(const struct invocation *invocation, struct error *err)
{
    autoruncontext struct run_command_context context = {0};
    autovalue struct value *names = nullptr;
    if (run_context_begin(&context, invocation, err) < 0 ||
        options_split_names("scenarios_name", map_get(invocation->flags, "scenarios_name[]"),
                            &names, err) < 0)
        return -1;
    run_context_resolve_configurations(&context);
    struct run_options *options = &context.options;
    options->experiment.artifacts_directory = value_get_text(list_get(invocation->operands, 1));
    options->pause = map_get_bool(invocation->flags, "pause", false) ? wait_for_enter : nullptr;
    if (!map_get_bool(invocation->flags, "json", false))
        return names ? deploy_each(*options, names, err) : run_deploy(options, err);
    run_context_suppress_directories(&context);
    struct deploy_outcome *outcome = outcome_start_collecting();
    int status = names ? deploy_each(*options, names, err) : run_deploy(options, err);
    return outcome_print(outcome, status, err);
}

[[nodiscard]] static int handle_deploy(const struct invocation *invocation, struct error *err)
{
    if (map_get_bool(invocation->flags, "detach", false) &&
        map_get_bool(invocation->flags, "pause", false))
        return usage_error(err, "--pause needs the terminal, which --detach leaves");
    if (map_get_bool(invocation->flags, "detach", false) &&
        map_get_bool(invocation->flags, "json", false))
        return usage_error(err, "--json waits for the results, which --detach does not");
    return run_detachable(invocation, run_deploy_command, err);
}

const struct command deploy_command = {
    .name = "deploy",
    .operands = "SCENARIO ARTIFACTS",
    .summary = "run a whole experiment, and print its result directory",
    .example = "e2c deploy scenarios/hello artifacts/hello --on local",
    .option_set = COMMAND_DEPLOY,
    .flags =
        (const struct flag[]){
            FLAG_VERBOSE,
            {"json", 0, nullptr,
             "print the status and the results as JSON, in place of the directory"},
            {"scenarios_name", 0, "A,B", "deploy these subdirectories of SCENARIO in turn"},
            {"pause", 'p', nullptr, "wait for Enter between prepare and launch"},
            FLAG_DETACH,
            {nullptr},
        },
    .run = handle_deploy,
};
