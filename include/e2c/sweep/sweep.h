/* `e2c sweep`: one run for each point and repeat of e2c-sweep.yaml, on one reservation. */
#pragma once

#include "e2c/engine/run.h"

enum sweep_start {
    SWEEP_RESUME_OR_BEGIN, /* resumes the latest sweep if it is unfinished */
    SWEEP_RESUME,
    SWEEP_BEGIN,
};

struct sweep_options {
    struct run_options run; /* `repeat` and `pause` are not used */
    const char *file;       /* NULL for the scenario's e2c-sweep.yaml */
    enum sweep_start start;
    bool retries_failed; /* resumes the latest sweep, and repeats its failed runs */
    bool keeps_going;    /* a failed finalize does not stop the sweep */
    bool has_seed;       /* `seed` replaces the file's, as when a recorded sweep is run again */
    int64_t seed;
};

/* Returns the same values as run_deploy(). Each run emits its own run_started and run_ended; the
 * last event is sweep_ended, with `folder` and `status`. */
[[nodiscard]] int run_sweep(const struct sweep_options *options, struct error *err);

/* Checks every point without running anything. Returns `parameters`, `points`, `runs` and `seed` as
 * in sweep.json, and `nodes`, the size of the pool. */
[[nodiscard]] struct value *sweep_plan(const struct sweep_options *options, struct error *err);
