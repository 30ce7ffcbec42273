/* The content of sweep.json, which docs/sweeps.md describes. */
#pragma once

#include "e2c/base/value.h"

enum run_status { RUN_PENDING, RUN_RUNNING, RUN_OK, RUN_FAILED };

struct sweep_run {
    int64_t point; /* both count from 1 */
    int64_t repeat;
    char *directory; /* relative to the sweep's */
    enum run_status status;

    /* The outcome. Pointers may be nullptr. */
    double duration_s; /* without the stage `nodes`; set if sweep_run_is_finished() */
    char *error_message;
    char *error_kind;           /* from error_get_kind_name() */
    struct value *violations;   /* as in run.json */
    struct value *silent_nodes; /* maps CONFIGURATION/NAME to the count of nodes that omitted it */
    struct value *rows;         /* of the run's results.csv; not stored in sweep.json */
};

/* One `e2c sweep` invocation. */
struct sweep_command {
    struct value *argv;
    double start_time; /* seconds since 1970 */
    double end_time;   /* 0 while it runs, and after a kill */
    int exit_status;   /* set with `end_time` */
};

enum sweep_status { SWEEP_RUNNING, SWEEP_INTERRUPTED, SWEEP_FAILED, SWEEP_OK };

struct sweep_state {
    enum sweep_status status;
    double start_time;
    double end_time; /* 0 while a command works on the sweep, and after a kill */

    /* Fixed when the sweep begins. */
    char *e2c_version;
    char *scenario_directory;
    char *artifacts_directory;
    struct value *options;
    int64_t node_count;
    int64_t repeat_count;
    bool is_shuffled;
    int64_t seed;
    struct value *objective; /* or nullptr */
    struct value *parameters;
    struct value *points;

    struct sweep_run *runs; /* in execution order */
    size_t run_count;
    struct sweep_command *commands;
    size_t command_count;

    /* Each may be nullptr. */
    struct value *changed_inputs; /* a list of file names */
    struct value *best;           /* from results_find_best() */
    struct value *warnings;       /* from results_fold_warnings() */
    struct value *violations;     /* from results_fold_violations() */
};

#define SWEEP_RUN_EACH(run, state)                                                                 \
    for (struct sweep_run *run = (state)->runs; (run) != (state)->runs + (state)->run_count;       \
         (run)++)

void sweep_state_destroy(struct sweep_state *state);
DEFINE_SCOPED(sweep_state, sweep_state_destroy)

/* The codec of sweep.json. Decoding accepts any map: an unknown status becomes SWEEP_RUNNING or
 * RUN_PENDING, and the caller compares the runs with the design. */
NEVER_NULL struct value *sweep_state_to_value(const struct sweep_state *state);
NEVER_NULL struct sweep_state *sweep_state_from_value(const struct value *map);

/* As sweep.json spells it. */
NEVER_NULL const char *sweep_status_get_name(enum sweep_status status);

size_t sweep_state_count_runs(const struct sweep_state *state, enum run_status status);

static inline bool sweep_run_is_finished(const struct sweep_run *run)
{
    return run->status == RUN_OK || run->status == RUN_FAILED;
}

/* Discards the outcome, and sets RUN_PENDING. */
void sweep_run_reset(struct sweep_run *run);
