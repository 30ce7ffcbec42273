/* Comparison of two runs or sweeps. docs/diff.md gives the rules and the output format. */
#pragma once

#include "e2c/base/value.h"

enum { DIFF_FORMAT = 1 };

/* Compares `b` with the reference `a`; each is a result directory, a sweep directory, an archive or
 * an unpacked archive. `tolerances` (see scenario/tolerance.h; may be NULL) override the
 * scenario's. Fails with STATUS_USAGE if either is unreadable. Strings in the result are
 * untrusted. */
[[nodiscard]] struct value *diff_compare(const char *a, const char *b,
                                         const struct value *tolerances, struct error *err);
