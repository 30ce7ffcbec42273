/* A program whose calls depend on timing, and whose result does not. Rank 0 hands tasks of random
 * sizes to whoever asks, finding them with each kind of wildcard in turn; a replay that let the
 * wildcards match freely would answer the wrong worker, and hang. Then all ranks trade messages of
 * random sizes.
 *
 *     irregular TASKS */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { LONGEST = 3000, MAX_RANKS = 64, TRADES = 3, NAP_MICROSECONDS = 200 };
enum { TAG_TASK = 1, TAG_STOP, TAG_TRADE, FIRST_ANSWER_TAG = 100, ANSWER_TAGS = 7 };
enum way { BLOCKING, PROBED, POLLED_PROBE, WAITED, POLLED_TEST, MATCHED, PERSISTENT, WAYS };

static long numbers[LONGEST];

static int scramble(long seed, int limit)
{
    return (int)(((unsigned long)(seed + 1) * 0x9e3779b97f4a7c15U >> 33) % limit);
}

static MPI_Status take_answer(enum way way, long *answer, MPI_Request *standing)
{
    const int any = MPI_ANY_SOURCE;
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Status status = {0};
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Message message = MPI_MESSAGE_NULL;
    int is_done = 0;
    switch (way) {
    case PROBED:
        MPI_Probe(any, MPI_ANY_TAG, world, &status);
        MPI_Recv(answer, 1, MPI_LONG, status.MPI_SOURCE, status.MPI_TAG, world, MPI_STATUS_IGNORE);
        break;
    case POLLED_PROBE:
        while (MPI_Iprobe(any, MPI_ANY_TAG, world, &is_done, &status) == 0 && !is_done)
            usleep(NAP_MICROSECONDS);
        MPI_Recv(answer, 1, MPI_LONG, status.MPI_SOURCE, MPI_ANY_TAG, world, MPI_STATUS_IGNORE);
        break;
    case WAITED:
        MPI_Irecv(answer, 1, MPI_LONG, any, MPI_ANY_TAG, world, &request);
        MPI_Wait(&request, &status);
        break;
    case POLLED_TEST:
        MPI_Irecv(answer, 1, MPI_LONG, any, MPI_ANY_TAG, world, &request);
        while (MPI_Test(&request, &is_done, &status) == 0 && !is_done)
            usleep(NAP_MICROSECONDS);
        break;
    case MATCHED:
        MPI_Mprobe(any, MPI_ANY_TAG, world, &message, &status);
        MPI_Mrecv(answer, 1, MPI_LONG, &message, MPI_STATUS_IGNORE);
        break;
    case PERSISTENT:
        MPI_Start(standing);
        MPI_Wait(standing, &status);
        break;
    default:
        MPI_Recv(answer, 1, MPI_LONG, any, MPI_ANY_TAG, world, &status);
    }
    return status;
}

static long hand_out(long tasks, int workers)
{
    long total = 0;
    long answer = 0;
    MPI_Request standing = MPI_REQUEST_NULL;
    MPI_Recv_init(&answer, 1, MPI_LONG, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &standing);
    for (long task = 0; task < tasks + workers; task++) {
        int worker = take_answer(task % WAYS, &answer, &standing).MPI_SOURCE;
        total += answer;
        int length = task < tasks ? 1 + scramble(task, LONGEST) : 0;
        for (int i = 0; i < length; i++)
            numbers[i] = task + i;
        MPI_Send(numbers, length, MPI_LONG, worker, length ? TAG_TASK : TAG_STOP, MPI_COMM_WORLD);
    }
    MPI_Request_free(&standing);
    return total;
}

static void work(void)
{
    long answer = 0;
    MPI_Status status = {0};
    while (status.MPI_TAG != TAG_STOP) {
        MPI_Ssend(&answer, 1, MPI_LONG, 0, FIRST_ANSWER_TAG + scramble(answer, ANSWER_TAGS),
                  MPI_COMM_WORLD);
        MPI_Recv(numbers, LONGEST, MPI_LONG, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        int length = 0;
        MPI_Get_count(&status, MPI_LONG, &length);
        answer = 0;
        for (int i = 0; i < length; i++)
            answer += numbers[i];
        usleep(scramble(answer, 5 * NAP_MICROSECONDS));
    }
}

/* Several wildcard receives are open at once, and finish in any order. */
static long trade(int round, int rank, int size)
{
    static long inbox[MAX_RANKS][LONGEST];
    MPI_Request receives[MAX_RANKS];
    MPI_Request sends[MAX_RANKS];
    int indices[MAX_RANKS];
    numbers[0] = (long)rank * round;
    for (int i = 0; i < size; i++)
        MPI_Irecv(inbox[i], LONGEST, MPI_LONG, MPI_ANY_SOURCE, TAG_TRADE + round, MPI_COMM_WORLD,
                  &receives[i]);
    for (int i = 0; i < size; i++)
        MPI_Isend(numbers, 1 + scramble(rank + (long)size * (i + round), LONGEST), MPI_LONG,
                  (rank + i) % size, TAG_TRADE + round, MPI_COMM_WORLD, &sends[i]);
    long total = 0;
    for (int left = size, count = 1; left > 0; left -= count) {
        if (round == 0)
            MPI_Waitany(size, receives, indices, MPI_STATUS_IGNORE);
        else if (round == 1)
            MPI_Waitsome(size, receives, &count, indices, MPI_STATUSES_IGNORE);
        else if (MPI_Testsome(size, receives, &count, indices, MPI_STATUSES_IGNORE) == 0 && !count)
            usleep(NAP_MICROSECONDS);
        for (int i = 0; i < count; i++)
            total += inbox[indices[i]][0];
    }
    MPI_Waitall(size, sends, MPI_STATUSES_IGNORE);
    return total;
}

int main(int argc, char **argv)
{
    int rank = 0;
    int size = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size < 2 || size > MAX_RANKS)
        MPI_Abort(MPI_COMM_WORLD, 2);
    long own = 0;
    long total = 0;
    if (rank == 0)
        own = hand_out(argc > 1 ? strtol(argv[1], nullptr, 10) : 30, size - 1);
    else
        work();
    MPI_Barrier(MPI_COMM_WORLD);
    for (int round = 0; round < TRADES; round++)
        own += trade(round, rank, size);
    MPI_Reduce(&own, &total, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("total %ld\n", total);
    MPI_Finalize();
    return 0;
}
