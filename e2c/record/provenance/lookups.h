/* The parts of provenance.json that the writer and the reader share. */
#pragma once

#include "e2c/base/value.h"

/* Appends {name, kind} to the list `secrets` unless it is present. Returns that item, borrowed. */
struct value *add_secret_record(struct value *secrets, const char *name, const char *kind);

/* Appends the lookups in `performed` to the list `recorded`, and those that masked an environment
 * secret to `secrets`. */
void record_lookups(struct value *recorded, struct value *secrets, const struct value *performed);

/* Returns whether `id` is a valid name for a stored node description or package list. */
bool is_stored_id(const char *id);
