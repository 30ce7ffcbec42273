#include "e2c/plan/node.h"

#include "e2c/protocol/endpoint.h"

struct node *node_create(const char *name)
{
    struct node *node = xcalloc(1, sizeof *node);
    node->name = xstrdup(name);
    return node;
}

void node_destroy(struct node *node)
{
    if (!node)
        return;
    free(node->name);
    free(node->address);
    free(node->address6);
    free(node->device);
    endpoint_destroy(node->endpoint);
    free(node);
}

struct value *node_to_value(const struct node *node)
{
    return MAP({"name", value_string(node->name)}, {"address", value_string(node->address)},
               {"address6", value_string(node->address6)}, {"device", value_string(node->device)},
               {"has_root", value_bool(node->has_root)},
               {"reach", endpoint_to_value(node->endpoint)});
}

struct node *node_from_value(const struct value *map, struct error *err)
{
    if (!map_get_text(map, "name")) {
        error_set(err, "a node's record has no name");
        return nullptr;
    }
    scoped(node) struct node *node = node_create(map_get_text(map, "name"));
    node->address = xstrdup(map_get_text(map, "address"));
    node->address6 = xstrdup(map_get_text(map, "address6"));
    node->device = xstrdup(map_get_text(map, "device"));
    node->has_root = map_get_bool(map, "has_root", false);
    if (map_get(map, "reach") &&
        !(node->endpoint = endpoint_from_value(map_get(map, "reach"), err))) {
        error_wrap_node(err, node->name);
        return nullptr;
    }
    return STEAL(node);
}
