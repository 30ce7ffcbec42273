/* One channel of a login, with its received data. */
#pragma once

#include "login.h"

#include "e2c/loop/loop.h"

#include <libssh/callbacks.h>

struct channel_stream {
    struct login *login;
    ssh_channel channel;
    struct buffer input;  /* filled by any libssh call on the login; see stream_consume() */
    struct buffer errors; /* the tail of its standard error */
    bool input_has_ended;
    bool is_closed;
    int exit_status;          /* -1 until the server reports it */
    struct condition changed; /* signalled when a member above changes */
    size_t consumed;          /* bytes since the last window adjustment */
    struct ssh_channel_callbacks_struct callbacks;
};

/* Creates a stream whose channel is not open yet. */
NEVER_NULL struct channel_stream *stream_create(struct login *login);
void stream_destroy(struct channel_stream *stream);
DEFINE_SCOPED(channel_stream, stream_destroy)

/* Opens the channel and runs `command`. No other fiber may be driving the login. */
[[nodiscard]] int stream_run(struct channel_stream *stream, const char *command, struct error *err);

void stream_consume(struct channel_stream *stream, size_t length);

/* Returns the number of bytes that stream_write() would accept now. */
size_t stream_get_write_capacity(const struct channel_stream *stream);

/* Returns the number of bytes accepted, which may be 0, or -1. */
[[nodiscard]] ssize_t stream_write(struct channel_stream *stream, const void *bytes, size_t length,
                                   struct error *err);
