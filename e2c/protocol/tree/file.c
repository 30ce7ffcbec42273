#include "e2c/protocol/tree_file.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

mode_t mode_apply_umask(mode_t mode)
{
    static int mask = -1;
    if (mask < 0) {
        mask = (int)umask(022);
        umask((mode_t)mask);
    }
    return mode & ~(mode_t)mask;
}

static mode_t read_class_mask(const char **cursor)
{
    static const char letters[] = "ugoa";
    static const mode_t bits[] = {04700, 02070, 01007, MODE_BITS};
    mode_t class_mask = 0;
    for (; **cursor && strchr(letters, **cursor); ++*cursor)
        class_mask |= bits[strchr(letters, **cursor) - letters];
    return class_mask;
}

static mode_t read_permissions(const char **cursor, mode_t mode)
{
    static const char letters[] = "rwxXstugo";
    const mode_t bits[] = {
        0444,
        0222,
        0111,
        S_ISDIR(mode) || (mode & 0111) ? 0111 : 0,
        06000,
        01000,
        (mode >> 6 & 7) * 0111,
        (mode >> 3 & 7) * 0111,
        (mode & 7) * 0111,
    };
    mode_t permissions = 0;
    for (; **cursor && strchr(letters, **cursor); ++*cursor)
        permissions |= bits[strchr(letters, **cursor) - letters];
    return permissions;
}

/* As in Ansible, and unlike chmod, X, u, g and o refer to the mode before any clause. */
static bool apply_symbolic_mode(const char *cursor, mode_t *mode)
{
    const mode_t original = *mode;
    do {
        mode_t class_mask = read_class_mask(&cursor);
        if (!*cursor || !strchr("+-=", *cursor))
            return false;
        while (*cursor && strchr("+-=", *cursor)) {
            char action = *cursor++;
            mode_t bits =
                read_permissions(&cursor, original) & (class_mask ?: mode_apply_umask(MODE_BITS));
            if (action == '=')
                *mode &= ~(class_mask ?: MODE_BITS);
            *mode = action == '-' ? *mode & ~bits : *mode | bits;
        }
    } while (*cursor++ == ',');
    return cursor[-1] == '\0';
}

int mode_change(const char *spec, mode_t *mode, struct error *err)
{
    const char *digits = text_starts_with(spec, "0o") ? spec + 2 : spec;
    bool is_octal = digits[0] && !digits[strspn(digits, "01234567")];
    if (is_octal && strtoul(digits, nullptr, 8) <= MODE_BITS) {
        *mode = (*mode & S_IFMT) | (mode_t)strtoul(digits, nullptr, 8);
        return 0;
    }
    if (apply_symbolic_mode(spec, mode))
        return 0;
    error_set(err, "mode must be in octal or symbolic form, not '%s'", spec);
    return error_hint(err, "write it as \"0644\" or \"u=rw,go=r\"");
}

int directory_open_beneath(int top, const char *name, bool create)
{
    const int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    autoclose int fd = fcntl(top, F_DUPFD_CLOEXEC, 0);
    autofree char *parts = xstrdup(name);
    char *rest = parts;
    for (const char *part; fd >= 0 && (part = strsep(&rest, "/"));) {
        if (text_equal(part, "..")) {
            errno = EXDEV;
            return -1;
        }
        if (!part[0] || text_equal(part, "."))
            continue;
        autoclose int parent = fd;
        fd = openat(parent, part, flags);
        if (fd < 0 && errno == ENOENT && create &&
            (mkdirat(parent, part, 0777) == 0 || errno == EEXIST))
            fd = openat(parent, part, flags);
    }
    return steal_fd(&fd);
}

static const char *get_temporary_name(const struct temporary_file *temporary)
{
    return temporary->directory == AT_FDCWD ? temporary->path : path_get_basename(temporary->path);
}

static void reset_temporary_file(struct temporary_file *temporary)
{
    close_fd(&temporary->fd);
    if (temporary->watch)
        temporary->watch(temporary->context, nullptr);
    free(STEAL(temporary->path));
}

int temporary_file_open(struct temporary_file *temporary, int directory, const char *directory_path,
                        struct error *err)
{
    autofree char *suffix = text_random_hex(12);
    temporary->path = xasprintf("%s/.e2c-%s", directory_path, suffix);
    temporary->directory = directory;
    if (temporary->watch)
        temporary->watch(temporary->context, temporary->path);
    temporary->fd = openat(directory, get_temporary_name(temporary),
                           O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (temporary->fd >= 0)
        return 0;
    error_errno(err, "cannot write in %s", directory_path);
    reset_temporary_file(temporary);
    return -1;
}

int temporary_file_overwrite_target(struct temporary_file *temporary, const char *target)
{
    autoclose int from =
        openat(temporary->directory, get_temporary_name(temporary), O_RDONLY | O_CLOEXEC);
    if (from < 0)
        return -1;
    autoclose int to =
        openat(temporary->directory, target, O_WRONLY | O_TRUNC | O_NOFOLLOW | O_CLOEXEC);
    autofree char *bytes = xmalloc(TRANSFER_STEP);
    ssize_t count = -1;
    while (to >= 0 && (count = read_all(from, bytes, TRANSFER_STEP)) > 0) {
        if (write_all(to, bytes, (size_t)count) < 0)
            return -1;
    }
    if (count < 0 || close(steal_fd(&to)) < 0)
        return -1;
    temporary_file_discard(temporary);
    return 0;
}

int temporary_file_commit(struct temporary_file *temporary, const char *target)
{
    /* NFS reports a full disk only on closing. */
    if (close(steal_fd(&temporary->fd)) < 0)
        return -1;
    if (renameat(temporary->directory, get_temporary_name(temporary), temporary->directory,
                 target) < 0)
        return errno == EBUSY || errno == EXDEV ? temporary_file_overwrite_target(temporary, target)
                                                : -1;
    reset_temporary_file(temporary);
    return 0;
}

void temporary_file_discard(struct temporary_file *temporary)
{
    if (!temporary->path)
        return;
    unlinkat(temporary->directory, get_temporary_name(temporary), 0);
    reset_temporary_file(temporary);
}
