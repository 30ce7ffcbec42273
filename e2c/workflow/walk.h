/* The traversal of a task tree that all static analyses share. */
#pragma once

#include "play.h"

struct task_visit;

/* Returns whether to descend into the task's children, with the same `context`. */
typedef bool task_visitor(const struct task_visit *visit, void *context);

struct task_walker {
    task_visitor *visitor;
    struct play *play;    /* if not NULL, the loop variables of an include are defined as unknown */
    bool visits_disabled; /* also visits the tasks that are tagged `never` */
};

struct task_visit {
    const struct task_walker *walker;
    struct task *task;
    const struct task_frame *frame; /* the task's own */
    bool is_in_rescue;              /* so it runs only after a failure */
    bool has_rescue;                /* an enclosing block handles its failure */
    bool is_in_loop;                /* of an enclosing include */
};

/* Visits `tasks` in order. `outer` is the frame around them, or NULL. */
void task_walk_list(const struct task_walker *walker, const struct task_list *tasks,
                    const struct task_frame *outer, void *context);

/* Visits the body, the rescue and the `always` of `visit->task`. A visitor calls it to pass another
 * `context`, or to act after the children, and then returns false. */
void task_walk_children(const struct task_visit *visit, void *context);

/* Whether `task` is include_tasks or import_tasks. */
bool task_includes_file(const struct task *task);

/* Whether `task` includes a file that could not be read when planning. */
bool task_has_unknown_body(const struct task *task);
