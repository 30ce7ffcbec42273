/* The C wrappers also record Fortran calls (see linking.h), but would attribute them all to the
 * bindings. These entry points only record the program's call site. */
#include "linking.h"
#include "recorder.h"

struct binding {
    const char *name;
    any_function *real;
};

[[gnu::noinline]] static void forward_call(ANY_PARAMETERS, struct binding *binding,
                                           const void *caller)
{
    any_function *real = __atomic_load_n(&binding->real, __ATOMIC_ACQUIRE);
    if (!real) {
        real = linking_require(binding->name);
        linking_redirect_fortran(); /* the bindings may have been loaded just now */
        __atomic_store_n(&binding->real, real, __ATOMIC_RELEASE);
    }
    const void *outer = fortran_caller;
    fortran_caller = caller;
    real(ANY_ARGUMENTS);
    fortran_caller = outer;
}

/* clang-format off */
#define ENTRY_POINT(symbol) \
    void symbol(ANY_PARAMETERS); \
    void symbol(ANY_PARAMETERS) \
    { \
        static struct binding binding = {#symbol}; \
        forward_call(ANY_ARGUMENTS, &binding, CALLER); \
    }

/* For mpif.h and `use mpi`, for mpi_f08, and for mpi_f08 where it passes array descriptors. */
#define ENTRY_POINTS(ID, Name, name, ...) \
    ENTRY_POINT(mpi_##name##_) ENTRY_POINT(mpi_##name##_f08_) ENTRY_POINT(mpi_##name##_f08ts_)

TRACE_CALLS(ENTRY_POINTS)
ENTRY_POINTS(INIT, Init_thread, init_thread)
