/* Aggregates monitoring-data/ into a fixed number of time buckets, so that memory does not grow
 * with the run's length. Each bucket stores its extremes, so no peak is lost. */
#pragma once

#include "svg.h"

#define MONITORING_DESCRIPTION "monitoring-data/monitoring.json"
enum { MONITORING_FORMAT_READ = 1 };

struct bucket {
    float mean, low, high;
    uint32_t count; /* 0 if the bucket has no sample */
};

/* One metric of one instance on one node. */
struct sample_series {
    const char *node; /* borrowed from the description */
    char *instance;   /* "" for none */
    struct bucket *buckets;
    double sum, low, high, high_time;
    size_t count;
};

struct metric_series {
    const char *name, *label, *unit, *module; /* borrowed from the description */
    struct sample_series *signals;
    size_t signal_count;
};

struct samples {
    double start, bucket_seconds;
    size_t bucket_count;
    size_t max_gap; /* samples further apart than this many buckets are not connected */
    struct metric_series *metrics;
    size_t metric_count;
};

/* Returns the time of the last sample, or 0. `description` is monitoring.json. */
double samples_get_last_time(const struct page *page, const struct value *description);

/* Adds a warning to `page` for data that cannot be read. */
NEVER_NULL struct samples *samples_read(struct page *page, const struct value *description,
                                        const struct time_axis *time_axis);
void samples_destroy(struct samples *samples);
DEFINE_SCOPED(samples, samples_destroy)
