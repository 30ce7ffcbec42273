#include "e2c/plan/plan.h"

static int compare_indexes(const void *left, const void *right)
{
    size_t a = *(const size_t *)left;
    size_t b = *(const size_t *)right;
    return (a > b) - (a < b);
}

void index_set_sort(struct index_set *set)
{
    if (set->count > 1)
        qsort(set->items, set->count, sizeof *set->items, compare_indexes);
}

bool index_set_has(const struct index_set *ascending, size_t index)
{
    return ascending->count > 0 &&
           bsearch(&index, ascending->items, ascending->count, sizeof index, compare_indexes);
}

void index_set_clear(struct index_set *set)
{
    free(set->items);
    *set = (struct index_set){0};
}
