#include "pooled_variance.h"

#include "rows.h"

#include "e2c/base/statistics.h"

#include <math.h>

/* The family-wise false positive rate of a comparison's tests. */
constexpr double false_positive_rate = 0.01;

/* With few runs the test has almost no power, which must not count as agreement. */
constexpr double max_agreement_factor = 10;

/* The degrees of freedom borrowed from other points: enough to stabilize two or three repeats, and
 * few enough that a noisy point keeps its own variance. */
constexpr double max_borrowed = 4;

/* For independent rows, the lag-1 autocorrelation times sqrt(count) exceeds this once in 1,000. */
constexpr double max_autocorrelation_score = 3.1;

/* Returns false for a time series, in which each row correlates with the previous one, as during an
 * outage. */
static bool are_rows_independent(const struct value *rows)
{
    autoseries struct series series = series_from_list(rows, 0);
    double mean = series_get_mean(&series), previous = 0, products = 0, squares = 0;
    LIST_EACH (row, rows) {
        double residual = value_as_float(row, mean) - mean;
        products += residual * previous;
        squares += residual * residual;
        previous = residual;
    }
    bool is_constant = series.count == 0 || series.items[0] == series.items[series.count - 1];
    return is_constant ||
           products * sqrt((double)series.count) <= max_autocorrelation_score * squares;
}

static struct value *get_samples(const struct value *runs, bool is_within_run)
{
    if (is_within_run)
        return value_ref(list_get(runs, 0));
    struct value *means = value_list();
    LIST_EACH (run, runs) {
        autoseries struct series rows = series_from_list(run, 0);
        list_add(means, value_float(series_get_mean(&rows)));
    }
    return means;
}

struct pooled_variance pooled_variance_compute(const struct value *a, const struct value *b)
{
    struct pooled_variance variance = {.is_within_run = value_get_count(a) == 1 &&
                                                        value_get_count(b) == 1 &&
                                                        are_rows_independent(list_get(a, 0)) &&
                                                        are_rows_independent(list_get(b, 0)),
                                       .is_positive = true};
    double squares = 0;
    for (int side = 0; side < 2; side++) {
        autovalue struct value *samples = get_samples(side ? b : a, variance.is_within_run);
        autoseries struct series series = series_from_list(samples, 0);
        double degrees_of_freedom = fmax((double)series.count - 1, 0);
        variance.counts[side] = series.count;
        variance.means[side] = series_get_mean(&series);
        variance.is_positive &= series.count > 0 && series.items[0] > 0;
        variance.degrees_of_freedom += degrees_of_freedom;
        squares += degrees_of_freedom * pow(series_get_deviation(&series), 2);
    }
    variance.variance = variance.degrees_of_freedom > 0 ? squares / variance.degrees_of_freedom : 0;
    return variance;
}

double compute_max_agreement_gap(const struct value *a, const struct value *b,
                                 const char *tolerance)
{
    /* The variance within one run does not estimate the variance between runs, so it is not
     * used. */
    autovalue struct value *before = get_samples(a, false);
    autovalue struct value *after = get_samples(b, false);
    return compute_max_noise_gap(before, after, tolerance);
}

static double get_squared_mean(const struct pooled_variance *variance)
{
    return variance->means[0] * variance->means[1];
}

static bool has_relative_variance(const struct pooled_variance *variance)
{
    return variance->degrees_of_freedom > 0 && variance->is_positive && !variance->is_within_run;
}

/* Uses the median, so that one outlier hides no change in the other points. */
struct typical_noise typical_noise_estimate(const struct pooled_variance *const *points,
                                            size_t count)
{
    autovalue struct value *relative_variances = value_list();
    double degrees_of_freedom = 0;
    for (size_t i = 0; i < count; i++) {
        if (!has_relative_variance(points[i]))
            continue;
        /* The median bias of a variance estimate, by the Wilson-Hilferty approximation. */
        double bias = pow(1 - 2 / (9 * points[i]->degrees_of_freedom), 3);
        list_add(relative_variances,
                 value_float(points[i]->variance / get_squared_mean(points[i]) / bias));
        degrees_of_freedom += points[i]->degrees_of_freedom;
    }
    autoseries struct series series = series_from_list(relative_variances, 0);
    return (struct typical_noise){series_get_median(&series), degrees_of_freedom};
}

struct significance_limits compute_significance_limits(const struct pooled_variance *variance,
                                                       struct typical_noise typical,
                                                       size_t test_count)
{
    bool borrows = has_relative_variance(variance) && typical.relative_variance > 0;
    double borrowed =
        borrows
            ? fmin(max_borrowed, (typical.degrees_of_freedom - variance->degrees_of_freedom) / 2)
            : 0;
    double degrees_of_freedom = variance->degrees_of_freedom + borrowed;
    double blended_variance = variance->variance;
    if (borrowed > 0)
        blended_variance = fmax(
            blended_variance, (variance->degrees_of_freedom * blended_variance +
                               borrowed * typical.relative_variance * get_squared_mean(variance)) /
                                  degrees_of_freedom);
    double error = sqrt(blended_variance *
                        (1 / (double)variance->counts[0] + 1 / (double)variance->counts[1]));
    double t =
        compute_t_critical_value(1 - false_positive_rate / (double)test_count, degrees_of_freedom);
    double min_limit = variance->is_within_run ? sqrt(blended_variance) : 0;
    return (struct significance_limits){fmax(min_limit, error * fmin(t, max_agreement_factor)),
                                        fmax(min_limit, error * t)};
}
