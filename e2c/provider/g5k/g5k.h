/* Internals of the Grid'5000 provider. */
#pragma once

#include "../http.h"
#include "../request.h"
#include "state.h"

#include "e2c/provider/provider.h"

#define G5K_DOMAIN "grid5000.fr"

/* api.c */

struct g5k_api {
    struct http_client client;
    const char *uri;  /* includes the version; no trailing slash */
    const char *user; /* also set on a frontend, where `client` has no user */
    struct value *texts;
};

/* Reads the credentials; fails with ENOENT if there are none. If `lease` is not NULL, they must be
 * for the API that has its jobs. */
[[nodiscard]] struct g5k_api *g5k_api_create(const struct lease *lease, struct error *err);
void g5k_api_destroy(struct g5k_api *api);
DEFINE_SCOPED(g5k_api, g5k_api_destroy)

/* Returns the API URI from the user's configuration. Uses no network. */
NEVER_NULL char *g5k_api_get_uri(void);

/* Returns true if this machine is part of Grid'5000. */
bool g5k_is_inside(void);

/* Like http_request_json(), with the URL formed from the API URI and the path in `format`. */
[[nodiscard]] PRINTF_LIKE(4) struct value *g5k_call(const struct g5k_api *api,
                                                    struct http_request request, struct error *err,
                                                    const char *format, ...);
#define G5K_GET ((struct http_request){.method = "GET"})
#define G5K_DELETE ((struct http_request){.method = "DELETE"})
#define G5K_POST(body) ((struct http_request){.method = "POST", .json = (body)})

/* Returns all items of a paginated collection. `path` must end with a query. */
[[nodiscard]] struct value *g5k_fetch_collection(const struct g5k_api *api, const char *path,
                                                 struct error *err);

/* Returns true if `err` is transient, so that polling should continue. It then clears `err`, and
 * reports it unless `*was_reported` is already set. */
[[nodiscard]] bool g5k_should_retry(bool *was_reported, struct error *err);

/* Returns true if `text` is safe in paths, host names and OAR filters. */
bool g5k_is_valid_name(const char *text);

/* dates.c */

/* Convert between Unix time and "YYYY-MM-DD hh:mm:ss" in Paris time. g5k_date_parse() returns the
 * number of bytes read, or 0 on failure. */
NEVER_NULL char *g5k_date_format(int64_t time);
size_t g5k_date_parse(const char *text, int64_t *time);
NEVER_NULL char *g5k_duration_format(int64_t seconds); /* "01:30:00" */

/* settings.c */

void g5k_check(const struct lease_request *request, struct diagnostics *diagnostics);

/* Returns `value`, a list or a single word, as a list of strings. */
NEVER_NULL struct value *g5k_to_string_list(const struct value *value);
NEVER_NULL struct value *g5k_get_job_types(const struct lease_request *request);

/* Returns the cluster of node `index` of `request`. */
char *g5k_get_cluster(const struct lease_request *request, size_t index);

/* catalogue.c: a map from each cluster to its site, queues, exotic and nodes_count */

/* Fetches the catalogue. Adds the names of the sites that did not respond to `unresponsive_sites`.
 */
[[nodiscard]] struct value *
g5k_catalogue_fetch(const struct g5k_api *api, struct value *unresponsive_sites, struct error *err);
NEVER_NULL struct value *g5k_catalogue_restore(const char *uri); /* the cached copy */

/* job_spec.c */

/* Replaces the placements and the jobs of `state`. Uses no network. */
[[nodiscard]] int g5k_plan_jobs(const struct lease_request *request, const struct value *catalogue,
                                struct g5k_state *state, struct error *err);
NEVER_NULL char *g5k_job_format_name(const struct lease_request *request, const char *suffix);
NEVER_NULL struct value *g5k_job_build_body(const struct lease_request *request,
                                            const struct g5k_job *job, const char *start);
struct value *g5k_describe(const struct lease_request *request);

/* Context of the functions below. */
struct g5k {
    const struct g5k_api *api;
    struct lease *lease;
    const struct lease_request *request; /* set in acquire() and collect() */
    const struct g5k_key *key;           /* set in acquire() */
};

static inline struct g5k_state *g5k_get_state(const struct g5k *g5k)
{
    return g5k->lease->state;
}

[[nodiscard]] static inline int g5k_save(const struct g5k *g5k, struct error *err)
{
    return g5k->lease->save(g5k->lease->save_context, err);
}

/* job.c */

enum job_phase { JOB_ABSENT, JOB_WAITING, JOB_RUNNING, JOB_ENDED };

bool g5k_may_have_jobs(const struct lease *lease); /* true if any was ever submitted */
enum job_phase g5k_job_get_phase(const struct g5k_job *job);
NEVER_NULL char *g5k_job_format_label(const struct g5k_job *job); /* "job 7 at nancy" */
NEVER_NULL char *g5k_job_get_path(const struct g5k_job *job);

/* Updates `job` from the API, looking it up by name if its id is unknown. */
[[nodiscard]] int g5k_job_refresh(const struct g5k *g5k, struct g5k_job *job, struct error *err);

/* Submits `job`, unless an earlier submission created it. */
[[nodiscard]] int g5k_job_submit(const struct g5k *g5k, struct g5k_job *job, struct error *err);

/* Returns true if `err` is a permanent rejection of a submission. OAR uses status 500 for some
 * rejections. */
bool g5k_is_rejection(const struct error *err);

/* Deletes every job that has the name of `job` but another id. */
[[nodiscard]] int g5k_job_delete_duplicates(const struct g5k *g5k, struct g5k_job *job,
                                            struct error *err);

/* Deletes all jobs of the lease and waits until they have ended. */
[[nodiscard]] int g5k_jobs_delete(const struct g5k *g5k, struct error *err);

/* slot.c */

/* Sets `*start` to the first time from `earliest` at which every job appears to have enough free
 * nodes. */
[[nodiscard]] int g5k_find_slot(const struct g5k *g5k, int64_t earliest, int64_t *start,
                                struct error *err);

/* reservation.c */

/* Reattaches to the lease's jobs or submits them, waits until all are running, and assigns a host
 * to each node placement. */
[[nodiscard]] int g5k_reserve(const struct g5k *g5k, struct error *err);

/* Implement the provider's query_status() and extend(). */
[[nodiscard]] int g5k_query_status(const struct g5k *g5k, struct reservation_status *status,
                                   struct error *err);
[[nodiscard]] int g5k_extend(const struct g5k *g5k, int64_t seconds, struct error *err);

/* install.c */

[[nodiscard]] char *g5k_choose_environment(const struct g5k *g5k, struct error *err);

/* Installs the environment, with the user's key for root, on the nodes that lack it. */
[[nodiscard]] int g5k_install(const struct g5k *g5k, struct error *err);

/* nodes.c */

struct g5k_key {
    char *text;     /* the public key */
    char *identity; /* private key file, or NULL if only ssh-agent has the key */
};

[[nodiscard]] int g5k_key_read(const struct lease_request *request, struct g5k_key *key,
                               struct error *err);
void g5k_key_clear(struct g5k_key *key);

void g5k_remove_host_keys(const struct lease *lease);

/* Adds the nodes to the lease, each connected to an agent that runs as root. */
[[nodiscard]] int g5k_connect(const struct g5k *g5k, struct error *err);

/* Runs `argv` through `agent`, with `input` as its standard input. Fails with the program's output
 * unless it exits with 0. Takes ownership of `argv`. */
[[nodiscard]] int g5k_run(const struct node *node, struct value *argv, const char *input,
                          struct error *err);

/* Warns if the login on the gateway fails, so that the user can fix it before the job starts. */
void g5k_check_gateway_login(const struct g5k *g5k);

/* firewall.c */

void g5k_firewall_check(const struct lease_request *request, struct diagnostics *diagnostics);
[[nodiscard]] int g5k_firewall_open(const struct g5k *g5k, struct error *err);

/* kwollect.c */

void g5k_kwollect_check(const struct lease_request *request, struct diagnostics *diagnostics);
[[nodiscard]] int g5k_kwollect_save(const struct g5k *g5k, const struct value *phases,
                                    const char *result_directory, struct error *err);
