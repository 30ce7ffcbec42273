/* The parameters of each link's qdisc chain (see tree.h): the values that are written, and that a
 * read-back must find. */
#pragma once

#include "tree.h"

#define UNLIMITED_BYTES_PER_S UINT64_C(125000000000) /* 1 Tbit/s */

enum {
    NETEM_MAJOR = 0x1000,
    SPLITTER_MAJOR = 0x4000,
    QUEUE_MAJOR = 0x7000,
    MAJOR_SPAN = 0x3000,
    SHARED_MINOR = 0x8000,
    TICK_NS = 64,
    DIRECT_QUEUE_PACKETS = 10000,
    MIN_FRAME_BYTES = 64,
    MAX_OFFLOAD_BYTES = 1 << 20,
    SPLIT_SLACK = 32, /* for VLAN tags */
};

struct class_settings {
    uint64_t parent, rate, ceil, burst_ticks; /* rates in bytes per second */
};

struct netem_settings {
    uint64_t delay_ns, jitter_ns, limit, rate;
    uint64_t loss, duplicate, corrupt, reorder; /* probabilities, out of UINT32_MAX */
};

/* All parameters of one link's chain, in the kernel's units. */
struct qdisc_chain {
    struct class_settings class;
    /* the parent class; set for the first of the links that share it */
    struct class_settings shared;
    uint64_t splitter_rate;
    struct netem_settings netem;
    uint64_t queue_bytes, queue_packets;
};

struct qdisc_chain chain_compute(const struct link *link, size_t index, unsigned frame);

/* Converts the netem probability `probability` to a percentage, rounded to hide the kernel's
 * resolution. */
double probability_to_percent(uint64_t probability);
