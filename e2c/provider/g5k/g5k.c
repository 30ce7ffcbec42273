/* Nodes reserved on Grid'5000. */
#include "g5k.h"

#include "../providers.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/cluster/membership.h"
#include "e2c/loop/loop.h"

static char *get_node_name(const struct lease_request *request, size_t index)
{
    return xstrdup(request_get_server(request, index));
}

[[nodiscard]] static char *check_access(struct error *err)
{
    scoped(g5k_api) struct g5k_api *api = g5k_api_create(nullptr, err);
    autovalue struct value *unresponsive_sites = value_list();
    autovalue struct value *catalogue =
        api ? g5k_catalogue_fetch(api, unresponsive_sites, err) : nullptr;
    if (!catalogue)
        return nullptr;
    autofree char *sites = text_join(unresponsive_sites, ", ");
    return xasprintf("logged in as %s; %zu clusters%s%s", api->user, value_get_count(catalogue),
                     sites[0] ? "; no answer from " : "", sites);
}

[[nodiscard]] static int acquire_lease(struct lease *lease, const struct lease_request *request,
                                       struct error *err)
{
    scoped(g5k_api) struct g5k_api *api = g5k_api_create(lease, err);
    [[gnu::cleanup(g5k_key_clear)]] struct g5k_key key = {0};
    struct g5k g5k = {api, lease, request, &key};
    if (!api || g5k_key_read(request, &key, err) < 0 || g5k_reserve(&g5k, err) < 0)
        return -1;
    lease->awaits_set_up = g5k_install(&g5k, err) < 0 || g5k_connect(&g5k, err) < 0;
    if (lease->awaits_set_up)
        return -1;
    if (g5k_firewall_open(&g5k, err) < 0) {
        if (err->status == STATUS_INTERRUPTED)
            return -1;
        /* A firewall failure does not justify releasing nodes that the user has queued for. */
        event_warning("'firewall_rules' are not all in force: %s", err->message);
        error_clear(err);
    }
    return g5k_save(&g5k, err);
}

[[nodiscard]] static int query_status(struct lease *lease, struct reservation_status *status,
                                      struct error *err)
{
    scoped(g5k_api) struct g5k_api *api = g5k_api_create(lease, err);
    return api ? g5k_query_status(&(struct g5k){api, lease}, status, err) : -1;
}

[[nodiscard]] static int extend_lease(struct lease *lease, uint64_t seconds, struct error *err)
{
    scoped(g5k_api) struct g5k_api *api = g5k_api_create(lease, err);
    return api ? g5k_extend(&(struct g5k){api, lease}, (int64_t)seconds, err) : -1;
}

[[nodiscard]] static int collect_metrics(struct lease *lease, const struct lease_request *request,
                                         const struct value *phases, const char *result_directory,
                                         struct error *err)
{
    if (!map_get(request->scenario->sections, "kwollect"))
        return 0;
    scoped(g5k_api) struct g5k_api *api = g5k_api_create(lease, err);
    struct g5k g5k = {api, lease, request};
    return api ? g5k_kwollect_save(&g5k, phases, result_directory, err) : -1;
}

[[nodiscard]] static int release_lease(struct lease *lease, struct error *err)
{
    if (!g5k_may_have_jobs(lease))
        return 0;
    scoped(g5k_api) struct g5k_api *api = g5k_api_create(lease, err);
    if (!api)
        return -1;
    /* The agents end with the job anyway; this only closes open connections cleanly. */
    cluster_shut_down_all(lease_get_node_set(lease));
    return g5k_jobs_delete(&(struct g5k){api, lease}, err);
}

static const struct restricted_setting restricted_settings[] = {
    {"firewall_rules", "open ports to the Internet", .can_be_disabled = true},
    {"reservation"},
    {"project"},
    {"key_name"},
    {"gateway"},
    {nullptr},
};

const struct provider g5k_provider = {
    .name = "g5k",
    .is_reserved = true,
    .state_schema = &g5k_state_schema,
    .restricted_settings = restricted_settings,
    .check = g5k_check,
    .node_name = get_node_name,
    .describe = g5k_describe,
    .check_access = check_access,
    .acquire = acquire_lease,
    .query_status = query_status,
    .extend = extend_lease,
    .collect = collect_metrics,
    .release = release_lease,
};
