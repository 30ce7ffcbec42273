#include "key_agent.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"
#include "e2c/protocol/socket.h"

#include <arpa/inet.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdckdint.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

enum {
    AUTH_CALL_FINISHED = 0, /* not part of the agent protocol: see run_auth_thread() */
    AGENT_FAILURE = 5,
    REQUEST_IDENTITIES = 11,
    IDENTITIES_ANSWER = 12,
    MESSAGE_LIMIT = 256 << 10,
    LISTING_TIMEOUT_S = 5,
    SIGNING_TIMEOUT_S = 60, /* the user may have to touch a token */
    QUIET_WAIT_S = 2,
    SKIP_UNRESPONSIVE_S = 30,
};

/* Requests are serialized, since ssh-agent's backlog is short and it may prompt for each signature.
 * An unresponsive agent is skipped for a while, or every node would wait for its timeout. */
static bool is_request_active;
static struct condition request_finished;
static const char *unresponsive_socket; /* interned */
static double unresponsive_since;

char *key_agent_get_socket_path(const struct route *route)
{
    static const char *const defaults[] = {"SSH_AUTH_SOCK", nullptr};
    autovalue struct value *paths = config_get_paths(route->settings, "identityagent", defaults);
    const char *path = value_get_text(list_get(paths, 0));
    if (path && (path[0] == '$' || text_equal(path, defaults[0])))
        path = getenv(path + (path[0] == '$'));
    return path && path[0] ? xstrdup(path) : nullptr;
}

static void add_number(struct buffer *out, size_t number)
{
    buffer_add(out, &(uint32_t){htonl((uint32_t)number)}, sizeof(uint32_t));
}

[[nodiscard]] static bool send_message(int fd, const void *bytes, size_t length)
{
    autobuffer struct buffer framed = {0};
    add_number(&framed, length);
    buffer_add(&framed, bytes, length);
    return send(fd, framed.data, framed.length, MSG_NOSIGNAL) == (ssize_t)framed.length;
}

[[nodiscard]] static int receive_bytes(int fd, void *bytes, size_t length, double seconds,
                                       struct error *err)
{
    for (size_t offset = 0; offset < length;) {
        ssize_t count = recv(fd, (char *)bytes + offset, length - offset, MSG_DONTWAIT);
        if (count > 0)
            offset += (size_t)count;
        else if (count == 0 || errno != EAGAIN)
            return error_set(err, "it closed the connection");
        else if (wait_for_server(fd, POLLIN, seconds, err) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static int receive_message(int fd, struct buffer *message, double seconds,
                                         struct error *err)
{
    uint32_t length = 0;
    if (receive_bytes(fd, &length, sizeof length, seconds, err) < 0)
        return -1;
    length = ntohl(length);
    if (length == 0 || length > MESSAGE_LIMIT)
        return error_set(err, "it sent a malformed message");
    if (receive_bytes(fd, buffer_reserve(message, length), length, seconds, err) < 0)
        return -1;
    buffer_resize(message, length);
    return 0;
}

[[nodiscard]] static int exchange_messages(const char *path, const struct buffer *request,
                                           struct buffer *reply, struct error *err)
{
    autoclose int fd = unix_socket_connect(path, err);
    if (fd < 0)
        return -1;
    if (!send_message(fd, request->data, request->length))
        return error_set(err, "it closed the connection");
    if (buffer_get_text(request)[0] == REQUEST_IDENTITIES)
        return receive_message(fd, reply, LISTING_TIMEOUT_S, err);
    autoerror struct error timeout_error = {0};
    if (wait_for_server(fd, POLLIN, QUIET_WAIT_S, &timeout_error) < 0 &&
        timeout_error.code == ETIMEDOUT)
        event_note("waiting for ssh-agent to sign; it may want a confirmation or a touch");
    return receive_message(fd, reply, SIGNING_TIMEOUT_S, err);
}

/* Fails with ETIMEDOUT if ssh-agent does not respond. */
[[nodiscard]] static int send_request(const char *path, const struct buffer *request,
                                      struct buffer *reply, struct error *err)
{
    while (is_request_active) {
        if (condition_wait(&request_finished, NO_DEADLINE, err) < 0)
            return -1;
    }
    if (text_equal(path, unresponsive_socket) &&
        clock_now() < unresponsive_since + SKIP_UNRESPONSIVE_S) {
        error_set(err, "no answer");
        err->code = ETIMEDOUT;
        return -1;
    }
    is_request_active = true;
    int result = exchange_messages(path, request, reply, err);
    is_request_active = false;
    condition_wake(&request_finished);
    if (result < 0 && err->code == ETIMEDOUT) {
        event_warning("ssh-agent at %s: %s", path, err->message);
        unresponsive_socket = text_intern(path);
        unresponsive_since = clock_now();
    }
    return result;
}

static struct value *read_string(const struct buffer *message, size_t *offset)
{
    uint32_t length = 0;
    if (*offset + sizeof length > message->length)
        return nullptr;
    memcpy(&length, message->data + *offset, sizeof length);
    size_t start = *offset + sizeof length;
    if (ckd_add(offset, start, ntohl(length)) || *offset > message->length)
        return nullptr;
    return value_bytes(message->data + start, *offset - start);
}

struct value *key_agent_list(const char *socket_path)
{
    struct value *keys = value_list();
    autobuffer struct buffer request = {0};
    autobuffer struct buffer reply = {0};
    autoerror struct error ignored = {0};
    buffer_add_char(&request, REQUEST_IDENTITIES);
    if (send_request(socket_path, &request, &reply, &ignored) < 0 ||
        reply.data[0] != IDENTITIES_ANSWER)
        return keys;
    size_t offset = 1 + sizeof(uint32_t);
    for (struct value *key; (key = read_string(&reply, &offset));) {
        list_add(keys, key);
        value_unref(read_string(&reply, &offset)); /* its comment */
    }
    return keys;
}

/* libssh blocks while it talks to ssh-agent. Each authentication call therefore runs on a thread,
 * while the fiber emulates an agent that has a single key. */
struct key_offer {
    ssh_session session;
    const char *socket_path;
    const struct value *key;
    int libssh_fd;
    int emulator_fd;
    int auth_result;
};

[[nodiscard]] static int answer_request(const struct key_offer *offer, const struct buffer *request,
                                        struct buffer *reply, struct error *err)
{
    if (buffer_get_text(request)[0] == REQUEST_IDENTITIES) {
        buffer_add_char(reply, IDENTITIES_ANSWER);
        add_number(reply, 1);
        add_number(reply, offer->key->string.length);
        buffer_add(reply, offer->key->string.text, offer->key->string.length);
        add_number(reply, 0);
        return 0;
    }
    autoerror struct error cause = {0};
    if (send_request(offer->socket_path, request, reply, &cause) == 0)
        return 0;
    if (cause.status == STATUS_INTERRUPTED)
        return error_copy(err, &cause);
    if (cause.code != ETIMEDOUT) {
        buffer_add_char(reply, AGENT_FAILURE);
        return 0;
    }
    error_set(err, "ssh-agent did not sign");
    err->code = EPERM;
    return error_hint(err, "restart it, or name a key file with IdentityFile");
}

[[nodiscard]] static int emulate_agent(const struct key_offer *offer, struct error *err)
{
    for (;;) {
        autobuffer struct buffer request = {0};
        autobuffer struct buffer reply = {0};
        if (receive_message(offer->emulator_fd, &request, SIGNING_TIMEOUT_S, err) < 0)
            return -1;
        if (buffer_get_text(&request)[0] == AUTH_CALL_FINISHED)
            return 0;
        if (answer_request(offer, &request, &reply, err) < 0)
            return -1;
        if (!send_message(offer->emulator_fd, reply.data, reply.length))
            return error_errno(err, "cannot pass on ssh-agent's answer");
    }
}

static void *run_auth_thread(void *argument)
{
    struct key_offer *offer = argument;
#ifdef __SANITIZE_ADDRESS__
    /* libssh 0.10 leaks a small buffer each time that a session lists the agent's keys again. */
    __lsan_disable();
#endif
    offer->auth_result = ssh_userauth_agent(offer->session, nullptr);
#ifdef __SANITIZE_ADDRESS__
    __lsan_enable();
#endif
    (void)send_message(offer->libssh_fd, &(char){AUTH_CALL_FINISHED}, 1);
    return nullptr;
}

[[nodiscard]] static int continue_offer(struct key_offer *offer, struct error *err)
{
    /* A signal would fail libssh's poll, so the thread blocks all signals. */
    sigset_t all_signals, before;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &before);
    pthread_t thread;
    int code = pthread_create(&thread, nullptr, run_auth_thread, offer);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if ((errno = code) != 0)
        return error_errno(err, "cannot start a thread");
    int result = emulate_agent(offer, err);
    if (result < 0)
        shutdown(offer->emulator_fd, SHUT_RDWR);
    pthread_join(thread, nullptr);
    return result;
}

int key_agent_offer(struct login *login, const char *socket_path, const struct value *key,
                    struct error *err)
{
    int pipe_fds[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pipe_fds) < 0)
        return error_errno(err, "cannot make a socket");
    autoclose int libssh_fd = pipe_fds[0];
    autoclose int emulator_fd = pipe_fds[1];
    struct key_offer offer = {login->session, socket_path, key, libssh_fd, emulator_fd};
    ssh_set_agent_socket(login->session, libssh_fd);
    int result = continue_offer(&offer, err);
    while (result == 0 && offer.auth_result == SSH_AUTH_AGAIN)
        result = login_wait(login, err) < 0 ? -1 : continue_offer(&offer, err);
    ssh_set_agent_socket(login->session, SSH_INVALID_SOCKET);
    if (result == 0 && offer.auth_result == SSH_AUTH_ERROR)
        login_set_error(login, err);
    return result < 0 ? SSH_AUTH_ERROR : offer.auth_result;
}
