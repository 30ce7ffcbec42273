#include "trace_replay.h"

#include "arguments.h"

#include "e2c/base/installed_files.h"
#include "e2c/trace/launch.h"

#include <unistd.h>

/* Under the other MPI's launcher, each process would run alone as rank 0. */
[[nodiscard]] static const char *choose_mpi(const char *requested, struct error *err)
{
    if (!requested && getenv("OMPI_COMM_WORLD_RANK"))
        return "openmpi";
    if (!requested && getenv("PMI_RANK"))
        return "mpich";
    if (!requested && getenv("PMIX_RANK"))
        return "openmpi";
    autovalue struct value *default_launcher = LIST(value_string("mpirun"));
    return trace_choose_mpi(requested, default_launcher, err);
}

/* The replayer validates the values and the file, since its ranks can coordinate to report an error
 * once. */
int trace_replay(const struct invocation *invocation, struct error *err)
{
    const char *file = value_get_text(list_get(invocation->operands, 1));
    const char *mpi = choose_mpi(map_get_text(invocation->flags, "mpi"), err);
    if (!mpi)
        return -1;
    autofree char *name = xasprintf("e2c-replay-%s", mpi);
    autofree char *path = find_installed_file(name, err);
    if (!path) {
        error_hint(err, "install that MPI's development files, and build e2c again");
        return error_status(err, STATUS_USAGE);
    }
    if (value_get_count(invocation->trailing) > 0)
        return usage_error(err, "trace replay takes no command: mpirun -n N e2c trace replay FILE");
    const char *compute = map_get_text(invocation->flags, "compute") ?: "recorded";
    const char *scratch = map_get_text(invocation->flags, "scratch") ?: "";
    execl(path, path, "--compute", compute, "--scratch", scratch, "--", file, nullptr);
    return error_errno(err, "cannot run %s", path);
}
