/* Built as a shared library, so that the scenarios exercise library lookup. */
#pragma once

#include <stddef.h>

struct summary {
    double fastest;
    double median;
};

/* Sorts `times` in place. `count` must be at least 1. */
struct summary summarize_times(double *times, size_t count);
