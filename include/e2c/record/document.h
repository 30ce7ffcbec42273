/* JSON files that carry a format number, such as run.json and the deployment's state. */
#pragma once

#include "e2c/base/value.h"

/* Reads `path`. Fails unless it is a map whose "format" is from 1 to `newest_format`. */
[[nodiscard]] struct value *document_read(const char *path, int newest_format, struct error *err);

/* Replaces `path` atomically with respect to readers and SIGKILL. If `durable`, the new content
 * also survives power loss, and the call suspends the fiber: see base/blocking.h. */
[[nodiscard]] int document_write(const char *path, const struct value *content, bool durable,
                                 struct error *err);

/* Returns the current time as these files store it: seconds since the Unix epoch, rounded to
 * milliseconds. */
NEVER_NULL struct value *document_get_timestamp(void);
