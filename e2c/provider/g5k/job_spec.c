/* Derives the job specifications and API requests from a scenario. */
#include "g5k.h"

#include "e2c/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

enum { DEFAULT_WALLTIME_S = 3600, NAME_LENGTH = 60 };

#define UNKNOWN_SITE "SITE"

[[nodiscard]] static int set_unknown_cluster_error(const char *cluster,
                                                   const struct value *catalogue, struct error *err)
{
    autofree const char **names = xcalloc(value_get_count(catalogue) + 1, sizeof *names);
    size_t count = 0;
    MAP_EACH (entry, catalogue)
        names[count++] = value_get_text(entry->key);
    error_set(err, "Grid'5000 lists no cluster '%s'", cluster);
    err->code = ENOENT;
    const char *suggestion = text_find_closest(cluster, names);
    return suggestion ? error_hint(err, "did you mean '%s'?", suggestion) : -1;
}

[[nodiscard]] static const char *choose_queue(const struct lease_request *request,
                                              const char *cluster, const struct value *queues,
                                              struct error *err)
{
    static const char *const preferred_queues[] = {"default", "production", "abaca", "testing"};
    const char *requested_queue = request_get_text(request, "queue");
    if (value_get_count(queues) == 0)
        return requested_queue ? requested_queue : preferred_queues[0];
    if (requested_queue &&
        (list_has_text(queues, requested_queue) || text_equal(requested_queue, "besteffort")))
        return requested_queue;
    for (size_t i = 0; !requested_queue && i < ARRAY_LEN(preferred_queues); i++)
        if (list_has_text(queues, preferred_queues[i]))
            return preferred_queues[i];
    autofree char *queue_names = text_join(queues, ", ");
    error_set(err, "the cluster %s is not in the queue '%s', but in: %s", cluster,
              requested_queue ? requested_queue : preferred_queues[0], queue_names);
    error_hint(err,
               requested_queue ? "leave 'queue' out, and e2c picks one" : "name one with 'queue'");
    return nullptr;
}

static struct g5k_job *find_or_add_job(const struct lease_request *request, struct g5k_state *state,
                                       const char *site, const char *queue)
{
    G5K_JOB_EACH (job, state) {
        if (text_equal(job->site, site) && text_equal(job->queue, queue))
            return job;
    }
    struct g5k_job *job = APPEND(state->jobs, state->job_count);
    *job =
        (struct g5k_job){.site = text_intern(site),
                         .queue = text_intern(queue),
                         .types = g5k_get_job_types(request),
                         .servers = value_list(),
                         .clusters = value_map(),
                         .walltime_s = (int64_t)request->testbed->walltime_s ?: DEFAULT_WALLTIME_S};
    return job;
}

[[nodiscard]] static int check_cluster_size(const struct g5k_state *state, const char *cluster,
                                            const struct value *cluster_info, struct error *err)
{
    int64_t requested = 0;
    G5K_PLACEMENT_EACH (placement, state)
        requested += text_equal(placement->cluster, cluster);
    if (requested <= map_get_int(cluster_info, "nodes_count", requested))
        return 0;
    return error_set(err, "the scenario asks for more nodes of %s than the %" PRId64 " it has",
                     cluster, map_get_int(cluster_info, "nodes_count", 0));
}

[[nodiscard]] static int assign_node_placement(const struct lease_request *request, size_t index,
                                               const struct value *catalogue,
                                               struct g5k_state *state, struct error *err)
{
    autofree char *cluster = g5k_get_cluster(request, index);
    const struct value *cluster_info = map_get(catalogue, cluster);
    const char *site = map_get_text(cluster_info, "site");
    if (!site)
        return set_unknown_cluster_error(cluster, catalogue, err);
    const char *queue = choose_queue(request, cluster, map_get(cluster_info, "queues"), err);
    if (!queue)
        return -1;
    struct g5k_job *job = find_or_add_job(request, state, site, queue);
    if (map_get_bool(cluster_info, "exotic", false) && !list_has_text(job->types, "exotic"))
        list_add(job->types, value_string("exotic"));

    struct g5k_placement *placement = APPEND(state->placements, state->placement_count);
    *placement = (struct g5k_placement){text_intern(cluster), job - state->jobs};
    const char *server = request_get_server(request, index);
    if (server) {
        autofree char *host =
            xasprintf("%.*s.%s." G5K_DOMAIN, (int)strcspn(server, "."), server, site);
        if (strchr(server, '.') && !text_equal(server, host))
            return error_set(err, "there is no node %s: %s is at %s", server, cluster, site);
        lease_state_update_text(&placement->host, host);
        list_add(job->servers, value_string(host));
    } else {
        struct value *clusters = job->clusters;
        map_set(clusters, cluster, value_int(map_get_int(clusters, cluster, 0) + 1));
    }
    return check_cluster_size(state, cluster, cluster_info, err);
}

int g5k_plan_jobs(const struct lease_request *request, const struct value *catalogue,
                  struct g5k_state *state, struct error *err)
{
    g5k_state_clear_jobs(state);
    for (size_t i = 0; i < request->count; i++) {
        if (assign_node_placement(request, i, catalogue, state, err) < 0) {
            error_locate(err, request->services[i]->location);
            return error_status(err, STATUS_USAGE);
        }
    }
    return 0;
}

/* OAR accepts only letters, digits and a few punctuation characters in a name. */
char *g5k_job_format_name(const struct lease_request *request, const char *suffix)
{
    const char *job_name = request_get_text(request, "job_name");
    char *name = xasprintf("%.*s-%s", NAME_LENGTH, job_name ? job_name : "e2c", suffix);
    for (char *cursor = name; *cursor; cursor++)
        if (!isalnum((unsigned char)*cursor) && !strchr("-_.", *cursor))
            *cursor = '_';
    return name;
}

/* Named servers come first, since a cluster term could otherwise allocate them. */
static struct value *format_resources(const struct g5k_job *job)
{
    autovalue struct value *terms = value_list();
    const struct value *servers = job->servers;
    autofree char *names = text_join(servers, "', '");
    if (value_get_count(servers) > 0)
        list_add(terms, value_printf("{network_address in ('%s')}/nodes=%zu", names,
                                     value_get_count(servers)));
    MAP_EACH (entry, job->clusters)
        list_add(terms, value_printf("{cluster='%s'}/nodes=%" PRId64, value_get_text(entry->key),
                                     value_as_int(entry->value, 0)));
    autofree char *joined = text_join(terms, "+");
    autofree char *walltime = g5k_duration_format(job->walltime_s);
    return value_printf("%s,walltime=%s", joined, walltime);
}

struct value *g5k_job_build_body(const struct lease_request *request, const struct g5k_job *job,
                                 const char *start)
{
    return MAP({"name", value_string(job->name)}, {"resources", format_resources(job)},
               {"queue", value_string(job->queue)}, {"types", value_ref(job->types)},
               {"project", value_string(request_get_text(request, "project"))},
               {"reservation", value_string(start)}, {"command", value_string("sleep 31536000")});
}

/* For `plan` */

/* Adds the clusters that `catalogue` lacks, and returns their names. */
static struct value *assume_clusters(const struct lease_request *request, struct value *catalogue)
{
    struct value *assumed = value_list();
    for (size_t i = 0; i < request->count; i++) {
        autofree char *cluster = g5k_get_cluster(request, i);
        if (!cluster || map_get(catalogue, cluster))
            continue;
        const char *server = request_get_server(request, i);
        autovalue struct value *labels = text_split(server ? server : "", '.');
        const char *site = value_get_text(list_get(labels, 1));
        map_set(catalogue, cluster, MAP({"site", value_string(site ? site : UNKNOWN_SITE)}));
        list_add(assumed, value_string(cluster));
    }
    return assumed;
}

static struct value *describe_job(const struct lease_request *request, const char *uri,
                                  struct g5k_job *job, bool has_multiple_jobs,
                                  const struct value *assumed)
{
    autofree char *name = g5k_job_format_name(request, "ID");
    lease_state_update_text(&job->name, name);
    const char *start = request_get_text(request, "reservation");
    autobuffer struct buffer note = {0};
    buffer_add_text(&note, "ID is drawn when the job is requested");
    if (!start && has_multiple_jobs) {
        start = "START";
        buffer_add_text(&note, "; START is the first time when all the jobs have free nodes");
    }
    autofree char *names = text_join(assumed, ", ");
    if (names[0])
        buffer_printf(&note,
                      "; the site, queue and type of %s are guesses until "
                      "`e2c check-testbeds` has listed the clusters",
                      names);
    return MAP({"method", value_string("POST")},
               {"target", value_printf("%s/sites/%s/jobs", uri, job->site)},
               {"body", g5k_job_build_body(request, job, start)},
               {"note", value_from_buffer(&note)});
}

static struct value *describe_deployment(const struct lease_request *request, const char *uri,
                                         const struct g5k_job *job)
{
    const char *environment = request_get_text(request, "env_name");
    return MAP({"method", value_string("POST")},
               {"target", value_printf("%s/sites/%s/deployments", uri, job->site)},
               {"body", MAP({"nodes", LIST(value_string("NODES"))},
                            {"environment", value_string(environment ? environment : "DEBIAN")},
                            {"key", value_string("KEY")})},
               {"note", value_printf("once the job runs, with its NODES and your public KEY%s",
                                     environment ? "" : "; DEBIAN is the site's newest")});
}

struct value *g5k_describe(const struct lease_request *request)
{
    autofree char *uri = g5k_api_get_uri();
    autovalue struct value *catalogue = g5k_catalogue_restore(uri);
    autovalue struct value *assumed = assume_clusters(request, catalogue);
    autoerror struct error err = {0};
    struct g5k_state state = {0};
    if (g5k_plan_jobs(request, catalogue, &state, &err) < 0) {
        g5k_state_clear_jobs(&state);
        return LIST(MAP({"method", value_string("POST")},
                        {"target", value_printf("%s/sites/" UNKNOWN_SITE "/jobs", uri)},
                        {"body", value_map()},
                        {"note", value_printf("nothing would be sent: %s", err.message)}));
    }
    struct value *requests = value_list();
    G5K_JOB_EACH (job, &state)
        list_add(requests, describe_job(request, uri, job, state.job_count > 1, assumed));
    G5K_JOB_EACH (job, &state)
        if (list_has_text(job->types, "deploy"))
            list_add(requests, describe_deployment(request, uri, job));
    g5k_state_clear_jobs(&state);
    return requests;
}
