/* SCENARIO/.e2c/resume/: the progress of a `deploy`, for `resume`. Resuming goes through the same
 * steps in the same order, and a completed step only returns its stored outcome. A step that a lost
 * node or an interrupt ended is not completed, and nothing after it is recorded.
 *
 * Every function accepts a NULL `progress`, for a run that cannot be resumed. */
#pragma once

#include "e2c/engine/run.h"

struct progress {
    char *directory;
    struct value *saved; /* the content of progress.json */
    size_t position;     /* index of the current step */
    bool is_broken;
};

/* Creates the progress record, replacing any earlier one. On failure, reports it and returns
 * NULL. */
struct progress *progress_create(const struct experiment *experiment,
                                 const struct run_options *options, const char *result, int repeat);

/* Fails with ENOENT if there is no progress record. */
[[nodiscard]] struct progress *progress_read(const char *scenario_directory, struct error *err);

void progress_destroy(struct progress *progress);
DEFINE_SCOPED(progress, progress_destroy)

void progress_discard(const char *scenario_directory);

/* Sets the options that the run began with. `storage` is as for options_load(). */
[[nodiscard]] int progress_restore_options(const struct progress *progress,
                                           struct run_options *options, struct value *storage,
                                           struct error *err);

/* Fails if the scenario's files have changed since the run started. */
[[nodiscard]] int progress_check_inputs(const struct progress *progress,
                                        const struct experiment *experiment, struct error *err);

/* Returns true if the machine has rebooted since the run started. */
bool progress_predates_boot(const struct progress *progress);

/* Returns true if an earlier command completed the next step. */
bool progress_has_step_outcome(const struct progress *progress);

/* Returns true if an earlier command completed some of the current step's tasks. */
bool progress_is_resuming_step(const struct progress *progress);

/* If the next step was completed, advances past it and returns its outcome (borrowed); else returns
 * NULL. */
const struct value *progress_skip_completed_step(struct progress *progress);

/* Discards the progress of `phase` (prepare, or the unfinished launch) and of all later steps.
 * Returns false and changes nothing if none of the run's `launch_count` launches would follow. */
bool progress_rewind(struct progress *progress, enum phase phase, size_t launch_count);

/* Records the current step's `outcome` and takes ownership of it. NULL means that the step was not
 * completed. */
void progress_end_step(struct progress *progress, struct value *outcome);

/* Returns the path of the current step's checkpoint log, or NULL. */
char *progress_get_checkpoint_log_path(const struct progress *progress);

/* Named timestamps of the current step, which are kept until it ends. An unset `name` reads as
 * 0. */
double progress_get_time(const struct progress *progress, const char *name);
void progress_set_time(struct progress *progress, const char *name, double time);

/* The name of the time at which the timeline of a launch started. It is set only while that
 * timeline runs. */
constexpr char TIMELINE_START_TIME[] = "timeline_start";

/* Returns the time that the current step recorded as `name`; if there is none, records and returns
 * `time`. */
double progress_resolve_time(struct progress *progress, const char *name, double time);
