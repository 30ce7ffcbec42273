/* Dispatches a request to the handler of its operation. */
#include "request.h"

#define OPERATION(name, ...)                                                                       \
    case OPERATION_##name:                                                                         \
        return serve_##name(request, args, reply, err);

[[nodiscard]] static int call_handler(enum operation_id id, struct request *request,
                                      const void *args, void *reply, struct error *err)
{
    switch (id) {
#include "e2c/protocol/operations.def"
    default:
        abort();
    }
}

int operation_serve(const struct operation_type *operation, struct request *request,
                    const struct value *args, struct message_ref reply, struct buffer *payload,
                    struct error *err)
{
    [[gnu::cleanup(message_destroy)]] struct message_ref decoded =
        message_create(operation->get_request_type());
    if (message_from_value(decoded, args, err) < 0 ||
        call_handler(operation->id, request, decoded.fields, reply.fields, err) < 0)
        return -1;
    message_encode(payload, reply);
    return 0;
}
