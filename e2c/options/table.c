#include "e2c/options/options.h"

#include "e2c/outputs/reserved.h"
#include "e2c/validity/validity.h"

#include <stddef.h>

[[nodiscard]] static int check_configuration_name(const char *name, struct error *err)
{
    if (reserved_accepts_configuration(name))
        return 0;
    error_set(err, "a configuration cannot be called '%s'", name);
    return error_hint(err, "its name is used for a subdirectory of the result directory");
}

#define FIELD(member) .offset = offsetof(struct run_options, member)

constexpr unsigned COMMANDS_FULL_RUN = COMMAND_DEPLOY | COMMAND_SWEEP;
constexpr unsigned COMMANDS_RESERVING = COMMANDS_FULL_RUN | COMMAND_LAYERS_SERVICES;
constexpr unsigned COMMANDS_WITH_STEPS =
    COMMANDS_RESERVING | COMMAND_NETWORK | COMMAND_WORKFLOW | COMMAND_FINALIZE;

/* The usual traits of an option that affects results. */
constexpr unsigned OPTION_REPEATABLE = OPTION_RECORDED | OPTION_RESUMED | OPTION_REPRODUCED;

const struct run_option run_option_table[] = {
    {
        {"on", 0, "PROVIDER", "put every service on this provider: local, vm, hosts, ..."},
        OPTION_TEXT,
        FIELD(experiment.scenario.provider),
        .commands = COMMANDS_RESERVING | COMMAND_PLAN | COMMAND_CHECK_CONFIGURATION,
        /* An untrusted archive must not select the testbed. */
        .traits = OPTION_RECORDED | OPTION_RESUMED | OPTION_INHERITED,
        .key = "on",
    },
    {
        {"set", 0, "NAME=VALUE",
         "set a workflow variable, or a key of the files by its path; may be repeated"},
        OPTION_SETTINGS,
        FIELD(experiment.scenario.settings),
        .commands = COMMANDS_WITH_STEPS | COMMAND_PLAN,
        .traits = OPTION_REPEATABLE | OPTION_INHERITED,
        .key = "set",
        .store_keys = {[STORE_SWEEP] = "settings",
                       [STORE_STATE] = "settings",
                       [STORE_CHECKPOINT] = "settings"},
    },
    {
        {"app_conf", 0, "A,B", "the configurations of workflow_env.yaml to run"},
        OPTION_NAMES,
        FIELD(experiment.app_confs),
        .commands = COMMANDS_FULL_RUN | COMMAND_PLAN | COMMAND_WORKFLOW,
        .traits = OPTION_REPEATABLE | OPTION_DIFF_INPUT,
        .key = "app_confs",
        .check_name = check_configuration_name,
    },
    {
        {"repeat", 0, "N", "make N more runs, each with its own result directory"},
        OPTION_COUNT,
        FIELD(repeat),
        .commands = COMMAND_DEPLOY,
        .traits = OPTION_REPEATABLE,
        .key = "repeat",
    },
    {
        {"stub", 0, "PROGRAM",
         "replace a program on local or vm nodes with a stub that logs its calls; may be repeated"},
        OPTION_WORDS,
        FIELD(stubs),
        .commands = COMMANDS_RESERVING,
        .traits = OPTION_REPEATABLE | OPTION_INHERITED | OPTION_DIFF_INPUT,
        .key = "stubs",
    },
    {
        {"duration", 0, "SECONDS", "let the experiment run this long after launch"},
        OPTION_SECONDS,
        FIELD(duration_s),
        .commands = COMMANDS_FULL_RUN | COMMAND_WORKFLOW,
        .traits = OPTION_REPEATABLE | OPTION_DIFF_INPUT,
        .key = "duration_s",
    },
    {
        {"wait", 0, nullptr, "wait for async jobs before finalize"},
        OPTION_SWITCH,
        FIELD(wait),
        .commands = COMMANDS_FULL_RUN | COMMAND_WORKFLOW | COMMAND_FINALIZE,
        .traits = OPTION_REPEATABLE | OPTION_DIFF_INPUT,
        .key = "wait",
    },
    {
        {"validate", 0, "quick|full|none", "how well to measure the links; quick by default"},
        OPTION_VALIDATION,
        FIELD(validation),
        .commands = COMMANDS_FULL_RUN | COMMAND_NETWORK,
        .traits = OPTION_REPEATABLE | OPTION_DIFF_ENVIRONMENT,
        .key = "validate",
        .store_keys = {[STORE_SWEEP] = "validation", [STORE_CHECKPOINT] = "validation"},
    },
    {
        {"strict", 0, nullptr, "ignore the scenario's list of allowed checks"},
        OPTION_SWITCH,
        FIELD(strict),
        .commands = COMMANDS_WITH_STEPS,
        .traits =
            OPTION_REPEATABLE | OPTION_INHERITED | OPTION_CUMULATIVE | OPTION_DIFF_ENVIRONMENT,
        .key = "strict",
    },
    {
        {"allow", 0, "CHECK", "accept violations of this validity check; may be repeated"},
        OPTION_NAMES,
        FIELD(allowed_checks),
        .commands = COMMANDS_WITH_STEPS | COMMAND_RESUME | COMMAND_REPRODUCE,
        .traits = OPTION_RECORDED | OPTION_REPRODUCED | OPTION_INHERITED | OPTION_CUMULATIVE |
                  OPTION_CHANGEABLE | OPTION_DIFF_ENVIRONMENT,
        .key = "allow",
        .check_name = validity_verify_name,
    },
    {
        {"ignore-network-defaults", 0, nullptr, "leave out network.yaml's default_* values"},
        OPTION_SWITCH,
        FIELD(experiment.scenario.ignore_network_defaults),
        .commands = COMMANDS_FULL_RUN | COMMAND_PLAN | COMMAND_NETWORK,
        .traits = OPTION_REPEATABLE | OPTION_INHERITED | OPTION_DIFF_INPUT,
        .key = "ignore_network_defaults",
        .store_keys = {[STORE_SWEEP] = "no_defaults", [STORE_CHECKPOINT] = "no_defaults"},
    },
    {
        {"keep", 0, nullptr, "keep local and vm nodes afterwards"},
        OPTION_SWITCH,
        FIELD(keep),
        .commands = COMMANDS_FULL_RUN,
        .traits = OPTION_RESUMED,
        .key = "keep",
    },
    {
        {"destroy", 0, nullptr, "free the reservation afterwards, unless finalize failed"},
        OPTION_SWITCH,
        FIELD(destroy),
        .commands = COMMANDS_FULL_RUN | COMMAND_FINALIZE,
        .traits = OPTION_RESUMED,
        .key = "destroy",
    },
    {
        {"destroy-on-fail", 0, nullptr, "likewise, but only after a failed run"},
        OPTION_SWITCH,
        FIELD(destroy_on_fail),
        .commands = COMMAND_DEPLOY,
        .traits = OPTION_RESUMED,
        .key = "destroy_on_fail",
    },
    {
        {"fresh", 0, nullptr, "reinstall a held reservation, and replace other held nodes"},
        OPTION_SWITCH,
        FIELD(fresh),
        .commands = COMMANDS_RESERVING,
        .traits = OPTION_RESUMED,
        .key = "fresh",
    },
    {
        {"force", 0, nullptr, "reserve real nodes despite undefined variables"},
        OPTION_SWITCH,
        FIELD(force),
        .commands = COMMANDS_RESERVING | COMMAND_REPRODUCE,
        .traits = OPTION_RESUMED,
        .key = "force",
    },
    {{nullptr}},
};
