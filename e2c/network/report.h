/* Writes network-validate.yaml, and emits the corresponding events. */
#pragma once

#include "probes.h"
#include "readings.h"

struct validation_results {
    const struct network_config *config;
    enum validation validation;
    const struct link_samples *samples;
    /* What each node read back before and after the measurements. */
    const struct readings *before, *after;
    double seconds;
};

/* Writes the file, and reports one link_mismatch for all the mismatches. */
[[nodiscard]] int network_report(const struct validation_results *results,
                                 const char *result_directory, struct error *err);

/* Adds the `faults` of later `readings` to the report, if there is one. Warns if it cannot. */
void network_report_amend(const struct plan *plan, const struct readings *readings,
                          const struct faults *faults, const char *when,
                          const char *result_directory);
