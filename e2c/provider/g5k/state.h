/* The state of a Grid'5000 lease. Texts are interned, and times are in seconds since 1970. */
#pragma once

#include "e2c/provider/lease_state.h"

/* One for each site and queue. */
struct g5k_job {
    /* The request. */
    const char *site;
    const char *queue;
    struct value *types;
    struct value *servers;
    struct value *clusters; /* maps each name to a node count */
    int64_t walltime_s;
    const char *name; /* unique, and stored before the job is requested */

    bool was_sent; /* set before the first request */
    /* While a request has had no definite reply: when it was sent, and until when it may still
     * create a job. */
    double request_time;
    double uncertain_until;
    int64_t suggested_start; /* from OAR's refusal of an advance reservation, or 0 */

    /* From the API's last reply. */
    int64_t id; /* 0 until it is known */
    const char *oar_state;
    int64_t start_time;
    struct value *nodes;
    const char *reason;

    /* The progress on its nodes. */
    bool was_deployed;
    const char *deployment_id; /* while one is running */
    struct value *installed_nodes;
    bool is_firewall_open;
};

/* One for each node. */
struct g5k_placement {
    const char *cluster;
    int64_t job_index;
    const char *host; /* nullptr until it is known */
    bool has_root;
};

struct g5k_state {
    const char *api_uri; /* with `user`, whose jobs they are; a password is never stored */
    const char *user;
    int64_t round;           /* the number of reservation attempts; part of each job's name */
    const char *start_date;  /* requested by all jobs, in Paris time; nullptr for the earliest */
    const char *environment; /* what deploy jobs install */
    struct g5k_placement *placements;
    size_t placement_count;
    struct g5k_job *jobs;
    size_t job_count;
};

extern const struct state_schema g5k_state_schema;

#define G5K_JOB_EACH(job, state)                                                                   \
    for (struct g5k_job *job = (state)->jobs; (job) != (state)->jobs + (state)->job_count; (job)++)
#define G5K_PLACEMENT_EACH(placement, state)                                                       \
    for (struct g5k_placement *placement = (state)->placements;                                    \
         (placement) != (state)->placements + (state)->placement_count; (placement)++)

/* Removes the jobs and the placements. */
void g5k_state_clear_jobs(struct g5k_state *state);
