#include "processes.h"

#include "e2c/base/text.h"
#include "e2c/cluster/cluster.h"
#include "e2c/loop/loop.h"

struct process_query {
    const struct plan *plan;
    struct value *running;
};

/* `tag` is a phase's name, "monitor", or for a plugin's request any other text or NULL. */
static void add_process(struct value *running, const struct node *node, const char *id,
                        const char *tag)
{
    if (text_is_one_of(tag, (const char *const[]){"launch", "finalize", "monitor", nullptr}))
        return;
    map_put(running, value_printf("%s %s", node->name, id),
            value_string(text_equal(tag, "prepare") ? "prepare" : "services"));
}

/* Workers cover `COMMAND &`. Jobs cover a process that ended and left children running. */
[[nodiscard]] static int query_node(size_t index, void *context, struct error *err)
{
    const struct process_query *query = context;
    const struct node *node = query->plan->nodes[index];
    if (!cluster_is_connected(node))
        return error_set(err, "%s is not connected", node->name);
    automessage struct workers_reply workers = {0};
    if (cluster_call(node, workers_rpc(nullptr, &workers), err) < 0)
        return -1;
    for (size_t i = 0; i < workers.workers_count; i++) {
        const struct worker_status *worker = &workers.workers[i];
        autofree char *pid = xasprintf("%d", worker->pid);
        if (!worker->is_paused)
            add_process(query->running, node, pid, worker->tag);
    }
    automessage struct job_list list = {0};
    if (cluster_call(node, jobs_rpc(nullptr, &list), err) < 0)
        return -1;
    for (size_t i = 0; i < list.jobs_count; i++) {
        const struct job_status *job = &list.jobs[i];
        if (!job->is_finished)
            add_process(query->running, node, job->id,
                        job->label.origin ? job->label.origin->phase : nullptr);
    }
    return 0;
}

struct value *processes_list_running(const struct plan *plan)
{
    autovalue struct value *running = value_map();
    struct process_query query = {plan, running};
    autoerror struct error ignored = {0};
    return parallel(plan->node_count, query_node, &query, &ignored) < 0 ? nullptr : STEAL(running);
}

bool processes_are_intact(const struct value *before, const struct value *after, const char *step)
{
    MAP_EACH (entry, before) {
        if (text_equal(value_get_text(entry->value), step) && !map_find(after, entry->key))
            return false;
    }
    return before && after;
}
