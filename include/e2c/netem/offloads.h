#pragma once

#include "e2c/base/value.h"

/* Returns a map of whether tso, gso, gro, lro, scatter_gather, tx_checksum and rx_checksum are
 * enabled on device `name`, as far as it reports them. */
NEVER_NULL struct value *device_get_all_offloads(const char *name);
