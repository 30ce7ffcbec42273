/* Significance limits for the difference of two means; docs/diff.md gives the method. */
#pragma once

#include "e2c/base/value.h"

/* The measurements of one quantity on both sides. */
struct pooled_variance {
    size_t counts[2];
    double means[2];
    double variance;           /* pooled */
    double degrees_of_freedom; /* 0 if the variance cannot be estimated */
    bool is_positive;
    bool is_within_run; /* the samples are the rows of one run on each side */
};

/* `a` and `b` are non-empty lists with a list of numbers for each run. */
struct pooled_variance pooled_variance_compute(const struct value *a, const struct value *b);

/* Returns the difference above which the means never agree, however weak the test is. */
double compute_max_agreement_gap(const struct value *a, const struct value *b,
                                 const char *tolerance);

/* The typical noise of one result across the points of a sweep. */
struct typical_noise {
    double relative_variance; /* the variance divided by the squared mean */
    double degrees_of_freedom;
};

struct typical_noise typical_noise_estimate(const struct pooled_variance *const *points,
                                            size_t count);

struct significance_limits {
    double agreement; /* the means agree up to this difference */
    double change;    /* the means differ above this difference */
};

/* Computes the limits for one of `test_count` simultaneous tests. `variance->degrees_of_freedom`
 * must be positive. */
struct significance_limits compute_significance_limits(const struct pooled_variance *variance,
                                                       struct typical_noise typical,
                                                       size_t test_count);
