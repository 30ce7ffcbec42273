/* Lookup of the files that are installed with the executable. */
#pragma once

#include "e2c/base/error.h"

/* Returns the absolute path of `name` in the executable's directory (build tree), or else in
 * ../lib/e2c relative to it (installation). Fails with ENOENT if neither exists. */
[[nodiscard]] char *find_installed_file(const char *name, struct error *err);
