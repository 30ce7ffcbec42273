/* File and directory operations. Error messages include the path. */
#pragma once

#include "e2c/base/value.h"

#include <sys/types.h>

/* Appends the content of `path` to `out`. Fails with EFBIG if it exceeds `limit` bytes. */
[[nodiscard]] int file_read(const char *path, size_t limit, struct buffer *out, struct error *err);

/* Creates or truncates `path`. */
[[nodiscard]] int file_write(const char *path, const void *bytes, size_t length, struct error *err);

/* Replaces `path` atomically (temporary file, fsync, rename): a reader, also after a crash, sees
 * either the old or the new content. */
[[nodiscard]] int file_replace(const char *path, const void *bytes, size_t length,
                               struct error *err);

/* Both retry after partial transfers and EINTR, and return -1 with errno set on failure. read_all()
 * returns fewer than `length` bytes only at end of file. */
[[nodiscard]] int write_all(int fd, const void *bytes, size_t length);
[[nodiscard]] ssize_t read_all(int fd, void *bytes, size_t length);

bool path_exists(const char *path);
bool path_is_directory(const char *path);
/* Returns `name` alone if it is absolute. */
NEVER_NULL char *path_join(const char *directory, const char *name);
NEVER_NULL char *path_get_parent(const char *path);
NEVER_NULL const char *path_get_basename(const char *path); /* the part after the last slash */
NEVER_NULL char *path_expand_home(const char *path);        /* replaces a leading "~/" with $HOME */
[[nodiscard]] char *path_resolve(const char *path, struct error *err); /* as realpath() */

/* Returns the directory for cached downloads, which may not exist. */
NEVER_NULL char *path_get_cache_directory(void);

/* Returns the path of the first executable `name` in $PATH or the sbin directories, or NULL. */
char *path_find_program(const char *name);

[[nodiscard]] int directory_create(const char *path, mode_t mode,
                                   struct error *err); /* creates missing parents too */

/* Returns the sorted entry names of the directory `path`, without "." and "..". */
[[nodiscard]] struct value *directory_list(const char *path, struct error *err);

/* Removes `path` recursively, including read-only directories, without following symbolic links.
 * Succeeds if `path` does not exist. */
[[nodiscard]] int tree_remove(const char *path, struct error *err);

/* Protects a command's output path: fails with STATUS_USAGE if `path` is a non-empty regular file
 * that does not start with `signature`, the prefix of that command's output. */
[[nodiscard]] int file_check_overwrite(const char *path, const char *signature, struct error *err);
