#include "rdma.h"

#include <sys/mman.h>

int region_open(struct region *region, const char *device, size_t length, struct error *err)
{
    region->context = rdma_device_open(device, err);
    if (!region->context)
        return -1;
    region->domain = ibv_alloc_pd(region->context);
    if (!region->domain)
        return error_errno(err, "cannot make a protection domain on %s", device);
    void *bytes = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        return error_errno(err, "cannot allocate %zu bytes", length);
    region->bytes = bytes;
    region->length = length;
    region->keys =
        ibv_reg_mr(region->domain, bytes, length, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    return region->keys ? 0 : error_errno(err, "cannot register %zu bytes on %s", length, device);
}

void region_clear(struct region *region)
{
    if (region->keys)
        ibv_dereg_mr(region->keys);
    if (region->bytes)
        munmap(region->bytes, region->length);
    if (region->domain)
        ibv_dealloc_pd(region->domain);
    if (region->context)
        ibv_close_device(region->context);
    *region = (struct region){0};
}
