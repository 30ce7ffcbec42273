/* The event stream, from which the terminal output, events.jsonl and workflow-validate.out are
 * produced. Code below cli/ emits events and never prints.
 *
 * An event is a map with "event" (its kind) and "time" (seconds since the Unix epoch).
 * docs/results.md lists the kinds stored in events.jsonl, with their keys. These kinds are sent to
 * listeners but not stored:
 *
 *   task_output    task, node, stream (stdout, stderr), text; stored in the task's own files
 *   sweep_started  folder
 *   sweep_ended    folder, status */
#pragma once

#include "e2c/base/value.h"

typedef void event_listener(const char *kind, const struct value *event, void *context);

void event_subscribe(event_listener *listener, void *context);
void event_unsubscribe(event_listener *listener, void *context);

/* Takes ownership of the map `fields`. */
void event_emit(const char *kind, struct value *fields);

void event_message(const char *level, struct source_location location, const char *text,
                   const char *hint);
PRINTF_LIKE(1) void event_debug(const char *format, ...);
PRINTF_LIKE(1) void event_info(const char *format, ...);
PRINTF_LIKE(1) void event_note(const char *format, ...);
PRINTF_LIKE(1) void event_warning(const char *format, ...);
void event_error(const struct error *err);
