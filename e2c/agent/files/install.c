#include "files.h"

#include "e2c/base/blocking.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

void watch_temporary_file(void *request, const char *path)
{
    request_set_scratch(request, path);
}

/* Devices, pipes and kernel settings are written to, never replaced. */
static bool is_special(const char *path)
{
    struct stat status;
    struct statfs system;
    if (lstat(path, &status) < 0 || S_ISLNK(status.st_mode) || S_ISDIR(status.st_mode))
        return false;
    return !S_ISREG(status.st_mode) ||
           (statfs(path, &system) == 0 &&
            (system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC ||
             system.f_type == CGROUP2_SUPER_MAGIC));
}

int install_begin(struct request *request, struct temporary_file *temporary, const char *path,
                  const struct install_options *options, struct error *err)
{
    *temporary = (struct temporary_file){.watch = watch_temporary_file, .context = request};
    autofree char *directory = path_get_parent(path);
    if (!is_special(path)) {
        if (temporary_file_open(temporary, AT_FDCWD, directory, err) == 0)
            return 0;
        if (err->code == ENOENT)
            return error_set(err, "Destination directory %s does not exist", directory);
        if (!options->unsafe_writes || !path_exists(path))
            return -1;
        error_clear(err);
    }
    return temporary_file_open(temporary, AT_FDCWD, "/tmp", err);
}

[[nodiscard]] static int run_validate_command(const char *command, const char *path,
                                              struct error *err)
{
    const char *slot = strstr(command, "%s");
    if (!slot)
        return error_set(err, "validate must contain %%s: %s", command);
    autovalue struct value *words = shell_split(command, err);
    if (!words)
        return -1;
    autovalue struct value *argv = value_list();
    LIST_EACH (item, words) {
        const char *word = value_get_text(item);
        slot = strstr(word, "%s");
        list_add(argv, slot ? value_printf("%.*s%s%s", (int)(slot - word), word, path, slot + 2)
                            : value_ref(item));
    }
    scoped_utility struct utility program = {.argv = argv};
    return utility_run_checked(&program, err) < 0 ? error_wrap(err, "failed to validate") : 0;
}

static int copy_owner_and_mode(int fd, const struct stat *from)
{
    /* Only root may change a file's owner; for other users, preserve what is permitted. */
    bool is_owned = fchown(fd, from->st_uid, from->st_gid) == 0;
    bool is_grouped = is_owned || fchown(fd, (uid_t)-1, from->st_gid) == 0;
    mode_t dropped_bits = (is_owned ? 0 : S_ISUID) | (is_grouped ? 0 : S_ISGID);
    return fchmod(fd, from->st_mode & MODE_BITS & ~dropped_bits);
}

/* Named as Ansible names it, with a counter for a second backup within one second. */
static int open_backup(const char *path, char **name)
{
    char stamp[32];
    struct tm now;
    strftime(stamp, sizeof stamp, "%Y-%m-%d@%H:%M:%S", localtime_r(&(time_t){time(nullptr)}, &now));
    for (int number = getpid();; number++) {
        free(*name);
        *name = xasprintf("%s.%d.%s~", path, number, stamp);
        int fd = open(*name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd >= 0 || errno != EEXIST)
            return fd;
    }
}

[[nodiscard]] static int create_backup(const char *path, struct value *result, struct error *err)
{
    struct stat status;
    autofree char *name = nullptr;
    autoclose int from = open(path, O_RDONLY | O_CLOEXEC);
    autoclose int to = from < 0 || fstat(from, &status) < 0 ? -1 : open_backup(path, &name);
    if (to < 0)
        return error_errno(err, "cannot back up %s", path);
    if (copy_file_data(to, from) < 0 || copy_owner_and_mode(to, &status) < 0 ||
        futimens(to, (struct timespec[]){status.st_atim, status.st_mtim}) < 0) {
        error_errno(err, "cannot back up %s", path);
        unlink(name);
        return -1;
    }
    map_set(result, "backup_file", value_string(name));
    return 0;
}

int install_finish(struct temporary_file *temporary, const char *path,
                   const struct install_options *options, struct value *result, struct error *err)
{
    struct attributes attributes;
    if (attributes_read(&options->attributes, &attributes, err) < 0)
        return -1;
    struct stat old;
    bool replaces = lstat(path, &old) == 0 && S_ISREG(old.st_mode);
    if ((replaces ? copy_owner_and_mode(temporary->fd, &old)
                  : fchmod(temporary->fd, mode_apply_umask(0666))) < 0)
        return error_errno(err, "cannot write %s", path);
    if (attributes_apply(&attributes, temporary->path, err) < 0)
        return -1;

    const char *command = options->validate;
    if (command && command[0]) {
        /* A program cannot be run while it is open for writing. */
        int readable = open(temporary->path, O_PATH | O_CLOEXEC);
        int closed = close(temporary->fd);
        temporary->fd = readable;
        if (closed < 0)
            return error_errno(err, "cannot write %s", path);
        if (run_validate_command(command, temporary->path, err) < 0)
            return -1;
    }
    if (options->backup && path_exists(path) && create_backup(path, result, err) < 0)
        return -1;

    autofree char *get_temporary_directory = path_get_parent(temporary->path);
    autofree char *directory = path_get_parent(path);
    bool overwrites_target =
        is_special(path) ||
        (replaces && text_equal(get_temporary_directory, "/tmp") && !text_equal(directory, "/tmp"));
    if ((overwrites_target ? temporary_file_overwrite_target : temporary_file_commit)(temporary,
                                                                                      path) < 0)
        return error_errno(err, "cannot write %s", path);
    return attributes_apply(&attributes, path, err) < 0 ? -1 : 0; /* if it was written in place */
}
