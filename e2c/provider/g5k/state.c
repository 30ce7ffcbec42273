#include "state.h"

static const struct state_field job_fields[] = {
    {STATE_FIELD(g5k_job, site, "site")},
    {STATE_FIELD(g5k_job, queue, "queue")},
    {STATE_FIELD(g5k_job, types, "types")},
    {STATE_FIELD(g5k_job, servers, "servers")},
    {STATE_FIELD(g5k_job, clusters, "clusters")},
    {STATE_FIELD(g5k_job, walltime_s, "walltime")},
    {STATE_FIELD(g5k_job, name, "name")},
    {STATE_FIELD(g5k_job, was_sent, "was_sent")},
    {STATE_FIELD(g5k_job, request_time, "asked_at")},
    {STATE_FIELD(g5k_job, uncertain_until, "doubt_until")},
    {STATE_FIELD(g5k_job, suggested_start, "suggested_start")},
    {STATE_FIELD(g5k_job, id, "id")},
    {STATE_FIELD(g5k_job, oar_state, "state")},
    {STATE_FIELD(g5k_job, start_time, "starts_at")},
    {STATE_FIELD(g5k_job, nodes, "nodes")},
    {STATE_FIELD(g5k_job, reason, "reason")},
    {STATE_FIELD(g5k_job, was_deployed, "was_deployed")},
    {STATE_FIELD(g5k_job, deployment_id, "deployment")},
    {STATE_FIELD(g5k_job, installed_nodes, "installed")},
    {STATE_FIELD(g5k_job, is_firewall_open, "is_open")},
    {nullptr},
};

static const struct state_schema job_schema = {sizeof(struct g5k_job), job_fields};

static const struct state_field placement_fields[] = {
    {STATE_FIELD(g5k_placement, cluster, "cluster")},
    {STATE_FIELD(g5k_placement, job_index, "job"), .is_always_stored = true},
    {STATE_FIELD(g5k_placement, host, "host")},
    {STATE_FIELD(g5k_placement, has_root, "has_root")},
    {nullptr},
};

static const struct state_schema placement_schema = {sizeof(struct g5k_placement),
                                                     placement_fields};

[[nodiscard]] static int validate_state(const void *decoded, struct error *err)
{
    const struct g5k_state *state = decoded;
    G5K_PLACEMENT_EACH (placement, state) {
        if (!placement->cluster || (size_t)placement->job_index >= state->job_count)
            return error_set(err, "an item of 'places' has no cluster, or no valid job index");
    }
    return 0;
}

static const struct state_field g5k_state_fields[] = {
    {STATE_FIELD(g5k_state, api_uri, "api")},
    {STATE_FIELD(g5k_state, user, "user")},
    {STATE_FIELD(g5k_state, round, "round")},
    {STATE_FIELD(g5k_state, start_date, "start")},
    {STATE_FIELD(g5k_state, environment, "environment")},
    {STATE_ARRAY_FIELD(g5k_state, placements, placement_count, "places", placement_schema)},
    {STATE_ARRAY_FIELD(g5k_state, jobs, job_count, "jobs", job_schema)},
    {nullptr},
};

const struct state_schema g5k_state_schema = {sizeof(struct g5k_state), g5k_state_fields,
                                              validate_state};

void g5k_state_clear_jobs(struct g5k_state *state)
{
    G5K_JOB_EACH (job, state)
        lease_state_clear(&job_schema, job);
    free(STEAL(state->jobs));
    free(STEAL(state->placements));
    state->job_count = state->placement_count = 0;
}
