#include "review.h"

#include "e2c/base/event.h"

#include "e2c/validity/validity.h"
#include "report.h"

#include <inttypes.h>
#include <stdckdint.h>

void review_shaping(const struct network_config *config, const struct readings *readings,
                    const char *when, const char *result_directory)
{
    const struct plan *plan = config->plan;
    autofaults struct faults faults = faults_find(config, readings);
    if (!faults.count)
        return;
    autoset struct index_set differing = {0};
    for (size_t i = 0; i < faults.count; i++)
        *APPEND(differing.items, differing.count) = faults.items[i].node;
    sort_and_deduplicate(&differing);
    autofree char *names = fold_node_names(plan, &differing);
    const struct fault *first = &faults.items[0];
    network_report_amend(plan, readings, &faults, when, result_directory);
    violation_report(CHECK_LINK_MISMATCH, (struct source_location){0},
                     "%s, the links of %s are not as network.yaml gives them (%s -> %s: %s)", when,
                     names, plan->nodes[first->node]->name, first->peer_name ?: "every peer",
                     first->text);
}

static void emit_load(const struct plan *plan, const struct readings *readings)
{
    autovalue struct value *nodes = value_map();
    for (size_t node = 0; node < readings->count; node++) {
        const struct emulator_load *load = readings->items[node].load;
        if (!load)
            continue;
        struct value *entry = message_to_value(MESSAGE_REF(emulator_load, load));
        map_set(entry, "peer", value_string(get_peer_name(plan, load->peer)));
        map_set(nodes, plan->nodes[node]->name, entry);
    }
    if (value_get_count(nodes))
        event_emit("emulator_checked", MAP({"nodes", STEAL(nodes)}));
}

static void report_lost_packets(const struct plan *plan, const struct readings *readings)
{
    autoset struct index_set nodes = {0};
    int64_t lost_count = 0;
    for (size_t node = 0; node < readings->count; node++) {
        uint64_t count = readings->items[node].load ? readings->items[node].load->lost : 0;
        if (!count)
            continue;
        *APPEND(nodes.items, nodes.count) = node;
        if (ckd_add(&lost_count, lost_count, count))
            lost_count = INT64_MAX;
    }
    autofree char *names = fold_node_names(plan, &nodes);
    if (nodes.count)
        violation_report(CHECK_EMULATOR_OVERLOAD, (struct source_location){0},
                         "the user-space emulator of %s could not keep up, and dropped %" PRId64
                         " packet%s that network.yaml does not drop",
                         names, lost_count, lost_count == 1 ? "" : "s");
}

static void report_late_packets(const struct plan *plan, const struct readings *readings)
{
    autoset struct index_set nodes = {0};
    const struct emulator_load *latest = nullptr;
    const char *source_name = nullptr;
    for (size_t node = 0; node < readings->count; node++) {
        const struct emulator_load *load = readings->items[node].load;
        if (!load || !load->too_late)
            continue;
        *APPEND(nodes.items, nodes.count) = node;
        if (!latest || load->max_lateness_ms > latest->max_lateness_ms) {
            latest = load;
            source_name = plan->nodes[node]->name;
        }
    }
    autofree char *names = fold_node_names(plan, &nodes);
    if (latest)
        violation_report(
            CHECK_EMULATOR_OVERLOAD, (struct source_location){0},
            "the user-space emulator of %s was stalled or overloaded: packets on %s -> %s left up "
            "to %.1f ms late, and %.2f ms on average, with a tolerance of %.2f ms",
            names, source_name, get_peer_name(plan, latest->peer) ?: "?", latest->max_lateness_ms,
            latest->mean_lateness_ms, latest->tolerance_ms);
}

void review_emulator_load(const struct plan *plan, const struct readings *readings)
{
    emit_load(plan, readings);
    report_lost_packets(plan, readings);
    report_late_packets(plan, readings);
}
