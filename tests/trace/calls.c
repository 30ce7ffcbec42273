/* Calls that cost MPI next to nothing, for timing what a tracer adds to each. One rank sends itself
 * messages, and prints the nanoseconds for a call in its fastest batch.
 *
 *     calls ROUNDS     of three calls, in each batch */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCHES = 10, CALLS_PER_ROUND = 3, TAGS = 4 };

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    long rounds = argc > 1 ? strtol(argv[1], nullptr, 10) : 1000;
    double fastest = 0;
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = MPI_Wtime();
        for (long round = 0; round < rounds; round++) {
            long received = 0;
            MPI_Request request = MPI_REQUEST_NULL;
            MPI_Irecv(&received, 1, MPI_LONG, 0, (int)(round % TAGS), MPI_COMM_WORLD, &request);
            MPI_Send(&round, 1, MPI_LONG, 0, (int)(round % TAGS), MPI_COMM_WORLD);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        double seconds = MPI_Wtime() - start;
        fastest = batch == 0 || seconds < fastest ? seconds : fastest;
    }
    printf("nanoseconds %.1f\n", fastest * 1e9 / (double)(rounds * CALLS_PER_ROUND));
    MPI_Finalize();
    return 0;
}
