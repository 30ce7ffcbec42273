/* The interface of a measurement source, and the sampler's helpers for sources. */
#pragma once

#include "kernel_text.h"
#include "processes.h"

#include "e2c/base/metrics.h"
#include "e2c/protocol/operations.h"

#include <math.h>

/* The kernel counts time and energy in steps of up to 10 ms, so a shorter interval gives noise. */
constexpr double MIN_TIMED_INTERVAL_SECONDS = 0.05;

/* An unreadable value is NAN throughout, and produces no row. */
struct sample {
    const char *root; /* prefix of /proc and /sys; "" except in tests */
    double period_s;
    double time;
    double interval_s; /* since the previous sample; 0 for the first */
    double cores;
    double memory_bytes;
    const struct usage *command; /* the tracked processes */
    const struct usage *node;    /* all processes of a node that shares its kernel; else NULL */

    struct value *rows;          /* metric, instance, value, metric, ... */
    struct value *totals;        /* since the first sample */
    struct memory_status memory; /* `available_bytes` is NAN if it was not measured */

    struct counter *counters;
    size_t counter_count;
    size_t next_counter;
    struct buffer text;
};

struct source {
    /* Optional. Lists the files to read; called periodically. */
    void (*find)(struct sample *sample, struct value *files);
    /* Takes the measurements. Returns NULL, or the reason why there is nothing to measure (borrowed
     * until the next call). */
    const char *(*read)(struct sample *sample, const struct value *files);
    /* Like `read`, for a node that shares its kernel: measures only its own usage. NULL if that is
     * impossible. */
    const char *(*read_shared_kernel)(struct sample *sample, const struct value *files);
    void (*end)(void); /* optional */
};

extern const struct source cpu_source, process_source, memory_source, numa_source, network_source,
    disk_source, infiniband_source, lustre_source, power_source, temperature_source, gpu_source;

/* sample.c */

void sample_put(struct sample *sample, enum metric metric, const char *instance, double value);

struct counter_delta {
    double amount; /* NAN at a counter's first reading, and after a reset */
    double seconds;
};

/* Returns a counter's increase since its last reading. `range` is the value at which it wraps, or 0
 * if unknown. `metric` and `instance` only identify the counter. */
struct counter_delta sample_update_counter(struct sample *sample, enum metric metric,
                                           const char *instance, double reading, double range);

/* Adds a row with a counter's rate, and returns its increase. */
double sample_put_rate(struct sample *sample, enum metric metric, const char *instance,
                       double reading);

void sample_add_total(struct sample *sample, const char *name, double amount);
void sample_raise_total(struct sample *sample, const char *name, double value);

/* Returns the content of a file under `root` (borrowed until the next call), or NULL if it cannot
 * be read. */
PRINTF_LIKE(2) char *sample_read(struct sample *sample, const char *format, ...);
PRINTF_LIKE(2) double sample_read_number(struct sample *sample, const char *format, ...);
PRINTF_LIKE(2) char *sample_read_line(struct sample *sample, const char *format, ...); /* a copy */

/* Returns the paths under `root` that match `pattern`, without that prefix. */
NEVER_NULL struct value *sample_glob(const struct sample *sample, const char *pattern);

void sample_clear(struct sample *sample);

/* cpu.c and memory.c: the resources available to the node. */
double cpu_count_cores(struct sample *sample);
double memory_measure_size(struct sample *sample);
