/* When each event took effect on each node, and the `link_changed` events and violations that
 * follow from it. It makes no request. */
#pragma once

#include "e2c/network/config.h"

struct event_log {
    const struct network_config *config;
    double launch_time;    /* on the controller's wall clock */
    size_t recorded_count; /* the first events, which an earlier command has emitted */
    size_t next_index;     /* of the first event that is not evaluated yet */

    struct node_log {
        double *applied_s; /* for its first `applied_count` events */
        size_t applied_count;
        size_t next_position; /* in its events, of the first that is not evaluated yet */
        double start_wall_time;
    } *nodes;
    size_t *pending_node_counts; /* by event */

    size_t missed_count, first_missed_index;
    size_t late_count, latest_index;
    double max_lateness_s;
};

/* Borrows `config`. */
struct event_log event_log_create(const struct network_config *config);
void event_log_clear(struct event_log *log);

/* Sets `recorded_count` from events.jsonl, and from `launch_time`. */
[[nodiscard]] int event_log_load_recorded(struct event_log *log, const char *result_directory,
                                          struct error *err);

/* The index of the first event that `node` has not reported, or SIZE_MAX if it has reported all. */
size_t event_log_get_pending_event(const struct event_log *log, size_t node);

/* `status` answers a query whose `first_index` was the node's `applied_count`. */
void event_log_add_status(struct event_log *log, size_t node, const struct timeline_status *status);

/* Emits the next events in order, as long as they are due at `elapsed_s` and all their nodes have
 * reported them. With `is_final`, it goes through all, and counts the others as missed. */
void event_log_emit(struct event_log *log, double elapsed_s, bool is_final);

/* These report `event_missed`, if any event was late or missed. `cause` says why the timeline
 * ended, and `advice` is appended to the message. */
void event_log_report_late(const struct event_log *log);
void event_log_report_missed(const struct event_log *log, const char *cause, const char *advice);

double get_event_time_s(const struct plan *plan, size_t event_index);
