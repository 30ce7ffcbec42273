#include "emulator.h"

#include "e2c/base/seed.h"

#include <linux/if_ether.h>
#include <math.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/param.h>

enum {
    MAX_HELD_BYTES = 1 << 30,
    RUN_BATCH = 256, /* so that sending a backlog does not delay new packets */
    PREFIX = sizeof(struct virtio_net_hdr),
};

struct packet {
    struct packet *next;
    struct emulated_link *lane;
    size_t length;
    size_t wire_bytes;
    uint64_t arrival;
    uint8_t frame[];
};

struct bottleneck {
    struct packet *head, *tail;
    size_t packets, bytes;
    uint64_t free_at;
    double carry; /* the fraction of a nanosecond that `free_at` omits */
};

struct emulated_link {
    struct link link;
    struct bottleneck bottleneck; /* shared by all links whose leader this is */
    uint64_t last_due;
    uint64_t sent, dropped, queued;
    struct lateness lateness;
};

/* Fires when a packet's delay ends, or when a link's bottleneck becomes free. */
struct timer {
    uint64_t due;
    uint64_t order;
    struct packet *packet;
    struct emulated_link *lane;
};

struct peer_route {
    struct ip_address address;
    struct emulated_link *lane;
};

struct emulator {
    unsigned full_frame;
    uint64_t random;
    emulator_output *output;
    void *context;
    struct emulated_link *lanes;
    size_t lane_count;
    struct peer_route *routes; /* sorted */
    size_t route_count;
    struct timer *timers; /* a heap */
    size_t timer_count, timer_capacity;
    uint64_t timer_sequence;
    size_t queued_bytes;
    uint64_t now; /* as given to emulator_run() */
};

static bool draw_probability(struct emulator *emulator, double percent)
{
    return percent > 0 && seed_next_uniform(&emulator->random) * 100 < percent;
}

static bool is_before(const struct timer *a, const struct timer *b)
{
    return a->due != b->due ? a->due < b->due : a->order < b->order;
}

static void push_timer(struct emulator *emulator, struct timer timer)
{
    if (emulator->timer_count == emulator->timer_capacity) {
        emulator->timer_capacity = MAX(64, 2 * emulator->timer_capacity);
        emulator->timers = xrealloc(emulator->timers, emulator->timer_capacity * sizeof timer);
    }
    timer.order = emulator->timer_sequence++;
    size_t index = emulator->timer_count++;
    for (; index && is_before(&timer, &emulator->timers[(index - 1) / 2]); index = (index - 1) / 2)
        emulator->timers[index] = emulator->timers[(index - 1) / 2];
    emulator->timers[index] = timer;
}

static struct timer pop_timer(struct emulator *emulator)
{
    struct timer *heap = emulator->timers;
    struct timer first = heap[0];
    struct timer last = heap[--emulator->timer_count];
    size_t index = 0;
    for (size_t child = 1; child < emulator->timer_count; index = child, child = 2 * index + 1) {
        child += child + 1 < emulator->timer_count && is_before(&heap[child + 1], &heap[child]);
        if (!is_before(&heap[child], &last))
            break;
        heap[index] = heap[child];
    }
    heap[index] = last;
    return first;
}

void emulator_destroy(struct emulator *emulator)
{
    if (!emulator)
        return;
    for (size_t i = 0; i < emulator->timer_count; i++)
        free(emulator->timers[i].packet);
    for (size_t i = 0; i < emulator->lane_count; i++) {
        for (struct packet *next, *at = emulator->lanes[i].bottleneck.head; at; at = next) {
            next = at->next;
            free(at);
        }
    }
    free(emulator->timers);
    free(emulator->routes);
    free(emulator->lanes);
    free(emulator);
}

static int compare_routes(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct ip_address));
}

static void create_lanes(struct emulator *emulator, const struct links *links)
{
    emulator->lane_count = links->count;
    emulator->lanes = xcalloc(links->count + 1, sizeof *emulator->lanes);
    for (size_t i = 0; i < links->count; i++)
        emulator->lanes[i].link = links->items[i];
    emulator->routes = xcalloc(2 * links->count + 1, sizeof *emulator->routes);
    for (size_t i = 0; i < 2 * links->count; i++) {
        const struct ip_address *address = &links->items[i / 2].addresses[i % 2];
        if (address->family)
            emulator->routes[emulator->route_count++] =
                (struct peer_route){*address, &emulator->lanes[i / 2]};
    }
    qsort(emulator->routes, emulator->route_count, sizeof(struct peer_route), compare_routes);
}

struct emulator *emulator_create(const struct links *links, unsigned full_frame, uint64_t seed,
                                 emulator_output *output, void *context)
{
    struct emulator *emulator = xmalloc(sizeof *emulator);
    *emulator = (struct emulator){full_frame, seed, output, context};
    create_lanes(emulator, links);
    return emulator;
}

void emulator_set_link(struct emulator *emulator, size_t index, const struct link *link)
{
    if (index < emulator->lane_count)
        emulator->lanes[index].link = *link;
}

static struct emulated_link *find_lane(const struct emulator *emulator, const uint8_t *packet,
                                       size_t length)
{
    if (length < ETH_HLEN)
        return nullptr;
    bool is_ipv6 = (packet[12] << 8 | packet[13]) == ETH_P_IPV6;
    size_t index = ETH_HLEN + (is_ipv6 ? 24 : 16);
    struct ip_address address = {.family = is_ipv6 ? AF_INET6 : AF_INET};
    if (length < index + ip_address_get_size(&address))
        return nullptr;
    memcpy(address.bytes, packet + index, ip_address_get_size(&address));
    const struct peer_route *route =
        bsearch(&address, emulator->routes, emulator->route_count, sizeof *route, compare_routes);
    return route ? route->lane : nullptr;
}

/* An offloaded TCP packet repeats its headers in every segment. */
static size_t get_wire_bytes(const uint8_t *frame, size_t length)
{
    struct virtio_net_hdr offload;
    memcpy(&offload, frame, sizeof offload);
    size_t bytes = length - PREFIX, data_offset_at = offload.csum_start + 12U;
    if (offload.gso_type == VIRTIO_NET_HDR_GSO_NONE || !offload.gso_size || data_offset_at >= bytes)
        return bytes;
    size_t headers = offload.csum_start + 4U * (frame[PREFIX + data_offset_at] >> 4);
    return bytes > headers ? bytes + (bytes - headers - 1) / offload.gso_size * headers : bytes;
}

/* If the device computed the checksum, it would cover the flipped bit and hide the corruption. */
static void finish_checksum(struct packet *packet)
{
    struct virtio_net_hdr offload;
    memcpy(&offload, packet->frame, sizeof offload);
    uint8_t *bytes = packet->frame + PREFIX;
    size_t length = packet->length - PREFIX, at = (size_t)offload.csum_start + offload.csum_offset;
    if ((offload.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM) && at + 2 <= length) {
        uint64_t sum = 0;
        for (size_t i = offload.csum_start; i < length; i++)
            sum += (i - offload.csum_start) % 2 ? bytes[i] : (uint64_t)bytes[i] << 8;
        while (sum >> 16)
            sum = (sum & 0xffff) + (sum >> 16);
        sum = sum == 0xffff ? sum : ~sum;
        bytes[at] = (uint8_t)(sum >> 8);
        bytes[at + 1] = (uint8_t)sum;
    }
    packet->frame[offsetof(struct virtio_net_hdr, flags)] = 0;
}

static void corrupt_packet(struct emulator *emulator, struct packet *packet)
{
    size_t first = PREFIX + ETH_HLEN;
    size_t bit =
        (size_t)(seed_next_uniform(&emulator->random) * 8 * (double)(packet->length - first));
    finish_checksum(packet);
    packet->frame[first + bit / 8] ^= 1U << (bit % 8);
}

static uint64_t compute_due_time(struct emulator *emulator, struct emulated_link *lane,
                                 uint64_t arrival)
{
    const struct shape *shape = &lane->link.shape;
    if (draw_probability(emulator, shape->reorder_percent))
        return arrival;

    double delay_us = (double)link_get_delay_us(&lane->link);
    if (shape->jitter_us)
        delay_us = fmax(0, delay_us + (2 * seed_next_uniform(&emulator->random) - 1) *
                                          (double)shape->jitter_us);
    uint64_t due = arrival + (uint64_t)(delay_us * 1000);
    if (shape->jitter_us && shape->reorder_percent <= 0)
        due = lane->last_due = MAX(due, lane->last_due);
    return due;
}

static bool delay_packet(struct emulator *emulator, struct emulated_link *lane, const void *frame,
                         size_t length, uint64_t arrival)
{
    if (emulator->queued_bytes + length > MAX_HELD_BYTES)
        return false;
    struct packet *packet = xmalloc(sizeof *packet + length);
    *packet = (struct packet){nullptr, lane, length, get_wire_bytes(frame, length), arrival};
    memcpy(packet->frame, frame, length);
    emulator->queued_bytes += length;
    lane->queued++;
    if (draw_probability(emulator, lane->link.shape.corrupt_percent))
        corrupt_packet(emulator, packet);
    push_timer(emulator,
               (struct timer){compute_due_time(emulator, lane, arrival), .packet = packet});
    return true;
}

bool emulator_accept(struct emulator *emulator, const void *frame, size_t length, uint64_t arrival)
{
    struct emulated_link *lane =
        length > PREFIX ? find_lane(emulator, (const uint8_t *)frame + PREFIX, length - PREFIX)
                        : nullptr;
    if (!lane)
        return true;
    if (draw_probability(emulator, lane->link.shape.loss_percent)) {
        lane->dropped++;
        return true;
    }
    if (draw_probability(emulator, lane->link.shape.duplicate_percent) &&
        !delay_packet(emulator, lane, frame, length, arrival))
        return false;
    return delay_packet(emulator, lane, frame, length, arrival);
}

static void free_packet(struct emulator *emulator, struct packet *packet)
{
    emulator->queued_bytes -= packet->length;
    packet->lane->queued--;
    free(packet);
}

/* As under HTB, a packet leaves as soon as the link is free, and then keeps it busy. */
static void transmit_packet(struct emulator *emulator, struct emulated_link *leader,
                            struct packet *packet, uint64_t time)
{
    struct bottleneck *bottleneck = &leader->bottleneck;
    double rate = (double)leader->link.shape.rate_bps;
    double busy = rate > 0 ? (double)packet->wire_bytes * 8e9 / rate + bottleneck->carry : 0;
    bottleneck->free_at = busy > 0 ? time + (uint64_t)busy : 0;
    bottleneck->carry = busy - floor(busy);
    emulator->output(packet->frame, packet->length, emulator->context);
    packet->lane->sent++;
    lateness_add_packet(&packet->lane->lateness, &packet->lane->link.shape, packet->arrival, time,
                        emulator->now);
    free_packet(emulator, packet);
}

static bool has_capacity(const struct emulator *emulator, const struct bottleneck *bottleneck,
                         const struct packet *packet)
{
    const struct link *link = &packet->lane->link;
    if (link->needs & NEEDS_COUNTED_QUEUE)
        return bottleneck->packets < link_get_queue_packets(link, emulator->full_frame);
    return bottleneck->bytes + packet->wire_bytes <=
           link_get_queue_bytes(link, emulator->full_frame);
}

static void end_delay(struct emulator *emulator, struct packet *packet, uint64_t time)
{
    struct emulated_link *leader = &emulator->lanes[packet->lane->link.leader];
    struct bottleneck *bottleneck = &leader->bottleneck;
    if (!bottleneck->head && bottleneck->free_at <= time) {
        transmit_packet(emulator, leader, packet, time);
        return;
    }
    if (!has_capacity(emulator, bottleneck, packet)) {
        packet->lane->dropped++;
        free_packet(emulator, packet);
        return;
    }
    if (!bottleneck->head)
        push_timer(emulator, (struct timer){bottleneck->free_at, .lane = leader});
    *(bottleneck->head ? &bottleneck->tail->next : &bottleneck->head) = packet;
    bottleneck->tail = packet;
    bottleneck->packets++;
    bottleneck->bytes += packet->wire_bytes;
}

static void serve_queue(struct emulator *emulator, struct emulated_link *leader, uint64_t time)
{
    struct bottleneck *bottleneck = &leader->bottleneck;
    struct packet *packet = bottleneck->head;
    bottleneck->head = packet->next;
    bottleneck->packets--;
    bottleneck->bytes -= packet->wire_bytes;
    transmit_packet(emulator, leader, packet, time);
    if (bottleneck->head)
        push_timer(emulator, (struct timer){MAX(bottleneck->free_at, time), .lane = leader});
}

/* Each timer is processed at its due time, not at `now`, so running late loses neither packets nor
 * rate. */
void emulator_run(struct emulator *emulator, uint64_t now)
{
    emulator->now = now;
    for (int i = 0; i < RUN_BATCH && emulator->timer_count && emulator->timers[0].due <= now; i++) {
        struct timer timer = pop_timer(emulator);
        if (timer.packet) /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): no two timers share one */
            end_delay(emulator, timer.packet, timer.due);
        else
            serve_queue(emulator, timer.lane, timer.due);
    }
}

uint64_t emulator_get_next_due_time(const struct emulator *emulator)
{
    return emulator->timer_count ? emulator->timers[0].due : EMULATOR_IDLE;
}

void emulator_reset_lateness(struct emulator *emulator)
{
    for (size_t i = 0; i < emulator->lane_count; i++)
        emulator->lanes[i].lateness = (struct lateness){0};
}

struct link_state emulator_get_link_state(const struct emulator *emulator, size_t index)
{
    if (index >= emulator->lane_count)
        return (struct link_state){0};
    const struct emulated_link *lane = &emulator->lanes[index];
    struct link_state state = {true,          true,         lane->link.shape, lane->sent,
                               lane->dropped, lane->queued, lane->lateness};
    state.shape.delay_us = link_get_delay_us(&lane->link);
    state.shape.compensate = false;
    return state;
}
