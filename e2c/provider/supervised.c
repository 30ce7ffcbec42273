/* The controller's side of a supervisor. */
#include "e2c/base/environment.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/cluster/membership.h"
#include "e2c/loop/loop.h"
#include "e2c/protocol/socket.h"
#include "e2c/scenario/fields.h"
#include "layout.h"
#include "supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct supervised_state {
    const char *directory; /* the supervisor's */
};

static const struct state_field supervised_state_fields[] = {
    {STATE_FIELD(supervised_state, directory, "folder")},
    {nullptr},
};

const struct state_schema supervised_state_schema = {sizeof(struct supervised_state),
                                                     supervised_state_fields};

static struct supervised_state *get_state(const struct lease *lease)
{
    return lease->state;
}

constexpr int END_TIMEOUT_S = 600; /* mostly for removing what the nodes wrote */
constexpr int SPARE_FILES = 64;

static void check_key(const struct testbed *testbed, const struct value *key,
                      const char *const *known_keys, struct diagnostics *diagnostics)
{
    static const char *const common_keys[] = {"walltime", "job_name", nullptr};
    const char *name = value_get_text(key);
    if (!name || text_is_one_of(name, known_keys) || text_is_one_of(name, common_keys) ||
        text_starts_with(name, "x-"))
        return;
    /* Keys directly under `environment` may be meant for another testbed. */
    if (!map_get(testbed->specific_settings, name) &&
        !field_find_typo(testbed->settings, name, known_keys))
        return;
    diagnose(diagnostics, SEVERITY_ERROR, key->location, "%s has no setting '%s'", testbed->name,
             name);
    autovalue struct value *keys = value_strings(known_keys);
    autofree char *choices = text_join(keys, ", ");
    if (!diagnose_misspelling(diagnostics, name, known_keys))
        diagnose_hint(diagnostics, "its settings are %s and walltime", choices);
}

void supervised_check(const struct lease_request *request, const char *const *known_keys,
                      struct diagnostics *diagnostics)
{
    const struct testbed *testbed = request->testbed;
    MAP_EACH (setting, testbed->settings)
        check_key(testbed, setting->key, known_keys, diagnostics);
    if (request->scenario->node_count > NODE_LIMIT)
        diagnose(diagnostics, SEVERITY_ERROR, testbed->location,
                 "%s has addresses for %d nodes, not %zu", testbed->name, NODE_LIMIT,
                 request->scenario->node_count);
    if (request->count < request->scenario->node_count) {
        diagnose(diagnostics, SEVERITY_WARNING, testbed->location,
                 "%s nodes are cut off from other networks, so they cannot reach the scenario's "
                 "other nodes",
                 testbed->name);
        diagnose_hint(diagnostics, "--on %s puts every service there", testbed->name);
    }
}

char *supervised_get_base_directory(struct error *err)
{
    const char *configured = getenv("E2C_NODES_DIR");
    if (configured && configured[0]) {
        char *directory =
            directory_create(configured, 0755, err) < 0 ? nullptr : path_resolve(configured, err);
        if (!directory)
            error_wrap(err, "E2C_NODES_DIR");
        return directory;
    }
    /* /var/tmp first, as /tmp is often in memory. */
    const char *const default_directories[] = {"/var/tmp", getenv("TMPDIR") ?: "/tmp", "/tmp"};
    for (size_t i = 0; i < ARRAY_LEN(default_directories); i++) {
        if (access(default_directories[i], W_OK | X_OK) == 0)
            return path_resolve(default_directories[i], err);
    }
    error_set(err, "neither /var/tmp nor /tmp can be written to");
    error_hint(err, "set E2C_NODES_DIR to a directory where nodes can keep their files");
    return nullptr;
}

static char *get_directory_name(const struct lease *lease)
{
    return xasprintf("e2c-%s-nodes-%s", lease->provider->name, lease->id);
}

[[nodiscard]] static int raise_open_file_limit(size_t nodes, struct error *err)
{
    rlim_t needed = FILES_PER_NODE * nodes + SPARE_FILES;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_cur >= needed)
        return 0;
    limit.rlim_cur = needed;
    if (setrlimit(RLIMIT_NOFILE, &limit) == 0)
        return 0;
    error_set(err, "%zu nodes need %ju open files, and the limit is %ju", nodes, (uintmax_t)needed,
              (uintmax_t)limit.rlim_max);
    return error_hint(err, "raise the hard limit (ulimit -Hn), which is nofile in "
                           "/etc/security/limits.conf");
}

/* Starts the supervisor with `reports` as its output, `controller`, and no other descriptor. */
[[nodiscard]] static pid_t spawn_supervisor(const struct value *words, int reports, int controller,
                                            struct error *err)
{
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, reports, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, reports, STDERR_FILENO);
    posix_spawn_file_actions_adddup2(&files, controller, SUPERVISOR_CONTROLLER_FD);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addclosefrom_np(&files, SUPERVISOR_CONTROLLER_FD + 1);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t all_signals;
    sigfillset(&all_signals);
    posix_spawnattr_setsigdefault(&attributes, &all_signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);

    autofree char **argv = list_to_argv(words);
    pid_t pid = -1;
    errno = posix_spawn(&pid, "/proc/self/exe", &files, &attributes, argv, environ);
    int result = errno ? error_errno(err, "cannot start the nodes' supervisor") : pid;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return result;
}

[[nodiscard]] static int read_to_end(int fd, struct buffer *out, double deadline, struct error *err)
{
    for (ssize_t count = 1; count > 0;) {
        if (loop_wait_fd(fd, POLLIN, deadline, err) < 0)
            return -1;
        count = read(fd, buffer_reserve(out, 4096), 4096);
        buffer_resize(out, out->length + (count > 0 ? (size_t)count : 0));
    }
    return 0;
}

/* Emits the notes in `text`, and fails with its first error unless the supervisor reported
 * readiness. */
[[nodiscard]] static int process_reports(const char *text, struct error *err)
{
    autovalue struct value *lines = text_split(text, '\n');
    LIST_EACH (line, lines) {
        autoerror struct error ignored = {0};
        autovalue struct value *output_text =
            value_from_json(value_get_text(line), line->string.length, &ignored);
        if (map_get_text(output_text, "note"))
            event_note("%s", map_get_text(output_text, "note"));
        if (map_get_bool(output_text, "ready", false))
            return 0;
        if (map_get_text(output_text, "error")) {
            error_set(err, "%s", map_get_text(output_text, "error"));
            return map_get_text(output_text, "hint")
                       ? error_hint(err, "%s", map_get_text(output_text, "hint"))
                       : -1;
        }
    }
    return error_set(err, "the nodes' supervisor ended unexpectedly%s%s", *text ? ":\n" : "", text);
}

static void wait_for_exit(pid_t child)
{
    autoerror struct error ignored = {0};
    autoclose int fd = pidfd_open(child, 0);
    bool was_shielded = loop_set_shielded(true);
    if (fd >= 0)
        (void)loop_wait_fd(fd, POLLIN, clock_now() + END_TIMEOUT_S, &ignored);
    loop_set_shielded(was_shielded);
    waitpid(child, nullptr, WNOHANG);
}

/* Returns the supervisor's pid once it is ready. On failure, the supervisor has cleaned up and
 * exited. */
[[nodiscard]] static pid_t start_supervisor(const struct lease *lease, const struct value *settings,
                                            struct error *err)
{
    autovalue struct value *words =
        LIST(value_string("e2c"), value_printf("__%s", lease->provider->name));
    MAP_EACH (setting, settings)
        list_add(words, value_printf("%s=%s", value_get_text(setting->key),
                                     value_get_text(setting->value)));
    int pipe_fds[2];
    autoclose int self = pidfd_open(getpid(), 0);
    if (self < 0 || pipe2(pipe_fds, O_CLOEXEC) < 0)
        return error_errno(err, "cannot start the nodes' supervisor");
    autoclose int reports = pipe_fds[0];
    pid_t child = spawn_supervisor(words, pipe_fds[1], self, err);
    close(pipe_fds[1]);
    if (child < 0)
        return -1;
    autobuffer struct buffer output_text = {0};
    if (read_to_end(reports, &output_text, NO_DEADLINE, err) == 0 &&
        process_reports(buffer_get_text(&output_text), err) == 0)
        return child;
    close_fd(&reports);
    kill(child, SIGTERM);
    wait_for_exit(child);
    return -1;
}

[[nodiscard]] static int describe_request(const struct lease_request *request,
                                          struct value *settings, struct error *err)
{
    const char *const directories[][2] = {{"scenario", request->scenario->directory},
                                          {"artifacts", request->artifacts_directory}};
    for (size_t i = 0; i < ARRAY_LEN(directories); i++) {
        autofree char *resolved =
            directories[i][1] ? path_resolve(directories[i][1], err) : nullptr;
        if (directories[i][1] && !resolved)
            return -1;
        map_set(settings, directories[i][0], value_string(resolved));
    }
    if (!request->outlive_controller)
        map_set(settings, "watch", value_string("yes"));
    if (request->testbed->walltime_s)
        map_set(settings, "walltime", value_printf("%ju", (uintmax_t)request->testbed->walltime_s));
    struct buffer indexes = {0};
    for (size_t i = 0; i < request->count; i++)
        buffer_printf(&indexes, "%s%zu", i ? "," : "", request->indexes[i]);
    map_set(settings, "nodes", value_from_buffer(&indexes));
    return 0;
}

static struct node *create_node(const char *directory, size_t index, bool has_ipv6)
{
    struct node_identity identity = layout_get_identity(index);
    autofree char *socket_path = supervisor_get_socket_path(directory, index);
    struct node *node = node_create(identity.name);
    node->address = xstrdup(identity.address);
    node->address6 = has_ipv6 ? xstrdup(identity.address6) : nullptr;
    node->device = xstrdup(NODE_DEVICE);
    node->has_root = true;
    node->endpoint =
        endpoint_copy(&(struct endpoint){.kind = ENDPOINT_SOCKET, .socket_path = socket_path});
    return node;
}

[[nodiscard]] static int acquire_nodes(struct lease *lease, const struct lease_request *request,
                                       struct value *settings, struct error *err)
{
    autofree char *base = supervised_get_base_directory(err);
    if (!base || raise_open_file_limit(request->count, err) < 0)
        return -1;
    autofree char *name = get_directory_name(lease);
    autofree char *directory = path_join(base, name);
    map_set(settings, "folder", value_string(directory));
    if (describe_request(request, settings, err) < 0)
        return -1;

    lease_state_update_text(&get_state(lease)->directory, directory);
    if (lease->save(lease->save_context, err) < 0 || start_supervisor(lease, settings, err) < 0)
        return -1;
    for (size_t i = 0; i < request->count; i++)
        *APPEND(lease->nodes, lease->node_count) =
            create_node(directory, request->indexes[i], !map_get(settings, "no_ipv6"));
    return cluster_connect_all(lease_get_node_set(lease), err);
}

int supervised_acquire(struct lease *lease, const struct lease_request *request,
                       struct value *settings, struct error *err)
{
    int result = acquire_nodes(lease, request, settings, err);
    value_unref(settings);
    if (result < 0 && err->status != STATUS_INTERRUPTED)
        error_status(err, STATUS_TESTBED);
    return result;
}

bool supervised_is_alive(const struct lease *lease)
{
    const char *directory = get_state(lease)->directory;
    return directory && directory_is_locked(directory);
}

int lease_retain(const struct lease *lease, struct error *err)
{
    autofree char *marker = supervisor_get_retention_path(get_state(lease)->directory);
    return file_write(marker, "", 0, err) < 0 ? error_wrap(err, "cannot keep the nodes") : 0;
}

bool lease_is_retained(const struct lease *lease)
{
    const char *directory = get_state(lease)->directory;
    autofree char *marker = directory ? supervisor_get_retention_path(directory) : nullptr;
    return marker && path_exists(marker);
}

/* Waits until no supervisor locks `directory`. A supervisor that is starting or exiting has no
 * socket. */
[[nodiscard]] static int stop_supervisor(const char *directory, struct error *err)
{
    autofree char *path = path_join(directory, "control");
    double deadline = clock_now() + END_TIMEOUT_S;
    while (directory_is_locked(directory)) {
        autoclose int fd = unix_socket_connect(path, err);
        if (fd >= 0) {
            struct ucred peer = {0};
            getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
            if (loop_wait_fd(fd, POLLIN, deadline, err) < 0)
                return error_wrap(err, "the nodes in %s did not stop", directory);
            if (peer.pid > 0)
                wait_for_exit(peer.pid);
        } else if (clock_now() > deadline || loop_sleep(0.02, err) < 0) {
            return -1;
        }
        error_clear(err);
    }
    return 0;
}

int supervised_release(struct lease *lease, struct error *err)
{
    const char *directory = get_state(lease)->directory;
    if (!directory)
        return 0;
    autofree char *name = get_directory_name(lease);
    if (!text_equal(path_get_basename(directory), name))
        return error_set(err, "the saved state names %s, which is not a directory of nodes",
                         directory);
    for (size_t i = 0; i < lease->node_count; i++) {
        if (lease->nodes[i])
            cluster_expect_shutdown(lease->nodes[i]);
    }
    if (stop_supervisor(directory, err) < 0)
        return error_status(err, STATUS_TESTBED);
    if (!path_exists(directory))
        return 0;
    /* The supervisor was killed. Only another supervisor has the privileges to remove the nodes'
     * files. */
    autovalue struct value *settings =
        MAP({"folder", value_string(directory)}, {"remove", value_string("yes")});
    pid_t cleanup_pid = start_supervisor(lease, settings, err);
    if (cleanup_pid < 0)
        return error_status(err, STATUS_TESTBED);
    wait_for_exit(cleanup_pid);
    return 0;
}
