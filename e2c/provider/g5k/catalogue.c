/* The catalogue of clusters and their sites. No API route lists it, so every site is queried. It is
 * cached for `plan`. */
#include "g5k.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"

enum { SITE_TIMEOUT_S = 20, SITE_ATTEMPTS = 3 };

struct cluster_scan {
    const struct g5k_api *api;
    const struct value *sites;
    struct value *catalogue;
    struct value *unresponsive_sites;
};

static char *get_cache_path(void)
{
    autofree char *directory = path_get_cache_directory();
    return path_join(directory, "g5k-clusters.json");
}

struct value *g5k_catalogue_restore(const char *uri)
{
    autofree char *path = get_cache_path();
    autoerror struct error ignored = {0};
    autovalue struct value *copy = json_file_read(path, &ignored);
    const struct value *clusters = map_get(copy, uri);
    return value_is(clusters, VALUE_MAP) ? value_ref(clusters) : value_map();
}

static void save_cache(const char *uri, const struct value *catalogue)
{
    autofree char *path = get_cache_path();
    autofree char *directory = path_get_parent(path);
    autovalue struct value *copy = MAP({uri, value_ref(catalogue)});
    autoerror struct error err = {0};
    if (directory_create(directory, 0700, &err) < 0 || json_file_write(path, copy, &err) < 0)
        event_debug("%s", err.message);
}

[[nodiscard]] static int scan_site(size_t index, void *context, struct error *err)
{
    const struct cluster_scan *cluster_scan = context;
    const char *site = map_get_text(list_get(cluster_scan->sites, index), "uid");
    if (!g5k_is_valid_name(site))
        return 0;
    struct http_request request = {"GET", .timeout_s = SITE_TIMEOUT_S, .attempts = SITE_ATTEMPTS};
    autovalue struct value *reply =
        g5k_call(cluster_scan->api, request, err, "/sites/%s/clusters?queues=all", site);
    if (!reply && err->status == STATUS_INTERRUPTED)
        return -1;
    if (!reply) {
        event_debug("%s", err->message);
        error_clear(err);
        list_add(cluster_scan->unresponsive_sites, value_string(site));
    }
    LIST_EACH (cluster, map_get(reply, "items")) {
        if (g5k_is_valid_name(map_get_text(cluster, "uid")))
            map_set(cluster_scan->catalogue, map_get_text(cluster, "uid"),
                    MAP({"site", value_string(site)},
                        {"queues", value_ref(map_get(cluster, "queues"))},
                        {"exotic", value_ref(map_get(cluster, "exotic"))},
                        {"nodes_count", value_ref(map_get(cluster, "nodes_count"))}));
    }
    return 0;
}

struct value *g5k_catalogue_fetch(const struct g5k_api *api, struct value *unresponsive_sites,
                                  struct error *err)
{
    autovalue struct value *sites = g5k_call(api, G5K_GET, err, "/sites");
    autovalue struct value *catalogue = value_map();
    struct cluster_scan cluster_scan = {api, map_get(sites, "items"), catalogue,
                                        unresponsive_sites};
    if (!sites || parallel(value_get_count(cluster_scan.sites), scan_site, &cluster_scan, err) < 0)
        return nullptr;
    save_cache(api->uri, catalogue);
    return STEAL(catalogue);
}
