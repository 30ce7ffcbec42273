/* Selects the pairs to measure, and runs the probes on the agents. */
#pragma once

#include "e2c/network/network.h"
#include "e2c/protocol/operations.h"

/* Probe listeners on a set of nodes. Initialize with {0}. */
struct listeners {
    uint64_t token;
    uint16_t common_port; /* that of each listener that could bind it */
    struct call **calls;  /* by node */
    uint16_t *ports;      /* by node; 0 without a listener */
    size_t count;
};

[[nodiscard]] int listeners_open(struct listeners *listeners, const struct plan *plan,
                                 const struct index_set *nodes, bool ipv6, struct error *err);
void listeners_close(struct listeners *listeners);
#define autolisteners [[gnu::cleanup(listeners_close)]]

/* One direction of one pair. A measurement that was not made is zeroed. */
struct link_sample {
    size_t src, dst;
    bool ipv6; /* over the nodes' second addresses */
    struct shape shape, back;
    struct source_location rule; /* zeroed for the defaults */
    bool has_pings, has_bare_throughput, has_throughput;
    struct delay_measurement pings;
    struct stream_measurement train, bare_train, bare_throughput, throughput;
};

struct link_samples {
    struct link_sample *items;
    size_t count;
};

/* Selects at least one pair for each direction of each rule, and a bounded number of others. */
struct link_samples samples_choose(const struct plan *plan, enum validation validation);
void sample_clear_measurements(struct link_sample *sample);
void samples_clear(struct link_samples *samples);
#define autosamples [[gnu::cleanup(samples_clear)]]

/* Measures the samples that have no measurements yet. */
[[nodiscard]] int samples_measure(struct link_samples *samples, const struct plan *plan,
                                  enum validation validation, struct error *err);

const char *get_probe_address(const struct node *node, bool ipv6);
