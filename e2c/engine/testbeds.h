/* Checks of a scenario's testbeds that no single provider can make. */
#pragma once

#include "e2c/plan/plan.h"

void testbeds_check(const struct plan *plan, struct diagnostics *diagnostics);
