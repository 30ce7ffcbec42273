/* The supervisor's operations for vm nodes. It works in the lease directory, so that QEMU's options
 * contain no path that needs escaping. */
#include "../local/overlay_root.h"
#include "e2c/base/clock.h"
#include "e2c/base/environment.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/protocol/socket.h"
#include "vm.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

constexpr int BOOT_TIMEOUT_S = 300;
constexpr int CONSOLE_LINES = 15;

/* A panic, which the agent's exit also causes, stops QEMU. Emulated timers fail the kernel's checks
 * on a loaded machine. */
#define KERNEL_OPTIONS                                                                             \
    "console=ttyS0 quiet panic=-1 no_timer_check tsc=reliable cryptomgr.notests "                  \
    "random.trust_cpu=on mitigations=off"

struct guests {
    const struct supervisor *supervisor;
    int *link_fds; /* each guest's end of its link to the switch */
};

static void add_option(struct value *words, const char *option, struct value *argument)
{
    list_add(words, value_string(option));
    list_add(words, argument);
}

static void add_machine(struct value *words, const struct value *settings)
{
    bool has_kvm = map_get(settings, "kvm");
    add_option(words, "-accel", value_string(has_kvm ? "kvm" : "tcg,tb-size=256"));
    add_option(words, "-cpu", value_string(has_kvm ? "host" : "max,la57=off"));
    add_option(words, "-m", value_printf("%sM", map_get_text(settings, "memory_mib")));
    add_option(words, "-smp", value_ref(map_get(settings, "cpus")));
    add_option(words, "-kernel", value_ref(map_get(settings, "kernel")));
    add_option(words, "-initrd", value_string("initrd"));
    add_option(words, "-virtfs",
               value_printf("local,path=%s,mount_tag=machine,security_model=none,readonly=on,"
                            "multidevs=remap",
                            map_get_text(settings, "exported_root") ?: "/"));
}

static struct value *build_qemu_argv(const struct value *settings, size_t index, int link_fd)
{
    struct node_identity node = layout_get_identity(index);
    struct value *words = value_strings(
        (const char *[]){map_get_text(settings, "qemu"), "-name", node.name, "-nodefaults",
                         "-no-user-config", "-no-reboot", "-display", "none", nullptr});
    add_machine(words, settings);
    add_option(words, "-append",
               value_printf(KERNEL_OPTIONS " name=%s address=%s/%d address6=%s/%d", node.name,
                            node.address, NODE_PREFIX, node.address6, NODE_PREFIX6));
    add_option(words, "-chardev", value_printf("file,id=log,path=%s.console,append=on", node.name));
    add_option(words, "-serial", value_string("chardev:log"));
    add_option(words, "-netdev", value_printf("socket,id=net,fd=%d", link_fd));
    add_option(words, "-device",
               value_printf("virtio-net-pci,netdev=net,romfile=,mac=%02x:%02x:%02x:%02x:%02x:%02x",
                            node.mac[0], node.mac[1], node.mac[2], node.mac[3], node.mac[4],
                            node.mac[5]));
    add_option(words, "-device", value_printf("virtio-serial-pci,max_ports=%d", CONTROL_PORTS + 1));
    for (int port = 0; port < CONTROL_PORTS; port++) {
        autofree char *name = relay_get_port_path(index, port);
        add_option(words, "-chardev",
                   value_printf("socket,id=port%d,path=%s,server=on,wait=off", port, name));
        add_option(words, "-device", value_printf("virtserialport,chardev=port%d", port));
    }
    return words;
}

/* Like fork(), but the child is killed when its parent dies. */
static pid_t fork_with_death_signal(void)
{
    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent))
        _exit(1);
    return child;
}

static void redirect_output(const char *path)
{
    autoclose int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (fd < 0)
        return;
    dup2(fd, STDOUT_FILENO);
    dup2(fd, STDERR_FILENO);
}

/* Returns a pidfd. */
[[nodiscard]] static int start_qemu(const struct guests *guests, size_t index, struct error *err)
{
    size_t offset = 0;
    while (guests->supervisor->indexes[offset] != index)
        offset++;
    int link_fd = guests->link_fds[offset];
    pid_t child = fork_with_death_signal();
    if (child == 0) {
        char **argv = list_to_argv(build_qemu_argv(guests->supervisor->settings, index, link_fd));
        fcntl(link_fd, F_SETFD, 0);
        supervisor_reset_signals();
        execv(argv[0], argv);
        perror(argv[0]);
        _exit(1);
    }
    int qemu = child < 0 ? -1 : pidfd_open(child, 0);
    return qemu < 0 ? error_errno(err, "cannot start QEMU") : qemu;
}

/* Omits a panic's registers and stack, which would displace its cause. */
static char *get_console_tail(const char *console)
{
    const char *panic = strstr(console, "Kernel panic");
    autofree char *before =
        xstrndup(console, panic ? (size_t)(strchrnul(panic, '\n') - console) : strlen(console));
    autovalue struct value *lines = text_split(before, '\n');
    size_t count = value_get_count(lines);
    struct buffer tail = {0};
    for (size_t i = count > CONSOLE_LINES ? count - CONSOLE_LINES : 0; i < count; i++) {
        const char *line = value_get_text(list_get(lines, i));
        size_t length = strcspn(line, "\r");
        buffer_add_text(&tail, length ? "\n  " : "");
        text_add_printable(&tail, line, length < 200 ? length : 200);
    }
    return buffer_steal(&tail);
}

[[nodiscard]] static int wait_for_boot(const char *console_path, int qemu, struct error *err)
{
    for (double deadline = clock_now() + BOOT_TIMEOUT_S;;) {
        bool has_ended = poll(&(struct pollfd){qemu, POLLIN}, 1, 20) > 0;
        autobuffer struct buffer console = {0};
        if (file_read(console_path, 16 << 20, &console, err) < 0)
            return -1;
        if (!has_ended && strstr(buffer_get_text(&console), READY_MARK))
            return 0;
        if (!has_ended && clock_now() < deadline)
            continue;
        autofree char *lines = get_console_tail(buffer_get_text(&console));
        return error_set(err, "the guest %s; its console %s%s",
                         has_ended ? "ended while booting" : "did not finish booting",
                         lines[0] ? "ends with:" : "is empty", lines);
    }
}

[[nodiscard]] static int run_guest_supervisor(void *context, size_t index, int reports,
                                              struct error *err)
{
    const struct guests *guests = context;
    autofree char *console = xasprintf("node%zu.console", index);
    autofree char *socket_path = supervisor_get_socket_path(".", index);
    redirect_output(console);
    autoclose int listener =
        supervisor_bind_lifetime(reports, err) < 0 ? -1 : unix_socket_listen(socket_path, err);
    autoclose int qemu = listener < 0 ? -1 : start_qemu(guests, index, err);
    if (qemu < 0)
        return -1;
    if (wait_for_boot(console, qemu, err) < 0) {
        bool has_kvm = map_get(guests->supervisor->settings, "kvm");
        return has_kvm ? error_hint(err, "if KVM is at fault, E2C_VM_ACCEL=tcg does without it")
                       : -1;
    }
    close(reports);
    relay_run(index, listener, qemu);
    _exit(0);
}

/* A guest's root can read all that QEMU exports, so confinement must be outside the guest. The
 * switch process holds the confined root, since it lives as long as the guests and opens no
 * file. */
[[noreturn]] static void run_switch_process(const struct supervisor *supervisor, const int *ports,
                                            int ready_fd)
{
    autoclose int null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (null_fd < 0)
        _exit(STATUS_TESTBED);
    struct error err = {0};
    if (layout_is_confined()) {
        autofree char *modules = path_resolve(map_get_text(supervisor->settings, "modules"), &err);
        if (!modules || overlay_root_enter_confined(supervisor, modules, &err) < 0) {
            error_wrap(&err, "cannot hide this machine's files from the guests");
            error_hint(&err,
                       "that needs user namespaces; with --trust, guests can read your files");
            supervisor_report_error(STDOUT_FILENO, &err);
            _exit(STATUS_TESTBED);
        }
    }
    dup2(null_fd, STDOUT_FILENO);
    dup2(null_fd, STDERR_FILENO);
    if (write_all(ready_fd, "", 1) < 0)
        _exit(STATUS_TESTBED);
    switch_run(supervisor, ports);
}

[[nodiscard]] static int start_switch(struct supervisor *supervisor, int *link_fds,
                                      struct error *err)
{
    autofree int *ports = xcalloc(supervisor->count, sizeof *ports);
    for (size_t i = 0; i < supervisor->count; i++) {
        int pipe_fds[2];
        if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, pipe_fds) < 0)
            return error_errno(err, "cannot make the guests' network");
        ports[i] = pipe_fds[0];
        link_fds[i] = pipe_fds[1];
    }
    int ready_pipe[2];
    if (pipe2(ready_pipe, O_CLOEXEC) < 0)
        return error_errno(err, "cannot make a pipe");
    autoclose int reader = ready_pipe[0];
    autoclose int writer = ready_pipe[1];
    supervisor->helper_pid = fork_with_death_signal();
    if (supervisor->helper_pid < 0)
        return error_errno(err, "cannot start the guests' switch");
    if (supervisor->helper_pid == 0)
        run_switch_process(supervisor, ports, writer);
    close_fd(&writer);
    if (read_all(reader, &(char){0}, 1) != 1)
        return error_set(err, "the guests' switch did not start");
    if (layout_is_confined())
        map_set(supervisor->settings, "exported_root",
                value_printf("/proc/%d/root/", supervisor->helper_pid));
    for (size_t i = 0; i < supervisor->count; i++)
        close(ports[i]);
    return 0;
}

[[nodiscard]] static int start_guests(struct supervisor *supervisor, struct error *err)
{
    if (chdir(supervisor->directory) < 0)
        return error_errno(err, "cannot enter %s", supervisor->directory);
    autofree int *link_fds = xcalloc(supervisor->count, sizeof *link_fds);
    struct guests guests = {supervisor, link_fds};
    /* Booting keeps a processor busy, and guests that share one would run into the time limit. */
    long processors = sysconf(_SC_NPROCESSORS_ONLN);
    struct node_start node_start = {0, 2 * (size_t)(processors > 1 ? processors : 1),
                                    run_guest_supervisor, &guests};
    struct value *settings = supervisor->settings;
    if (!map_get(settings, "kvm") && kernel_unpack(map_get_text(settings, "kernel"), "vmlinux"))
        map_set(settings, "kernel", value_string("vmlinux"));
    if (initrd_write("initrd", supervisor, err) < 0 || start_switch(supervisor, link_fds, err) < 0)
        return -1;
    return supervisor_start_nodes(supervisor, &node_start, err);
}

const struct supervisor_ops vm_supervisor_ops = {.name = "vm", .start = start_guests};
