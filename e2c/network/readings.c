#include "readings.h"

#include "e2c/base/text.h"
#include "e2c/cluster/cluster.h"
#include "e2c/netem/links.h"

struct readings readings_create(const struct plan *plan)
{
    return (struct readings){xcalloc(plan->node_count + 1, sizeof(struct network_reading)),
                             plan->node_count};
}

void readings_clear(struct readings *readings)
{
    for (size_t node = 0; node < readings->count; node++)
        message_clear(&readings->items[node]);
    free(readings->items);
    *readings = (struct readings){0};
}

struct read_context {
    struct network_read_request request;
    struct readings *readings;
};

static struct call *start_read(const struct node *node, size_t index, void *context)
{
    struct read_context *read = context;
    return cluster_start_call(node,
                              network_read_rpc(&read->request, &read->readings->items[index]));
}

int readings_update(struct readings *readings, struct node_set nodes,
                    struct network_read_request request, struct error *err)
{
    return cluster_call_each(nodes, start_read, &(struct read_context){request, readings}, err);
}

/* Later rules may leave a source without any constrained link. */
static bool has_links(const struct network_config *config, size_t node)
{
    if (!index_set_has(&config->sources, node))
        return false;
    automessage struct node_network network = network_config_get_node(config, node);
    autolinks struct links links = links_expand(&network);
    return links.count;
}

struct faults faults_find(const struct network_config *config, const struct readings *readings)
{
    struct faults faults = {0};
    for (size_t node = 0; node < readings->count; node++) {
        const struct network_reading *reading = &readings->items[node];
        const char *text = nullptr;
        if (!reading->digest && has_links(config, node))
            text = "the node is not shaped; `e2c network` applies the file";
        else if (reading->digest && !text_equal(reading->digest, config->digest))
            text = "the node was shaped from another network.yaml";
        if (text)
            *APPEND(faults.items, faults.count) = (struct fault){node, .text = text};
        for (size_t i = 0; !text && i < reading->faults_count; i++) {
            const struct link_fault *fault = &reading->faults[i];
            *APPEND(faults.items, faults.count) = (struct fault){
                node, fault->peer.is_set ? get_peer_name(config->plan, fault->peer.value) : nullptr,
                fault->text};
        }
    }
    return faults;
}

void faults_clear(struct faults *faults)
{
    free(faults->items);
    *faults = (struct faults){0};
}

const char *get_peer_name(const struct plan *plan, size_t peer)
{
    return peer < plan->node_count ? plan->nodes[peer]->name : nullptr;
}

bool reading_uses_emulator(const struct network_reading *reading)
{
    return text_equal(reading->backend, "fallback");
}

struct value *reading_get_health_value(const struct network_reading *reading)
{
    return reading->health ? message_to_value(MESSAGE_REF(emulator_health, reading->health))
                           : nullptr;
}
