/* The seed of a run's random numbers, recorded so that the run can be repeated. */
#pragma once

#include "e2c/base/memory.h"

#include <stdint.h>

/* Starts a run and returns its seed, borrowed. The first seed is $E2C_SEED or random; each later
 * seed is derived from the previous one. */
NEVER_NULL const char *seed_begin_run(void);

/* Returns 32 hexadecimal digits. Each `stream`, a node name or NULL, has its own sequence, so the
 * order of calls among nodes does not matter. Outside a run the digits are unseeded. */
NEVER_NULL char *seed_generate_hex(const char *stream);

/* Returns the next SplitMix64 number, in [0, 1). The sequence for a given `state` must be identical
 * in every version and on every machine, because a sweep's points are derived from it. */
double seed_next_uniform(uint64_t *state);
