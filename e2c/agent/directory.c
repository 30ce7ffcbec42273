#include "directory.h"

#include "e2c/base/files.h"
#include "operation.h"

#include <sys/stat.h>
#include <unistd.h>

static char *directory;

const char *agent_get_directory(void)
{
    return directory;
}

void directory_set_path(const char *path)
{
    autofree char *current_directory = getcwd(nullptr, 0);
    directory = path_join(current_directory ?: "/", path);
}

int directory_claim(bool create, struct error *err)
{
    if (create && directory_create(directory, 0700, err) < 0)
        return -1;
    struct stat status;
    if (lstat(directory, &status) < 0)
        return error_errno(err, "%s", directory);
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid())
        return error_set(err, "%s is not a directory of this user's", directory);
    if ((status.st_mode & 0077) && chmod(directory, 0700) < 0)
        return error_errno(err, "cannot make %s private", directory);
    return 0;
}

char *directory_get_socket_path(void)
{
    return path_join(directory, "socket");
}
