/* A provider whose nodes are the fake cluster's. The unit tests are linked with
 * --wrap=provider_find, and it stands in for a testbed that has no provider. */
#pragma once

#include "e2c/provider/provider.h"

#define FAKE_TESTBED_NAME "iotlab"

/* Tests may set `is_reserved`. By default its leases last until destroyed, like those of `hosts`.
 */
extern struct provider fake_provider;

extern struct fake_testbed {
    const char *socket_directory;
    bool fails_acquire; /* after it has saved the lease and created the nodes */
    bool fails_release;
    /* Optional: called at the moment when a real testbed would be changed. */
    void (*on_acquire)(const struct lease *lease);
    void (*on_release)(const struct lease *lease);

    int acquire_count;
    int release_count;
} fake_testbed;
