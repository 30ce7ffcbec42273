/* Formatting of a link's checks in network-validate.yaml. */
#pragma once

#include "quantity.h"

#include "e2c/base/value.h"

enum { VALIDATION_FORMAT_READ = 1 };

/* Returns whether `check`, a member of a link, is a check worth showing. Zero loss that was also
 * specified is not. */
bool link_check_is_informative(const struct value *check);

/* Formats `figure` in the unit of `check`. */
struct label link_format_value(const struct value *check, double figure);
