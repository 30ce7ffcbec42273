/* JSON parsing and printing. */
#pragma once

#include "e2c/base/value.h"

struct json_style {
    int indent; /* spaces per level; 0 prints one line */
    bool sort_keys;
    bool ascii_only; /* escapes other characters as \uXXXX */
    bool python;     /* prints NaN and Infinity as Python does, instead of null */
};

/* Appends `value` in the format of Python's json.dumps(). Invalid UTF-8 bytes become U+FFFD. */
void value_print_json(struct buffer *out, const struct value *value, struct json_style style);

[[nodiscard]] struct value *value_from_json(const char *text, size_t length, struct error *err);

[[nodiscard]] struct value *json_file_read(const char *path, struct error *err);

/* Writes `value` as indented JSON with file_replace(). */
[[nodiscard]] int json_file_write(const char *path, const struct value *value, struct error *err);
