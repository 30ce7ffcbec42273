/* Command definitions. Parsing, help and dispatch are driven by these tables. */
#pragma once

#include "e2c/options/options.h"

struct invocation {
    /* Map from flag name to true (a switch) or a string. "NAME[]" has the list of all values
     * given. */
    const struct value *flags;
    const struct value *operands; /* a list; SCENARIO and ARTIFACTS default to $E2C_*_DIR */
    const struct value *trailing; /* the list of words after "--" */
    const struct value *argv;     /* the whole command line */
};

struct command {
    const char *name;
    const char *operands; /* e.g. "SCENARIO [ARTIFACTS]"; also sets the accepted count */
    const char *summary;
    const char *example;
    enum option_command option_set; /* selects its flags in run_option_table; may be 0 */
    const struct flag *flags;       /* its other flags, terminated by a NULL name; may be NULL */

    /* Returns the exit status, or -1, in which case the caller prints `err` and exits with its
     * status. */
    int (*run)(const struct invocation *invocation, struct error *err);
};

extern const struct command deploy_command, sweep_command, plan_command, layers_services_command,
    network_command, workflow_command, finalize_command, destroy_command, status_command,
    exec_command, ssh_command, logs_command, check_configuration_command, check_testbeds_command,
    doctor_command, services_command, init_command, edit_command, get_output_dir_command,
    resume_command, extend_command, monitor_command, trace_command, report_command;

extern const struct command archive_command, verify_command, reproduce_command, diff_command;

/* All commands, in help order; NULL-terminated. */
extern const struct command *const commands[];

/* A help section: `title` heads `first` and the commands that follow it. */
struct command_group {
    const char *title;
    const struct command *first;
};

/* In the order of `commands`; terminated by a NULL title. */
extern const struct command_group command_groups[];
