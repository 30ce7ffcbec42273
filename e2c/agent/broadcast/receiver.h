/* A node's side of a broadcast, within a `put` or `tree_receive` request. Verified chunks go
 * straight to that operation, which writes them as its user, so no blob is stored on the node. */
#pragma once

#include "../operation.h"

struct broadcast_receiver;

/* Answers the input item that has `listen_address`, and joins the chain that the controller then
 * names. */
[[nodiscard]] struct broadcast_receiver *
broadcast_receiver_create(struct request *request, const char *listen_address, struct error *err);
void broadcast_receiver_destroy(struct broadcast_receiver *receiver);
DEFINE_SCOPED(broadcast_receiver, broadcast_receiver_destroy)

/* Returns 1 with the blob's next `chunk`, which is borrowed until the next call; 0 at the end; or
 * -1. The controller may end the broadcast early, and then sends the incomplete files again as
 * ordinary input. */
[[nodiscard]] int broadcast_receiver_read(struct broadcast_receiver *receiver,
                                          struct byte_span *chunk, struct error *err);
