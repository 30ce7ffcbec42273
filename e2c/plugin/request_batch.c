#include "e2c/plugin/request_batch.h"

struct batch_request *request_batch_add(struct request_batch *batch, size_t node_index,
                                        struct rpc rpc)
{
    const struct message_type *type = rpc.operation->get_request_type();
    struct batch_request *added = APPEND(batch->requests, batch->count);
    *added = (struct batch_request){
        .node_index = node_index,
        .operation = rpc.operation,
        .request = rpc.request ? message_clone((struct message_ref){type, (void *)rpc.request})
                               : message_create(type),
        .options = message_clone(MESSAGE_REF(request_options, &rpc.options)),
        .reply = message_create(rpc.operation->get_reply_type()),
    };
    return added;
}

void request_batch_add_all(struct request_batch *batch, const struct index_set *nodes,
                           struct rpc rpc)
{
    for (size_t i = 0; i < nodes->count; i++)
        request_batch_add(batch, nodes->items[i], rpc);
}

void request_batch_clear(struct request_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        struct batch_request *request = &batch->requests[i];
        message_destroy(&request->request);
        message_destroy(&request->options);
        message_destroy(&request->reply);
        free(request->input_path);
        for (size_t stream = 0; stream < ARRAY_LEN(request->output); stream++) {
            free(request->output_paths[stream]);
            buffer_clear(&request->output[stream]);
        }
    }
    free(batch->requests);
    *batch = (struct request_batch){0};
}
