/* Access to paths longer than PATH_MAX, which a fetched tree may contain. */
#pragma once

#include "e2c/base/error.h"

/* An equivalent path that is short enough for system calls. Valid until path_alias_clear(). */
struct path_alias {
    char *path;
    int directory_fd;
};

/* If an ancestor of `path` cannot be opened, the alias is `path` itself, and using it fails. */
struct path_alias path_alias_open(const char *path);
void path_alias_clear(struct path_alias *alias);
#define autoalias [[gnu::cleanup(path_alias_clear)]]

/* Like directory_create(), for a path of any length. */
[[nodiscard]] int create_deep_directory(const char *path, struct error *err);
