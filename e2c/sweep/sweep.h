/* Internals shared by the files of a sweep. */
#pragma once

#include "design.h"
#include "e2c/engine/steps.h"
#include "fingerprints.h"
#include "state.h"

#include "e2c/sweep/sweep.h"

struct sweep {
    struct run_options
        options; /* with absolute directories, and the settings common to all points */
    struct design *design;
    struct input_files files;
    struct experiment *pool;
    /* For each point, digests of the inputs of its "services", "network" and "workflow". */
    struct value *signatures;
    struct diagnostics warnings;
    bool keeps_going; /* as in struct sweep_options */

    /* Set once the sweep has started. */
    char *directory;
    struct sweep_state *state;
    struct value *fingerprints;         /* the inputs' latest fingerprints */
    struct value *initial_fingerprints; /* as they were when the sweep began */
    double tables_due;
};

/* check.c */

/* Reads the sweep's file, and plans every point. Emits diagnostics only on failure. */
[[nodiscard]] struct sweep *sweep_load(const struct sweep_options *options, struct error *err);
void sweep_destroy(struct sweep *sweep);
DEFINE_SCOPED(sweep, sweep_destroy)

/* directory.c. */

/* Returns the state of a new sweep, with no commands. */
NEVER_NULL struct sweep_state *sweep_create_state(const struct sweep *sweep);

/* Resumes the latest sweep or starts a new one, according to `options`. The caller must hold the
 * lock. */
[[nodiscard]] int sweep_open(struct sweep *sweep, const struct sweep_options *options,
                             struct error *err);
[[nodiscard]] int sweep_save_state(const struct sweep *sweep, struct error *err);

/* Creates an empty directory for `run`, after moving aside that of an earlier attempt. */
[[nodiscard]] char *sweep_create_run_directory(const struct sweep *sweep,
                                               const struct sweep_run *run, struct error *err);

/* Returns 1 if an input changed since the last call, 0 if none did, or -1 if the change stops the
 * sweep. */
[[nodiscard]] int sweep_review_inputs(struct sweep *sweep, struct error *err);

/* Reports inputs_changed and returns true if an input has changed since the sweep started. */
bool sweep_report_changed_inputs(struct sweep *sweep);

/* tables.c */

/* Sets `rows` and `violations` of a finished run from its directory. A violation that is not
 * allowed fails the run. */
[[nodiscard]] int tables_read_run(const struct sweep *sweep, struct sweep_run *run,
                                  struct error *err);

/* Writes results.csv and summary.csv, and records the best point. Unless `is_last` is set, it may
 * defer the write to a later call, so that large tables do not slow the sweep. */
[[nodiscard]] int tables_write(struct sweep *sweep, bool is_last, struct error *err);

/* runs.c */

/* Executes the pending runs. Returns STATUS_OK if none is left, whatever their outcomes; otherwise
 * reports what stopped the sweep and returns its status. */
int sweep_execute_runs(struct sweep *sweep, struct deployment *deployment);
