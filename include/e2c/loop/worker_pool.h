/* Threads for the calls of base/blocking.h. The event loop installs worker_pool_run() as their
 * executor when the first fiber starts. */
#pragma once

#include "e2c/base/blocking.h"

constexpr size_t WORKER_POOL_MAX_THREADS = 4;

/* Runs `function` on a worker thread, and suspends the calling fiber until it has returned, even
 * after an interrupt or a deadline. Sets errno to the value that `function` left. */
void worker_pool_run(blocking_function *function, void *context);
