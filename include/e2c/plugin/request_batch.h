/* The requests that one call of a plugin makes to nodes. They are sent concurrently. */
#pragma once

#include "e2c/plan/plan.h"
#include "e2c/protocol/operations.h"

struct batch_request {
    size_t node_index; /* in the plan */
    const struct operation_type *operation;
    struct message_ref request;
    struct message_ref options;

    /* Optional settings */
    double timeout_s;      /* cancel the request after this time; 0 for no limit */
    char *output_paths[2]; /* files for stdout and stderr, replaced on success; owned */
    bool appends_output;   /* append to those files instead */
    char *input_path;      /* for a `put` without content: the file to send; owned */

    /* Results */
    struct message_ref reply; /* zeroed after a timeout */
    struct buffer output[2];  /* the end of each stream that has no file */
    bool is_output_truncated;
    bool has_timed_out;
};

struct request_batch {
    struct batch_request *requests;
    size_t count;
};

/* Adds a copy of `rpc`, whose `reply` is ignored. The result is valid until the next addition. */
NEVER_NULL struct batch_request *request_batch_add(struct request_batch *batch, size_t node_index,
                                                   struct rpc rpc);

/* Adds it once for each of `nodes`. */
void request_batch_add_all(struct request_batch *batch, const struct index_set *nodes,
                           struct rpc rpc);

void request_batch_clear(struct request_batch *batch);
#define scoped_batch [[gnu::cleanup(request_batch_clear)]]

/* Sends the requests and stores their results. Fails if any of them does. */
typedef int request_batch_sender(const struct plan *plan, struct request_batch *batch,
                                 struct error *err);
