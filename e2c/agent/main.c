/* e2c-agent's command line, which transport/image.h describes. */
#include "daemon.h"
#include "directory.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/protocol/socket.h"
#include "identity.h"
#include "network_cgroups.h"
#include "operation.h"
#include "peers.h"
#include "process_state.h"
#include "version_check.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

struct agent_options {
    const char *mode;
    int listener;
    double walltime;
    bool start;
    const char *task_user;
};

[[nodiscard]] static int add_port(const char *path, struct error *err)
{
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return error_errno(err, "cannot open %s", path);
    peers_add_port(fd);
    return 0;
}

[[nodiscard]] static int parse_options(int argc, char **argv, struct agent_options *options,
                                       struct error *err)
{
    static const struct option long_options[] = {
        {"listen-fd", required_argument, nullptr, 'l'},
        {"device", required_argument, nullptr, 'd'},
        {"walltime", required_argument, nullptr, 'w'},
        {"task-user", required_argument, nullptr, 'u'},
        {"emulator-cgroup-fd", required_argument, nullptr, 'c'},
        {"start", no_argument, nullptr, 's'},
        {nullptr},
    };
    int option = 0;
    while ((option = getopt_long(argc, argv, "", long_options, nullptr)) != -1 && option != '?') {
        if (option == 'l')
            options->listener = (int)strtol(optarg, nullptr, 10);
        else if (option == 'w')
            options->walltime = strtod(optarg, nullptr);
        else if (option == 'u')
            options->task_user = optarg;
        else if (option == 'c')
            emulator_cgroups_add((int)strtol(optarg, nullptr, 10));
        else if (option == 's')
            options->start = true;
        else if (add_port(optarg, err) < 0)
            return -1;
    }
    if (option == '?' || argc - optind != 2)
        return error_set(err, "usage: e2c-agent serve|attach|once DIRECTORY [OPTION...]");
    options->mode = argv[optind];
    directory_set_path(argv[optind + 1]);
    return 0;
}

[[nodiscard]] static int create_listener(struct error *err)
{
    autofree char *path = directory_get_socket_path();
    unlink(path);
    return unix_socket_listen(path, err);
}

/* A login often gets a tiny limit whatever limits.conf says, and RDMA programs then fail. */
static void raise_memlock_limit(void)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    if (setrlimit(RLIMIT_MEMLOCK, &limit) == 0 || getrlimit(RLIMIT_MEMLOCK, &limit) < 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_MEMLOCK, &limit);
}

[[nodiscard]] static int initialize_process(const struct agent_options *options, struct error *err)
{
    raise_memlock_limit();
    if (options->task_user && identity_set_default(options->task_user, err) < 0)
        return -1;
    if (chdir(identity_get_home()) < 0 && chdir("/") < 0)
        return error_errno(err, "cannot enter /");
    return 0;
}

static int run_serve_mode(const struct agent_options *options, struct error *err)
{
    if (directory_claim(true, err) < 0 || initialize_process(options, err) < 0)
        return -1;
    int listener = options->listener >= 0 ? options->listener : create_listener(err);
    if (listener < 0)
        return -1;
    daemon_run(listener, options->walltime);
}

static int run_once_mode(struct error *err)
{
    if (directory_claim(true, err) < 0)
        return -1;
    peers_add_streams(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3),
                      fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3));
    silence_standard_streams();
    daemon_run(-1, 0);
}

/* The socket listens before the fork, so the caller need not wait for the daemon. */
[[nodiscard]] static int start_daemon(const struct agent_options *options, struct error *err)
{
    if (initialize_process(options, err) < 0)
        return -1;
    autoclose int listener = create_listener(err);
    pid_t pid = listener < 0 ? -1 : fork();
    if (pid != 0)
        return pid > 0 ? 0 : listener < 0 ? -1 : error_errno(err, "cannot start the agent");
    setsid();
    silence_standard_streams();
    close_descriptors_except(listener);
    daemon_run_guarded(listener, options->walltime);
}

static bool is_absent(const struct error *err)
{
    return err->code == ENOENT || err->code == ECONNREFUSED;
}

[[nodiscard]] static int connect_to_daemon(const struct agent_options *options, struct error *err)
{
    if (options->start && daemon_end_if_incompatible(err) < 0)
        return -1;
    if (directory_claim(options->start, err) < 0)
        return -1;
    autoclose int lock = open(agent_get_directory(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    flock(lock, LOCK_EX);
    autofree char *path = directory_get_socket_path();
    int fd = unix_socket_connect(path, err);
    /* A socket without a listener was left by a killed agent, or by a reboot. */
    if (fd < 0 && !options->start && err->code == ECONNREFUSED)
        daemon_remove_stale_state();
    if (fd >= 0 || !options->start || !is_absent(err))
        return fd;
    return start_daemon(options, err) < 0 ? -1 : unix_socket_connect(path, err);
}

/* The daemon gets the descriptors themselves, so no byte is copied through this process. */
[[nodiscard]] static int run_attach_mode(const struct agent_options *options, struct error *err)
{
    autoclose int fd = connect_to_daemon(options, err);
    if (fd < 0)
        return is_absent(err) && !options->start ? AGENT_ABSENT : -1;
    const int passed_fds[] = {STDIN_FILENO, STDOUT_FILENO};
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof passed_fds)];
    } control = {.header = {CMSG_LEN(sizeof passed_fds), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), passed_fds, sizeof passed_fds);
    char byte = 0;
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    if (sendmsg(fd, &message, MSG_NOSIGNAL) < 0)
        return error_errno(err, "cannot reach the agent");
    (void)read_all(fd, &byte, 1);
    return 0;
}

[[nodiscard]] static int run_agent(int argc, char **argv, struct error *err)
{
    struct agent_options options = {.listener = -1};
    if (parse_options(argc, argv, &options, err) < 0)
        return -1;
    if (text_equal(options.mode, "serve"))
        return run_serve_mode(&options, err);
    if (text_equal(options.mode, "attach"))
        return run_attach_mode(&options, err);
    if (text_equal(options.mode, "once"))
        return run_once_mode(err);
    return error_set(err, "unknown mode '%s'", options.mode);
}

int main(int argc, char **argv)
{
    /* When started from memory or from the cache, its process name would be a number or a hash. */
    prctl(PR_SET_NAME, "e2c-agent");
    autoerror struct error err = {0};
    int status = run_agent(argc, argv, &err);
    if (status < 0)
        fprintf(stderr, "e2c-agent: %s\n", err.message);
    return status < 0 ? 1 : status;
}
