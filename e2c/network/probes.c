/* Three separate phases, so that none disturbs another: pings for the delay, a train of small
 * packets below the rate for the loss, and a throughput probe above it for the rate. */
#include "probes.h"

#include "e2c/base/text.h"
#include "e2c/cluster/cluster.h"
#include "e2c/loop/loop.h"
#include "e2c/netem/probe.h"
#include "e2c/network/config.h"
#include "verdict.h"

#include <sys/param.h>

enum { FULL_FRAME = 1514, ROUND_TRIPS = 5, MAX_PINGS = 400 };
enum { FIRST_EPHEMERAL_PORT = 32768, EPHEMERAL_PORT_COUNT = 28000 };

#define SMALLEST_BITS (8.0 * PROBE_MIN_PACKET_BYTES)
constexpr double TRAIN_MAX_PER_S = 40000.0;
constexpr double TRAINS_MAX_PER_S = 60000.0; /* all together: the nodes may share one machine */
constexpr double FLOODS_MAX_BPS = 500e6;
constexpr double SLACK_S = 0.03;

static const struct probe_config {
    double pings, ping_seconds;
    double min_packets, rare_packets, train_seconds;
    double throughput_seconds, max_throughput_seconds;
    double seconds; /* after which no further throughput probe starts */
} probe_configs[] = {
    [VALIDATE_QUICK] = {40, 0.9, 1000, 30, 0.9, 0.25, 0.7, 2.6},
    [VALIDATE_FULL] = {150, 5, 10000, 300, 10, 1, 10, INFINITY},
};

struct probe_run {
    const struct plan *plan;
    const struct probe_config *probe_config;
    struct listeners listeners;
    struct link_sample **samples;
    size_t count;
    double train_share; /* fraction of its desired packet rate that each train gets */
};

const char *get_probe_address(const struct node *node, bool ipv6)
{
    return ipv6 ? node->address6 : node->address;
}

int listeners_open(struct listeners *listeners, const struct plan *plan,
                   const struct index_set *nodes, bool ipv6, struct error *err)
{
    autofree char *digits = text_random_hex(15);
    uint64_t token = strtoull(digits, nullptr, 16);
    *listeners =
        (struct listeners){token, FIRST_EPHEMERAL_PORT + token % EPHEMERAL_PORT_COUNT,
                           xcalloc(plan->node_count, sizeof *listeners->calls),
                           xcalloc(plan->node_count, sizeof *listeners->ports), plan->node_count};
    for (size_t i = 0; i < nodes->count; i++) {
        const struct node *node = plan->nodes[nodes->items[i]];
        struct probe_endpoint endpoint = {.address = get_probe_address(node, ipv6),
                                          .port = listeners->common_port,
                                          .token = token};
        listeners->calls[nodes->items[i]] =
            cluster_start_call(node, network_listen_rpc(&endpoint, nullptr));
    }
    for (size_t i = 0; i < nodes->count; i++) {
        size_t node = nodes->items[i];
        struct call_output output = {0};
        int result = call_read(listeners->calls[node], &output, err);
        const struct bound_port *bound = MESSAGE_CAST(bound_port, output.message);
        if (bound) {
            listeners->ports[node] = bound->port;
            continue;
        }
        if (result > 0 || (result == 0 && call_wait(listeners->calls[node], err) == 0))
            error_set(err, "%s: the probe listener sent no port", plan->nodes[node]->name);
        return err->status == STATUS_INTERRUPTED ? -1 : error_status(err, STATUS_TESTBED);
    }
    return 0;
}

/* Waits for their replies, so that no port is open any more when the next step begins. */
void listeners_close(struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++) {
        if (listeners->calls[i])
            call_end_input(listeners->calls[i]);
    }
    for (size_t i = 0; i < listeners->count; i++) {
        autoerror struct error ignored = {0};
        if (listeners->calls[i] && !call_has_ended(listeners->calls[i]))
            (void)call_wait(listeners->calls[i], &ignored);
        call_destroy(listeners->calls[i]);
    }
    free(listeners->calls);
    free(listeners->ports);
    *listeners = (struct listeners){0};
}

static struct probe_endpoint get_listener(const struct probe_run *probe_run,
                                          const struct link_sample *sample)
{
    return (struct probe_endpoint){
        .address = get_probe_address(probe_run->plan->nodes[sample->dst], sample->ipv6),
        .port = probe_run->listeners.ports[sample->dst],
        .token = probe_run->listeners.token};
}

[[nodiscard]] static int call_source(const struct probe_run *probe_run,
                                     const struct link_sample *sample, struct rpc rpc,
                                     struct error *err)
{
    if (cluster_call(probe_run->plan->nodes[sample->src], rpc, err) == 0)
        return 0;
    return err->status == STATUS_INTERRUPTED ? -1 : error_status(err, STATUS_TESTBED);
}

static double get_max_delay(const struct shape *shape)
{
    return (double)(shape->delay_us + shape->jitter_us) / 1e6;
}

/* Returns the rate of minimum-size packets that fills the link, with the other samples that share
 * its rate. */
static double get_saturating_packet_rate(const struct probe_run *probe_run, size_t src,
                                         const struct shape *shape)
{
    double sharers = 0;
    for (size_t i = 0; i < probe_run->count; i++)
        sharers += shape->rate_group && probe_run->samples[i]->src == src &&
                   probe_run->samples[i]->shape.rate_group == shape->rate_group;
    if (!shape->rate_bps)
        return INFINITY;
    return (double)shape->rate_bps / SMALLEST_BITS / fmax(sharers, 1) /
           (1 + shape->duplicate_percent / 100);
}

/* Long enough that no ping is queued behind another, for the rate or for ordering. */
static double get_ping_interval(const struct probe_run *probe_run, size_t src,
                                const struct shape *shape)
{
    return fmax(fmax(0.004, 2 * (double)shape->jitter_us / 1e6),
                3 / get_saturating_packet_rate(probe_run, src, shape));
}

[[nodiscard]] static int send_pings(size_t index, void *context, struct error *err)
{
    const struct probe_run *probe_run = context;
    struct link_sample *sample = probe_run->samples[index];
    const struct shape *shape = &sample->shape;
    double useful = (1 - get_expected_loss(shape)) * (1 - shape->reorder_percent / 100);
    double interval = get_ping_interval(probe_run, sample->src, shape);
    double requested = fmin(probe_run->probe_config->pings / fmax(useful, 0.01), MAX_PINGS);
    double count = fmax(fmin(requested, probe_run->probe_config->ping_seconds / interval), 1);
    bool measures_round_trip =
        shape_constrains(&sample->back) && get_expected_loss(&sample->back) < 1;
    if (get_expected_loss(shape) >= 1) {
        count = ROUND_TRIPS * 2; /* for the baseline */
        interval = 0.004;
    }

    struct delay_probe probe = {
        .listener = get_listener(probe_run, sample),
        .ping_count = (size_t)count,
        .round_trip_count = measures_round_trip ? (size_t)fmin(ROUND_TRIPS, count / 4) : 0,
        .interval_s = interval,
        .timeout_s = get_max_delay(shape) + get_max_delay(&sample->back) + SLACK_S};
    sample->has_pings = true;
    return call_source(probe_run, sample, network_delay_rpc(&probe, &sample->pings), err);
}

static bool is_reachable(const struct link_sample *sample)
{
    return sample->pings.bare_s_count > 0;
}

static double get_train_length(const struct probe_config *probe_config, const struct shape *shape)
{
    double shares[] = {get_expected_loss(shape), shape->duplicate_percent / 100,
                       shape->reorder_percent / 100};
    double packets = probe_config->min_packets;
    for (size_t i = 0; i < ARRAY_LEN(shares); i++) {
        if (shares[i] > 0)
            packets = fmax(packets, probe_config->rare_packets / shares[i]);
    }
    return packets;
}

static double get_train_rate(const struct probe_run *probe_run, const struct link_sample *sample)
{
    const struct shape *shape = &sample->shape;
    double requested =
        get_train_length(probe_run->probe_config, shape) / probe_run->probe_config->train_seconds;
    double per_s = fmin(fmin(fmax(requested, 5000), TRAIN_MAX_PER_S),
                        0.6 * get_saturating_packet_rate(probe_run, sample->src, shape));
    /* Packets arrive in bursts after a late timer, or when jitter makes them wait for each
     * other. */
    double burst_s = 0.01 + 4 * (double)shape->jitter_us / 1e6;
    if (shape->queue_packets && shape->rate_bps)
        per_s = fmin(per_s, (double)shape->queue_packets / burst_s);
    return per_s;
}

[[nodiscard]] static int send_train(size_t index, void *context, struct error *err)
{
    const struct probe_run *probe_run = context;
    struct link_sample *sample = probe_run->samples[index];
    const struct shape *shape = &sample->shape;
    double per_s = get_train_rate(probe_run, sample) * probe_run->train_share;
    double seconds = fmin(get_train_length(probe_run->probe_config, shape) / per_s,
                          probe_run->probe_config->train_seconds);
    if (!is_reachable(sample))
        return 0;

    struct stream_probe probe = {.listener = get_listener(probe_run, sample),
                                 .packets_per_s = per_s,
                                 .duration_s = seconds,
                                 .size = PROBE_MIN_PACKET_BYTES,
                                 .timeout_s =
                                     get_max_delay(shape) + (shape->loss_percent > 0 ? SLACK_S : 0),
                                 .expected_loss_share = get_expected_loss(shape),
                                 .early_s = get_early_transit_time(shape, &sample->pings)};
    if (call_source(probe_run, sample, network_stream_rpc(&probe, &sample->train), err) < 0)
        return -1;
    if (!loses_more_than(&sample->train, get_expected_loss(shape)))
        return 0;

    /* An unshaped train shows whether the path itself loses packets. */
    probe.is_bare = true;
    probe.expected_loss_share = probe.timeout_s = 0;
    return call_source(probe_run, sample, network_stream_rpc(&probe, &sample->bare_train), err);
}

static double get_offered_bps(const struct shape *shape)
{
    double rate = (double)shape->rate_bps;
    return rate * (rate > 200e6 ? 1.25 : 1.5) / (1 - shape->loss_percent / 100);
}

static struct stream_probe create_throughput_probe(const struct probe_run *probe_run,
                                                   const struct link_sample *sample, double seconds)
{
    const struct shape *shape = &sample->shape;
    double bytes = (double)shape->rate_bps / 8 * seconds;
    double size = floor(fmin(fmax(bytes / 200, PROBE_MIN_PACKET_BYTES), FULL_FRAME));
    return (struct stream_probe){.listener = get_listener(probe_run, sample),
                                 .packets_per_s = get_offered_bps(shape) / 8 / size,
                                 .duration_s = seconds,
                                 .size = (size_t)size,
                                 .expected_loss_share = 1};
}

[[nodiscard]] static int measure_throughput(size_t index, void *context, struct error *err)
{
    const struct probe_run *probe_run = context;
    struct link_sample *sample = probe_run->samples[index];
    const struct shape *shape = &sample->shape;
    double seconds = fmin(fmax(probe_run->probe_config->throughput_seconds,
                               64 * SMALLEST_BITS / (double)shape->rate_bps),
                          probe_run->probe_config->max_throughput_seconds);

    struct stream_probe probe = create_throughput_probe(probe_run, sample, seconds / 4);
    probe.is_bare = sample->has_bare_throughput = true;
    if (call_source(probe_run, sample, network_stream_rpc(&probe, &sample->bare_throughput), err) <
        0)
        return -1;
    if (get_throughput_bps(&sample->bare_throughput) < (double)shape->rate_bps / 2)
        return 0; /* nothing to measure */

    double excess =
        get_offered_bps(shape) * (1 - shape->loss_percent / 100) / (double)shape->rate_bps;
    double draining = seconds * (excess * (1 + shape->duplicate_percent / 100) - 1);
    probe = create_throughput_probe(probe_run, sample, seconds);
    probe.timeout_s = get_max_delay(shape) + draining;
    sample->has_throughput = true;
    return call_source(probe_run, sample, network_stream_rpc(&probe, &sample->throughput), err);
}

static bool fits_round(const struct probe_run *round, const struct link_sample *sample)
{
    double offered = get_offered_bps(&sample->shape);
    for (size_t i = 0; i < round->count; i++) {
        const struct link_sample *other = round->samples[i];
        offered += get_offered_bps(&other->shape);
        if (other->src == sample->src && sample->shape.rate_group &&
            other->shape.rate_group == sample->shape.rate_group)
            return false;
    }
    return !round->count || offered <= FLOODS_MAX_BPS;
}

[[nodiscard]] static int measure_throughput_in_rounds(const struct probe_run *probe_run,
                                                      double deadline, struct error *err)
{
    autofree struct link_sample **selected = xcalloc(probe_run->count, sizeof *selected);
    struct probe_run round = *probe_run;
    round.samples = selected;
    do {
        round.count = 0;
        for (size_t i = 0; i < probe_run->count; i++) {
            struct link_sample *sample = probe_run->samples[i];
            if (rate_is_measurable(&sample->shape) && is_reachable(sample) &&
                !sample->has_bare_throughput && fits_round(&round, sample))
                selected[round.count++] = sample;
        }
        if (parallel(round.count, measure_throughput, &round, err) < 0)
            return -1;
    } while (round.count && clock_now() < deadline);
    return 0;
}

[[nodiscard]] static int run_probes(struct probe_run *probe_run, bool ipv6, struct error *err)
{
    double deadline = clock_now() + probe_run->probe_config->seconds, per_s = 0;
    autoset struct index_set peers = {0};
    for (size_t i = 0; i < probe_run->count; i++) {
        *APPEND(peers.items, peers.count) = probe_run->samples[i]->dst;
        per_s += get_train_rate(probe_run, probe_run->samples[i]);
    }
    sort_and_deduplicate(&peers);
    probe_run->train_share = fmin(1, TRAINS_MAX_PER_S / per_s);

    bool failed = listeners_open(&probe_run->listeners, probe_run->plan, &peers, ipv6, err) < 0 ||
                  parallel(probe_run->count, send_pings, probe_run, err) < 0 ||
                  parallel(probe_run->count, send_train, probe_run, err) < 0 ||
                  measure_throughput_in_rounds(probe_run, deadline, err) < 0;
    listeners_close(&probe_run->listeners);
    return failed ? -1 : 0;
}

int samples_measure(struct link_samples *samples, const struct plan *plan,
                    enum validation validation, struct error *err)
{
    autofree struct link_sample **selected = xcalloc(samples->count + 1, sizeof *selected);
    for (int ipv6 = 0; ipv6 <= 1 && samples->count; ipv6++) {
        struct probe_run probe_run = {plan, &probe_configs[validation], .samples = selected};
        for (size_t i = 0; i < samples->count; i++) {
            if (samples->items[i].ipv6 == ipv6 && !samples->items[i].has_pings)
                selected[probe_run.count++] = &samples->items[i];
        }
        if (probe_run.count && run_probes(&probe_run, ipv6, err) < 0)
            return -1;
    }
    return 0;
}
