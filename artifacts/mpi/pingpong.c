/* Rank 0 times round trips to each other rank, and prints a CSV row for it, which ends with that
 * rank's value of the variable LABEL. */
#include "summary.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { ROUNDS = 9, TEXT_SIZE = 256, POLL_PERIOD_MICROSECONDS = 100 };

struct identity {
    char node[TEXT_SIZE];
    char label[TEXT_SIZE];
};

/* Polls with sleeps: MPI_Recv busy-waits, which starves the other ranks when nodes share a
 * machine. */
static void receive_polling(void *data, int size, int from)
{
    int arrived = 0;
    while (MPI_Iprobe(from, 0, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE) == 0 && !arrived)
        usleep(POLL_PERIOD_MICROSECONDS);
    MPI_Recv(data, size, MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void measure_round_trips(int peer)
{
    double milliseconds[ROUNDS];
    struct identity other = {0};
    for (int i = 0; i < ROUNDS; i++) {
        double start = MPI_Wtime();
        MPI_Send(&i, sizeof i, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
        receive_polling(&other, sizeof other, peer);
        milliseconds[i] = (MPI_Wtime() - start) * 1000;
    }
    struct summary trips = summarize_times(milliseconds, ROUNDS);
    printf("%d,%s,%.3f,%.3f,%s\n", peer, other.node, trips.fastest, trips.median, other.label);
}

static void echo_messages(void)
{
    struct identity self = {0};
    const char *label = getenv("LABEL");
    gethostname(self.node, sizeof self.node - 1);
    snprintf(self.label, sizeof self.label, "%s", label ? label : "");
    for (int i = 0; i < ROUNDS; i++) {
        int round = 0;
        receive_polling(&round, sizeof round, 0);
        MPI_Send(&self, sizeof self, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    }
}

int main(int argc, char **argv)
{
    int rank = 0;
    int size = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == 0) {
        puts("rank,node,fastest_ms,median_ms,label");
        for (int peer = 1; peer < size; peer++)
            measure_round_trips(peer);
        for (int peer = 1; peer < size; peer++)
            MPI_Send(NULL, 0, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
    } else {
        echo_messages();
        /* MPI_Finalize may also busy-wait, so wait here until all ranks are measured. */
        receive_polling(NULL, 0, 0);
    }
#ifdef MPICH
    /* MPICH 4.0 over UCX's TCP hangs if one rank finalizes while another is still receiving. */
    fflush(stdout);
    sleep(1);
#endif
    MPI_Finalize();
    return 0;
}
