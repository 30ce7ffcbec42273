/* The controller's single-threaded event loop. Work on many nodes is written as plain blocking code
 * in fibers: a wait suspends only the calling fiber. Waits also work outside fibers.
 *
 * A wait fails with STATUS_INTERRUPTED after an interrupt or fiber_cancel(), and with ETIMEDOUT at
 * its own deadline or its fiber's. Deadlines are in clock_now() time. */
#pragma once

#include "e2c/base/clock.h"
#include "e2c/base/error.h"

#include <poll.h>

struct fiber;

/* Creates a fiber, which starts at the next wait. Every fiber must be joined, which frees it. */
NEVER_NULL struct fiber *fiber_start(void (*body)(void *context), void *context);
void fiber_join(struct fiber *fiber);

/* Makes all further waits of `fiber` fail, and those of the fibers that it started through
 * parallel(). */
void fiber_cancel(struct fiber *fiber);

/* Returns the running fiber. */
struct fiber *fiber_get_current(void);

/* The running fiber's local pointer, which is NULL until set and is not inherited. */
void fiber_set_local(void *pointer);
void *fiber_get_local(void);

/* Whether any fiber has been started and not joined. False in a forked child. */
bool loop_has_fibers(void);

/* Runs `body` concurrently for the indexes 0 to `count` - 1, and waits for all. On failure, `err`
 * is that of the lowest index, with the number of other failures. */
[[nodiscard]] int parallel(size_t count,
                           int (*body)(size_t index, void *context, struct error *err),
                           void *context, struct error *err);

/* As parallel(), with at most 1,024 fibers at a time, which bounds the memory of their stacks. No
 * body may wait for one with a higher index. */
[[nodiscard]] int parallel_bounded(size_t count,
                                   int (*body)(size_t index, void *context, struct error *err),
                                   void *context, struct error *err);

[[nodiscard]] int loop_sleep(double seconds, struct error *err);

/* A preemption point for CPU-bound code. It returns 0 at once unless descriptors have not been
 * polled for 5 ms; it is then a wait, and can fail. Fibers that yield resume one at a time, after
 * all other work, and each runs until it finishes or waits, which bounds their memory. */
[[nodiscard]] int loop_yield(struct error *err);

/* Waits for `events` (POLLIN, POLLOUT) on `fd`, and returns those that are ready; a hang-up or an
 * error counts as all of `events`. Only one fiber at a time may wait on a descriptor. */
[[nodiscard]] int loop_wait_fd(int fd, int events, double deadline, struct error *err);

/* A condition variable; wait for it in a loop that checks the predicate. Initialize with {0}. */
struct condition {
    struct fiber *waiting;
};

[[nodiscard]] int condition_wait(struct condition *condition, double deadline, struct error *err);
void condition_wake(struct condition *condition);

/* Like condition_wait(), but reaching the time `deadline` is not a failure. */
[[nodiscard]] int condition_wait_until(struct condition *condition, double deadline,
                                       struct error *err);

/* Waits for `condition` or for `events` on `fd`. Returns the ready events, or 0 if woken. */
[[nodiscard]] int condition_wait_or_fd(struct condition *condition, int fd, int events,
                                       double deadline, struct error *err);

/* A counting semaphore. Acquiring ignores interrupts and deadlines, so hold one only briefly. */
struct semaphore {
    size_t available;
    struct condition released;
};

void semaphore_acquire(struct semaphore *semaphore);
void semaphore_release(struct semaphore *semaphore);

/* Sets a deadline for all of this fiber's waits. Returns the previous one, for restoring. */
double loop_set_deadline(double deadline);

/* While shielded, this fiber's waits ignore interrupts and cancellation; use it for cleanup.
 * Returns the previous setting. Fibers of parallel() inherit this and the deadline. */
bool loop_set_shielded(bool shielded);

/* For a fiber that serves others: from now on, only fiber_cancel() fails its waits. */
void loop_ignore_interrupts(void);

/* While set, no other fiber or thread may access the current fiber's stack, so that a wait can move
 * it to the heap, where it takes less than a page. */
void loop_set_private_stack(bool is_private);

/* Turns SIGINT, SIGTERM and SIGHUP into an interrupt; a second signal terminates the program at
 * once. */
void loop_catch_signals(void);

/* Raises an interrupt as `signal_number` would; 0 clears it. */
void loop_interrupt(int signal_number);

/* The interrupt for a walltime that is nearly over, which is cleared again to save results. It is
 * not a signal, so the user's first Ctrl-C still counts as the first. */
enum { INTERRUPT_WALLTIME = -1 };

/* Clears that interrupt. Returns true if no interrupt is left. */
bool loop_clear_walltime_interrupt(void);

/* Returns the signal number of the current interrupt, or 0. */
int loop_get_interrupt(void);
