/* Internal functions of the YAML reader. */
#pragma once

#include "e2c/base/yaml.h"

#include <yaml.h>

/* Fails if a byte order mark starts a later line of `text`, as in concatenated files. libyaml would
 * count it as indentation. */
[[nodiscard]] int yaml_reject_inner_byte_order_mark(const char *text, const char *file,
                                                    struct error *err);

/* Converts a scalar event to a value, typed by its tag or else by the YAML 1.1 rules. */
[[nodiscard]] struct value *yaml_convert_scalar(const yaml_event_t *event, struct error *err);

/* Fills `err` with the likely cause of the error that `parser` found in `text`. Returns -1. */
int yaml_diagnose_failure(const yaml_parser_t *parser, const char *text, const char *file,
                          struct error *err);

/* Fills `err` for a list or map used as a key at `location`. Returns -1. */
int yaml_diagnose_bad_key(const char *text, struct source_location location, struct error *err);

static inline struct source_location yaml_mark_to_location(const char *file, yaml_mark_t mark)
{
    return (struct source_location){file, (int)mark.line + 1, (int)mark.column + 1};
}
