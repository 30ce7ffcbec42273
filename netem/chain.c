#include "chain.h"

#include "filters.h"

#include <math.h>
#include <sys/param.h>

static uint64_t percent_to_probability(double percent)
{
    return (uint64_t)ceil(fmin(percent, 100) / 100 * UINT32_MAX);
}

double probability_to_percent(uint64_t probability)
{
    return round((double)probability / UINT32_MAX * 100 * 1e6) / 1e6;
}

static struct class_settings compute_class(uint32_t parent, uint64_t rate, size_t sharers,
                                           unsigned frame)
{
    /* A burst of 1 ms compensates for late timers. */
    double burst_ns = 1e6 + frame * 1e9 / (double)rate;
    return (struct class_settings){parent, MAX(rate / sharers, 1), rate,
                                   (uint64_t)fmin(burst_ns / TICK_NS, INT32_MAX)};
}

/* Capacity for the link's rate in minimum-size packets, or else for a million packets. */
static uint64_t get_delay_line_limit(const struct link *link, unsigned frame)
{
    double seconds = (double)(link->shape.delay_us + link->shape.jitter_us) / 1e6 + 0.1;
    double bytes = link->shape.rate_bps ? (double)link->shape.rate_bps / 8 * seconds : 0;
    double packets = bytes > 0 ? fmax(fmin(bytes / MIN_FRAME_BYTES, 1e6), 2 * bytes / frame) : 1e6;
    packets += (double)link->shape.queue_packets;
    return (uint64_t)fmin(fmax(packets, 1e4), INT32_MAX);
}

struct qdisc_chain chain_compute(const struct link *link, size_t index, unsigned frame)
{
    const struct shape *shape = &link->shape;
    uint64_t rate = shape->rate_bps ? MAX(shape->rate_bps / 8, 1) : UNLIMITED_BYTES_PER_S;
    bool is_shared = link->sharers > 1;
    uint32_t parent = is_shared ? TC_HANDLE(ROOT_MAJOR, SHARED_MINOR + link->leader) : TC_H_ROOT;

    struct qdisc_chain chain = {
        .class = compute_class(parent, rate, link->sharers, frame),
        .netem = {.delay_ns = link_get_delay_us(link) * 1000,
                  .jitter_ns = shape->jitter_us * 1000,
                  .limit = get_delay_line_limit(link, frame),
                  .loss = percent_to_probability(shape->loss_percent),
                  .duplicate = percent_to_probability(shape->duplicate_percent),
                  .corrupt = percent_to_probability(shape->corrupt_percent),
                  .reorder = percent_to_probability(shape->reorder_percent)}};
    if (is_shared && link->leader == index)
        chain.shared = compute_class(TC_H_ROOT, rate, 1, frame);
    /* With a rate of its own, netem never reorders packets. */
    if (shape->jitter_us && !chain.netem.reorder)
        chain.netem.rate = UNLIMITED_BYTES_PER_S;
    /* Before Linux 6.13 netem hides its fifo's packets from HTB, which then never dequeues them.
     * The tbf counts them itself, so it is present even if it segments nothing. */
    if (link->needs & (NEEDS_RATE | NEEDS_SPLIT))
        chain.splitter_rate = UNLIMITED_BYTES_PER_S;
    if (link->needs & NEEDS_COUNTED_QUEUE)
        chain.queue_packets = MIN(link_get_queue_packets(link, frame), INT32_MAX);
    else if (link->needs & NEEDS_RATE)
        chain.queue_bytes = link_get_queue_bytes(link, frame);
    return chain;
}
