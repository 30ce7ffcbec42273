/* Turns what the nodes read back around a launch into violations. */
#pragma once

#include "readings.h"

/* Reports one link_mismatch for all the nodes that are not shaped as `config` says, and adds them
 * to network-validate.yaml. `when` is "before launch" or "after launch". */
void review_shaping(const struct network_config *config, const struct readings *readings,
                    const char *when, const char *result_directory);

/* Emits `emulator_checked`. Reports emulator_overload for lost packets, and for late ones. */
void review_emulator_load(const struct plan *plan, const struct readings *readings);
