/* The display's state for one running task. The functions append to `lines`, which the caller
 * prints. */
#pragma once

#include "screen.h"

#include "e2c/base/value.h"

struct task_view {
    struct value *start;      /* its task_started event */
    struct value *results;    /* node name to its task_result event */
    struct value *calls;      /* calls not yet shown; see task_call_add_to_groups() */
    struct value *unreported; /* failed results not yet shown */
    double unreported_since;
    struct value *partial_lines; /* "stream node" to its unterminated output */
    struct buffer last_output;   /* the newest output line, prefixed with its node's name */
    int label_width;
    double started;
};

NEVER_NULL struct task_view *task_view_create(const struct value *start);
void task_view_destroy(struct task_view *task);

void task_view_record_result(struct task_view *task, const struct value *result);

/* Appends the calls not yet shown, each prefixed with the nodes that made it. */
void task_view_flush_calls(struct task_view *task, const struct screen *screen,
                           struct buffer *lines);

/* Records `output`. If `lines` is not NULL, appends each completed line, labelled by node. */
void task_view_record_output(struct task_view *task, const struct value *output,
                             const struct screen *screen, struct buffer *lines);

/* Appends the unterminated output. */
void task_view_flush_output(struct task_view *task, const struct screen *screen,
                            struct buffer *lines);

/* Returns the names of the nodes that have no result yet. */
NEVER_NULL struct value *task_view_list_pending_nodes(const struct task_view *task);

bool task_view_has_failed(const struct task_view *task);

/* Completes a line that has `column` characters of results with the task's name, and with `time`
 * unless it is NULL. */
void task_view_add_name(const struct task_view *task, size_t column, const char *time,
                        const struct screen *screen, struct buffer *lines);

/* Appends the task's summary line with its grouped results, and its `debug` output. */
void task_view_add_summary(const struct task_view *task, double seconds,
                           const struct screen *screen, struct buffer *lines);

/* Appends the failures not yet shown, grouping equal ones. Their file paths are relative to
 * `result_directory`. */
void task_view_add_failures(struct task_view *task, const char *result_directory,
                            const struct screen *screen, struct buffer *lines);
