/* Compares the files that tasks read on the controller with the copies made at the start of the
 * run. */
#pragma once

#include "e2c/base/value.h"

#include <time.h>

struct read_input {
    const char *path; /* a file or a directory */
    const char *name; /* its path in the copied directory; "" for the directory itself */
    const char *kind; /* "scenario" or "artifacts" */
    const struct value *index;
    time_t copied;
};

/* Sets KIND/NAME in the map `differences` to "changed", "new" or "gone" for each file at or below
 * `input` that differs from its index entry. */
void reads_compare(const struct read_input *input, struct value *differences);

/* Copies `path`, a file outside the scenario and artifacts directories, into `store`, and subtracts
 * its size from `*available_bytes`. Returns 1 with its path in the store in `*copy`, 0 if the file
 * may be private or is too large, or -1. */
[[nodiscard]] int reads_copy_external_file(const char *path, const char *store,
                                           uint64_t *available_bytes, char **copy,
                                           struct error *err);
