/* Detects changes that a mean or a high variance would hide; see docs/diff.md. `a` and `b` are
 * non-empty lists with a list of numbers for each run. `tolerance` may be NULL. */
#pragma once

#include "e2c/base/value.h"

/* Returns the largest difference between the means of two sample lists that may be attributed to
 * noise. */
double compute_max_noise_gap(const struct value *a, const struct value *b, const char *tolerance);

/* Returns a description of the change, such as "row 3 of 5, 8 -> 16", or NULL if there is none. */
char *rows_find_change(const struct value *a, const struct value *b, const char *tolerance);

/* `a` and `b` map each text to its occurrence count, and may be NULL. */
bool have_similar_texts(const struct value *a, const struct value *b);
