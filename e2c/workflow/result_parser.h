/* Parses results from a task's output: E2C_RESULT lines, and matches of its `results` patterns. */
#pragma once

#include "e2c/base/diagnostics.h"
#include "e2c/base/value.h"

struct result_parser;

/* Returns the `results` keyword as a list of regular expressions, or NULL after adding an error to
 * `diagnostics`. */
[[nodiscard]] struct value *result_parser_load_patterns(const struct value *value,
                                                        struct diagnostics *diagnostics);

/* `patterns` may be NULL. Unless `reads_tags` is set, E2C_RESULT lines are ignored. */
NEVER_NULL struct result_parser *result_parser_create(const struct value *patterns,
                                                      bool reads_tags);
void result_parser_destroy(struct result_parser *result_parser);
DEFINE_SCOPED(result_parser, result_parser_destroy)

/* Parses a chunk of output. `stream` counts from 1; chunks may end anywhere in a line. */
void result_parser_feed(struct result_parser *result_parser, int stream, const char *bytes,
                        size_t length);

/* The results of one attempt at a task are pending until its outcome is known. */

/* Ends the unterminated lines, and returns the attempt as plain data for
 * result_parser_restart(). */
NEVER_NULL struct value *result_parser_end_attempt(struct result_parser *result_parser);

/* Replaces the pending results with `attempt`, or clears them if it is NULL. */
void result_parser_restart(struct result_parser *result_parser, const struct value *attempt);

/* Commits the pending results under the task `status`. Unless `is_complete` is set, the output was
 * truncated, and an unterminated last line is discarded. */
void result_parser_commit(struct result_parser *result_parser, const char *status,
                          bool is_complete);

/* Emits task_values with the fields of `origin` if any result was committed, and reports the lines
 * that could not be recorded as a violation. */
void result_parser_emit(struct result_parser *result_parser, const struct value *origin,
                        bool expects_match);
