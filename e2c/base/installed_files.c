#include "e2c/base/installed_files.h"

#include "e2c/base/files.h"

#include <errno.h>

char *find_installed_file(const char *name, struct error *err)
{
    autofree char *program = path_resolve("/proc/self/exe", err);
    if (!program)
        return nullptr;
    autofree char *directory = path_get_parent(program);
    autofree char *adjacent_path = path_join(directory, name);
    if (path_exists(adjacent_path))
        return STEAL(adjacent_path);
    autofree char *prefix = path_get_parent(directory);
    autofree char *installed_path = xasprintf("%s/lib/e2c/%s", prefix, name);
    if (path_exists(installed_path))
        return STEAL(installed_path);
    error_set(err, "%s is neither in %s nor in %s/lib/e2c", name, directory, prefix);
    err->code = ENOENT;
    return nullptr;
}
