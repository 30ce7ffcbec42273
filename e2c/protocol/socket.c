#include "e2c/protocol/socket.h"

#include "e2c/base/files.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

/* An address holds 107 bytes. A longer path is accessed through its directory, opened as
 * `*directory`. */
static struct sockaddr_un make_socket_address(const char *path, int *directory)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) < sizeof address.sun_path) {
        memcpy(address.sun_path, path, strlen(path) + 1);
        return address;
    }
    autofree char *parent = path_get_parent(path);
    *directory = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", *directory,
             path_get_basename(path));
    return address;
}

int unix_socket_listen(const char *path, struct error *err)
{
    autoclose int directory = -1;
    struct sockaddr_un address = make_socket_address(path, &directory);
    autoclose int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return error_errno(err, "cannot listen on %s", path);
    return steal_fd(&fd);
}

int unix_socket_connect(const char *path, struct error *err)
{
    autoclose int directory = -1;
    struct sockaddr_un address = make_socket_address(path, &directory);
    /* Non-blocking at first, since a listener that has stopped accepting would block the caller. */
    autoclose int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return error_errno(err, "cannot connect to %s", path);
    fcntl(fd, F_SETFL, 0);
    return steal_fd(&fd);
}

void set_nonblocking(int fd)
{
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}
