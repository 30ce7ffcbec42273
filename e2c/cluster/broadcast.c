/* One node's part in a broadcast. The first node of a chain, and any node that loses its upstream
 * neighbour, is fed by the controller from the chunk that it has reached, and goes on forwarding.
 */
#include "broadcast_group.h"

#include "e2c/base/blocking.h"
#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/netem/links.h"
#include "e2c/protocol/endpoint.h"

#include <ifaddrs.h>
#include <sys/param.h>

/* Below either, the three extra round trips cost more than the broadcast saves. */
enum { MIN_BLOB_SIZE = 256 << 10, MIN_SAVED_BYTES = 2 << 20 };

/* Keys "UPSTREAM DOWNSTREAM": the connections that failed, which later broadcasts do not wait for.
 */
static struct value *unreachable_links;

static bool is_controller_address(const char *text)
{
    static struct ifaddrs *interfaces;
    if (!interfaces && getifaddrs(&interfaces) < 0)
        return false;
    struct ip_address address = ip_address_parse(text);
    for (const struct ifaddrs *item = interfaces; item; item = item->ifa_next) {
        struct ip_address local = ip_address_from_sockaddr(item->ifa_addr, nullptr);
        if (ip_address_equal(&local, &address))
            return true;
    }
    return false;
}

static bool is_remote(const struct node *node)
{
    return node->address && node->endpoint &&
           (node->endpoint->kind == ENDPOINT_SSH || node->endpoint->kind == ENDPOINT_RELAY) &&
           !is_controller_address(node->address);
}

struct upload upload_begin(const struct node *node, bool may_broadcast)
{
    struct upload upload = {node};
    if (may_broadcast && is_remote(node))
        broadcast_add_candidate(&upload);
    return upload;
}

void upload_end(struct upload *upload)
{
    broadcast_remove_candidate(upload);
    transfer_slot_release(&upload->has_slot);
}

[[nodiscard]] static int write_item(struct call *call, struct transfer_item item, struct error *err)
{
    return call_write_item(call, MESSAGE_REF(transfer_item, &item), err);
}

/* Ends the broadcast for one node. */
[[nodiscard]] static int write_end(struct call *call, struct error *err)
{
    return write_item(call, (struct transfer_item){}, err);
}

/* Names the connection from the member at `position` to its upstream neighbour. */
static char *format_link(const struct broadcast_group *group, size_t position)
{
    return xasprintf("%s %s", group->members[position - 1]->address,
                     group->members[position]->address);
}

static bool has_upstream(const struct broadcast_group *group, size_t position)
{
    if (position == 0 || position == group->member_count)
        return false;
    autofree char *link = format_link(group, position);
    return !map_get(unreachable_links, link);
}

[[nodiscard]] static int write_route(struct call *call, const struct broadcast_group *group,
                                     size_t position, int64_t size, struct error *err)
{
    const struct broadcast_member *upstream =
        has_upstream(group, position) ? group->members[position - 1] : nullptr;
    const struct broadcast_route route = {
        .digest = {(const char *)group->links[0].bytes, sizeof group->links[0]},
        .key = {(const char *)group->key, sizeof group->key},
        .size = size,
        .position = position,
        .upstream_address = upstream ? upstream->address : nullptr,
        .upstream_port = upstream ? upstream->port : 0,
        .has_downstream = has_upstream(group, position + 1),
    };
    return write_item(call, (struct transfer_item){.route = &route}, err);
}

struct record_job {
    struct blob_reader blob;
    const struct blob_digest *links;
    size_t index;
    uint8_t *record;
    size_t record_size;
};

static void read_record(void *context)
{
    struct record_job *job = context;
    job->record_size = blob_read_record(&job->blob, job->links, job->index, job->record);
}

/* Sends the records from `*index` on, and advances it. Stops early if the source has changed. */
[[nodiscard]] static int feed_node(struct call *call, struct blob_reader blob,
                                   const struct blob_digest *links, size_t *index,
                                   struct error *err)
{
    autofree uint8_t *record = xmalloc(BLOB_MAX_RECORD_SIZE);
    size_t chunk_count = blob_count_chunks(blob_get_size(&blob));
    struct record_job job = {blob, links, .record = record};
    for (; *index < chunk_count && !call_has_ended(call); ++*index) {
        job.index = *index;
        blocking_call(read_record, &job);
        if (job.record_size == 0)
            return write_end(call, err);
        if (call_write(call, record, job.record_size, err) < 0)
            return -1;
    }
    return 0;
}

/* Returns the number of bytes delivered, or -1. */
[[nodiscard]] static int64_t run_chain_member(struct upload *upload, struct call *call,
                                              struct blob_reader blob,
                                              const struct broadcast_group *group, size_t position,
                                              struct error *err)
{
    int64_t size = blob_get_size(&blob);
    const struct transfer_item *item =
        write_route(call, group, position, size, err) < 0 ? nullptr : transfer_read_item(call, err);
    if (!item)
        return -1;
    if (!item->progress || item->progress->chunk_count > blob_count_chunks(size))
        return error_set(err, "invalid progress report in a broadcast");
    size_t index = item->progress->chunk_count;
    if (item->progress->is_upstream_unreachable && position > 0) {
        autofree char *link = format_link(group, position);
        unreachable_links = unreachable_links ?: value_map();
        map_set(unreachable_links, link, value_bool(true));
    }
    if (index == blob_count_chunks(size))
        return size;
    event_debug("%s: the controller sends the broadcast from byte %zu of %lld", upload->node->name,
                index * BLOB_CHUNK_SIZE, (long long)size);
    if (transfer_slot_acquire(&upload->has_slot, err) < 0 ||
        feed_node(call, blob, group->links, &index, err) < 0)
        return -1;
    return MIN((int64_t)index * BLOB_CHUNK_SIZE, size);
}

int64_t upload_broadcast(struct upload *upload, struct call *call, struct blob_reader blob,
                         const struct value *files, struct error *err)
{
    int64_t size = blob_get_size(&blob);
    if (!upload->is_candidate || size <= MIN_BLOB_SIZE ||
        (double)size * (double)(broadcast_count_possible_members() - 1) < MIN_SAVED_BYTES) {
        broadcast_remove_candidate(upload);
        return 0;
    }
    const struct broadcast_invitation invitation = {.listen_address = upload->node->address,
                                                    .files = files};
    const struct transfer_item *item =
        write_item(call, (struct transfer_item){.invitation = &invitation}, err) < 0
            ? nullptr
            : transfer_read_item(call, err);
    if (!item)
        return -1;
    if (item->port.value == 0) {
        broadcast_remove_candidate(upload);
        return write_end(call, err);
    }
    size_t position = 0;
    scoped(broadcast_group) struct broadcast_group *group =
        broadcast_group_join(upload, item->port.value, blob, &position, err);
    if (!group)
        return -1;
    if (group->state != GROUP_READY)
        return write_end(call, err);
    broadcast_retain_candidate(upload);
    return run_chain_member(upload, call, blob, group, position, err);
}
