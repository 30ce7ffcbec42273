/* A run's result directory; see docs/results.md. An open record stores every event. Several
 * commands may append to one run in sequence. */
#pragma once

#include "e2c/plan/plan.h"

enum { RECORD_FORMAT = 1 };

struct record;

/* Writes or deletes the report of a result directory. Reports are built on this layer, so the
 * caller supplies the function: see report/report.h. */
typedef void report_updater(const char *directory);

/* Creates a result directory in `scenario_directory`. `command_line` is a list of words. */
[[nodiscard]] struct record *record_create(const char *scenario_directory,
                                           const struct value *command_line, struct error *err);

/* Like record_create(), in the existing empty `directory`. */
[[nodiscard]] struct record *record_create_in(const char *directory, const char *scenario_directory,
                                              const struct value *command_line, struct error *err);

/* Opens the result `directory` of an earlier command for appending. */
[[nodiscard]] struct record *record_reopen(const char *directory, const struct value *command_line,
                                           report_updater *discard_report, struct error *err);

const char *record_get_directory(const struct record *record);

/* Returns the directory of the configuration `app_conf`, created if needed, or the run's directory
 * for NULL. */
[[nodiscard]] char *record_ensure_configuration_directory(const struct record *record,
                                                          const char *app_conf, struct error *err);

/* Sets `key` in run.json. Takes ownership of `value`. */
void record_set(struct record *record, const char *key, struct value *value);

/* Sets the "inputs" of this command in run.json. Takes ownership of `inputs`. */
void record_set_inputs(struct record *record, struct value *inputs);

/* Writes layers_services-validate.yaml, and records the nodes in run.json. */
[[nodiscard]] int record_plan(struct record *record, const struct plan *plan, struct error *err);

/* Returns the run's steps so far, as in run.json. Borrowed. */
const struct value *record_get_steps(const struct record *record);

/* Discards the results that an earlier command recorded for `phase`, which is starting again. */
void record_restart_phase(struct record *record, const char *phase, const char *app_conf,
                          int64_t first_task);

/* The run's `violations`, as in run.json; borrowed. */
const struct value *record_get_violations(const struct record *record);

/* Applies the checks that are allowed now to the violations of earlier commands. */
void record_update_allowed(struct record *record);

/* The step starts again from its beginning, so the violations of its last attempt are removed. */
void record_restart_step(struct record *record, const char *step, const char *app_conf);

/* Returns whether a disallowed violation occurred in this command or applies to the deployment. */
bool record_blocks_launch(const struct record *record);

/* Returns the distinct checks of the `violations` whose `allowed` equals `is_allowed`, in the
 * syntax of --allow, or NULL if there is none. */
char *violations_join_checks(const struct value *violations, bool is_allowed);

/* Returns the number of the run's next task. */
int64_t record_get_next_task(const struct record *record);

/* Fails if an event could not be written. Each failure is reported once. */
[[nodiscard]] int record_check(struct record *record, struct error *err);

/* Writes the command's outcome, emits run_ended and frees `record`. `failure` is NULL after a
 * success. Fails if anything could not be written; the run's status is then "failed". */
[[nodiscard]] int record_close(struct record *record, const struct error *failure, int exit_status,
                               report_updater *write_report, struct error *err);

/* Functions on result directories that no record has open. */

/* Creates SCENARIO/PREFIXYYYYmmdd-HHMMSS, with the suffix -2, -3, ... if that exists. */
[[nodiscard]] char *result_create_directory(const char *scenario_directory, const char *prefix,
                                            struct error *err);

/* Returns the newest result or sweep directory in `scenario_directory`. Fails with STATUS_USAGE if
 * there is none. */
[[nodiscard]] char *result_find_newest(const char *scenario_directory, struct error *err);

/* Returns the result directory of the latest run, including the runs of sweeps. `directory` is a
 * scenario or sweep directory. */
[[nodiscard]] char *result_find_latest_run(const char *directory, struct error *err);

/* Returns the scenario directory that contains the result or sweep `directory`. */
NEVER_NULL char *result_get_scenario_directory(const char *directory);

/* Returns the first result directory created after `directory`, or NULL. */
char *result_find_next(const char *scenario_directory, const char *directory);

/* Returns the content of run.json. */
[[nodiscard]] struct value *result_read(const char *directory, struct error *err);

/* Changes the status "running" to "interrupted". The caller must know that the run's process has
 * ended. */
[[nodiscard]] int result_mark_abandoned(const char *directory, report_updater *write_report,
                                        struct error *err);
