#include "receiver.h"

#include "chain.h"
#include "e2c/netem/unshaped.h"

#include <string.h>

struct broadcast_receiver {
    struct request *request;
    struct broadcast_chain *chain; /* NULL if the controller named none */
    int64_t blob_size;
    size_t next_index;
    struct blob_digest next_link;
    bool is_upstream_unreachable;
    bool has_reported; /* the remaining records come from the controller */
    uint8_t record[BLOB_MAX_RECORD_SIZE];
};

[[nodiscard]] static int write_item(struct request *request, struct transfer_item item,
                                    struct error *err)
{
    return request_write_item(request, MESSAGE_REF(transfer_item, &item), err);
}

[[nodiscard]] static int read_input(struct request *request, struct request_input *input,
                                    struct error *err)
{
    int status = request_read(request, input, err);
    return status == 0 ? error_set(err, "the controller's input ended during a broadcast") : status;
}

struct broadcast_receiver *broadcast_receiver_create(struct request *request,
                                                     const char *listen_address, struct error *err)
{
    uint16_t port = 0;
    autoclose int listener = unshaped_listen(listen_address, &port);
    struct request_input input;
    if (write_item(request, (struct transfer_item){.port = {port, true}}, err) < 0 ||
        read_input(request, &input, err) < 0)
        return nullptr;
    const struct transfer_item *item = MESSAGE_CAST(transfer_item, input.message);
    const struct broadcast_route *route = item ? item->route : nullptr;
    if (route && (route->size <= 0 || route->key.length != BROADCAST_KEY_SIZE ||
                  route->digest.length != sizeof(struct blob_digest))) {
        error_set(err, "invalid size, key or digest in a broadcast route");
        return nullptr;
    }
    struct broadcast_receiver *receiver = xcalloc(1, sizeof *receiver);
    receiver->request = request;
    if (!route)
        return receiver;
    receiver->blob_size = route->size;
    memcpy(&receiver->next_link, route->digest.data, sizeof receiver->next_link);
    receiver->chain = chain_open(steal_fd(&listener), route);
    receiver->is_upstream_unreachable =
        route->upstream_address && !chain_has_upstream(receiver->chain);
    return receiver;
}

void broadcast_receiver_destroy(struct broadcast_receiver *receiver)
{
    if (receiver)
        chain_destroy(receiver->chain);
    free(receiver);
}

/* Stops receiving from the upstream node, and tells the controller how far that came. */
[[nodiscard]] static int report_progress(struct broadcast_receiver *receiver, struct error *err)
{
    if (receiver->has_reported)
        return 0;
    receiver->has_reported = true;
    chain_close_upstream(receiver->chain);
    const struct broadcast_progress progress = {.chunk_count = receiver->next_index,
                                                .is_upstream_unreachable =
                                                    receiver->is_upstream_unreachable};
    return write_item(receiver->request, (struct transfer_item){.progress = &progress}, err);
}

static const uint8_t *read_from_upstream(struct broadcast_receiver *receiver, size_t chunk_size)
{
    if (!chain_has_upstream(receiver->chain) ||
        !chain_receive(receiver->chain, receiver->next_index, receiver->record,
                       chunk_size + sizeof(struct blob_digest)) ||
        !blob_verify_record(&receiver->next_link, receiver->record, chunk_size))
        return nullptr;
    chain_forward(receiver->chain);
    return receiver->record;
}

/* Leaves `*record` NULL if the controller ends the broadcast. */
[[nodiscard]] static int read_from_controller(struct broadcast_receiver *receiver,
                                              size_t chunk_size, const uint8_t **record,
                                              struct error *err)
{
    if (report_progress(receiver, err) < 0)
        return -1;
    chain_wait_for_controller(receiver->chain, request_get_fd(receiver->request));
    struct request_input input;
    if (read_input(receiver->request, &input, err) < 0)
        return -1;
    if (input.message.type)
        return 0;
    if (input.length != chunk_size + sizeof(struct blob_digest) ||
        !blob_verify_record(&receiver->next_link, (const uint8_t *)input.bytes, chunk_size))
        return error_set(err, "chunk %zu of a broadcast does not match its digest",
                         receiver->next_index);
    *record = (const uint8_t *)input.bytes;
    chain_send(receiver->chain, receiver->next_index, *record, input.length);
    return 0;
}

int broadcast_receiver_read(struct broadcast_receiver *receiver, struct byte_span *chunk,
                            struct error *err)
{
    if (!receiver->chain)
        return 0;
    if (receiver->next_index == blob_count_chunks(receiver->blob_size)) {
        if (report_progress(receiver, err) < 0)
            return -1;
        chain_finish(receiver->chain);
        return 0;
    }
    size_t size = blob_get_chunk_size(receiver->blob_size, receiver->next_index);
    const uint8_t *record = read_from_upstream(receiver, size);
    if (!record && read_from_controller(receiver, size, &record, err) < 0)
        return -1;
    if (!record)
        return 0;
    memcpy(&receiver->next_link, record + size, sizeof receiver->next_link);
    receiver->next_index++;
    *chunk = (struct byte_span){(const char *)record, size};
    return 1;
}
