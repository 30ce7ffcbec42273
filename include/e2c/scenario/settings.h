/* --set NAME=VALUE. Settings are a map from name to value, applied in order. A name without a dot
 * is a workflow variable; any other is a key path into the scenario's files (see docs/sweeps.md). A
 * null value removes the key, and a path that ends in "?" may match nothing. */
#pragma once

#include "e2c/base/diagnostics.h"
#include "e2c/base/value.h"

/* Parses `words`, a list of "NAME=VALUE" or NULL, into a map. Fails with STATUS_USAGE. */
[[nodiscard]] struct value *settings_parse(const struct value *words, struct error *err);

/* The inverse of settings_parse(). */
NEVER_NULL struct value *settings_to_words(const struct value *settings);

/* Returns a new map with `later` applied after `previous`. Either may be NULL. */
NEVER_NULL struct value *settings_merge(const struct value *previous, const struct value *later);

/* Returns a deep copy of the YAML `value` whose numbers and words such as `no` print as they were
 * written. 010 becomes a string, and 1e-3 a number. */
NEVER_NULL struct value *setting_preserve_spelling(const struct value *value);

bool setting_is_variable(const char *name);

/* Returns the keys of the path `name`, as a list. */
NEVER_NULL struct value *setting_split_path(const char *name);

/* Returns the last key of a path, or a variable's name. It determines whether the value is a
 * secret. */
NEVER_NULL char *setting_get_last_key(const char *name);

/* Returns the location to use in diagnostics about the setting `name`. */
struct source_location setting_get_location(const char *name);
bool location_is_setting(struct source_location location);
