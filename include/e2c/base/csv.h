/* RFC 4180 CSV, with LF line endings.
 *
 * Numbers are unquoted. A string that a spreadsheet could parse as a formula or a number, or that
 * starts with ', is written with a leading '. csv_parse() removes that prefix. */
#pragma once

#include "e2c/base/value.h"

/* Appends one row for the list `cells`. Null is an empty cell; a list or map is written as JSON. */
void csv_add_row(struct buffer *out, const struct value *cells);

/* Returns a list of rows, each a list of strings and verbatim numbers. */
[[nodiscard]] struct value *csv_parse(const char *text, size_t length, struct error *err);

/* Parses all of `text` as a finite decimal number; returns NULL otherwise. Integers with a leading
 * zero or beyond 64 bits are rejected, because they would lose digits. */
struct value *parse_decimal(const char *text);

/* Like parse_decimal(), but the result is verbatim: it prints as `text`. */
struct value *parse_verbatim_decimal(const char *text);
