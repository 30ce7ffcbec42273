/* Modules that query a node: async_status, ping and setup. */
#include "../jobs.h"
#include "actions.h"

#include "e2c/base/text.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>

static struct value *make_finished_result(const struct job_status *status,
                                          const struct value *output)
{
    const struct exec_reply reply = {.rc = status->rc, .start = status->start, .end = status->end};
    struct value *result = make_command_result(&reply, output, status->label.command);
    if (status->has_timed_out) {
        map_set(result, "failed", value_bool(true));
        map_set(result, "msg",
                value_printf("async task did not complete within the requested time - %gs",
                             status->label.limit_s));
    } else if (status->has_lost_output) {
        map_set(result, "failed", value_bool(true));
        map_set(result, "msg",
                value_string("the node had no disk space for all of the job's output"));
    }
    return result;
}

static struct value *make_empty_output(void)
{
    return MAP({"stdout", value_string("")}, {"stderr", value_string("")},
               {"stdout_lines", value_list()}, {"stderr_lines", value_list()});
}

/* The agent stores jobs under its own account, whoever ran them. Their output is saved after
 * finalize, so only that of a job that will be erased by then is saved here. */
[[nodiscard]] static struct value *query_job(const struct module_call *call, const char *id,
                                             bool erases, struct job_status *status,
                                             struct error *err)
{
    call->task->output.is_saved_elsewhere = !erases;
    if (erases && call->task->execution->play->run.phase != PHASE_FINALIZE)
        job_check_before_erasing(call->node, id);
    if (erases)
        job_record_results(call->node, id);
    const struct job_status_request request = {
        .id = id, .sends_output = true, .marks_noticed = true, .erases = erases};
    scoped(call) struct call *query =
        cluster_start_call(call->node, job_status_rpc(&request, status));
    return capture_output(call->task, query, CAPTURE_OPTIONAL | CAPTURE_STRIP, err);
}

[[nodiscard]] static struct value *run_async_status(const struct module_call *call,
                                                    struct error *err)
{
    const char *id = map_get_text(call->args, "jid");
    bool erases = text_equal(map_get_text(call->args, "mode"), "cleanup");
    const struct value *finished_job = map_get(call->task->execution->play->done_jobs, id);
    call->task->is_secret |= map_get(call->task->execution->play->secret_jobs, id) != nullptr;
    if (finished_job && !erases)
        background_mark_queried(call->task->execution->play, id);
    if (finished_job && !erases)
        return value_copy(finished_job);
    automessage struct job_status status = {0};
    autovalue struct value *output =
        finished_job ? value_map() : query_job(call, id, erases, &status, err);
    if (!output && err->code != ENOENT)
        return nullptr;
    error_clear(err);
    if (output && erases)
        return MAP({"ansible_job_id", value_string(id)}, {"erased", value_string(id)});

    bool is_finished = !output || status.is_finished;
    struct value *result =
        output && is_finished ? make_finished_result(&status, output) : make_empty_output();
    if (!output) {
        map_set(result, "failed", value_bool(true));
        map_set(result, "msg", value_string("could not find job"));
    }
    map_set(result, "ansible_job_id", value_string(id));
    map_set(result, "started", value_int(1));
    map_set(result, "finished", value_int(is_finished));
    return result;
}

const struct module async_status_module = {
    .name = "async_status",
    .arguments = (const struct argument[]){{"jid", ARGUMENT_TEXT, true},
                                           {"mode", ARGUMENT_TEXT, .choices = "status cleanup"},
                                           {nullptr}},
    .run = run_async_status,
    .traits = MODULE_READS_JOB,
};

[[nodiscard]] static struct value *run_ping(const struct module_call *call, struct error *err)
{
    autovalue struct value *argv = value_strings((const char *[]){"/bin/sh", "-c", ":", nullptr});
    value_unref(module_exec(call, &(struct exec_request){.argv = argv}, err));
    const char *data = map_get_text(call->args, "data");
    if (text_equal(data, "crash"))
        error_set(err, "boom");
    return err->message ? nullptr : MAP({"ping", value_string(data ? data : "pong")});
}

const struct module ping_module = {
    .name = "ping",
    .arguments = (const struct argument[]){{"data", ARGUMENT_TEXT}, {nullptr}},
    .run = run_ping,
};

static bool is_expected(const char *name, const struct value *filter)
{
    LIST_EACH (item, filter) {
        autofree char *pattern = value_to_text(item);
        if (fnmatch(pattern, name, 0) == 0 || fnmatch(pattern, name + strlen("ansible_"), 0) == 0)
            return true;
    }
    return value_get_count(filter) == 0;
}

[[nodiscard]] static struct value *run_setup(const struct module_call *call, struct error *err)
{
    autovalue struct value *all_facts = facts_request(call->node, call->user, err);
    if (!all_facts)
        return nullptr;
    struct value *facts = value_map();
    MAP_EACH (entry, all_facts) {
        if (is_expected(value_get_text(entry->key), map_get(call->args, "filter")))
            map_put(facts, value_ref(entry->key), value_ref(entry->value));
    }
    return MAP({"ansible_facts", facts});
}

/* Every subset is gathered, since all of them together take a few milliseconds. */
const struct module setup_module = {
    .name = "setup",
    .alias = "gather_facts",
    .arguments = (const struct argument[]){{"filter", ARGUMENT_LIST},
                                           {"gather_subset", ARGUMENT_LIST},
                                           {nullptr}},
    .run = run_setup,
    .traits = MODULE_GATHERS_FACTS,
};
