/* Descriptive statistics. */
#pragma once

#include "e2c/base/value.h"

struct series {
    double *items; /* sorted in ascending order */
    size_t count;
};

void numbers_sort(double *numbers, size_t count); /* ascending */

/* Returns the finite numbers of `list`, starting at index `first`. */
struct series series_from_list(const struct value *list, size_t first);
void series_clear(struct series *series);
#define autoseries [[gnu::cleanup(series_clear)]]

/* These return 0 if `series` has too few items. */
double series_get_quantile(const struct series *series, double fraction);
double series_get_median(const struct series *series);
double series_get_mean(const struct series *series);
double series_get_deviation(const struct series *series);

struct interval {
    double low, high;
};

/* Returns the two-sided critical value of Student's t distribution for the level `confidence`.
 * `degrees_of_freedom` is at least 1 and may be fractional. */
double compute_t_critical_value(double confidence, double degrees_of_freedom);

/* Returns the confidence interval of the mean. `series` must have at least two independent
 * samples. */
struct interval series_get_mean_interval(const struct series *series, double confidence);
