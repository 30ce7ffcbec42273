/* The display's state, shared by display.c and waiting.c. */
#pragma once

#include "display.h"
#include "task.h"

#include "e2c/loop/loop.h"

struct display {
    struct screen screen;
    struct display_options options;
    char *result_directory;
    struct value *message_groups; /* for grouping similar messages; NULL outside a run */

    struct value *step; /* the current step's step_started event, or NULL */
    bool step_has_heading;
    bool step_has_failed_task;
    struct buffer failure_text; /* the cause of failure, for the run's last line */
    struct task_view **tasks;   /* the running tasks */
    size_t task_count;
    struct link_change_view {
        size_t shown_count;   /* in the current step */
        double shown_at_s;    /* `asked_s` of the last one shown */
        struct value *latest; /* the newest link_changed event, unless it was shown */
        size_t folded_count;  /* of those between the last one shown and `latest` */
    } link_changes;
    double busy_since; /* start time of the newest step or task */
    double reminder_after_s;

    struct fiber *watcher;
    struct condition stop;
    bool is_watching;
};

struct step_labels {
    const char *step;
    const char *heading;
    const char *activity;
};

/* Returns the labels for the step_started event `step`. */
struct step_labels display_get_step_labels(const struct value *step);

/* Prints `lines`, preceded by the step's heading if they are its first, so that a silent step
 * prints nothing. */
void display_print(struct display *display, const struct buffer *lines);

/* Resets the elapsed time shown and the reminder interval. */
void display_begin_waiting(struct display *display);
