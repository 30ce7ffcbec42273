/* Selects the outlier lines to label in a chart with many lines. */
#include "chart.h"

#include "e2c/base/statistics.h"

#include <math.h>

/* A line is an outlier if its mean, maximum or minimum is this many robust deviations from the
 * median line's. The deviation is at least a fraction of the chart's height, so that invisible
 * differences among nearly equal lines are not outliers. */
constexpr double outlier_deviations = 5;
constexpr double min_deviation_fraction = 0.02;
constexpr double deviations_per_median_distance = 1.4826;

static double get_mean(const struct sample_series *signal)
{
    return signal->sum / (double)signal->count;
}

static double get_maximum(const struct sample_series *signal)
{
    return signal->high;
}

static double get_minimum(const struct sample_series *signal)
{
    return signal->low;
}

static double compute_median(double *numbers, size_t count)
{
    numbers_sort(numbers, count);
    return series_get_median(&(struct series){numbers, count});
}

static void raise_scores(const struct chart *chart,
                         double (*get_statistic)(const struct sample_series *), double height,
                         double *scores)
{
    size_t count = chart->line_count;
    autofree double *numbers = xcalloc(count, sizeof *numbers);
    for (size_t i = 0; i < count; i++)
        numbers[i] = get_statistic(chart->lines[i].signal);
    double median = compute_median(numbers, count);
    for (size_t i = 0; i < count; i++)
        numbers[i] = fabs(numbers[i] - median);
    double deviation = fmax(deviations_per_median_distance * compute_median(numbers, count),
                            min_deviation_fraction * height);
    for (size_t i = 0; i < count && deviation > 0; i++)
        scores[i] =
            fmax(scores[i], fabs(get_statistic(chart->lines[i].signal) - median) / deviation);
}

static int compare_scores(const void *left, const void *right, void *context)
{
    const double *scores = context;
    size_t a = *(const size_t *)left, b = *(const size_t *)right;
    if (scores[a] != scores[b])
        return scores[a] > scores[b] ? -1 : 1;
    return (a > b) - (a < b);
}

size_t chart_find_outliers(const struct chart *chart, size_t *indexes)
{
    double height = 0;
    for (size_t i = 0; i < chart->line_count; i++)
        height = fmax(height, fabs(chart->lines[i].signal->high));
    autofree double *scores = xcalloc(chart->line_count, sizeof *scores);
    raise_scores(chart, get_mean, height, scores);
    raise_scores(chart, get_maximum, height, scores);
    raise_scores(chart, get_minimum, height, scores);
    size_t count = 0;
    for (size_t i = 0; i < chart->line_count; i++) {
        if (scores[i] > outlier_deviations)
            indexes[count++] = i;
    }
    qsort_r(indexes, count, sizeof *indexes, compare_scores, scores);
    return count;
}
