/* Records a node's clock offset in monitoring.json. */
#include "sample_stream.h"

#include "e2c/base/text.h"
#include "e2c/base/units.h"

constexpr double WARN_BEYOND_SECONDS = 0.1;

static struct value *round_to_microseconds(double seconds)
{
    return value_float(round(seconds * 1e6) / 1e6);
}

static bool is_offset_significant(double offset, double uncertainty)
{
    return fabs(offset) - uncertainty > WARN_BEYOND_SECONDS;
}

static void record_clock(struct sample_stream *stream)
{
    struct node_clock clock = stream->clock;
    bool was_off = is_offset_significant(map_get_float(stream->entry, "clock_offset_s", 0),
                                         map_get_float(stream->entry, "clock_uncertainty_s", 0));
    map_set(stream->entry, "clock_offset_s", round_to_microseconds(clock.wall_offset_s));
    map_set(stream->entry, "clock_uncertainty_s",
            round_to_microseconds(clock.uncertainty_s + 0.5e-6));
    if (was_off || !is_offset_significant(clock.wall_offset_s, clock.uncertainty_s))
        return;
    autofree char *uncertainty = format_delay(ceil(clock.uncertainty_s * 1e6));
    sample_stream_warn(
        stream, "clock", clock_wall(),
        "its clock is %.3f s %s this machine's, give or take %s; samples are corrected, but "
        "not the times that programs note there",
        fabs(clock.wall_offset_s), clock.wall_offset_s > 0 ? "ahead of" : "behind", uncertainty);
}

int sample_stream_compare_clocks(struct sample_stream *stream, struct error *err)
{
    int updated = cluster_measure_clock(stream->node, sample_stream_get_simulated_root(),
                                        &stream->clock, err);
    if (updated > 0)
        record_clock(stream);
    return updated < 0 ? -1 : 0;
}
