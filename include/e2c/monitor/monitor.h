/* Collects nodes' samples into a directory's monitoring-data/ (see docs/monitoring.md). Node and
 * file errors are recorded as warnings, and never fail the caller. */
#pragma once

#include "e2c/base/metrics.h"
#include "e2c/plan/node.h"
#include "e2c/protocol/operations.h"

struct monitor;

struct monitor_settings {
    double period_s;
    unsigned modules;
    /* If true, the nodes keep sampling without a controller, and a later monitor on the same
     * directory resumes where this one stopped. */
    bool is_persistent;
    bool is_quiet_about_memory;
    /* Optional: `on_low_memory` is called once, when a node's available memory falls below
     * `min_memory_bytes`. */
    double min_memory_bytes;
    void (*on_low_memory)(void);
};

struct monitor_target {
    /* Borrowed until monitor_destroy(). If it is not connected, the monitor starts an agent at its
     * endpoint, and shuts that agent down at the end. */
    struct node *node;
    /* Copied, but its `job` is borrowed. nullptr selects the agent's descendants. */
    const struct process_selection *processes;
};

[[nodiscard]] struct monitor *monitor_create(const char *directory,
                                             struct monitor_settings settings, struct error *err);

/* Also stops the agents that `monitor` started, which may take seconds for an unreachable one. */
void monitor_destroy(struct monitor *monitor);
DEFINE_SCOPED(monitor, monitor_destroy)

void monitor_add(struct monitor *monitor, struct monitor_target target);

/* Starts sampling. Returns once every node has sent a sample, or after about `timeout` seconds; the
 * other nodes join later. Samples are then written whenever the caller yields to the event loop. */
void monitor_begin(struct monitor *monitor, double timeout);

enum monitor_ending {
    MONITOR_STOP,  /* stop after a final sample */
    MONITOR_LEAVE, /* persistent samplers keep running */
};

/* Ends monitoring. Abandons the remaining nodes once none has sent anything for `timeout` seconds.
 * Ignores interrupts. */
void monitor_end(struct monitor *monitor, enum monitor_ending ending, double timeout);

/* Returns a map from node name to its totals so far, as in summary.json. */
NEVER_NULL struct value *monitor_get_totals(const struct monitor *monitor);

/* Returns a map from node name to its entry in monitoring.json. */
NEVER_NULL struct value *monitor_get_nodes(const struct monitor *monitor);

/* Returns each node's last sample, as rows of node, metric, instance and value. */
NEVER_NULL struct value *monitor_get_last_rows(const struct monitor *monitor);

/* The nodes of `e2c monitor`. */
struct monitor_hosts {
    const char *scheduler; /* slurm, oar, pbs, lsf or sge; NULL outside a job */
    const char *job;
    char *job_variable;  /* "NAME=ID" in the environment of the job's processes */
    struct node **nodes; /* this machine first; none is connected */
    size_t node_count;
};

/* Fills `hosts` with the nodes in `list`, or, if it is NULL, with those of the job that this
 * process runs in. */
[[nodiscard]] int monitor_hosts_find(struct monitor_hosts *hosts, const char *list,
                                     struct error *err);
void monitor_hosts_clear(struct monitor_hosts *hosts);
