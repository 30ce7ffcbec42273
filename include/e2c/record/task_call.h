/* Reading task_call events, which hold what a task ran on one node for one loop item. */
#pragma once

#include "e2c/base/value.h"

/* Copies the fields that describe the call, and not its task or node, from `event` to `target`. */
void task_call_copy_fields(struct value *target, const struct value *event);

/* Adds the event's node to `groups`, which maps each distinct call of one task to a list of node
 * names. A key is "MODULE: COMMAND OR ARGUMENTS", which may have several lines, after "[INDEX] " in
 * a loop. */
void task_call_add_to_groups(struct value *groups, const struct value *event);
