/* The deployment's private directory on the node, which agent_get_directory() returns. */
#pragma once

#include "e2c/base/error.h"

/* Sets the directory's `path`, without accessing it. */
void directory_set_path(const char *path);

/* Fails unless the directory is private to this user; with ENOENT if it is missing and `create` is
 * false. */
[[nodiscard]] int directory_claim(bool create, struct error *err);

NEVER_NULL char *directory_get_socket_path(void);
