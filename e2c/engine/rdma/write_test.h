#pragma once

#include "e2c/plan/node.h"
#include "e2c/protocol/operations.h"

struct rdma_endpoint {
    const struct node *node;
    const struct value *port; /* from rdma_choose_port() */
};

/* Writes from the memory of `source` to that of `target`, which may be on the same node, and
 * verifies the data. */
[[nodiscard]] int rdma_test_writes(struct rdma_endpoint source, struct rdma_endpoint target,
                                   struct rdma_measurement *measurement, struct error *err);
