/* The start and end of recording. The recorder uses its own communicator, so that none of the
 * program's receives can match its messages. */
#include "linking.h"
#include "output.h"
#include "recorder.h"

#include "e2c/base/clock.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

enum { CHUNK_BYTES = 1 << 26, DEFAULT_TIMEOUT_SECONDS = 120 };

/* MPICH before 4.2 can hang in MPI_Finalize over UCX's TCP unless all ranks are idle first, and
 * merging communicates. */
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40200000
static const bool NEEDS_IDLE_DELAY = true;
#else
static const bool NEEDS_IDLE_DELAY = false;
#endif

static struct {
    MPI_Comm comm;
    int rank, size;
    int writer;
    bool may_use_tcp;
    pid_t pid;
    const void *finalize_site;
} session;

static void send_log(const struct buffer *log)
{
    for (size_t offset = 0; offset <= log->length; offset += CHUNK_BYTES) {
        int length = log->length - offset < CHUNK_BYTES ? (int)(log->length - offset) : CHUNK_BYTES;
        PMPI_Send(log->data + offset, length, MPI_BYTE, session.writer, 0, session.comm);
    }
}

static void receive_log(int rank, struct buffer *log)
{
    for (int length = CHUNK_BYTES; length == CHUNK_BYTES;) {
        MPI_Status status;
        PMPI_Probe(rank, 0, session.comm, &status);
        PMPI_Get_count(&status, MPI_BYTE, &length);
        PMPI_Recv(buffer_reserve(log, (size_t)length), length, MPI_BYTE, rank, 0, session.comm,
                  &status);
        buffer_resize(log, log->length + (size_t)length);
    }
}

static void merge_and_save(const struct buffer *local_log)
{
    scoped(trace_merger) struct trace_merger *merger = trace_merger_create();
    autoerror struct error err = {0};
    for (int rank = 0; rank < session.size; rank++) {
        autobuffer struct buffer received = {0};
        if (rank != session.rank)
            receive_log(rank, &received);
        const struct buffer *log = rank == session.rank ? local_log : &received;
        if (!err.message)
            (void)trace_merger_add(merger, log->data, log->length, &err);
    }
    autobuffer struct buffer trace = {0};
    autofree char *library = linking_get_mpi_version();
    if (err.message ||
        trace_merger_finish(merger, program_invocation_short_name, library, &trace, &err) < 0)
        recorder_log("no trace was written: %s", err.message);
    else
        output_save(&trace);
}

/* Polls with sleeps, so that ranks that share a core leave it to the merging rank. */
static bool poll_request(MPI_Request *request, double deadline)
{
    int is_done = 0;
    for (int attempt = 0; PMPI_Test(request, &is_done, MPI_STATUS_IGNORE), !is_done; attempt++) {
        if (clock_now() > deadline)
            return false;
        if (attempt >= 100)
            usleep(200);
    }
    return true;
}

/* MPI_Finalize first deletes the attributes of MPI_COMM_SELF, oldest last, so this runs after any
 * library that communicates from its own attribute callback. */
static int finish_recording(MPI_Comm, int, void *, void *)
{
    autobuffer struct buffer log = {0};
    recorder_stop(session.finalize_site, &log);
    if (session.rank == session.writer)
        merge_and_save(&log);
    else
        send_log(&log);
    /* If a rank exited now with an error, the launcher would kill the writer. */
    MPI_Request request;
    PMPI_Ibarrier(session.comm, &request);
    poll_request(&request, NO_DEADLINE);
    PMPI_Comm_free(&session.comm);
    if (session.may_use_tcp)
        sleep(1);
    return MPI_SUCCESS;
}

static int copy_nothing(MPI_Comm, int, void *, void *, void *, int *is_copied)
{
    *is_copied = 0;
    return MPI_SUCCESS;
}

/* A rank without the library would leave the others waiting for it at the end of the run. */
static void join_other_ranks(void)
{
    double seconds = strtod(getenv("E2C_TRACE_TIMEOUT") ?: "", nullptr);
    seconds = seconds > 0 ? seconds : DEFAULT_TIMEOUT_SECONDS;
    MPI_Request request;
    PMPI_Comm_idup(MPI_COMM_WORLD, &session.comm, &request);
    if (poll_request(&request, clock_now() + seconds))
        return;
    recorder_log("rank %d waited %g s for the others to start recording; the library must be at "
                 "the same path on every node, and LD_PRELOAD must reach every rank",
                 session.rank, seconds);
    PMPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static void choose_writer(void)
{
    int candidate = output_prepare() ? session.rank : INT_MAX;
    PMPI_Allreduce(&candidate, &session.writer, 1, MPI_INT, MPI_MIN, session.comm);
    if (session.writer != INT_MAX)
        return;
    session.writer = 0;
    if (session.rank == 0)
        recorder_log("no rank can write in %s, so the trace will stay on rank 0's node",
                     output_get_directory());
}

static bool may_use_tcp(void)
{
    char host[HOST_NAME_MAX + 1] = "";
    char common[sizeof(host)];
    gethostname(host, HOST_NAME_MAX);
    PMPI_Allreduce(host, common, sizeof(host), MPI_BYTE, MPI_BAND, session.comm);
    const char *transports = getenv("UCX_TLS");
    int local_result =
        transports ? strstr(transports, "tcp") != nullptr : memcmp(host, common, sizeof(host)) != 0;
    int any = 0;
    PMPI_Allreduce(&local_result, &any, 1, MPI_INT, MPI_MAX, session.comm);
    return any;
}

[[gnu::noinline]] static void start_recording(const void *caller)
{
    MPI_Comm parent;
    PMPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL)
        return; /* the parents' trace counts the spawn, and must not be replaced */
    PMPI_Comm_rank(MPI_COMM_WORLD, &session.rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &session.size);
    session.pid = getpid();
    join_other_ranks();
    choose_writer();
    session.may_use_tcp = NEEDS_IDLE_DELAY && may_use_tcp();
    int key = 0;
    PMPI_Comm_create_keyval(copy_nothing, finish_recording, &key, nullptr);
    PMPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
    int level = 0;
    PMPI_Query_thread(&level);
    recorder_start(caller, level == MPI_THREAD_MULTIPLE);
}

int MPI_Init(int *argc, char ***argv)
{
    linking_bind_mpi();
    int result = PMPI_Init(argc, argv);
    if (result == MPI_SUCCESS)
        start_recording(CALLER);
    return result;
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    linking_bind_mpi();
    int result = PMPI_Init_thread(argc, argv, required, provided);
    if (result == MPI_SUCCESS)
        start_recording(CALLER);
    return result;
}

int MPI_Finalize(void)
{
    linking_bind_mpi();
    session.finalize_site = fortran_caller ?: CALLER;
    return PMPI_Finalize();
}

int MPI_Abort(MPI_Comm comm, int errorcode)
{
    linking_bind_mpi();
    if (recorder.log)
        recorder_log("rank %d called MPI_Abort, so there is no trace", session.rank);
    session.pid = 0;
    return PMPI_Abort(comm, errorcode);
}

[[gnu::destructor]] static void report_early_exit(void)
{
    if (recorder.log && getpid() == session.pid)
        recorder_log("rank %d ended without MPI_Finalize, so there is no trace", session.rank);
}
