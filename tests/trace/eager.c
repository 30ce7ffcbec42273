/* A correct program whose path depends on how much MPI buffers. If its send is buffered, a test of
 * it succeeds before the receive is posted; a replay that waited for that on an MPI that buffers
 * less would hang. Two ranks. */
#include <mpi.h>
#include <stdio.h>

enum { BYTES = 20000, ROUNDS = 5, TESTS = 100 };

int main(int argc, char **argv)
{
    static char message[BYTES];
    int rank = 0;
    int early = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request request = MPI_REQUEST_NULL;
        int is_done = 0;
        if (rank == 0)
            MPI_Isend(message, BYTES, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
        for (int i = 0; rank == 0 && i < TESTS && !is_done; i++)
            MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
        early += is_done;
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 1)
            MPI_Recv(message, BYTES, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (rank == 0)
        printf("%d sends finished early\n", early);
    MPI_Finalize();
    return 0;
}
