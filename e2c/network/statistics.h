/* The statistics for link verdicts. */
#pragma once

#include "e2c/base/statistics.h"

constexpr double Z_99 = 2.576;
constexpr double Z_999 = 3.291;
constexpr double Z_CERTAIN = 4.417; /* error probability of 1 in 100,000 */

/* Returns the finite values among the `count` `numbers`. */
struct series series_copy(const double *numbers, size_t count);

void series_drop_below(struct series *series, double minimum);

/* Returns the half-width of the median's 99 % confidence interval. It uses ranks, so it holds for
 * any distribution. */
double series_median_uncertainty(const struct series *series);

/* Returns the likelihood-ratio confidence interval for the proportion of `hits` in `trials`, at the
 * z-score `z`. */
struct interval proportion_interval(double hits, double trials, double z);
