/* Conjugate gradients for Poisson's equation, with a strip of rows on each rank. An iteration
 * exchanges boundary rows with the neighbours and computes two global sums, so it waits for the
 * network three times.
 *
 *     solver [ITERATIONS] */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 600, COLUMNS = 1000, DEFAULT_ITERATIONS = 200 };

/* Each has a border of ghost cells. */
typedef double strip[ROWS + 2][COLUMNS + 2];
static strip solution, residual, direction, product;

static void exchange_boundaries(int above, int below)
{
    MPI_Request requests[4];
    MPI_Irecv(&direction[0][1], COLUMNS, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(&direction[ROWS + 1][1], COLUMNS, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Isend(&direction[1][1], COLUMNS, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(&direction[ROWS][1], COLUMNS, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static void apply_laplacian(void)
{
    for (int i = 1; i <= ROWS; i++) {
        for (int j = 1; j <= COLUMNS; j++)
            product[i][j] = 4 * direction[i][j] - direction[i - 1][j] - direction[i + 1][j] -
                            direction[i][j - 1] - direction[i][j + 1];
    }
}

static double compute_dot_product(strip a, strip b)
{
    double sum = 0;
    for (int i = 1; i <= ROWS; i++) {
        for (int j = 1; j <= COLUMNS; j++)
            sum += a[i][j] * b[i][j];
    }
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sum;
}

/* to = a + factor * b */
static void add_scaled(strip to, strip a, double factor, strip b)
{
    for (int i = 1; i <= ROWS; i++) {
        for (int j = 1; j <= COLUMNS; j++)
            to[i][j] = a[i][j] + factor * b[i][j];
    }
}

int main(int argc, char **argv)
{
    int rank = 0;
    int size = 0;
    MPI_Init(&argc, &argv);
    double start = MPI_Wtime();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    long iterations = argc > 1 ? strtol(argv[1], NULL, 10) : DEFAULT_ITERATIONS;
    for (int i = 1; i <= ROWS; i++) {
        for (int j = 1; j <= COLUMNS; j++)
            residual[i][j] = direction[i][j] = 1;
    }

    double error = compute_dot_product(residual, residual);
    for (long i = 0; i < iterations; i++) {
        exchange_boundaries(rank > 0 ? rank - 1 : MPI_PROC_NULL,
                            rank < size - 1 ? rank + 1 : MPI_PROC_NULL);
        apply_laplacian();
        double step = error / compute_dot_product(direction, product);
        add_scaled(solution, solution, step, direction);
        add_scaled(residual, residual, -step, product);
        double previous = error;
        error = compute_dot_product(residual, residual);
        add_scaled(direction, residual, error / previous, direction);
    }
    if (rank == 0)
        printf("squared residual %g\nE2C_RESULT solver_s=%.3f\n", error, MPI_Wtime() - start);
    MPI_Finalize();
    return 0;
}
