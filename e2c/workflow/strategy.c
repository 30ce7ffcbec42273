/* Ansible's linear strategy: each task ends on all of its nodes before the next one starts.
 *
 * A failed host stays in the sets below. It runs no more tasks, except that in finalize it still
 * runs collecting tasks once no rescue can follow. */
#include "roles.h"
#include "run.h"
#include "walk.h"

#include "e2c/base/collections.h"
#include "e2c/base/text.h"

#include <string.h>

static int run_tasks(struct play *play, const struct task_list *tasks,
                     const struct task_frame *outer, const struct host_set *hosts,
                     struct error *err);

static bool is_needed_for_collecting(const struct task *task)
{
    /* run_module() decides again, on the rendered arguments. */
    return task->kind == TASK_BLOCK || task_includes_file(task) ||
           module_may_collect(task->module, task->args) ||
           (task->more_args && module_find_role(task->module, ROLE_CONTROLLER_DESTINATION));
}

static bool is_present(const struct play *play, const struct host *host)
{
    return !play->ended && !host->ended && !host->unreachable;
}

static bool is_participating(const struct play *play, const struct host *host,
                             const struct task *task)
{
    if (!is_present(play, host))
        return false;
    return !host->failed || (play->run.phase == PHASE_FINALIZE && host->rescues == 0 &&
                             is_needed_for_collecting(task));
}

/* Hosts that only collect come last, so that run_once picks a healthy one. */
static struct host_set list_participating_hosts(const struct play *play,
                                                const struct host_set *hosts,
                                                const struct task *task)
{
    struct host_set active = {0};
    for (int failed = 0; failed <= 1; failed++) {
        for (size_t i = 0; i < hosts->count; i++) {
            if (hosts->items[i]->failed == failed && is_participating(play, hosts->items[i], task))
                host_set_add(&active, hosts->items[i]);
        }
    }
    return active;
}

static void adjust_handler_counts(const struct host_set *hosts, int rescues, int cleanups)
{
    for (size_t i = 0; i < hosts->count; i++) {
        hosts->items[i]->rescues += rescues;
        hosts->items[i]->cleanups += cleanups;
    }
}

/* Clears `failed` on each host in `hosts`, and returns the hosts on which it was set. */
static struct host_set clear_failed_flags(const struct host_set *hosts)
{
    struct host_set failed = {0};
    for (size_t i = 0; i < hosts->count; i++) {
        if (hosts->items[i]->failed)
            host_set_add(&failed, hosts->items[i]);
        hosts->items[i]->failed = false;
    }
    return failed;
}

/* Runs a block's body, and stores in `missed_from` the index of the first task that each host
 * skipped after a failure. */
[[nodiscard]] static int run_body(struct play *play, const struct task *block,
                                  const struct task_frame *frame, const struct host_set *hosts,
                                  size_t *missed_from, struct error *err)
{
    for (size_t task_index = 0; task_index < block->body.count; task_index++) {
        for (size_t i = 0; i < hosts->count; i++) {
            if (!hosts->items[i]->failed)
                missed_from[hosts->items[i]->index] = task_index + 1;
        }
        struct task_list single_task = {block->body.items + task_index, 1};
        if (run_tasks(play, &single_task, frame, hosts, err) < 0)
            return -1;
    }
    return 0;
}

/* Runs the block's remaining collecting tasks on the hosts whose rescue failed too. */
[[nodiscard]] static int collect_missed(struct play *play, const struct task *block,
                                        const struct task_frame *frame,
                                        const struct host_set *hosts, const size_t *missed_from,
                                        struct error *err)
{
    for (size_t task_index = 0; task_index < block->body.count; task_index++) {
        autohosts struct host_set collecting_hosts = {0};
        for (size_t i = 0; i < hosts->count; i++) {
            if (hosts->items[i]->failed && missed_from[hosts->items[i]->index] <= task_index)
                host_set_add(&collecting_hosts, hosts->items[i]);
        }
        struct task_list single_task = {block->body.items + task_index, 1};
        if (run_tasks(play, &single_task, frame, &collecting_hosts, err) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static int run_block(struct play *play, const struct task *block,
                                   const struct task_frame *frame, const struct host_set *hosts,
                                   struct error *err)
{
    autohosts struct host_set healthy_hosts = {0};
    for (size_t i = 0; i < hosts->count; i++) {
        if (!hosts->items[i]->failed)
            host_set_add(&healthy_hosts, hosts->items[i]);
    }
    int has_rescue = block->rescue.count > 0;
    int has_always = block->always.count > 0;
    autofree size_t *missed_from = xcalloc(play->host_count, sizeof *missed_from);

    adjust_handler_counts(&healthy_hosts, has_rescue, has_rescue + has_always);
    if (run_body(play, block, frame, hosts, missed_from, err) < 0)
        return -1;
    adjust_handler_counts(&healthy_hosts, -has_rescue, -has_rescue);

    autohosts struct host_set rescued =
        has_rescue ? clear_failed_flags(&healthy_hosts) : (struct host_set){0};
    if (run_tasks(play, &block->rescue, frame, &rescued, err) < 0 ||
        collect_missed(play, block, frame, &rescued, missed_from, err) < 0)
        return -1;
    adjust_handler_counts(&healthy_hosts, 0, -has_always);

    autohosts struct host_set failed_hosts = clear_failed_flags(&healthy_hosts);
    int status = run_tasks(play, &block->always, frame, hosts, err);
    for (size_t i = 0; i < failed_hosts.count; i++)
        failed_hosts.items[i]->failed = true;
    return status;
}

static int frame_depth(const struct task_frame *frame)
{
    int depth = 0;
    for (; frame; frame = frame->outer)
        depth += frame->loop_variables != nullptr;
    return depth;
}

[[nodiscard]] static int run_file(struct play *play, const struct task *task,
                                  const struct task_frame *inside, const char *path,
                                  const struct host_set *hosts, struct error *err)
{
    autodiagnostics struct diagnostics diagnostics = {0};
    autotasks struct task_list tasks = {0};
    if (frame_depth(inside) > MAX_INCLUDE_DEPTH)
        diagnose(&diagnostics, SEVERITY_ERROR, task->location,
                 "files include each other more than %d deep", MAX_INCLUDE_DEPTH);
    else
        include_read(play->workflow, path, &tasks, &diagnostics);
    autoerror struct error cause = {0};
    if (take_first_error(&diagnostics, &cause) == 0)
        return run_tasks(play, &tasks, inside, hosts, err);
    task_fail_on_hosts(play, task, inside, hosts, &cause);
    return 0;
}

/* Runs one item of an include's loop: each file in turn, on all the hosts that named it. */
[[nodiscard]] static int run_include_item(struct play *play, const struct task *task,
                                          const struct task_frame *own,
                                          const struct host_set *hosts,
                                          const struct value *includes, size_t round,
                                          struct error *err)
{
    autofree struct value **variables = xcalloc(play->host_count, sizeof(struct value *));
    autovalue struct value *hosts_by_file = value_map();
    for (size_t i = 0; i < hosts->count; i++) {
        const struct value *include = list_get(list_get(includes, i), round);
        const char *path = map_get_text(include, "path");
        if (!path || !is_participating(play, hosts->items[i], task))
            continue;
        variables[hosts->items[i]->index] = map_get(include, "variables");
        list_add(map_ensure_list(hosts_by_file, path), value_int((int64_t)i));
    }
    struct task_frame inside = make_body_frame(task, own);
    inside.loop_variables = variables;
    MAP_EACH (entry, hosts_by_file) {
        autohosts struct host_set group = {0};
        LIST_EACH (position, entry->value)
            host_set_add(&group, hosts->items[position->integer]);
        if (run_file(play, task, &inside, value_get_text(entry->key), &group, err) < 0)
            return -1;
    }
    return 0;
}

/* An import is not a task of its own, unless its file cannot be found. */
static void find_imports(struct play *play, const struct task *task, const struct task_frame *own,
                         const struct host_set *hosts, struct value *includes)
{
    autohosts struct host_set lost = {0};
    autoerror struct error cause = {0};
    for (size_t i = 0; i < hosts->count; i++) {
        struct variable_scope view;
        scope_init(&view, play, hosts->items[i], own);
        autofree char *path = include_find(task, &view, &cause);
        list_add(includes, LIST(MAP({"path", value_string(path)})));
        if (!path)
            host_set_add(&lost, hosts->items[i]);
    }
    if (lost.count > 0)
        task_fail_on_hosts(play, task, own, &lost, &cause);
}

[[nodiscard]] static int run_include(struct play *play, const struct task *task,
                                     const struct task_frame *own, const struct host_set *hosts,
                                     struct error *err)
{
    autovalue struct value *includes = value_list();
    if (task->kind == TASK_IMPORT)
        find_imports(play, task, own, hosts, includes);
    else if (task_run_on_hosts(play, task, own, hosts, includes, err) < 0)
        return -1;
    size_t rounds = 0;
    LIST_EACH (item, includes)
        rounds = value_get_count(item) > rounds ? value_get_count(item) : rounds;
    for (size_t round = 0; round < rounds; round++) {
        if (run_include_item(play, task, own, hosts, includes, round, err) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static int run_handlers(struct play *play, const struct host_set *hosts,
                                      struct error *err)
{
    const struct task_list *handlers = &play->entry->handlers;
    struct task_frame frame = play_make_frame(play);
    for (size_t task_index = 0; task_index < handlers->count; task_index++) {
        autohosts struct host_set notified = {0};
        autovalue struct value *key = value_int((int64_t)task_index);
        for (size_t i = 0; i < hosts->count; i++) {
            if (map_remove_key(hosts->items[i]->notified, key))
                host_set_add(&notified, hosts->items[i]);
        }
        struct task_list single_task = {handlers->items + task_index, 1};
        if (run_tasks(play, &single_task, &frame, &notified, err) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static int run_plain(struct play *play, const struct task *task,
                                   const struct task_frame *own, const struct host_set *hosts,
                                   struct error *err)
{
    if (task_run_on_hosts(play, task, own, hosts, nullptr, err) < 0)
        return -1;
    autohosts struct host_set flushing = {0};
    for (size_t i = 0; i < hosts->count; i++) {
        if (hosts->items[i]->should_run_handlers)
            host_set_add(&flushing, hosts->items[i]);
        hosts->items[i]->should_run_handlers = false;
    }
    return flushing.count ? run_handlers(play, &flushing, err) : 0;
}

[[nodiscard]] static int run_tasks(struct play *play, const struct task_list *tasks,
                                   const struct task_frame *outer, const struct host_set *hosts,
                                   struct error *err)
{
    for (size_t task_index = 0; task_index < tasks->count; task_index++) {
        const struct task *task = tasks->items[task_index];
        struct task_frame own = make_task_frame(task, outer);
        autohosts struct host_set active = list_participating_hosts(play, hosts, task);
        if (frame_is_disabled(&own))
            continue;
        if (active.count < hosts->count)
            play_mark_incomplete(play, task);
        if (active.count == 0)
            continue;
        int status = 0;
        if (task->kind == TASK_BLOCK)
            status = run_block(play, task, &own, &active, err);
        else if (task->kind == TASK_INCLUDE || task->kind == TASK_IMPORT)
            status = run_include(play, task, &own, &active, err);
        else
            status = run_plain(play, task, &own, &active, err);
        if (status < 0)
            return -1;
    }
    return 0;
}

static void read_vars_files(struct play *play, const struct task_frame *frame)
{
    autohosts struct host_set lost = {0};
    autoerror struct error first = {0};
    for (size_t i = 0; i < play->members.count; i++) {
        struct host *host = play->members.items[i];
        struct variable_scope view;
        scope_init(&view, play, host, frame);
        autoerror struct error cause = {0};
        if (scope_read_vars_files(&view, host->from_files, &cause) == 0)
            continue;
        if (lost.count == 0)
            error_copy(&first, &cause);
        host_set_add(&lost, host);
    }
    struct task vars_task = {.location = first.location.file ? first.location : frame->location,
                             .action = "vars_files"};
    if (lost.count > 0)
        task_fail_on_hosts(play, &vars_task, frame, &lost, &first);
}

[[nodiscard]] static int run_batch(struct play *play, const struct task_frame *frame,
                                   struct error *err)
{
    if (run_tasks(play, &play->entry->phases[play->run.phase], frame, &play->batch, err) < 0)
        return -1;
    return run_handlers(play, &play->batch, err);
}

static bool has_healthy_host(const struct host_set *hosts)
{
    for (size_t i = 0; i < hosts->count; i++) {
        if (!hosts->items[i]->failed && !hosts->items[i]->unreachable)
            return true;
    }
    return false;
}

int play_run(struct play *play, struct error *err)
{
    struct task_frame frame = play_make_frame(play);
    if (map_get(frame.keywords, "vars_files"))
        read_vars_files(play, &frame);
    bool is_abandoned = false;
    for (size_t finished_count = 0, turn = 0; finished_count < play->members.count; turn++) {
        size_t size = 0;
        if (play_get_batch_size(play, turn, &size, err) < 0)
            return -1;
        host_set_clear(&play->batch);
        for (; play->batch.count < size && finished_count < play->members.count; finished_count++) {
            play->members.items[finished_count]->failed |= is_abandoned;
            host_set_add(&play->batch, play->members.items[finished_count]);
        }
        if (run_batch(play, &frame, err) < 0)
            return -1;
        is_abandoned = !has_healthy_host(&play->batch);
    }
    return 0;
}
