/* The cache of steps from earlier runs that are still valid on the nodes, and so need not be
 * redone. */
#pragma once

#include "sweep.h"

/* Initialize with {0}, the empty cache. */
struct step_cache {
    int64_t point; /* of the last run */
    /* map from each valid step to the directory of the run that did it */
    struct value *producer_runs;
    struct value *read_by_prepare;
};

void step_cache_clear(struct step_cache *step_cache);

/* Returns the entries of `producer_runs` that are also valid for `point`. */
NEVER_NULL struct value *step_cache_get_reusable(const struct step_cache *step_cache,
                                                 const struct sweep *sweep, int64_t point);

/* Returns true if the services deployed for `point` can be reused for `other`. */
bool points_share_services(const struct sweep *sweep, int64_t point, int64_t other);

/* Records the successful `run`, which reused the steps in `reused`. */
void step_cache_add_run(struct step_cache *step_cache, const struct sweep_run *run,
                        const struct value *reused);

/* Reports the allowed violations of the reused steps again, as they affect the next run too. */
void step_cache_report_violations(const struct sweep *sweep, const struct value *reused);

/* Copies the files that the `reused` steps wrote into the result `directory`. */
[[nodiscard]] int step_cache_copy_files(const struct sweep *sweep, const struct value *reused,
                                        const char *directory, struct error *err);
