/* One command's work on a locked deployment: its run record, its failure, and the execution of
 * steps. */
#pragma once

#include "e2c/engine/deployment_state.h"
#include "e2c/engine/monitoring.h"
#include "e2c/engine/progress.h"

#include "e2c/engine/run.h"
#include "e2c/record/record.h"

struct session;
typedef int step_body(struct session *session, struct error *err);

struct session {
    const struct run_options *options;
    struct deployment *deployment;
    struct record *record;
    struct provenance_collector *collector;
    int repeat;           /* counts from 0 */
    const char *app_conf; /* the current configuration, or NULL */
    int64_t next_task;
    struct error failure;         /* the first failure, or an interrupt */
    bool has_incomplete_finalize; /* a failure other than assert or fail: output may be unfetched */
    bool has_unsaved_results;     /* a phase has run, and no finalize has succeeded since */
    bool jobs_are_reviewed;       /* by the launch that has just ended */
    bool ends_after_launch;       /* finalize is left to a later command */
    bool frees_disposable;        /* the lease kinds that step_release() releases */
    bool frees_reserved;
    struct progress *progress; /* borrowed; NULL unless the run can be resumed */
    struct fiber *watcher;     /* watches the walltime */
    struct fiber *retention_watcher;
    struct monitor *monitor; /* while nodes are monitored */
    bool ignores_violations; /* the command measures nothing, so they do not fail it */
    bool is_out_of_time;     /* from now on, only steps that save results run */

    /* Hooks for the runs of a sweep, which reuse each other's steps; all may be NULL. */
    step_body *get_nodes; /* replaces the body of the step `nodes` */
    void (*before_launch)(struct session *session);
    void *context;
    const struct value *skipped_steps; /* names; services_finalize still runs after a failure */
    struct value *read_by_prepare;     /* a map whose keys become the variables that prepare read */
};

/* Takes ownership of `record`, attaches it to `session`, and records the fields common to all
 * runs. */
[[nodiscard]] int session_begin(struct session *session, struct record *record,
                                const struct diagnostics *diagnostics);

/* Closes the record and returns the exit status. */
int session_end(struct session *session);

/* Reports `err` and stores it as the session's failure. Returns -1. */
int session_fail(struct session *session, const struct error *err);

static inline bool session_has_failed(const struct session *session)
{
    return session->failure.message != nullptr;
}

static inline const struct plan *session_get_plan(const struct session *session)
{
    return deployment_get_plan(session->deployment);
}

/* Runs `body` between the step's start and end events, and reports its failure. `body` does not run
 * if the step is skipped, if it completed before the run was resumed, after an interrupt, or,
 * unless it saves results, when the walltime is running out. */
[[nodiscard]] int session_run_step(struct session *session, const char *name, step_body *body);
int session_run_step_always(struct session *session, const char *name, step_body *body);

/* Like session_run_step(), but fails without starting the step if record_blocks_launch() is true.
 */
[[nodiscard]] int session_run_step_if_valid(struct session *session, const char *name,
                                            step_body *body);

/* In validity.c. */

/* Fails if the run has a violation that is not allowed. `consequence` is appended to the
 * message. */
[[nodiscard]] int session_fail_if_invalid(const struct session *session, const char *consequence,
                                          struct error *err);

/* Makes such a violation the session's failure, unless it already has one. */
void session_check_validity(struct session *session);

/* Returns true if the run has a disallowed violation that only a new link measurement removes. */
bool session_has_link_mismatch(const struct session *session);

/* Removes the violations that a repetition of `step` supersedes. */
void session_reset_violations(const struct session *session, const char *step);

/* Also runs after an interrupt, since the calls made so far are a rehearsal's result. */
void session_collect_stub_calls(const struct session *session);

int fail_as_interrupted(struct error *err);
