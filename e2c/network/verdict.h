/* Evaluates a sample's measurements against the requested shape. `ok` needs a measurement that is
 * accurate and precise. `mismatch` needs one that neither chance nor a busy machine explains.
 * Everything else is `inconclusive`, with a reason. */
#pragma once

#include "probes.h"

/* From best to worst. */
enum network_verdict { VERDICT_OK, VERDICT_INCONCLUSIVE, VERDICT_MISMATCH, VERDICT_COUNT };

const char *verdict_get_name(enum network_verdict verdict);

struct link_check {
    const char *name;
    const char *unit; /* ms, % or bit/s */
    double requested;
    double measured;    /* NAN when there is none */
    double uncertainty; /* half-width of its 99 % interval */
    double samples;
    enum network_verdict verdict;
    const char *reason; /* static string; NULL if ok */
};

struct network_evaluation {
    struct link_check checks[8];
    size_t count;
    enum network_verdict verdict; /* the worst */
};

/* `emulator_dropped` means that the source's emulator fell behind and dropped packets during the
 * measurement. */
struct network_evaluation evaluate_sample(const struct link_sample *sample, bool emulator_dropped);

/* Returns the fraction of probes that should not arrive; a corrupted one fails its checksum. */
double get_expected_loss(const struct shape *shape);

/* Returns true if `train` lost significantly more than the fraction `share`. */
bool loses_more_than(const struct stream_measurement *train, double share);

bool rate_is_measurable(const struct shape *shape);

/* Returns the transit time below which a packet has skipped the delay, or 0 if none should or that
 * cannot be determined. */
double get_early_transit_time(const struct shape *shape, const struct delay_measurement *pings);

/* Returns the bit rate that the throughput probe `throughput` received, or 0 if it is unknown. */
double get_throughput_bps(const struct stream_measurement *throughput);
