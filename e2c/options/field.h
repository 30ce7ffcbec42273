/* Access to the field of an option as a value: a bool, string, integer, float, list or map. A
 * validation is its name. */
#pragma once

#include "e2c/options/options.h"

constexpr int MAX_OPTION_COUNT = 1000000;

/* NULL for a NULL pointer. */
struct value *option_get_value(const struct run_option *option, const struct run_options *options);

/* Takes `value`, which must pass option_accepts_value(); NULL sets the default. */
void option_set_value(const struct run_option *option, struct run_options *options,
                      struct value *value, struct value *storage);

/* Whether `value` has the type of `option`, and is in range. */
bool option_accepts_value(const struct run_option *option, const struct value *value);

/* Applies `option->check_name` to each item of `names`. */
[[nodiscard]] int option_check_names(const struct run_option *option, const struct value *names,
                                     struct error *err);

NEVER_NULL struct value *option_get_default(const struct run_option *option);
bool option_is_default(const struct run_option *option, const struct value *value); /* or NULL */
