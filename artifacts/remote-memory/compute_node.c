#include "remote_memory.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* One thread's connection to one memory node. */
struct channel {
    const struct settings *settings;
    uint64_t thread, memory_node;
    pthread_t thread_handle;
    struct rdma_cm_id *connection;
    struct remote_region region;
    struct ibv_mr *keys;
    uint64_t word; /* the operand to send, or the value received */
};

/* Retries on ECONNREFUSED, because nodes start in any order. */
static void channel_connect(struct channel *channel)
{
    struct rdma_conn_param parameters = {.initiator_depth = 1, .retry_count = 7};
    for (;;) {
        channel->connection = endpoint_create(channel->settings, channel->memory_node, false);
        if (rdma_connect(channel->connection, &parameters) == 0)
            break;
        require_success(errno == ECONNREFUSED, "connecting to a memory node");
        rdma_destroy_ep(channel->connection);
        usleep(100000);
    }
    memcpy(&channel->region, channel->connection->event->param.conn.private_data,
           sizeof channel->region);
    channel->keys = rdma_reg_msgs(channel->connection, &channel->word, sizeof channel->word);
    require_success(channel->keys != NULL, "registering a buffer");
}

/* Performs `opcode` on the remote word at `offset`. Returns the value that a read or an atomic
 * fetched. */
static uint64_t execute_operation(struct channel *channel, enum ibv_wr_opcode opcode, size_t offset,
                                  uint64_t operand)
{
    channel->word = operand;
    uint64_t address = channel->region.address + offset;
    struct ibv_sge segment = {(uintptr_t)&channel->word, sizeof channel->word, channel->keys->lkey};
    struct ibv_send_wr *bad_request = NULL, request = {.sg_list = &segment,
                                                       .num_sge = 1,
                                                       .opcode = opcode,
                                                       .wr.rdma = {address, channel->region.key}};
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
        request.wr.atomic.remote_addr = address;
        request.wr.atomic.rkey = channel->region.key;
        request.wr.atomic.compare_add = operand;
        request.wr.atomic.swap = operand + 1;
    }
    errno = ibv_post_send(channel->connection->qp, &request, &bad_request);
    require_success(errno == 0, "posting an operation");
    struct ibv_wc completion = {0};
    require_success(rdma_get_send_comp(channel->connection, &completion) == 1,
                    "awaiting an operation");
    require_equal(completion.status, IBV_WC_SUCCESS, ibv_wc_status_str(completion.status));
    return channel->word;
}

static void increment_by_swapping(struct channel *channel, size_t offset)
{
    uint64_t expected = 0, actual = execute_operation(channel, IBV_WR_RDMA_READ, offset, 0);
    do {
        expected = actual;
        actual = execute_operation(channel, IBV_WR_ATOMIC_CMP_AND_SWP, offset, expected);
    } while (actual != expected);
}

static void *channel_run(void *context)
{
    struct channel *channel = context;
    size_t slot = offsetof(struct shared, slots) + channel->thread * sizeof(uint64_t);
    channel_connect(channel);
    for (uint64_t round = 1; round <= channel->settings->rounds; round++) {
        uint64_t value = get_slot_value(channel->thread, round);
        execute_operation(channel, IBV_WR_RDMA_WRITE, slot, value);
        require_equal(execute_operation(channel, IBV_WR_RDMA_READ, slot, 0), value,
                      "reading a write back");
        execute_operation(channel, IBV_WR_ATOMIC_FETCH_AND_ADD, offsetof(struct shared, added), 1);
        increment_by_swapping(channel, offsetof(struct shared, swapped));
    }
    execute_operation(channel, IBV_WR_ATOMIC_FETCH_AND_ADD, offsetof(struct shared, finished_count),
                      1);
    rdma_disconnect(channel->connection);
    return NULL;
}

void compute_node_run(const struct settings *settings)
{
    uint64_t count = (settings->last_mn - settings->first_mn + 1) * settings->threads;
    uint64_t first_thread = (settings->node_id - settings->first_cn) * settings->threads;
    struct channel *lanes = calloc(count, sizeof *lanes);
    if (!lanes)
        abort();
    for (uint64_t i = 0; i < count; i++) {
        lanes[i] = (struct channel){.settings = settings,
                                    .thread = first_thread + i % settings->threads,
                                    .memory_node = settings->first_mn + i / settings->threads};
        errno = pthread_create(&lanes[i].thread_handle, NULL, channel_run, &lanes[i]);
        require_success(errno == 0, "starting a thread");
    }
    for (uint64_t i = 0; i < count; i++)
        pthread_join(lanes[i].thread_handle, NULL);
    printf("[INFO] compute node %" PRIu64 " read back %" PRIu64 " writes\n", settings->node_id,
           count * settings->rounds);
    free(lanes);
}
