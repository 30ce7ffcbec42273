/* What a tracer adds to a stencil that computes, on two ranks. Whole runs differ by more than that,
 * so one run takes turns: a few steps through the MPI_ names, which a tracer sees, and a few
 * through the PMPI_ ones, which it does not. It prints the median over the pairs of turns.
 *
 *     paired SIDE     the cells along a rank's tile */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { PAIRS = 1000, STEPS_PER_TURN = 4, CALLS_PER_STEP = 3 };

static int side, rank;
static double *cells, *next; /* with a border of ghost cells */

static void step(bool is_seen)
{
    const long width = side + 2;
    MPI_Request requests[2];
    double *ghost = &cells[(rank == 0 ? side + 1 : 0) * width];
    double *edge = &cells[(rank == 0 ? side : 1) * width];
    (is_seen ? MPI_Irecv : PMPI_Irecv)(ghost, side, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD,
                                       &requests[0]);
    (is_seen ? MPI_Isend : PMPI_Isend)(edge, side, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD,
                                       &requests[1]);
    (is_seen ? MPI_Waitall : PMPI_Waitall)(2, requests, MPI_STATUSES_IGNORE);
    for (long row = 1; row <= side; row++) {
        for (long i = row * width + 1; i <= row * width + side; i++)
            next[i] = (cells[i - 1] + cells[i + 1] + cells[i - width] + cells[i + width] + 1) / 4;
    }
    double *swap = cells;
    cells = next;
    next = swap;
}

static double time_turn(bool is_seen)
{
    double start = PMPI_Wtime();
    for (int i = 0; i < STEPS_PER_TURN; i++)
        step(is_seen);
    return PMPI_Wtime() - start;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values)
{
    qsort(values, PAIRS, sizeof *values, compare);
    return values[PAIRS / 2];
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    side = argc > 1 ? (int)strtol(argv[1], nullptr, 10) : 8;
    cells = calloc((size_t)(side + 2) * (side + 2), sizeof *cells);
    next = calloc((size_t)(side + 2) * (side + 2), sizeof *next);
    double ratios[PAIRS], unseen[PAIRS];
    for (int pair = 0; pair < PAIRS; pair++) {
        bool is_seen_first = pair % 2;
        double first = time_turn(is_seen_first);
        double second = time_turn(!is_seen_first);
        unseen[pair] = is_seen_first ? second : first;
        ratios[pair] = (is_seen_first ? first : second) / unseen[pair];
    }
    if (rank == 0)
        printf("ratio %.5f, microseconds %.1f\n", median(ratios),
               1e6 * median(unseen) / (STEPS_PER_TURN * CALLS_PER_STEP));
    free(cells);
    free(next);
    MPI_Finalize();
    return 0;
}
