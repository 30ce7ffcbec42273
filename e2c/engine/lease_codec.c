/* Leases in state.json. */
#include "e2c/engine/lease_record.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

static struct value *encode_indexes(const struct index_set *indexes)
{
    struct value *list = value_list();
    for (size_t i = 0; i < indexes->count; i++)
        list_add(list, value_int((int64_t)indexes->items[i]));
    return list;
}

[[nodiscard]] static int decode_indexes(const struct value *map, const char *key,
                                        struct index_set *indexes, struct error *err)
{
    LIST_EACH (item, map_get(map, key)) {
        if (value_as_int(item, -1) < 0)
            return error_set(err, "'%s' of a lease is not a list of node indexes", key);
        *APPEND(indexes->items, indexes->count) = (size_t)item->integer;
    }
    return 0;
}

static struct value *encode_subset(const struct lease_subset *subset)
{
    return subset ? MAP({"indexes", encode_indexes(&subset->indexes)},
                        {"positions", encode_indexes(&subset->positions)})
                  : nullptr;
}

[[nodiscard]] static struct lease_subset *decode_subset(const struct value *map, struct error *err)
{
    scoped(lease_subset) struct lease_subset *subset = xcalloc(1, sizeof *subset);
    if (decode_indexes(map, "indexes", &subset->indexes, err) < 0 ||
        decode_indexes(map, "positions", &subset->positions, err) < 0)
        return nullptr;
    if (subset->indexes.count == subset->positions.count)
        return STEAL(subset);
    error_set(err, "'part' of a lease has %zu indexes and %zu positions", subset->indexes.count,
              subset->positions.count);
    return nullptr;
}

struct value *lease_record_to_value(const struct lease_record *lease_record)
{
    const struct lease *lease = &lease_record->lease;
    struct value *nodes = value_list();
    for (size_t i = 0; i < lease->node_count; i++) {
        if (lease->nodes[i])
            list_add(nodes, node_to_value(lease->nodes[i]));
    }
    return MAP(
        {"provider", value_string(lease->provider->name)}, {"id", value_string(lease->id)},
        {"ready", value_bool(lease_record->is_ready)},
        {"outlives_command", value_bool(lease_record->outlives_command)},
        {"being_freed", lease_record->is_being_freed ? value_bool(true) : nullptr},
        {"expires", lease->ends_at > 0 ? value_float(lease->ends_at) : nullptr},
        {"granted_s", lease_record->granted_s > 0 ? value_float(lease_record->granted_s) : nullptr},
        {"protocol", lease_record->is_ready ? value_int(lease_record->protocol_version) : nullptr},
        {"folder", value_string(lease->directory)},
        {"demand", value_string(lease_record->request_digest)},
        {"indexes", encode_indexes(&lease_record->indexes)},
        {"state", lease_state_to_value(lease->provider->state_schema, lease->state)},
        {"part", encode_subset(lease_record->subset)}, {"nodes", nodes});
}

int lease_record_from_value(struct lease_record *lease_record, const struct value *saved,
                            struct error *err)
{
    const char *name = map_get_text(saved, "provider");
    if (!name || !map_get_text(saved, "id") || !value_is(map_get(saved, "state"), VALUE_MAP))
        return error_set(err, "a lease lacks its provider, id or state");
    const struct provider *provider = provider_find(name);
    if (!provider)
        return error_set(err, "this e2c has no provider '%s'", name);

    lease_record->lease.provider = provider;
    lease_record->lease.id = xstrdup(map_get_text(saved, "id"));
    lease_record->lease.state =
        lease_state_from_value(provider->state_schema, map_get(saved, "state"), err);
    if (!lease_record->lease.state ||
        decode_indexes(saved, "indexes", &lease_record->indexes, err) < 0 ||
        (map_get(saved, "part") &&
         !(lease_record->subset = decode_subset(map_get(saved, "part"), err))))
        return -1;
    lease_record->request_digest = xstrdup(map_get_text(saved, "demand"));
    /* The directory will be removed recursively, so it must be one that e2c could have created. */
    const char *directory = map_get_text(saved, "folder");
    autofree char *suffix = xasprintf("e2c/leases/%s", lease_record->lease.id);
    if (directory && text_ends_with(directory, suffix) &&
        text_equal(path_get_basename(directory), lease_record->lease.id))
        lease_record->lease.directory = xstrdup(directory);
    lease_record->lease.ends_at = map_get_float(saved, "expires", 0);
    lease_record_read_extension(lease_record);
    lease_record->granted_s = map_get_float(saved, "granted_s", 0);
    lease_record->protocol_version = map_get_int(saved, "protocol", 1);
    lease_record->is_being_freed = map_get_bool(saved, "being_freed", false);
    lease_record->is_ready = map_get_bool(saved, "ready", false);
    lease_record->outlives_command = map_get_bool(saved, "outlives_command", false);
    lease_record->is_retained = provider->is_disposable && lease_is_retained(&lease_record->lease);
    lease_record->outlives_command |= lease_record->is_retained;
    LIST_EACH (item, map_get(saved, "nodes")) {
        struct node *node = node_from_value(item, err);
        if (!node)
            return -1;
        *APPEND(lease_record->lease.nodes, lease_record->lease.node_count) = node;
    }
    if (lease_record->is_ready && lease_record->lease.node_count != lease_record->indexes.count)
        return error_set(err, "a lease lacks some of its nodes");
    return 0;
}
