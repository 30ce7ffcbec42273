#include "pin.h"

#include <dlfcn.h>

thread_local any_function *pin_expected;

any_function *pin_find_real(const char *name)
{
    any_function *real = (any_function *)dlsym(RTLD_NEXT, name);
    if (!real)
        replay_abort("the MPI library has no %s", name);
    return real;
}

static void *get_library_base(void *symbol)
{
    Dl_info info = {0};
    return symbol && dladdr(symbol, &info) ? info.dli_fbase : nullptr;
}

/* The MPI library's MPI_ function is an alias of its PMPI_ one, and would bypass the pinning. */
any_function *pin_find_entry(const char *name, any_function *pinned)
{
    autofree char *pmpi_name = xasprintf("P%s", name);
    void *entry = dlsym(RTLD_DEFAULT, name);
    bool is_tool =
        entry && get_library_base(entry) != get_library_base(dlsym(RTLD_NEXT, pmpi_name));
    return is_tool ? (any_function *)entry : pinned;
}
