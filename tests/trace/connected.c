/* Two ranks meet on a communicator that comes from a port, which no trace can make again. */
#include <mpi.h>

int main(int argc, char **argv)
{
    int rank = 0;
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm joined = MPI_COMM_NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0)
        MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, MPI_COMM_WORLD);
    (rank == 0 ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, MPI_COMM_SELF,
                                                     &joined);
    MPI_Barrier(joined);
    MPI_Comm_disconnect(&joined);
    MPI_Finalize();
    return 0;
}
