/* YAML 1.1 as PyYAML reads and writes it, except that `1:30` is a string, never a base-60
 * number. */
#pragma once

#include "e2c/base/diagnostics.h"
#include "e2c/base/value.h"

/* Reads a user's file. Every value and key has a `location`, and strings have `is_template` set
 * unless tagged !unsafe. Returns a null value for an empty file, or NULL after adding errors to
 * `diagnostics`. */
[[nodiscard]] struct value *yaml_file_read(const char *path, struct diagnostics *diagnostics);

/* Like yaml_file_read(), but also returns the value after recoverable errors, such as a duplicate
 * key, so that the caller can add its own diagnostics in the same pass. */
struct value *yaml_file_read_lenient(const char *path, struct diagnostics *diagnostics);

/* Parses untrusted `text`. The values have no `location`, and none is a template. */
[[nodiscard]] struct value *value_from_yaml(const char *text, size_t length, struct error *err);

struct yaml_style {
    int indent; /* 0 means 2 */
    int width;  /* 0 means 80; -1 disables folding */
    bool sort_keys;
    bool flow_leaves; /* flow style for lists and maps that contain only scalars */
    bool flow_everywhere;
};

/* Appends `value` as YAML, quoting every string that a YAML 1.1 parser would read as another
 * type. */
void value_print_yaml(struct buffer *out, const struct value *value, struct yaml_style style);
