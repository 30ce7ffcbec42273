/* Stubs for programs that rehearsal nodes lack. Each logs its call and succeeds. */
#pragma once

#include "e2c/plan/plan.h"

/* `programs` is a list of bare names and absolute paths. */
[[nodiscard]] int stubs_check(const struct value *programs, struct error *err);
[[nodiscard]] int stubs_install(const struct plan *plan, const struct value *programs,
                                struct error *err);

/* Emits stub_called for each call since the previous collection. */
[[nodiscard]] int stubs_collect(const struct plan *plan, struct error *err);
