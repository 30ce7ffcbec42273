/* Finds a common start time for several jobs from their clusters' reservations. */
#include "g5k.h"

#include "e2c/base/text.h"

enum { STEP_S = 300, HORIZON_S = 2 * 3600 };

static bool is_free(const struct value *node, int64_t from, int64_t to)
{
    if (text_equal(map_get_text(node, "hard"), "dead") ||
        text_equal(map_get_text(node, "hard"), "suspected"))
        return false;
    LIST_EACH (reservation, map_get(node, "reservations")) {
        int64_t start = map_get_int(reservation, "started_at", 0);
        if (start <= 0)
            start = map_get_int(reservation, "scheduled_at", 0);
        if (!text_equal(map_get_text(reservation, "queue"), "besteffort") && start < to &&
            start + map_get_int(reservation, "walltime", 0) > from)
            return false;
    }
    return true;
}

/* `statuses` maps each cluster to its nodes. */
static bool has_free_nodes(const struct g5k_state *state, const struct value *statuses,
                           int64_t from, int64_t to)
{
    MAP_EACH (cluster, statuses) {
        int64_t free_count = 0;
        MAP_EACH (node, cluster->value)
            free_count += is_free(node->value, from, to);
        G5K_PLACEMENT_EACH (placement, state) {
            if (!text_equal(placement->cluster, value_get_text(cluster->key)))
                continue;
            const char *host = placement->host;
            if (--free_count < 0 || (host && !is_free(map_get(cluster->value, host), from, to)))
                return false;
        }
    }
    return true;
}

[[nodiscard]] static struct value *read_statuses(const struct g5k *g5k, struct error *err)
{
    autovalue struct value *statuses = value_map();
    G5K_PLACEMENT_EACH (placement, g5k_get_state(g5k)) {
        const char *cluster = placement->cluster;
        const struct g5k_job *job = &g5k_get_state(g5k)->jobs[placement->job_index];
        if (map_get(statuses, cluster))
            continue;
        autovalue struct value *status =
            g5k_call(g5k->api, G5K_GET, err, "/sites/%s/clusters/%s/status", job->site, cluster);
        if (!status)
            return nullptr;
        map_set(statuses, cluster, value_ref(map_get(status, "nodes")));
    }
    return STEAL(statuses);
}

int g5k_find_slot(const struct g5k *g5k, int64_t earliest, int64_t *start, struct error *err)
{
    autovalue struct value *statuses = read_statuses(g5k, err);
    if (!statuses)
        return -1;
    int64_t walltime_s = g5k_get_state(g5k)->jobs[0].walltime_s;
    for (*start = earliest; *start <= earliest + HORIZON_S; *start += STEP_S)
        if (has_free_nodes(g5k_get_state(g5k), statuses, *start, *start + walltime_s))
            return 0;
    autofree char *date = g5k_date_format(earliest);
    error_set(err, "the clusters have no room at one time in the two hours from %s, Paris time",
              date);
    error_hint(err, "give a later date as 'reservation', or ask for fewer nodes");
    return error_status(err, STATUS_TESTBED);
}
