/* Unix sockets at paths of any length. */
#pragma once

#include "e2c/base/error.h"

/* Both return a blocking descriptor. */
[[nodiscard]] int unix_socket_listen(const char *path, struct error *err);
[[nodiscard]] int unix_socket_connect(const char *path, struct error *err);

void set_nonblocking(int fd);
