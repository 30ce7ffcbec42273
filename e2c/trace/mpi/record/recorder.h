/* The functions shared by the MPI wrappers. Each wrapper has these stages:
 *
 *     if (!call_enter(...))            not recording, or called from within MPI
 *         return PMPI_...;
 *     result = PMPI_...;
 *     if (call_returned(..., result))  takes the lock; false, and counted, if the call failed
 *         set the fields, then call_record() and call_leave()
 *
 * `recorder` and the set_ functions require the lock, which is never held while MPI blocks. */
#pragma once

#include "handles.h"

#include <mpi.h>
#include <pthread.h>

#define PER_THREAD [[gnu::tls_model("initial-exec")]] thread_local
#define CALLER __builtin_return_address(0)
#define KEY(handle) ((uintptr_t)(handle))
#define UNPACK(...) __VA_ARGS__

struct recorder {
    struct rank_log *log; /* NULL unless recording */
    struct trace_call call;
    struct buffer lists[TRACE_FIELD_LIMIT];
    struct handles comms, requests, messages, files;
};

extern struct recorder recorder;

/* The call site of the active Fortran binding, or NULL. */
PER_THREAD extern const void *fortran_caller;

struct call_entry {
    enum trace_kind kind;
    const void *site;
    uint64_t started;
};

void recorder_start(const void *caller, bool has_threads); /* also records MPI_Init */
void recorder_stop(const void *site, struct buffer *log);  /* also records MPI_Finalize */

void recorder_lock(void);
void recorder_unlock(void);

bool call_enter(struct call_entry *entry, enum trace_kind kind, const void *caller);
bool call_returned(const struct call_entry *entry, int result);
void call_record(const struct call_entry *entry);
void call_leave(void);

/* A kind of call that is counted but not recorded. */
struct omission {
    const char *name, *reason;
    uint64_t count;
    struct omission *next;
};

/* Bracket a call that is not recorded. No lock is needed. */
void omission_enter(struct omission *omission, const void *caller);
void omission_leave(void);

PRINTF_LIKE(1) void recorder_log(const char *format, ...);
PRINTF_LIKE(1) [[noreturn]] void recorder_abort(const char *format, ...);

static inline void set_field(enum trace_field field, int64_t value)
{
    recorder.call.value[field] = value;
}

int64_t *set_list(enum trace_field field, int length); /* returns the items to fill */
void set_ints(enum trace_field field, const int *items, int length);

int64_t encode_rank(int rank);
int64_t encode_tag(int tag);
int64_t get_type_size(MPI_Datatype type);
int64_t get_comm_number(MPI_Comm comm);

/* These set `count` and `size`, or `recv_count` and `recv_size`. Arguments that MPI ignores may be
 * invalid, so they are read only if `is_significant`. */
void set_data(bool is_significant, int count, MPI_Datatype type);
void set_recv_data(bool is_significant, int count, MPI_Datatype type);

/* Assigns a number to a new request, and sets the `request` field. May replace `*request`. */
struct handle *set_request(MPI_Request *request, bool is_persistent);

/* The source and tag that a receive posted with `peer` and `tag` matched. */
struct envelope {
    int64_t source, tag;
};
struct envelope get_matched_envelope(int64_t peer, int64_t tag, const MPI_Status *status);

/* Defines MPI_Name. `before` runs before the call, without the lock; the remaining arguments set
 * the fields. */
#define WRAP_WITH(ID, Name, parameters, arguments, before, ...)                                    \
    int MPI_##Name parameters                                                                      \
    {                                                                                              \
        struct call_entry entry;                                                                   \
        if (!call_enter(&entry, CALL_##ID, CALLER))                                                \
            return PMPI_##Name arguments;                                                          \
        before;                                                                                    \
        int result = PMPI_##Name arguments;                                                        \
        if (call_returned(&entry, result)) {                                                       \
            __VA_ARGS__;                                                                           \
            call_record(&entry);                                                                   \
            call_leave();                                                                          \
        }                                                                                          \
        return result;                                                                             \
    }

#define WRAP(ID, Name, parameters, arguments, ...)                                                 \
    WRAP_WITH(ID, Name, parameters, arguments, , __VA_ARGS__)

/* Like WRAP, with `MPI_Request *request` as an additional parameter. */
#define WRAP_STARTING(ID, Name, is_persistent, parameters, arguments, ...)                         \
    WRAP(ID, Name, (UNPACK parameters, MPI_Request * request), (UNPACK arguments, request),        \
         __VA_ARGS__;                                                                              \
         set_request(request, is_persistent))

/* A call and its non-blocking form. */
#define WRAP_BOTH(ID, Name, name, parameters, arguments, ...)                                      \
    WRAP(ID, Name, parameters, arguments, __VA_ARGS__)                                             \
    WRAP_STARTING(I##ID, I##name, false, parameters, arguments, __VA_ARGS__)

/* Looks up a handle before a call frees it, since another thread may reuse it before this thread
 * takes the lock. */
int64_t get_number_before_call(const struct handles *handles, uintptr_t key);

/* For forwarding a call without knowing its parameters. All MPI parameters are integers or
 * pointers, and no forwarded call has more than these; the callee ignores the extra ones. */
#define ANY_PARAMETERS                                                                             \
    void *a, void *b, void *c, void *d, void *e, void *f, void *g, void *h, void *i, void *j,      \
        void *k, void *l, void *m
#define ANY_ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l, m
typedef int any_function(ANY_PARAMETERS);
