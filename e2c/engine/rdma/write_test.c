/* The controller's part in the operation rdma_write_test. */
#include "write_test.h"

#include "e2c/base/clock.h"
#include "e2c/cluster/cluster.h"

/* Only the writer has a `measurement`. */
static struct call *start_endpoint(struct rdma_endpoint endpoint, size_t seed,
                                   struct rdma_measurement *measurement)
{
    const struct rdma_write_test_request request = {
        .device = map_get_text(endpoint.port, "device") ?: "",
        .port = (uint16_t)map_get_int(endpoint.port, "port", 1),
        .gid_index = (uint16_t)map_get_int(endpoint.port, "gid_index", 0),
        .seed = seed,
        .is_writer = measurement != nullptr};
    return cluster_start_call(endpoint.node, rdma_write_test_rpc(&request, measurement));
}

/* Copies the call's next event to `event`. */
[[nodiscard]] static int read_event(struct call *call, bool expects_address,
                                    struct rdma_write_test_event *event, struct error *err)
{
    struct call_output output = {0};
    int has_more = call_read(call, &output, err);
    if (has_more < 0 || (has_more == 0 && call_wait(call, err) < 0))
        return -1;
    if (output.message.fields)
        message_copy(event, output.message);
    if (!output.message.fields || expects_address != (event->address != nullptr))
        return error_set(err, "the RDMA write test ended before its queue pairs were connected");
    return 0;
}

int rdma_test_writes(struct rdma_endpoint source, struct rdma_endpoint target,
                     struct rdma_measurement *measurement, struct error *err)
{
    size_t seed = (size_t)(clock_now() * 1e6);
    scoped(call) struct call *writer = start_endpoint(source, seed, measurement);
    scoped(call) struct call *receiver = start_endpoint(target, seed, nullptr);
    automessage struct rdma_write_test_event from_writer = {0}, from_receiver = {0}, ready = {0};
    if (read_event(writer, true, &from_writer, err) < 0 ||
        read_event(receiver, true, &from_receiver, err) < 0 ||
        call_write_item(receiver, MESSAGE_REF(queue_pair_address, from_writer.address), err) < 0 ||
        read_event(receiver, false, &ready, err) < 0 ||
        call_write_item(writer, MESSAGE_REF(queue_pair_address, from_receiver.address), err) < 0 ||
        call_wait(writer, err) < 0)
        return -1;
    call_end_input(receiver);
    return call_wait(receiver, err);
}
