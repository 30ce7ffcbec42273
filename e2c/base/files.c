#include "e2c/base/files.h"

#include "e2c/base/collections.h"
#include "e2c/base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int write_all(int fd, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, (const char *)bytes + done, length - done));
        if (count < 0)
            return -1;
        done += (size_t)count;
    }
    return 0;
}

ssize_t read_all(int fd, void *bytes, size_t length)
{
    size_t done = 0;
    while (done < length) {
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, (char *)bytes + done, length - done));
        if (count < 0)
            return -1;
        if (count == 0)
            break;
        done += (size_t)count;
    }
    return (ssize_t)done;
}

int file_read(const char *path, size_t limit, struct buffer *out, struct error *err)
{
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "cannot read %s", path);
    for (size_t total = 0, chunk_size = 4096;; chunk_size = total < (1 << 20) ? total : 1 << 20) {
        ssize_t count = read_all(fd, buffer_reserve(out, chunk_size), chunk_size);
        if (count < 0)
            return error_errno(err, "cannot read %s", path);
        buffer_resize(out, out->length + (size_t)count);
        total += (size_t)count;
        if (total > limit) {
            error_set(err, "%s is larger than the limit of %zu bytes", path, limit);
            err->code = EFBIG;
            return -1;
        }
        if ((size_t)count < chunk_size)
            return 0;
    }
}

int file_write(const char *path, const void *bytes, size_t length, struct error *err)
{
    autoclose int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0 || write_all(fd, bytes, length) < 0 || close(steal_fd(&fd)) < 0)
        return error_errno(err, "cannot write %s", path);
    return 0;
}

int file_replace(const char *path, const void *bytes, size_t length, struct error *err)
{
    autofree char *suffix = text_random_hex(8);
    autofree char *temporary = xasprintf("%s.%s.tmp", path, suffix);
    autoclose int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0 || write_all(fd, bytes, length) < 0 || fsync(fd) < 0 ||
        rename(temporary, path) < 0) {
        error_errno(err, "cannot write %s", path);
        unlink(temporary);
        return -1;
    }
    return 0;
}

bool path_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool path_is_directory(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

char *path_join(const char *directory, const char *name)
{
    if (name[0] == '/' || directory[0] == '\0')
        return xasprintf("%s", name);
    return xasprintf("%s%s%s", directory, text_ends_with(directory, "/") ? "" : "/", name);
}

char *path_get_parent(const char *path)
{
    size_t length = (size_t)(path_get_basename(path) - path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    return length > 0 ? xstrndup(path, length) : xstrndup(".", 1);
}

const char *path_get_basename(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *path_expand_home(const char *path)
{
    const char *home = getenv("HOME");
    if (home && path[0] == '~' && (path[1] == '/' || path[1] == '\0'))
        return xasprintf("%s%s", home, path + 1);
    return xasprintf("%s", path);
}

char *path_get_cache_directory(void)
{
    const char *configured = getenv("E2C_CACHE_DIR");
    const char *cache_home = getenv("XDG_CACHE_HOME");
    if (configured && configured[0])
        return xasprintf("%s", configured);
    return cache_home && cache_home[0] == '/' ? path_join(cache_home, "e2c")
                                              : path_expand_home("~/.cache/e2c");
}

char *path_resolve(const char *path, struct error *err)
{
    char *resolved = realpath(path, nullptr);
    if (!resolved)
        error_errno(err, "%s", path);
    return resolved;
}

char *path_find_program(const char *name)
{
    const char *path = getenv("PATH");
    autofree char *all = xasprintf("%s:/usr/local/sbin:/usr/sbin:/sbin", path ?: "/usr/bin:/bin");
    autovalue struct value *directories = text_split(all, ':');
    LIST_EACH (directory, directories) {
        autofree char *candidate = path_join(value_get_text(directory), name);
        if (access(candidate, X_OK) == 0 && !path_is_directory(candidate))
            return STEAL(candidate);
    }
    return nullptr;
}

int directory_create(const char *path, mode_t mode, struct error *err)
{
    int result = mkdir(path, mode);
    if (result < 0 && errno == ENOENT && strchr(path, '/')) {
        autofree char *parent = path_get_parent(path);
        if (directory_create(parent, mode, err) < 0)
            return -1;
        result = mkdir(path, mode);
    }
    int saved_errno = errno;
    if (result == 0 || path_is_directory(path))
        return 0;
    errno = saved_errno;
    return error_errno(err, "cannot create the directory %s", path);
}

/* Leaves `fd` open, positioned at the end of the directory. */
static struct value *list_names(int fd)
{
    DIR *directory = fd < 0 ? nullptr : fdopendir(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    if (!directory)
        return nullptr;
    autovalue struct value *names = value_list();
    const struct dirent *entry = nullptr;
    while (errno = 0, entry = readdir(directory)) {
        if (!text_equal(entry->d_name, ".") && !text_equal(entry->d_name, ".."))
            list_add(names, value_string(entry->d_name));
    }
    int saved_errno = errno;
    closedir(directory);
    errno = saved_errno;
    return saved_errno ? nullptr : STEAL(names);
}

struct value *directory_list(const char *path, struct error *err)
{
    autoclose int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct value *names = list_names(fd);
    if (!names)
        error_errno(err, "cannot list %s", path);
    list_sort_texts(names);
    return names;
}

[[nodiscard]] static int remove_at(int parent, const char *name, const char *path,
                                   struct error *err)
{
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0 : error_errno(err, "cannot remove %s", path);
    bool is_directory = S_ISDIR(status.st_mode);
    if (unlinkat(parent, name, is_directory ? AT_REMOVEDIR : 0) == 0 || errno == ENOENT)
        return 0;
    if (!is_directory)
        return error_errno(err, "cannot remove %s", path);

    /* The owner may always change the mode; anyone else may still have group permissions. */
    if ((status.st_mode & S_IRWXU) != S_IRWXU &&
        fchmodat(parent, name, status.st_mode | S_IRWXU, AT_SYMLINK_NOFOLLOW) < 0 && errno == EROFS)
        return error_errno(err, "cannot remove %s", path);
    autoclose int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    autovalue struct value *names = list_names(fd);
    if (!names)
        return errno == ENOENT ? 0 : error_errno(err, "cannot remove %s", path);
    LIST_EACH (child, names) {
        autofree char *child_path = path_join(path, value_get_text(child));
        if (remove_at(fd, value_get_text(child), child_path, err) < 0)
            return -1;
    }
    if (unlinkat(parent, name, AT_REMOVEDIR) < 0 && errno != ENOENT)
        return error_errno(err, "cannot remove %s", path);
    return 0;
}

int tree_remove(const char *path, struct error *err)
{
    /* A final slash would make the kernel follow a link. */
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    autofree char *trimmed_path = xstrndup(path, length);
    return remove_at(AT_FDCWD, trimmed_path, trimmed_path, err);
}

int file_check_overwrite(const char *path, const char *signature, struct error *err)
{
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
        return 0;
    size_t length = strlen(signature);
    autofree char *start = xcalloc(length, 1);
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && read_all(fd, start, length) >= 0 && memcmp(start, signature, length) == 0)
        return 0;
    error_set(err, "will not overwrite %s, which this command did not write", path);
    error_hint(err, "choose another name, or remove that file first");
    return error_status(err, STATUS_USAGE);
}
