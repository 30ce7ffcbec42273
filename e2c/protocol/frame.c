#include "e2c/protocol/frame.h"

#include "numbers.h"

void frame_add(struct buffer *out, const struct frame *frame)
{
    buffer_reserve(out, FRAME_HEADER_SIZE + frame->length);
    number_add(out, frame->length, 4);
    number_add(out, frame->kind, 1);
    number_add(out, (uint64_t)frame->stream, 1);
    number_add(out, 0, 2);
    number_add(out, frame->id, 4);
    buffer_add(out, frame->payload, frame->length);
}

int frame_set_payload(struct frame *frame, const struct buffer *payload, struct error *err)
{
    if (payload->length > FRAME_MAX_PAYLOAD)
        return error_set(err, "a message of %zu bytes is past the limit of %d MiB", payload->length,
                         FRAME_MAX_PAYLOAD >> 20);
    frame->payload = payload->data;
    frame->length = payload->length;
    return 0;
}

ssize_t frame_get_size(const char *bytes, size_t length, struct error *err)
{
    if (length < FRAME_HEADER_SIZE)
        return 0;
    uint64_t payload = number_read(bytes, 4);
    uint64_t kind = number_read(bytes + 4, 1);
    if (payload > FRAME_MAX_PAYLOAD)
        return error_set(err, "an oversized frame, of %zu bytes", (size_t)payload);
    if (kind < FRAME_HELLO || kind > FRAME_FAILURE || number_read(bytes + 6, 2) != 0)
        return error_set(err, "a malformed frame");
    return (ssize_t)(FRAME_HEADER_SIZE + payload);
}

ssize_t frame_parse(const char *bytes, size_t length, struct frame *frame, struct error *err)
{
    ssize_t size = frame_get_size(bytes, length, err);
    if (size <= 0 || (size_t)size > length)
        return size < 0 ? -1 : 0;
    *frame = (struct frame){
        .kind = (enum frame_kind)number_read(bytes + 4, 1),
        .stream = (int)number_read(bytes + 5, 1),
        .id = (uint32_t)number_read(bytes + 8, 4),
        .payload = bytes + FRAME_HEADER_SIZE,
        .length = (size_t)size - FRAME_HEADER_SIZE,
    };
    return size;
}
