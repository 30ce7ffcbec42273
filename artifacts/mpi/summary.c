#include "summary.h"

#include <stdlib.h>

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

struct summary summarize_times(double *times, size_t count)
{
    qsort(times, count, sizeof *times, compare_doubles);
    return (struct summary){.fastest = times[0], .median = times[count / 2]};
}
