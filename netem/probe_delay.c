#include "e2c/netem/timing.h"
#include "probe_sender.h"

#include <math.h>
#include <sys/param.h>

enum { MAX_PINGS = 10000, PHYSICAL_PINGS = 9, WARM_UP_TRIES = 12 };
#define WARM_UP_WAIT_NS (250 * NS_PER_MS)

enum ping_route { ROUTE_BARE, ROUTE_SHAPED, ROUTE_BOTH };

struct ping {
    enum ping_route route;
    uint64_t sent_at;
    double seconds; /* 0 until the reply arrives */
};

struct ping_series {
    struct probe_sender *sender;
    struct ping *items;
    size_t count, answered;
};

static void send_ping(struct ping_series *pings, enum ping_route route)
{
    struct probe_header header =
        sender_build_header(pings->sender, route == ROUTE_BARE,
                            route == ROUTE_BOTH ? PROBE_ROUND_TRIP : PROBE_PING, pings->count);
    probe_swap_byte_order(&header, sizeof header);
    *APPEND(pings->items, pings->count) = (struct ping){route, clock_get_ns(CLOCK_REALTIME)};
    (void)sender_send(pings->sender, &header, sizeof header);
}

/* Receives replies until the time `deadline`, or until there are `target_count`. */
static void collect_replies(struct ping_series *pings, uint64_t deadline, size_t target_count)
{
    const struct probe_arrival *arrival;
    while (pings->answered < target_count && (arrival = sender_receive(pings->sender, deadline))) {
        const struct probe_header *echo = &arrival->packet.header;
        if (echo->kind != PROBE_ECHO || echo->sequence >= pings->count ||
            pings->items[echo->sequence].seconds > 0)
            continue;
        struct ping *ping = &pings->items[echo->sequence];
        int64_t round_trip_ns =
            (int64_t)(arrival->time - ping->sent_at - echo->times[ECHO_HELD_NS]);
        ping->seconds = (double)MAX(round_trip_ns, 1) / 1e9;
        pings->answered++;
    }
}

/* Fills the neighbour caches. Returns the round trip in nanoseconds, or 0 without a reply. */
static uint64_t warm_up(struct probe_sender *sender)
{
    struct ping_series pings = {sender};
    uint64_t start = clock_get_ns(CLOCK_MONOTONIC);
    for (int attempt = 0; attempt < WARM_UP_TRIES && !pings.answered; attempt++) {
        send_ping(&pings, ROUTE_BARE);
        collect_replies(&pings, clock_get_ns(CLOCK_MONOTONIC) + WARM_UP_WAIT_NS, 1);
    }
    free(pings.items);
    sender->flow++;
    return pings.answered ? clock_get_ns(CLOCK_MONOTONIC) - start : 0;
}

static void send_paced_pings(struct ping_series *pings, const struct delay_probe *probe,
                             uint64_t path_ns)
{
    size_t count = MIN(probe->ping_count, (size_t)MAX_PINGS);
    size_t round_trips = MIN(probe->round_trip_count, (size_t)MAX_PINGS);
    uint64_t half_interval = seconds_to_ns(probe->interval_s) / 2;

    /* Both kinds follow a pause, since an idle processor takes longer over a packet. */
    for (size_t i = 0; i < count + round_trips; i++) {
        send_ping(pings, ROUTE_BARE);
        collect_replies(pings, clock_get_ns(CLOCK_MONOTONIC) + half_interval, SIZE_MAX);
        send_ping(pings, i < count ? ROUTE_SHAPED : ROUTE_BOTH);
        collect_replies(pings, clock_get_ns(CLOCK_MONOTONIC) + half_interval, SIZE_MAX);
    }
    collect_replies(pings,
                    clock_get_ns(CLOCK_MONOTONIC) + seconds_to_ns(probe->timeout_s) + path_ns,
                    pings->count);
}

/* Returns the round-trip times of the answered pings of `route`, owned by `measurement`. */
static const double *list_times(const struct ping_series *pings, enum ping_route route,
                                struct delay_measurement *measurement, size_t *count)
{
    double *times = nullptr;
    for (size_t i = 0; i < pings->count; i++) {
        if (pings->items[i].route == route && pings->items[i].seconds > 0)
            *APPEND(times, *count) = pings->items[i].seconds;
    }
    return MESSAGE_OWN(measurement, times);
}

int probe_delay(const struct delay_probe *probe, struct delay_measurement *measurement,
                struct error *err)
{
    autosender struct probe_sender sender;
    if (sender_open(&sender, probe_target_from_endpoint(&probe->listener), err) < 0)
        return -1;
    struct ping_series pings = {&sender};
    uint64_t path_ns = warm_up(&sender);
    if (path_ns)
        send_paced_pings(&pings, probe, path_ns);

    measurement->bare_s = list_times(&pings, ROUTE_BARE, measurement, &measurement->bare_s_count);
    measurement->shaped_s =
        list_times(&pings, ROUTE_SHAPED, measurement, &measurement->shaped_s_count);
    measurement->both_s = list_times(&pings, ROUTE_BOTH, measurement, &measurement->both_s_count);
    measurement->bare_sent = pings.count / 2;
    measurement->load = sender_take_load(&sender);
    MESSAGE_OWN(measurement, (double *)measurement->load.lateness_s);
    free(pings.items);
    return 0;
}

/* One ping to every target, with the sequence number telling them apart. */
static void ping_each(struct ping_series *pings, const struct probe_target *targets, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        pings->sender->target = targets[i];
        send_ping(pings, ROUTE_BARE);
        collect_replies(pings, clock_get_ns(CLOCK_MONOTONIC) + NS_PER_MS / 10, SIZE_MAX);
    }
}

int probe_physical_delays(const struct probe_target *targets, size_t count, uint64_t *microseconds,
                          struct error *err)
{
    autosender struct probe_sender sender;
    if (sender_open(&sender, targets[0], err) < 0)
        return -1;
    struct ping_series pings = {&sender};
    for (int round = 0; round < PHYSICAL_PINGS; round++) {
        size_t target_count = pings.answered + count;
        ping_each(&pings, targets, count);
        collect_replies(&pings, clock_get_ns(CLOCK_MONOTONIC) + WARM_UP_WAIT_NS, target_count);
    }

    for (size_t i = 0; i < count; i++)
        microseconds[i] = UINT64_MAX;
    for (size_t i = 0; i < pings.count; i++) {
        uint64_t one_way = (uint64_t)llround(pings.items[i].seconds * 1e6 / 2);
        if (pings.items[i].seconds > 0)
            microseconds[i % count] = MIN(microseconds[i % count], one_way);
    }
    free(pings.items);
    return 0;
}
