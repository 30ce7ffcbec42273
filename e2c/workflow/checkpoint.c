/* Checkpoints of a phase: what is logged for each task, and how it is restored.
 *
 * A task is identified by its entry, its node, its source location and that node's visit count, all
 * of which are the same when the phase runs again. Its outcome is logged when it ends. While it
 * runs, each call of its module is logged too, for loops and retries; the commands of the current
 * call are cached by the node's agent. */
#include "actions/actions.h"
#include "checkpoint_log.h"
#include "pipeline.h"
#include "result_parser.h"
#include "run.h"

#include "e2c/base/digest.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <inttypes.h>
#include <string.h>

static struct checkpoint_log *get_checkpoint_log(const struct task_run *run)
{
    return run->execution->play->run.checkpoint_log;
}

static char *make_key(const struct task_run *run, bool runs_once)
{
    const struct play *play = run->execution->play;
    struct source_location location = run->execution->task->location;
    autofree char *position =
        xasprintf("%td/%s/%s:%d:%d", play->entry - play->workflow->entries,
                  runs_once ? "" : run->host->node->name, path_get_basename(location.file ?: ""),
                  location.line, location.column);
    int64_t visit = map_get_int(play->visits, position, 0);
    map_set(play->visits, position, value_int(visit + 1));
    return xasprintf("%s/%" PRId64, position, visit);
}

/* Restores the state that async_status needs for the job in `result`. */
static void restore_job(const struct task_run *run, const struct value *result)
{
    const struct play *play = run->execution->play;
    const char *id = map_get_text(result, "ansible_job_id");
    if (id && text_starts_with(id, "done.") && !map_get(play->done_jobs, id))
        map_set(play->done_jobs, id, value_copy(result));
    if (id && run->is_secret)
        map_set(play->secret_jobs, id, value_null());
}

static void restore_field(struct value **field, const struct value *serialized)
{
    value_unref(*field);
    *field = result_deserialize(serialized);
}

bool checkpoint_restore_task(struct task_run *run, bool runs_once)
{
    if (!get_checkpoint_log(run) ||
        module_has_trait(run->execution->task->module, MODULE_RERUNS_ON_RESUME))
        return false;
    run->key = make_key(run, runs_once);
    const struct value *stored = checkpoint_log_get(get_checkpoint_log(run), run->key);
    if (!stored)
        return false;
    struct play *play = run->execution->play;
    restore_field(&run->result, map_get(stored, "result"));
    restore_field(&run->defined, map_get(stored, "defined"));
    restore_field(&run->includes, map_get(stored, "includes"));
    map_update(run->host->notified, map_get(stored, "notified"));
    run->ignores_errors = map_get_bool(stored, "ignores_errors", false);
    run->is_unreachable = map_get_bool(stored, "unreachable", false);
    run->is_secret = map_get_bool(stored, "secret", false);
    size_t owner = (size_t)map_get_int(stored, "facts_owner", -1);
    run->facts_owner = owner < play->host_count ? &play->hosts[owner] : nullptr;
    restore_job(run, run->result);
    LIST_EACH (item, map_get(run->result, "results"))
        restore_job(run, item);
    return true;
}

void checkpoint_save_task(const struct task_run *run)
{
    /* A task that was skipped because another node was lost must still run on resuming. */
    if (!run->key || run->stop.message || (run->is_unreachable && !run->ignores_errors) ||
        (run->host->failed && map_get_bool(run->result, "skipped", false)))
        return;
    autovalue struct value *result = result_serialize(run->result);
    autovalue struct value *defined = result_serialize(run->defined);
    autovalue struct value *includes = result_serialize(run->includes);
    if (!result || !defined || !includes)
        return;
    checkpoint_log_put(
        get_checkpoint_log(run), run->key,
        MAP({"result", STEAL(result)}, {"defined", STEAL(defined)}, {"includes", STEAL(includes)},
            {"notified", value_copy(run->host->notified)},
            {"ignores_errors", value_bool(run->ignores_errors)},
            {"unreachable", value_bool(run->is_unreachable)},
            {"secret", value_bool(run->is_secret)},
            {"facts_owner",
             run->facts_owner ? value_int((int64_t)run->facts_owner->index) : nullptr}));
}

int64_t allocate_task_number(const struct phase_run *run)
{
    if (!run->checkpoint_log)
        return (*run->next_task)++;
    int64_t last_number = value_as_int(checkpoint_log_get(run->checkpoint_log, "last task"), 0);
    if (*run->next_task <= last_number)
        *run->next_task = last_number + 1;
    checkpoint_log_put(run->checkpoint_log, "last task", value_int(*run->next_task));
    return (*run->next_task)++;
}

static char *make_call_key(const struct task_run *run, int64_t call)
{
    return xasprintf("%s#%" PRId64, run->key, call);
}

bool is_next_call_checkpointed(const struct task_run *run)
{
    autofree char *key = run->key ? make_call_key(run, run->calls + 1) : nullptr;
    return key && map_get(checkpoint_log_get(get_checkpoint_log(run), key), "result");
}

/* A task on the controller ends with the controller, and so cannot be reattached. */
static void log_controller_start(const struct module_invocation *invocation, const char *key)
{
    const struct task_run *run = invocation->call.task;
    const struct module *module = run->execution->task->module;
    if (module && (invocation->call.node != cluster_get_controller_node() ||
                   (module->traits & MODULE_ON_CONTROLLER)))
        return;
    if (checkpoint_log_get(get_checkpoint_log(run), key))
        event_warning("%s: '%s' was interrupted on the controller, so it starts again",
                      run->host->node->name, run->execution->name);
    checkpoint_log_put(get_checkpoint_log(run), key, value_map());
}

struct value *invocation_run_once(struct module_invocation *invocation, struct error *err)
{
    struct task_run *run = invocation->call.task;
    if (is_next_call_checkpointed(run) && pipeline_await_turn(err) < 0)
        return nullptr;
    /* Only the last attempt gives results. A pipelined item gets the parser with its turn. */
    if (run->output.result_parser)
        result_parser_restart(run->output.result_parser, nullptr);
    if (!run->key)
        return invocation_run(invocation, err);
    autofree char *key = make_call_key(run, ++run->calls);
    run->commands = 0;
    const struct value *stored =
        map_get(checkpoint_log_get(get_checkpoint_log(run), key), "result");
    if (stored) {
        struct value *result = result_deserialize(stored);
        restore_job(run, result);
        result_parser_restart(run->output.result_parser,
                              map_get(checkpoint_log_get(get_checkpoint_log(run), key), "values"));
        return result;
    }
    log_controller_start(invocation, key);
    struct value *result = invocation_run(invocation, err);
    const struct value *keywords = run->execution->task->keywords;
    bool may_be_many = map_get(keywords, "loop") || map_get(keywords, "until");
    struct value *serialized = result && may_be_many ? result_serialize(result) : nullptr;
    if (serialized)
        checkpoint_log_put(get_checkpoint_log(run), key,
                           MAP({"result", serialized},
                               {"values", result_parser_end_attempt(run->output.result_parser)}));
    return result;
}

static char *digest_text(const char *text, size_t length)
{
    autoerror struct error ignored = {0};
    return digest_hash_bytes("sha1", text, length, &ignored);
}

static void set_cache_group(struct cache_key *key, const struct task_run *run, const char *name)
{
    autofree char *group = xasprintf("%s %s", checkpoint_log_get_id(get_checkpoint_log(run)), name);
    key->slot = (int32_t)run->host->index;
    key->group = MESSAGE_OWN(key, digest_text(group, strlen(group)));
}

bool checkpoint_get_item_cache_key(const struct task_run *run, struct cache_key *key)
{
    if (!run->key)
        return false;
    set_cache_group(key, run, run->key);
    key->name = MESSAGE_OWN(key, xasprintf("%" PRId64, run->calls));
    return true;
}

bool checkpoint_get_cache_key(const struct module_call *call, const struct value *argv,
                              struct cache_key *key)
{
    struct task_run *run = call->task;
    if (!run->key || call->node == cluster_get_controller_node())
        return false;
    autofree char *call_name = make_call_key(run, run->calls);
    set_cache_group(key, run, call_name);
    /* A task's own command keeps its identity even if it renders differently now. A module's
     * commands depend on what it finds, so each is identified by its arguments. */
    autobuffer struct buffer name = {0};
    buffer_printf(&name, "%" PRId64, run->commands++);
    if (!(run->execution->task->module->traits & MODULE_DETACHES))
        value_print_repr(&name, argv);
    key->name = MESSAGE_OWN(key, digest_text(name.data, name.length));
    return true;
}
