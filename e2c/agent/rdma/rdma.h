/* RDMA through libibverbs, whose providers are all linked in. */
#pragma once

#include "../operation.h"

#include <infiniband/verbs.h>

/* devices.c */

[[nodiscard]] struct ibv_context *rdma_device_open(const char *name, struct error *err);

/* Returns a list with a map for each device, as docs/rdma.md describes under "Facts". */
NEVER_NULL struct value *rdma_describe_devices(void);

/* addresses.c */

/* Adds `gids` and `addresses` to the description of a port. */
void rdma_describe_addresses(struct ibv_context *context, uint8_t port,
                             const struct ibv_port_attr *attributes, struct value *description);

/* region.c */

/* Newly allocated memory, registered with a device. Initialize with {0}. */
struct region {
    struct ibv_context *context;
    struct ibv_pd *domain;
    struct ibv_mr *keys;
    unsigned char *bytes;
    size_t length;
};

[[nodiscard]] int region_open(struct region *region, const char *device, size_t length,
                              struct error *err);
void region_clear(struct region *region);
#define autoregion [[gnu::cleanup(region_clear)]]
