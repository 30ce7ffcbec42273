/* The controller's side of sending files to nodes. Nodes that are sent the same content at the same
 * time form a chain: the controller sends it to the first, and each forwards it to the next. */
#pragma once

#include "e2c/cluster/cluster.h"
#include "e2c/protocol/blob.h"

/* Runs the `put` request `rpc` with the content `source`, which it sends inline, as a stream or by
 * broadcast. A file that the node already has is not sent. Pass false for `may_broadcast` while an
 * experiment runs, whose network the broadcast would load. */
[[nodiscard]] int cluster_upload_file(const struct node *node, struct rpc rpc,
                                      struct blob_segment source, bool may_broadcast,
                                      struct error *err);

/* A controller file's SHA-1, computed once however many nodes ask. */
[[nodiscard]] char *transfer_get_checksum(const char *path, struct error *err);

/* Returns the next output item of a transfer's `call`, borrowed until the next read. If the
 * operation has ended instead, fails with its error. */
[[nodiscard]] const struct transfer_item *transfer_read_item(struct call *call, struct error *err);

/* A limited number of slots bounds the open files and the data in flight, over all nodes:
 *
 *     scoped_slot bool has_slot = false;
 *     if (transfer_slot_acquire(&has_slot, err) < 0)
 *
 * Each function does nothing if `*has_slot` already has the value that it would set. */
[[nodiscard]] int transfer_slot_acquire(bool *has_slot, struct error *err);
void transfer_slot_release(bool *has_slot);
#define scoped_slot [[gnu::cleanup(transfer_slot_release)]]

/* One upload to one node. */
struct upload {
    const struct node *node;
    bool has_slot;
    bool is_candidate; /* it may yet join a broadcast, so others wait for it */
    bool is_chain_member;
};

/* Call it before the upload's first wait. */
struct upload upload_begin(const struct node *node, bool may_broadcast);
void upload_end(struct upload *upload);
#define scoped_upload [[gnu::cleanup(upload_end)]]

/* Delivers the concatenation of `segments` to `call` by broadcast, if that saves traffic. Returns
 * the number of leading bytes delivered, or -1: none, all, or fewer if a file changed meanwhile.
 * The caller sends each incomplete file directly, from its start. `files` is the invitation's field
 * of that name. It may acquire the upload's slot, and releases none. */
[[nodiscard]] int64_t upload_broadcast(struct upload *upload, struct call *call,
                                       struct blob_reader blob, const struct value *files,
                                       struct error *err);
