#include "relay.h"

#include "e2c/netem/timing.h"
#include "emulator.h"

#include <errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <malloc.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/random.h>
#include <unistd.h>

enum {
    SOCKET_BUFFER = 32 << 20,
    WHOLE_PACKETS_BUFFER = 8 << 20,
    MAX_FRAME_BYTES = 1 << 20,
    SLOT_OVERHEAD = 128,
    RING_BLOCK = 128 << 10,
    READ_BATCH = 128,
    /* Waking from a long sleep is slow, so the last interval is a busy wait. */
    SPIN_NS = 100000,
    LONG_SLEEP_NS = 1500000,
    LAST_SLEEP_NS = 5000000,
    /* Packets that arrive closer together than this are handled in batches. */
    BATCH_SLEEP_NS = 100000,

    MALLOC_TRIM_BYTES = 32 << 20,
};

/* A packet ring, whose size no system limit bounds. A packet too large for a slot is also queued on
 * the socket. */
struct ring {
    int fd;
    uint8_t *slots;
    size_t slot_size, slot_count, next;
    uint64_t last_empty_time;
};

struct relay {
    struct ring rings[TAP_COUNT];
    size_t ring_count;
    int out;
    int ifindex;
    uint8_t *large_frame;
    struct emulator *emulator;
    struct relay_health health;
};

bool relay_supports_large_packets(void)
{
    autoclose int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return socket_grow_receive_buffer(fd, SOCKET_BUFFER) >= WHOLE_PACKETS_BUFFER;
}

static int set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value);
}

[[nodiscard]] static int open_packet_socket(struct error *err)
{
    autoclose int fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
    if (fd < 0 || set_option(fd, SOL_PACKET, PACKET_VNET_HDR, 1) < 0)
        return error_errno(err, "cannot open a packet socket");
    return steal_fd(&fd);
}

[[nodiscard]] static int open_ring(struct ring *ring, int ifindex, const struct relay_setup *setup,
                                   struct error *err)
{
    if ((ring->fd = open_packet_socket(err)) < 0)
        return -1;
    for (ring->slot_size = 2048; ring->slot_size < setup->device.frame + SLOT_OVERHEAD;)
        ring->slot_size *= 2;
    size_t blocks = MAX(setup->ring_bytes / RING_BLOCK, 1);
    ring->slot_count = blocks * RING_BLOCK / ring->slot_size;
    struct tpacket_req layout = {RING_BLOCK, (unsigned)blocks, (unsigned)ring->slot_size,
                                 (unsigned)ring->slot_count};
    struct sockaddr_ll tap = {AF_PACKET, htons(ETH_P_ALL), ifindex};

    socket_grow_receive_buffer(ring->fd, SOCKET_BUFFER);
    /* Only an optimization: the packet's type is checked too. */
    set_option(ring->fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, 1);
    if (set_option(ring->fd, SOL_PACKET, PACKET_VERSION, TPACKET_V2) < 0 ||
        set_option(ring->fd, SOL_PACKET, PACKET_COPY_THRESH, 1) < 0 ||
        setsockopt(ring->fd, SOL_PACKET, PACKET_RX_RING, &layout, sizeof layout) < 0)
        return error_errno(err, "cannot set up a packet ring");
    ring->slots =
        mmap(nullptr, blocks * RING_BLOCK, PROT_READ | PROT_WRITE, MAP_SHARED, ring->fd, 0);
    if (ring->slots == MAP_FAILED || bind(ring->fd, (struct sockaddr *)&tap, sizeof tap) < 0)
        return error_errno(err, "cannot attach a packet ring");
    return 0;
}

static void send_frame(const void *frame, size_t length, void *context)
{
    struct relay *relay = context;
    const struct ethhdr *ethernet = (const void *)((const struct virtio_net_hdr *)frame + 1);
    struct sockaddr_ll device = {AF_PACKET, ethernet->h_proto, relay->ifindex};
    relay->health.packets++;
    /* A device that is down loses packets without the emulator too. */
    if (sendto(relay->out, frame, length, 0, (struct sockaddr *)&device, sizeof device) < 0 &&
        errno != ENETDOWN)
        relay->health.lost++;
}

[[nodiscard]] static int open_sockets(struct relay *relay, const struct relay_setup *setup,
                                      const struct links *links, struct error *err)
{
    static const struct timeval timeout = {.tv_usec = 100000};
    bool used[TAP_COUNT] = {0};
    for (size_t i = 0; i < links->count; i++)
        used[links->items[i].needs & NEEDS_SPLIT ? TAP_SPLIT : TAP_WHOLE] = true;
    for (enum tap tap = 0; tap < TAP_COUNT; tap++) {
        int other_end = setup->taps[TAP_COUNT - 1 - tap];
        if (used[tap] && open_ring(&relay->rings[relay->ring_count++], other_end, setup, err) < 0)
            return -1;
    }

    if ((relay->out = open_packet_socket(err)) < 0)
        return -1;
    if (set_option(relay->out, SOL_SOCKET, SO_SNDBUFFORCE, SOCKET_BUFFER) < 0)
        set_option(relay->out, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER);
    if (set_option(relay->out, SOL_SOCKET, SO_MARK, RELAY_MARK) < 0 ||
        setsockopt(relay->out, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) < 0)
        return error_errno(err, "cannot set up the sending socket");
    return 0;
}

struct relay *relay_create(const struct relay_setup *setup, const struct links *links,
                           struct error *err)
{
    autofree struct relay *relay = xcalloc(1, sizeof *relay);
    uint64_t seed;
    if (getrandom(&seed, sizeof seed, GRND_NONBLOCK) < 0)
        seed = clock_get_ns(CLOCK_REALTIME);
    if (open_sockets(relay, setup, links, err) < 0)
        return nullptr;

    relay->ifindex = setup->device.index;
    relay->large_frame = xmalloc(MAX_FRAME_BYTES);
    relay->emulator = emulator_create(links, setup->device.frame, seed, send_frame, relay);
    raise_scheduling_priority();
    mallopt(M_TRIM_THRESHOLD, MALLOC_TRIM_BYTES); /* or each burst would fault its pages in again */
    return STEAL(relay);
}

void relay_set_link(struct relay *relay, size_t index, const struct link *link)
{
    emulator_set_link(relay->emulator, index, link);
}

/* The delay counts from when the kernel stamped the packet, however late it is read. The bounds
 * matter only when the wall clock is set meanwhile. */
static uint64_t get_arrival_time(const struct ring *ring, const struct tpacket2_hdr *slot,
                                 uint64_t wall_offset)
{
    uint64_t stamp = slot->tp_sec * NS_PER_S + slot->tp_nsec - wall_offset;
    uint64_t now = clock_get_ns(CLOCK_MONOTONIC);
    return stamp <= now ? MAX(stamp, ring->last_empty_time) : now;
}

static void process_slot(struct relay *relay, const struct ring *ring,
                         const struct tpacket2_hdr *slot, uint64_t wall_offset)
{
    const size_t prefix = sizeof(struct virtio_net_hdr);
    const struct sockaddr_ll *from =
        (const void *)((const char *)slot + TPACKET_ALIGN(sizeof *slot));
    const uint8_t *frame = (const uint8_t *)slot + slot->tp_mac - prefix;
    size_t length = prefix + slot->tp_len;
    bool is_complete = slot->tp_snaplen == slot->tp_len;

    if (slot->tp_status & TP_STATUS_COPY) {
        frame = relay->large_frame;
        is_complete =
            recv(ring->fd, relay->large_frame, MAX_FRAME_BYTES, MSG_DONTWAIT) == (ssize_t)length;
    }
    if (from->sll_pkttype == PACKET_OUTGOING)
        return;
    if (!is_complete ||
        !emulator_accept(relay->emulator, frame, length, get_arrival_time(ring, slot, wall_offset)))
        relay->health.lost++;
}

/* A pause between reading the two clocks would shift packets by its length. */
static uint64_t measure_wall_clock_offset(void)
{
    for (int attempt = 0;; attempt++) {
        uint64_t before = clock_get_ns(CLOCK_MONOTONIC), wall = clock_get_ns(CLOCK_REALTIME);
        if (clock_get_ns(CLOCK_MONOTONIC) - before < 10000 || attempt == 3)
            return wall - before;
    }
}

/* Returns true if more packets may be pending. */
[[nodiscard]] static bool read_ring(struct relay *relay, struct ring *ring)
{
    uint64_t start = clock_get_ns(CLOCK_MONOTONIC), wall_offset = measure_wall_clock_offset();
    for (int i = 0; i < READ_BATCH; i++) {
        struct tpacket2_hdr *slot = (void *)(ring->slots + ring->next * ring->slot_size);
        if (!(__atomic_load_n(&slot->tp_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER)) {
            ring->last_empty_time = start;
            return false;
        }
        process_slot(relay, ring, slot, wall_offset);
        __atomic_store_n(&slot->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
        ring->next = (ring->next + 1) % ring->slot_count;
    }
    return true;
}

/* Returns when the next packet is due. */
static uint64_t send_due_packets(struct relay *relay)
{
    uint64_t now = clock_get_ns(CLOCK_MONOTONIC), sent_before = relay->health.packets;
    uint64_t first_due = emulator_get_next_due_time(relay->emulator);
    emulator_run(relay->emulator, now);
    if (first_due < now && now - first_due > NS_PER_MS) {
        relay->health.late += relay->health.packets - sent_before;
        relay->health.worst_lateness_us =
            MAX(relay->health.worst_lateness_us, (now - first_due) / 1000);
    }
    return emulator_get_next_due_time(relay->emulator);
}

/* Linux lets poll() overshoot by a thousandth of its timeout, so a long wait is split in two. */
static uint64_t get_sleep_time(uint64_t due, uint64_t *spin_until)
{
    uint64_t now = clock_get_ns(CLOCK_MONOTONIC);
    if (due == EMULATOR_IDLE)
        return 3600 * NS_PER_S;
    if (due <= now || (due == *spin_until && due - now <= SPIN_NS))
        return 0;
    uint64_t left = due - now;
    if (left > 2 * LAST_SLEEP_NS)
        return left - MAX(LAST_SLEEP_NS, left / 100);
    if (left > LONG_SLEEP_NS)
        *spin_until = due;
    return due == *spin_until ? left - SPIN_NS : left;
}

void relay_run_until_readable(struct relay *relay, int fd)
{
    struct pollfd fds[1 + TAP_COUNT] = {{fd, POLLIN}};
    uint64_t spin_until = 0;
    for (size_t i = 0; i < relay->ring_count; i++)
        fds[1 + i] = (struct pollfd){relay->rings[i].fd, POLLIN};

    for (;;) {
        bool is_behind = false;
        for (size_t i = 0; i < relay->ring_count; i++) {
            int error;
            /* A tap that went down leaves an error, which would end every poll at once. */
            if (fds[1 + i].revents & POLLERR)
                getsockopt(fds[1 + i].fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
            is_behind |= read_ring(relay, &relay->rings[i]);
        }
        uint64_t due = send_due_packets(relay);
        /* Tested last, so that a report includes the packets that a stall has just delayed. */
        if (fds[0].revents)
            return;
        uint64_t sleep = is_behind ? 0 : get_sleep_time(due, &spin_until);
        if (sleep && sleep < BATCH_SLEEP_NS && due != spin_until)
            poll_ns(fds, 1, BATCH_SLEEP_NS);
        else
            poll_ns(fds, 1 + relay->ring_count, sleep);
    }
}

struct relay_health relay_get_health(struct relay *relay)
{
    for (size_t i = 0; i < relay->ring_count; i++) {
        struct tpacket_stats since_last = {0};
        getsockopt(relay->rings[i].fd, SOL_PACKET, PACKET_STATISTICS, &since_last,
                   &(socklen_t){sizeof since_last});
        relay->health.lost += since_last.tp_drops;
    }
    relay->health.pid = getpid();
    return relay->health;
}

void relay_reset_statistics(struct relay *relay)
{
    relay->health.lost_before_reset = relay_get_health(relay).lost;
    emulator_reset_lateness(relay->emulator);
}

struct link_state relay_get_link_state(const struct relay *relay, size_t index)
{
    return emulator_get_link_state(relay->emulator, index);
}
