/* Fingerprints of the files that a sweep's runs may read, to detect changes. */
#pragma once

#include "e2c/base/value.h"

struct input_files {
    const char *scenario_directory; /* both are absolute */
    const char *artifacts_directory;
    const char *sweep_file;
    struct value *plan_files; /* keys: the paths of the scenario's files and of its plugins */
    struct value *cache;      /* avoids rereading unchanged files */
};

/* Returns a map from a name such as "artifacts/run.sh" to a digest. The names of the sweep's file
 * and of the files in `plan_files` begin with "plan/". */
NEVER_NULL struct value *fingerprints_compute(const struct input_files *files);

/* Returns the names in `before` whose files are changed or missing in `now`. */
NEVER_NULL struct value *fingerprints_list_changed(const struct value *before,
                                                   const struct value *now);

/* Removes from `fingerprints` the files that runs in `sweep_directory` saved, which are outputs. */
void fingerprints_remove_saved_files(struct value *fingerprints, const struct input_files *files,
                                     const char *sweep_directory);
