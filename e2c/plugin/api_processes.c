/* The methods that run programs on nodes, in the foreground and in the background. */
#include "plugin.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/scenario/fields.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { DEFAULT_PORT_WAIT_S = 60, TIMED_OUT_RC = 124, MAX_TIMEOUT_S = 366 * 24 * 3600 };

static struct value *convert_to_strings(const struct value *collection)
{
    struct value *texts = value_is(collection, VALUE_MAP) ? value_map() : value_list();
    LIST_EACH (item, collection) {
        autofree char *text = value_to_text(item);
        list_add(texts, value_string(text));
    }
    MAP_EACH (each, collection) {
        autofree char *key = value_to_text(each->key);
        autofree char *text = value_to_text(each->value);
        map_set(texts, key, value_string(text));
    }
    return texts;
}

[[nodiscard]] static int check_timeout(const char *method, const struct value *options,
                                       struct error *err)
{
    double seconds = map_get_float(options, "timeout", 0);
    if (map_get(options, "timeout") && !(seconds > 0 && seconds <= MAX_TIMEOUT_S))
        return error_set(err, "%s: 'timeout' must be a number of seconds above 0", method);
    return 0;
}

[[nodiscard]] static int check_exec(const char *method, const struct value *command,
                                    const struct value *options, struct error *err)
{
    static const char *const texts[] = {"cwd", "stdin", "user"};
    const struct value *env = map_get(options, "env");
    if (!value_get_text(command) && !list_get(command, 0))
        return error_set(
            err, "%s needs a command after the hosts: a shell line, or a list of words", method);
    if (env && env->type != VALUE_MAP && (env->type != VALUE_LIST || value_get_count(env)))
        return error_set(err, "%s: 'env' must be a table of names and values", method);
    for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
        if (map_get(options, texts[i]) && !map_get_text(options, texts[i]))
            return error_set(err, "%s: '%s' must be a string", method, texts[i]);
    }
    return check_timeout(method, options, err);
}

/* Adds an exec request for each of `nodes`: the command in the method's `args`, as a job if `job`
 * is set. */
[[nodiscard]] static int add_exec_requests(const char *method, const struct value *args,
                                           const struct index_set *nodes,
                                           const struct job_label *job, const char *tag,
                                           struct request_batch *batch, struct error *err)
{
    for (size_t i = 0; i < nodes->count; i++) {
        autovalue struct value *command = sandbox_get_item_argument(list_get(args, 1), i);
        autovalue struct value *options = sandbox_get_item_argument(list_get(args, 2), i);
        if (check_exec(method, command, options, err) < 0)
            return -1;
        autovalue struct value *argv =
            value_get_text(command)
                ? LIST(value_string("/bin/sh"), value_string("-c"), value_ref(command))
                : convert_to_strings(command);
        const struct value *variables = map_get(options, "env");
        autovalue struct value *env =
            value_get_count(variables) ? convert_to_strings(variables) : nullptr;
        const struct value *input = map_get(options, "stdin");
        const struct exec_request request = {
            .argv = argv,
            .env = env,
            .cwd = map_get_text(options, "cwd"),
            .input = {value_get_text(input), input ? input->string.length : 0},
            .is_job = job != nullptr,
            .label = job ? *job : (struct job_label){0},
        };
        struct rpc rpc = exec_rpc(&request, nullptr);
        rpc.options = (struct request_options){.user = map_get_text(options, "user"), .tag = tag};
        request_batch_add(batch, nodes->items[i], rpc)->timeout_s =
            map_get_float(options, "timeout", 0);
    }
    return 0;
}

/* The table that `run` returns for one host. */
static struct value *describe_run(const struct plan *plan, struct batch_request *request)
{
    const struct exec_reply *reply = MESSAGE_CAST(exec_reply, request->reply);
    bool has_exited = !request->has_timed_out;
    return MAP({"stdout", value_from_buffer(&request->output[0])},
               {"stderr", value_from_buffer(&request->output[1])},
               {"truncated", request->is_output_truncated ? value_bool(true) : nullptr},
               {"timed_out", has_exited ? nullptr : value_bool(true)},
               {"rc", value_int(has_exited ? reply->rc : TIMED_OUT_RC)},
               {"start", has_exited ? value_float(reply->start) : nullptr},
               {"end", has_exited ? value_float(reply->end) : nullptr},
               {"host", service_describe_host(plan->nodes[request->node_index])});
}

[[nodiscard]] static int report_failures(const struct value *commands, const struct value *results,
                                         struct error *err)
{
    enum { SHOWN = 1000 };
    autovalue struct value *failed = value_list();
    autovalue struct value *command = nullptr;
    const struct value *first = nullptr;
    for (size_t i = 0; i < value_get_count(results); i++) {
        const struct value *result = list_get(results, i);
        if (map_get_int(result, "rc", -1) == 0)
            continue;
        list_add(failed, value_ref(map_get(map_get(result, "host"), "name")));
        if (!first) {
            first = result;
            command = sandbox_get_item_argument(commands, i);
        }
    }
    if (!first)
        return 0;
    autofree char *line = value_to_text(command);
    autofree char *names = text_fold_names(failed);
    autofree char *cause = map_get_bool(first, "timed_out", false)
                               ? xstrdup("at its timeout")
                               : xasprintf("with exit code %" PRId64, map_get_int(first, "rc", -1));
    autofree char *output =
        text_trim(map_get_text(first, *map_get_text(first, "stderr") ? "stderr" : "stdout"));
    size_t skipped = strlen(output) > SHOWN ? strlen(output) - SHOWN : 0;
    return error_set(err, "'%.200s' failed on %s %s%s%s", line, names, cause, *output ? ": " : "",
                     output + skipped);
}

int service_run(void *context, const struct value *args, struct value **result, struct error *err)
{
    static const char *const known[] = {"check", "env", "cwd", "stdin", "user", "timeout", nullptr};
    const struct service_call *call = context;
    const struct value *options = list_get(args, 2);
    autoset struct index_set nodes = {0};
    if (service_read_deployed_hosts(call, "run", list_get(args, 0), &nodes, err) < 0 ||
        service_check_options("run", options, known, err) < 0)
        return -1;
    scoped_batch struct request_batch batch = {0};
    if (add_exec_requests("run", args, &nodes, nullptr, nullptr, &batch, err) < 0 ||
        call->send_batch(call->plan, &batch, err) < 0)
        return -1;
    autovalue struct value *replies = value_list();
    for (size_t i = 0; i < batch.count; i++)
        list_add(replies, describe_run(call->plan, &batch.requests[i]));
    if (map_get_bool(options, "check", true) &&
        report_failures(list_get(args, 1), replies, err) < 0)
        return -1;
    *result = STEAL(replies);
    return 0;
}

static char *format_spawn_tag(const struct service *service, const char *name)
{
    return xasprintf("service %d %d %s", service->layer_number, service->number, name);
}

/* The runs of a sweep share their services, so one may collect what an earlier one spawned. */
static char *get_spawn_owner(const char *result_directory)
{
    autofree char *runs = path_get_parent(result_directory);
    autofree char *sweep_state_path = path_join(runs, "../sweep.json");
    return path_exists(sweep_state_path) ? STEAL(runs) : xstrdup(result_directory);
}

static void add_stop_request(const struct service_call *call, size_t node_index, const char *name,
                             struct request_batch *batch)
{
    autofree char *tag = format_spawn_tag(call->service, name);
    request_batch_add(batch, node_index, stop_rpc(&(struct stop_request){.tag = tag}, nullptr));
}

int service_spawn(void *context, const struct value *args, struct value **, struct error *err)
{
    static const char *const known[] = {"name", "env", "cwd", "stdin", "user", nullptr};
    struct service_call *call = context;
    const struct value *options = list_get(args, 2);
    autoset struct index_set nodes = {0};
    if (service_read_deployed_hosts(call, "spawn", list_get(args, 0), &nodes, err) < 0 ||
        service_check_options("spawn", options, known, err) < 0)
        return -1;
    autofree char *name = map_get(options, "name")
                              ? xstrdup(map_get_text(options, "name"))
                              : xasprintf("%s-%d", call->hook, ++call->unnamed_process_count);
    if (!service_is_word(name))
        return error_set(err, "spawn: 'name' must be a name of letters, digits, _ and -");
    autofree char *id = plan_format_service_id(call->service);
    autofree char *location = source_location_format(call->service->location);
    autofree char *owner = get_spawn_owner(call->result_directory);
    autofree char *tag = format_spawn_tag(call->service, name);
    const struct job_label label = {
        .service = id, .name = name, .location = location, .result_directory = owner};
    scoped_batch struct request_batch starts = {0};
    if (add_exec_requests("spawn", args, &nodes, &label, tag, &starts, err) < 0)
        return -1;
    /* A reused node may still be running a process of this name. */
    scoped_batch struct request_batch stops = {0};
    for (size_t i = 0; i < nodes.count; i++)
        add_stop_request(call, nodes.items[i], name, &stops);
    return call->send_batch(call->plan, &stops, err) < 0
               ? -1
               : call->send_batch(call->plan, &starts, err);
}

/* If the service spawned `job`, adds the requests that stop it, and that save its output and erase
 * it. */
static void add_spawned(const struct service_call *call, size_t node_index,
                        const struct job_status *job, struct request_batch *stops,
                        struct request_batch *reads)
{
    autofree char *id = plan_format_service_id(call->service);
    const char *name = job->label.name;
    if (!text_equal(job->label.service, id) || !service_is_word(name))
        return;
    autofree char *owner = get_spawn_owner(call->result_directory);
    bool is_ours = text_equal(job->label.result_directory, owner);
    add_stop_request(call, node_index, name, stops);
    const struct job_status_request request = {
        .id = job->id, .sends_partial_output = is_ours, .erases = true};
    struct batch_request *read =
        request_batch_add(reads, node_index, job_status_rpc(&request, nullptr));
    if (!is_ours)
        return;
    autofree char *stem = xasprintf("%s.%s", name, call->plan->nodes[node_index]->name);
    autofree char *path = service_get_result_path(call, stem);
    read->output_paths[0] = xasprintf("%s.stdout", path);
    read->output_paths[1] = xasprintf("%s.stderr", path);
    read->appends_output = true;
}

int service_collect_spawned(const struct service_call *call, struct error *err)
{
    autoset struct index_set nodes = service_get_nodes(call->service);
    scoped_batch struct request_batch listings = {0};
    request_batch_add_all(&listings, &nodes, jobs_rpc(nullptr, nullptr));
    if (call->send_batch(call->plan, &listings, err) < 0)
        return -1;
    scoped_batch struct request_batch stops = {0};
    scoped_batch struct request_batch reads = {0};
    for (size_t i = 0; i < nodes.count; i++) {
        const struct job_list *list = MESSAGE_CAST(job_list, listings.requests[i].reply);
        for (size_t k = 0; k < list->jobs_count; k++)
            add_spawned(call, nodes.items[i], &list->jobs[k], &stops, &reads);
    }
    return call->send_batch(call->plan, &stops, err) < 0
               ? -1
               : call->send_batch(call->plan, &reads, err);
}

int service_wait_for_port(void *context, const struct value *args, struct value **,
                          struct error *err)
{
    static const char *const known[] = {"timeout", "address", nullptr};
    const struct service_call *call = context;
    autoset struct index_set nodes = {0};
    if (service_read_deployed_hosts(call, "wait_for_port", list_get(args, 0), &nodes, err) < 0 ||
        service_check_options("wait_for_port", list_get(args, 2), known, err) < 0 ||
        check_timeout("wait_for_port", list_get(args, 2), err) < 0)
        return -1;
    int64_t seconds =
        (int64_t)ceil(map_get_float(list_get(args, 2), "timeout", DEFAULT_PORT_WAIT_S));
    scoped_batch struct request_batch batch = {0};
    for (size_t i = 0; i < nodes.count; i++) {
        autovalue struct value *input_value = sandbox_get_item_argument(list_get(args, 1), i);
        autovalue struct value *options = sandbox_get_item_argument(list_get(args, 2), i);
        int64_t port = 0;
        if (!input_value || !scalar_parse_integer(input_value, &port) || port < 1 ||
            port > UINT16_MAX)
            return error_set(err, "wait_for_port needs a port from 1 to 65535 after the hosts");
        const char *address =
            map_get_text(options, "address") ?: call->plan->nodes[nodes.items[i]]->address;
        const struct wait_for_request request = {
            .host = address, .port = {(uint16_t)port, true}, .timeout = {seconds, true}};
        request_batch_add(&batch, nodes.items[i], wait_for_rpc(&request, nullptr));
    }
    if (call->send_batch(call->plan, &batch, err) < 0)
        return -1;
    for (size_t i = 0; i < batch.count; i++) {
        const struct batch_request *sent = &batch.requests[i];
        if (!map_get_bool(MESSAGE_CAST(module_reply, sent->reply)->result, "failed", false))
            continue;
        const struct wait_for_request *request = MESSAGE_CAST(wait_for_request, sent->request);
        error_set(err, "%s: nothing listens on port %d of %s after %" PRId64 " s",
                  call->plan->nodes[sent->node_index]->name, request->port.value, request->host,
                  seconds);
        return error_hint(err, "for a server on loopback only, add address = \"127.0.0.1\"");
    }
    return 0;
}
