/* A session with one agent. Its own fiber does the I/O, detects timeouts and reconnects; agent.c
 * interprets the frames. */
#pragma once

#include "e2c/loop/loop.h"
#include "e2c/protocol/endpoint.h"
#include "e2c/protocol/stream.h"

struct connection {
    char *name;
    struct endpoint *endpoint;
    /* Called for each frame that belongs to a request, and with NULL when the session is lost
     * permanently. */
    int (*deliver)(const struct frame *frame, void *context, struct error *err);
    void *context;

    struct hello hello; /* the agent's first one */
    struct stream stream;
    size_t backlog;            /* bytes delivered but not yet consumed; maintained by the owner */
    struct condition progress; /* woken when bytes were written or acknowledged */
    struct error failure;      /* set once the session is lost */
    bool expects_end;          /* the agent was told to exit, so a disconnect is expected */

    char *session;
    struct transport *transport;
    struct queue inbox;
    struct condition wakeup;
    struct fiber *io_fiber;
    bool is_pump_idle; /* it waits for input only, on a transport that is past the handshake */
};

/* The first four fields must be set and the rest zero. Call connection_close() even on failure. */
[[nodiscard]] int connection_open(struct connection *connection,
                                  const struct agent_start_options *start_options,
                                  struct error *err);

void connection_send(struct connection *connection, const struct frame *frame);

/* Removes `length` consumed bytes from the backlog. */
void connection_mark_consumed(struct connection *connection, size_t length);

void connection_close(struct connection *connection);
