/* The user-space emulator, under a simulated clock. */
#include "../../netem/emulator.h"
#include "e2c/base/yaml.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#define MS UINT64_C(1000000)

enum {
    PREFIX = sizeof(struct virtio_net_hdr),
    FRAME = 1514,
    NUMBER_AT = PREFIX + 60,
    MAX = 100000
};

struct wire {
    struct emulator *emulator;
    uint64_t now;
    size_t count;
    struct {
        uint32_t number;
        uint64_t time;
    } out[MAX];
};

static void record_frame(const void *frame, size_t, void *context)
{
    struct wire *wire = context;
    cr_assert_lt(wire->count, MAX);
    memcpy(&wire->out[wire->count].number, (const char *)frame + NUMBER_AT, sizeof(uint32_t));
    wire->out[wire->count++].time = wire->now;
}

/* The links to 10.0.0.2 and 10.0.0.3. `fields` are those of a shape, in YAML. */
static struct links create_links(const char *fields)
{
    autoerror struct error err = {0};
    autofree char *yaml = xasprintf("{%s}", fields);
    autovalue struct value *shape = value_from_yaml(yaml, strlen(yaml), &err);
    cr_assert_not_null(shape, "%s", err.message);
    autobuffer struct buffer addresses = {0};
    address_range_encode(&addresses, &(struct address_range){1, 2, ip_address_parse("10.0.0.2")});
    struct node_range peers = {.first = 1, .last = 2};
    struct link_update rule = {.peers = &peers, .peers_count = 1, .shape = shape};
    return links_expand(&(struct node_network){.peers = &peers,
                                               .peers_count = 1,
                                               .addresses = {addresses.data, addresses.length},
                                               .rules = &rule,
                                               .rules_count = 1});
}

static void set_shape(struct wire *wire, const char *shape)
{
    autolinks struct links links = create_links(shape);
    for (size_t i = 0; i < links.count; i++)
        emulator_set_link(wire->emulator, i, &links.items[i]);
}

static struct wire *wire_create(const char *shape)
{
    struct wire *wire = xcalloc(1, sizeof *wire);
    autolinks struct links links = create_links(shape);
    wire->emulator = emulator_create(&links, FRAME, 1, record_frame, wire);
    return wire;
}

static void wire_destroy(struct wire *wire)
{
    emulator_destroy(wire->emulator);
    free(wire);
}
DEFINE_SCOPED(wire, wire_destroy)

static void advance_clock(struct wire *wire, uint64_t until)
{
    for (uint64_t due; (due = emulator_get_next_due_time(wire->emulator)) <= until;) {
        wire->now = due;
        emulator_run(wire->emulator, due);
    }
    wire->now = until;
}

/* Sends full-size packets to 10.0.0.2, or alternately to it and 10.0.0.3. */
static void send_packets(struct wire *wire, uint32_t count, uint64_t gap, unsigned peers)
{
    uint8_t frame[PREFIX + FRAME] = {[PREFIX + 12] = 0x08, [PREFIX + 30] = 10};
    for (uint32_t i = 0; i < count; i++) {
        frame[PREFIX + 33] = (uint8_t)(2 + i % peers);
        memcpy(frame + NUMBER_AT, &i, sizeof i);
        cr_assert(emulator_accept(wire->emulator, frame, sizeof frame, wire->now));
        advance_clock(wire, wire->now + gap);
    }
}

static void drain_queue(struct wire *wire)
{
    advance_clock(wire, wire->now + 100000 * MS);
}

static double measure_rate(const struct wire *wire)
{
    return (double)(wire->count - 1) * FRAME * 8e9 /
           (double)(wire->out[wire->count - 1].time - wire->out[0].time);
}

Test(emulator, adds_the_delay_and_no_more_below_the_rate)
{
    scoped(wire) struct wire *wire = wire_create("delay_us: 20000, rate_bps: 100000000");
    send_packets(wire, 100, MS, 1);
    drain_queue(wire);
    cr_assert_eq(wire->count, 100);
    for (size_t i = 0; i < wire->count; i++)
        cr_expect_eq(wire->out[i].time, (20 + i) * MS);
}

Test(emulator, keeps_100_gbit_exact)
{
    scoped(wire) struct wire *wire = wire_create("rate_bps: 100000000000");
    send_packets(wire, 20000, 60, 1);
    drain_queue(wire);
    cr_expect_eq(wire->count, 20000);
    cr_expect_float_eq(measure_rate(wire), 100e9, 1e6);
}

Test(emulator, shares_a_rate_only_on_request)
{
    scoped(wire) struct wire *separate = wire_create("rate_bps: 1000000");
    scoped(wire) struct wire *shared = wire_create("rate_bps: 1000000, rate_group: 1");
    send_packets(separate, 2000, MS, 2);
    send_packets(shared, 2000, MS, 2);
    cr_expect_float_eq(measure_rate(separate), 2e6, 2e4);
    cr_expect_float_eq(measure_rate(shared), 1e6, 1e4);
}

Test(emulator, bounds_the_queue_apart_from_the_delay)
{
    scoped(wire) struct wire *wire =
        wire_create("delay_us: 1000000, rate_bps: 1000000, queue_packets: 7");
    send_packets(wire, 50, 0, 1);
    drain_queue(wire);
    cr_expect_eq(wire->count, 1 + 7);
    cr_expect_eq(emulator_get_link_state(wire->emulator, 0).dropped, 42);
}

Test(emulator, drops_the_specified_fraction)
{
    scoped(wire) struct wire *wire = wire_create("loss_percent: 10");
    send_packets(wire, 50000, 1000, 1);
    cr_expect_float_eq((double)wire->count, 45000, 4 * sqrt(50000 * 0.09));
}

Test(emulator, jitters_in_order)
{
    scoped(wire) struct wire *wire = wire_create("delay_us: 50000, jitter_us: 10000");
    send_packets(wire, 1000, MS, 1);
    drain_queue(wire);
    for (size_t i = 0; i < 1000; i++) {
        cr_assert_eq(wire->out[i].number, i);
        cr_assert(wire->out[i].time >= (i + 40) * MS && wire->out[i].time <= (i + 60) * MS);
    }
}

Test(emulator, keeps_queued_packets_through_a_change)
{
    scoped(wire) struct wire *wire = wire_create("delay_us: 10000, rate_bps: 100000");
    send_packets(wire, 10, 0, 1);
    advance_clock(wire, 20 * MS);
    set_shape(wire, "loss_percent: 100");
    send_packets(wire, 10, 0, 1);
    drain_queue(wire);
    cr_expect_eq(wire->count, 10);
}

Test(emulator, ignores_truncated_and_foreign_packets)
{
    scoped(wire) struct wire *wire = wire_create("delay_us: 1, corrupt_percent: 100");
    for (size_t length = 1; length < 80; length++) {
        autofree uint8_t *frame = memset(xmalloc(length), 0xff, length);
        cr_expect(emulator_accept(wire->emulator, frame, length, 0));
    }
    drain_queue(wire);
    cr_expect_eq(wire->count, 0);
}
