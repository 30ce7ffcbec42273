#include "e2c/cluster/node_set.h"

#include "member.h"

#include "e2c/cluster/cluster.h"
#include "e2c/loop/loop.h"

#include <sys/param.h>

static size_t count_selected(struct node_set nodes)
{
    return nodes.selection ? nodes.selection->count : nodes.node_count;
}

static size_t get_selected_index(struct node_set nodes, size_t position)
{
    return nodes.selection ? nodes.selection->items[position] : position;
}

struct failure_summary {
    struct error first;
    size_t first_position;
    size_t count;
};

static void add_failure(struct failure_summary *summary, size_t position, const struct node *node,
                        struct error *err)
{
    /* Connection errors have STATUS_TESTBED, and name the node already. */
    if (err->status == STATUS_FAILED)
        error_wrap_node(err, node->name);
    if (summary->count++ == 0 || position < summary->first_position) {
        error_copy(&summary->first, err);
        summary->first_position = position;
    }
}

/* Clears `summary`. Returns -1 if it has a failure. */
[[nodiscard]] static int report_failures(struct failure_summary *summary, struct error *err)
{
    if (summary->count == 0)
        return 0;
    error_copy(err, &summary->first);
    error_clear(&summary->first);
    if (summary->count > 1 && err->status != STATUS_INTERRUPTED) {
        autofree char *message = err->message;
        err->message = xasprintf("%s (and %zu more failed)", message, summary->count - 1);
    }
    return -1;
}

struct iteration {
    struct node_set nodes;
    node_function *function;
    void *context;
    size_t next_position;
    struct failure_summary failures;
};

[[nodiscard]] static int run_worker(size_t, void *context, struct error *)
{
    struct iteration *iteration = context;
    while (iteration->next_position < count_selected(iteration->nodes)) {
        size_t position = iteration->next_position++;
        size_t index = get_selected_index(iteration->nodes, position);
        struct node *node = iteration->nodes.nodes[index];
        autoerror struct error err = {0};
        /* A lease that is being acquired may have empty slots. */
        if (node && iteration->function(node, index, iteration->context, &err) < 0)
            add_failure(&iteration->failures, position, node, &err);
    }
    return 0;
}

int node_set_run_limited(struct node_set nodes, size_t max_fiber_count, node_function *function,
                         void *context, struct error *err)
{
    struct iteration iteration = {nodes, function, context};
    (void)parallel(MIN(count_selected(nodes), max_fiber_count), run_worker, &iteration, err);
    return report_failures(&iteration.failures, err);
}

int cluster_run_on_each(struct node_set nodes, node_function *function, void *context,
                        struct error *err)
{
    return node_set_run_limited(nodes, SIZE_MAX, function, context, err);
}

int cluster_call_each(struct node_set nodes, node_call_starter *start_call, void *context,
                      struct error *err)
{
    size_t count = count_selected(nodes);
    autofree struct call **calls = xcalloc(count + 1, sizeof *calls);
    for (size_t i = 0; i < count; i++) {
        size_t index = get_selected_index(nodes, i);
        calls[i] = start_call(nodes.nodes[index], index, context);
    }
    struct failure_summary failures = {0};
    for (size_t i = 0; i < count; i++) {
        autoerror struct error call_error = {0};
        if (call_wait(calls[i], &call_error) < 0)
            add_failure(&failures, i, nodes.nodes[get_selected_index(nodes, i)], &call_error);
        call_destroy(calls[i]);
    }
    if (report_failures(&failures, err) == 0)
        return 0;
    return err->status == STATUS_INTERRUPTED ? -1 : error_status(err, STATUS_TESTBED);
}

static struct call *start_same_call(const struct node *node, size_t, void *rpc)
{
    return cluster_start_call(node, *(const struct rpc *)rpc);
}

int cluster_call_all(struct node_set nodes, struct rpc rpc, struct error *err)
{
    return cluster_call_each(nodes, start_same_call, &rpc, err);
}

struct stop_context {
    struct stop_request request;
    size_t stopped_count;
};

[[nodiscard]] static int stop_node_work(struct node *node, size_t, void *context, struct error *err)
{
    struct stop_context *stop = context;
    if (!cluster_is_connected(node))
        return 0;
    automessage struct stop_reply reply = {0};
    int result = cluster_call(node, stop_rpc(&stop->request, &reply), err);
    stop->stopped_count += reply.stopped_count;
    return result;
}

int cluster_stop_requests(struct node_set nodes, const char *tag, size_t *stopped_count,
                          struct error *err)
{
    struct stop_context stop = {.request.tag = tag};
    int result = node_set_run_limited(nodes, MAX_FIBER_COUNT, stop_node_work, &stop, err);
    if (stopped_count)
        *stopped_count += stop.stopped_count;
    return result;
}
