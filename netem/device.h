/* Network devices: lookup, offloads, and veth pairs. */
#pragma once

#include "e2c/netem/links.h"
#include "tc.h"

#include <net/if.h>

struct device {
    char name[IFNAMSIZ];
    int index;
    unsigned frame; /* maximum frame size, with the link header */
    bool is_ethernet;
};

[[nodiscard]] int device_find(const char *name, struct device *device, struct error *err);

/* Returns false for loopback and link-local addresses, and if `address` has no family. */
bool ip_address_is_routable(const struct ip_address *address);

/* Returns this node's addresses on all devices, except loopback and link-local ones. */
[[nodiscard]] int list_local_addresses(struct ip_address **addresses, size_t *count,
                                       struct error *err);

/* Returns a map of whether TSO, GSO, GRO and transmit checksums are enabled on device `name`, as
 * far as it reports them. */
NEVER_NULL struct value *device_get_offloads(const char *name);

/* Makes the kernel segment every offloaded packet, and compute SCTP checksums, before device `name`
 * sends it. With `keep_tcp`, plain TCP is not segmented. */
[[nodiscard]] int device_disable_segmentation_offload(const char *name, bool keep_tcp,
                                                      struct error *err);

/* Creates a veth pair. Both ends are up, have no address, and accept packets of any size. */
[[nodiscard]] int veth_create(const struct tc *tc, const char *name, const char *peer,
                              struct error *err);
[[nodiscard]] int veth_delete(const struct tc *tc, const char *name, struct error *err);
