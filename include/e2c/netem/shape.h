/* The impairments of one direction of a link. */
#pragma once

#include "e2c/base/value.h"

enum shape_field {
    SHAPE_DELAY = 1 << 0,
    SHAPE_JITTER = 1 << 1,
    SHAPE_RATE = 1 << 2,
    SHAPE_LOSS = 1 << 3,
    SHAPE_DUPLICATE = 1 << 4,
    SHAPE_CORRUPT = 1 << 5,
    SHAPE_REORDER = 1 << 6,
    SHAPE_QUEUE = 1 << 7,
    SHAPE_RATE_SCOPE = 1 << 8,
    SHAPE_COMPENSATE = 1 << 9,
};

/* A field whose bit is not in `set_fields` is 0, which always means unconstrained. */
struct shape {
    unsigned set_fields;
    uint64_t delay_us;
    uint64_t jitter_us;
    uint64_t rate_bps;
    double loss_percent;
    double duplicate_percent;
    double corrupt_percent;
    double reorder_percent;
    uint64_t queue_packets; /* rate queue capacity, excluding packets being delayed */
    /* 0 if each pair has its own rate. Otherwise a source's peers with the same number share one
     * bottleneck; it is the 1-based index of the rule with `rate_scope: shared`. */
    unsigned rate_group;
    bool compensate; /* subtract the physical delay from the emulated one */
};

/* Overwrites the fields of `shape` with those that are set in `overrides`. */
void shape_merge(struct shape *shape, const struct shape *overrides);

bool shape_equal(const struct shape *a, const struct shape *b);

/* Returns true if `shape` affects packets; `delay: 0ms` alone does not. */
bool shape_constrains(const struct shape *shape);

/* Returns the maximum error in `delay_s` at which a link with `shape` still meets its
 * specification. */
double shape_get_delay_tolerance_s(const struct shape *shape, double delay_s);
constexpr double MIN_DELAY_TOLERANCE_S = 0.0005;

/* Convert to and from a map of the set fields, keyed by member name. */
NEVER_NULL struct value *shape_to_value(const struct shape *shape);
struct shape shape_from_value(const struct value *map);

/* Returns a description such as "2 ms, 10 Gbit/s, 0.1 % loss". */
NEVER_NULL char *shape_describe(const struct shape *shape);
