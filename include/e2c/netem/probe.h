/* Measures a link from its source, against a listener at its destination. Probes need no root and
 * return raw measurements, which the controller evaluates. */
#pragma once

#include "e2c/netem/links.h"

struct listener;

/* Listens on the UDP port of `endpoint`, or on any other if that is in use. */
[[nodiscard]] struct listener *listener_create(const struct probe_endpoint *endpoint,
                                               struct error *err);
void listener_destroy(struct listener *listener);
DEFINE_SCOPED(listener, listener_destroy)

uint16_t listener_get_port(const struct listener *listener);
void listener_run_until_readable(struct listener *listener, int fd);

struct probe_target {
    struct ip_address address;
    uint16_t port;
    uint64_t token;
};

/* Both fill the zeroed `measurement`, also when the listener does not answer. */
[[nodiscard]] int probe_delay(const struct delay_probe *probe,
                              struct delay_measurement *measurement, struct error *err);
[[nodiscard]] int probe_stream(const struct stream_probe *probe,
                               struct stream_measurement *measurement, struct error *err);

/* Sets `microseconds[i]` to half of the shortest unshaped round trip to `targets[i]`, or to
 * UINT64_MAX if it does not reply. */
[[nodiscard]] int probe_physical_delays(const struct probe_target *targets, size_t count,
                                        uint64_t *microseconds, struct error *err);

/* The minimum size of a probe packet on the wire. */
enum { PROBE_MIN_PACKET_BYTES = 14 + 40 + 8 + 56 };
