/* One side of a session, which delivers frames exactly once and in order over any number of
 * connections. Initialize with {0}. It does no I/O itself. */
#pragma once

#include "e2c/protocol/operations.h"
#include "e2c/protocol/queue.h"

enum { STREAM_WINDOW = 8 << 20 };

struct stream {
    struct queue unacknowledged;
    uint64_t acknowledged; /* bytes sent before `unacknowledged` */
    size_t written;        /* bytes of `unacknowledged` written to the current connection */
    uint64_t received;
    uint64_t confirmed; /* the part of `received` that was acknowledged to the peer */
    bool is_backlogged; /* as of the last stream_acknowledge() */
};

/* A REPLY is preceded by an ACK, so that the other side can free the request. */
void stream_send(struct stream *stream, const struct frame *frame);

/* Returns true if senders of bulk data should wait. */
bool stream_is_full(const struct stream *stream);

/* Returns the bytes not yet written to the connection; the caller adds what it writes to
 * `written`. */
NEVER_NULL const char *stream_get_unwritten(const struct stream *stream, size_t *length);

/* Accounts for a received `frame`. Returns 1 if it is for the caller, 0 if the stream consumed it,
 * or -1. */
[[nodiscard]] int stream_receive(struct stream *stream, const struct frame *frame,
                                 struct error *err);

/* Acknowledges the received data, unless `backlog`, the number of bytes not yet consumed, is too
 * large. */
void stream_acknowledge(struct stream *stream, size_t backlog);

/* Adds the preamble and a HELLO to `out`: `hello`, with `version` and `received` set. */
void stream_add_hello(const struct stream *stream, struct hello hello, struct buffer *out);

/* Fails unless `frame` is a valid HELLO. From another version of the protocol, only `version` and
 * `session` are read, so that stream_resume() can report the mismatch. */
[[nodiscard]] int hello_decode(struct hello *hello, const struct frame *frame, struct error *err);

/* Resumes on a new connection, from the offset in the peer's `hello`. */
[[nodiscard]] int stream_resume(struct stream *stream, const struct hello *hello,
                                struct error *err);

/* Fails with the code EPROTONOSUPPORT unless an agent's `version` is WIRE_VERSION. */
[[nodiscard]] int protocol_check_version(int64_t version, struct error *err);

void stream_clear(struct stream *stream);
