#include "login.h"

#include "keys.h"
#include "known_hosts.h"

#include "e2c/base/text.h"
#include "e2c/loop/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { DROP_LIMIT = 6, PUMP_ROUNDS = 16 };

/* OpenSSH's defaults, as far as libssh has them, with the ciphers that processors speed
 * up first. */
#define KEY_EXCHANGES                                                                              \
    "curve25519-sha256,curve25519-sha256@libssh.org,ecdh-sha2-nistp256,ecdh-sha2-nistp384,"        \
    "ecdh-sha2-nistp521,diffie-hellman-group-exchange-sha256,diffie-hellman-group16-sha512,"       \
    "diffie-hellman-group18-sha512,diffie-hellman-group14-sha256"
#define CIPHERS                                                                                    \
    "aes128-gcm@openssh.com,aes256-gcm@openssh.com,chacha20-poly1305@openssh.com,aes128-ctr,"      \
    "aes192-ctr,aes256-ctr"
#define MACS                                                                                       \
    "hmac-sha2-256-etm@openssh.com,hmac-sha2-512-etm@openssh.com,hmac-sha2-256,hmac-sha2-512"
#define HOST_KEYS                                                                                  \
    "ssh-ed25519,ecdsa-sha2-nistp256,ecdsa-sha2-nistp384,ecdsa-sha2-nistp521,rsa-sha2-512,"        \
    "rsa-sha2-256"

int login_set_error(struct login *login, struct error *err)
{
    const char *reason = ssh_get_error(login->session);
    autobuffer struct buffer message = {0};
    bool is_drop = !reason[0] || text_starts_with(reason, "Socket error") ||
                   text_starts_with(reason, "Writing packet");
    if (is_drop)
        buffer_add_text(&message, "the connection was closed");
    else
        text_add_printable(&message, reason, strlen(reason));
    error_set(err, "%s", buffer_get_text(&message));
    err->code = is_drop ? ECONNRESET : 0;
    if (strstr(reason, "Too many auth"))
        error_set_kind(err, ERROR_TOO_MANY_KEYS);
    return ssh_socket_add_error_context(login->line, err);
}

static bool has_ended(const struct login *login)
{
    return ssh_get_status(login->session) & (SSH_CLOSED | SSH_CLOSED_ERROR);
}

int login_process_io(struct login *login, struct error *err)
{
    int round = 0;
    for (; round < PUMP_ROUNDS; round++) {
        errno = 0;
        int result = has_ended(login) ? SSH_ERROR : ssh_event_dopoll(login->poller, 0);
        if (result == SSH_AGAIN)
            break;
        /* A signal also fails libssh's poll. Data received before EOF is delivered first. */
        if (result == SSH_ERROR && errno != EINTR)
            return round > 0 ? 1 : login_set_error(login, err);
    }
    return round > 0;
}

bool login_has_pending_output(const struct login *login)
{
    return ssh_get_status(login->session) & SSH_WRITE_PENDING;
}

int login_get_poll_events(const struct login *login)
{
    return POLLIN | (login_has_pending_output(login) ? POLLOUT : 0);
}

int login_wait(struct login *login, struct error *err)
{
    if (has_ended(login))
        return login_set_error(login, err);
    /* Until a command runs, sshd holds each small packet back until the last is acknowledged. */
    setsockopt(login->line->fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
    if (wait_for_server(login->line->fd, login_get_poll_events(login), login->timeout_s, err) < 0)
        return ssh_socket_add_error_context(login->line, err);
    return 0;
}

/* Applies `setting`, which may append to (+), remove from (-) or prepend to (^) `defaults`. */
static struct value *choose_algorithms(const char *defaults, const char *setting)
{
    if (!setting)
        return text_split(defaults, ',');
    if (setting[0] != '-') {
        autofree char *list = setting[0] == '+'   ? xasprintf("%s,%s", defaults, setting + 1)
                              : setting[0] == '^' ? xasprintf("%s,%s", setting + 1, defaults)
                                                  : xstrdup(setting);
        return text_split(list, ',');
    }
    struct value *selected = text_split(defaults, ',');
    autovalue struct value *removed = text_split(setting + 1, ',');
    for (size_t i = value_get_count(selected); i-- > 0;)
        if (patterns_match(removed, value_get_text(list_get(selected, i))))
            list_remove(selected, i);
    return selected;
}

[[nodiscard]] static int set_algorithms(ssh_session session, const struct route *route,
                                        const struct value *known_keys, struct error *err)
{
    static const struct {
        const char *keyword;
        const char *defaults;
        enum ssh_options_e option;
    } lists[] = {
        {"kexalgorithms", KEY_EXCHANGES, SSH_OPTIONS_KEY_EXCHANGE},
        {"ciphers", CIPHERS, SSH_OPTIONS_CIPHERS_C_S},
        {"ciphers", CIPHERS, SSH_OPTIONS_CIPHERS_S_C},
        {"macs", MACS, SSH_OPTIONS_HMAC_C_S},
        {"macs", MACS, SSH_OPTIONS_HMAC_S_C},
        {"hostkeyalgorithms", HOST_KEYS, SSH_OPTIONS_HOSTKEYS},
    };
    for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
        const char *setting = config_get_text(route->settings, lists[i].keyword);
        autovalue struct value *selected = choose_algorithms(lists[i].defaults, setting);
        autovalue struct value *ordered = known_hosts_prefer(known_keys, selected);
        autofree char *list = text_join(ordered, ",");
        if (ssh_options_set(session, lists[i].option, list) < 0) {
            const struct value *arguments = map_get(route->settings, lists[i].keyword);
            error_at(err, arguments ? arguments->location : (struct source_location){0},
                     "libssh has none of these algorithms: %s", list);
            err->code = EPERM;
            return -1;
        }
    }
    return 0;
}

[[nodiscard]] static int configure_session(struct login *login, const struct route *route,
                                           const struct value *known_keys, struct error *err)
{
    ssh_session session = login->session;
    ssh_set_blocking(session, 0);
    ssh_set_counters(session, &login->traffic, nullptr);
    /* e2c opens the socket and reads the files, so libssh gets neither a host name nor files. */
    ssh_options_set(session, SSH_OPTIONS_PROCESS_CONFIG, &(bool){false});
    ssh_options_set(session, SSH_OPTIONS_HOST, "server");
    ssh_options_set(session, SSH_OPTIONS_SSH_DIR, "/");
    ssh_options_set(session, SSH_OPTIONS_KNOWNHOSTS, "/dev/null");
    ssh_options_set(session, SSH_OPTIONS_GLOBAL_KNOWNHOSTS, "/dev/null");
    ssh_options_set(session, SSH_OPTIONS_USER, route->user);
    if (config_equals(route->settings, "compression", "yes"))
        ssh_options_set(session, SSH_OPTIONS_COMPRESSION, "zlib@openssh.com,none");
    return set_algorithms(session, route, known_keys, err);
}

[[nodiscard]] static int perform_handshake(struct login *login, struct error *err)
{
    /* libssh may close its descriptor at any time, and the event loop needs a stable one. */
    int fd = fcntl(login->line->fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return error_errno(err, "cannot copy a socket");
    ssh_options_set(login->session, SSH_OPTIONS_FD, &fd);
    int result = ssh_connect(login->session);
    /* libssh has now made the socket blocking. */
    fcntl(login->line->fd, F_SETFL, O_NONBLOCK);
    while (result == SSH_AGAIN) {
        if (login_wait(login, err) < 0)
            return -1;
        result = ssh_connect(login->session);
    }
    if (result != SSH_OK)
        return login_set_error(login, err);
    login->poller = ssh_event_new();
    if (!login->poller || ssh_event_add_session(login->poller, login->session) != SSH_OK)
        return error_set(err, "libssh cannot poll the connection");
    return 0;
}

[[nodiscard]] static int check_host_key(struct login *login, const struct route *route,
                                        const struct value *known_keys, struct error *err)
{
    ssh_key key = nullptr;
    if (ssh_get_server_publickey(login->session, &key) != SSH_OK)
        return login_set_error(login, err);
    int result = known_hosts_check(route, known_keys, key, err);
    ssh_key_free(key);
    if (result < 0)
        err->code = EPERM;
    return result;
}

[[nodiscard]] static struct login *try_login(const struct route *route, struct value *refused_keys,
                                             struct error *err)
{
    scoped(login) struct login *login = xcalloc(1, sizeof *login);
    login->timeout_s = route->timeout_s;
    if (!(login->line = ssh_socket_open(route, err)))
        return nullptr;
    if (!(login->session = ssh_new())) {
        error_set(err, "libssh cannot make a session");
        return nullptr;
    }
    autovalue struct value *known_keys = known_hosts_find(route);
    if (configure_session(login, route, known_keys, err) < 0 || perform_handshake(login, err) < 0 ||
        check_host_key(login, route, known_keys, err) < 0 ||
        keys_log_in(login, route, refused_keys, err) < 0)
        return nullptr;
    return STEAL(login);
}

/* MaxStartups drops connections at random, so a random delay spreads out the retries. */
[[nodiscard]] static int back_off(int drops, struct error *err)
{
    return loop_sleep(0.1 * (1 << drops) * (0.5 + arc4random_uniform(1000) / 1000.0), err);
}

struct login *login_open(const struct route *route, struct error *err)
{
    autovalue struct value *refused_keys = value_list();
    for (int drops = 0;;) {
        size_t rejected_count = value_get_count(refused_keys);
        struct login *login = try_login(route, refused_keys, err);
        if (login)
            return login;
        /* MaxAuthTries may close the connection before all keys were offered. */
        bool has_keys_left = err->code == EAGAIN && value_get_count(refused_keys) > rejected_count;
        bool was_dropped = err->code == ECONNRESET && !err->hint && drops < DROP_LIMIT - 1;
        if (!has_keys_left && (!was_dropped || back_off(drops++, err) < 0))
            break;
        error_clear(err);
    }
    if (err->code == ECONNRESET && !err->hint)
        error_hint(err, "see the server's log; it may be overloaded, or block this address");
    error_wrap(err, "%s", route->label);
    return nullptr;
}

void login_close(struct login *login)
{
    if (!login)
        return;
    if (login->poller) {
        ssh_event_remove_session(login->poller, login->session);
        ssh_event_free(login->poller);
    }
    ssh_free(login->session);
    ssh_socket_close(login->line);
    free(login);
}
