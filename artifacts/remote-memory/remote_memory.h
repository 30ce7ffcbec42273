/* A minimal disaggregated-memory program with Remus's command line. Memory nodes only export their
 * segments. Every compute thread writes, reads back, adds and swaps in each segment, and both sides
 * verify the result. As in Remus, a memory node waits without a timeout for every thread to
 * finish. */
#pragma once

#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdint.h>

struct settings {
    uint64_t node_id, first_mn, last_mn, first_cn, last_cn;
    uint64_t port, threads, segment_log, segments;
    uint64_t rounds; /* not a Remus flag */
};

/* The header at the start of a memory node's segments. */
struct shared {
    uint64_t added, swapped, finished_count;
    uint64_t slots[]; /* one for each compute thread */
};

/* Sent by a memory node to each thread that connects. */
struct remote_region {
    uint64_t address;
    uint32_t key;
};

static inline uint64_t get_thread_count(const struct settings *settings)
{
    return (settings->last_cn - settings->first_cn + 1) * settings->threads;
}

static inline uint64_t get_slot_value(uint64_t thread, uint64_t round)
{
    return (thread + 1) << 32 | round;
}

/* Both exit the program on failure. require_success() prints strerror(errno). */
void require_success(bool succeeded, const char *action);
void require_equal(uint64_t actual, uint64_t expected, const char *description);

/* Creates an endpoint for the host node<id>: a listener if `is_listener`, otherwise a client. */
struct rdma_cm_id *endpoint_create(const struct settings *settings, uint64_t id, bool is_listener);

void memory_node_run(const struct settings *settings);
void compute_node_run(const struct settings *settings);
