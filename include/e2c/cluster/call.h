/* A request in progress, from cluster_start_call(). Any number may be open on one node. */
#pragma once

#include "e2c/protocol/operations.h"

struct call;

/* Input. Both writes wait while the send window is full. Once call_has_ended(), they discard their
 * input, and call_wait() gives the cause. */
[[nodiscard]] int call_write(struct call *call, const void *bytes, size_t length,
                             struct error *err);
[[nodiscard]] int call_write_item(struct call *call, struct message_ref item, struct error *err);
void call_end_input(struct call *call);
bool call_has_ended(const struct call *call);

/* One piece of output, borrowed until the next call_read(): an item, or else bytes. */
struct call_output {
    struct message_ref message; /* of the operation's output type */
    int stream;                 /* 1 standard output or plain data, 2 standard error */
    const char *bytes;
    size_t length;
};

/* Returns 1 with a piece, 0 when the output has ended, or -1. */
[[nodiscard]] int call_read(struct call *call, struct call_output *output, struct error *err);

/* Discards the remaining output, waits for the reply and stores it in `rpc.reply`. */
[[nodiscard]] int call_wait(struct call *call, struct error *err);

/* Cancels the operation, with all its processes, if it still runs. */
void call_destroy(struct call *call);
DEFINE_SCOPED(call, call_destroy)
