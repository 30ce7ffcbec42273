/* The task_call event: the rendered command or arguments of one task, node and loop item. */
#include "roles.h"
#include "run.h"

#include "e2c/base/digest.h"
#include "e2c/base/event.h"
#include "e2c/base/secret.h"

/* File contents and large facts would otherwise be stored again for every node. */
constexpr size_t MAX_ARGUMENT_BYTES = 64 << 10;

static struct value *summarize_argument(const struct value *argument)
{
    if (!value_is(argument, VALUE_STRING) || argument->string.length <= MAX_ARGUMENT_BYTES)
        return value_ref(argument);
    autofree char *sha256 = compute_sha256(argument->string.text, argument->string.length);
    return MAP({"sha256", value_string(sha256)},
               {"size", value_int((int64_t)argument->string.length)});
}

static struct value *mask_arguments(const struct module_invocation *invocation)
{
    autovalue struct value *args = value_copy(invocation->args);
    module_mask_secrets(invocation->call.task->execution->task->module, args);
    return secret_mask_arguments(args);
}

static void add_arguments(struct value *event, const struct module_invocation *invocation)
{
    const struct task_run *run = invocation->call.task;
    const struct module *module = run->execution->task->module;
    autovalue struct value *args = mask_arguments(invocation);
    if (module && (module->traits & MODULE_COMMAND_LINE)) {
        map_set(event, "cmd", value_ref(map_get(args, "cmd")));
        map_remove(args, "cmd");
    } else {
        map_set(event, "cmd", secret_mask_arguments(invocation->free_form));
    }
    autovalue struct value *abridged = value_map();
    MAP_EACH (entry, args)
        map_put(abridged, value_ref(entry->key), summarize_argument(entry->value));
    if (value_get_count(abridged) > 0)
        map_set(event, "args", STEAL(abridged));
    if (value_get_count(run->environment) > 0)
        map_set(event, "environment", secret_mask_arguments(run->environment));
    map_set(event, "user", value_string(invocation->call.user));
    if (invocation->call.is_delegated)
        map_set(event, "delegate_to", value_string(invocation->call.node->name));
}

void report_call(const struct module_invocation *invocation)
{
    const struct task_run *run = invocation->call.task;
    struct value *event =
        MAP({"task", value_int(run->execution->number)}, {"node", value_ref(run->host->name)},
            {"module", value_string(run->execution->task->action)});
    if (map_get(run->execution->task->keywords, "loop"))
        map_set(event, "index", value_int((int64_t)value_get_count(run->item_reports)));
    if (run->is_secret) {
        map_set(event, "no_log", value_bool(true));
        value_unref(mask_arguments(invocation)); /* registers the secrets */
    } else {
        add_arguments(event, invocation);
    }
    event_emit("task_call", event);
}
