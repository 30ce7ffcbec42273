/* Text output of `diff` and `reproduce`. */
#pragma once

#include "e2c/base/value.h"

// clang-format off
#define FLAG_TOLERANCE {"tolerance", 0, "[RESULT=]AMOUNT", \
    "results this close agree: 5%, a number, or any; may be repeated"}
// clang-format on

/* Prints `comparison` to standard output. Long lists are truncated unless `show_all` is set. */
void comparison_print(const struct value *comparison, bool show_all);
