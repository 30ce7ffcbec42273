/* Runs one Lua file in its own state, with access only to the supplied methods and with limits on
 * instructions, CPU time and memory. Only values cross this interface, so a Lua error never skips
 * the caller's scope cleanup. */
#pragma once

#include "e2c/base/value.h"

struct sandbox;

/* `args` is a list; `result` may be left NULL. */
typedef int sandbox_function(void *context, const struct value *args, struct value **result,
                             struct error *err);

/* Called from Lua as `object:name(...)`. */
struct sandbox_method {
    const char *name;
    sandbox_function *call;
    bool waits; /* blocks on nodes; a loop around it is polling, so the work limits are reset */
    /* The first argument is an item or a list of items. A function in a later argument, or in one
     * of its members, is called with each item and its position; see
     * sandbox_get_item_argument(). */
    bool maps_functions;
    const char *library; /* instead of `call`: the library that returns the method's function */
};

/* Returns `argument`, which may be NULL, with each function replaced by its result for the item at
 * the 0-based `position`. */
struct value *sandbox_get_item_argument(const struct value *argument, size_t position);

/* Runs `source`, which must return a table. Errors are located in `file`, which is interned.
 * `methods` ends with a NULL name. */
[[nodiscard]] struct sandbox *sandbox_create(const char *file, const struct buffer *source,
                                             const struct sandbox_method *methods,
                                             struct error *err);
void sandbox_destroy(struct sandbox *sandbox);
DEFINE_SCOPED(sandbox, sandbox_destroy)

/* Returns a map from each named member of the table to its Lua type name. Borrowed. */
const struct value *sandbox_get_members(const struct sandbox *sandbox);

/* Returns the data in `member`, or a null value if it does not exist. */
[[nodiscard]] struct value *sandbox_get(struct sandbox *sandbox, const char *member,
                                        struct error *err);

/* Calls `member` with one argument, the Lua object with index `object`. The object is created from
 * the map `fields` on first use, and then retains what Lua stores in it. */
[[nodiscard]] int sandbox_call(struct sandbox *sandbox, const char *member, size_t object,
                               const struct value *fields, void *context, struct error *err);
