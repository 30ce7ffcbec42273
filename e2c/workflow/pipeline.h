/* Pipelined loops: an item's request is sent before the earlier items have replied, and the agent
 * runs the requests in order.
 *
 * Each item runs in a fiber of its own, on a copy of the task_run. It may render its arguments and
 * send its request early. All else happens in its turn, which begins when every earlier item has
 * been reported. An item that is about to read what an earlier one may change waits for its turn,
 * and holds back the later items, so a dependent loop runs sequentially.
 *
 * The functions without a `struct pipeline` apply to the calling fiber's item, and do nothing in
 * other fibers. Those that wait fail with STATUS_INTERRUPTED if the loop ends first. */
#pragma once

#include "run.h"

struct pipeline;

/* Runs and reports one item. Returns its result, or NULL if the loop cannot continue. */
typedef struct value *item_function(struct task_run *run, const struct value *items, size_t index,
                                    struct error *err);

/* Returns NULL if the task's module or keywords require sequential execution. */
struct pipeline *pipeline_create(struct task_run *run, const struct value *items,
                                 item_function *execute_item);

/* Cancels the items that have not been returned. */
void pipeline_destroy(struct pipeline *pipeline);
DEFINE_SCOPED(pipeline, pipeline_destroy)

/* Equivalent to `execute_item` on the next item. After an interrupt it first returns the items
 * that the node had completed, so that their output is recorded. */
[[nodiscard]] struct value *pipeline_get_next_result(struct pipeline *pipeline, struct error *err);

[[nodiscard]] int pipeline_await_turn(struct error *err);

/* For an item that will send no further request: lets the next one start, and awaits the turn. */
[[nodiscard]] int pipeline_end_requests(struct error *err);

/* Awaits the turn if earlier items may change the variable `name`. */
[[nodiscard]] int pipeline_await_variable(const char *name, struct error *err);

/* Awaits the turn before a lookup, a clock reading or a random draw. */
[[nodiscard]] int pipeline_begin_impure_call(struct error *err);

/* Whether an earlier item may still write the controller's `path`, through a shared file system.
 * NULL stands for a file that was not found. */
bool pipeline_may_write_path(const char *path);

/* report_call(), postponed until the turn. `invocation` must remain valid until then. */
void pipeline_report_call(const struct module_invocation *invocation);

/* cluster_start_call(), which returns in the item's turn. The request is sent early only if
 * `rpc` was marked by as_only_request(). */
NEVER_NULL struct call *pipeline_start_call(const struct node *node, struct rpc rpc);
