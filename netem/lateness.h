/* Tracks how late the emulator sent one link's packets, and whether that could change results (see
 * docs/network.md). Times are in nanoseconds. */
#pragma once

#include "e2c/netem/shape.h"

/* Initialize with {0}. */
struct lateness {
    uint64_t packet_count;
    uint64_t total_ns;
    uint64_t total_delay_ns; /* as specified */
    uint64_t total_tolerance_ns;
    uint64_t max_ns;
    uint64_t overdue_ns;    /* time during which some packet exceeded its tolerance */
    uint64_t overdue_until; /* the end of the last such interval */
    bool has_stalled;
};

/* Records a packet that entered the link at `arrival`, was due at `due` and was sent at `now`. */
void lateness_add_packet(struct lateness *lateness, const struct shape *shape, uint64_t arrival,
                         uint64_t due, uint64_t now);

bool lateness_is_excessive(const struct lateness *lateness);
