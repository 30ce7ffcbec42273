#include "statistics.h"

#include <math.h>
#include <string.h>

struct series series_copy(const double *numbers, size_t count)
{
    struct series series = {xcalloc(count + 1, sizeof *numbers)};
    for (size_t i = 0; i < count; i++) {
        if (isfinite(numbers[i]))
            series.items[series.count++] = numbers[i];
    }
    numbers_sort(series.items, series.count);
    return series;
}

void series_drop_below(struct series *series, double minimum)
{
    size_t dropped = 0;
    while (dropped < series->count && series->items[dropped] < minimum)
        dropped++;
    series->count -= dropped;
    memmove(series->items, series->items + dropped, series->count * sizeof(double));
}

double series_median_uncertainty(const struct series *series)
{
    if (!series->count)
        return 0;
    double count = (double)series->count, median = series_get_median(series);
    size_t rank = (size_t)fmax((count - Z_99 * sqrt(count) - 1) / 2, 0);
    return fmax(median - series->items[rank], series->items[series->count - 1 - rank] - median);
}

static double get_kl_divergence(double observed, double probability)
{
    return (observed > 0 ? observed * log(observed / probability) : 0) +
           (observed < 1 ? (1 - observed) * log((1 - observed) / (1 - probability)) : 0);
}

static double find_interval_bound(double observed, double toward, double limit)
{
    double inside = observed, outside = toward;
    for (int i = 0; i < 50 && inside != outside; i++) {
        double middle = (inside + outside) / 2;
        *(get_kl_divergence(observed, middle) <= limit ? &inside : &outside) = middle;
    }
    return inside;
}

struct interval proportion_interval(double hits, double trials, double z)
{
    if (trials <= 0)
        return (struct interval){0, 1};
    double observed = hits / trials, limit = z * z / 2 / trials;
    return (struct interval){find_interval_bound(observed, 0, limit),
                             find_interval_bound(observed, 1, limit)};
}
