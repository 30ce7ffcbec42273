/* Detects --set values that would have no effect, before anything is reserved. */
#pragma once

#include "e2c/engine/experiment.h"

/* Adds errors to `diagnostics`, and promotes its warnings about an ignored setting to errors. */
void settings_check(const struct experiment *experiment, const struct value *settings,
                    struct diagnostics *diagnostics);
