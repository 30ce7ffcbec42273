/* The emulator's packet path: from the taps, through the emulator, and out of the real device.
 *
 * The taps are the two ends of one veth pair. The kernel segments packets redirected into the split
 * end; the whole end keeps TCP's large packets, which is faster. */
#pragma once

#include "device.h"
#include "filters.h"
#include "link_state.h"

#include <poll.h>

/* Packets sent by the relay have this mark, which exempts them from the filters. */
enum { RELAY_MARK = 0x0e2c0e2c };

struct relay_setup {
    struct device device;
    int taps[TAP_COUNT];
    size_t ring_bytes; /* for each tap */
};

/* The relay's unintended effects on traffic. */
struct relay_health {
    int pid;
    uint64_t packets;
    uint64_t lost; /* dropped because the relay fell behind or could not send */
    uint64_t late; /* approximate count of packets sent over 1 ms late */
    uint64_t worst_lateness_us;
    uint64_t lost_before_reset;
};

struct relay;

/* Returns true if this process can get the socket buffer size that unsegmented packets need. */
bool relay_supports_large_packets(void);

/* The relay is never freed. */
[[nodiscard]] struct relay *relay_create(const struct relay_setup *setup, const struct links *links,
                                         struct error *err);
void relay_set_link(struct relay *relay, size_t index, const struct link *link);

/* Relays packets until `fd` is readable. */
void relay_run_until_readable(struct relay *relay, int fd);

/* Resets each link's `lateness`, and sets `lost_before_reset`. */
void relay_reset_statistics(struct relay *relay);

struct relay_health relay_get_health(struct relay *relay);
struct link_state relay_get_link_state(const struct relay *relay, size_t index);
