/* Derive the `missing` and `secrets` items for `entry`, the item `name` of provenance's `files`. */
#pragma once

#include "e2c/base/value.h"

void add_omission_message(struct value *missing, const char *name, const struct value *entry);
void add_file_secrets(struct value *secrets, const char *name, const struct value *entry);
