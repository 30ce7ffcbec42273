/* Writes a run's provenance into its result directory; record/provenance.h reads it. */
#pragma once

#include "e2c/base/value.h"
#include "e2c/record/record.h"

struct recorder;

struct recorder_request {
    const char *result_directory;
    const char *scenario_directory;
    const char *artifacts_directory; /* may be NULL */
    const struct value *files; /* the paths of the scenario's files and plugins that were read */
    const struct value *command_line;
    const struct value *options; /* as in provenance.json, but not yet masked */
    const char *seed;
    int (*is_interrupted)(void); /* a non-zero result interrupts the hashing of large files */
};

/* Validates $E2C_COPY_LIMIT and $E2C_COPY_TOTAL. */
[[nodiscard]] int recorder_check_settings(struct error *err);

/* Copies the inputs, registers their secrets, and writes provenance.json or continues that of an
 * earlier command. */
[[nodiscard]] struct recorder *recorder_begin(const struct recorder_request *request,
                                              struct error *err);
void recorder_destroy(struct recorder *recorder);
DEFINE_SCOPED(recorder, recorder_destroy)

/* Returns {folder, sha256} for this command's entry in run.json. */
NEVER_NULL struct value *recorder_describe_inputs(const struct recorder *recorder);

/* recorder_needs_git() returns whether the run's first command has yet to record the git state.
 * recorder_set_git() takes ownership of `state`, which may be NULL. */
bool recorder_needs_git(const struct recorder *recorder);
void recorder_set_git(struct recorder *recorder, const char *directory_kind, struct value *state);

/* Each package list is stored once, under an id that the agent derives from its content. */
NEVER_NULL struct value *recorder_list_package_ids(const struct recorder *recorder);
[[nodiscard]] int recorder_add_packages(struct recorder *recorder, const char *id,
                                        const struct value *packages, struct error *err);
[[nodiscard]] int recorder_add_node(struct recorder *recorder, const char *name,
                                    const struct value *description, struct error *err);

bool recorder_has_node(const struct recorder *recorder, const char *name);

/* Writes what has been added so far. */
[[nodiscard]] int recorder_save(const struct recorder *recorder, struct error *err);

/* Completes provenance.json. `lookups` is a list of {lookup, terms, values, [secret]}, and `paths`
 * maps the files that tasks read on the controller to true if they may be copied. */
[[nodiscard]] int recorder_end(struct recorder *recorder, const struct value *lookups,
                               const struct value *paths, struct error *err);

/* Masks the registered secrets in the logs of `directory`, which no record may have open. */
[[nodiscard]] int result_redact_logs(const char *directory, report_updater *write_report,
                                     struct error *err);

/* Returns whether the repository-relative `path` is, or is below, a result directory or e2c's
 * state. */
bool path_is_run_output(const char *path);

/* file_is_own_output() returns whether this command's output is redirected to `file`, which is then
 * not an input. */
struct stat;
bool file_is_own_output(const struct stat *file);
