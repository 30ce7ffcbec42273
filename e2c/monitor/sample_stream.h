/* Internals of a monitor: one sample stream per node. */
#pragma once

#include "e2c/cluster/clock.h"
#include "e2c/cluster/cluster.h"
#include "e2c/cluster/membership.h"
#include "e2c/loop/loop.h"
#include "e2c/monitor/monitor.h"

#include <sys/types.h>

/* Period of clock comparisons, keep-alives to the nodes, and saves of monitoring.json. */
constexpr double MAINTENANCE_PERIOD_SECONDS = 30.0;

/* An agent that `e2c monitor` started over SSH exits after this long without a message. */
enum { AGENT_LEASE_SECONDS = 300 };

enum sample_stream_stage { STREAM_CONNECTING, STREAM_WAITING, STREAM_SAMPLING, STREAM_ENDED };

/* The position up to which the node's spool has been written to its CSV file. */
struct spool_cursor {
    int64_t position;
    off_t bytes;
    double time; /* of the last row */
};

struct sample_stream {
    struct monitor *monitor;
    struct node *node;
    bool owns_agent;
    bool has_process_selection;
    struct process_selection processes;
    struct fiber *fiber;
    struct call *call; /* set while samples are streaming */
    enum sample_stream_stage stage;
    bool is_duplicate; /* same machine as an earlier stream, under another name */
    struct node_clock clock;

    struct value *entry; /* in monitoring.json */
    struct value *totals;
    struct value *last_rows;
    int file;
    struct spool_cursor cursor;
    int64_t saved_position;
    bool is_low_on_memory;
};

struct monitor {
    char *directory; /* monitoring-data */
    struct monitor_settings settings;
    struct sample_stream **streams;
    size_t stream_count;
    struct value *saved_nodes; /* the nodes in monitoring.json from an earlier command */
    struct value *warnings;
    struct value *warning_counts; /* by kind, in this command */
    struct value *file_names;     /* the names in use */
    char *spool;                  /* the name of the nodes' spools */

    bool has_begun;
    bool is_ending;
    enum monitor_ending ending;
    bool is_unsaved;
    bool has_write_failed;
    bool machine_is_low_on_memory;
    double last_message_at;
    struct condition progress; /* a stream has changed stage */
    struct condition start_signal;
    struct condition change;
    struct fiber *saver;
};

/* sample_stream.c */

/* The fiber of one sample stream. */
void sample_stream_run(void *context); /* a struct sample_stream */

/* Asks the node to end its sample stream. */
void sample_stream_request_end(struct sample_stream *stream);

void sample_stream_fail(struct sample_stream *stream, const char *reason);

/* Returns the directory of simulated kernel files that tests give the agents, or nullptr. */
const char *sample_stream_get_simulated_root(void);

/* clock.c */

/* Measures the node's clock offset, records it, and applies it to later samples. */
[[nodiscard]] int sample_stream_compare_clocks(struct sample_stream *stream, struct error *err);

/* warnings.c */

/* `kind` is memory, clock or node. */
PRINTF_LIKE(4)
void sample_stream_warn(struct sample_stream *stream, const char *kind, double time,
                        const char *format, ...);

void sample_stream_check_memory(struct sample_stream *stream, const struct memory_status *memory,
                                double time);

/* data.c */

/* Loads the monitoring.json of an earlier command, if there is one. */
[[nodiscard]] int data_load(struct monitor *monitor, struct error *err);
void data_save(struct monitor *monitor);
void data_save_soon(struct monitor *monitor);

/* Initializes the entry and the cursor of a new `stream`. */
void data_register_stream(struct sample_stream *stream);

/* Opens the CSV file. With `is_resumed`, the node resends everything after the cursor. */
[[nodiscard]] int data_open(struct sample_stream *stream, bool is_resumed, struct error *err);
void data_append(struct sample_stream *stream, double time, const struct value *rows);

/* Returns the metric of the row that starts at `index` in `rows`, or NULL if there is no valid
 * row. */
const struct metric_description *get_row_metric(const struct value *rows, size_t index);
