#include "version_check.h"

#include "directory.h"
#include "e2c/base/files.h"
#include "e2c/protocol/socket.h"
#include "e2c/protocol/stream.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

constexpr struct timeval READ_TIMEOUT = {.tv_sec = 20};

/* Returns the process that sent the next bytes on `fd`, or 0. SO_PEERCRED would name the process
 * that called listen(), which is not the daemon. */
static pid_t peek_sender(int fd)
{
    struct ucred sender = {0};
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof sender)];
    } control = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    if (recvmsg(fd, &message, MSG_PEEK) > 0 && control.header.cmsg_type == SCM_CREDENTIALS)
        memcpy(&sender, CMSG_DATA(&control.header), sizeof sender);
    return sender.pid;
}

/* Returns WIRE_VERSION unless a HELLO of another version arrives on `fd`. */
static int64_t read_version(int fd)
{
    [[gnu::cleanup(queue_clear)]] struct queue inbox = {0};
    autoerror struct error ignored = {0};
    struct frame frame;
    bool is_past_preamble = false;
    int taken = 0;
    while (taken == 0 && queue_read(&inbox, fd) > 0) {
        is_past_preamble = is_past_preamble || queue_skip_to_preamble(&inbox);
        taken = is_past_preamble ? queue_take_frame(&inbox, &frame, &ignored) : 0;
    }
    automessage struct hello hello = {0};
    return taken > 0 && hello_decode(&hello, &frame, &ignored) == 0 ? hello.version : WIRE_VERSION;
}

int daemon_end_if_incompatible(struct error *err)
{
    autoerror struct error absence = {0};
    autofree char *path = directory_get_socket_path();
    autoclose int fd =
        directory_claim(false, &absence) < 0 ? -1 : unix_socket_connect(path, &absence);
    if (fd < 0)
        return 0;
    /* As a reconnection to an unknown session, it creates no session. */
    autobuffer struct buffer hello = {0};
    stream_add_hello(&(struct stream){0},
                     (struct hello){.session = "version-check", .is_reconnection = true}, &hello);
    if (setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &READ_TIMEOUT, sizeof READ_TIMEOUT) < 0 ||
        send(fd, hello.data, hello.length, MSG_NOSIGNAL) < 0)
        return error_errno(err, "cannot ask the running agent for its version");
    pid_t daemon = peek_sender(fd);
    if (daemon <= 0 || read_version(fd) == WIRE_VERSION)
        return 0;
    /* The connection ends when the daemon exits. */
    if (kill(daemon, SIGTERM) < 0 || read(fd, &(char){0}, 1) < 0)
        return error_errno(err, "cannot end process %d, the agent of another e2c version", daemon);
    return 0;
}
