#include "lateness.h"

#include "e2c/netem/timing.h"

#include <sys/param.h>

/* Even an idle machine pauses occasionally: a virtual one for several tens of milliseconds. */
constexpr uint64_t SCHEDULING_ALLOWANCE_NS = 150 * NS_PER_MS;

/* A shorter pause counts if it adds a tenth to the mean delay, as in a short measurement. */
constexpr uint64_t PREEMPTION_ALLOWANCE_NS = 20 * NS_PER_MS;
constexpr uint64_t DELAY_DIVISOR = 10;

void lateness_add_packet(struct lateness *lateness, const struct shape *shape, uint64_t arrival,
                         uint64_t due, uint64_t now)
{
    uint64_t late_ns = now - due;
    uint64_t tolerance_ns =
        (uint64_t)(1e9 * shape_get_delay_tolerance_s(shape, (double)(due - arrival) / 1e9));
    lateness->packet_count++;
    lateness->total_ns += late_ns;
    lateness->total_delay_ns += due - arrival;
    lateness->total_tolerance_ns += tolerance_ns;
    lateness->max_ns = MAX(lateness->max_ns, late_ns);
    if (late_ns <= tolerance_ns)
        return;
    lateness->has_stalled |= late_ns - tolerance_ns > SCHEDULING_ALLOWANCE_NS;
    /* Packets that wait together count once. */
    lateness->overdue_ns += now - MAX(due + tolerance_ns, lateness->overdue_until);
    lateness->overdue_until = now;
}

bool lateness_is_excessive(const struct lateness *lateness)
{
    if (lateness->total_ns <= lateness->total_tolerance_ns)
        return lateness->has_stalled;
    uint64_t excess_ns = lateness->total_ns - lateness->total_tolerance_ns;
    return lateness->overdue_ns > (excess_ns > lateness->total_delay_ns / DELAY_DIVISOR
                                       ? PREEMPTION_ALLOWANCE_NS
                                       : SCHEDULING_ALLOWANCE_NS) ||
           lateness->has_stalled;
}
