/* The report's model of a sweep. */
#pragma once

#include "svg.h"

#include "e2c/record/results.h"

struct sweep_point {
    int64_t number;
    const struct value *values;           /* by parameter; borrowed */
    size_t succeeded, failed, unfinished; /* run counts */
    const char *error;                    /* of the first failed run; borrowed */
    const char *directory; /* of that run, or else of the first executed run; borrowed */
};

struct sweep_model {
    const struct results *results;
    struct sweep_point *points;
    size_t point_count;
    struct value *varied;     /* the names of the parameters that take several values */
    const struct value *best; /* from results_find_best(), or NULL */
};

/* Formats the varied parameters other than `except`, which may be NULL, as "delay = 5ms, window =
 * 4". */
struct label format_point_label(const struct sweep_model *model, const struct sweep_point *point,
                                const char *except);

/* Formats a summary `item` as "12.5 ± 0.3", or as the mean alone if it has no confidence
 * interval. */
struct label format_mean_label(const struct value *item);

/* Plots `result` against `parameter`. `items` maps point numbers to their summary items. */
void draw_sweep_chart(struct buffer *out, const struct sweep_model *model, const char *result,
                      const struct value *items, const char *parameter, bool is_wide);

const struct value *find_point_item(const struct value *items, const struct sweep_point *point);
