/* Shared by jobs.c, which saves the output of async jobs, and job_review.c. */
#pragma once

#include "run.h"

#include "e2c/validity/validity.h"

/* Returns node `index` of `plan`, or the controller after the last one; NULL if it has no agent. */
const struct node *job_get_node(const struct plan *plan, size_t index);

/* Writes the output of `job` so far to `output`, and stores its new status in `status` unless that
 * is NULL. */
[[nodiscard]] int job_read(const struct node *node, const struct job_status *job,
                           bool marks_noticed, struct output *output, struct job_status *status,
                           struct error *err);

bool job_has_phase(const struct job_status *job, enum phase phase);
bool job_has_failed_unnoticed(const struct job_status *job);

/* Directly, or according to its shell's exit status. */
bool job_was_signalled(const struct job_status *job);

/* Returns "the async job 'NAME' (FILE:LINE)", or the equivalent for a plugin's process. */
NEVER_NULL char *job_describe(const struct job_status *job);

/* `groups` maps a description to the nodes that it applies to, so that they share one message. */
void job_groups_add(struct value *groups, const char *description, const struct node *node);
void job_groups_add_failure(struct value *groups, const struct node *node,
                            const struct job_status *job, struct output *output);
void job_groups_warn(const struct value *groups, const char *hint);
void job_groups_report_violations(const struct value *groups, enum validity_check check);

/* Reports job `id` if it has failed, since no review will see it once it is erased. */
void job_check_before_erasing(const struct node *node, const char *id);
