/* The worker's internal request functions, beyond those in operation.h. */
#pragma once

#include "operation.h"

/* Serves requests from the daemon on `fd`, until it closes or the worker cannot be reused. */
[[noreturn]] void requests_serve(int fd);

/* The `stream` of a worker's REPLY or FAILURE if the worker can accept another request. */
enum { WORKER_IS_FREE = 1 };

/* Sends the handler's `reply` as it is now, and closes the connection to the daemon. The operation
 * may continue without input or output; its result is discarded, and the worker then exits. */
void request_detach(struct request *request);

/* Decodes `args`, calls the handler of `operation` with the zeroed `reply`, and adds the encoded
 * reply to `payload`. */
[[nodiscard]] int operation_serve(const struct operation_type *operation, struct request *request,
                                  const struct value *args, struct message_ref reply,
                                  struct buffer *payload, struct error *err);
