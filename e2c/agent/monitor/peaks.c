#include "peaks.h"

#include <stdatomic.h>
#include <stddef.h>
#include <sys/mman.h>

static atomic_long unshared;
static atomic_long *highest = &unshared;

void peaks_share(void)
{
    void *page =
        mmap(nullptr, sizeof *highest, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page != MAP_FAILED)
        highest = page;
}

void peaks_record(long kibibytes)
{
    long seen = atomic_load(highest);
    while (seen < kibibytes && !atomic_compare_exchange_weak(highest, &seen, kibibytes))
        continue;
}

double peaks_read_and_reset(void)
{
    return 1024.0 * (double)atomic_exchange(highest, 0);
}
