/* The interface through which service:check_rdma calls the engine. See docs/rdma.md. */
#pragma once

#include "e2c/plan/plan.h"

struct rdma_check {
    const struct plan *plan;
    const struct index_set *nodes;
    /* For each node: register_bytes, memlock_bytes and optionally port. */
    const struct value *requirements;
    bool is_selection_only; /* selects ports without testing, recording or failing */
};

/* Returns a map for each node with its port, empty if `is_selection_only` found none. Appends to
 * rdma-validate.yaml in `result_directory`, also on failure. */
typedef struct value *rdma_checker(const struct rdma_check *check, const char *result_directory,
                                   struct error *err);
