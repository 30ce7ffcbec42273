/* The callbacks through which plugins send requests to nodes. */
#include "e2c/engine/experiment.h"

#include "rdma/rdma.h"

#include "e2c/base/files.h"
#include "e2c/cluster/cluster.h"
#include "e2c/cluster/upload.h"
#include "e2c/loop/loop.h"
#include "e2c/plugin/plugins.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_OUTPUT_TAIL_BYTES = 1 << 20 };

/* Truncates `output` to its tail. Returns true if bytes were dropped. */
static bool keep_tail(struct buffer *output, size_t slack)
{
    if (output->length <= MAX_OUTPUT_TAIL_BYTES + slack)
        return false;
    buffer_drop_front(output, output->length - MAX_OUTPUT_TAIL_BYTES);
    return true;
}

/* One stream of an operation's output. */
struct output_sink {
    struct buffer tail; /* without a file */
    const char *path;
    char *temporary; /* renamed to `path` once complete; NULL when appending */
    int fd;
};

static void sink_clear(struct output_sink *sink)
{
    buffer_clear(&sink->tail);
    close_fd(&sink->fd);
    if (sink->temporary)
        unlink(sink->temporary);
    free(sink->temporary);
}
#define autosink [[gnu::cleanup(sink_clear)]]

[[nodiscard]] static int sink_open(struct output_sink *sink, const char *path, bool appends,
                                   struct error *err)
{
    sink->path = path;
    if (!sink->path)
        return 0;
    autofree char *directory = path_get_parent(sink->path);
    if (directory_create(directory, 0777, err) < 0)
        return -1;
    sink->temporary = appends ? nullptr : xasprintf("%s.partial", sink->path);
    sink->fd = open(sink->temporary ?: sink->path,
                    O_WRONLY | O_CREAT | O_CLOEXEC | (sink->temporary ? O_TRUNC : O_APPEND), 0666);
    return sink->fd < 0 ? error_errno(err, "cannot write %s", sink->path) : 0;
}

[[nodiscard]] static int sink_commit(struct output_sink *sink, struct error *err)
{
    if (sink->temporary && rename(sink->temporary, sink->path) < 0)
        return error_errno(err, "cannot write %s", sink->path);
    return 0;
}

[[nodiscard]] static int collect_output(struct call *call, struct output_sink *out,
                                        struct output_sink *errors, bool *is_truncated,
                                        struct error *err)
{
    struct call_output chunk;
    int read_status;
    while ((read_status = call_read(call, &chunk, err)) > 0) {
        struct output_sink *sink = chunk.stream == 2 ? errors : out;
        if (chunk.length == 0)
            continue;
        if (sink->fd < 0) {
            buffer_add(&sink->tail, chunk.bytes, chunk.length);
            *is_truncated |= keep_tail(&sink->tail, MAX_OUTPUT_TAIL_BYTES);
        } else if (write_all(sink->fd, chunk.bytes, chunk.length) < 0) {
            return error_errno(err, "cannot write %s", sink->path);
        }
    }
    return read_status < 0 ? -1 : call_wait(call, err);
}

/* Fails with ETIMEDOUT, and sets `has_timed_out`, once `timeout_s` has passed. */
[[nodiscard]] static int follow_until_timeout(struct call *call, struct batch_request *request,
                                              struct output_sink *out, struct output_sink *errors,
                                              struct error *err)
{
    double deadline = request->timeout_s > 0 ? clock_now() + request->timeout_s : NO_DEADLINE;
    double outer = loop_set_deadline(deadline);
    loop_set_deadline(outer < deadline ? outer : deadline);
    int result = collect_output(call, out, errors, &request->is_output_truncated, err);
    loop_set_deadline(outer);
    request->has_timed_out = result < 0 && err->code == ETIMEDOUT && clock_now() >= deadline;
    return result;
}

[[nodiscard]] static int upload_file(const struct node *node, struct rpc rpc, const char *path,
                                     bool may_broadcast, struct error *err)
{
    const struct put_request *request = rpc.request;
    const struct blob_segment source = {path, request->content.data,
                                        path ? request->size : (int64_t)request->content.length};
    return cluster_upload_file(node, rpc, source, may_broadcast, err);
}

[[nodiscard]] static int send_request(const struct node *node, struct batch_request *request,
                                      bool may_broadcast, struct error *err)
{
    autosink struct output_sink out = {.fd = -1};
    autosink struct output_sink errors = {.fd = -1};
    if (sink_open(&out, request->output_paths[0], request->appends_output, err) < 0 ||
        sink_open(&errors, request->output_paths[1], request->appends_output, err) < 0)
        return -1;
    const struct rpc rpc = {request->operation, request->request.fields, request->reply.fields,
                            *MESSAGE_CAST(request_options, request->options)};
    if (rpc.operation->id == OPERATION_put)
        return upload_file(node, rpc, request->input_path, may_broadcast, err);
    scoped(call) struct call *call = cluster_start_call(node, rpc);
    if (follow_until_timeout(call, request, &out, &errors, err) < 0 && !request->has_timed_out)
        return -1;
    error_clear(err);
    struct output_sink *sinks[] = {&out, &errors};
    for (size_t i = 0; i < ARRAY_LEN(sinks); i++) {
        if (sink_commit(sinks[i], err) < 0)
            return -1;
        request->is_output_truncated |= keep_tail(&sinks[i]->tail, 0);
        request->output[i] = sinks[i]->tail;
        sinks[i]->tail = (struct buffer){0};
    }
    return 0;
}

struct batch_context {
    const struct plan *plan;
    struct request_batch *batch;
    bool may_broadcast;
};

[[nodiscard]] static int send_batch_request(size_t index, void *context, struct error *err)
{
    const struct batch_context *sending = context;
    struct batch_request *request = &sending->batch->requests[index];
    const struct node *node = sending->plan->nodes[request->node_index];
    if (!cluster_is_connected(node)) {
        error_set(err, "%s cannot be reached", node->name);
        return error_status(err, STATUS_TESTBED);
    }
    if (send_request(node, request, sending->may_broadcast, err) == 0)
        return 0;
    /* A connection error already names the node. */
    return err->status == STATUS_FAILED ? error_wrap(err, "%s", node->name) : -1;
}

[[nodiscard]] static int send_batch(const struct plan *plan, struct request_batch *batch,
                                    struct error *err)
{
    return parallel(batch->count, send_batch_request,
                    &(struct batch_context){plan, batch, .may_broadcast = true}, err);
}

/* For the finalize hook, during which the jobs of launch may still run. */
[[nodiscard]] static int send_batch_directly(const struct plan *plan, struct request_batch *batch,
                                             struct error *err)
{
    return parallel(batch->count, send_batch_request, &(struct batch_context){plan, batch}, err);
}

int experiment_run_services(struct experiment *experiment, enum service_hook hook,
                            const char *result_directory, struct value *vars, struct error *err)
{
    const struct plugin_stage stage = {.plan = experiment->plan,
                                       .artifacts_directory = experiment->artifacts_directory,
                                       .result_directory = result_directory,
                                       .vars = vars,
                                       .check_rdma = rdma_check_nodes,
                                       .send_batch = hook == HOOK_FINALIZE ? send_batch_directly
                                                                           : send_batch};
    if (hook == HOOK_DEPLOY)
        return plugins_deploy(experiment->plugins, &stage, err);
    if (hook == HOOK_BEFORE_LAUNCH)
        return plugins_before_launch(experiment->plugins, &stage, err);
    return plugins_finalize(experiment->plugins, &stage, err);
}
