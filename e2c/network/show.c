#include "e2c/network/network.h"

#include "readings.h"

#include <inttypes.h>

static struct value *show_link(const struct plan *plan, const struct link_reading *link,
                               struct buffer *text)
{
    struct shape shape = shape_from_value(link->shape);
    autofree char *description = shape_describe(&shape);
    const char *peer = get_peer_name(plan, link->peer);
    buffer_printf(text, "  -> %s: %s (%" PRIu64 " packets sent, %" PRIu64 " dropped)\n",
                  peer ?: "?", description, link->sent, link->dropped);

    struct value *entry = MAP({"dst", value_string(peer)});
    autovalue struct value *fields = shape_to_value(&shape);
    map_update(entry, fields);
    map_remove(entry, "compensate");
    map_set(entry, "sent", value_int((int64_t)link->sent));
    map_set(entry, "dropped", value_int((int64_t)link->dropped));
    map_set(entry, "held", value_int((int64_t)link->held));
    return entry;
}

static struct value *show_fault(const struct fault *fault, struct buffer *text)
{
    buffer_printf(text, "  mismatch toward %s: %s\n", fault->peer_name ?: "every peer",
                  fault->text);
    return MAP({"dst", value_string(fault->peer_name)}, {"text", value_string(fault->text)});
}

static struct value *show_node(const struct plan *plan, const struct node *node,
                               const struct network_reading *reading, struct buffer *text)
{
    const char *backend = reading->backend, *reason = reading->fallback_reason;
    if (!backend)
        buffer_printf(text, "%s: not shaped\n", node->name);
    else if (reason)
        buffer_printf(text, "%s: %s on %s (%s)\n", node->name, backend, node->device, reason);
    else
        buffer_printf(text, "%s: %s on %s\n", node->name, backend, node->device);

    struct value *links = value_list();
    for (size_t i = 0; i < reading->links_count; i++)
        list_add(links, show_link(plan, &reading->links[i], text));
    return MAP(
        {"name", value_string(node->name)}, {"device", value_string(node->device)},
        {"backend", value_string(backend ?: "none")}, {"why", value_string(reason)},
        {"offloads",
         backend ? message_to_value(MESSAGE_REF(offload_flags, &reading->offloads)) : nullptr},
        {"events_applied", backend ? value_int((int64_t)reading->applied_event_count) : nullptr},
        {"fallback", reading_get_health_value(reading)}, {"links", links});
}

struct value *network_show(const struct plan *plan, struct buffer *text, struct error *err)
{
    autoconfig struct network_config config = network_config_create(plan);
    autoreadings struct readings readings = readings_create(plan);
    if (readings_update(&readings, plan_get_node_set(plan, nullptr),
                        (struct network_read_request){.with_links = true}, err) < 0)
        return nullptr;
    autofaults struct faults faults = faults_find(&config, &readings);
    struct value *nodes = value_list();
    for (size_t node = 0, index = 0; node < plan->node_count; node++) {
        struct value *entry = show_node(plan, plan->nodes[node], &readings.items[node], text);
        struct value *node_faults = value_list();
        for (; index < faults.count && faults.items[index].node == node; index++)
            list_add(node_faults, show_fault(&faults.items[index], text));
        map_set(entry, "faults", node_faults);
        list_add(nodes, entry);
    }
    return MAP({"nodes", nodes});
}
