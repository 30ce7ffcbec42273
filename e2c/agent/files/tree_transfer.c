/* The node's side of protocol/tree.h. */
#include "../broadcast/receiver.h"
#include "../expand.h"
#include "files.h"

#include "e2c/base/digest.h"
#include "e2c/protocol/tree.h"

#include <sys/param.h>

/* The items from the controller. During a broadcast, they are made from the blob's chunks. */
struct channel {
    struct request *request;
    struct broadcast_receiver *receiver; /* NULL outside a broadcast */
    struct value *files;                 /* the invitation's */
    size_t file_index;
    int64_t file_offset;
    struct value *pieces; /* the item that was returned last */
};

static void channel_clear(struct channel *channel)
{
    broadcast_receiver_destroy(channel->receiver);
    value_unref(channel->files);
    value_unref(channel->pieces);
    *channel = (struct channel){channel->request};
}
#define scoped_channel [[gnu::cleanup(channel_clear)]]

/* Includes the empty files that follow the chunk, as tree_source_read() expects. */
static struct value *split_chunk(struct channel *channel, struct byte_span chunk)
{
    struct value *pieces = value_list();
    for (const struct value *file; (file = list_get(channel->files, channel->file_index));) {
        size_t remaining = (size_t)(value_as_int(list_get(file, 1), 0) - channel->file_offset);
        size_t length = MIN(remaining, chunk.length);
        if (length == 0 && remaining > 0)
            break;
        bool is_last = length == remaining;
        list_add(pieces, LIST(value_ref(list_get(file, 0)), value_bytes(chunk.data, length),
                              value_bool(is_last)));
        chunk = (struct byte_span){chunk.data + length, chunk.length - length};
        channel->file_index += is_last;
        channel->file_offset = is_last ? 0 : channel->file_offset + (int64_t)length;
    }
    return pieces;
}

[[nodiscard]] static const struct value *read_item(void *context, struct error *err)
{
    struct channel *channel = context;
    for (;;) {
        struct byte_span chunk;
        int status =
            channel->receiver ? broadcast_receiver_read(channel->receiver, &chunk, err) : 0;
        if (status < 0)
            return nullptr;
        if (status > 0) {
            value_unref(channel->pieces);
            return channel->pieces = split_chunk(channel, chunk);
        }
        channel_clear(channel);
        const struct transfer_item *item = read_transfer_item(channel->request, err);
        if (!item || item->tree)
            return item ? item->tree : nullptr;
        if (!item->invitation) {
            error_set(err, "unexpected item in a tree transfer");
            return nullptr;
        }
        channel->files = value_ref(item->invitation->files);
        channel->receiver =
            broadcast_receiver_create(channel->request, item->invitation->listen_address, err);
        if (!channel->receiver)
            return nullptr;
    }
}

[[nodiscard]] static int write_item(void *context, struct value *item, struct error *err)
{
    const struct channel *channel = context;
    autovalue struct value *owned = item;
    return request_write_item(
        channel->request, MESSAGE_REF(transfer_item, &(struct transfer_item){.tree = owned}), err);
}

[[nodiscard]] static char *checksum_file(const char *path, struct error *err)
{
    return digest_hash_file("sha1", path, err);
}

static void watch_file(void *context, const char *path)
{
    watch_temporary_file(((struct channel *)context)->request, path);
}

static struct tree_side make_side(struct channel *channel)
{
    return (struct tree_side){channel,
                              read_item,
                              write_item,
                              checksum_file,
                              get_name_for_id,
                              get_id_by_name,
                              .watch_temporary_file = watch_file};
}

int serve_tree_send(struct request *request, const struct tree_request *args, struct empty *,
                    struct error *err)
{
    scoped_channel struct channel channel = {request};
    struct tree_side side = make_side(&channel);
    autofree char *source = expand_path(args->path);
    autofree char *changes = tree_send(&side, source, &args->options, err);
    return changes ? 0 : -1;
}

int serve_tree_receive(struct request *request, const struct tree_request *args, struct empty *,
                       struct error *err)
{
    scoped_channel struct channel channel = {request};
    struct tree_side side = make_side(&channel);
    autofree char *destination = expand_path(args->path);
    autofree char *changes = tree_receive(&side, destination, &args->options, err);
    return changes ? 0 : -1;
}

int serve_tree_copy(struct request *request, const struct tree_copy_request *args,
                    struct tree_copy_reply *reply, struct error *err)
{
    struct channel channel = {request};
    struct tree_side side = make_side(&channel);
    autofree char *source = expand_path(args->source);
    autofree char *destination = expand_path(args->destination);
    if (args->allows_missing_source && !tree_source_exists(source))
        return 0;
    char *changes = tree_copy(&side, source, destination, &args->options, err);
    reply->changes = MESSAGE_OWN(reply, changes);
    return changes ? 0 : -1;
}
