/* Parses the command line and the E2C_* environment variables. */
#pragma once

#include "command.h"

/* Flags accepted before and after the command name; terminated by a NULL name. */
extern const struct flag global_flags[];

struct command_line {
    const struct command *command; /* NULL if no command was given */
    struct value *flags;
    struct value *operands;
    struct value *trailing;
    struct value *argv;
};

/* Parses `argv` into `arguments`; fails with STATUS_USAGE. With --help or --version, no other
 * argument is required. */
[[nodiscard]] int command_line_parse(struct command_line *arguments, int argc, char *const *argv,
                                     struct error *err);
void command_line_clear(struct command_line *arguments);
#define autocommandline [[gnu::cleanup(command_line_clear)]]

/* Both return NULL for an unknown name. flag_find() matches `letter` if `name` is NULL, and
 * searches only the global flags if `command` is NULL. */
const struct command *command_find(const char *name);
const struct flag *flag_find(const struct command *command, const char *name, char letter);

/* Returns the flags of `command`, without the global ones, terminated by a NULL name. `command` may
 * be NULL. */
NEVER_NULL struct flag *command_list_flags(const struct command *command);

/* Returns the names of the operands of `command` before "--", without brackets. */
NEVER_NULL struct value *command_list_operand_names(const struct command *command);

/* Sets the E2C_* variables from ./.e2c_env and then ~/.e2c_env, without overriding existing
 * ones. */
[[nodiscard]] int settings_load(struct error *err);

/* Sets `err` to the formatted message, with STATUS_USAGE. Returns -1. */
PRINTF_LIKE(2) int usage_error(struct error *err, const char *format, ...);
