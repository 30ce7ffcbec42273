#include "recorder.h"

/* Lists the members of `group` by their ranks in `comm`. */
static void set_ranks(enum trace_field field, MPI_Group group, MPI_Comm comm)
{
    int size = 0;
    PMPI_Group_size(group, &size);
    autofree int *ranks = xcalloc(2 * (size_t)size + 1, sizeof(int));
    int *translated = ranks + size;
    for (int i = 0; i < size; i++)
        ranks[i] = i;
    MPI_Group parent_group;
    PMPI_Comm_group(comm, &parent_group);
    if (size > 0)
        PMPI_Group_translate_ranks(group, size, ranks, parent_group, translated);
    PMPI_Group_free(&parent_group);
    int64_t *list = set_list(field, size);
    for (int i = 0; i < size; i++)
        list[i] = translated[i] < 0 ? TRACE_NONE : translated[i];
}

static void set_members(MPI_Comm comm)
{
    int is_inter = 0;
    MPI_Group peers;
    PMPI_Comm_test_inter(comm, &is_inter);
    if (is_inter)
        PMPI_Comm_remote_group(comm, &peers);
    else
        PMPI_Comm_group(comm, &peers);
    set_ranks(TRACE_MEMBERS, peers, MPI_COMM_WORLD);
    PMPI_Group_free(&peers);
}

/* `model` has the same members as `new_comm`, which cannot be queried yet after MPI_Comm_idup. */
static void set_new_comm_like(MPI_Comm comm, MPI_Comm new_comm, MPI_Comm model)
{
    set_field(TRACE_COMM, get_comm_number(comm));
    if (new_comm == MPI_COMM_NULL) {
        set_field(TRACE_NEW_COMM, TRACE_NONE);
        set_list(TRACE_MEMBERS, 0);
    } else {
        set_field(TRACE_NEW_COMM, handles_add(&recorder.comms, KEY(new_comm)));
        set_members(model);
    }
}

static void set_new_comm(MPI_Comm comm, const MPI_Comm *new_comm)
{
    set_new_comm_like(comm, *new_comm, *new_comm);
}

static void set_split(int color, int key)
{
    set_field(TRACE_COLOR, color == MPI_UNDEFINED ? TRACE_NONE : color);
    set_field(TRACE_KEY, key);
}

static void set_flags(enum trace_field field, const int *flags, int length)
{
    int64_t *list = set_list(field, length);
    for (int i = 0; i < length; i++)
        list[i] = flags[i] != 0;
}

static void set_remaining_dimensions(MPI_Comm comm, const int *remain_dims)
{
    int count = 0;
    PMPI_Cartdim_get(comm, &count);
    set_flags(TRACE_DIMS, remain_dims, count);
}

static void set_bridge(MPI_Comm comm, int leader, MPI_Comm bridge, int peer, int tag)
{
    int rank = 0;
    PMPI_Comm_rank(comm, &rank);
    set_field(TRACE_ROOT, leader);
    set_field(TRACE_PEER_COMM, rank == leader ? get_comm_number(bridge) : TRACE_NONE);
    set_field(TRACE_PEER, rank == leader ? encode_rank(peer) : TRACE_NONE);
    set_field(TRACE_TAG, encode_tag(tag));
}

/* clang-format off */
#define WRAP_CONSTRUCTOR(ID, Name, parameters, arguments, ...) \
    WRAP(ID, Name, (UNPACK parameters, MPI_Comm *new_comm), (UNPACK arguments, new_comm), \
         set_new_comm(comm, new_comm); __VA_ARGS__)

WRAP_CONSTRUCTOR(COMM_DUP, Comm_dup, (MPI_Comm comm), (comm), )
WRAP_CONSTRUCTOR(COMM_DUP_WITH_INFO, Comm_dup_with_info, (MPI_Comm comm, MPI_Info info), (comm, info), )

WRAP_STARTING(COMM_IDUP, Comm_idup, false, (MPI_Comm comm, MPI_Comm *new_comm), (comm, new_comm),
              set_new_comm_like(comm, *new_comm, comm))

WRAP_CONSTRUCTOR(COMM_SPLIT, Comm_split, (MPI_Comm comm, int color, int key), (comm, color, key),
       set_split(color, key))

WRAP_CONSTRUCTOR(COMM_SPLIT_TYPE, Comm_split_type, (MPI_Comm comm, int type, int key, MPI_Info info),
       (comm, type, key, info),
       set_split(type == MPI_UNDEFINED ? type : type != MPI_COMM_TYPE_SHARED, key))

WRAP_CONSTRUCTOR(COMM_CREATE, Comm_create, (MPI_Comm comm, MPI_Group group), (comm, group),
       set_ranks(TRACE_GROUP, group, comm))

WRAP_CONSTRUCTOR(COMM_CREATE_GROUP, Comm_create_group, (MPI_Comm comm, MPI_Group group, int tag),
       (comm, group, tag), set_field(TRACE_TAG, encode_tag(tag)); set_ranks(TRACE_GROUP, group, comm))

WRAP_CONSTRUCTOR(CART_CREATE, Cart_create,
       (MPI_Comm comm, int count, const int dims[], const int periods[], int reorder),
       (comm, count, dims, periods, reorder),
       set_ints(TRACE_DIMS, dims, count); set_flags(TRACE_PERIODS, periods, count);
       set_field(TRACE_MODE, reorder != 0))

WRAP_CONSTRUCTOR(CART_SUB, Cart_sub, (MPI_Comm comm, const int remain_dims[]), (comm, remain_dims),
       set_remaining_dimensions(comm, remain_dims))

WRAP_CONSTRUCTOR(GRAPH_CREATE, Graph_create,
       (MPI_Comm comm, int count, const int ends[], const int edges[], int reorder),
       (comm, count, ends, edges, reorder), )

WRAP_CONSTRUCTOR(DIST_GRAPH_CREATE, Dist_graph_create,
       (MPI_Comm comm, int count, const int sources[], const int degrees[], const int targets[],
        const int weights[], MPI_Info info, int reorder),
       (comm, count, sources, degrees, targets, weights, info, reorder), )

WRAP_CONSTRUCTOR(DIST_GRAPH_CREATE_ADJACENT, Dist_graph_create_adjacent,
       (MPI_Comm comm, int in, const int sources[], const int in_weights[], int out,
        const int targets[], const int out_weights[], MPI_Info info, int reorder),
       (comm, in, sources, in_weights, out, targets, out_weights, info, reorder), )

WRAP_CONSTRUCTOR(INTERCOMM_CREATE, Intercomm_create,
       (MPI_Comm comm, int leader, MPI_Comm bridge, int peer, int tag),
       (comm, leader, bridge, peer, tag), set_bridge(comm, leader, bridge, peer, tag))

WRAP_CONSTRUCTOR(INTERCOMM_MERGE, Intercomm_merge, (MPI_Comm comm, int high), (comm, high),
       set_field(TRACE_MODE, high != 0))

WRAP_WITH(COMM_FREE, Comm_free, (MPI_Comm *comm), (comm),
          int64_t number = comm ? get_number_before_call(&recorder.comms, KEY(*comm)) : TRACE_NONE,
          set_field(TRACE_COMM, number); handles_release(&recorder.comms, number))
