/* Compares two results.csv files by quantity: one result of one id, configuration and point. */
#include "diff.h"
#include "pooled_variance.h"
#include "rows.h"

#include "e2c/base/collections.h"
#include "e2c/base/text.h"
#include "e2c/scenario/fields.h"
#include "e2c/scenario/tolerance.h"

#include <math.h>

/* The relative error that a different summation order may cause. */
constexpr double rounding_error = 1e-12;

struct quantity {
    const struct value *sides[2]; /* items of collect_quantities(), or NULL */
    bool has_numbers;             /* on both sides */
    struct value *runs[2];        /* each side's lists of numbers */
    struct pooled_variance variance;
    struct typical_noise typical;
};

struct evaluation {
    enum verdict verdict;
    const char *basis;
    double limit; /* negative for none */
    char *detail;
};

static struct value *get_cell_text(const struct value *row, const char *column)
{
    autofree char *text = map_get(row, column) ? value_to_text(map_get(row, column)) : nullptr;
    return value_string(text ?: "");
}

static void count_text(struct value *counts, const struct value *text)
{
    const struct pair *existing = map_find(counts, text);
    map_put(counts, value_ref(text), value_int(existing ? existing->value->integer + 1 : 1));
}

static void collect_row(struct value *quantities, const struct value *row, const char *point)
{
    autovalue struct value *label =
        MAP({"point", value_string(point)}, {"configuration", get_cell_text(row, "configuration")},
            {"id", get_cell_text(row, "id")}, {"name", get_cell_text(row, "name")});
    autofree char *key = value_to_text(label);
    struct value *quantity = map_ensure_map(quantities, key);
    map_set(quantity, "label", value_ref(label));
    const struct value *value = map_get(row, "value");
    autovalue struct value *repeat = get_cell_text(row, "repeat");
    if (value_get_text(value))
        count_text(map_ensure_map(quantity, "texts"), value);
    else if (isfinite(value_as_float(value, NAN)))
        list_add(map_ensure_list(map_ensure_map(quantity, "runs"), value_get_text(repeat)),
                 value_ref(value));
}

/* Returns a map of quantities, each with "label", its numbers by repeat in "runs", and occurrence
 * counts in "texts". */
static struct value *collect_quantities(const struct results *results)
{
    autovalue struct value *points = value_list();
    LIST_EACH (point, map_get(results->sweep, "points")) {
        autofree char *name = format_point_name(map_get(point, "values"));
        list_add(points, value_string(name));
    }
    struct value *quantities = value_map();
    LIST_EACH (row, results->rows) {
        const struct value *point = list_get(points, (size_t)map_get_int(row, "point", 0) - 1);
        if (!text_equal(map_get_text(row, "status"), "failed"))
            collect_row(quantities, row, value_get_text(point) ?: "");
    }
    return quantities;
}

static struct value *list_keys_or_values(const struct value *map, bool keys)
{
    struct value *list = value_list();
    MAP_EACH (each, map)
        list_add(list, value_ref(keys ? each->key : each->value));
    return list;
}

static struct quantity create_quantity(const struct value *a, const struct value *b)
{
    struct quantity quantity = {{a, b}, .has_numbers = map_get(a, "runs") && map_get(b, "runs")};
    quantity.runs[0] = list_keys_or_values(map_get(a, "runs"), false);
    quantity.runs[1] = list_keys_or_values(map_get(b, "runs"), false);
    if (quantity.has_numbers)
        quantity.variance = pooled_variance_compute(quantity.runs[0], quantity.runs[1]);
    return quantity;
}

static const struct value *get_label(const struct quantity *quantity)
{
    return map_get(quantity->sides[0] ?: quantity->sides[1], "label");
}

static void estimate_typical_noise(struct quantity *quantities, size_t count)
{
    autovalue struct value *by_name = value_map();
    for (size_t i = 0; i < count; i++)
        list_add(map_ensure_list(by_name, map_get_text(get_label(&quantities[i]), "name")),
                 value_int((int64_t)i));
    autofree const struct pooled_variance **variances =
        xcalloc(count + 1, sizeof(struct pooled_variance *));
    MAP_EACH (each, by_name) {
        size_t points = 0;
        LIST_EACH (index, each->value)
            variances[points++] = &quantities[index->integer].variance;
        struct typical_noise typical = typical_noise_estimate(variances, points);
        LIST_EACH (index, each->value)
            quantities[index->integer].typical = typical;
    }
}

static struct evaluation evaluate_numbers(const struct quantity *quantity, const char *tolerance,
                                          size_t test_count)
{
    const struct pooled_variance *variance = &quantity->variance;
    double gap = fabs(variance->means[1] - variance->means[0]);
    double rounding_margin = rounding_error * fabs(variance->means[0]);
    double width = tolerance ? tolerance_get_width(tolerance, variance->means[0]) : -1;
    if (gap <= rounding_margin)
        return (struct evaluation){VERDICT_AGREE, "equal", -1};
    if (gap <= width + rounding_margin)
        return (struct evaluation){VERDICT_AGREE, "tolerance", width};
    if (variance->degrees_of_freedom == 0 && tolerance)
        return (struct evaluation){VERDICT_DIFFER, "tolerance", width};
    if (variance->degrees_of_freedom == 0)
        return (struct evaluation){VERDICT_INCONCLUSIVE, "no spread or tolerance", -1};
    struct significance_limits limits =
        compute_significance_limits(variance, quantity->typical, test_count);
    double widest = compute_max_agreement_gap(quantity->runs[0], quantity->runs[1], tolerance);
    if (gap <= fmin(limits.agreement, widest))
        return (struct evaluation){VERDICT_AGREE, "spread", fmin(limits.agreement, widest)};
    if (gap <= limits.agreement)
        return (struct evaluation){VERDICT_INCONCLUSIVE, "too few runs", -1};
    if (width > limits.agreement)
        return (struct evaluation){VERDICT_DIFFER, "tolerance", width};
    if (gap <= limits.change && !tolerance)
        return (struct evaluation){VERDICT_INCONCLUSIVE, "too few runs", -1};
    return (struct evaluation){VERDICT_DIFFER, "spread",
                               tolerance ? limits.agreement : limits.change};
}

static struct evaluation evaluate_quantity(const struct quantity *quantity, const char *tolerance,
                                           size_t test_count)
{
    const struct value *a = quantity->sides[0], *b = quantity->sides[1];
    if (text_equal(tolerance, "any"))
        return (struct evaluation){VERDICT_AGREE, "ignored", -1};
    if (!a || !b)
        return (struct evaluation){VERDICT_DIFFER, a ? "only in A" : "only in B", -1};
    if (!map_get(a, "runs") != !map_get(b, "runs"))
        return (struct evaluation){VERDICT_DIFFER, "a number and a text", -1};
    struct evaluation evaluation = quantity->has_numbers
                                       ? evaluate_numbers(quantity, tolerance, test_count)
                                       : (struct evaluation){VERDICT_AGREE, "equal", -1};
    if (evaluation.verdict != VERDICT_AGREE)
        return evaluation;
    if (!have_similar_texts(map_get(a, "texts"), map_get(b, "texts")))
        return (struct evaluation){VERDICT_INCONCLUSIVE, "other text", -1};
    char *change = quantity->has_numbers
                       ? rows_find_change(quantity->runs[0], quantity->runs[1], tolerance)
                       : nullptr;
    return change ? (struct evaluation){VERDICT_INCONCLUSIVE, "other rows", -1, change}
                  : evaluation;
}

static struct value *describe_side(const struct value *side)
{
    if (!side)
        return nullptr;
    struct value *described = value_map();
    autovalue struct value *runs = list_keys_or_values(map_get(side, "runs"), false);
    if (value_get_count(runs) > 0) {
        struct pooled_variance side_variance = pooled_variance_compute(runs, runs);
        map_set(described, "mean", value_float(side_variance.means[0]));
        map_set(described, "deviation",
                side_variance.degrees_of_freedom > 0 ? value_float(sqrt(side_variance.variance))
                                                     : nullptr);
        map_set(described, "runs", value_int((int64_t)value_get_count(runs)));
        map_set(described, "samples", value_int((int64_t)side_variance.counts[0]));
    }
    if (map_get(side, "texts")) {
        map_set(described, "texts", list_keys_or_values(map_get(side, "texts"), true));
        map_set(described, "counts", list_keys_or_values(map_get(side, "texts"), false));
    }
    return described;
}

static struct value *describe_quantity(const struct quantity *quantity,
                                       struct evaluation evaluation)
{
    struct value *item = value_copy(get_label(quantity));
    map_set(item, "a", describe_side(quantity->sides[0]));
    map_set(item, "b", describe_side(quantity->sides[1]));
    map_set(item, "verdict", value_string(diff_verdict_get_name(evaluation.verdict)));
    map_set(item, "basis", value_string(evaluation.basis));
    map_set(item, "detail", value_string(evaluation.detail));
    map_set(item, "limit", evaluation.limit >= 0 ? value_float(evaluation.limit) : nullptr);
    return item;
}

/* Only the reference side's tolerances apply. */
static struct value *read_scenario_tolerances(const struct side *side)
{
    const char *directory = side->provenance->scenario;
    autovalue struct value *file = read_yaml_within(directory, "layers_services.yaml")
                                       ?: read_yaml_within(directory, "layers_services.yml");
    autodiagnostics struct diagnostics ignored = {0};
    return tolerances_read(field_get(file, "tolerance"), &ignored);
}

static const char *explain_empty_comparison(const struct value *a, const struct value *b)
{
    if (value_get_count(a) > 0 && value_get_count(b) > 0)
        return nullptr;
    return value_get_count(a) > 0   ? "B has no results to compare"
           : value_get_count(b) > 0 ? "A has no results to compare"
                                    : "there are no results to compare";
}

static struct value *describe_best_point(const struct results *results)
{
    autovalue struct value *summary = results->sweep ? results_summarise(results) : nullptr;
    autovalue struct value *best = results_find_best(results, summary);
    if (!best)
        return nullptr;
    autofree char *name = format_point_name(map_get(best, "parameters"));
    return MAP({"point", value_string(name)}, {"mean", value_ref(map_get(best, "mean"))});
}

static struct value *compare_best_points(const struct side *a, const struct side *b)
{
    struct value *before = describe_best_point(a->results),
                 *after = describe_best_point(b->results);
    if (!before && !after)
        return nullptr;
    bool has_moved = !text_equal(map_get_text(before, "point"), map_get_text(after, "point"));
    return MAP({"a", before}, {"b", after}, {"moved", value_bool(has_moved)});
}

enum verdict compare_results(const struct side *a, const struct side *b,
                             const struct value *tolerances, struct value *section)
{
    autovalue struct value *of_a = collect_quantities(a->results);
    autovalue struct value *of_b = collect_quantities(b->results);
    const char *reason = explain_empty_comparison(of_a, of_b);
    autovalue struct value *keys = reason ? value_list() : list_key_union(of_a, of_b);
    size_t count = value_get_count(keys), test_count = 0;
    autofree struct quantity *quantities = xcalloc(count + 1, sizeof *quantities);
    for (size_t i = 0; i < count; i++) {
        const char *key = value_get_text(list_get(keys, i));
        quantities[i] = create_quantity(map_get(of_a, key), map_get(of_b, key));
        test_count += quantities[i].variance.variance > 0;
    }
    estimate_typical_noise(quantities, count);

    autovalue struct value *scenario_tolerances = read_scenario_tolerances(a);
    struct value *items = value_list();
    enum verdict worst_verdict = VERDICT_AGREE;
    bool has_judged = false;
    for (size_t i = 0; i < count; i++) {
        const char *name = map_get_text(get_label(&quantities[i]), "name");
        const char *tolerance =
            tolerance_find(tolerances, name) ?: tolerance_find(scenario_tolerances, name);
        struct evaluation evaluation =
            evaluate_quantity(&quantities[i], tolerance, test_count ?: 1);
        list_add(items, describe_quantity(&quantities[i], evaluation));
        worst_verdict = evaluation.verdict > worst_verdict ? evaluation.verdict : worst_verdict;
        has_judged |= !text_equal(tolerance, "any");
        free(evaluation.detail);
        value_unref(quantities[i].runs[0]);
        value_unref(quantities[i].runs[1]);
    }
    map_set(section, "items", items);
    map_set(section, "empty", value_bool(value_get_count(of_a) == 0 && value_get_count(of_b) == 0));
    map_set(section, "best", compare_best_points(a, b));
    map_set(section, "reason",
            has_judged ? nullptr : value_string(reason ?: "every result is ignored"));
    return has_judged ? worst_verdict : VERDICT_INCONCLUSIVE;
}
