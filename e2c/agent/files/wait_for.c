#include "files.h"

#include "e2c/base/clock.h"
#include "e2c/base/files.h"
#include "e2c/base/regex.h"
#include "e2c/base/text.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { WINDOW = 8 << 20, OVERLAP = 1 << 20, TABLE_LIMIT = 256 << 20 };

constexpr double DEFAULT_PERIOD = 0.1;

struct wait_state {
    const struct wait_for_request *args;
    const char *host, *state;
    int port;
    char *path; /* or NULL */
    struct regex *regex;
    off_t searched; /* bytes of a long file known to have no match */
    double deadline;
    struct value *result;
};

static void wait_clear(struct wait_state *wait)
{
    free(wait->path);
    regex_destroy(wait->regex);
    value_unref(wait->result);
}

static void sleep_seconds(double seconds)
{
    seconds = fmax(0, fmin(seconds, 1e9));
    struct timespec left = {(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)};
    while (nanosleep(&left, &left) < 0 && errno == EINTR)
        ;
}

/* All addresses are IPv6; IPv4 ones are mapped. */
[[nodiscard]] static bool parse_address(const char *text, struct in6_addr *address)
{
    autofree char *mapped = xasprintf("%s%s", strchr(text, ':') ? "" : "::ffff:", text);
    return inet_pton(AF_INET6, mapped, address) == 1;
}

/* Parses lines of an address and names. If `name` is NULL, every line matches. */
static void add_addresses(struct value *addresses, const char *table, const char *name)
{
    autofree char *copy = xstrdup(table);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        line[strcspn(line, "#")] = '\0';
        char *words = nullptr;
        const char *address = strtok_r(line, " \t", &words);
        bool is_named = !name;
        for (const char *word; address && (word = strtok_r(nullptr, " \t", &words));)
            is_named = is_named || strcasecmp(word, name) == 0;
        if (address && is_named && !list_has_text(addresses, address))
            list_add(addresses, value_string(address));
    }
}

/* The agent is static and has no resolver: it reads /etc/hosts, then runs getent. */
static struct value *resolve_host(const char *host)
{
    if (parse_address(host, &(struct in6_addr){0}))
        return LIST(value_string(host));
    struct value *addresses = value_list();
    autoerror struct error ignored = {0};
    autobuffer struct buffer hosts = {0};
    (void)file_read("/etc/hosts", TABLE_LIMIT, &hosts, &ignored);
    buffer_add_text(&hosts, "\n127.0.0.1 localhost\n");
    add_addresses(addresses, buffer_get_text(&hosts), host);
    autovalue struct value *argv =
        value_strings((const char *[]){"getent", "ahosts", "--", host, nullptr});
    scoped_utility struct utility getent = {.argv = argv};
    if (value_get_count(addresses) == 0 && utility_run(&getent, &ignored) == 0)
        add_addresses(addresses, buffer_get_text(&getent.out), nullptr);
    return addresses;
}

static bool wait_until_ready(int fd, short events, double deadline)
{
    struct pollfd poll_fds = {fd, events, 0};
    int milliseconds = (int)fmax(100, fmin((deadline - clock_now()) * 1000, 1e9));
    return TEMP_FAILURE_RETRY(poll(&poll_fds, 1, milliseconds)) > 0;
}

[[nodiscard]] static int connect_to_address(const struct wait_state *wait, const char *address)
{
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)wait->port)};
    struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = ipv6.sin6_port};
    bool is_four = inet_pton(AF_INET, address, &ipv4.sin_addr) == 1;
    if (!is_four && !parse_address(address, &ipv6.sin6_addr))
        return -1;
    autoclose int fd =
        socket(is_four ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    const struct sockaddr *to = is_four ? (struct sockaddr *)&ipv4 : (struct sockaddr *)&ipv6;
    if (fd < 0 ||
        (connect(fd, to, is_four ? sizeof ipv4 : sizeof ipv6) < 0 && errno != EINPROGRESS))
        return -1;
    double deadline = clock_now() + (double)OPTIONAL_OR(wait->args->connect_timeout, 5);
    int socket_error = 0;
    if (!wait_until_ready(fd, POLLOUT, fmin(deadline, wait->deadline)) ||
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &socket_error, &(socklen_t){sizeof socket_error}) <
            0 ||
        socket_error)
        return -1;
    return steal_fd(&fd);
}

static struct value *get_group_text(const struct regex *regex, const char *text, size_t group)
{
    size_t start = 0, end = 0;
    return regex_get_group(regex, group, &start, &end) ? value_bytes(text + start, end - start)
                                                       : value_null();
}

[[nodiscard]] static int search_text(struct wait_state *wait, const char *text, size_t length,
                                     struct error *err)
{
    int found = regex_search(wait->regex, text, length, 0, err);
    for (size_t i = 1; found > 0 && i <= regex_get_group_count(wait->regex); i++)
        list_add(map_get(wait->result, "match_groups"), get_group_text(wait->regex, text, i));
    const char *rest = wait->args->search_regex;
    while (found > 0 && (rest = strstr(rest, "(?P<"))) {
        rest += strlen("(?P<");
        autofree char *name = xstrndup(rest, strcspn(rest, ">"));
        autoerror struct error escaped = {0};
        int group = regex_get_group_index(wait->regex, name, &escaped);
        if (group >= 0)
            map_set(map_get(wait->result, "match_groupdict"), name,
                    get_group_text(wait->regex, text, (size_t)group));
    }
    return found;
}

/* Each test below returns 1, 0 or -1. */

[[nodiscard]] static int is_port_ready(struct wait_state *wait, struct error *err)
{
    autovalue struct value *addresses = resolve_host(wait->host);
    autoclose int fd = -1;
    for (size_t i = 0; fd < 0 && i < value_get_count(addresses); i++)
        fd = connect_to_address(wait, value_get_text(list_get(addresses, i)));
    if (fd < 0 || !wait->regex)
        return fd >= 0;
    autobuffer struct buffer received = {0};
    int found = 0;
    while (!found && wait_until_ready(fd, POLLIN, wait->deadline)) {
        ssize_t count = read(fd, buffer_reserve(&received, OVERLAP), OVERLAP);
        if (count <= 0)
            break;
        buffer_resize(&received, received.length + (size_t)count);
        found = search_text(wait, received.data, received.length, err);
        if (clock_now() > wait->deadline)
            break;
        if (received.length > WINDOW)
            buffer_drop_front(&received, received.length - OVERLAP);
    }
    return found;
}

/* A long log is searched in windows that overlap, each starting at a line, and each only once. */
[[nodiscard]] static int is_file_ready(struct wait_state *wait, struct error *err)
{
    struct stat status;
    if (stat(wait->path, &status) < 0)
        return errno == ENOENT ? 0 : error_errno(err, "cannot examine %s", wait->path);
    if (!wait->regex)
        return 1;
    if (status.st_size < wait->searched)
        wait->searched = 0;
    autoclose int fd = open(wait->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    autofree char *text = xmalloc(WINDOW);
    while (fd >= 0 && lseek(fd, wait->searched, SEEK_SET) >= 0) {
        ssize_t count = read_all(fd, text, WINDOW);
        int found = count < 0 ? 0 : search_text(wait, text, (size_t)count, err);
        if (found || count < WINDOW)
            return found;
        const char *newline = memchr(text + WINDOW - OVERLAP, '\n', OVERLAP / 2);
        wait->searched += newline ? newline + 1 - text : WINDOW - OVERLAP;
    }
    return 0;
}

/* The kernel prints an address as 32-bit words in the machine's order, then a colon and
 * the port. */
[[nodiscard]] static long parse_endpoint(const char *text, struct in6_addr *address)
{
    size_t words = strcspn(text, ":") / 8;
    if ((words != 1 && words != 4) || text[words * 8] != ':')
        return -1;
    (void)parse_address("0.0.0.0", address);
    for (size_t i = 0; i < words; i++) {
        autofree char *word = xstrndup(text + 8 * i, 8);
        address->s6_addr32[4 - words + i] = (uint32_t)strtoul(word, nullptr, 16);
    }
    return strtol(text + words * 8 + 1, nullptr, 16);
}

static bool contains_address(const struct in6_addr *address, const struct value *addresses)
{
    LIST_EACH (text, addresses) {
        struct in6_addr listed;
        if (text_is_one_of(value_get_text(text), (const char *[]){"0.0.0.0", "::", nullptr}) ||
            (parse_address(value_get_text(text), &listed) && IN6_ARE_ADDR_EQUAL(&listed, address)))
            return true;
    }
    return false;
}

static bool is_active(const struct wait_state *wait, size_t state)
{
    static const char *const names[] = {"",          "ESTABLISHED", "SYN_SENT", "SYN_RECV",
                                        "FIN_WAIT1", "FIN_WAIT2",   "TIME_WAIT"};
    const struct value *selected = wait->args->active_connection_states;
    return state > 0 && state < ARRAY_LEN(names) &&
           (!selected || list_has_text(selected, names[state]));
}

[[nodiscard]] static int is_drained(struct wait_state *wait, struct error *err)
{
    autobuffer struct buffer table = {0};
    if (file_read("/proc/net/tcp", TABLE_LIMIT, &table, err) < 0 ||
        (path_exists("/proc/net/tcp6") &&
         file_read("/proc/net/tcp6", TABLE_LIMIT, &table, err) < 0))
        return -1;
    autovalue struct value *local_addresses = resolve_host(wait->host);
    autovalue struct value *excluded = value_list();
    LIST_EACH (host, wait->args->exclude_hosts) {
        autovalue struct value *addresses = resolve_host(value_get_text(host));
        LIST_EACH (address, addresses)
            list_add(excluded, value_ref(address));
    }
    for (char *rest = table.data, *line; (line = strsep(&rest, "\n"));) {
        char local[64], remote[64], state[8];
        struct in6_addr local_address = {0}, there = {0};
        if (sscanf(line, "%*s %63s %63s %7s", local, remote, state) == 3 &&
            parse_endpoint(local, &local_address) == wait->port &&
            parse_endpoint(remote, &there) >= 0 && is_active(wait, strtoul(state, nullptr, 16)) &&
            contains_address(&local_address, local_addresses) &&
            !contains_address(&there, excluded))
            return 0;
    }
    return 1;
}

static bool waits_for_absence(const struct wait_state *wait)
{
    return text_equal(wait->state, "absent") || text_equal(wait->state, "stopped");
}

[[nodiscard]] static int is_condition_met(struct wait_state *wait, struct error *err)
{
    if (text_equal(wait->state, "drained"))
        return is_drained(wait, err);
    int ready = wait->path ? is_file_ready(wait, err) : is_port_ready(wait, err);
    return ready >= 0 && waits_for_absence(wait) ? !ready : ready;
}

static struct value *make_timeout_result(const struct wait_state *wait, struct value *result)
{
    const char *pattern = wait->regex ? wait->args->search_regex : nullptr;
    autofree char *subject = xstrdup(wait->path) ?: xasprintf("%s:%d", wait->host, wait->port);
    if (wait->args->msg)
        return mark_result_failed(result, "%s", wait->args->msg);
    if (pattern)
        return mark_result_failed(result, "Timeout when waiting for search string %s in %s",
                                  pattern, subject);
    const char *suffix = text_equal(wait->state, "drained") ? " to drain" : "";
    if (waits_for_absence(wait))
        suffix = wait->path ? " to be absent." : " to stop.";
    return mark_result_failed(result, "Timeout when waiting for %s%s%s",
                              wait->path && !suffix[0] ? "file " : "", subject, suffix);
}

[[nodiscard]] static int read_wait(struct wait_state *wait, struct error *err)
{
    const struct wait_for_request *args = wait->args;
    const char *pattern = args->search_regex;
    wait->host = args->host ?: "127.0.0.1";
    wait->state = args->state ?: "started";
    wait->port = args->port.value;
    wait->path = args->path ? expand_path(args->path) : nullptr;
    wait->result =
        MAP({"state", value_string(wait->state)},
            {"port", args->port.is_set ? value_int(wait->port) : value_null()},
            {"search_regex", value_string(pattern) ?: value_null()}, {"match_groups", value_list()},
            {"match_groupdict", value_map()}, {"path", value_string(wait->path) ?: value_null()});
    if (pattern && !waits_for_absence(wait) &&
        !(wait->regex = regex_create(pattern, REGEX_MULTILINE, err)))
        return -1;
    return 0;
}

[[nodiscard]] static struct value *run_wait_for(const struct wait_for_request *args,
                                                struct error *err)
{
    double start = clock_now();
    double timeout = (double)OPTIONAL_OR(args->timeout, 300);
    [[gnu::cleanup(wait_clear)]] struct wait_state wait = {args, .deadline = start + timeout};
    if (read_wait(&wait, err) < 0)
        return nullptr;
    sleep_seconds((double)args->delay);
    int is_done = !wait.path && !wait.port;
    if (is_done)
        sleep_seconds(timeout);
    while (!is_done && !(is_done = is_condition_met(&wait, err)) && clock_now() < wait.deadline)
        sleep_seconds(fmin(OPTIONAL_OR(args->sleep, DEFAULT_PERIOD), wait.deadline - clock_now()));
    if (is_done < 0)
        return nullptr;
    struct value *elapsed = value_int((int64_t)(clock_now() - start));
    if (!is_done)
        return make_timeout_result(&wait, MAP({"elapsed", elapsed}));
    map_set(wait.result, "elapsed", elapsed);
    return describe_path(STEAL(wait.result), wait.path ?: "");
}

int serve_wait_for(struct request *, const struct wait_for_request *args,
                   struct module_reply *reply, struct error *err)
{
    return set_module_result(reply, run_wait_for(args, err));
}
