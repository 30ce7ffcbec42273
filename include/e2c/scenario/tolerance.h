/* The deviation allowed for a reproduced result: `tolerance` in layers_services.yaml, and
 * --tolerance. Tolerances are a map from a result name or glob pattern to the amount as written. */
#pragma once

#include "e2c/base/diagnostics.h"
#include "e2c/base/value.h"

/* Reads `written`: one amount for all results, a map of amounts, or NULL. Adds an error for each
 * invalid amount and omits it. */
NEVER_NULL struct value *tolerances_read(const struct value *written,
                                         struct diagnostics *diagnostics);

/* Parses `words`, a list of "AMOUNT" or "NAME=AMOUNT", or NULL. Fails with STATUS_USAGE. */
[[nodiscard]] struct value *tolerances_parse(const struct value *words, struct error *err);

/* Returns the amount for exactly `name`, or else for the longest matching pattern, or NULL.
 * Borrowed. */
const char *tolerance_find(const struct value *tolerances, const char *name);

/* Returns the absolute deviation from `reference` that `amount` allows; infinite for "any". */
double tolerance_get_width(const char *amount, double reference);
