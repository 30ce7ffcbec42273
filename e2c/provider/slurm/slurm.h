/* Internals of the `slurm` provider. */
#pragma once

#include "e2c/provider/provider.h"

struct slurm_state {
    const char *job_name; /* unique, and stored before the job is submitted */
    const char *job_id;   /* nullptr until it is known */
    bool is_borrowed;     /* the job is the user's: it has no `job_name`, and is never cancelled */
    struct value *node_names;     /* of the nodes that may have an agent */
    const char *directory_prefix; /* of each node's directory */
};

static inline struct slurm_state *slurm_get_state(const struct lease *lease)
{
    return lease->state;
}

/* command.c */

/* Returns an `env` command prefix that unsets the variables that would affect Slurm's programs. */
NEVER_NULL struct value *slurm_build_env_command(void);

/* Runs the Slurm command `argv` and returns its trimmed output. Takes ownership of `argv`. */
[[nodiscard]] char *slurm_run(struct value *argv, struct error *err);

/* Returns an srun command prefix for an overlapping step of `job`, with one task on each of
 * `nodes`. */
NEVER_NULL struct value *slurm_build_step_command(const char *job, const struct value *nodes);

void slurm_add_words(struct value *argv, const char *const *words); /* `words` is NULL-terminated */

/* settings.c */

void slurm_check(const struct lease_request *request, struct diagnostics *diagnostics);

/* Returns the id (borrowed) of the job that the scenario names or that e2c runs in, or NULL. */
const char *slurm_get_borrowed_job(const struct lease_request *request);

NEVER_NULL char *slurm_format_job_name(const struct lease_request *request, const char *lease_id);
NEVER_NULL char *slurm_get_directory_prefix(const struct lease_request *request,
                                            const char *lease_id);

/* Returns the sbatch command line for job `name`, without the script. */
NEVER_NULL struct value *slurm_build_sbatch_command(const struct lease_request *request,
                                                    const char *name);

/* job.c */

/* Returns the job of `lease`: a map with "phase" (waiting, running or over) and, if Slurm still has
 * the job, "id", "state", "reason", "nodes" (a host list), "starts_at" and "ends_at". Updates
 * `lease->ends_at`. */
[[nodiscard]] struct value *slurm_job_find(struct lease *lease, struct error *err);

bool slurm_job_has_phase(const struct value *job, const char *phase);
NEVER_NULL char *slurm_job_describe(const struct value *job);

/* Finds the job of `lease` or submits one, waits until it runs, and returns it. */
[[nodiscard]] struct value *slurm_job_ensure_running(struct lease *lease,
                                                     const struct lease_request *request,
                                                     struct error *err);

[[nodiscard]] int slurm_job_cancel(struct lease *lease, struct error *err);

/* agents.c */

/* Returns the batch script: one step that hosts an agent on each of the job's `count` nodes. */
NEVER_NULL char *slurm_build_batch_script(const struct lease *lease, size_t count);

/* Starts an agent on each node of `lease` and connects to it. With `replace`, stops a running agent
 * first. */
[[nodiscard]] int slurm_agents_start(struct lease *lease, bool replace, struct error *err);

/* Removes e2c's agents and files from the nodes of a job that keeps running. */
[[nodiscard]] int slurm_agents_remove(const struct lease *lease, struct error *err);
