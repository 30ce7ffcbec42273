/* Creates and frees communicators. Where MPI chose the members or their order, by node or by
 * topology, the recorded choice is pinned, because later calls identify peers by their rank in
 * it. */
#include "pin.h"

static int create_from_group(MPI_Comm comm, MPI_Comm *new_comm)
{
    MPI_Group parent_group = MPI_GROUP_NULL;
    MPI_Group part = MPI_GROUP_NULL;
    autofree int *ranks = decode_ints(ITEMS(GROUP));
    PMPI_Comm_group(comm, &parent_group);
    int code = PMPI_Group_incl(parent_group, (int)ITEMS(GROUP)->length, ranks, &part);
    PMPI_Group_free(&parent_group);
    if (code != MPI_SUCCESS)
        return code;
    code = replay.call->kind == CALL_COMM_CREATE
               ? MPI_Comm_create(comm, part, new_comm)
               : MPI_Comm_create_group(comm, part, (int)FIELD(TAG), new_comm);
    if (part != MPI_GROUP_EMPTY)
        PMPI_Group_free(&part);
    return code;
}

static int make_grid(MPI_Comm comm, MPI_Comm *new_comm)
{
    autofree int *dims = decode_ints(ITEMS(DIMS));
    int count = (int)ITEMS(DIMS)->length;
    if (replay.call->kind == CALL_CART_CREATE) {
        autofree int *periods = decode_ints(ITEMS(PERIODS));
        return ISSUE(Cart_create, comm, count, dims, periods, (int)FIELD(MODE), new_comm);
    }
    int expected = 0;
    int code = PMPI_Cartdim_get(comm, &expected);
    if (code != MPI_SUCCESS)
        return code;
    return count == expected ? MPI_Cart_sub(comm, dims, new_comm) : MPI_ERR_DIMS;
}

static int split_by_type(MPI_Comm comm, MPI_Comm *new_comm)
{
    /* Other types have no value common to all MPIs; pinning never forwards this one. */
    int other = MPI_COMM_TYPE_SHARED + 1;
    int type = FIELD(COLOR) < 0 ? MPI_UNDEFINED : FIELD(COLOR) == 0 ? MPI_COMM_TYPE_SHARED : other;
    return ISSUE(Comm_split_type, comm, type, (int)FIELD(KEY), MPI_INFO_NULL, new_comm);
}

static int create_communicator(MPI_Comm comm, MPI_Comm *new_comm)
{
    static const int no_edges[1];
    switch (replay.call->kind) {
    case CALL_COMM_DUP:
        return MPI_Comm_dup(comm, new_comm);
    case CALL_COMM_DUP_WITH_INFO:
        return MPI_Comm_dup_with_info(comm, MPI_INFO_NULL, new_comm);
    case CALL_COMM_IDUP:
        return MPI_Comm_idup(comm, new_comm, &create_request()->handle);
    case CALL_COMM_SPLIT:
        return MPI_Comm_split(comm, decode_rank(FIELD(COLOR)), (int)FIELD(KEY), new_comm);
    case CALL_COMM_SPLIT_TYPE:
        return split_by_type(comm, new_comm);
    case CALL_COMM_CREATE:
    case CALL_COMM_CREATE_GROUP:
        return create_from_group(comm, new_comm);
    case CALL_CART_CREATE:
    case CALL_CART_SUB:
        return make_grid(comm, new_comm);
    case CALL_GRAPH_CREATE:
        return ISSUE(Graph_create, comm, 0, no_edges, no_edges, false, new_comm);
    case CALL_DIST_GRAPH_CREATE:
        return ISSUE(Dist_graph_create, comm, 0, no_edges, no_edges, no_edges, no_edges,
                     MPI_INFO_NULL, false, new_comm);
    case CALL_DIST_GRAPH_CREATE_ADJACENT:
        return ISSUE(Dist_graph_create_adjacent, comm, 0, no_edges, no_edges, 0, no_edges, no_edges,
                     MPI_INFO_NULL, false, new_comm);
    case CALL_INTERCOMM_CREATE:
        return MPI_Intercomm_create(comm, (int)FIELD(ROOT), decode_comm(FIELD(PEER_COMM)),
                                    FIELD(PEER) < 0 ? 0 : (int)FIELD(PEER), (int)FIELD(TAG),
                                    new_comm);
    default:
        return MPI_Intercomm_merge(comm, (int)FIELD(MODE), new_comm);
    }
}

int issue_communicator(void)
{
    if (replay.call->kind == CALL_COMM_FREE)
        return MPI_Comm_free(&replay.comms[FIELD(COMM)]);
    if (!trace_kind_has(replay.call->kind, TRACE_NEW_COMM))
        return CALL_NOT_HANDLED;
    MPI_Comm new_comm = MPI_COMM_NULL;
    int code = create_communicator(decode_comm(FIELD(COMM)), &new_comm);
    if (FIELD(NEW_COMM) >= 0)
        *SLOT(replay.comms, replay.comm_count, FIELD(NEW_COMM)) = new_comm;
    return code;
}

/* Pinning */

static int split_as_recorded(MPI_Comm comm, MPI_Comm *new_comm)
{
    const struct trace_list *members = ITEMS(MEMBERS);
    for (size_t i = 0; FIELD(NEW_COMM) >= 0 && i < members->length; i++) {
        if (members->items[i] == replay.rank)
            return PMPI_Comm_split(comm, (int)members->items[0], (int)i, new_comm);
    }
    return PMPI_Comm_split(comm, MPI_UNDEFINED, 0, new_comm);
}

int PMPI_Comm_split_type(MPI_Comm comm, int type, int key, MPI_Info info, MPI_Comm *new_comm)
{
    return IS_ISSUED(Comm_split_type) ? split_as_recorded(comm, new_comm)
                                      : REAL(Comm_split_type)(comm, type, key, info, new_comm);
}

int PMPI_Cart_create(MPI_Comm comm, int count, const int dims[], const int periods[], int reorder,
                     MPI_Comm *new_comm)
{
    if (!IS_ISSUED(Cart_create) || !reorder)
        return REAL(Cart_create)(comm, count, dims, periods, reorder, new_comm);
    MPI_Comm ordered = MPI_COMM_NULL;
    *new_comm = MPI_COMM_NULL;
    int code = split_as_recorded(comm, &ordered);
    if (code != MPI_SUCCESS || ordered == MPI_COMM_NULL)
        return code;
    code = REAL(Cart_create)(ordered, count, dims, periods, false, new_comm);
    PMPI_Comm_free(&ordered);
    return code;
}

/* A graph's edges matter only to the neighbourhood collectives, which are not recorded. */

int PMPI_Graph_create(MPI_Comm comm, int count, const int ends[], const int edges[], int reorder,
                      MPI_Comm *new_comm)
{
    return IS_ISSUED(Graph_create)
               ? split_as_recorded(comm, new_comm)
               : REAL(Graph_create)(comm, count, ends, edges, reorder, new_comm);
}

int PMPI_Dist_graph_create(MPI_Comm comm, int count, const int sources[], const int degrees[],
                           const int targets[], const int weights[], MPI_Info info, int reorder,
                           MPI_Comm *new_comm)
{
    if (IS_ISSUED(Dist_graph_create))
        return split_as_recorded(comm, new_comm);
    return REAL(Dist_graph_create)(comm, count, sources, degrees, targets, weights, info, reorder,
                                   new_comm);
}

int PMPI_Dist_graph_create_adjacent(MPI_Comm comm, int in, const int sources[],
                                    const int in_weights[], int out, const int targets[],
                                    const int out_weights[], MPI_Info info, int reorder,
                                    MPI_Comm *new_comm)
{
    if (IS_ISSUED(Dist_graph_create_adjacent))
        return split_as_recorded(comm, new_comm);
    return REAL(Dist_graph_create_adjacent)(comm, in, sources, in_weights, out, targets,
                                            out_weights, info, reorder, new_comm);
}
