/* Programs that keep running after their request. Each has a directory jobs/ID in the agent's
 * directory, with "started", "stdout", "stderr", and later "ended" and "noticed". Its worker locks
 * the directory, so a job with neither a lock nor "ended" was stopped. */
#pragma once

#include "program.h"

/* Replies with the job's id, and then follows the started `program` until it exits. `reply->start`
 * must be set. */
[[nodiscard]] int job_run(struct request *request, struct program *program,
                          const struct job_label *label, struct exec_reply *reply,
                          struct error *err);

/* Whether any job has been started on this agent. */
bool jobs_exist(void);
