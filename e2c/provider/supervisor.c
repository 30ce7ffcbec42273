#include "supervisor.h"

#include "e2c/base/clock.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/protocol/socket.h"
#include "layout.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Agents exit at the walltime by themselves; after this grace period the supervisor kills the
 * rest. */
constexpr int WALLTIME_GRACE_S = 5;

/* A younger unlocked directory may belong to a supervisor that is about to lock it. */
constexpr int ABANDONED_AFTER_S = 60;

char *supervisor_get_socket_path(const char *directory, size_t index)
{
    return xasprintf("%s/node%zu.socket", directory, index);
}

char *supervisor_get_retention_path(const char *directory)
{
    return path_join(directory, "retained");
}

bool directory_is_locked(const char *directory)
{
    autoclose int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;
}

/* Takes ownership of `fields`. Uses one write, so that lines of several processes do not
 * interleave. */
static void write_report(int fd, struct value *fields)
{
    autobuffer struct buffer line = {0};
    value_print_json(&line, fields, (struct json_style){0});
    buffer_add_char(&line, '\n');
    (void)write_all(fd, line.data, line.length);
    value_unref(fields);
}

void supervisor_report_note(int fd, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    autofree char *text = xvasprintf(format, args);
    va_end(args);
    write_report(fd, MAP({"note", value_string(text)}));
}

void supervisor_report_error(int fd, const struct error *err)
{
    write_report(fd, MAP({"error", value_string(err->message)}, {"hint", value_string(err->hint)}));
}

void supervisor_reset_signals(void)
{
    sigset_t empty_set;
    sigemptyset(&empty_set);
    sigprocmask(SIG_SETMASK, &empty_set, nullptr);
    signal(SIGPIPE, SIG_DFL);
}

static int catch_signals(void)
{
    static const int signal_numbers[] = {SIGCHLD, SIGTERM, SIGINT, SIGHUP};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < ARRAY_LEN(signal_numbers); i++)
        sigaddset(&set, signal_numbers[i]);
    sigprocmask(SIG_BLOCK, &set, nullptr);
    signal(SIGPIPE, SIG_IGN);
    return signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
}

static void read_settings(struct supervisor *supervisor, char **words)
{
    supervisor->settings = value_map();
    supervisor->input_directories = value_list();
    for (; *words; words++) {
        const char *equals = strchr(*words, '=');
        if (!equals)
            continue;
        autofree char *key = xstrndup(*words, (size_t)(equals - *words));
        map_set(supervisor->settings, key, value_string(equals + 1));
        if (text_equal(key, "scenario") || text_equal(key, "artifacts"))
            list_add(supervisor->input_directories, value_string(equals + 1));
    }
    const struct value *settings = supervisor->settings;
    supervisor->directory = map_get_text(settings, "folder");
    supervisor->has_ipv6 = !map_get(settings, "no_ipv6");
    supervisor->controller = map_get(settings, "watch") ? SUPERVISOR_CONTROLLER_FD : -1;
    const char *walltime = map_get_text(settings, "walltime");
    if (walltime)
        supervisor->deadline = clock_now() + strtod(walltime, nullptr) + WALLTIME_GRACE_S;

    autovalue struct value *indexes = text_split(map_get_text(settings, "nodes") ?: "", ',');
    LIST_EACH (index, indexes) {
        if (index->string.length > 0)
            *APPEND(supervisor->indexes, supervisor->count) =
                strtoul(value_get_text(index), nullptr, 10);
    }
    supervisor->nodes = xcalloc(supervisor->count + 1, sizeof *supervisor->nodes);
}

[[nodiscard]] static int make_directory(struct supervisor *supervisor, struct error *err)
{
    const char *directory = supervisor->directory;
    if (mkdir(directory, 0700) < 0) {
        error_errno(err, "cannot create the directory %s", directory);
        return error_hint(err, "E2C_NODES_DIR sets where nodes keep their files");
    }
    supervisor->lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (supervisor->lock < 0 || flock(supervisor->lock, LOCK_EX) < 0) {
        error_errno(err, "cannot lock %s", directory);
        rmdir(directory);
        return error_hint(err, "set E2C_NODES_DIR to a directory on a local disk");
    }
    supervisor->private_directories = layout_list_private_directories(directory);
    autofree char *control = path_join(directory, "control");
    supervisor->control = unix_socket_listen(control, err);
    return supervisor->control < 0 ? -1 : 0;
}

/* Returns true if a termination signal was received. */
static bool handle_signals(struct supervisor *supervisor)
{
    bool must_end = false;
    struct signalfd_siginfo received;
    while (read(supervisor->signals, &received, sizeof received) > 0)
        must_end |= received.ssi_signo != SIGCHLD;
    for (pid_t exited_pid = 0; (exited_pid = waitpid(-1, nullptr, WNOHANG)) > 0;) {
        for (size_t i = 0; i < supervisor->count; i++) {
            if (supervisor->nodes[i] == exited_pid)
                supervisor->nodes[i] = 0;
        }
        if (exited_pid == supervisor->helper_pid) {
            supervisor->helper_pid = 0;
            must_end = true;
        }
    }
    return must_end;
}

int supervisor_wait(struct supervisor *supervisor, int fd)
{
    /* A connection to the control socket is a shutdown request. It is never accepted, so it is
     * reset when this process exits, which tells the peer that cleanup is complete. */
    struct pollfd poll_fds[] = {{.fd = supervisor->control, .events = POLLIN},
                                {.fd = supervisor->controller, .events = POLLIN},
                                {.fd = fd, .events = POLLIN},
                                {.fd = supervisor->signals, .events = POLLIN}};
    double left = fmin(supervisor->deadline - clock_now(), 3600);
    poll(poll_fds, ARRAY_LEN(poll_fds), (int)ceil(fmax(left, 0) * 1000));
    if (poll_fds[1].revents) {
        autofree char *marker = supervisor_get_retention_path(supervisor->directory);
        if (!path_exists(marker))
            return -1;
        close_fd(&supervisor->controller);
    }
    if (handle_signals(supervisor) || poll_fds[0].revents || clock_now() >= supervisor->deadline)
        return -1;
    return poll_fds[2].revents != 0;
}

static bool has_nodes(const struct supervisor *supervisor)
{
    for (size_t i = 0; i < supervisor->count; i++) {
        if (supervisor->nodes[i] > 0)
            return true;
    }
    return false;
}

static void kill_nodes(const struct supervisor *supervisor)
{
    for (size_t i = 0; i < supervisor->count; i++) {
        if (supervisor->nodes[i] > 0)
            kill(supervisor->nodes[i], SIGKILL);
    }
    if (supervisor->helper_pid > 0)
        kill(supervisor->helper_pid, SIGKILL);
    while (wait(nullptr) > 0 || errno == EINTR)
        continue;
}

[[nodiscard]] static int remove_directory(const struct supervisor_ops *ops, const char *directory,
                                          struct error *err)
{
    if (ops->remove_outside)
        ops->remove_outside(directory);
    return tree_remove(directory, err);
}

/* Removes sibling directories left by this user's killed supervisors or by a power failure. */
static void remove_abandoned(const struct supervisor *supervisor, const struct supervisor_ops *ops)
{
    autoerror struct error ignored = {0};
    autofree char *base = path_get_parent(supervisor->directory);
    autofree char *prefix = xasprintf("e2c-%s-nodes-", ops->name);
    autovalue struct value *entries = directory_list(base, &ignored);
    LIST_EACH (entry, entries) {
        if (!text_starts_with(value_get_text(entry), prefix))
            continue;
        autofree char *directory = path_join(base, value_get_text(entry));
        autofree char *control = path_join(directory, "control");
        struct stat status, socket_status;
        if (lstat(directory, &status) == 0 && S_ISDIR(status.st_mode) &&
            status.st_uid == geteuid() &&
            clock_wall() - (double)status.st_mtime > ABANDONED_AFTER_S &&
            lstat(control, &socket_status) == 0 && S_ISSOCK(socket_status.st_mode) &&
            !directory_is_locked(directory))
            (void)remove_directory(ops, directory, &ignored);
    }
}

/* Sends the last report, and closes the descriptors inherited from the controller. */
static int report_ready(void)
{
    write_report(STDOUT_FILENO, MAP({"ready", value_bool(true)}));
    autoclose int null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    dup2(null_fd, STDOUT_FILENO);
    dup2(null_fd, STDERR_FILENO);
    return 0;
}

[[nodiscard]] static int run_supervisor(struct supervisor *supervisor,
                                        const struct supervisor_ops *ops, struct error *err)
{
    if (ops->enter && ops->enter(err) < 0)
        return -1;
    if (map_get(supervisor->settings, "remove"))
        return remove_directory(ops, supervisor->directory, err) < 0 ? -1 : report_ready();
    if (make_directory(supervisor, err) < 0 || ops->start(supervisor, err) < 0)
        return -1;
    report_ready();
    remove_abandoned(supervisor, ops);
    while (has_nodes(supervisor) && supervisor_wait(supervisor, -1) == 0)
        continue;
    return 0;
}

void supervisor_main(const struct supervisor_ops *ops, char **words)
{
    struct supervisor supervisor = {.lock = -1, .control = -1, .deadline = NO_DEADLINE};
    read_settings(&supervisor, words);
    if (!supervisor.directory || chdir("/") < 0)
        _exit(STATUS_USAGE);
    umask(022);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_NAME, "e2c-supervisor");
    fcntl(SUPERVISOR_CONTROLLER_FD, F_SETFD, FD_CLOEXEC);
    supervisor.signals = catch_signals();

    struct error err = {0};
    int result = run_supervisor(&supervisor, ops, &err);
    if (result < 0)
        supervisor_report_error(STDOUT_FILENO, &err);
    kill_nodes(&supervisor);
    if (supervisor.lock >= 0) {
        if (ops->finish)
            ops->finish(&supervisor);
        (void)remove_directory(ops, supervisor.directory, &err);
    }
    /* Not exit(): its handlers must not run outside the namespaces in which they were
     * registered. */
    _exit(result < 0 ? STATUS_TESTBED : STATUS_OK);
}
