/* The MPI calls that a trace records, and their fields; see docs/trace-format.md. Files store these
 * numbers, so only append to either table and never reorder it. */
#pragma once

#include "e2c/base/buffer.h"

#include <stdint.h>

/* Special values, identical under every MPI. `key` and `offset` are always plain numbers. */
enum {
    TRACE_NONE = -1,    /* "-": ignored on this rank, a null handle, MPI_UNDEFINED, no match */
    TRACE_ANY = -2,     /* "any": MPI_ANY_SOURCE, MPI_ANY_TAG */
    TRACE_NULL = -3,    /* "null": MPI_PROC_NULL, MPI_MESSAGE_NO_PROC */
    TRACE_IS_ROOT = -4, /* "root": MPI_ROOT */
    TRACE_UNKNOWN = -5, /* "unknown": a handle that no recorded call created */
};

/* Each rank numbers its communicators, requests, messages and files separately. A new handle takes
 * the lowest free number. */
enum { TRACE_COMM_WORLD, TRACE_COMM_SELF };

/* clang-format off */
#define TRACE_SCALARS(X) \
    X(COMM, comm) X(PEER, peer) X(TAG, tag) X(COUNT, count) X(SIZE, size) \
    X(RECV_PEER, recv_peer) X(RECV_TAG, recv_tag) X(RECV_COUNT, recv_count) \
    X(RECV_SIZE, recv_size) X(SOURCE, source) X(MATCHED_TAG, matched_tag) X(ROOT, root) \
    X(REQUEST, request) X(MESSAGE, message) X(FLAG, flag) X(NEW_COMM, new_comm) \
    X(PEER_COMM, peer_comm) X(COLOR, color) X(KEY, key) X(FILE, file) X(OFFSET, offset) \
    X(MODE, mode)

#define TRACE_LISTS(X) \
    X(REQUESTS, requests) X(DONE, done) X(SOURCES, sources) X(MATCHED_TAGS, matched_tags) \
    X(COUNTS, counts) X(SIZES, sizes) X(RECV_COUNTS, recv_counts) X(RECV_SIZES, recv_sizes) \
    X(DIMS, dims) X(PERIODS, periods) X(GROUP, group) X(MEMBERS, members)

#define TRACE_DATA_      TRACE_COUNT, TRACE_SIZE
#define TRACE_RECV_DATA_ TRACE_RECV_COUNT, TRACE_RECV_SIZE
#define TRACE_ENVELOPE_  TRACE_COMM, TRACE_PEER, TRACE_TAG
#define TRACE_MESSAGE_   TRACE_ENVELOPE_, TRACE_DATA_
#define TRACE_MATCH_     TRACE_SOURCE, TRACE_MATCHED_TAG
#define TRACE_CREATED_      TRACE_NEW_COMM, TRACE_MEMBERS
#define TRACE_IO_        TRACE_FILE, TRACE_DATA_
#define TRACE_IO_AT_     TRACE_FILE, TRACE_OFFSET, TRACE_DATA_

/* A call, and its non-blocking form, which adds `request`. */
#define TRACE_BOTH_(X, ID, Name, name, ...) \
    X(ID, Name, name, __VA_ARGS__) X(I##ID, I##name, i##name, __VA_ARGS__, TRACE_REQUEST)
#define TRACE_FILE_BOTH_(X, ID, name, ...) \
    X(FILE_##ID, File_##name, file_##name, __VA_ARGS__) \
    X(FILE_I##ID, File_i##name, file_i##name, __VA_ARGS__, TRACE_REQUEST)
#define TRACE_FILE_SPLIT_(X, ID, name, ...) \
    X(FILE_##ID##_BEGIN, File_##name##_begin, file_##name##_begin, __VA_ARGS__) \
    X(FILE_##ID##_END, File_##name##_end, file_##name##_end, TRACE_FILE)
#define TRACE_SENDS_(X, ID, Name, name) \
    TRACE_BOTH_(X, ID, Name, name, TRACE_MESSAGE_) \
    X(ID##_INIT, Name##_init, name##_init, TRACE_MESSAGE_, TRACE_REQUEST)
#define TRACE_TRANSFERS_(X, ID, name) \
    TRACE_FILE_BOTH_(X, ID, name, TRACE_IO_) \
    TRACE_FILE_BOTH_(X, ID##_ALL, name##_all, TRACE_IO_) \
    TRACE_FILE_BOTH_(X, ID##_SHARED, name##_shared, TRACE_IO_) \
    TRACE_FILE_BOTH_(X, ID##_AT, name##_at, TRACE_IO_AT_) \
    TRACE_FILE_BOTH_(X, ID##_AT_ALL, name##_at_all, TRACE_IO_AT_) \
    X(FILE_##ID##_ORDERED, File_##name##_ordered, file_##name##_ordered, TRACE_IO_) \
    TRACE_FILE_SPLIT_(X, ID##_ALL, name##_all, TRACE_IO_) \
    TRACE_FILE_SPLIT_(X, ID##_AT_ALL, name##_at_all, TRACE_IO_AT_) \
    TRACE_FILE_SPLIT_(X, ID##_ORDERED, name##_ordered, TRACE_IO_)

/* X(ID, name in C, name in Fortran, fields in print order...) defines CALL_ID. */
#define TRACE_CALLS(X) \
    X(INIT, Init, init, TRACE_END) \
    X(FINALIZE, Finalize, finalize, TRACE_END) \
    TRACE_SENDS_(X, SEND, Send, send) \
    TRACE_SENDS_(X, BSEND, Bsend, bsend) \
    TRACE_SENDS_(X, SSEND, Ssend, ssend) \
    TRACE_SENDS_(X, RSEND, Rsend, rsend) \
    TRACE_BOTH_(X, RECV, Recv, recv, TRACE_MESSAGE_, TRACE_MATCH_) \
    X(RECV_INIT, Recv_init, recv_init, TRACE_MESSAGE_, TRACE_REQUEST) \
    X(SENDRECV, Sendrecv, sendrecv, \
      TRACE_MESSAGE_, TRACE_RECV_PEER, TRACE_RECV_TAG, TRACE_RECV_DATA_, TRACE_MATCH_) \
    X(SENDRECV_REPLACE, Sendrecv_replace, sendrecv_replace, \
      TRACE_MESSAGE_, TRACE_RECV_PEER, TRACE_RECV_TAG, TRACE_MATCH_) \
    X(PROBE, Probe, probe, TRACE_ENVELOPE_, TRACE_MATCH_) \
    X(IPROBE, Iprobe, iprobe, TRACE_ENVELOPE_, TRACE_FLAG, TRACE_MATCH_) \
    X(MPROBE, Mprobe, mprobe, TRACE_ENVELOPE_, TRACE_MATCH_, TRACE_MESSAGE) \
    X(IMPROBE, Improbe, improbe, TRACE_ENVELOPE_, TRACE_FLAG, TRACE_MATCH_, TRACE_MESSAGE) \
    TRACE_BOTH_(X, MRECV, Mrecv, mrecv, TRACE_MESSAGE, TRACE_DATA_) \
    X(BUFFER_ATTACH, Buffer_attach, buffer_attach, TRACE_COUNT) \
    X(BUFFER_DETACH, Buffer_detach, buffer_detach, TRACE_END) \
    X(START, Start, start, TRACE_REQUESTS, TRACE_SOURCES, TRACE_MATCHED_TAGS) \
    X(STARTALL, Startall, startall, TRACE_REQUESTS, TRACE_SOURCES, TRACE_MATCHED_TAGS) \
    X(WAIT, Wait, wait, TRACE_REQUESTS) \
    X(WAITALL, Waitall, waitall, TRACE_REQUESTS) \
    X(WAITANY, Waitany, waitany, TRACE_REQUESTS, TRACE_DONE) \
    X(WAITSOME, Waitsome, waitsome, TRACE_REQUESTS, TRACE_DONE) \
    X(TEST, Test, test, TRACE_REQUESTS, TRACE_FLAG) \
    X(TESTALL, Testall, testall, TRACE_REQUESTS, TRACE_FLAG) \
    X(TESTANY, Testany, testany, TRACE_REQUESTS, TRACE_FLAG, TRACE_DONE) \
    X(TESTSOME, Testsome, testsome, TRACE_REQUESTS, TRACE_FLAG, TRACE_DONE) \
    X(REQUEST_GET_STATUS, Request_get_status, request_get_status, TRACE_REQUESTS, TRACE_FLAG) \
    X(REQUEST_FREE, Request_free, request_free, TRACE_REQUESTS) \
    X(CANCEL, Cancel, cancel, TRACE_REQUESTS) \
    TRACE_BOTH_(X, BARRIER, Barrier, barrier, TRACE_COMM) \
    TRACE_BOTH_(X, BCAST, Bcast, bcast, TRACE_COMM, TRACE_ROOT, TRACE_DATA_) \
    TRACE_BOTH_(X, REDUCE, Reduce, reduce, TRACE_COMM, TRACE_ROOT, TRACE_DATA_) \
    TRACE_BOTH_(X, ALLREDUCE, Allreduce, allreduce, TRACE_COMM, TRACE_DATA_) \
    TRACE_BOTH_(X, SCAN, Scan, scan, TRACE_COMM, TRACE_DATA_) \
    TRACE_BOTH_(X, EXSCAN, Exscan, exscan, TRACE_COMM, TRACE_DATA_) \
    TRACE_BOTH_(X, REDUCE_SCATTER_BLOCK, Reduce_scatter_block, reduce_scatter_block, \
                TRACE_COMM, TRACE_DATA_) \
    TRACE_BOTH_(X, REDUCE_SCATTER, Reduce_scatter, reduce_scatter, \
                TRACE_COMM, TRACE_COUNTS, TRACE_SIZE) \
    TRACE_BOTH_(X, GATHER, Gather, gather, \
                TRACE_COMM, TRACE_ROOT, TRACE_DATA_, TRACE_RECV_DATA_) \
    TRACE_BOTH_(X, GATHERV, Gatherv, gatherv, \
                TRACE_COMM, TRACE_ROOT, TRACE_DATA_, TRACE_RECV_COUNTS, TRACE_RECV_SIZE) \
    TRACE_BOTH_(X, SCATTER, Scatter, scatter, \
                TRACE_COMM, TRACE_ROOT, TRACE_DATA_, TRACE_RECV_DATA_) \
    TRACE_BOTH_(X, SCATTERV, Scatterv, scatterv, \
                TRACE_COMM, TRACE_ROOT, TRACE_COUNTS, TRACE_SIZE, TRACE_RECV_DATA_) \
    TRACE_BOTH_(X, ALLGATHER, Allgather, allgather, TRACE_COMM, TRACE_DATA_, TRACE_RECV_DATA_) \
    TRACE_BOTH_(X, ALLGATHERV, Allgatherv, allgatherv, \
                TRACE_COMM, TRACE_DATA_, TRACE_RECV_COUNTS, TRACE_RECV_SIZE) \
    TRACE_BOTH_(X, ALLTOALL, Alltoall, alltoall, TRACE_COMM, TRACE_DATA_, TRACE_RECV_DATA_) \
    TRACE_BOTH_(X, ALLTOALLV, Alltoallv, alltoallv, \
                TRACE_COMM, TRACE_COUNTS, TRACE_SIZE, TRACE_RECV_COUNTS, TRACE_RECV_SIZE) \
    TRACE_BOTH_(X, ALLTOALLW, Alltoallw, alltoallw, \
                TRACE_COMM, TRACE_COUNTS, TRACE_SIZES, TRACE_RECV_COUNTS, TRACE_RECV_SIZES) \
    X(COMM_DUP, Comm_dup, comm_dup, TRACE_COMM, TRACE_CREATED_) \
    X(COMM_DUP_WITH_INFO, Comm_dup_with_info, comm_dup_with_info, TRACE_COMM, TRACE_CREATED_) \
    X(COMM_IDUP, Comm_idup, comm_idup, TRACE_COMM, TRACE_CREATED_, TRACE_REQUEST) \
    X(COMM_SPLIT, Comm_split, comm_split, TRACE_COMM, TRACE_COLOR, TRACE_KEY, TRACE_CREATED_) \
    X(COMM_SPLIT_TYPE, Comm_split_type, comm_split_type, \
      TRACE_COMM, TRACE_COLOR, TRACE_KEY, TRACE_CREATED_) \
    X(COMM_CREATE, Comm_create, comm_create, TRACE_COMM, TRACE_GROUP, TRACE_CREATED_) \
    X(COMM_CREATE_GROUP, Comm_create_group, comm_create_group, \
      TRACE_COMM, TRACE_TAG, TRACE_GROUP, TRACE_CREATED_) \
    X(COMM_FREE, Comm_free, comm_free, TRACE_COMM) \
    X(CART_CREATE, Cart_create, cart_create, \
      TRACE_COMM, TRACE_DIMS, TRACE_PERIODS, TRACE_MODE, TRACE_CREATED_) \
    X(CART_SUB, Cart_sub, cart_sub, TRACE_COMM, TRACE_DIMS, TRACE_CREATED_) \
    X(GRAPH_CREATE, Graph_create, graph_create, TRACE_COMM, TRACE_CREATED_) \
    X(DIST_GRAPH_CREATE, Dist_graph_create, dist_graph_create, TRACE_COMM, TRACE_CREATED_) \
    X(DIST_GRAPH_CREATE_ADJACENT, Dist_graph_create_adjacent, dist_graph_create_adjacent, \
      TRACE_COMM, TRACE_CREATED_) \
    X(INTERCOMM_CREATE, Intercomm_create, intercomm_create, \
      TRACE_COMM, TRACE_ROOT, TRACE_PEER_COMM, TRACE_PEER, TRACE_TAG, TRACE_CREATED_) \
    X(INTERCOMM_MERGE, Intercomm_merge, intercomm_merge, TRACE_COMM, TRACE_MODE, TRACE_CREATED_) \
    X(FILE_OPEN, File_open, file_open, TRACE_COMM, TRACE_MODE, TRACE_FILE) \
    X(FILE_CLOSE, File_close, file_close, TRACE_FILE) \
    X(FILE_SYNC, File_sync, file_sync, TRACE_FILE) \
    X(FILE_SEEK, File_seek, file_seek, TRACE_FILE, TRACE_OFFSET, TRACE_MODE) \
    X(FILE_SET_VIEW, File_set_view, file_set_view, TRACE_FILE, TRACE_OFFSET, TRACE_SIZE) \
    TRACE_TRANSFERS_(X, READ, read) \
    TRACE_TRANSFERS_(X, WRITE, write)

#define TRACE_FIELD_ID_(ID, name) TRACE_##ID,
enum trace_field {
    TRACE_END,
    TRACE_SCALARS(TRACE_FIELD_ID_)
    TRACE_LISTS(TRACE_FIELD_ID_)
    TRACE_FIELD_LIMIT,
    TRACE_FIRST_LIST = TRACE_REQUESTS,
};

#define TRACE_CALL_ID_(ID, ...) CALL_##ID,
enum trace_kind { TRACE_CALLS(TRACE_CALL_ID_) TRACE_KIND_LIMIT };
/* clang-format on */

enum { TRACE_MAX_FIELDS = 11 };

struct trace_signature {
    const char *name;                     /* "MPI_Send" */
    uint8_t fields[TRACE_MAX_FIELDS + 1]; /* terminated by TRACE_END */
};

extern const struct trace_signature trace_signatures[TRACE_KIND_LIMIT];
extern const char *const trace_field_names[TRACE_FIELD_LIMIT];

struct trace_list {
    const int64_t *items;
    size_t length;
};

/* Only the fields in the signature of `kind` are valid: call->value[TRACE_PEER],
 * call->list[TRACE_REQUESTS]. */
struct trace_call {
    enum trace_kind kind;
    int64_t value[TRACE_FIRST_LIST];
    struct trace_list list[TRACE_FIELD_LIMIT];
};

bool trace_kind_has(enum trace_kind kind, enum trace_field field);

/* Appends `value` as a number, or as the name of a special value. */
void trace_add_value(struct buffer *out, enum trace_field field, int64_t value);

/* Appends the line that `e2c trace show --flat` prints for `call`, without its newline. */
void trace_add_call(struct buffer *out, const struct trace_call *call);
