/* Logs the lookups and files that templates and tasks read on the controller, for the run's
 * provenance. */
#pragma once

#include "e2c/base/value.h"

/* Both return the entries logged since their last call, without duplicates, and clear them. */
NEVER_NULL struct value *lookup_log_take(void); /* a list of {lookup, terms, values, [secret]} */
/* a map from path to true if only used as PATH_SENT */
NEVER_NULL struct value *lookup_log_take_paths(void);

void lookup_log_add(const char *name, const struct value *terms, const struct value *values);

/* `artifacts` may be NULL. */
void lookup_log_set_input_directories(const char *scenario, const char *artifacts);

/* Registers the secrets in `content`, which a lookup read from `path`. Returns true if the file is
 * private. */
bool lookup_log_add_file(const char *path, const struct buffer *content);

/* Marks the logged call as secret: it was made under no_log, or read a private file. */
void lookup_log_hide(const char *name, const struct value *terms, const struct value *values);

enum path_use {
    PATH_CHECKED, /* during checks, possibly for a task that will be skipped */
    PATH_SENT,    /* as a task's source */
    PATH_PRIVATE, /* by a lookup, or under no_log */
};

void lookup_log_add_path(const char *path, enum path_use use); /* NULL is ignored */
