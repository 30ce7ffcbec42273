#include "e2c/record/provenance/long_path.h"

#include "e2c/base/files.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>

enum { MAX_PART_BYTES = PATH_MAX - 64 };

/* If `err` is not NULL, creates the missing ancestors. */
static struct path_alias open_in_parts(const char *path, struct error *err)
{
    struct path_alias alias = {xstrdup(path), -1};
    while (strlen(alias.path) >= MAX_PART_BYTES) {
        char *slash = memrchr(alias.path, '/', MAX_PART_BYTES);
        autofree char *part = xstrndup(alias.path, slash ? (size_t)(slash - alias.path) : 0);
        bool is_progress = alias.directory_fd < 0 || strlen(part) > NAME_MAX;
        int fd = !is_progress || (err && directory_create(part, 0777, err) < 0)
                     ? -1
                     : open(part, O_PATH | O_DIRECTORY | O_CLOEXEC);
        char *shorter = fd < 0 ? xstrdup(path) : xasprintf("/proc/self/fd/%d%s", fd, slash);
        path_alias_clear(&alias);
        alias = (struct path_alias){shorter, fd};
        if (fd < 0)
            break;
    }
    return alias;
}

struct path_alias path_alias_open(const char *path)
{
    return open_in_parts(path, nullptr);
}

void path_alias_clear(struct path_alias *alias)
{
    free(STEAL(alias->path));
    close_fd(&alias->directory_fd);
}

int create_deep_directory(const char *path, struct error *err)
{
    autoalias struct path_alias alias = open_in_parts(path, err);
    return directory_create(alias.path, 0777, err);
}
