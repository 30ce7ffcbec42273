/* Parses a bash file that only assigns variables, without executing it. */
#pragma once

#include "e2c/base/value.h"

/* Adds each variable in `path` to the map `variables`, as a string or a list of strings with its
 * source location. Supports quotes, comments, `+=`, `export` and references to variables already in
 * the map. Any value that needs a shell to evaluate is an error. */
[[nodiscard]] int assignments_read(const char *path, struct value *variables, struct error *err);
