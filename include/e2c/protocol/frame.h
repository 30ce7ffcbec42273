/* The frames between controller and agent; see docs/protocol.md. */
#pragma once

#include "e2c/base/value.h"

#include <sys/types.h>

enum { WIRE_VERSION = 2, FRAME_HEADER_SIZE = 12, FRAME_MAX_PAYLOAD = 16 << 20 };

/* Parsed as a header, it exceeds the frame size limit, so a preamble and a frame cannot be
 * confused. */
#define WIRE_PREAMBLE "\177e2c-wire\1\2\n"

/* The exit status of `e2c-agent attach` if no daemon is running. */
constexpr int AGENT_ABSENT = 69;

enum frame_kind {
    FRAME_HELLO = 1,
    FRAME_ACK,
    FRAME_PING,
    FRAME_PONG,
    FRAME_REQUEST,
    FRAME_DATA,
    FRAME_ITEM,
    FRAME_END,
    FRAME_CANCEL,
    FRAME_REPLY,
    FRAME_FAILURE,
};

struct frame {
    enum frame_kind kind;
    int stream;
    uint32_t id;
    const char *payload; /* borrowed */
    size_t length;
};

void frame_add(struct buffer *out, const struct frame *frame);

/* Makes `frame` borrow `payload`. Fails if that is longer than FRAME_MAX_PAYLOAD. */
[[nodiscard]] int frame_set_payload(struct frame *frame, const struct buffer *payload,
                                    struct error *err);

/* Returns the size of the frame at the start of `bytes`, 0 if its header is incomplete, or -1. */
[[nodiscard]] ssize_t frame_get_size(const char *bytes, size_t length, struct error *err);

/* Parses the frame at the start of `bytes`. Returns its size, 0 if it is incomplete, or -1. */
[[nodiscard]] ssize_t frame_parse(const char *bytes, size_t length, struct frame *frame,
                                  struct error *err);

/* Encode and decode values as payloads. Source locations are dropped, objects become null, and no
 * decoded string is a template. */
void wire_encode(struct buffer *out, const struct value *value);
[[nodiscard]] struct value *wire_decode(const char *bytes, size_t length, struct error *err);
