/* Heat on a square grid of ranks, with non-blocking halos and a residual every tenth step.
 *
 *     stencil2d STEPS [SIDE]     SIDE is the cells along a rank's tile
 *
 * The result goes to standard output, and the seconds that the steps took to standard error. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { NORTH, SOUTH, WEST, EAST, SIDES };
enum { STEPS_PER_RESIDUAL = 10 };

struct tile {
    int side;
    int neighbours[SIDES];
    double *cells, *next; /* with a border of ghost cells */
    MPI_Datatype column;
};

static double *at(const struct tile *tile, double *cells, int row, int column)
{
    return &cells[(long)row * (tile->side + 2) + column];
}

static void find_neighbours(struct tile *tile, int rank, int size)
{
    int shape[2] = {0, 0};
    MPI_Dims_create(size, 2, shape);
    int row = rank / shape[1];
    int column = rank % shape[1];
    tile->neighbours[NORTH] = row > 0 ? rank - shape[1] : MPI_PROC_NULL;
    tile->neighbours[SOUTH] = row < shape[0] - 1 ? rank + shape[1] : MPI_PROC_NULL;
    tile->neighbours[WEST] = column > 0 ? rank - 1 : MPI_PROC_NULL;
    tile->neighbours[EAST] = column < shape[1] - 1 ? rank + 1 : MPI_PROC_NULL;
}

static void exchange(const struct tile *tile)
{
    const int n = tile->side;
    const int ghost[SIDES][2] = {{0, 1}, {n + 1, 1}, {1, 0}, {1, n + 1}};
    const int edge[SIDES][2] = {{1, 1}, {n, 1}, {1, 1}, {1, n}};
    MPI_Request requests[2 * SIDES];
    int used = 0;
    for (int side = 0; side < SIDES; side++) {
        int peer = tile->neighbours[side];
        if (peer == MPI_PROC_NULL)
            continue;
        int count = side < WEST ? n : 1;
        MPI_Datatype type = side < WEST ? MPI_DOUBLE : tile->column;
        MPI_Irecv(at(tile, tile->cells, ghost[side][0], ghost[side][1]), count, type, peer,
                  side ^ 1, MPI_COMM_WORLD, &requests[used++]);
        MPI_Isend(at(tile, tile->cells, edge[side][0], edge[side][1]), count, type, peer, side,
                  MPI_COMM_WORLD, &requests[used++]);
    }
    MPI_Waitall(used, requests, MPI_STATUSES_IGNORE);
}

static double relax(struct tile *tile)
{
    double residual = 0;
    const int width = tile->side + 2;
    for (int row = 1; row <= tile->side; row++) {
        const double *old = at(tile, tile->cells, row, 1);
        double *new = at(tile, tile->next, row, 1);
        for (int i = 0; i < tile->side; i++) {
            new[i] = (old[i - 1] + old[i + 1] + old[i - width] + old[i + width] + 1) / 4;
            residual += (new[i] - old[i]) * (new[i] - old[i]);
        }
    }
    double *swap = tile->cells;
    tile->cells = tile->next;
    tile->next = swap;
    return residual;
}

int main(int argc, char **argv)
{
    int rank = 0;
    int size = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    long steps = argc > 1 ? strtol(argv[1], nullptr, 10) : 20;
    struct tile tile = {.side = argc > 2 ? (int)strtol(argv[2], nullptr, 10) : 8};
    size_t cells = (size_t)(tile.side + 2) * (tile.side + 2);
    double *memory = calloc(2 * cells, sizeof *memory);
    tile.cells = memory;
    tile.next = memory + cells;
    find_neighbours(&tile, rank, size);
    MPI_Type_vector(tile.side, 1, tile.side + 2, MPI_DOUBLE, &tile.column);
    MPI_Type_commit(&tile.column);

    double start = MPI_Wtime();
    double residual = 0;
    for (long step = 1; step <= steps; step++) {
        exchange(&tile);
        double own = relax(&tile);
        if (step % STEPS_PER_RESIDUAL == 0)
            MPI_Allreduce(&own, &residual, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    }
    if (rank == 0) {
        printf("residual %.17g\n", residual);
        fprintf(stderr, "seconds %.6f\n", MPI_Wtime() - start);
    }
    MPI_Type_free(&tile.column);
    free(memory);
    MPI_Finalize();
    return 0;
}
