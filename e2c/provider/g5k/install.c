/* Installing a system on a deploy job's nodes, through Kadeploy. */
#include "g5k.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"

#include <errno.h>
#include <string.h>

enum { ATTEMPTS = 3, DEPLOYMENT_LIMIT_S = 3600 };

/* Ranks environment `name`: higher for a newer Debian, then for a larger variant; 0 for any other
 * system. */
static long rank_environment(const char *name)
{
    static const char *const variants[] = {"-min", "-nfs", "-big"};
    if (!name || !text_starts_with(name, "debian"))
        return 0;
    char *variant = nullptr;
    long version = strtol(name + strlen("debian"), &variant, 10);
    for (size_t i = 0; version > 0 && version < 100 && i < ARRAY_LEN(variants); i++)
        if (text_equal(variant, variants[i]))
            return 10 * version + (long)i;
    return 0;
}

char *g5k_choose_environment(const struct g5k *g5k, struct error *err)
{
    if (request_get_text(g5k->request, "env_name"))
        return xstrdup(request_get_text(g5k->request, "env_name"));
    const char *site = g5k_get_state(g5k)->jobs[0].site;
    autovalue struct value *reply =
        g5k_call(g5k->api, G5K_GET, err, "/sites/%s/environments", site);
    const char *best = nullptr;
    LIST_EACH (item, map_get(reply, "items")) {
        const char *name = map_get_text(item, map_get_text(item, "name") ? "name" : "uid");
        if (rank_environment(name) > rank_environment(best))
            best = name;
    }
    if (best) {
        event_note("g5k: the scenario has no 'env_name', so the nodes get %s", best);
        return xstrdup(best);
    }
    if (reply)
        error_set(err, "the scenario has no 'env_name', and %s lists no Debian system", site);
    if (!err->hint && err->status != STATUS_INTERRUPTED)
        error_hint(err, "set 'env_name', or `job_type: []` for the standard system");
    return nullptr;
}

static struct value *list_uninstalled_nodes(const struct g5k_job *job)
{
    struct value *missing = value_list();
    LIST_EACH (node, job->nodes)
        if (value_get_text(node) && !list_has_text(job->installed_nodes, value_get_text(node)))
            list_add(missing, value_ref(node));
    return missing;
}

static bool has_ended(const struct value *deployment)
{
    static const char *const final_states[] = {"terminated", "error", "canceled", nullptr};
    return map_get_text(deployment, "status") &&
           text_is_one_of(map_get_text(deployment, "status"), final_states);
}

/* A deployment has no name, so one whose reply was lost is identified by its nodes. */
[[nodiscard]] static int find_existing_deployment(const struct g5k *g5k, struct g5k_job *job,
                                                  const struct value *nodes, struct error *err)
{
    autofree char *user = http_escape(g5k->api->user);
    autovalue struct value *reply =
        g5k_call(g5k->api, G5K_GET, err, "/sites/%s/deployments?user=%s", job->site, user);
    LIST_EACH (item, map_get(reply, "items"))
        if (!has_ended(item) && g5k_is_valid_name(map_get_text(item, "uid")) &&
            list_has_text(map_get(item, "nodes"), value_get_text(list_get(nodes, 0))))
            lease_state_update_text(&job->deployment_id, map_get_text(item, "uid"));
    return reply ? 0 : -1;
}

[[nodiscard]] static int start_deployment(const struct g5k *g5k, struct g5k_job *job,
                                          const struct value *nodes, struct error *err)
{
    if (!job->deployment_id && job->was_deployed &&
        find_existing_deployment(g5k, job, nodes, err) < 0)
        return -1;
    job->was_deployed = true;
    if (g5k_save(g5k, err) < 0)
        return -1;
    if (job->deployment_id)
        return 0;
    autovalue struct value *body = MAP(
        {"nodes", value_ref(nodes)}, {"environment", value_string(g5k_get_state(g5k)->environment)},
        {"key", value_string(g5k->key->text)});
    autovalue struct value *reply =
        g5k_call(g5k->api, G5K_POST(body), err, "/sites/%s/deployments", job->site);
    if (!reply)
        return -1;
    if (!g5k_is_valid_name(map_get_text(reply, "uid")))
        return error_set(err, "the API's reply is not a deployment");
    lease_state_update_text(&job->deployment_id, map_get_text(reply, "uid"));
    return g5k_save(g5k, err);
}

[[nodiscard]] static struct value *wait_for_deployment(const struct g5k *g5k,
                                                       const struct g5k_job *job, struct error *err)
{
    struct polling polling = {
        .description = "the nodes to be installed", .limit_s = DEPLOYMENT_LIMIT_S, .longest_s = 10};
    bool was_reported = false;
    do {
        autovalue struct value *deployment = g5k_call(
            g5k->api, G5K_GET, err, "/sites/%s/deployments/%s", job->site, job->deployment_id);
        if (has_ended(deployment))
            return STEAL(deployment);
        if (!deployment && !g5k_should_retry(&was_reported, err))
            return nullptr;
    } while (polling_pause(&polling, err) == 0);
    return nullptr;
}

/* Returns 1 if every node is installed, or 0 with `err` set if a retry may succeed. */
[[nodiscard]] static int attempt_install(const struct g5k *g5k, struct g5k_job *job,
                                         struct error *err)
{
    autovalue struct value *nodes = list_uninstalled_nodes(job);
    autofree char *names = text_fold_names(nodes);
    const char *environment = g5k_get_state(g5k)->environment;
    event_info("g5k: installing %s on %s, which takes some minutes", environment, names);
    g5k_remove_host_keys(g5k->lease);
    if (start_deployment(g5k, job, nodes, err) < 0)
        return http_may_recover(err) ? 0 : -1;
    autovalue struct value *deployment = wait_for_deployment(g5k, job, err);
    if (!deployment && err->code == ENOENT)
        job->deployment_id = nullptr;
    if (!deployment)
        return err->code == ENOENT ? 0 : -1;
    /* "terminated" means finished, not successful. */
    LIST_EACH (node, nodes) {
        const struct value *result = map_get(map_get(deployment, "result"), value_get_text(node));
        if (text_equal(map_get_text(result, "state"), "OK"))
            list_add(job->installed_nodes, value_ref(node));
    }
    job->deployment_id = nullptr;
    if (g5k_save(g5k, err) < 0)
        return -1;
    autovalue struct value *failed = list_uninstalled_nodes(job);
    if (value_get_count(failed) == 0)
        return 1;
    autofree char *failed_names = text_fold_names(failed);
    const char *output = map_get_text(deployment, "output");
    error_set(err, "%s could not be installed on %s%s%.500s", environment, failed_names,
              output ? ": " : "", output ? output : "");
    return text_equal(map_get_text(deployment, "status"), "canceled") ? -1 : 0;
}

[[nodiscard]] static int install_job(size_t index, void *context, struct error *err)
{
    const struct g5k *g5k = context;
    struct g5k_job *job = &g5k_get_state(g5k)->jobs[index];
    if (g5k->request->reinstall || !job->installed_nodes)
        lease_state_set_value(&job->installed_nodes, value_list());
    autovalue struct value *missing = list_uninstalled_nodes(job);
    for (int number = 1; value_get_count(missing) > 0; number++) {
        int outcome = attempt_install(g5k, job, err);
        if (outcome != 0)
            return outcome < 0 ? -1 : 0;
        if (number == ATTEMPTS)
            return error_wrap(err, "after %d attempts", ATTEMPTS);
        event_warning("%s; trying again", err->message);
        error_clear(err);
        if (loop_sleep(0.2 * number * number, err) < 0)
            return -1;
    }
    return 0;
}

int g5k_install(const struct g5k *g5k, struct error *err)
{
    if (g5k_get_state(g5k)->environment)
        return parallel(g5k_get_state(g5k)->job_count, install_job, (void *)g5k, err);
    if (g5k->request->reinstall)
        event_message("warning", (struct source_location){0},
                      "only a deploy job can be reinstalled, so the nodes keep their files",
                      "for clean nodes, run `e2c destroy` and deploy again");
    return 0;
}
