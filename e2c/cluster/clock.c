/* The node reads its clocks between the request and the reply. Assuming the midpoint is wrong by at
 * most half the round trip, so the probe with the shortest round trip is used. */
#include "e2c/cluster/clock.h"

#include "member.h"

#include "e2c/base/clock.h"
#include "e2c/base/text.h"
#include "e2c/cluster/cluster.h"
#include "e2c/protocol/clock_domain.h"

constexpr int MIN_PROBE_COUNT = 2;
constexpr int MAX_PROBE_COUNT = 8;
constexpr double TARGET_UNCERTAINTY_S = 0.0005;
constexpr double MAX_PROBING_TIME_S = 0.25;

/* A reply that waits behind those of other nodes lengthens its round trip. */
constexpr size_t MAX_CONCURRENT_PROBE_COUNT = 256;

[[nodiscard]] static int probe_clock(const struct node *node, const char *simulated_root,
                                     struct node_clock *best, struct error *err)
{
    const struct read_clocks_request request = {.simulated_root = simulated_root};
    automessage struct clock_readings readings = {0};
    double start_wall_time = clock_wall();
    double start = clock_now();
    if (cluster_call(node, read_clocks_rpc(&request, &readings), err) < 0)
        return -1;
    if (!isfinite(readings.monotonic + readings.boot + readings.wall))
        return error_set(err, "the agent's clock readings are not finite numbers");
    struct node_clock sample = {.is_measured = true,
                                .is_shared = text_equal(readings.clock_domain, clock_get_domain()),
                                .machine_id = readings.machine_id ? text_intern(readings.machine_id)
                                                                  : nullptr};
    if (!sample.is_shared) {
        sample.uncertainty_s = (clock_now() - start) / 2;
        sample.monotonic_offset_s = readings.monotonic - (start + sample.uncertainty_s);
        sample.wall_offset_s = readings.wall - (start_wall_time + sample.uncertainty_s);
    }
    sample.boot_offset_s = readings.wall - sample.wall_offset_s - readings.boot;
    if (!best->is_measured || sample.uncertainty_s < best->uncertainty_s)
        *best = sample;
    return 0;
}

int cluster_measure_clock(const struct node *node, const char *simulated_root,
                          struct node_clock *clock, struct error *err)
{
    struct node_clock best = {0};
    double deadline = clock_now() + MAX_PROBING_TIME_S;
    for (int count = 0; count < MAX_PROBE_COUNT && !best.is_shared; count++) {
        if (count >= MIN_PROBE_COUNT &&
            (best.uncertainty_s < TARGET_UNCERTAINTY_S || clock_now() > deadline))
            break;
        if (probe_clock(node, simulated_root, &best, err) < 0)
            return -1;
    }
    double drift_s = fmax(fabs(best.boot_offset_s - clock->boot_offset_s),
                          fabs(best.wall_offset_s - clock->wall_offset_s));
    drift_s = fmax(drift_s, fabs(best.monotonic_offset_s - clock->monotonic_offset_s));
    if (clock->is_measured && best.uncertainty_s >= clock->uncertainty_s &&
        drift_s <= best.uncertainty_s + clock->uncertainty_s)
        return 0;
    *clock = best;
    return 1;
}

[[nodiscard]] static int measure_node_clock(struct node *node, size_t index, void *clocks,
                                            struct error *err)
{
    return cluster_measure_clock(node, nullptr, (struct node_clock *)clocks + index, err);
}

int cluster_measure_clocks(struct node_set nodes, struct node_clock *clocks, struct error *err)
{
    return node_set_run_limited(nodes, MAX_CONCURRENT_PROBE_COUNT, measure_node_clock, clocks, err);
}
