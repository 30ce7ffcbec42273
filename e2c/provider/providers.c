#include "providers.h"

#include "e2c/base/text.h"
#include "supervisor.h"

const struct provider *const providers[] = {
#define PROVIDER(name) &name##_provider,
#define UNSUPPORTED(name)
#include "e2c/scenario/testbeds.def"
    nullptr};

const struct provider *provider_find(const char *name)
{
    for (const struct provider *const *item = providers; *item; item++) {
        if (text_equal((*item)->name, name))
            return *item;
    }
    return nullptr;
}

int provider_helper_main(int argc, char **argv)
{
    const struct provider *provider =
        argc > 1 && text_starts_with(argv[1], "__") ? provider_find(argv[1] + 2) : nullptr;
    if (provider && provider->supervisor_ops)
        supervisor_main(provider->supervisor_ops, argv + 2);
    return STATUS_USAGE;
}
