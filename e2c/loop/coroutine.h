/* Stackful coroutines on one thread. loop.c schedules them. */
#pragma once

#include "e2c/base/memory.h"

struct coroutine;

/* `body` starts at the first coroutine_resume(). */
NEVER_NULL struct coroutine *coroutine_create(void (*body)(void *context), void *context);

/* Runs `coroutine` until it yields; call it from the main stack. Returns false, and frees it, once
 * its body has returned. */
bool coroutine_resume(struct coroutine *coroutine);

/* Returns the unused pages of the suspended `coroutine`'s stack to the kernel; call it at most once
 * for each yield. With `is_private`, which promises that nothing else points into the stack, it
 * returns all pages, and keeps the live bytes on the heap until coroutine_resume(). */
void coroutine_trim_stack(struct coroutine *coroutine, bool is_private);

/* Call from inside `coroutine`. */
void coroutine_yield(struct coroutine *coroutine);
