/* The netem back end: an HTB root that passes unclassified traffic directly, and for each link a
 * chain
 *
 *   HTB class (rate) - tbf (segments offloaded packets) - netem (delay, loss, ...) - fifo (queue)
 *
 * netem's own limit covers only the packets being delayed, and is large. They then enter the fifo,
 * which alone bounds the queueing delay, whatever the packet size. */
#pragma once

#include "device.h"
#include "link_state.h"

/* The user's root qdisc, saved for restoring. `kind` is empty for the kernel's default. */
struct saved_root {
    char kind[IFNAMSIZ];
    uint32_t handle;
    uint8_t options[512];
    size_t options_size;
};

[[nodiscard]] int tree_read_root(const struct tc *tc, struct saved_root *root, struct error *err);

/* Returns true if `root` has no children, and neither limits the rate nor adds delay. */
bool tree_is_plain_queue(const struct saved_root *root);

/* Saves the root qdisc in `root`. Sets `*obstacle` to the reason why the tree cannot replace it, or
 * to NULL. */
[[nodiscard]] int tree_prepare(const struct tc *tc, struct saved_root *root, const char **obstacle,
                               struct error *err);

[[nodiscard]] int tree_build(const struct tc *tc, const struct links *links, unsigned frame,
                             struct error *err);

/* Sets the chain at `index` to `link`, and empties no queue. Sends nothing if `previous`, which is
 * NULL if unknown, needs the same chain. */
[[nodiscard]] int tree_change_link(const struct tc *tc, size_t index, const struct link *previous,
                                   const struct link *link, unsigned frame, struct error *err);

[[nodiscard]] int tree_read(const struct tc *tc, const struct links *links, unsigned frame,
                            struct link_state *states, struct error *err);

/* Removes the tree and restores `root`. Does nothing if the current root qdisc is not e2c's. */
[[nodiscard]] int tree_uninstall(const struct tc *tc, const struct saved_root *root,
                                 struct error *err);
