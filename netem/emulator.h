/* The user-space emulator's packet logic, without I/O or a clock. It models netem under HTB: loss,
 * duplication and corruption, then the delay, then a bounded queue for the rate. Times are in
 * nanoseconds. */
#pragma once

#include "link_state.h"

#include <linux/virtio_net.h>

#define EMULATOR_IDLE UINT64_MAX

struct emulator;

/* A frame is a struct virtio_net_hdr followed by an Ethernet packet. */
typedef void emulator_output(const void *frame, size_t length, void *context);

NEVER_NULL struct emulator *emulator_create(const struct links *links, unsigned full_frame,
                                            uint64_t seed, emulator_output *output, void *context);
void emulator_destroy(struct emulator *emulator);
DEFINE_SCOPED(emulator, emulator_destroy)

/* `link` must have the same peer. Packets in flight are kept. */
void emulator_set_link(struct emulator *emulator, size_t index, const struct link *link);

/* Enqueues `frame`. Returns false if it was dropped for lack of memory. A frame for an unknown peer
 * is ignored. */
bool emulator_accept(struct emulator *emulator, const void *frame, size_t length, uint64_t arrival);

/* Sends one batch of the packets that are due at `now`. */
void emulator_run(struct emulator *emulator, uint64_t now);
uint64_t emulator_get_next_due_time(const struct emulator *emulator); /* or EMULATOR_IDLE */

void emulator_reset_lateness(struct emulator *emulator);
struct link_state emulator_get_link_state(const struct emulator *emulator, size_t index);
