#include "abort.h"

/* Peers of a dead process often fail by themselves, and their own messages and exit codes are more
 * informative. */
constexpr double grace_s = 1;

struct abort_group {
    struct fiber **fibers; /* one for each run that has begun; NULL once it has ended */
    size_t count;
    size_t running;
    struct condition run_ended;
    const struct task_run *first_failed;
    bool has_cancelled;
};

struct abort_group *abort_group_create(void)
{
    return xcalloc(1, sizeof(struct abort_group));
}

void abort_group_destroy(struct abort_group *group)
{
    if (group)
        free(group->fibers);
    free(group);
}

static void mark_aborted(const struct abort_group *group, struct task_run *run)
{
    error_clear(&run->stop);
    value_unref(run->result);
    run->ignores_errors = false;
    run->result = MAP({"changed", value_bool(false)}, {"failed", value_bool(true)},
                      {"aborted", value_bool(true)},
                      {"msg", value_printf("stopped because the task failed on %s",
                                           group->first_failed->host->node->name)});
}

static void execute_watched(struct abort_group *group, struct task_run *run)
{
    size_t slot = group->count;
    *APPEND(group->fibers, group->count) = fiber_get_current();
    group->running++;
    task_execute(run);
    group->fibers[slot] = nullptr;
    group->running--;
    condition_wake(&group->run_ended);

    if (group->has_cancelled && run->stop.message && !loop_get_interrupt())
        mark_aborted(group, run);
    else if (!group->first_failed && map_get_bool(run->result, "failed", false) &&
             !run->ignores_errors && !run->stop.message)
        group->first_failed = run;
}

void abort_group_execute(struct abort_group *group, struct task_run *run)
{
    if (!group)
        task_execute(run);
    else if (group->first_failed)
        mark_aborted(group, run);
    else
        execute_watched(group, run);
}

void abort_group_handle_result(struct abort_group *group, const struct task_run *run)
{
    if (!group || group->first_failed != run)
        return;
    autoerror struct error ignored = {0};
    double deadline = clock_now() + grace_s;
    while (group->running > 0 && !ignored.message)
        (void)condition_wait(&group->run_ended, deadline, &ignored);
    group->has_cancelled = true;
    for (size_t i = 0; i < group->count; i++) {
        if (group->fibers[i])
            fiber_cancel(group->fibers[i]);
    }
}
