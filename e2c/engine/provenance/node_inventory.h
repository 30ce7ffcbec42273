#pragma once

#include "e2c/plan/plan.h"
#include "e2c/record/recorder.h"

/* Records the description of each connected node. A node that does not reply is omitted, with a
 * warning if `is_last` is set and it has no earlier description. Only a failed write is an
 * error. */
[[nodiscard]] int node_inventory_record(const struct plan *plan, struct recorder *recorder,
                                        bool is_last, struct error *err);
