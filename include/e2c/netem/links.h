/* One node's outgoing links, expanded from rules over ranges of nodes. */
#pragma once

#include "e2c/netem/address.h"
#include "e2c/netem/shape.h"
#include "e2c/protocol/operations.h"

/* The features that a link needs at any time of the run. Its qdiscs are built once from these, so
 * that an event changes only parameters and never destroys a queue. */
enum link_need {
    NEEDS_RATE = 1 << 0,
    NEEDS_COUNTED_QUEUE = 1 << 1, /* limited in packets instead of bytes */
    NEEDS_SPLIT = 1 << 2,         /* offloaded packets must be segmented first */
    NEEDS_BASELINE = 1 << 3,      /* `compensate` is set */
};

struct link {
    size_t peer;
    struct ip_address addresses[2]; /* IPv4, IPv6 */
    struct shape shape;
    struct shape base_shape; /* before the first event */
    uint64_t physical_us;    /* the path's own one-way delay, if `compensate` is set */
    size_t leader;           /* index of the first link that shares its bottleneck */
    size_t sharers;          /* number of links on that bottleneck, including this one */
    unsigned needs;
};

struct links {
    struct link *items; /* by peer */
    size_t count;
    const char *netem_limitation; /* static string: why netem cannot emulate them; or NULL */
};

/* Returns the links of `network` that are shaped at any time, in their state before the first
 * event. */
struct links links_expand(const struct node_network *network);
struct links links_copy(const struct links *links);
void links_clear(struct links *links);
#define autolinks [[gnu::cleanup(links_clear)]]

/* Indexes into `struct links`, in no order and possibly repeated. */
struct link_indexes {
    size_t *items;
    size_t count;
};

/* Applies `update`, and adds the links that it changes to `changed`. Its cost is proportional to
 * the links that it covers, or to all if it changes a shared rate. Returns true if it changed which
 * links share a rate. */
bool links_update(struct links *links, const struct link_update *update,
                  struct link_indexes *changed);

/* Returns the delay to add, after compensation. */
uint64_t link_get_delay_us(const struct link *link);

/* Return the capacity of the link's rate queue. `frame` is the maximum frame size, including
 * headers. */
uint64_t link_get_queue_bytes(const struct link *link, unsigned frame);
uint64_t link_get_queue_packets(const struct link *link, unsigned frame);
