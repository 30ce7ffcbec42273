/* The actual entries of an archive, or of a directory into which one was unpacked. */
#pragma once

#include "e2c/archive/archive.h"

struct contents {
    /* Maps each path in the archive to {sha256, executable, [text]}, {link} or {folder}. `text` is
     * stored only for files that may be the manifest or archive.json. */
    struct value *entries;
    struct value *problems; /* in the format of archive_verify(), with full archive paths */
};

/* Reads the archive `file`. If `target` is not NULL, also extracts files and directories into that
 * directory, which must be empty. Creates no symbolic link, so no write can follow one. */
[[nodiscard]] int contents_read_archive(struct contents *contents, const char *file,
                                        const char *target, struct archive_limits limits,
                                        struct error *err);
[[nodiscard]] int contents_read_directory(struct contents *contents, const char *directory,
                                          struct error *err);

void contents_clear(struct contents *contents);
#define autocontents [[gnu::cleanup(contents_clear)]]

/* Returns the directory that contains the manifest, "" or a name. Fails if there is none. */
[[nodiscard]] char *contents_find_root(const struct contents *contents, struct error *err);

/* Returns a list of problems in the format of archive_verify(). */
[[nodiscard]] struct value *contents_verify(const struct contents *contents, const char *root,
                                            struct error *err);

NEVER_NULL struct value *problem_create(const char *problem, const char *path, const char *detail);
