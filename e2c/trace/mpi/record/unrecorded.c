/* Calls that communicate or synchronise but cannot be recorded. They are counted, so that the trace
 * reports that it is incomplete. */
#include "linking.h"
#include "recorder.h"

struct counted {
    struct omission omission;
    any_function *real;
};

[[gnu::noinline]] static int forward_call(ANY_PARAMETERS, struct counted *counted,
                                          const void *caller)
{
    any_function *real = __atomic_load_n(&counted->real, __ATOMIC_RELAXED);
    if (!real) {
        autofree char *name = xasprintf("P%s", counted->omission.name);
        real = linking_require(name);
        __atomic_store_n(&counted->real, real, __ATOMIC_RELAXED);
    }
    omission_enter(&counted->omission, caller);
    int result = real(ANY_ARGUMENTS);
    omission_leave();
    return result;
}

/* clang-format off */
#define COUNT_SYMBOL(symbol) \
    int counted_##symbol(ANY_PARAMETERS) __asm__(#symbol); \
    int counted_##symbol(ANY_PARAMETERS) \
    { \
        static struct counted counted = {{#symbol}}; \
        return forward_call(ANY_ARGUMENTS, &counted, CALLER); \
    }
#define PLAIN(name) COUNT_SYMBOL(MPI_##name)
#define LARGE(name) COUNT_SYMBOL(MPI_##name##_c)
#define PERSISTENT(name) COUNT_SYMBOL(MPI_##name##_init)
#define LARGE_PERSISTENT(name) COUNT_SYMBOL(MPI_##name##_init_c)
#define EXTENSION(name) COUNT_SYMBOL(MPIX_##name##_init)

#define ONE_SIDED(X) \
    X(Put) X(Get) X(Accumulate) X(Get_accumulate) X(Rput) X(Rget) X(Raccumulate) \
    X(Rget_accumulate) X(Win_create) X(Win_allocate) X(Win_allocate_shared)
#define NEIGHBOURLY(X, prefix) \
    X(prefix##_allgather) X(prefix##_allgatherv) X(prefix##_alltoall) X(prefix##_alltoallv) \
    X(prefix##_alltoallw)
#define COLLECTIVES(X) \
    X(Bcast) X(Reduce) X(Allreduce) X(Scan) X(Exscan) X(Reduce_scatter) X(Reduce_scatter_block) \
    X(Gather) X(Gatherv) X(Scatter) X(Scatterv) X(Allgather) X(Allgatherv) X(Alltoall) \
    X(Alltoallv) X(Alltoallw) NEIGHBOURLY(X, Neighbor)
#define SENDS(X) X(Send) X(Bsend) X(Ssend) X(Rsend) X(Recv)
#define TRANSFERS(X, verb) \
    X(File_##verb) X(File_##verb##_all) X(File_##verb##_at) X(File_##verb##_at_all) \
    X(File_##verb##_shared)
#define ORDERED(X, verb) \
    X(File_##verb##_ordered) X(File_##verb##_ordered_begin) X(File_##verb##_all_begin) \
    X(File_##verb##_at_all_begin)

ONE_SIDED(PLAIN)
NEIGHBOURLY(PLAIN, Neighbor)
NEIGHBOURLY(PLAIN, Ineighbor)
PLAIN(Fetch_and_op) PLAIN(Compare_and_swap) PLAIN(Win_create_dynamic) PLAIN(Win_free)
PLAIN(Win_fence) PLAIN(Win_start) PLAIN(Win_complete) PLAIN(Win_post) PLAIN(Win_wait)
PLAIN(Win_test) PLAIN(Win_lock) PLAIN(Win_unlock) PLAIN(Win_lock_all) PLAIN(Win_unlock_all)
PLAIN(Win_flush) PLAIN(Win_flush_all) PLAIN(Win_flush_local) PLAIN(Win_flush_local_all)
PLAIN(Win_sync) PLAIN(Win_set_info) PLAIN(Comm_set_info)
PLAIN(Comm_spawn) PLAIN(Comm_spawn_multiple) PLAIN(Comm_accept) PLAIN(Comm_connect)
PLAIN(Comm_join) PLAIN(Comm_disconnect) PLAIN(Grequest_start)
PLAIN(File_set_size) PLAIN(File_preallocate) PLAIN(File_set_info) PLAIN(File_set_atomicity)
PLAIN(File_seek_shared) PLAIN(File_get_position_shared)

#if MPI_VERSION >= 4
PLAIN(Isendrecv) PLAIN(Isendrecv_replace) PLAIN(Psend_init) PLAIN(Precv_init) PLAIN(Pready)
PLAIN(Pready_range) PLAIN(Pready_list) PLAIN(Parrived) PLAIN(Comm_idup_with_info)
PLAIN(Session_init) PLAIN(Comm_create_from_group) PLAIN(Intercomm_create_from_groups)
PERSISTENT(Barrier)
COLLECTIVES(PERSISTENT)

COLLECTIVES(LARGE) COLLECTIVES(LARGE_PERSISTENT) SENDS(LARGE) SENDS(LARGE_PERSISTENT)
ONE_SIDED(LARGE) NEIGHBOURLY(LARGE, Ineighbor)
TRANSFERS(LARGE, read) TRANSFERS(LARGE, iread) ORDERED(LARGE, read)
TRANSFERS(LARGE, write) TRANSFERS(LARGE, iwrite) ORDERED(LARGE, write)
LARGE(Isend) LARGE(Ibsend) LARGE(Issend) LARGE(Irsend) LARGE(Irecv) LARGE(Mrecv) LARGE(Imrecv)
LARGE(Sendrecv) LARGE(Sendrecv_replace) LARGE(Isendrecv) LARGE(Isendrecv_replace)
LARGE(Buffer_attach) LARGE(Buffer_detach)
LARGE(Ibcast) LARGE(Ireduce) LARGE(Iallreduce) LARGE(Iscan) LARGE(Iexscan) LARGE(Ireduce_scatter)
LARGE(Ireduce_scatter_block) LARGE(Igather) LARGE(Igatherv) LARGE(Iscatter) LARGE(Iscatterv)
LARGE(Iallgather) LARGE(Iallgatherv) LARGE(Ialltoall) LARGE(Ialltoallv) LARGE(Ialltoallw)
#elif defined(OPEN_MPI)
EXTENSION(Barrier)
COLLECTIVES(EXTENSION)
#endif
