#include "remote_memory.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static struct rdma_cm_id *accept_one(struct rdma_cm_id *listener, const struct ibv_mr *keys)
{
    struct rdma_cm_id *connection = NULL;
    require_success(rdma_get_request(listener, &connection) == 0, "awaiting a compute thread");
    struct remote_region region = {(uintptr_t)keys->addr, keys->rkey};
    struct rdma_conn_param parameters = {
        .private_data = &region, .private_data_len = sizeof region, .responder_resources = 1};
    require_success(rdma_accept(connection, &parameters) == 0, "accepting a compute thread");
    return connection;
}

/* Exiting earlier could drop the completion of the thread's last operation. */
static void await_disconnection(struct rdma_cm_id *connection)
{
    struct rdma_cm_event *event = NULL;
    require_success(rdma_get_cm_event(connection->channel, &event) == 0,
                    "awaiting a disconnection");
    rdma_ack_cm_event(event);
    rdma_destroy_ep(connection);
}

static void verify_segment(const struct shared *shared, const struct settings *settings)
{
    uint64_t threads = get_thread_count(settings), total = threads * settings->rounds;
    require_equal(shared->added, total, "the fetch-and-add counter");
    require_equal(shared->swapped, total, "the compare-and-swap counter");
    for (uint64_t thread = 0; thread < threads; thread++)
        require_equal(shared->slots[thread], get_slot_value(thread, settings->rounds),
                      "a thread's last write");
    printf("[INFO] memory node %" PRIu64 " checked %" PRIu64 " additions, %" PRIu64
           " swaps and the writes of %" PRIu64 " threads\n",
           settings->node_id, shared->added, shared->swapped, threads);
}

void memory_node_run(const struct settings *settings)
{
    uint64_t threads = get_thread_count(settings);
    size_t length = settings->segments << settings->segment_log;
    errno = ENOSPC;
    require_success(length >= sizeof(struct shared) + threads * sizeof(uint64_t),
                    "a slot for each thread");
    struct shared *shared =
        mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require_success(shared != MAP_FAILED, "allocating the segments");

    struct rdma_cm_id *listener = endpoint_create(settings, settings->node_id, true);
    errno = ENODEV;
    require_success(listener->pd != NULL, "this node's name leads to no RDMA device");
    struct ibv_mr *keys = ibv_reg_mr(listener->pd, shared, length,
                                     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                         IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
    require_success(keys != NULL, "registering the segments");
    require_success(rdma_listen(listener, (int)threads) == 0, "listening");

    struct rdma_cm_id **connections = calloc(threads, sizeof *connections);
    if (!connections)
        abort();
    for (uint64_t i = 0; i < threads; i++)
        connections[i] = accept_one(listener, keys);
    printf("[INFO] memory node %" PRIu64 " serves %" PRIu64 " threads\n", settings->node_id,
           threads);
    while (__atomic_load_n(&shared->finished_count, __ATOMIC_ACQUIRE) < threads)
        usleep(10000);
    verify_segment(shared, settings);
    for (uint64_t i = 0; i < threads; i++)
        await_disconnection(connections[i]);
    free(connections);
}
