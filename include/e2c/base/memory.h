/* Allocation and scope cleanup.
 *
 * Ownership convention: the caller owns a returned non-const pointer unless the header says
 * "borrowed". A function borrows its arguments unless the header says that it "takes ownership".
 * Objects have create/destroy pairs, and destroy accepts NULL. Locals are freed at scope exit. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#define PRINTF_LIKE(format_index) [[gnu::format(printf, format_index, (format_index) + 1)]]
#define NEVER_NULL [[gnu::returns_nonnull]]
#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))

/* These terminate the program if allocation fails. */
NEVER_NULL void *xmalloc(size_t size);
NEVER_NULL void *xcalloc(size_t count, size_t size);
NEVER_NULL void *xrealloc(void *old, size_t size);
NEVER_NULL char *xstrndup(const char *text, size_t length);
PRINTF_LIKE(1) NEVER_NULL char *xasprintf(const char *format, ...);
[[gnu::format(printf, 1, 0)]] NEVER_NULL char *xvasprintf(const char *format, va_list args);
char *xstrdup(const char *text); /* returns NULL for NULL */

/* Appends a zeroed element and returns a pointer to it. `array` must have been grown only by
 * APPEND.
 *
 *     *APPEND(plan->roles, plan->role_count) = role; */
#define APPEND(array, count)                                                                       \
    ((array) = array_reserve((array), (count), sizeof(typeof(*(array)))), &(array)[(count)++])
NEVER_NULL void *array_reserve(void *array, size_t count, size_t element_size);

/* Transfers ownership out of a scoped local: returns its value and resets it to NULL or -1. */
#define STEAL(pointer)                                                                             \
    ({                                                                                             \
        typeof(pointer) stolen_ = (pointer);                                                       \
        (pointer) = nullptr;                                                                       \
        stolen_;                                                                                   \
    })
int steal_fd(int *fd);

void free_indirect(void *pointer_to_pointer);
void close_fd(int *fd); /* closes `*fd` unless negative and sets it to -1; preserves errno */

#define autofree [[gnu::cleanup(free_indirect)]]
#define autoclose [[gnu::cleanup(close_fd)]]

/* DEFINE_SCOPED(plan, plan_destroy) allows `scoped(plan) struct plan *plan = ...`. */
#define DEFINE_SCOPED(tag, destroy)                                                                \
    [[maybe_unused]] static inline void tag##_leave_scope(struct tag **object)                     \
    {                                                                                              \
        destroy(*object);                                                                          \
    }
#define scoped(tag) [[gnu::cleanup(tag##_leave_scope)]]
