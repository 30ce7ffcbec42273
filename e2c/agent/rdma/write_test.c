/* The operation rdma_write_test: RDMA writes over a reliable connection. */
#include "rdma.h"

#include "e2c/base/clock.h"
#include "e2c/base/statistics.h"

#include <sched.h>
#include <string.h>

enum {
    BLOCK_BYTES = 32 << 10,
    SMALL_BYTES = 8,
    MAX_IN_FLIGHT = 64,
    MIN_SAMPLES = 5,
    MAX_SAMPLES = 1000,
    ACK_TIMEOUT_EXPONENT = 18, /* about 1 s: Soft-RoCE crosses shaped links */
    RETRIES = 7,
};
constexpr double latency_budget_s = 0.1;
constexpr double bandwidth_budget_s = 0.25;
constexpr double completion_limit_s = 60;

struct test_endpoint {
    struct region region;
    struct ibv_cq *completions;
    struct ibv_qp *pair;
    uint8_t port, gid_index;
    struct ibv_port_attr attributes;
    uint64_t remote_address;
    uint32_t remote_key;
};

static void endpoint_clear(struct test_endpoint *endpoint)
{
    if (endpoint->pair)
        ibv_destroy_qp(endpoint->pair);
    if (endpoint->completions)
        ibv_destroy_cq(endpoint->completions);
    region_clear(&endpoint->region);
}

[[nodiscard]] static int change_state(struct test_endpoint *endpoint, struct ibv_qp_attr *change,
                                      int mask, struct error *err)
{
    errno = ibv_modify_qp(endpoint->pair, change, IBV_QP_STATE | mask);
    return errno ? error_errno(err, "cannot connect the queue pair") : 0;
}

[[nodiscard]] static int endpoint_open(struct test_endpoint *endpoint,
                                       const struct rdma_write_test_request *args,
                                       struct error *err)
{
    endpoint->port = (uint8_t)args->port;
    endpoint->gid_index = (uint8_t)args->gid_index;
    if (region_open(&endpoint->region, args->device, BLOCK_BYTES, err) < 0)
        return -1;
    errno = ibv_query_port(endpoint->region.context, endpoint->port, &endpoint->attributes);
    if (errno)
        return error_errno(err, "cannot query port %d", endpoint->port);
    endpoint->completions =
        ibv_create_cq(endpoint->region.context, MAX_IN_FLIGHT, nullptr, nullptr, 0);
    struct ibv_qp_init_attr requested = {.send_cq = endpoint->completions,
                                         .recv_cq = endpoint->completions,
                                         .cap = {.max_send_wr = MAX_IN_FLIGHT,
                                                 .max_recv_wr = 1,
                                                 .max_send_sge = 1,
                                                 .max_recv_sge = 1},
                                         .qp_type = IBV_QPT_RC,
                                         .sq_sig_all = 1};
    endpoint->pair =
        endpoint->completions ? ibv_create_qp(endpoint->region.domain, &requested) : nullptr;
    if (!endpoint->pair)
        return error_errno(err, "cannot make a queue pair");
    struct ibv_qp_attr start = {.qp_state = IBV_QPS_INIT,
                                .port_num = endpoint->port,
                                .qp_access_flags = IBV_ACCESS_REMOTE_WRITE};
    return change_state(endpoint, &start, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                        err);
}

[[nodiscard]] static int send_event(struct request *request,
                                    const struct queue_pair_address *address, struct error *err)
{
    return request_write_item(
        request,
        MESSAGE_REF(rdma_write_test_event, &(struct rdma_write_test_event){.address = address}),
        err);
}

[[nodiscard]] static int send_address(const struct test_endpoint *endpoint, struct request *request,
                                      struct error *err)
{
    union ibv_gid gid;
    if (ibv_query_gid(endpoint->region.context, endpoint->port, endpoint->gid_index, &gid) != 0)
        return error_errno(err, "cannot read GID %d", endpoint->gid_index);
    const struct queue_pair_address address = {.gid = {(const char *)gid.raw, sizeof gid.raw},
                                               .lid = endpoint->attributes.lid,
                                               .mtu = endpoint->attributes.active_mtu,
                                               .queue_pair_number = endpoint->pair->qp_num,
                                               .region_address =
                                                   (int64_t)(uintptr_t)endpoint->region.bytes,
                                               .region_key = endpoint->region.keys->rkey};
    return send_event(request, &address, err);
}

[[nodiscard]] static int connect_to_peer(struct test_endpoint *endpoint, struct request *request,
                                         struct error *err)
{
    struct request_input input = {0};
    if (request_read(request, &input, err) < 0)
        return -1;
    const struct queue_pair_address *peer = MESSAGE_CAST(queue_pair_address, input.message);
    if (!peer || peer->gid.length != sizeof(union ibv_gid))
        return error_set(err, "the address of the peer's queue pair is missing or invalid");
    endpoint->remote_address = (uint64_t)peer->region_address;
    endpoint->remote_key = (uint32_t)peer->region_key;
    enum ibv_mtu mtu = (enum ibv_mtu)peer->mtu;
    struct ibv_qp_attr receive = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = mtu < endpoint->attributes.active_mtu ? mtu : endpoint->attributes.active_mtu,
        .dest_qp_num = (uint32_t)peer->queue_pair_number,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12,
        .ah_attr = {.grh = {.sgid_index = endpoint->gid_index, .hop_limit = 64},
                    .dlid = peer->lid,
                    .is_global = endpoint->attributes.link_layer == IBV_LINK_LAYER_ETHERNET ||
                                 (endpoint->attributes.flags & IBV_QPF_GRH_REQUIRED),
                    .port_num = endpoint->port}};
    memcpy(receive.ah_attr.grh.dgid.raw, peer->gid.data, peer->gid.length);
    struct ibv_qp_attr send = {.qp_state = IBV_QPS_RTS,
                               .timeout = ACK_TIMEOUT_EXPONENT,
                               .retry_cnt = RETRIES,
                               .rnr_retry = RETRIES,
                               .max_rd_atomic = 1};
    if (change_state(endpoint, &receive,
                     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                     err) < 0)
        return -1;
    return change_state(endpoint, &send,
                        IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                            IBV_QP_MAX_QP_RD_ATOMIC,
                        err);
}

[[nodiscard]] static int post_write(const struct test_endpoint *endpoint, uint32_t length,
                                    struct error *err)
{
    struct ibv_sge segment = {(uintptr_t)endpoint->region.bytes, length,
                              endpoint->region.keys->lkey};
    struct ibv_send_wr *bad_request = nullptr,
                       write = {.sg_list = &segment,
                                .num_sge = 1,
                                .opcode = IBV_WR_RDMA_WRITE,
                                .wr.rdma = {endpoint->remote_address, endpoint->remote_key}};
    errno = ibv_post_send(endpoint->pair, &write, &bad_request);
    return errno ? error_errno(err, "cannot post a write") : 0;
}

[[nodiscard]] static int wait_for_write(const struct test_endpoint *endpoint, struct error *err)
{
    double deadline = clock_now() + completion_limit_s;
    struct ibv_wc completion;
    int count = 0;
    while ((count = ibv_poll_cq(endpoint->completions, 1, &completion)) == 0 &&
           clock_now() < deadline)
        sched_yield(); /* a software device may need this processor */
    if (count <= 0)
        return error_set(err, "a write did not complete in %g s", completion_limit_s);
    if (completion.status != IBV_WC_SUCCESS)
        return error_set(err, "a write failed: %s", ibv_wc_status_str(completion.status));
    return 0;
}

[[nodiscard]] static int measure_latency(const struct test_endpoint *endpoint,
                                         struct rdma_measurement *reply, struct error *err)
{
    double samples[MAX_SAMPLES];
    size_t count = 0;
    double deadline = clock_now() + latency_budget_s;
    while (count < MIN_SAMPLES || (count < MAX_SAMPLES && clock_now() < deadline)) {
        double start = clock_now();
        if (post_write(endpoint, SMALL_BYTES, err) < 0 || wait_for_write(endpoint, err) < 0)
            return -1;
        samples[count++] = clock_now() - start;
    }
    numbers_sort(samples, count);
    reply->latency_us = round(samples[count / 2] * 1e8) / 100;
    reply->latency_samples = (int64_t)count;
    return 0;
}

/* The window grows with each completion, so that a slow link is not left with a long queue. */
[[nodiscard]] static int measure_bandwidth(const struct test_endpoint *endpoint,
                                           struct rdma_measurement *reply, struct error *err)
{
    int64_t posted = 0, done = 0;
    double start = clock_now();
    do {
        bool has_time = posted == 0 || clock_now() < start + bandwidth_budget_s;
        for (; has_time && posted - done <= done && posted - done < MAX_IN_FLIGHT; posted++) {
            if (post_write(endpoint, BLOCK_BYTES, err) < 0)
                return -1;
        }
        if (done < posted && wait_for_write(endpoint, err) < 0)
            return -1;
        done += done < posted;
    } while (done < posted || clock_now() < start + bandwidth_budget_s);
    double bits = (double)done * BLOCK_BYTES * 8;
    reply->bandwidth_bps = (int64_t)(bits / (clock_now() - start));
    reply->bytes = done * BLOCK_BYTES;
    return 0;
}

/* Never 0, which is the content of new memory. */
static unsigned char get_pattern_byte(size_t offset, size_t seed)
{
    return (unsigned char)(1 + (offset + seed) % 251);
}

[[nodiscard]] static int write_and_measure(const struct test_endpoint *endpoint, size_t seed,
                                           struct rdma_measurement *reply, struct error *err)
{
    for (size_t i = 0; i < BLOCK_BYTES; i++)
        endpoint->region.bytes[i] = get_pattern_byte(i, seed);
    return measure_latency(endpoint, reply, err) < 0 ? -1 : measure_bandwidth(endpoint, reply, err);
}

[[nodiscard]] static int receive_and_check(const struct test_endpoint *endpoint, size_t seed,
                                           struct request *request, struct error *err)
{
    struct request_input input;
    if (send_event(request, nullptr, err) < 0 || request_read(request, &input, err) < 0)
        return -1;
    for (size_t i = 0; i < BLOCK_BYTES; i++) {
        if (endpoint->region.bytes[i] != get_pattern_byte(i, seed))
            return error_set(err, "the writes completed, but byte %zu is not what was written", i);
    }
    return 0;
}

int serve_rdma_write_test(struct request *request, const struct rdma_write_test_request *args,
                          struct rdma_measurement *reply, struct error *err)
{
    [[gnu::cleanup(endpoint_clear)]] struct test_endpoint endpoint = {0};
    if (endpoint_open(&endpoint, args, err) < 0 || send_address(&endpoint, request, err) < 0 ||
        connect_to_peer(&endpoint, request, err) < 0)
        return -1;
    return args->is_writer ? write_and_measure(&endpoint, args->seed, reply, err)
                           : receive_and_check(&endpoint, args->seed, request, err);
}
