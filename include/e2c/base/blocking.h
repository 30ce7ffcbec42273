/* File I/O and hashing that take long. In the controller they run on a thread of the worker pool
 * (loop/worker_pool.h), and SUSPEND THE CALLING FIBER meanwhile, so other fibers may change shared
 * state. They do not fail on an interrupt or a deadline. Without an executor they run inline. */
#pragma once

#include "e2c/base/digest.h"

#include <sys/types.h>

/* It may run on another thread, while the process forks. It must therefore use only `context`,
 * system calls and pure functions: no allocation, `struct value`, `struct error` or event. */
typedef void blocking_function(void *context);

/* Returns once `function` has returned, with the errno that it left. */
void blocking_call(blocking_function *function, void *context);

void blocking_set_executor(void (*executor)(blocking_function *function, void *context));

/* fsync() for the file or directory `path`. Returns -1 with errno set on failure. */
[[nodiscard]] int blocking_sync(const char *path);

/* Like file_replace(). Concurrent calls for one `path` may complete in any order. */
[[nodiscard]] int blocking_replace_file(const char *path, const void *bytes, size_t length,
                                        struct error *err);

/* Copies the rest of `input_fd` to `output_fd` within the kernel. Returns -1 with errno set on
 * failure. copy_file_data() never suspends the fiber, for callers that must be atomic. */
[[nodiscard]] int blocking_copy_data(int output_fd, int input_fd);
[[nodiscard]] int copy_file_data(int output_fd, int input_fd);

/* Adds the next 16 MiB of `fd` to `digest`, so that the caller can test for cancellation between
 * calls. digest_hash_file() uses it, and so may suspend the fiber too.
 * Returns 1 if more may follow, 0 at the end of the file, or -1 with errno set. */
[[nodiscard]] int blocking_hash_chunk(struct digest *digest, int fd);
