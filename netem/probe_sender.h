/* The sending side shared by all probes. */
#pragma once

#include "probe_packet.h"

struct probe_sender {
    struct probe_socket *socket;
    struct probe_target target;
    uint64_t flow;
    double *lateness_s;
    size_t lateness_count;
    uint64_t idle_ticks, all_ticks;
    int timer_slack;
};

/* sender_close() is safe after a failure. */
[[nodiscard]] int sender_open(struct probe_sender *sender, struct probe_target target,
                              struct error *err);
void sender_close(struct probe_sender *sender);
#define autosender [[gnu::cleanup(sender_close)]]

struct probe_header sender_build_header(const struct probe_sender *sender, bool bare,
                                        enum probe_kind kind, uint64_t sequence);

/* Sends `size` bytes of `packet`, which starts with a header and is already in wire byte order. */
[[nodiscard]] bool sender_send(const struct probe_sender *sender, const void *packet, size_t size);

/* Waits for a packet of this flow until the CLOCK_MONOTONIC time `deadline`, and records how late
 * each wake-up is. */
const struct probe_arrival *sender_receive(struct probe_sender *sender, uint64_t deadline);

/* The load since sender_open(). The caller must free its `lateness_s`. */
struct probe_load sender_take_load(struct probe_sender *sender);

struct probe_target probe_target_from_endpoint(const struct probe_endpoint *endpoint);
uint64_t seconds_to_ns(double seconds); /* 0 for a negative time */
