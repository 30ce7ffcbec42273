/* Counts, for each result of one run, the nodes that ran the reporting task but gave no value: a
 * mean without the slowest node would be biased. */
#pragma once

#include "state.h"

/* Adds an event of the run to `coverage`, a map. */
void coverage_add_event(struct value *coverage, const char *kind, const struct value *event);

/* Sets `run->silent_nodes`. */
void coverage_record(const struct value *coverage, struct sweep_run *run);
