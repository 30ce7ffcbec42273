/* Internet access from the hub. slirp4netns stays in the machine's network namespace, and
 * translates packets from a tap device in the hub into its own connections, so it needs no
 * privileges there. */
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "local.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define OUTWARD_DEVICE "out0"
#define OUTWARD_NETWORK "10.43.0.0/24"
#define NAME_SERVER "10.43.0.3" /* slirp4netns forwards queries to the machine's resolver */

enum { READY_FD = 3 };

[[noreturn]] static void exec_slirp(const char *program, pid_t hub, int sync_pipe, int ready,
                                    const char *log)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    char start_byte = 0;
    if (read_all(sync_pipe, &start_byte, 1) != 1)
        _exit(STATUS_TESTBED);
    int output = open(log, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    dup2(ready, READY_FD);
    fcntl(READY_FD, F_SETFD, 0);
    supervisor_reset_signals();
    char target[16];
    snprintf(target, sizeof target, "%d", hub);
    execl(program, "slirp4netns", "--configure", "--cidr=" OUTWARD_NETWORK,
          "--disable-host-loopback", "--ready-fd=3", target, OUTWARD_DEVICE, nullptr);
    perror(program);
    _exit(STATUS_TESTBED);
}

static char *get_log_path(const struct supervisor *supervisor)
{
    return path_join(supervisor->directory, "slirp4netns.log");
}

int internet_prepare(struct internet_uplink *internet, struct supervisor *supervisor,
                     struct error *err)
{
    int sync_pipe[2], ready[2];
    if (pipe2(sync_pipe, O_CLOEXEC) < 0 || pipe2(ready, O_CLOEXEC) < 0)
        return error_errno(err, "cannot make a pipe");
    autofree char *log = get_log_path(supervisor);
    pid_t hub = getpid();
    pid_t child = fork();
    if (child < 0)
        return error_errno(err, "cannot start slirp4netns");
    if (child == 0) {
        close(sync_pipe[1]);
        exec_slirp(map_get_text(supervisor->settings, "internet"), hub, sync_pipe[0], ready[1],
                   log);
    }
    close(sync_pipe[0]);
    close(ready[1]);
    supervisor->helper_pid = child;
    *internet = (struct internet_uplink){.sync_pipe = sync_pipe[1], .ready = ready[0]};
    return 0;
}

static int explain_failure(const struct supervisor *supervisor, struct error *err)
{
    autoerror struct error ignored = {0};
    autobuffer struct buffer stderr_text = {0};
    autofree char *log = get_log_path(supervisor);
    (void)file_read(log, 4096, &stderr_text, &ignored);
    autofree char *reason = text_trim(buffer_get_text(&stderr_text));
    error_set(err, "slirp4netns cannot connect the nodes to the outside: %s", reason);
    return error_hint(err, "it needs to open /dev/net/tun; without `internet` nodes do not");
}

int internet_connect(struct internet_uplink *internet, const struct supervisor *supervisor,
                     struct error *err)
{
    autoclose int sync_pipe = steal_fd(&internet->sync_pipe);
    autoclose int ready = steal_fd(&internet->ready);
    char ready_byte = 0;
    if (write_all(sync_pipe, "", 1) < 0 || read_all(ready, &ready_byte, 1) != 1)
        return explain_failure(supervisor, err);
    return network_open_hub(OUTWARD_DEVICE, err);
}

/* Appends to `out` the lines of `path` for which `predicate` returns true. */
static void add_lines(struct buffer *out, const char *path, bool (*predicate)(const char *line))
{
    autoerror struct error ignored = {0};
    autobuffer struct buffer content = {0};
    (void)file_read(path, 16 << 20, &content, &ignored);
    autovalue struct value *lines = text_split(buffer_get_text(&content), '\n');
    LIST_EACH (line, lines) {
        autofree char *trimmed = text_trim(value_get_text(line));
        if (predicate(trimmed))
            buffer_printf(out, "%s\n", trimmed);
    }
}

static bool is_resolver_option(const char *line)
{
    return text_starts_with(line, "search") || text_starts_with(line, "domain") ||
           text_starts_with(line, "options");
}

/* The resolver merges lines with the same name, so exclude hosts that have a node's name. */
static bool is_outside_host(const char *line)
{
    size_t address = strspn(line, "0123456789.");
    if (address == 0 || !strchr(" \t", line[address]) || text_starts_with(line, "127."))
        return false;
    for (const char *name = line; (name = strcasestr(name + 1, "node"));) {
        size_t digits = strspn(name + 4, "0123456789");
        if (strchr(" \t", name[-1]) && digits > 0 && strchr(" \t", name[4 + digits]))
            return false;
    }
    return true;
}

int internet_add_names(const struct overlay_root *overlay, struct error *err)
{
    autobuffer struct buffer resolver = {0};
    buffer_add_text(&resolver, "nameserver " NAME_SERVER "\n");
    add_lines(&resolver, "/etc/resolv.conf", is_resolver_option);
    autobuffer struct buffer hosts = {0};
    autofree char *generated = path_join(overlay->skeleton, "etc/hosts");
    if (file_read(generated, 16 << 20, &hosts, err) < 0)
        return -1;
    add_lines(&hosts, "/etc/hosts", is_outside_host);
    if (skeleton_add_file(overlay->skeleton, "/etc/hosts", hosts.data, hosts.length, 0644, err) < 0)
        return -1;
    return skeleton_add_file(overlay->skeleton, "/etc/resolv.conf", resolver.data, resolver.length,
                             0644, err);
}
