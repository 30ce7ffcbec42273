#include "e2c/network/network.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/cluster/cluster.h"
#include "e2c/loop/loop.h"
#include "logins.h"
#include "report.h"
#include "review.h"
#include "verdict.h"

#include <string.h>

#define BACKEND_VARIABLE "E2C_NETWORK_BACKEND"
#define SCRIPT_DIRECTORY "network-tc"

enum { MAX_PAIRS_SCRIPTED = 20000, MAX_MEASUREMENT_ATTEMPTS = 3 };

struct apply_context {
    const struct network_config *config;
    const char *backend;
    const struct login_table *logins;
    const struct peer_listeners *listeners; /* NULL if no link compensates */
    const struct index_set *scripted;
    struct readings *readings;
};

[[nodiscard]] static int check_root(const struct network_config *config, struct error *err)
{
    autoset struct index_set nodes_without_root = {0};
    for (size_t i = 0; i < config->sources.count; i++) {
        if (!config->plan->nodes[config->sources.items[i]]->has_root)
            *APPEND(nodes_without_root.items, nodes_without_root.count) = config->sources.items[i];
    }
    if (!nodes_without_root.count)
        return 0;
    autofree char *names = fold_node_names(config->plan, &nodes_without_root);
    error_set(err, "shaping needs root, which e2c does not have on %s", names);
    error_hint(err, "log in as root, or give the account sudo without a password; nodes that were "
                    "started before network.yaml shaped them must be destroyed and started again");
    return error_status(err, STATUS_TESTBED);
}

/* Filters distinguish peers by their addresses. */
[[nodiscard]] static int check_addresses(const struct network_config *config, struct error *err)
{
    const struct plan *plan = config->plan;
    autovalue struct value *owners = value_map();
    for (size_t i = 0; i < plan->node_count; i++) {
        const struct node *node = plan->nodes[i];
        int64_t other = map_get_int(owners, node->address, -1);
        map_set(owners, node->address, value_int((int64_t)i));
        if (other < 0 ||
            !(index_set_has(&config->ends, i) || index_set_has(&config->ends, (size_t)other)))
            continue;
        error_set(err, "%s and %s are the same machine, %s, so their links cannot be shaped",
                  plan->nodes[other]->name, node->name, node->address);
        error_hint(err, "give each node a machine of its own, or rehearse --on local");
        return error_status(err, STATUS_TESTBED);
    }
    return 0;
}

[[nodiscard]] static int check_backend(const char *backend, struct error *err)
{
    if (!backend || text_is_one_of(backend, (const char *const[]){"netem", "fallback", nullptr}))
        return 0;
    error_set(err, BACKEND_VARIABLE " is '%s'", backend);
    error_hint(err, "set it to netem or fallback, or unset it");
    return error_status(err, STATUS_USAGE);
}

/* Scripts grow with the pairs, so a very large network keeps those of each rule's first nodes. */
static struct index_set select_scripted_nodes(const struct network_config *config)
{
    const struct plan *plan = config->plan;
    struct index_set nodes = {0};
    bool scripts_all_nodes = config->sources.count * config->ends.count <= MAX_PAIRS_SCRIPTED;
    for (size_t i = 0; i < (scripts_all_nodes ? config->sources.count : 1); i++)
        *APPEND(nodes.items, nodes.count) = config->sources.items[i];
    for (size_t i = 0; !scripts_all_nodes && i < 2 * plan->link_count; i++) {
        const struct index_set *set = i % 2 ? &plan->links[i / 2].dst : &plan->links[i / 2].src;
        if (set->count)
            *APPEND(nodes.items, nodes.count) = set->items[0];
    }
    sort_and_deduplicate(&nodes);
    return nodes;
}

static struct call *start_apply(const struct node *node, size_t index, void *context)
{
    const struct apply_context *apply = context;
    automessage struct node_network network = network_config_get_node(apply->config, index);
    struct network_apply_request request = {.network = network,
                                            .device = node->device ?: "",
                                            .backend = apply->backend,
                                            .logins = apply->logins->by_node[index].items,
                                            .logins_count = apply->logins->by_node[index].count,
                                            .listeners = apply->listeners,
                                            .with_script = index_set_has(apply->scripted, index)};
    return cluster_start_call(node, network_apply_rpc(&request, &apply->readings->items[index]));
}

static struct peer_listeners describe_listeners(const struct listeners *listeners)
{
    struct peer_listeners message = {.token = listeners->token, .port = listeners->common_port};
    struct listener_port *exceptions = nullptr;
    for (size_t node = 0; node < listeners->count; node++) {
        if (listeners->ports[node] && listeners->ports[node] != listeners->common_port)
            *APPEND(exceptions, message.exceptions_count) =
                (struct listener_port){.peer = node, .port = listeners->ports[node]};
    }
    message.exceptions = MESSAGE_OWN(&message, exceptions);
    return message;
}

/* `nodes` is NULL for all. */
[[nodiscard]] static int remove_shaping_from(const struct plan *plan, const struct index_set *nodes,
                                             struct error *err)
{
    if (cluster_call_all(plan_get_node_set(plan, nodes), network_remove_rpc(nullptr, nullptr),
                         err) < 0)
        return error_wrap(err, "cannot remove the shaping");
    return 0;
}

static void undo_shaping(const struct network_config *config)
{
    autoerror struct error err = {0};
    bool was_shielded = loop_set_shielded(true);
    if (remove_shaping_from(config->plan, &config->sources, &err) < 0)
        event_message("warning", (struct source_location){0}, err.message, "run `e2c destroy`");
    loop_set_shielded(was_shielded);
}

[[nodiscard]] static int shape_sources(const struct network_config *config,
                                       struct readings *readings, struct error *err)
{
    const struct plan *plan = config->plan;
    const char *backend = getenv(BACKEND_VARIABLE);
    backend = backend && *backend ? backend : nullptr;
    if (check_backend(backend, err) < 0 || check_root(config, err) < 0 ||
        check_addresses(config, err) < 0)
        return -1;

    autolisteners struct listeners listeners = {0};
    autologins struct login_table logins = {0};
    if (login_table_collect(&logins, plan, err) < 0 ||
        (config->compensates && listeners_open(&listeners, plan, &config->ends, false, err) < 0))
        return -1;

    autoset struct index_set scripted = select_scripted_nodes(config);
    automessage struct peer_listeners peer_listeners = describe_listeners(&listeners);
    struct apply_context context = {config,    backend,
                                    &logins,   config->compensates ? &peer_listeners : nullptr,
                                    &scripted, readings};
    if (cluster_call_each(plan_get_node_set(plan, &config->sources), start_apply, &context, err) ==
        0)
        return 0;
    undo_shaping(config);
    return error_wrap(err, "cannot shape the links");
}

[[nodiscard]] static int unshape_others(const struct network_config *config, struct error *err)
{
    autoset struct index_set others = {0};
    for (size_t i = 0; i < config->plan->node_count; i++) {
        if (!index_set_has(&config->sources, i))
            *APPEND(others.items, others.count) = i;
    }
    return remove_shaping_from(config->plan, &others, err);
}

[[nodiscard]] static int write_scripts(const struct plan *plan, const struct readings *readings,
                                       const char *result_directory, struct error *err)
{
    autofree char *directory = path_join(result_directory, SCRIPT_DIRECTORY);
    if (tree_remove(directory, err) < 0)
        return -1;
    for (size_t i = 0; i < readings->count; i++) {
        const char *script = readings->items[i].script;
        if (!script)
            continue;
        autofree char *path =
            xasprintf("%s/%s.sh", directory, path_get_basename(plan->nodes[i]->name));
        if (directory_create(directory, 0777, err) < 0 ||
            file_write(path, script, strlen(script), err) < 0)
            return -1;
    }
    return 0;
}

static void report_exceptions(const struct plan *plan, const struct readings *readings)
{
    autovalue struct value *by_reason = value_map();
    autoset struct index_set exempting_nodes = {0};
    for (size_t i = 0; i < readings->count; i++) {
        const char *reason = readings->items[i].fallback_reason;
        if (reason && !map_get(by_reason, reason))
            map_set(by_reason, reason, value_list());
        if (reason)
            list_add(map_get(by_reason, reason), value_string(plan->nodes[i]->name));
        if (readings->items[i].spares_ssh)
            *APPEND(exempting_nodes.items, exempting_nodes.count) = i;
    }
    MAP_EACH (entry, by_reason) {
        autofree char *names = text_fold_names(entry->value);
        event_info("shaping %s in user space: %s", names, value_get_text(entry->key));
    }
    autofree char *names = fold_node_names(plan, &exempting_nodes);
    if (exempting_nodes.count)
        event_note(
            "e2c's own SSH runs over shaped links of %s, so SSH on those links is not shaped",
            names);
}

/* Repeats the measurement of mismatching pairs, since a momentary stall can cause a mismatch. */
[[nodiscard]] static int measure_with_retries(struct link_samples *samples, const struct plan *plan,
                                              enum validation validation,
                                              const struct readings *readings, struct error *err)
{
    for (int attempt = 0; attempt < MAX_MEASUREMENT_ATTEMPTS; attempt++) {
        for (size_t i = 0; i < samples->count; i++) {
            struct link_sample *sample = &samples->items[i];
            bool is_altered = readings->items[sample->src].faults_count > 0;
            if (sample->has_pings && !is_altered &&
                evaluate_sample(sample, false).verdict == VERDICT_MISMATCH)
                sample_clear_measurements(sample);
        }
        if (samples_measure(samples, plan, validation, err) < 0)
            return -1;
    }
    return 0;
}

/* `before` has the readings of `nodes`, which is NULL for all. */
[[nodiscard]] static int validate_links(const struct network_config *config,
                                        enum validation validation, const struct index_set *nodes,
                                        const struct readings *before, const char *result_directory,
                                        struct error *err)
{
    double start = clock_now();
    autosamples struct link_samples samples =
        config->sources.count ? samples_choose(config->plan, validation) : (struct link_samples){0};
    if (measure_with_retries(&samples, config->plan, validation, before, err) < 0)
        return error_wrap(err, "cannot measure the links");

    autoreadings struct readings after = readings_create(config->plan);
    if (samples.count && readings_update(&after, plan_get_node_set(config->plan, nodes),
                                         (struct network_read_request){0}, err) < 0)
        return -1;
    struct validation_results findings = {
        config, validation, &samples, before, samples.count ? &after : before, clock_now() - start};
    return network_report(&findings, result_directory, err);
}

int network_apply(const struct plan *plan, enum validation validation, bool was_shaped,
                  const char *result_directory, struct error *err)
{
    autoconfig struct network_config config = network_config_create(plan);
    autoreadings struct readings readings = readings_create(plan);
    if ((was_shaped && unshape_others(&config, err) < 0) ||
        (config.sources.count && shape_sources(&config, &readings, err) < 0) ||
        write_scripts(plan, &readings, result_directory, err) < 0)
        return -1;
    report_exceptions(plan, &readings);
    return validate_links(&config, validation, &config.sources, &readings, result_directory, err);
}

int network_validate(const struct plan *plan, enum validation validation,
                     const char *result_directory, struct error *err)
{
    autoconfig struct network_config config = network_config_create(plan);
    autoreadings struct readings readings = readings_create(plan);
    if (readings_update(&readings, plan_get_node_set(plan, nullptr),
                        (struct network_read_request){0}, err) < 0)
        return -1;
    return validate_links(&config, validation, nullptr, &readings, result_directory, err);
}

int network_check_before_launch(const struct plan *plan, bool was_shaped,
                                const char *result_directory, struct error *err)
{
    autoconfig struct network_config config = network_config_create(plan);
    if (!was_shaped && !config.sources.count)
        return 0;
    autoreadings struct readings readings = readings_create(plan);
    if (readings_update(&readings, plan_get_node_set(plan, nullptr),
                        (struct network_read_request){0}, err) < 0)
        return -1;
    review_shaping(&config, &readings, "before launch", result_directory);

    autofaults struct faults faults = faults_find(&config, &readings);
    for (size_t i = 0; plan->event_count && i < faults.count; i++) {
        size_t node = faults.items[i].node;
        if (text_equal(readings.items[node].digest, config.digest))
            continue;
        error_set(err, "network.yaml is not applied on %s, so its events cannot be played",
                  plan->nodes[node]->name);
        return error_hint(err, "`e2c network` applies the file");
    }
    return 0;
}

int network_remove(const struct plan *plan, struct error *err)
{
    return remove_shaping_from(plan, nullptr, err);
}
