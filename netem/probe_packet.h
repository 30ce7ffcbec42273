/* The UDP probe packet format. All nodes run the same build, but possibly on different
 * architectures, so numbers are little-endian 64-bit words. */
#pragma once

#include "e2c/netem/probe.h"

#include <sys/socket.h>

/* A packet starts with one of these labels. The filters exempt bare packets from shaping, which
 * gives the baseline and an unshaped return path. */
#define PROBE_BARE "e2c-bare"
#define PROBE_SHAPED "e2c-link"

/* u32 stops classifying at a key beyond the packet's end. The filters therefore check the label
 * only in packets with this unusual TTL, or short datagrams would pass unshaped. */
constexpr uint8_t PROBE_HOP_LIMIT = 226;

enum { PROBE_LABEL_SIZE = 8, PROBE_MARKS = 32, PROBE_MAX_COUNTED = 1 << 20 };

enum probe_kind {
    PROBE_PING,       /* the reply is unshaped */
    PROBE_ROUND_TRIP, /* the reply is shaped */
    PROBE_ECHO,
    PROBE_DATA,          /* counted */
    PROBE_REQUEST_TALLY, /* the reply is a probe_tally; the request has the same size */
    PROBE_TALLY,
};

struct probe_header {
    char label[PROBE_LABEL_SIZE];
    uint64_t token; /* the listener ignores packets with another token */
    uint64_t kind;
    uint64_t flow;
    uint64_t sequence;
    uint64_t times[2];
};

/* Indexes into `times`. */
enum {
    ECHO_HELD_NS = 0,      /* the listener's processing time */
    DATA_SLICE_NS = 0,     /* interval at which to record the bytes received */
    DATA_EARLY_BEFORE = 1, /* in the listener's clock */
    TALLY_CLOCK = 0,       /* arrival time of the request */
};

/* The receive counters of one flow. */
struct probe_tally {
    struct probe_header header;
    uint64_t distinct, duplicates, out_of_order, early;
    uint64_t next;     /* one past the highest sequence number */
    uint64_t packets;  /* including duplicates */
    uint64_t overflow; /* packets that the listener dropped, over all flows */
    uint64_t mark_count;
    struct probe_mark {
        uint64_t time, packets;
    } marks[PROBE_MARKS];
};

/* Converts a header or a tally between host and wire byte order, in place. */
void probe_swap_byte_order(void *packet, size_t size);

struct probe_arrival {
    struct probe_tally packet; /* only the first `length` bytes are valid */
    size_t length;
    uint64_t time; /* kernel timestamp, in CLOCK_REALTIME */
    struct sockaddr_storage from;
    socklen_t from_size;
};

/* The kernel may deliver several packets as one (GRO); this splits them. */
struct probe_socket {
    int fd;
    struct probe_arrival arrival; /* the packet that was received last */
    size_t offset, length, segment;
    uint8_t bytes[65536];
};

[[nodiscard]] struct probe_socket *probe_socket_create(int family, struct error *err);
void probe_socket_destroy(struct probe_socket *socket);
DEFINE_SCOPED(probe_socket, probe_socket_destroy)

socklen_t probe_socket_address(const struct ip_address *address, uint16_t port,
                               struct sockaddr_storage *out);

/* Returns the next packet that has `token` (borrowed), or NULL if none is pending. */
const struct probe_arrival *probe_receive(struct probe_socket *socket, uint64_t token);
