#include "e2c/protocol/stream.h"

#include "numbers.h"

#include <errno.h>
#include <inttypes.h>

enum { ACKNOWLEDGE_EVERY = 128 << 10, MAX_BACKLOG = 1 << 20 };

static void add_acknowledgement(struct stream *stream)
{
    autobuffer struct buffer offset = {0};
    number_add(&offset, stream->received, 8);
    frame_add(queue_get_back(&stream->unacknowledged),
              &(struct frame){.kind = FRAME_ACK, .payload = offset.data, .length = 8});
    stream->confirmed = stream->received;
}

void stream_send(struct stream *stream, const struct frame *frame)
{
    if (frame->kind == FRAME_REPLY && !stream->is_backlogged &&
        stream->received > stream->confirmed)
        add_acknowledgement(stream);
    frame_add(queue_get_back(&stream->unacknowledged), frame);
}

bool stream_is_full(const struct stream *stream)
{
    return queue_get_length(&stream->unacknowledged) >= STREAM_WINDOW;
}

const char *stream_get_unwritten(const struct stream *stream, size_t *length)
{
    *length = queue_get_length(&stream->unacknowledged) - stream->written;
    return queue_get_bytes(&stream->unacknowledged) + stream->written;
}

[[nodiscard]] static int drop_acknowledged(struct stream *stream, uint64_t offset,
                                           size_t max_length, struct error *err)
{
    if (offset < stream->acknowledged || offset - stream->acknowledged > max_length)
        return error_set(err, "an acknowledgement of bytes that were not sent");
    size_t count = offset - stream->acknowledged;
    queue_drop(&stream->unacknowledged, count);
    queue_trim(&stream->unacknowledged);
    stream->acknowledged = offset;
    stream->written -= count < stream->written ? count : stream->written;
    return 0;
}

int stream_receive(struct stream *stream, const struct frame *frame, struct error *err)
{
    stream->received += FRAME_HEADER_SIZE + frame->length;
    switch (frame->kind) {
    case FRAME_HELLO:
        return error_set(err, "a HELLO in the middle of a session");
    case FRAME_PING:
        stream_send(stream, &(struct frame){.kind = FRAME_PONG});
        return 0;
    case FRAME_PONG:
        return 0;
    case FRAME_ACK: {
        if (frame->length != 8)
            return error_set(err, "a malformed acknowledgement");
        /* An acknowledgement that is resent on a new connection may be older than the HELLO's
         * offset. */
        uint64_t offset = number_read(frame->payload, 8);
        return offset <= stream->acknowledged
                   ? 0
                   : drop_acknowledged(stream, offset, stream->written, err);
    }
    default:
        return 1;
    }
}

void stream_acknowledge(struct stream *stream, size_t backlog)
{
    stream->is_backlogged = backlog > MAX_BACKLOG;
    if (stream->received - stream->confirmed >= ACKNOWLEDGE_EVERY && !stream->is_backlogged)
        add_acknowledgement(stream);
}

int hello_decode(struct hello *hello, const struct frame *frame, struct error *err)
{
    if (frame->kind != FRAME_HELLO)
        return error_set(err, "expected a HELLO, got frame kind %d", (int)frame->kind);
    autovalue struct value *fields = wire_decode(frame->payload, frame->length, err);
    if (!fields)
        return -1;
    int64_t version = map_get_int(fields, "version", WIRE_VERSION);
    if (version == WIRE_VERSION || !map_get_text(fields, "session"))
        return message_from_value(MESSAGE_REF(hello, hello), fields, err);
    message_clear(hello);
    *hello = (struct hello){.version = version};
    hello->session = MESSAGE_OWN(hello, xstrdup(map_get_text(fields, "session")));
    return 0;
}

void stream_add_hello(const struct stream *stream, struct hello hello, struct buffer *out)
{
    hello.version = WIRE_VERSION;
    hello.received = stream->received;
    autobuffer struct buffer payload = {0};
    message_encode(&payload, MESSAGE_REF(hello, &hello));
    buffer_add_text(out, WIRE_PREAMBLE);
    frame_add(out, &(struct frame){
                       .kind = FRAME_HELLO, .payload = payload.data, .length = payload.length});
}

int protocol_check_version(int64_t version, struct error *err)
{
    if (version == WIRE_VERSION)
        return 0;
    error_set(err, "started by another release of e2c, with protocol version %" PRId64 ", not %d",
              version, WIRE_VERSION);
    err->code = EPROTONOSUPPORT;
    return error_hint(err, "fetch any results with that release's `e2c finalize`; then run "
                           "`e2c deploy --fresh` or `e2c destroy`");
}

int stream_resume(struct stream *stream, const struct hello *hello, struct error *err)
{
    if (protocol_check_version(hello->version, err) < 0)
        return -1;
    stream->written = 0;
    return drop_acknowledged(stream, hello->received, queue_get_length(&stream->unacknowledged),
                             err);
}

void stream_clear(struct stream *stream)
{
    queue_clear(&stream->unacknowledged);
    *stream = (struct stream){0};
}
