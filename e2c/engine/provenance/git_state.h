#pragma once

#include "e2c/base/value.h"

/* Returns {commit, [branch], dirty} for the repository that contains `directory`, or NULL if there
 * is none. Runs none of the repository's hooks, monitors or filters, and does not write to it. */
struct value *git_read_state(const char *directory);
