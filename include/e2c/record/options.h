/* The options of a recorded run or sweep in a common form, and the files that a record names. */
#pragma once

#include "e2c/record/provenance.h"

/* Returns a map with every key of `options` in provenance.json. `set` is a map as in
 * scenario/settings.h, and `repeat` is the run's index; a sweep has `seed` instead. `summary` is
 * run.json or sweep.json. The values are untrusted and may have any type. */
[[nodiscard]] struct value *read_recorded_options(const struct provenance *provenance,
                                                  const struct value *summary, struct error *err);

/* Returns the real path of `name`, or NULL unless it exists below `directory`. Both may be NULL. */
char *resolve_recorded_path(const char *directory, const char *name);
