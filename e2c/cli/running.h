/* Flags, option parsing and progress display shared by the commands that run steps. */
#pragma once

#include "arguments.h"

#include "e2c/engine/run.h"

// clang-format off
#define FLAG_VERBOSE {"verbose", 'v', nullptr, "show what tasks print as it comes, labelled by node"}
// clang-format on

struct run_command_context {
    struct run_options options;
    struct value *storage; /* owns what `options` points to */
};

/* Parses the flags of `invocation` into `context`, and starts the progress display. Each result
 * directory is printed to standard output. */
[[nodiscard]] int run_context_begin(struct run_command_context *context,
                                    const struct invocation *invocation, struct error *err);
void run_context_end(struct run_command_context *context);
#define autoruncontext [[gnu::cleanup(run_context_end)]]

/* Stops printing result directories, for a command that uses standard output for other data. */
void run_context_suppress_directories(struct run_command_context *context);

/* For commands that launch: records that no configuration is selected if --app_conf was not
 * given. */
void run_context_resolve_configurations(struct run_command_context *context);

/* Prints `value` as indented JSON to standard output. */
void print_json(const struct value *value);
