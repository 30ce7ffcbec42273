/* e2c-sweep.yaml: a sweep's points, and the order of its runs. */
#pragma once

#include "state.h"

#include "e2c/base/diagnostics.h"
#include "e2c/base/value.h"

enum { MAX_POINTS = 10000, MAX_RUNS = 100000 };

struct design {
    struct value *targets; /* ordered map from parameter to the settings that it sets */
    struct value *points;  /* a list of maps from parameter to value */
    int64_t repeats;
    int64_t seed;
    bool shuffles;
    bool redoes_all;
    struct value *objective; /* as in sweep.json, or NULL */
};

/* Reads the design from `path`. `seed`, unless NULL, overrides the file's. Returns NULL after
 * adding errors to `diagnostics`. */
[[nodiscard]] struct design *design_read(const char *path, const int64_t *seed,
                                         struct diagnostics *diagnostics);
void design_destroy(struct design *design);
DEFINE_SCOPED(design, design_destroy)

/* Returns the `common` settings followed by those of `point`, which counts from 1. */
NEVER_NULL struct value *design_get_point_settings(const struct design *design, int64_t point,
                                                   const struct value *common);

/* Returns a point's `values` for sweep.json and run.json. A JSON reader would parse 3.10 as 3.1, so
 * a value whose spelling would be lost becomes a string, unless it only has an exponent. */
NEVER_NULL struct value *point_export_values(const struct value *values);

/* "delay=5ms, size=3" */
NEVER_NULL char *point_describe(const struct value *values);

/* design_points.c: each returns a list of points, or NULL after adding an error to `diagnostics`.
 */

[[nodiscard]] struct value *points_from_grid(const struct value *grid,
                                             struct diagnostics *diagnostics);
[[nodiscard]] struct value *points_from_list(const struct value *list,
                                             struct diagnostics *diagnostics);
[[nodiscard]] struct value *points_from_random_sample(const struct value *random, int64_t seed,
                                                      struct diagnostics *diagnostics);

/* The runs in execution order, each with only `point` and `repeat` set. */
NEVER_NULL struct sweep_run *design_list_runs(const struct design *design, size_t *run_count);
