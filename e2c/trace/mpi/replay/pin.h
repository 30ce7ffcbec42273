/* Pinning forces a call to have its recorded outcome. A wildcard that matched another message, or a
 * test that succeeded earlier, would leave the rest of the trace waiting for messages that never
 * arrive. The replayer therefore issues the call unchanged and interposes its PMPI_ function, which
 * narrows the wildcard or waits for the outcome before calling the MPI library:
 *
 *     ISSUE(Recv) -> a profiling tool's MPI_Recv, if any -> PMPI_Recv here -> REAL(Recv)
 *
 * Tools and MPI itself also call those PMPI_ functions; such calls are forwarded unchanged. */
#pragma once

#include "replay.h"

typedef void any_function(void);

any_function *pin_find_real(const char *name);
any_function *pin_find_entry(const char *name, any_function *pinned);

/* The MPI library's own function. */
#define REAL(name)                                                                                 \
    ({                                                                                             \
        static any_function *real_;                                                                \
        (typeof(&PMPI_##name))(real_ ?: (real_ = pin_find_real("PMPI_" #name)));                   \
    })

/* Issues the current call, which must have a PMPI_ function here. */
#define ISSUE(name, ...)                                                                           \
    ({                                                                                             \
        static any_function *entry_;                                                               \
        if (!entry_)                                                                               \
            entry_ = pin_find_entry("MPI_" #name, (any_function *)PMPI_##name);                    \
        pin_expected = (any_function *)PMPI_##name;                                                \
        ((typeof(&PMPI_##name))entry_)(__VA_ARGS__);                                               \
    })

/* True once for each ISSUE, in the PMPI_ function of that name. */
#define IS_ISSUED(name) pin_take((any_function *)PMPI_##name)

extern thread_local any_function *pin_expected;

static inline bool pin_take(any_function *function)
{
    if (pin_expected != function)
        return false;
    pin_expected = nullptr;
    return true;
}
