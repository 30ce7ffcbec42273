/* A node's TCP connections to its neighbours in a broadcast chain.
 *
 * The downstream node connects, and proves that it has the key with a tag for its position. Each
 * record then travels as a type byte, AES-128-GCM ciphertext and a tag, with its index as the
 * nonce. The key serves one blob, so a node forwards the ciphertext unchanged, and two nodes that
 * encrypt the same index produce the same bytes.
 *
 * Both sides send heartbeats while they wait. So when one node stalls, only its two neighbours time
 * out. No function reports a neighbour's failure as an error: it closes that connection. */
#pragma once

#include "e2c/protocol/blob.h"
#include "e2c/protocol/operations.h"

struct broadcast_chain;

/* Takes ownership of `listener`, and closes it once the neighbours in `route` have connected or
 * timed out. `route->key` must have BROADCAST_KEY_SIZE bytes. */
NEVER_NULL struct broadcast_chain *chain_open(int listener, const struct broadcast_route *route);
void chain_destroy(struct broadcast_chain *chain);

bool chain_has_upstream(const struct broadcast_chain *chain);
void chain_close_upstream(struct broadcast_chain *chain);

/* Decrypts the record `index`, of `size` bytes, into `record`. Returns false if the upstream node
 * is gone, is silent or sent a wrong tag. */
[[nodiscard]] bool chain_receive(struct broadcast_chain *chain, size_t index, uint8_t *record,
                                 size_t size);

/* Sends the record that chain_receive() returned last to the downstream node. */
void chain_forward(struct broadcast_chain *chain);

/* Encrypts a record that came from the controller, and sends it to the downstream node. */
void chain_send(struct broadcast_chain *chain, size_t index, const uint8_t *record, size_t size);

/* Waits until `fd` is readable. If that takes too long, releases the downstream node, which then
 * turns to the controller itself. */
void chain_wait_for_controller(struct broadcast_chain *chain, int fd);

/* Waits until the downstream node has closed its connection. Closing first would reset it, and
 * discard the records still in flight. */
void chain_finish(struct broadcast_chain *chain);
