/* Writes one file of a transfer, on a node or on the controller. */
#pragma once

#include "e2c/base/value.h"

#include <sys/stat.h>

enum {
    TRANSFER_STEP = 256 << 10, /* a file up to this size is sent inside a request or reply */
    MD5_SIZE_LIMIT = 64 << 20, /* above it, a result omits the slow md5sum */
    MODE_BITS = 07777,
};

/* Applies `spec`, octal or symbolic ("u=rwX,go-w"), to `*mode`. The file type bits of `*mode` are
 * preserved. */
[[nodiscard]] int mode_change(const char *spec, mode_t *mode, struct error *err);

/* Returns `mode` without the bits of this process's umask. */
mode_t mode_apply_umask(mode_t mode);

/* Opens the directory `name` below the open directory `top`, following no symlink and no "..". With
 * `create`, creates the missing directories. Sets errno and returns -1 on failure. */
[[nodiscard]] int directory_open_beneath(int top, const char *name, bool create);

/* A file that gets its final name only once it is complete. Initialize with {0}; `watch` is
 * optional. */
struct temporary_file {
    /* Called with the temporary path, and with NULL once it is gone, so that a signal handler can
     * remove it. */
    void (*watch)(void *context, const char *path);
    void *context;

    char *path; /* NULL unless open */
    int fd;
    int directory;
};

/* `directory` is an open descriptor, or AT_FDCWD to use `directory_path` alone. It must outlive
 * `temporary`. */
[[nodiscard]] int temporary_file_open(struct temporary_file *temporary, int directory,
                                      const char *directory_path, struct error *err);

/* Renames `temporary` to `target`, relative to its directory descriptor. A target that is a mount
 * point cannot be replaced, and is overwritten in place. Sets errno and returns -1 on failure. */
[[nodiscard]] int temporary_file_commit(struct temporary_file *temporary, const char *target);
[[nodiscard]] int temporary_file_overwrite_target(struct temporary_file *temporary,
                                                  const char *target);

void temporary_file_discard(struct temporary_file *temporary);
#define scoped_temporary_file [[gnu::cleanup(temporary_file_discard)]]
