#include "e2c/base/statistics.h"

#include <math.h>

static int compare_numbers(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void numbers_sort(double *numbers, size_t count)
{
    if (count > 1)
        qsort(numbers, count, sizeof *numbers, compare_numbers);
}

struct series series_from_list(const struct value *list, size_t first)
{
    struct series series = {xcalloc(value_get_count(list) + 1, sizeof(double))};
    for (size_t i = first; i < value_get_count(list); i++) {
        double number = value_as_float(list_get(list, i), NAN);
        if (isfinite(number))
            series.items[series.count++] = number;
    }
    numbers_sort(series.items, series.count);
    return series;
}

void series_clear(struct series *series)
{
    free(series->items);
}

double series_get_quantile(const struct series *series, double fraction)
{
    if (!series->count)
        return 0;
    double rank = fraction * (double)(series->count - 1);
    double below = series->items[(size_t)floor(rank)], above = series->items[(size_t)ceil(rank)];
    return below + (above - below) * (rank - floor(rank));
}

double series_get_median(const struct series *series)
{
    return series_get_quantile(series, 0.5);
}

double series_get_mean(const struct series *series)
{
    double mean = 0; /* a running mean, which is exact for equal numbers */
    for (size_t i = 0; i < series->count; i++)
        mean += series->items[i] / (double)(i + 1) - mean / (double)(i + 1);
    return mean;
}

double series_get_deviation(const struct series *series)
{
    double mean = series_get_mean(series), squares = 0;
    for (size_t i = 0; i < series->count; i++)
        squares += pow(series->items[i] - mean, 2);
    return series->count > 1 ? sqrt(squares / (double)(series->count - 1)) : 0;
}

/* With t = sqrt(freedom) tan(angle), the density over the angle is cos^(freedom - 1), scaled. */
static double compute_central_probability(double angle, double degrees_of_freedom)
{
    enum { STEPS = 256 }; /* of Simpson's rule */
    double sum = 0;
    for (int i = 0; i <= STEPS; i++) {
        double weight = i == 0 || i == STEPS ? 1 : 2 + 2 * (i % 2);
        sum += weight * pow(cos(angle * i / STEPS), degrees_of_freedom - 1);
    }
    double scale =
        2 * exp(lgamma((degrees_of_freedom + 1) / 2) - lgamma(degrees_of_freedom / 2)) / sqrt(M_PI);
    return scale * sum * angle / STEPS / 3;
}

double compute_t_critical_value(double confidence, double degrees_of_freedom)
{
    double low = 0, high = fmin(M_PI / 2, 10 / sqrt(degrees_of_freedom));
    for (int i = 0; i < 44; i++) {
        double middle = (low + high) / 2;
        *(compute_central_probability(middle, degrees_of_freedom) < confidence ? &low : &high) =
            middle;
    }
    return sqrt(degrees_of_freedom) * tan(low);
}

struct interval series_get_mean_interval(const struct series *series, double confidence)
{
    double count = (double)series->count, mean = series_get_mean(series);
    double endpoint = compute_t_critical_value(confidence, count - 1) *
                      series_get_deviation(series) / sqrt(count);
    return (struct interval){mean - endpoint, mean + endpoint};
}
