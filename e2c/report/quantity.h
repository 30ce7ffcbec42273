/* Number formatting for the report, and axes with round ticks. */
#pragma once

#include "e2c/base/memory.h"

/* A short string returned by value. Use `.text` within the same expression, or store the struct. */
struct label {
    char text[160];
};

PRINTF_LIKE(1) struct label label_printf(const char *format, ...);
struct label label_number(double number); /* four significant digits; a dash for NaN */
struct label label_seconds(double seconds);
struct label label_date(double unix_time);                /* in UTC */
struct label label_count(size_t count, const char *noun); /* "1 node", "2 nodes" */

/* A unit and its multiples, each `step` times the previous one. */
struct display_unit {
    const char *names[7]; /* NULL-terminated */
    double step;
    double factor; /* converts a stored value to the first of `names` */
};

/* Borrows `name`, which may be NULL. An unknown unit has no multiples. */
struct display_unit unit_find(const char *name);
struct label label_quantity(double stored, const struct display_unit *unit);

/* Ticks run from `low` to `high`. On a logarithmic axis each tick is `step` times the previous
 * one. */
struct axis {
    double low, high, step;
    bool is_logarithmic;
    double divisor; /* a tick's label is its value divided by this */
    const char *unit;
};

/* Returns an axis that covers the finite range from `low` to `high`. */
struct axis axis_create_linear(double low, double high, const struct display_unit *unit);
struct axis axis_create_logarithmic(double low, double high,
                                    const struct display_unit *unit); /* low > 0 */
struct axis axis_create_time(double seconds); /* from 0 to exactly `seconds` */

size_t axis_count_ticks(const struct axis *axis);
double axis_get_tick(const struct axis *axis, size_t index);
struct label axis_format_tick(const struct axis *axis, size_t index);
double axis_get_fraction(const struct axis *axis, double value); /* 0 at `low` and 1 at `high` */
