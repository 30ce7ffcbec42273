/* Typed access to the fields of a user's map. Numbers and booleans may be quoted. */
#pragma once

#include "e2c/base/diagnostics.h"
#include "e2c/base/value.h"

/* Returns a scalar as it was written, whatever its YAML type, or NULL for null, a list or a map.
 * Borrowed. */
const char *scalar_get_text(const struct value *value);

/* Each returns false and leaves `out` unchanged if `value` is not of that type. */
bool scalar_parse_boolean(const struct value *value, bool *out);
bool scalar_parse_number(const struct value *value, double *out);
bool scalar_parse_integer(const struct value *value, int64_t *out);

/* Returns the value of `key`, or NULL if it is missing or empty. Borrowed. */
struct value *field_get(const struct value *map, const char *key);

/* Like field_get(), but adds a warning if `key` is present and empty. */
[[nodiscard]] struct value *field_get_or_warn(const struct value *map, const char *key,
                                              struct diagnostics *diagnostics);

/* Adds the error "DESCRIPTION must be EXPECTED, but is ...". */
void field_reject(const struct value *value, const char *description, const char *expected,
                  struct diagnostics *diagnostics);

/* Returns whether `value` has `type`, a list or a map; adds an error if not. */
bool field_expect(const struct value *value, enum value_type type, const char *description,
                  struct diagnostics *diagnostics);

/* These leave `out` unchanged if `key` is missing, and return false after adding an error. */
bool field_read_boolean(const struct value *map, const char *key, bool *out,
                        struct diagnostics *diagnostics);
bool field_read_integer(const struct value *map, const char *key, int64_t minimum, int64_t maximum,
                        int64_t *out, struct diagnostics *diagnostics);

/* Reports each key of `map` that is not in the NULL-terminated `known`, and returns their count.
 * Keys that start with "x-", which hold anchors, are allowed. */
size_t fields_check(const struct value *map, const char *const *known, const char *description,
                    enum severity severity, struct diagnostics *diagnostics);

/* For maps that accept arbitrary keys: returns the item of `known` that is one edit away from `key`
 * and absent from `map`, or NULL. */
const char *field_find_typo(const struct value *map, const char *key, const char *const *known);
