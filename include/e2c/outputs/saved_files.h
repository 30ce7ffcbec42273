/* Tracks the files that tasks and plugins save on the controller.
 *
 * Before a file is deleted or replaced by different content, it is preserved as
 * RESULT/replaced/NODE/VERSION/PATH. This applies to every file in the result directory, and
 * elsewhere to the files saved by this run, an earlier repeat or another run of its sweep, which
 * RESULT/saved-files.jsonl lists. Later runs overwrite the scenario and artifacts directories, so
 * output saved there is also copied into RESULT/saved-files/. */
#pragma once

#include "e2c/base/value.h"

/* The source of a saved file. The strings are borrowed. */
struct file_origin {
    const char *scenario_directory;
    const char *result_directory; /* of the run, not of a configuration */
    const char *app_conf;         /* or NULL */
    int repeat;                   /* 0-based */
    const char *node;
    const char *source; /* the file or tree on the node */
    /* Set if the file is output that is also copied to RESULT/saved-files/; otherwise NULL. */
    const char *artifacts_directory;
};

/* Every `path` comes from output_path_resolve(). */

/* Returns the path to write for `path`: `path` itself unless it is reserved. */
NEVER_NULL char *saved_file_redirect(const struct file_origin *origin, const char *path);

/* Preserves the old content of `path`, now at `old_path` (usually `path`), unless it equals the
 * content of `new_path`. `new_path` is NULL for a deletion. It may suspend the fiber, but its
 * decision holds on return: replace `path` before the next suspension. */
[[nodiscard]] int saved_file_preserve(const struct file_origin *origin, const char *path,
                                      const char *old_path, const char *new_path,
                                      struct error *err);

/* Records that `path` now holds a file from `origin`. */
[[nodiscard]] int saved_file_register(const struct file_origin *origin, const char *path,
                                      struct error *err);

/* Returns whether `path` may hold a file from another origin, in which case equal size and time do
 * not imply equal content. */
bool saved_file_has_other_origin(const struct file_origin *origin, const char *path);

/* Emits one warning for all files preserved, and one for all redirected, since the last call. */
void saved_files_report(struct source_location location);
