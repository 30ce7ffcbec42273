#include "rows.h"

#include "e2c/base/statistics.h"
#include "e2c/base/text.h"
#include "e2c/scenario/tolerance.h"

#include <math.h>

/* The relative change that counts as large if no tolerance is set. */
constexpr double large_change_fraction = 0.1;

/* Rows with at least this rank correlation between the sides are a series, not samples of one
 * value. */
constexpr double min_correlation = 0.8;

/* A periodic measurement gains or loses a row at each end. */
constexpr double max_row_count_difference = 2;

double compute_max_noise_gap(const struct value *a, const struct value *b, const char *tolerance)
{
    autoseries struct series before = series_from_list(a, 0);
    autoseries struct series after = series_from_list(b, 0);
    double reference = series_get_mean(&before);
    double width = tolerance ? tolerance_get_width(tolerance, reference)
                             : large_change_fraction * fabs(reference);
    /* fmin() and fmax() ignore the NAN of a side with one sample. */
    double min_deviation = fmin(before.count > 1 ? series_get_deviation(&before) : NAN,
                                after.count > 1 ? series_get_deviation(&after) : NAN);
    return fmax(width * (1 + 1e-9), 2 * min_deviation);
}

static struct value *count_rows(const struct value *runs)
{
    struct value *counts = value_list();
    LIST_EACH (run, runs)
        list_add(counts, value_int((int64_t)value_get_count(run)));
    return counts;
}

/* An outage may show only as missing rows, as with ping. */
static char *find_row_count_change(const struct value *a, const struct value *b,
                                   const char *tolerance)
{
    autovalue struct value *counts_a = count_rows(a);
    autovalue struct value *counts_b = count_rows(b);
    autoseries struct series series_a = series_from_list(counts_a, 0);
    autoseries struct series series_b = series_from_list(counts_b, 0);
    double before = series_get_mean(&series_a), after = series_get_mean(&series_b);
    const char *percentage = tolerance && text_ends_with(tolerance, "%") ? tolerance : nullptr;
    double limit = fmax(compute_max_noise_gap(counts_a, counts_b, nullptr),
                        compute_max_noise_gap(counts_a, counts_b, percentage));
    if (before > 2 * after || after > 2 * before ||
        fabs(after - before) > fmax(limit, max_row_count_difference))
        return xasprintf("%.6g -> %.6g in a run", before, after);
    return nullptr;
}

static bool have_row_count(const struct value *runs, size_t rows)
{
    LIST_EACH (run, runs) {
        if (value_get_count(run) != rows)
            return false;
    }
    return true;
}

static struct value *collect_row(const struct value *runs, size_t row)
{
    struct value *samples = value_list();
    LIST_EACH (run, runs)
        list_add(samples, value_ref(list_get(run, row)));
    return samples;
}

static struct value *compute_row_means(const struct value *runs, size_t rows)
{
    struct value *means = value_list();
    for (size_t row = 0; row < rows; row++) {
        autovalue struct value *samples = collect_row(runs, row);
        autoseries struct series series = series_from_list(samples, 0);
        list_add(means, value_float(series_get_mean(&series)));
    }
    return means;
}

static size_t count_below(const struct series *series, double number)
{
    size_t low = 0, high = series->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (series->items[middle] < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Returns the rank of `item` relative to the middle rank. Ties share their mean rank. */
static double get_centered_rank(const struct series *series, const struct value *item)
{
    double number = value_as_float(item, 0);
    size_t doubled_rank =
        count_below(series, number) + count_below(series, nextafter(number, INFINITY));
    return ((double)doubled_rank - (double)series->count) / 2;
}

/* Spearman's rank correlation coefficient. */
static double compute_rank_correlation(const struct value *a, const struct value *b)
{
    autoseries struct series before = series_from_list(a, 0);
    autoseries struct series after = series_from_list(b, 0);
    double products = 0, squares_a = 0, squares_b = 0;
    for (size_t i = 0; i < value_get_count(a); i++) {
        double x = get_centered_rank(&before, list_get(a, i)),
               y = get_centered_rank(&after, list_get(b, i));
        products += x * y;
        squares_a += x * x;
        squares_b += y * y;
    }
    return squares_a * squares_b > 0 ? products / sqrt(squares_a * squares_b) : 0;
}

static char *find_changed_row(const struct value *a, const struct value *b, size_t rows,
                              const char *tolerance)
{
    autovalue struct value *before = compute_row_means(a, rows);
    autovalue struct value *after = compute_row_means(b, rows);
    if (compute_rank_correlation(before, after) < min_correlation)
        return nullptr;
    for (size_t row = 0; row < rows; row++) {
        autovalue struct value *in_a = collect_row(a, row);
        autovalue struct value *in_b = collect_row(b, row);
        double old_value = value_as_float(list_get(before, row), 0);
        double new_value = value_as_float(list_get(after, row), 0);
        if (fabs(new_value - old_value) > compute_max_noise_gap(in_a, in_b, tolerance))
            return xasprintf("row %zu of %zu, %.6g -> %.6g", row + 1, rows, old_value, new_value);
    }
    return nullptr;
}

char *rows_find_change(const struct value *a, const struct value *b, const char *tolerance)
{
    char *change = find_row_count_change(a, b, tolerance);
    if (change)
        return change;
    size_t rows = value_get_count(list_get(a, 0));
    return rows > 1 && have_row_count(a, rows) && have_row_count(b, rows)
               ? find_changed_row(a, b, rows, tolerance)
               : nullptr;
}

static double sum_counts(const struct value *counts)
{
    double total = 0;
    MAP_EACH (each, counts)
        total += value_as_float(each->value, 0);
    return total;
}

bool have_similar_texts(const struct value *a, const struct value *b)
{
    double in_a = sum_counts(a), in_b = sum_counts(b);
    MAP_EACH (each, a) {
        const struct pair *other = map_find(b, each->key);
        if (!other || fabs(value_as_float(each->value, 0) / in_a -
                           value_as_float(other->value, 0) / in_b) > large_change_fraction)
            return false;
    }
    return value_get_count(a) == value_get_count(b);
}
