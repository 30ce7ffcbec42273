/* Batches the nodes' calls of one task into one play, since Ansible is slow to start. */
#include "play.h"

#include "e2c/loop/loop.h"

/* Short compared to Ansible's start-up, and long enough for nodes that first render their
 * arguments. */
constexpr double BATCH_WINDOW_S = 0.05;
constexpr int STOPPING_S = 3;

struct ansible_batch {
    struct ansible_play *play;
    struct fiber *fiber;
    size_t members;
    bool has_started;
    bool has_ended;
    struct condition ended;
    struct error failure;
    struct ansible_batch *next;
};

static struct ansible_batch *batches;

/* It runs in no member's fiber, so that one member's timeout does not end it for the others. */
static void run_batch(void *context)
{
    struct ansible_batch *batch = context;
    loop_ignore_interrupts();
    int gathered = loop_sleep(BATCH_WINDOW_S, &batch->failure);
    batch->has_started = true;
    if (gathered == 0)
        (void)ansible_play_run(batch->play, &batch->failure);
    batch->has_ended = true;
    condition_wake(&batch->ended);
}

[[nodiscard]] static struct ansible_batch *join_batch(const struct ansible_task *task,
                                                      struct error *err)
{
    struct ansible_batch *batch = batches;
    while (batch && (batch->has_started || !ansible_play_accepts(batch->play, task)))
        batch = batch->next;
    if (!batch) {
        struct ansible_play *play = ansible_play_create(task, err);
        if (!play)
            return nullptr;
        batch = xmalloc(sizeof *batch);
        *batch = (struct ansible_batch){.play = play, .next = batches};
        batch->fiber = fiber_start(run_batch, batch);
        batches = batch;
    }
    batch->members++;
    return batch;
}

/* Killing Ansible outright would leave its modules running on the nodes. */
static void stop_gracefully(struct ansible_batch *batch)
{
    if (batch->has_ended || !ansible_play_stop(batch->play))
        return;
    autoerror struct error ignored = {0};
    bool was_shielded = loop_set_shielded(true);
    double deadline = loop_set_deadline(NO_DEADLINE);
    (void)condition_wait(&batch->ended, clock_now() + STOPPING_S, &ignored);
    loop_set_deadline(deadline);
    loop_set_shielded(was_shielded);
}

static void leave_batch(struct ansible_batch *batch)
{
    if (--batch->members > 0)
        return;
    struct ansible_batch **link = &batches;
    while (*link != batch)
        link = &(*link)->next;
    *link = batch->next;
    stop_gracefully(batch);
    fiber_cancel(batch->fiber);
    fiber_join(batch->fiber);
    ansible_play_destroy(batch->play);
    error_clear(&batch->failure);
    free(batch);
}

[[nodiscard]] static struct value *wait_for_result(struct ansible_batch *batch, const char *host,
                                                   struct error *err)
{
    while (!batch->has_ended)
        if (condition_wait(&batch->ended, NO_DEADLINE, err) < 0)
            return nullptr;
    struct value *result = ansible_play_get_result(batch->play, host);
    if (!result) {
        if (batch->failure.message)
            error_copy(err, &batch->failure);
        else
            error_set(err, "ansible-playbook gave no result");
        return nullptr;
    }
    /* To Ansible, a command that exits with 255 is a host that cannot be reached. */
    bool failed =
        value_is_truthy(map_get(result, "failed")) || map_get_bool(result, "unreachable", false);
    map_set(result, "failed", value_bool(failed));
    map_set(result, "changed", value_bool(value_is_truthy(map_get(result, "changed"))));
    return result;
}

struct value *ansible_run_task(const struct ansible_task *task, struct error *err)
{
    struct ansible_batch *batch = join_batch(task, err);
    if (!batch)
        return nullptr;
    autofree char *host = ansible_play_add(batch->play, task, err);
    struct value *result = host ? wait_for_result(batch, host, err) : nullptr;
    leave_batch(batch);
    return result;
}
