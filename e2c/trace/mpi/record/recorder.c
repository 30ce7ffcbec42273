#include "recorder.h"

#include "linking.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

struct recorder recorder;
PER_THREAD const void *fortran_caller;

static struct {
    bool has_threads; /* MPI_THREAD_MULTIPLE */
    bool saw_threads;
    pthread_mutex_t lock;
    uint64_t started;
    uint64_t last_return;
    struct omission *omissions; /* those that occurred */
    struct omission failed[TRACE_KIND_LIMIT], nested[TRACE_KIND_LIMIT];
} state = {.lock = PTHREAD_MUTEX_INITIALIZER};

PER_THREAD static int depth; /* of MPI calls */
PER_THREAD static enum trace_kind outer_kind;
PER_THREAD static uint64_t thread_last_return;

static uint64_t read_clock_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

[[gnu::format(printf, 1, 0)]] static void print_message(const char *format, va_list args)
{
    autofree char *text = xvasprintf(format, args);
    dprintf(STDERR_FILENO, "e2c trace: %s\n", text);
}

void recorder_log(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_message(format, args);
    va_end(args);
}

void recorder_abort(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_message(format, args);
    va_end(args);
    _exit(EXIT_FAILURE);
}

void recorder_lock(void)
{
    if (state.has_threads)
        pthread_mutex_lock(&state.lock);
}

void recorder_unlock(void)
{
    if (state.has_threads)
        pthread_mutex_unlock(&state.lock);
}

static void count_omission(struct omission *omission)
{
    if (__atomic_fetch_add(&omission->count, 1, __ATOMIC_RELAXED) == 0)
        omission->next = __atomic_exchange_n(&state.omissions, omission, __ATOMIC_ACQ_REL);
}

/* MPI's file layer makes its own MPI calls. A callback's tail call also appears to come from MPI,
 * so the caller is not checked in calls that run attribute callbacks. */
static bool is_from_program(const void *caller)
{
    return (outer_kind >= CALL_COMM_DUP && outer_kind <= CALL_COMM_FREE) ||
           !linking_is_within_mpi(caller);
}

void omission_enter(struct omission *omission, const void *caller)
{
    if (depth++ == 0)
        outer_kind = TRACE_KIND_LIMIT;
    if (depth == 1 || is_from_program(caller))
        count_omission(omission);
}

void omission_leave(void)
{
    depth--;
}

bool call_enter(struct call_entry *entry, enum trace_kind kind, const void *caller)
{
    if (!recorder.log) {
        linking_bind_mpi();
        return false;
    }
    if (depth > 0) {
        if (is_from_program(caller))
            count_omission(&state.nested[kind]);
        return false;
    }
    depth++;
    outer_kind = kind;
    *entry = (struct call_entry){kind, fortran_caller ?: caller, read_clock_ns()};
    return true;
}

bool call_returned(const struct call_entry *entry, int result)
{
    if (result != MPI_SUCCESS) {
        count_omission(&state.failed[entry->kind]);
        depth--;
        return false;
    }
    recorder_lock();
    recorder.call.kind = entry->kind;
    return true;
}

void call_record(const struct call_entry *entry)
{
    uint64_t *last_return = state.has_threads ? &thread_last_return : &state.last_return;
    state.saw_threads |= *last_return == 0;
    uint64_t compute = *last_return ? entry->started - *last_return : 0;
    *last_return = read_clock_ns();
    rank_log_add(recorder.log, entry->site, &recorder.call, compute, *last_return - entry->started);
}

void call_leave(void)
{
    recorder_unlock();
    depth--;
}

/* The run is timed from the return of MPI_Init to the start of MPI_Finalize, so neither has a
 * duration. */
static void record_untimed(enum trace_kind kind, const void *site, uint64_t time)
{
    uint64_t last_return = state.has_threads ? thread_last_return : state.last_return;
    recorder.call.kind = kind;
    rank_log_add(recorder.log, site, &recorder.call, last_return ? time - last_return : 0, 0);
}

void recorder_start(const void *caller, bool has_threads)
{
    for (size_t kind = 0; kind < TRACE_KIND_LIMIT; kind++) {
        const char *name = trace_signatures[kind].name;
        state.failed[kind] = (struct omission){name, " (failed)"};
        state.nested[kind] = (struct omission){name, " (in a callback)"};
    }
    handles_add(&recorder.comms, KEY(MPI_COMM_WORLD));
    handles_add(&recorder.comms, KEY(MPI_COMM_SELF));
    recorder.log = rank_log_create();
    state.has_threads = has_threads;
    state.started = state.last_return = thread_last_return = read_clock_ns();
    record_untimed(CALL_INIT, fortran_caller ?: caller, state.started);
}

void recorder_stop(const void *site, struct buffer *log)
{
    uint64_t ended = read_clock_ns();
    record_untimed(CALL_FINALIZE, site, ended);
    for (const struct omission *each = state.omissions; each; each = each->next) {
        autofree char *name = xasprintf("%s%s", each->name, each->reason ?: "");
        rank_log_omit(recorder.log, name, each->count);
    }
    struct rank_totals totals = {ended - state.started, state.saw_threads, linking_format_site};
    rank_log_finish(recorder.log, &totals, log);
    rank_log_destroy(STEAL(recorder.log));
}

int64_t *set_list(enum trace_field field, int length)
{
    void *items = buffer_reserve(&recorder.lists[field], (size_t)length * sizeof(int64_t));
    recorder.call.list[field] = (struct trace_list){items, (size_t)length};
    return items;
}

void set_ints(enum trace_field field, const int *items, int length)
{
    int64_t *list = set_list(field, length);
    for (int i = 0; i < length; i++)
        list[i] = items[i];
}

int64_t encode_rank(int rank)
{
    switch (rank) {
    case MPI_ANY_SOURCE:
        return TRACE_ANY;
    case MPI_PROC_NULL:
        return TRACE_NULL;
    case MPI_ROOT:
        return TRACE_IS_ROOT;
    default:
        return rank < 0 ? TRACE_NONE : rank;
    }
}

int64_t encode_tag(int tag)
{
    return tag < 0 ? TRACE_ANY : tag;
}

int64_t get_type_size(MPI_Datatype type)
{
    MPI_Count size = 0;
    if (type != MPI_DATATYPE_NULL)
        PMPI_Type_size_x(type, &size);
    return size < 0 ? TRACE_NONE : size;
}

int64_t get_comm_number(MPI_Comm comm)
{
    return handles_find(&recorder.comms, KEY(comm));
}

void set_data(bool is_significant, int count, MPI_Datatype type)
{
    set_field(TRACE_COUNT, is_significant ? count : TRACE_NONE);
    set_field(TRACE_SIZE, is_significant ? get_type_size(type) : TRACE_NONE);
}

void set_recv_data(bool is_significant, int count, MPI_Datatype type)
{
    set_field(TRACE_RECV_COUNT, is_significant ? count : TRACE_NONE);
    set_field(TRACE_RECV_SIZE, is_significant ? get_type_size(type) : TRACE_NONE);
}

struct envelope get_matched_envelope(int64_t peer, int64_t tag, const MPI_Status *status)
{
    return (struct envelope){
        peer == TRACE_ANY ? encode_rank(status->MPI_SOURCE) : peer,
        tag == TRACE_ANY && peer != TRACE_NULL ? encode_tag(status->MPI_TAG) : tag,
    };
}

int64_t get_number_before_call(const struct handles *handles, uintptr_t key)
{
    recorder_lock();
    int64_t number = handles_find(handles, key);
    recorder_unlock();
    return number;
}
