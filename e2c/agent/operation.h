/* The interface of the agent's operation handlers.
 *
 * Unless it is RUN_IN_DAEMON, a request runs in a worker process, so a handler is blocking code. A
 * cancel sends the worker SIGTERM, and then kills it with all its descendants. A worker serves
 * later requests too, so a handler must restore its working directory, umask, signals and
 * descriptors. */
#pragma once

#include "e2c/protocol/operations.h"

struct request;

/* The handler of each operation in the table. `*reply` is zeroed, and is encoded after the handler
 * has returned, so what it points to must be in `*args`, static or passed to MESSAGE_OWN(). */
#define OPERATION(name, request_type, reply_type, ...)                                             \
    [[nodiscard]] int serve_##name(struct request *request, const struct request_type *args,       \
                                   struct reply_type *reply, struct error *err);
#include "e2c/protocol/operations.def"

NEVER_NULL const struct operation_type *request_get_operation(const struct request *request);
NEVER_NULL const struct request_options *request_get_options(const struct request *request);

/* One unit of input, either an item or bytes; borrowed until the next request_read(). */
struct request_input {
    struct message_ref message; /* of the operation's input type */
    const char *bytes;
    size_t length;
};

/* Reads the next input into `input`. Returns 1, 0 at the end of the input, or -1. */
[[nodiscard]] int request_read(struct request *request, struct request_input *input,
                               struct error *err);

/* Returns a descriptor that is readable when request_read() has input, for operations that poll. */
int request_get_fd(const struct request *request);

/* Send output. Both block while the controller is behind. An item, like a reply, is at most 16
 * MiB. */
[[nodiscard]] int request_write(struct request *request, int stream, const void *bytes,
                                size_t length, struct error *err);
[[nodiscard]] int request_write_item(struct request *request, struct message_ref item,
                                     struct error *err);

/* Sets a partial file to unlink if the request is cancelled; NULL clears it. */
void request_set_scratch(struct request *request, const char *path);

/* Returns the deployment's private directory on this node. */
const char *agent_get_directory(void);

/* Forks a process that outlives the request and ends with the agent. It inherits the operation's
 * descriptors, but not the request's. Returns like fork(). */
[[nodiscard]] int request_fork_service(struct request *request, struct error *err);

/* Removes the shaping. Called when the agent exits, before its services are killed. */
void network_undo(void);
