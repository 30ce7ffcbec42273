#pragma once

#include "e2c/archive/archive.h"

/* Reads --max-size and --max-files from `flags` into `limits`. */
[[nodiscard]] int read_archive_limits(const struct value *flags, struct archive_limits *limits,
                                      struct error *err);
