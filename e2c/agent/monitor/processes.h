/* Tracks the resource usage of a set of processes, including those that start and exit between two
 * scans. */
#pragma once

#include "e2c/base/memory.h"

#include <sys/types.h>

/* Selects the member processes. Descendants of a member are members; the calling process and its
 * descendants never are. */
struct process_scope {
    pid_t root;                   /* a subreaper, whose children are members; or 0 */
    bool includes_existing;       /* include processes that existed at the first scan */
    bool includes_user_processes; /* include the user's other processes; with `root`, only those of
                                     `job` */
    const char *job; /* "NAME=ID" in a job's environment, or NULL; other jobs are excluded */
    pid_t agent;     /* excluded from `includes_user_processes` */
};

enum usage_counter {
    COUNTER_USER_TIME,
    COUNTER_SYSTEM_TIME,
    COUNTER_READ_BYTES,
    COUNTER_WRITTEN_BYTES,
    USAGE_COUNTER_COUNT
};

/* In seconds and bytes. */
struct usage {
    bool is_known;                        /* /proc shows this namespace's processes */
    bool has_io;                          /* the kernel has per-process I/O accounting */
    double counters[USAGE_COUNTER_COUNT]; /* since the first scan */
    double count;
    double resident, virtual, shared, anonymous;
    double max_shared; /* of any one process */
    double peak_resident, peak_virtual, peak_shared;
};

struct processes;

NEVER_NULL struct processes *processes_create(struct process_scope scope);
void processes_destroy(struct processes *processes);

void processes_update(struct processes *processes);

/* Records the peak `resident` size of an exited member. */
void processes_record_peak(struct processes *processes, double resident);

/* Returns the usage (borrowed), which each update refreshes. */
NEVER_NULL const struct usage *processes_get_usage(const struct processes *processes);
