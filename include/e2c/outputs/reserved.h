/* The paths of e2c's records, which no task may write or delete: the scenario's .e2c, and the
 * reserved names in each of its result and sweep directories. */
#pragma once

#include "e2c/base/value.h"

/* A task's file that has a reserved name gets this prefix. */
#define REDIRECT_PREFIX "fetched-"

/* Returns whether `name` is reserved at the top level of a result directory. */
bool reserved_name_matches(const char *name);

/* Whether a configuration called `name` can have a subdirectory of a result directory. */
bool reserved_accepts_configuration(const char *name);

/* In the functions below, `scenario_directory` has its symbolic links resolved, and `path` comes
 * from output_path_resolve(). */

/* Returns `path` as an absolute path, with symbolic links and ".." resolved in its existing
 * ancestors. The last component is resolved only if it is a directory. A trailing slash is
 * preserved. */
NEVER_NULL char *output_path_resolve(const char *path);

/* Returns the path to write instead if `path` is reserved or below a reserved path, otherwise
 * NULL. */
char *reserved_path_redirect(const char *scenario_directory, const char *path);

/* Returns whether deleting `path` would delete a record, or part of a run other than the one in
 * `result_directory`. */
bool reserved_path_is_undeletable(const char *scenario_directory, const char *result_directory,
                                  const char *path);

/* Returns a map from each record in `result_directory` to its first bytes. A command on the
 * controller cannot be denied access to the records, so its effect is checked afterwards. */
NEVER_NULL struct value *reserved_files_snapshot(const char *result_directory);

/* Returns the list of names in `snapshot` that have since been deleted or overwritten. Renames an
 * overwritten file with REDIRECT_PREFIX, so that e2c does not overwrite it in turn. */
NEVER_NULL struct value *reserved_files_check(const char *result_directory,
                                              const struct value *snapshot);
