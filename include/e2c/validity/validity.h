/* The checks that decide whether a run is a valid experiment; see docs/validity.md. Code that
 * detects a deviation reports a violation and continues. The engine records it, and fails the run
 * unless the user allowed the check. */
#pragma once

#include "e2c/base/value.h"

enum validity_check {
    CHECK_LINK_MISMATCH,
    CHECK_EMULATOR_OVERLOAD,
    CHECK_EVENT_MISSED,
    CHECK_JOB_FAILED,
    CHECK_RESOURCE_LIMIT,
    CHECK_RESULTS_INCOMPLETE,
    CHECK_INPUTS_CHANGED,
};

/* Indexed by `enum validity_check`; NULL-terminated. */
extern const char *const validity_check_names[];

/* Fails with STATUS_USAGE and a suggestion unless `name` is in validity_check_names. */
[[nodiscard]] int validity_verify_name(const char *name, struct error *err);

/* Emits a `violation` event and a message in the current run, or in the next run if none is
 * open. */
PRINTF_LIKE(3)
void violation_report(enum validity_check check, struct source_location location,
                      const char *format, ...);

bool validity_is_allowed(enum validity_check check);

/* For the engine. */

/* Replaces the allowed checks with those in the list `names`. */
void validity_set_allowed(const struct value *names);

/* These bracket a run. validity_begin_run() emits the violations reported outside a run. */
void validity_begin_run(void);
void validity_end_run(void);
