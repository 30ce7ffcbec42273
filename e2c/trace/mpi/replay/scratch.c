/* The directory for a replay's files. Every rank creates and removes it, since ranks do not know
 * which others share their file system. */
#include "replay.h"

#include "e2c/base/files.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct scratch_file {
    struct scratch_file *next;
    char *path;
};

static char *directory;
static struct scratch_file *volatile files; /* a list that a signal handler may traverse */

static void remove_and_exit(int signal)
{
    for (const struct scratch_file *file = files; file; file = file->next)
        unlink(file->path);
    rmdir(directory);
    raise(signal);
}

int scratch_create(const char *parent, const char *name, struct error *err)
{
    autofree char *path = path_join(parent, name);
    struct stat status;
    if ((mkdir(path, 0700) < 0 && errno != EEXIST) || lstat(path, &status) < 0) {
        error_errno(err, "cannot make a scratch directory in %s", parent);
        error_hint(err, "--scratch names another, which must exist on every node");
        return error_status(err, STATUS_USAGE);
    }
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid())
        return error_set(err, "%s is not a directory owned by this user", path);
    directory = STEAL(path);
    const struct sigaction action = {.sa_handler = remove_and_exit, .sa_flags = SA_RESETHAND};
    sigaction(SIGINT, &action, nullptr);
    sigaction(SIGTERM, &action, nullptr);
    return 0;
}

const char *scratch_get_path(int owner, int number)
{
    autofree char *path = xasprintf("%s/%d-%d", directory, owner, number);
    for (const struct scratch_file *file = files; file; file = file->next) {
        if (strcmp(file->path, path) == 0)
            return file->path;
    }
    struct scratch_file *file = xmalloc(sizeof *file);
    *file = (struct scratch_file){files, STEAL(path)};
    files = file;
    return file->path;
}

bool scratch_is_shared(void)
{
    autoerror struct error ignored = {0};
    const char *mark = scratch_get_path(-1, 0);
    if (replay.rank == 0)
        (void)file_write(mark, "", 0, &ignored);
    PMPI_Barrier(MPI_COMM_WORLD);
    int sees_it = path_exists(mark);
    PMPI_Allreduce(MPI_IN_PLACE, &sees_it, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    return sees_it;
}

void scratch_remove(void)
{
    autoerror struct error ignored = {0};
    if (directory && tree_remove(directory, &ignored) < 0)
        (void)tree_remove(directory, &ignored);
}
