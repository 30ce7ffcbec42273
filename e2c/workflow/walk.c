#include "walk.h"

bool task_includes_file(const struct task *task)
{
    return task->kind == TASK_INCLUDE || task->kind == TASK_IMPORT;
}

bool task_has_unknown_body(const struct task *task)
{
    return task_includes_file(task) && !task->is_body_known;
}

/* `outer` has the frame and the flags that `tasks` inherit. */
static void visit_tasks(const struct task_visit *outer, const struct task_list *tasks,
                        void *context)
{
    const struct task_walker *walker = outer->walker;
    for (size_t i = 0; i < tasks->count; i++) {
        struct task_frame frame = make_task_frame(tasks->items[i], outer->frame);
        struct task_visit visit = *outer;
        visit.task = tasks->items[i];
        visit.frame = &frame;
        if ((walker->visits_disabled || !frame_is_disabled(&frame)) &&
            walker->visitor(&visit, context))
            task_walk_children(&visit, context);
    }
}

void task_walk_list(const struct task_walker *walker, const struct task_list *tasks,
                    const struct task_frame *outer, void *context)
{
    visit_tasks(&(struct task_visit){.walker = walker, .frame = outer}, tasks, context);
}

/* The body is visited once, whatever the include's loop, and under the include's `when`. */
static void visit_included(const struct task_visit *visit, void *context)
{
    const struct task *task = visit->task;
    struct play *play = visit->walker->play;
    bool has_loop = map_get(task->keywords, "loop") != nullptr;
    autovalue struct value *placeholders = nullptr;
    autofree struct value **loop_variables = nullptr;
    struct task_frame frame = make_body_frame(task, visit->frame);
    if (play && has_loop) {
        struct variable_scope view;
        scope_init(&view, play, play->members.count ? play->members.items[0] : nullptr,
                   visit->frame);
        placeholders = loop_make_unknown_variables(task, &view);
        loop_variables = xcalloc(play->host_count, sizeof(struct value *));
        for (size_t i = 0; i < play->host_count; i++)
            loop_variables[i] = placeholders;
        frame.loop_variables = loop_variables;
    }
    autovalue struct value *condition = MAP({"when", value_ref(map_get(task->keywords, "when"))});
    struct task_frame condition_frame = {
        .outer = visit->frame->outer, .keywords = condition, .location = task->location};
    if (task->kind == TASK_INCLUDE)
        frame.outer = &condition_frame;
    struct task_visit inner = *visit;
    inner.frame = &frame;
    inner.is_in_loop |= has_loop;
    visit_tasks(&inner, &task->body, context);
}

void task_walk_children(const struct task_visit *visit, void *context)
{
    const struct task *task = visit->task;
    if (task_includes_file(task)) {
        visit_included(visit, context);
        return;
    }
    struct task_visit body = *visit, rescue = *visit;
    body.has_rescue |= task->rescue.count > 0;
    rescue.is_in_rescue = true;
    visit_tasks(&body, &task->body, context);
    visit_tasks(&rescue, &task->rescue, context);
    visit_tasks(visit, &task->always, context);
}
