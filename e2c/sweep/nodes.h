/* The state of a sweep's nodes between runs. */
#pragma once

#include "sweep.h"

struct sweep_nodes {
    const struct sweep *sweep;
    enum { NODES_NOT_ACQUIRED, NODES_HELD, NODES_NEED_RECOVERY /* one was lost */ } condition;
    const struct value *reused; /* the steps that the current run reuses */
    bool are_bound;             /* to the current run */
    struct value *processes;    /* those running when its launch began; see processes.h */
};

/* The `nodes` step of a sweep's run; the session's context is a struct sweep_nodes. Acquires the
 * pool if needed, stops the processes of the steps that will be redone, and binds the point to its
 * nodes. */
[[nodiscard]] int sweep_acquire_nodes(struct session *session, struct error *err);
