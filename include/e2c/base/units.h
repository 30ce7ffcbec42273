/* Parsing and formatting of quantities with units. The parsers reject trailing characters and
 * ambiguous units, and quote `text` in the error message. */
#pragma once

#include "e2c/base/error.h"

#include <stdint.h>

[[nodiscard]] int parse_delay(const char *text, uint64_t *microseconds,
                              struct error *err); /* "10 ms" */
[[nodiscard]] int parse_rate(const char *text, uint64_t *bits_per_second,
                             struct error *err); /* "0.1gbit" */
[[nodiscard]] int parse_percent(const char *text, double *percent,
                                struct error *err); /* "0.1%", "0.1" */
[[nodiscard]] int parse_walltime(const char *text, uint64_t *seconds,
                                 struct error *err); /* "2:30" */
[[nodiscard]] int parse_size(const char *text, uint64_t *bytes,
                             struct error *err); /* "512M", "2 GiB" */
/* Size prefixes are powers of 1024 in any spelling. A size without a unit is in bytes. */

/* Formatting for display: "2 ms", "10 Gbit/s", "1 min 05 s". */
NEVER_NULL char *format_delay(double microseconds);
NEVER_NULL char *format_rate(double bits_per_second);
NEVER_NULL char *format_seconds(double seconds);
