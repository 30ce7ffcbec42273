/* The u32 filters that classify packets by peer, for both back ends.
 *
 * For each of IPv4 and IPv6, the root table exempts unshaped probes, broadcast transfers and
 * neighbour discovery, and sends locally originated packets to a table of peers, hashed on one byte
 * of the address. A peer's filter selects its HTB class, or a table that redirects to one of the
 * emulator's taps. */
#pragma once

#include "e2c/netem/shaping.h"
#include "tc.h"

enum {
    ROOT_MAJOR = 0xe2c,
    FILTER_PRIORITY = 0xe2c,              /* IPv4; IPv6 has the next one */
    RELAY_PRIORITY = FILTER_PRIORITY - 1, /* exempts the emulator's own packets */
};

enum tap { TAP_WHOLE, TAP_SPLIT, TAP_COUNT };

struct filter_set {
    const struct links *links;
    const struct ip_address *sources;
    size_t source_count;
    const struct exempt_connection *logins;
    size_t login_count;
    int taps[TAP_COUNT]; /* the devices to redirect to; all 0 under HTB */
};

#define EGRESS_HOOK TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_EGRESS)
#define ROOT_HANDLE TC_HANDLE(ROOT_MAJOR, 0)
#define LINK_CLASS(index) TC_HANDLE(ROOT_MAJOR, (index) + 1)

/* `parent` is ROOT_HANDLE or EGRESS_HOOK. */
[[nodiscard]] int filters_add(const struct tc *tc, uint32_t parent, const struct filter_set *set,
                              struct error *err);

/* Sets `reached[i]` for each link i whose addresses are all classified correctly. Sets `*digest` to
 * a hash of the other filters that affect the shaping, for comparison with its initial value. */
[[nodiscard]] int filters_read(const struct tc *tc, uint32_t parent, const struct links *links,
                               bool *reached, uint64_t *digest, struct error *err);

bool is_local_address(const struct filter_set *set, const struct ip_address *address);

/* Returns true if `login` connects this node and `peer`. */
bool login_connects_peer(const struct exempt_connection *login, const struct filter_set *set,
                         const struct ip_address *peer);

/* Updates the non-cryptographic hash `*digest`, which is used to detect changes. */
void digest_bytes(uint64_t *digest, const void *bytes, size_t length);
