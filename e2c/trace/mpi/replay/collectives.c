/* Collective calls. Blocks are contiguous in the buffers, since a trace has no displacements. */
#include "replay.h"

#include <limits.h>

/* Calls MPI_Name, or MPI_Iname if the current call is that. */
#define EITHER(ID, Name, name, ...)                                                                \
    (replay.call->kind == CALL_##ID ? MPI_##Name(__VA_ARGS__)                                      \
                                    : MPI_I##name(__VA_ARGS__, &create_request()->handle))

#define BOTH(ID) CALL_##ID : case CALL_I##ID

/* One side of a v or w call. */
struct blocks {
    void *buffer;
    int *counts;
    int *displacements;
    MPI_Datatype type;
    MPI_Datatype *types;
};

#define BLOCKS(blocks) (blocks).buffer, (blocks).counts, (blocks).displacements, (blocks).type
#define TYPED_BLOCKS(blocks)                                                                       \
    (blocks).buffer, (blocks).counts, (blocks).displacements, (blocks).types

static bool is_inter(MPI_Comm comm)
{
    int flag = 0;
    PMPI_Comm_test_inter(comm, &flag);
    return flag;
}

static size_t count_peers(MPI_Comm comm)
{
    int size = 0;
    if (is_inter(comm) && replay.call->kind != CALL_REDUCE_SCATTER &&
        replay.call->kind != CALL_IREDUCE_SCATTER)
        PMPI_Comm_remote_size(comm, &size);
    else
        PMPI_Comm_size(comm, &size);
    return size;
}

/* A side that MPI ignored was passed as MPI_IN_PLACE, unless the rank's role has no such side. */
static void *select_buffer(void *buffer, bool was_ignored, MPI_Comm comm)
{
    return was_ignored && !is_inter(comm) ? MPI_IN_PLACE : buffer;
}

/* The arrays of both sides, in one allocation. */
static void *make_arrays(size_t peers, struct blocks *out, struct blocks *in)
{
    MPI_Datatype *types = xcalloc(2 * peers, sizeof(MPI_Datatype) + 2 * sizeof(int));
    int *ints = (int *)(types + 2 * peers);
    *out = (struct blocks){.types = types, .counts = ints, .displacements = ints + peers};
    ints += 2 * peers;
    *in = (struct blocks){.types = types + peers, .counts = ints, .displacements = ints + peers};
    return types;
}

/* Returns the total length of the blocks: in bytes if `sizes` is not NULL, otherwise in
 * elements. */
static int64_t layout_blocks(struct blocks *blocks, size_t peers, const struct trace_list *counts,
                             const struct trace_list *sizes)
{
    if ((counts->length > 0 && counts->length != peers) ||
        (sizes && sizes->length != counts->length))
        replay_abort("its lists do not fit a communicator of %zu ranks", peers);
    int64_t total = 0;
    for (size_t i = 0; i < peers; i++) {
        int64_t size = sizes && sizes->length > 0 ? sizes->items[i] : 1;
        blocks->counts[i] = counts->length > 0 ? (int)counts->items[i] : 0;
        blocks->types[i] = decode_type(size);
        /* Displacements are ints. Beyond INT_MAX blocks overlap, which is harmless for dummy
         * data. */
        blocks->displacements[i] = total <= INT_MAX ? (int)total : INT_MAX;
        total += blocks->counts[i] * size;
    }
    return total;
}

static void layout_send_blocks(struct blocks *out, size_t peers)
{
    out->buffer = get_send_buffer(layout_blocks(out, peers, ITEMS(COUNTS), nullptr), FIELD(SIZE));
    out->type = decode_type(FIELD(SIZE));
}

static void layout_receive_blocks(struct blocks *in, size_t peers)
{
    in->buffer =
        get_receive_buffer(layout_blocks(in, peers, ITEMS(RECV_COUNTS), nullptr), FIELD(RECV_SIZE));
    in->type = decode_type(FIELD(RECV_SIZE));
}

/* Reserves capacity for `blocks` blocks of the call's count. */
static struct message_data prepare_send_data(size_t blocks)
{
    get_send_buffer(FIELD(COUNT) * (int64_t)blocks, FIELD(SIZE));
    return get_send_data(FIELD(COUNT), FIELD(SIZE));
}

static struct message_data prepare_receive_data(size_t blocks)
{
    get_receive_buffer(FIELD(RECV_COUNT) * (int64_t)blocks, FIELD(RECV_SIZE));
    return get_receive_data(FIELD(RECV_COUNT), FIELD(RECV_SIZE));
}

static struct message_data select_send_data(size_t blocks, MPI_Comm comm)
{
    struct message_data data = prepare_send_data(blocks);
    data.buffer = select_buffer(data.buffer, FIELD(COUNT) == TRACE_NONE, comm);
    return data;
}

static struct message_data select_receive_data(MPI_Comm comm)
{
    struct message_data data = prepare_receive_data(1);
    data.buffer = select_buffer(data.buffer, FIELD(RECV_COUNT) == TRACE_NONE, comm);
    return data;
}

static int issue_reduction(MPI_Comm comm)
{
    struct message_data in = get_receive_data(FIELD(COUNT), FIELD(SIZE));
    MPI_Op op = decode_operation(FIELD(SIZE));
    void *out = prepare_send_data(1).buffer;
    int size = 0;
    switch (replay.call->kind) {
    case BOTH(REDUCE):
        return EITHER(REDUCE, Reduce, reduce, out, DATA(in), op, decode_rank(FIELD(ROOT)), comm);
    case BOTH(ALLREDUCE):
        return EITHER(ALLREDUCE, Allreduce, allreduce, out, DATA(in), op, comm);
    case BOTH(SCAN):
        return EITHER(SCAN, Scan, scan, out, DATA(in), op, comm);
    case BOTH(EXSCAN):
        return EITHER(EXSCAN, Exscan, exscan, out, DATA(in), op, comm);
    default:
        PMPI_Comm_size(comm, &size);
        out = prepare_send_data(size).buffer;
        return EITHER(REDUCE_SCATTER_BLOCK, Reduce_scatter_block, reduce_scatter_block, out,
                      DATA(in), op, comm);
    }
}

static int issue_even(MPI_Comm comm)
{
    size_t peers = count_peers(comm);
    enum trace_kind kind = replay.call->kind;
    if (kind == CALL_SCATTER || kind == CALL_ISCATTER) {
        struct message_data out = prepare_send_data(peers);
        struct message_data in = select_receive_data(comm);
        return EITHER(SCATTER, Scatter, scatter, DATA(out), DATA(in), decode_rank(FIELD(ROOT)),
                      comm);
    }
    bool is_all_to_all = kind == CALL_ALLTOALL || kind == CALL_IALLTOALL;
    struct message_data out = select_send_data(is_all_to_all ? peers : 1, comm);
    struct message_data in = prepare_receive_data(peers);
    if (is_all_to_all)
        return EITHER(ALLTOALL, Alltoall, alltoall, DATA(out), DATA(in), comm);
    if (kind == CALL_GATHER || kind == CALL_IGATHER)
        return EITHER(GATHER, Gather, gather, DATA(out), DATA(in), decode_rank(FIELD(ROOT)), comm);
    return EITHER(ALLGATHER, Allgather, allgather, DATA(out), DATA(in), comm);
}

static int issue_with_arrays(MPI_Comm comm, size_t peers, struct blocks out, struct blocks in)
{
    struct message_data local_data = {0};
    switch (replay.call->kind) {
    case BOTH(GATHERV):
        local_data = select_send_data(1, comm);
        layout_receive_blocks(&in, peers);
        return EITHER(GATHERV, Gatherv, gatherv, DATA(local_data), BLOCKS(in),
                      decode_rank(FIELD(ROOT)), comm);
    case BOTH(ALLGATHERV):
        local_data = select_send_data(1, comm);
        layout_receive_blocks(&in, peers);
        return EITHER(ALLGATHERV, Allgatherv, allgatherv, DATA(local_data), BLOCKS(in), comm);
    case BOTH(SCATTERV):
        local_data = select_receive_data(comm);
        layout_send_blocks(&out, peers);
        return EITHER(SCATTERV, Scatterv, scatterv, BLOCKS(out), DATA(local_data),
                      decode_rank(FIELD(ROOT)), comm);
    case BOTH(ALLTOALLV):
        layout_send_blocks(&out, peers);
        layout_receive_blocks(&in, peers);
        out.buffer = select_buffer(out.buffer, ITEMS(COUNTS)->length == 0, comm);
        return EITHER(ALLTOALLV, Alltoallv, alltoallv, BLOCKS(out), BLOCKS(in), comm);
    case BOTH(ALLTOALLW):
        out.buffer = get_send_buffer(layout_blocks(&out, peers, ITEMS(COUNTS), ITEMS(SIZES)), 1);
        in.buffer =
            get_receive_buffer(layout_blocks(&in, peers, ITEMS(RECV_COUNTS), ITEMS(RECV_SIZES)), 1);
        out.buffer = select_buffer(out.buffer, ITEMS(COUNTS)->length == 0, comm);
        return EITHER(ALLTOALLW, Alltoallw, alltoallw, TYPED_BLOCKS(out), TYPED_BLOCKS(in), comm);
    default:
        layout_send_blocks(&out, peers);
        in.buffer =
            get_receive_buffer(layout_blocks(&in, peers, ITEMS(COUNTS), nullptr), FIELD(SIZE));
        return EITHER(REDUCE_SCATTER, Reduce_scatter, reduce_scatter, out.buffer, in.buffer,
                      out.counts, out.type, decode_operation(FIELD(SIZE)), comm);
    }
}

static int issue_uneven(MPI_Comm comm)
{
    struct blocks out;
    struct blocks in;
    size_t peers = count_peers(comm);
    autofree void *arrays = make_arrays(peers, &out, &in);
    int code = issue_with_arrays(comm, peers, out, in);
    if (trace_kind_has(replay.call->kind, TRACE_REQUEST))
        get_request(FIELD(REQUEST))->arrays = STEAL(arrays);
    return code;
}

static int issue_broadcast(MPI_Comm comm)
{
    struct message_data data = get_receive_data(FIELD(COUNT), FIELD(SIZE));
    return EITHER(BCAST, Bcast, bcast, DATA(data), decode_rank(FIELD(ROOT)), comm);
}

int issue_collective(void)
{
    switch (replay.call->kind) {
    case BOTH(BARRIER):
        return EITHER(BARRIER, Barrier, barrier, decode_comm(FIELD(COMM)));
    case BOTH(BCAST):
        return issue_broadcast(decode_comm(FIELD(COMM)));
    case BOTH(REDUCE):
    case BOTH(ALLREDUCE):
    case BOTH(SCAN):
    case BOTH(EXSCAN):
    case BOTH(REDUCE_SCATTER_BLOCK):
        return issue_reduction(decode_comm(FIELD(COMM)));
    case BOTH(GATHER):
    case BOTH(SCATTER):
    case BOTH(ALLGATHER):
    case BOTH(ALLTOALL):
        return issue_even(decode_comm(FIELD(COMM)));
    case BOTH(GATHERV):
    case BOTH(SCATTERV):
    case BOTH(ALLGATHERV):
    case BOTH(ALLTOALLV):
    case BOTH(ALLTOALLW):
    case BOTH(REDUCE_SCATTER):
        return issue_uneven(decode_comm(FIELD(COMM)));
    default:
        return CALL_NOT_HANDLED;
    }
}
