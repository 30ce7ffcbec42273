/* Diffusion on a Cartesian grid of ranks that wraps round in one direction. Faces travel by
 * MPI_Sendrecv in even steps, and by persistent requests in odd ones.
 *
 *     stencil3d STEPS */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { AXES = 3, FACES = 2 * AXES, FACE_CELLS = 16 };

static double sent[FACES][FACE_CELLS];
static double received[FACES][FACE_CELLS];

static double relax(double value)
{
    for (int face = 0; face < FACES; face++) {
        for (int cell = 0; cell < FACE_CELLS; cell++)
            value += (received[face][cell] - value) / (FACES * FACE_CELLS);
    }
    for (int face = 0; face < FACES; face++) {
        for (int cell = 0; cell < FACE_CELLS; cell++)
            sent[face][cell] = value + cell;
    }
    return value;
}

static void report_by_plane(MPI_Comm grid, double value)
{
    MPI_Comm plane = MPI_COMM_NULL;
    double highest = 0;
    double lowest = 0;
    int rank = 0;
    MPI_Cart_sub(grid, (int[AXES]){0, 1, 1}, &plane);
    MPI_Allreduce(&value, &highest, 1, MPI_DOUBLE, MPI_MAX, plane);
    MPI_Reduce(&highest, &lowest, 1, MPI_DOUBLE, MPI_MIN, 0, grid);
    MPI_Comm_rank(grid, &rank);
    if (rank == 0)
        printf("the coolest plane peaks at %.17g\n", lowest);
    MPI_Comm_free(&plane);
}

int main(int argc, char **argv)
{
    int rank = 0;
    int size = 0;
    int shape[AXES] = {0};
    MPI_Comm grid = MPI_COMM_NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Dims_create(size, AXES, shape);
    MPI_Cart_create(MPI_COMM_WORLD, AXES, shape, (int[AXES]){1, 0, 0}, 0, &grid);
    MPI_Comm_rank(grid, &rank);

    int from[FACES];
    int to[FACES];
    MPI_Request requests[2 * FACES];
    for (int face = 0; face < FACES; face++) {
        MPI_Cart_shift(grid, face / 2, face % 2 ? 1 : -1, &from[face], &to[face]);
        MPI_Recv_init(received[face], FACE_CELLS, MPI_DOUBLE, from[face], face, grid,
                      &requests[face]);
        MPI_Send_init(sent[face], FACE_CELLS, MPI_DOUBLE, to[face], face, grid,
                      &requests[FACES + face]);
    }

    long steps = argc > 1 ? strtol(argv[1], nullptr, 10) : 10;
    double value = rank;
    for (long step = 0; step < steps; step++) {
        value = relax(value);
        if (step % 2) {
            MPI_Startall(2 * FACES, requests);
            MPI_Waitall(2 * FACES, requests, MPI_STATUSES_IGNORE);
            continue;
        }
        for (int face = 0; face < FACES; face++)
            MPI_Sendrecv(sent[face], FACE_CELLS, MPI_DOUBLE, to[face], face, received[face],
                         FACE_CELLS, MPI_DOUBLE, from[face], face, grid, MPI_STATUS_IGNORE);
    }
    report_by_plane(grid, value);
    for (int i = 0; i < 2 * FACES; i++)
        MPI_Request_free(&requests[i]);
    MPI_Comm_free(&grid);
    MPI_Finalize();
    return 0;
}
