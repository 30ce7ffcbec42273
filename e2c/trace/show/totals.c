/* Sums over the expanded calls: by kind of call, and by sender and receiver. */
#include "../model.h"

#include "e2c/trace/show.h"

#include <string.h>

enum { MAX_MATRIX_SIDE = 128 };

struct message {
    bool is_sent;
    int64_t receiver; /* its rank in MPI_COMM_WORLD, or negative */
    double bytes;
};

struct known_comm {
    int64_t *members;
    size_t size;
};

struct rank_state {
    struct trace_totals *totals;
    int rank, ranks;
    struct known_comm *comms; /* by number */
    size_t comm_count;
    struct message *persistent; /* by request */
    size_t request_count;
};

static double multiply_bytes(int64_t count, int64_t size)
{
    return count > 0 && size > 0 ? (double)count * (double)size : 0;
}

static double sum_list_bytes(struct trace_list counts, const struct trace_list *sizes, int64_t size)
{
    double bytes = 0;
    for (size_t i = 0; i < counts.length && (!sizes || i < sizes->length); i++)
        bytes += multiply_bytes(counts.items[i], sizes ? sizes->items[i] : size);
    return bytes;
}

static double get_argument_bytes(const struct trace_call *call)
{
    if (trace_kind_has(call->kind, TRACE_COUNTS))
        return sum_list_bytes(call->list[TRACE_COUNTS],
                              trace_kind_has(call->kind, TRACE_SIZES) ? &call->list[TRACE_SIZES]
                                                                      : nullptr,
                              call->value[TRACE_SIZE]);
    bool has_data =
        trace_kind_has(call->kind, TRACE_COUNT) && trace_kind_has(call->kind, TRACE_SIZE);
    return has_data ? multiply_bytes(call->value[TRACE_COUNT], call->value[TRACE_SIZE]) : 0;
}

static size_t count_peers(const struct rank_state *state, int64_t comm)
{
    if (comm == TRACE_COMM_WORLD)
        return (size_t)state->ranks;
    bool is_known = comm != TRACE_COMM_SELF && (uint64_t)comm < state->comm_count;
    return is_known ? state->comms[comm].size : 1;
}

static int64_t get_world_rank(const struct rank_state *state, int64_t comm, int64_t peer)
{
    if (comm == TRACE_COMM_WORLD || comm == TRACE_COMM_SELF)
        return comm == TRACE_COMM_WORLD ? peer : state->rank;
    if ((uint64_t)comm >= state->comm_count || (uint64_t)peer >= state->comms[comm].size)
        return TRACE_UNKNOWN;
    return state->comms[comm].members[peer];
}

static struct message describe_message(const struct rank_state *state,
                                       const struct trace_call *call)
{
    int64_t peer = call->value[TRACE_PEER];
    return (struct message){peer >= 0, get_world_rank(state, call->value[TRACE_COMM], peer),
                            get_argument_bytes(call)};
}

static double count_message(const struct rank_state *state, struct message message)
{
    struct trace_totals *totals = state->totals;
    if (!message.is_sent)
        return 0;
    if (message.receiver < 0 || message.receiver >= state->ranks) {
        totals->unattributed_count++;
        return message.bytes;
    }
    struct traffic *cell = &totals->matrix[state->rank / totals->block * totals->side +
                                           message.receiver / totals->block];
    cell->bytes += message.bytes;
    cell->messages++;
    return message.bytes;
}

/* New handles take the lowest free number, so these tables grow by one at most. */
static void track_handles(struct rank_state *state, const struct trace_call *call)
{
    if (trace_kind_has(call->kind, TRACE_REQUEST)) {
        uint64_t number = (uint64_t)call->value[TRACE_REQUEST];
        if (number == state->request_count)
            APPEND(state->persistent, state->request_count)->is_sent = false;
        if (number < state->request_count)
            state->persistent[number].is_sent = false;
    }
    if (!trace_kind_has(call->kind, TRACE_NEW_COMM))
        return;
    uint64_t number = (uint64_t)call->value[TRACE_NEW_COMM];
    while (state->comm_count <= TRACE_COMM_SELF || number == state->comm_count)
        APPEND(state->comms, state->comm_count)->size = 0;
    if (number >= state->comm_count)
        return;
    struct known_comm *comm = &state->comms[number];
    struct trace_list members = call->list[TRACE_MEMBERS];
    comm->size = members.length;
    comm->members = xrealloc(comm->members, (members.length + 1) * sizeof(int64_t));
    memcpy(comm->members, members.items, members.length * sizeof(int64_t));
}

static double count_starts(const struct rank_state *state, struct trace_list requests)
{
    double bytes = 0;
    for (size_t i = 0; i < requests.length; i++) {
        if ((uint64_t)requests.items[i] < state->request_count)
            bytes += count_message(state, state->persistent[requests.items[i]]);
    }
    return bytes;
}

static double get_local_bytes(const struct rank_state *state, const struct trace_call *call)
{
    struct trace_list counts = call->list[TRACE_RECV_COUNTS];
    for (size_t i = 0; i < counts.length; i++) {
        if (get_world_rank(state, call->value[TRACE_COMM], (int64_t)i) == state->rank)
            return multiply_bytes(counts.items[i], call->value[TRACE_RECV_SIZE]);
    }
    return 0;
}

/* Some collectives take a count for each peer. With MPI_IN_PLACE, the receiving side's arguments
 * describe what is sent too. */
static double get_other_call_bytes(const struct rank_state *state, const struct trace_call *call)
{
    double argument_bytes = get_argument_bytes(call);
    double peers = (double)count_peers(state, call->value[TRACE_COMM]);
    double block = multiply_bytes(call->value[TRACE_RECV_COUNT], call->value[TRACE_RECV_SIZE]);
    bool has_count = call->value[TRACE_COUNT] != TRACE_NONE;
    bool has_counts = call->list[TRACE_COUNTS].length > 0;
    struct trace_list recv_counts = call->list[TRACE_RECV_COUNTS];
    switch (call->kind) {
    case CALL_SCATTER:
    case CALL_ISCATTER:
    case CALL_REDUCE_SCATTER_BLOCK:
    case CALL_IREDUCE_SCATTER_BLOCK:
        return peers * argument_bytes;
    case CALL_ALLTOALL:
    case CALL_IALLTOALL:
        return peers * (has_count ? argument_bytes : block);
    case CALL_ALLGATHER:
    case CALL_IALLGATHER:
        return has_count ? argument_bytes : block;
    case CALL_ALLGATHERV:
    case CALL_IALLGATHERV:
        return has_count ? argument_bytes : get_local_bytes(state, call);
    case CALL_ALLTOALLV:
    case CALL_IALLTOALLV:
        return has_counts ? argument_bytes
                          : sum_list_bytes(recv_counts, nullptr, call->value[TRACE_RECV_SIZE]);
    case CALL_ALLTOALLW:
    case CALL_IALLTOALLW:
        return has_counts ? argument_bytes
                          : sum_list_bytes(recv_counts, &call->list[TRACE_RECV_SIZES], 0);
    default:
        return argument_bytes;
    }
}

/* Returns the call's bytes. */
static double count_call(struct rank_state *state, const struct trace_call *call)
{
    track_handles(state, call);
    switch (call->kind) {
    case CALL_SEND_INIT:
    case CALL_BSEND_INIT:
    case CALL_SSEND_INIT:
    case CALL_RSEND_INIT:
        if ((uint64_t)call->value[TRACE_REQUEST] < state->request_count)
            state->persistent[call->value[TRACE_REQUEST]] = describe_message(state, call);
        return 0;
    case CALL_START:
    case CALL_STARTALL:
        return count_starts(state, call->list[TRACE_REQUESTS]);
    case CALL_RECV:
    case CALL_IRECV:
    case CALL_RECV_INIT:
    case CALL_MRECV:
    case CALL_IMRECV:
        return 0;
    default:
        if (trace_kind_has(call->kind, TRACE_PEER) && trace_kind_has(call->kind, TRACE_COUNT))
            return count_message(state, describe_message(state, call));
        return get_other_call_bytes(state, call);
    }
}

[[nodiscard]] static int count_rank(struct trace_totals *totals, const struct trace *trace,
                                    int rank, struct error *err)
{
    scoped(trace_cursor) struct trace_cursor *cursor = trace_cursor_create(trace, rank, err);
    if (!cursor)
        return -1;
    struct rank_state state = {totals, rank, trace->info.ranks};
    const struct trace_call *call = nullptr;
    int result = 0;
    while ((result = trace_cursor_next(cursor, &call, err)) > 0) {
        struct kind_totals *kind = &totals->kinds[call->kind];
        kind->calls++;
        kind->bytes += count_call(&state, call);
        kind->seconds += trace_cursor_get_time(cursor)->inside;
    }
    for (size_t i = 0; i < state.comm_count; i++)
        free(state.comms[i].members);
    free(state.comms);
    free(state.persistent);
    return result;
}

struct trace_totals *trace_totals_create(const struct trace *trace, int rank, struct error *err)
{
    scoped(trace_totals) struct trace_totals *totals = xcalloc(1, sizeof(*totals));
    int ranks = trace->info.ranks;
    totals->block = (ranks + MAX_MATRIX_SIDE - 1) / MAX_MATRIX_SIDE;
    totals->side = (ranks + totals->block - 1) / totals->block;
    totals->matrix = xcalloc((size_t)totals->side * (size_t)totals->side, sizeof(struct traffic));
    for (int i = 0; i < (rank == ALL_RANKS ? ranks : 1); i++) {
        if (count_rank(totals, trace, rank == ALL_RANKS ? i : rank, err) < 0)
            return nullptr;
    }
    for (size_t i = 0; i < TRACE_KIND_LIMIT; i++) {
        totals->all.calls += totals->kinds[i].calls;
        totals->all.bytes += totals->kinds[i].bytes;
        totals->all.seconds += totals->kinds[i].seconds;
    }
    return STEAL(totals);
}

void trace_totals_destroy(struct trace_totals *totals)
{
    if (totals)
        free(totals->matrix);
    free(totals);
}
