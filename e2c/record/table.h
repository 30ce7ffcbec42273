/* A run's results.csv, generated from its task_values events. */
#pragma once

#include "e2c/base/value.h"

/* Adds `event` to the map `batches`, replacing any event with the same key. */
void table_add(struct value *batches, const struct value *event);

/* Returns the events in the file `path` whose `key` equals `expected`. Skips a truncated line. */
[[nodiscard]] struct value *events_read_matching(const char *path, const char *key,
                                                 const char *expected, struct error *err);

/* Adds the events that earlier commands wrote to events.jsonl in `directory`. */
[[nodiscard]] int table_load(struct value *batches, const char *directory, struct error *err);

/* Records in `run`, the content of run.json, that the tasks of `phase` before `first_task` are
 * superseded. */
void table_restart_phase(struct value *run, const char *phase, const char *app_conf,
                         int64_t first_task);

/* Writes the table and records it in `run`. Does not overwrite a results.csv that a task saved. */
[[nodiscard]] int table_write(const struct value *batches, const char *directory, struct value *run,
                              struct error *err);
