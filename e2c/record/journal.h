/* The files of a result directory that grow with each event: events.jsonl, workflow-validate.out,
 * e2clab.log, e2clab.err and stub-calls.log. */
#pragma once

#include "e2c/base/value.h"

struct journal;

[[nodiscard]] struct journal *journal_open(const char *directory, struct error *err);
[[nodiscard]] int journal_add(struct journal *journal, const char *kind, const struct value *event,
                              struct error *err);
void journal_close(struct journal *journal);
