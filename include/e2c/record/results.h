/* Reads and summarizes the results.csv of a run or a sweep. docs/sweeps.md describes the files. */
#pragma once

#include "e2c/base/value.h"

enum { RESULTS_FORMAT = 1, SWEEP_FORMAT = 1 };

/* The table's name in a run in which a task saved its own results.csv. */
#define RESULTS_OTHER_NAME "e2c-results.csv"

/* The columns of a run's table; NULL-terminated. A sweep's has "point" and its parameters first. */
extern const char *const results_columns[];

struct results {
    struct value *sweep;      /* the content of sweep.json; NULL for a single run */
    struct value *parameters; /* the list of parameter names; empty for a single run */
    /* A map for each row, by column. Numbers are integers or floats, and the rest is text. */
    struct value *rows;
    struct value *violations; /* of a single run, as in run.json; may be NULL */
};

bool results_directory_is_sweep(const char *directory);

/* Reads a result or sweep `directory`; there are no rows if it lacks results.csv. The rows of a run
 * with a disallowed violation get the status "failed". */
[[nodiscard]] struct results *results_read(const char *directory, struct error *err);
void results_destroy(struct results *results);
DEFINE_SCOPED(results, results_destroy)

/* Returns a list with a map for each point, configuration and result name, in table order.
 *
 * Rows with the status "failed" are excluded. The rows of one run are averaged into one sample,
 * because only repeats are independent. A run gives no sample if one of its rows is not a number,
 * such as inf, since the mean of the others would be biased, or if it lacks a node's value.
 *
 *   point, parameters      the point's number and its map of values; sweeps only
 *   configuration, name    `configuration` is "" without --app_conf
 *   runs, rows             the counts that gave a sample; the keys from samples to
 *                          row_deviation require at least one
 *   incomplete_runs        the count of runs with numbers but no sample, if not 0
 *   samples                a list with each run's mean
 *   mean, min, max         the mean of the samples; the minimum and maximum row
 *   deviation, low, high   the samples' standard deviation, and the mean's 95 % confidence
 *                          interval (Student's t); these require two runs
 *   row_deviation          the standard deviation of all rows, if there are two; not valid
 *                          for a confidence interval
 *   texts                  the distinct non-numeric values, if any */
NEVER_NULL struct value *results_summarise(const struct results *results);

/* Returns the item of `summary` that best meets the sweep's objective, or NULL if there is no
 * objective or no point has that result. "close" lists the other points whose confidence intervals
 * overlap its own. A point with a run that failed or gave no sample is eligible only if every point
 * has one, in which case "incomplete" is set; "passed_over" lists the ineligible points that would
 * have won. */
struct value *results_find_best(const struct results *results, const struct value *summary);

/* Returns a clause that describes "incomplete" and "passed_over" of `best`, or NULL if neither is
 * set. */
char *results_describe_caveats(const struct value *best);

/* Returns whether the list `violations` has one that is not allowed. */
bool results_have_disallowed_violation(const struct value *violations);

/* Return the violations or warnings of the runs in `sweep`, the content of sweep.json in
 * `directory`. Those that differ only in numbers form one item, with the first `message`, the
 * directories of their `runs`, and for a violation `check` and `allowed`. */
NEVER_NULL struct value *results_fold_violations(const struct value *sweep);
NEVER_NULL struct value *results_fold_warnings(const char *directory, const struct value *sweep);

/* Formats one such item as a line: "warning in runs/001-1 and 2 more runs: ...". */
NEVER_NULL char *results_format_diagnostic(const struct value *diagnostic);

/* Returns a list of messages: for each result in a sweep's `summary`, the points with incomplete
 * runs. */
NEVER_NULL struct value *results_describe_exclusions(const struct value *summary);

/* Converts a parameter's `value` to a number for an axis: 5 for 5, and 0.005 for "5ms". Sets
 * `*unit` to "s", "bit/s", "%", "B" or "". Returns false if `value` is neither a number nor such a
 * quantity. */
bool results_convert_parameter(const struct value *value, double *number, const char **unit);
