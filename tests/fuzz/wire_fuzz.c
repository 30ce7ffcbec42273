/* Bytes from a peer, read as the controller and the agent read them. Whatever decodes must encode
 * to bytes that decode to the same. */
#include "e2c/protocol/stream.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static message_type_getter *const message_types[] = {
#define MESSAGE(name, ...) message_get_##name##_type,
#include "e2c/protocol/operations.def"
};

static void assert_equal(const struct buffer *first, const struct buffer *second)
{
    if (first->length != second->length || memcmp(first->data, second->data, first->length) != 0)
        abort();
}

static void check_message(const struct message_type *type, const struct value *value)
{
    autoerror struct error err = {0};
    [[gnu::cleanup(message_destroy)]] struct message_ref message = message_create(type);
    if (message_from_value(message, value, &err) < 0)
        return;
    autobuffer struct buffer first = {0};
    autobuffer struct buffer second = {0};
    message_encode(&first, message);
    if (message_decode(message, first.data, first.length, &err) < 0)
        abort();
    message_encode(&second, message);
    assert_equal(&first, &second);
}

static void check_payload(const char *bytes, size_t length)
{
    autoerror struct error err = {0};
    autovalue struct value *value = wire_decode(bytes, length, &err);
    if (!value)
        return;
    autobuffer struct buffer first = {0};
    autobuffer struct buffer second = {0};
    wire_encode(&first, value);
    autovalue struct value *again = wire_decode(first.data, first.length, &err);
    wire_encode(&second, again);
    assert_equal(&first, &second);
    for (size_t i = 0; value->type == VALUE_MAP && i < ARRAY_LEN(message_types); i++)
        check_message(message_types[i](), value);
    (void)failure_decode(&err, bytes, length, &err);
}

[[nodiscard]] static int receive_frame(struct stream *stream, const struct frame *frame,
                                       struct error *err)
{
    automessage struct hello hello = {0};
    if (hello_decode(&hello, frame, err) == 0)
        return stream_resume(stream, &hello, err);
    return stream_receive(stream, frame, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_payload((const char *)data, size);

    autoerror struct error err = {0};
    struct queue inbox = {0};
    struct stream stream = {0};
    stream_send(&stream, &(struct frame){FRAME_DATA, 1, 1, (const char *)data, size});
    stream.written = size / 2;
    buffer_add(queue_get_back(&inbox), data, size);
    struct frame frame;
    while (queue_take_frame(&inbox, &frame, &err) > 0 &&
           receive_frame(&stream, &frame, &err) >= 0) {
        if (stream.written > queue_get_length(&stream.unacknowledged))
            abort();
        check_payload(frame.payload, frame.length);
    }
    queue_skip_to_preamble(&inbox);
    queue_clear(&inbox);
    stream_clear(&stream);
    return 0;
}
