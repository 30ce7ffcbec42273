/* What makes recording hard, one case at a time: `awkward CASE [NUMBER]`. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { THREADS = 3, ROUNDS = 200 };

static int rank, size;
static long number;

static void exits(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    exit((int)number);
}

static void aborts(void)
{
    MPI_Abort(MPI_COMM_WORLD, (int)number);
}

static void leaves(void)
{
    exit(0);
}

static void limits_files(void)
{
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){64, 64});
}

static void *exchange(void *tag)
{
    for (int round = 0; round < ROUNDS; round++) {
        int sent = round, received = -1;
        MPI_Request requests[2];
        MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, *(int *)tag, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(&sent, 1, MPI_INT, rank, *(int *)tag, MPI_COMM_WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        if (received != round)
            abort();
    }
    return nullptr;
}

static void threads(void)
{
    pthread_t all[THREADS];
    int tags[THREADS];
    for (int i = 0; i < THREADS; i++) {
        tags[i] = i;
        pthread_create(&all[i], nullptr, exchange, &tags[i]);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(all[i], nullptr);
}

static int meet(MPI_Comm comm, int key, void *value, void *context)
{
    (void)comm, (void)key, (void)value, (void)context;
    return MPI_Barrier(MPI_COMM_WORLD);
}

static void omits(void)
{
    MPI_Comm ring;
    int neighbours[2];
    MPI_Cart_create(MPI_COMM_WORLD, 1, &size, &(int){1}, 0, &ring);
    for (int i = 0; i < 3; i++)
        MPI_Neighbor_allgather(&rank, 1, MPI_INT, neighbours, 1, MPI_INT, ring);
    MPI_Comm_set_errhandler(ring, MPI_ERRORS_RETURN);
    int failed = MPI_Send(&rank, 1, MPI_INT, size, 0, ring) != MPI_SUCCESS;

    int *cell = nullptr;
    MPI_Win window;
    MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &cell, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&size, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    if (rank == 0)
        printf("%d %d %d\n", neighbours[0], failed, *cell);
    MPI_Win_free(&window);
#if MPI_VERSION >= 4
    MPI_Bcast_c(neighbours, 2, MPI_INT, 0, MPI_COMM_WORLD);
#endif

    int key = 0;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, meet, &key, nullptr);
    MPI_Comm_set_attr(ring, key, nullptr);
    MPI_Comm_free(&ring);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
}

/* MPI gives all of these one handle. */
static void shares_handles(void)
{
    MPI_Request requests[3];
    for (int i = 0; i < 3; i++)
        MPI_Irecv(nullptr, 0, MPI_INT, MPI_PROC_NULL, i, MPI_COMM_WORLD, &requests[i]);
    for (int i = 2; i >= 0; i--) {
        MPI_Status status;
        int count = -1, was_cancelled = -1;
        MPI_Wait(&requests[i], &status);
        MPI_Get_count(&status, MPI_INT, &count);
        MPI_Test_cancelled(&status, &was_cancelled);
        printf("%d %d %d %d\n", status.MPI_SOURCE, status.MPI_TAG, count, was_cancelled);
    }
}

static long peak_kilobytes(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

[[gnu::noinline]] static void post(int *cell, int tag, MPI_Request *request)
{
    if (MPI_Irecv(cell, 1, MPI_INT, MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, request) != MPI_SUCCESS)
        abort();
}

/* Polls, tags that count, and a receive that stays open ahead of the others from its site. Prints
 * the memory taken after the first tenth. */
static void runs_long(void)
{
    int cells[2], flag = 0;
    long early = 0;
    MPI_Request open, request;
    post(&cells[0], 0, &open);
    for (long round = 0; round < number; round++) {
        int tag = 1 + (int)(round % 30000);
        post(&cells[1], tag, &request);
        for (int poll = 0; poll < 2; poll++) {
            MPI_Test(&open, &flag, MPI_STATUS_IGNORE);
            MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
        }
        MPI_Send(&flag, 1, MPI_INT, rank, tag, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        early = round == number / 10 ? peak_kilobytes() : early;
    }
    MPI_Cancel(&open);
    MPI_Wait(&open, MPI_STATUS_IGNORE);
    printf("%ld\n", peak_kilobytes() - early);
}

/* World rank r sends 3 messages of 8 (r + 1) bytes to r - 1, in a communicator that runs backward.
 */
static void sends_backward(void)
{
    MPI_Comm backward;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &backward);
    double *data = calloc(2 * (size_t)size, sizeof(double));
    int own = size - 1 - rank;
    MPI_Request request;
    MPI_Send_init(data, rank + 1, MPI_DOUBLE, rank > 0 ? own + 1 : MPI_PROC_NULL, 5, backward,
                  &request);
    for (int i = 0; i < 3; i++) {
        MPI_Start(&request);
        MPI_Recv(data + size, size, MPI_DOUBLE, own > 0 ? own - 1 : MPI_PROC_NULL, 5, backward,
                 MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE); /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker) */
    }
    MPI_Request_free(&request);
    free(data);
}

static void polls(void)
{
    int flag = 0;
    for (long poll = 0; poll < number; poll++)
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
}

/* Rank 0's receive fails, or with `number` is freed before it tells its match. */
static void loses_receive(void)
{
    static int sent[2], received[2];
    MPI_Request request;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (rank == 1) {
        MPI_Send(sent, 2, MPI_INT, 0, 0, MPI_COMM_WORLD);
    } else if (!number) {
        MPI_Recv(received, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Irecv(received, 2, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &request);
        MPI_Request_free(&request);
    }
    MPI_Barrier(MPI_COMM_WORLD); /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker) */
}

/* Collectives whose count is not all that they send. For 3 ranks. */
static void spreads(void)
{
    int in[32] = {0}, out[32] = {0};
    MPI_Comm pair;
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, -rank, &pair);
    MPI_Alltoall(in, 5, MPI_INT, out, 5, MPI_INT, pair);
    MPI_Scatter(in, 7, MPI_INT, out, 7, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Reduce_scatter_block(in, out, 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    /* NOLINTBEGIN(performance-no-int-to-ptr): MPI defines MPI_IN_PLACE so */
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_INT, out, 4, MPI_INT, MPI_COMM_WORLD);
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_INT, out, (int[]){1, 10}, (int[]){0, 1}, MPI_INT, pair);
    MPI_Alltoallv(MPI_IN_PLACE, nullptr, nullptr, MPI_INT, out, (int[]){3, 3, 3}, (int[]){0, 3, 6},
                  MPI_INT, MPI_COMM_WORLD);
    /* NOLINTEND(performance-no-int-to-ptr) */
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"exit", exits},           {"abort", aborts},       {"leave", leaves},
                 {"limit", limits_files},   {"threads", threads},    {"omit", omits},
                 {"share", shares_handles}, {"long", runs_long},     {"backward", sends_backward},
                 {"polls", polls},          {"lose", loses_receive}, {"spread", spreads}};
    const char *name = argc > 1 ? argv[1] : "";
    number = argc > 2 ? strtol(argv[2], nullptr, 10) : 0;
    int level = strcmp(name, "threads") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    MPI_Init_thread(&argc, &argv, level, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        if (strcmp(name, cases[i].name) == 0)
            cases[i].run();
    }
    return MPI_Finalize();
}
