#include "shaping_daemon.h"

#include "e2c/base/clock.h"
#include "e2c/base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_NAME "shaping.socket"
#define ALIVE_NAME "shaping.alive" /* locked for as long as the daemon lives */

enum { TIMEOUT_S = 20, CLAIM_TRIES = 50 };

/* Both ends are the same program, so structs are sent as raw bytes. CONTROL_START_RELAY is followed
 * by its links, CONTROL_SET_LINKS by its indexed links, and the reply to CONTROL_REPORT by their
 * states. */
struct control_message {
    enum {
        CONTROL_CLAIM,
        CONTROL_START_RELAY,
        CONTROL_SET_LINKS,
        CONTROL_REPORT,
        CONTROL_RESET
    } kind;
    struct relay_setup setup;
    size_t link_count;
};

struct control_reply {
    char failure[256];
    int code;
    struct relay_health health;
};

int device_claim(int ifindex, struct error *err)
{
    /* An abstract name belongs to the network namespace, as the device does. */
    struct sockaddr_un name = {AF_UNIX};
    int length = snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "e2c-shaping-%d", ifindex);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    autoclose int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    /* A daemon that was just killed takes a moment to release the name. */
    for (int attempt = 0; fd < 0 || bind(fd, (struct sockaddr *)&name, size) < 0; attempt++) {
        if (errno != EADDRINUSE || attempt == CLAIM_TRIES)
            return error_errno(err, "cannot claim the device");
        usleep(10000);
    }
    return steal_fd(&fd);
}

static void set_timeout(int fd)
{
    static const struct timeval timeout = {TIMEOUT_S};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
}

static bool receive_exactly(int fd, void *bytes, size_t length)
{
    return read_all(fd, bytes, length) == (ssize_t)length;
}

[[nodiscard]] static void *receive_links(int fd, size_t count, size_t record_size,
                                         struct error *err)
{
    autofree void *records = xcalloc(count + 1, record_size);
    if (receive_exactly(fd, records, count * record_size))
        return STEAL(records);
    error_set(err, "short read on the control socket: expected %zu link records", count);
    return nullptr;
}

[[nodiscard]] static struct relay *start_relay(int fd, const struct control_message *message,
                                               struct error *err)
{
    autolinks struct links links = {
        receive_links(fd, message->link_count, sizeof(struct link), err), message->link_count};
    return links.items ? relay_create(&message->setup, &links, err) : nullptr;
}

[[nodiscard]] static int set_links(int fd, size_t count, struct relay *relay, struct error *err)
{
    autofree struct indexed_link *links = receive_links(fd, count, sizeof *links, err);
    if (!links)
        return -1;
    if (!relay)
        return error_set(err, "the shaping process has no relay");
    for (size_t i = 0; i < count; i++)
        relay_set_link(relay, links[i].index, &links[i].link);
    return 0;
}

static void handle_message(int fd, struct relay **relay)
{
    autoerror struct error err = {0};
    autobuffer struct buffer bytes = {0};
    struct control_reply reply = {0};
    struct control_message message;
    set_timeout(fd);
    if (!receive_exactly(fd, &message, sizeof message))
        return;

    if (message.kind == CONTROL_CLAIM)
        (void)device_claim(message.setup.device.index, &err); /* held until the process ends */
    else if (message.kind == CONTROL_START_RELAY)
        *relay = start_relay(fd, &message, &err);
    else if (message.kind == CONTROL_SET_LINKS)
        (void)set_links(fd, message.link_count, *relay, &err);
    else if (*relay && message.kind == CONTROL_RESET)
        relay_reset_statistics(*relay);
    else if (*relay)
        reply.health = relay_get_health(*relay);
    snprintf(reply.failure, sizeof reply.failure, "%s", err.message ? err.message : "");
    reply.code = err.code;

    buffer_add(&bytes, &reply, sizeof reply);
    for (size_t i = 0; message.kind == CONTROL_REPORT && *relay && i < message.link_count; i++) {
        struct link_state state = relay_get_link_state(*relay, i);
        buffer_add(&bytes, &state, sizeof state);
    }
    (void)write_all(fd, bytes.data, bytes.length);
}

static void close_inherited(void)
{
    if (close_range(STDERR_FILENO + 1, ~0U, 0) == 0)
        return;
    for (int fd = STDERR_FILENO + 1; fd < FD_SETSIZE; fd++)
        close(fd);
}

[[noreturn]] static void run_daemon(const char *directory)
{
    struct sockaddr_un name = {AF_UNIX, SOCKET_NAME};
    struct relay *relay = nullptr;
    close_inherited();
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_NAME, "e2c-shaping");

    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int alive_fd = chdir(directory) < 0 ? -1 : open(ALIVE_NAME, O_CREAT | O_RDWR | O_CLOEXEC, 0600);
    if (alive_fd < 0 || flock(alive_fd, LOCK_EX) < 0 ||
        (unlink(SOCKET_NAME) < 0 && errno != ENOENT) ||
        bind(listener, (struct sockaddr *)&name, sizeof name) < 0 || listen(listener, 16) < 0)
        _exit(1);
    for (;;) {
        if (relay)
            relay_run_until_readable(relay, listener);
        autoclose int fd = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
        if (fd >= 0)
            handle_message(fd, &relay);
    }
}

[[nodiscard]] static int connect_to_shaping_daemon(const char *directory)
{
    /* The directory's own path may be too long for a socket address. */
    autoclose int directory_fd = open(directory, O_PATH | O_CLOEXEC);
    autoclose int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un name = {AF_UNIX};
    snprintf(name.sun_path, sizeof name.sun_path, "/proc/self/fd/%d/" SOCKET_NAME, directory_fd);
    set_timeout(fd);
    return connect(fd, (struct sockaddr *)&name, sizeof name) < 0 ? -1 : steal_fd(&fd);
}

[[nodiscard]] static int send_message(int fd, const struct control_message *message,
                                      struct iovec payload, struct control_reply *reply,
                                      struct error *err)
{
    struct iovec parts[] = {{(void *)message, sizeof *message}, payload};
    struct msghdr header = {.msg_iov = parts, .msg_iovlen = ARRAY_LEN(parts)};
    double start = clock_now();
    /* A daemon that is exiting still accepts the connection, and then drops it. */
    if (fd < 0 ||
        sendmsg(fd, &header, MSG_NOSIGNAL) != (ssize_t)(sizeof *message + payload.iov_len) ||
        !receive_exactly(fd, reply, sizeof *reply))
        return error_set(err, "the shaping process %s",
                         clock_now() - start < TIMEOUT_S / 2.0 ? "has died" : "does not answer");
    if (!reply->failure[0])
        return 0;
    error_set(err, "%s", reply->failure);
    err->code = reply->code;
    return -1;
}

int shaping_daemon_start(const char *directory, const struct shaping_request *request, int ifindex,
                         struct error *err)
{
    shaping_daemon_stop(directory); /* one that a cancelled request left */
    int pid = request->fork_service(request->fork_context, err);
    if (pid < 0)
        return -1;
    if (pid == 0)
        run_daemon(directory);

    double deadline = clock_now() + TIMEOUT_S;
    autoclose int fd = -1;
    while ((fd = connect_to_shaping_daemon(directory)) < 0 && kill(pid, 0) == 0 &&
           clock_now() < deadline)
        usleep(500);
    struct control_reply reply;
    return send_message(fd, &(struct control_message){CONTROL_CLAIM, .setup.device.index = ifindex},
                        (struct iovec){0}, &reply, err);
}

int shaping_daemon_start_relay(const char *directory, const struct relay_setup *setup,
                               const struct links *links, struct error *err)
{
    autoclose int fd = connect_to_shaping_daemon(directory);
    struct control_reply reply;
    return send_message(fd, &(struct control_message){CONTROL_START_RELAY, *setup, links->count},
                        (struct iovec){links->items, links->count * sizeof *links->items}, &reply,
                        err);
}

int shaping_daemon_set_links(const char *directory, const struct indexed_link *links,
                             size_t link_count, struct error *err)
{
    autoclose int fd = connect_to_shaping_daemon(directory);
    struct control_reply reply;
    return send_message(fd, &(struct control_message){CONTROL_SET_LINKS, .link_count = link_count},
                        (struct iovec){(void *)links, link_count * sizeof *links}, &reply, err);
}

int shaping_daemon_report(const char *directory, size_t link_count, struct link_state *states,
                          struct relay_health *health, struct error *err)
{
    autoclose int fd = connect_to_shaping_daemon(directory);
    struct control_reply reply;
    if (send_message(fd, &(struct control_message){CONTROL_REPORT, .link_count = link_count},
                     (struct iovec){0}, &reply, err) < 0)
        return -1;
    if (!receive_exactly(fd, states, link_count * sizeof *states))
        return error_set(err, "the shaping process has no relay running");
    *health = reply.health;
    return 0;
}

int shaping_daemon_reset_statistics(const char *directory, struct error *err)
{
    autoclose int fd = connect_to_shaping_daemon(directory);
    struct control_reply reply;
    return send_message(fd, &(struct control_message){CONTROL_RESET}, (struct iovec){0}, &reply,
                        err);
}

void shaping_daemon_stop(const char *directory)
{
    autoclose int fd = connect_to_shaping_daemon(directory);
    struct ucred daemon_credentials;
    if (fd >= 0 &&
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &daemon_credentials,
                   &(socklen_t){sizeof daemon_credentials}) == 0 &&
        daemon_credentials.pid > 0 && kill(daemon_credentials.pid, SIGKILL) == 0)
        shaping_daemon_wait_for_end(directory);
}

void shaping_daemon_wait_for_end(const char *directory)
{
    autofree char *path = path_join(directory, ALIVE_NAME);
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        TEMP_FAILURE_RETRY(flock(fd, LOCK_SH));
}
