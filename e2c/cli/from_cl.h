/* Converts the two configuration files of Remus's cl.sh to a scenario. */
#pragma once

#include "e2c/base/value.h"

/* Returns a map from each scenario file's stem to its content. */
[[nodiscard]] struct value *from_cl_convert(const char *config, const char *experiment,
                                            struct error *err);
