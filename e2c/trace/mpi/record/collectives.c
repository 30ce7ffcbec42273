#include "recorder.h"

/* This rank's role in a collective, which determines the significant arguments. */
struct collective_role {
    int peers; /* the length of lists: the remote group's size in an intercommunicator */
    bool is_root;
    bool is_member; /* it sends to or receives from the root */
};

static void set_comm(MPI_Comm comm)
{
    set_field(TRACE_COMM, get_comm_number(comm));
}

static int count_peers(MPI_Comm comm, int *is_inter)
{
    int peers = 0;
    PMPI_Comm_test_inter(comm, is_inter);
    if (*is_inter)
        PMPI_Comm_remote_size(comm, &peers);
    else
        PMPI_Comm_size(comm, &peers);
    return peers;
}

static struct collective_role set_root(int root, MPI_Comm comm)
{
    set_comm(comm);
    set_field(TRACE_ROOT, encode_rank(root));
    int is_inter = 0;
    int rank = 0;
    int peers = count_peers(comm, &is_inter);
    PMPI_Comm_rank(comm, &rank);
    return (struct collective_role){peers, root == (is_inter ? MPI_ROOT : rank), root >= 0};
}

static int set_all_ranks(MPI_Comm comm)
{
    int is_inter = 0;
    set_comm(comm);
    return count_peers(comm, &is_inter);
}

static bool is_not_in_place(const void *data)
{
    return data != MPI_IN_PLACE; /* NOLINT(performance-no-int-to-ptr): MPI defines it so */
}

static void set_counts(bool is_significant, int peers, const int *counts, MPI_Datatype type)
{
    set_ints(TRACE_COUNTS, counts, is_significant ? peers : 0);
    set_field(TRACE_SIZE, is_significant ? get_type_size(type) : TRACE_NONE);
}

static void set_recv_counts(bool is_significant, int peers, const int *counts, MPI_Datatype type)
{
    set_ints(TRACE_RECV_COUNTS, counts, is_significant ? peers : 0);
    set_field(TRACE_RECV_SIZE, is_significant ? get_type_size(type) : TRACE_NONE);
}

static void set_sizes(enum trace_field field, const MPI_Datatype *types, int length)
{
    int64_t *sizes = set_list(field, length);
    for (int i = 0; i < length; i++)
        sizes[i] = get_type_size(types[i]);
}

static void set_rooted(int count, MPI_Datatype type, int root, MPI_Comm comm)
{
    set_comm(comm);
    set_field(TRACE_ROOT, encode_rank(root));
    set_data(root != MPI_PROC_NULL, count, type);
}

static void set_reduce_scatter(const int *counts, MPI_Datatype type, MPI_Comm comm)
{
    int size = 0;
    PMPI_Comm_size(comm, &size);
    set_comm(comm);
    set_counts(true, size, counts, type);
}

/* clang-format off */
#define SEND const void *data, int count, MPI_Datatype type
#define SEND_ data, count, type
#define SEND_V const void *data, const int counts[], const int offsets[], MPI_Datatype type
#define SEND_V_ data, counts, offsets, type
#define RECV void *recv_data, int recv_count, MPI_Datatype recv_type
#define RECV_ recv_data, recv_count, recv_type
#define RECV_V void *recv_data, const int recv_counts[], const int displacements[], MPI_Datatype recv_type
#define RECV_V_ recv_data, recv_counts, displacements, recv_type

#define REDUCTION(ID, Name, name) \
    WRAP_BOTH(ID, Name, name, \
              (const void *data, void *recv_data, int count, MPI_Datatype type, MPI_Op op, \
               MPI_Comm comm), \
              (data, recv_data, count, type, op, comm), set_comm(comm); set_data(true, count, type))

#define EXCHANGE(ID, Name, name) \
    WRAP_BOTH(ID, Name, name, (SEND, RECV, MPI_Comm comm), (SEND_, RECV_, comm), \
              set_comm(comm); set_data(is_not_in_place(data), count, type); \
              set_recv_data(true, recv_count, recv_type))

REDUCTION(ALLREDUCE, Allreduce, allreduce)
REDUCTION(SCAN, Scan, scan)
REDUCTION(EXSCAN, Exscan, exscan)
REDUCTION(REDUCE_SCATTER_BLOCK, Reduce_scatter_block, reduce_scatter_block)
EXCHANGE(ALLGATHER, Allgather, allgather)
EXCHANGE(ALLTOALL, Alltoall, alltoall)

WRAP_BOTH(BARRIER, Barrier, barrier, (MPI_Comm comm), (comm), set_comm(comm))

WRAP_BOTH(BCAST, Bcast, bcast, (void *data, int count, MPI_Datatype type, int root, MPI_Comm comm),
          (SEND_, root, comm), set_rooted(count, type, root, comm))

WRAP_BOTH(REDUCE, Reduce, reduce,
          (const void *data, void *recv_data, int count, MPI_Datatype type, MPI_Op op, int root,
           MPI_Comm comm),
          (data, recv_data, count, type, op, root, comm), set_rooted(count, type, root, comm))

WRAP_BOTH(REDUCE_SCATTER, Reduce_scatter, reduce_scatter,
          (const void *data, void *recv_data, const int counts[], MPI_Datatype type, MPI_Op op,
           MPI_Comm comm),
          (data, recv_data, counts, type, op, comm), set_reduce_scatter(counts, type, comm))

WRAP_BOTH(GATHER, Gather, gather, (SEND, RECV, int root, MPI_Comm comm), (SEND_, RECV_, root, comm),
          struct collective_role role = set_root(root, comm);
          set_data(role.is_member && is_not_in_place(data), count, type);
          set_recv_data(role.is_root, recv_count, recv_type))

WRAP_BOTH(GATHERV, Gatherv, gatherv, (SEND, RECV_V, int root, MPI_Comm comm),
          (SEND_, RECV_V_, root, comm),
          struct collective_role role = set_root(root, comm);
          set_data(role.is_member && is_not_in_place(data), count, type);
          set_recv_counts(role.is_root, role.peers, recv_counts, recv_type))

WRAP_BOTH(SCATTER, Scatter, scatter, (SEND, RECV, int root, MPI_Comm comm),
          (SEND_, RECV_, root, comm),
          struct collective_role role = set_root(root, comm);
          set_data(role.is_root, count, type);
          set_recv_data(role.is_member && is_not_in_place(recv_data), recv_count, recv_type))

WRAP_BOTH(SCATTERV, Scatterv, scatterv, (SEND_V, RECV, int root, MPI_Comm comm),
          (SEND_V_, RECV_, root, comm),
          struct collective_role role = set_root(root, comm);
          set_counts(role.is_root, role.peers, counts, type);
          set_recv_data(role.is_member && is_not_in_place(recv_data), recv_count, recv_type))

WRAP_BOTH(ALLGATHERV, Allgatherv, allgatherv, (SEND, RECV_V, MPI_Comm comm), (SEND_, RECV_V_, comm),
          set_data(is_not_in_place(data), count, type);
          set_recv_counts(true, set_all_ranks(comm), recv_counts, recv_type))

WRAP_BOTH(ALLTOALLV, Alltoallv, alltoallv, (SEND_V, RECV_V, MPI_Comm comm),
          (SEND_V_, RECV_V_, comm),
          int peers = set_all_ranks(comm);
          set_counts(is_not_in_place(data), peers, counts, type);
          set_recv_counts(true, peers, recv_counts, recv_type))

WRAP_BOTH(ALLTOALLW, Alltoallw, alltoallw,
          (const void *data, const int counts[], const int offsets[], const MPI_Datatype types[],
           void *recv_data, const int recv_counts[], const int displacements[],
           const MPI_Datatype recv_types[], MPI_Comm comm),
          (data, counts, offsets, types, recv_data, recv_counts, displacements, recv_types, comm),
          int peers = set_all_ranks(comm);
          set_ints(TRACE_COUNTS, counts, is_not_in_place(data) ? peers : 0);
          set_sizes(TRACE_SIZES, types, is_not_in_place(data) ? peers : 0);
          set_ints(TRACE_RECV_COUNTS, recv_counts, peers);
          set_sizes(TRACE_RECV_SIZES, recv_types, peers))
