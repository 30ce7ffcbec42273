/* The modules that run commands, or that work on the controller and the play itself. */
#pragma once

#include "../module.h"

/* Ansible's "msg" for a command that exited with a non-zero status. Workflows may compare it. */
#define NONZERO_EXIT_MESSAGE "non-zero return code"

/* Returns Ansible's result for a finished `command`, from `reply` and the `output` of
 * capture_output(). */
NEVER_NULL struct value *make_command_result(const struct exec_reply *reply,
                                             const struct value *output,
                                             const struct value *command);

/* Formats the Unix `time` as Python prints a local datetime. */
NEVER_NULL struct value *format_timestamp(double time);
