/* Renders events as progress output. */
#pragma once

#include "e2c/base/value.h"

#include <stdio.h>

struct display_options {
    bool debug;         /* show debug messages */
    bool output;        /* show task output, labelled by node */
    bool calls;         /* show each task's command or arguments */
    bool failures_only; /* omit the lines of successful tasks */
};

struct display;

NEVER_NULL struct display *display_create(FILE *stream);
void display_destroy(struct display *display);
DEFINE_SCOPED(display, display_destroy)

/* Returns the program's display (borrowed), which main() subscribes to the events. */
NEVER_NULL struct display *display_get_stderr(void);

void display_configure(struct display *display, struct display_options options);

/* An event_listener whose context is the display. */
void display_event(const char *kind, const struct value *event, void *context);

/* Prints the calls of running tasks, which are otherwise buffered to group equal ones. */
void display_flush_calls(struct display *display);

/* Between these two calls, a fiber shows what is pending: in a live area on a terminal, and
 * otherwise as periodic lines. */
void display_start_watching(struct display *display);
void display_stop_watching(struct display *display);
