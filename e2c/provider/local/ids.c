/* User namespaces and the ids that they map. */
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "local.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

constexpr unsigned long ALL_IDS = 4294967295UL;

struct id_range {
    unsigned long start, count; /* count is 0 when the user has none */
};

static bool keeps_owners;

static struct value *read_lines(const char *path)
{
    autoerror struct error ignored = {0};
    autobuffer struct buffer text = {0};
    (void)file_read(path, 64 << 20, &text, &ignored);
    return text_split(buffer_get_text(&text), '\n');
}

static struct id_range find_range(const char *file)
{
    const struct passwd *account = getpwuid(geteuid());
    autofree char *number = xasprintf("%u", geteuid());
    autovalue struct value *lines = read_lines(file);
    LIST_EACH (line, lines) {
        autovalue struct value *fields = text_split(value_get_text(line), ':');
        const char *owner = value_get_text(list_get(fields, 0));
        if (value_get_count(fields) == 3 &&
            (text_equal(owner, number) || (account && text_equal(owner, account->pw_name))))
            return (struct id_range){strtoul(value_get_text(list_get(fields, 1)), nullptr, 10),
                                     strtoul(value_get_text(list_get(fields, 2)), nullptr, 10)};
    }
    return (struct id_range){0};
}

bool ids_have_range(void)
{
    autofree char *users = path_find_program("newuidmap");
    autofree char *groups = path_find_program("newgidmap");
    return users && groups && find_range("/etc/subuid").count && find_range("/etc/subgid").count;
}

/* Appends to `identity` an identity mapping of each id in this namespace. Returns the number of
 * consecutive ids from 0. */
static unsigned long read_own_ids(const char *map_name, struct buffer *identity)
{
    autofree char *path = path_join("/proc/self", map_name);
    autovalue struct value *lines = read_lines(path);
    unsigned long consecutive_count = 0;
    LIST_EACH (line, lines) {
        char *rest = nullptr;
        unsigned long first = strtoul(value_get_text(line), &rest, 10);
        strtoul(rest, &rest, 10);
        unsigned long count = strtoul(rest, nullptr, 10);
        if (count > 0)
            buffer_printf(identity, "%lu %lu %lu\n", first, first, count);
        if (first == consecutive_count)
            consecutive_count += count;
    }
    return consecutive_count;
}

unsigned long ids_count_groups(void)
{
    autobuffer struct buffer identity = {0};
    return read_own_ids("gid_map", &identity);
}

bool ids_are_identity_mapped(void)
{
    return keeps_owners;
}

[[nodiscard]] static int write_map(pid_t process, const char *name, const char *text,
                                   struct error *err)
{
    autofree char *path = xasprintf("/proc/%d/%s", process, name);
    return file_write(path, text, strlen(text), err);
}

/* Starts `program` as newuidmap or newgidmap for the parent, once `sync_pipe` is closed. */
static pid_t start_mapper(const char *program, unsigned own_id, struct id_range range,
                          const int sync_pipe[2])
{
    pid_t parent = getpid();
    pid_t child = fork();
    if (child != 0)
        return child;
    char byte = 0;
    close(sync_pipe[1]);
    if (read(sync_pipe[0], &byte, 1) == 0)
        execl(path_find_program(program) ?: program, program, xasprintf("%d", parent), "0",
              xasprintf("%u", own_id), "1", "1", xasprintf("%lu", range.start),
              xasprintf("%lu", range.count), nullptr);
    _exit(1);
}

static bool wait_for_success(pid_t child)
{
    int status = 0;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

/* Maps the user onto root, and the user's range, if there is one, onto the ids from 1 on. */
[[nodiscard]] static int enter_user_namespace(struct error *err)
{
    uid_t user = geteuid();
    gid_t group = getegid();
    struct id_range users = find_range("/etc/subuid");
    struct id_range groups = find_range("/etc/subgid");
    bool has_range = ids_have_range();
    int sync_pipe[2];
    if (pipe2(sync_pipe, O_CLOEXEC) < 0)
        return error_errno(err, "cannot make a pipe");
    pid_t user_mapper = has_range ? start_mapper("newuidmap", user, users, sync_pipe) : -1;
    pid_t group_mapper = has_range ? start_mapper("newgidmap", group, groups, sync_pipe) : -1;
    int result = unshare(CLONE_NEWUSER) < 0 ? set_namespace_error(err, "a user namespace") : 0;
    close(sync_pipe[0]);
    close(sync_pipe[1]);
    bool has_users = wait_for_success(user_mapper);
    bool has_groups = wait_for_success(group_mapper);
    if (result < 0)
        return -1;
    if (has_range && !(has_users && has_groups))
        supervisor_report_note(STDOUT_FILENO, "newuidmap or newgidmap refused your range of ids, "
                                              "so nodes have no other user than root");
    autofree char *user_map = xasprintf("0 %u 1", user);
    autofree char *group_map = xasprintf("0 %u 1", group);
    if (!has_users && write_map(getpid(), "uid_map", user_map, err) < 0)
        return -1;
    if (!has_groups && (write_map(getpid(), "setgroups", "deny", err) < 0 ||
                        write_map(getpid(), "gid_map", group_map, err) < 0))
        return -1;
    return 0;
}

int ids_enter(struct error *err)
{
    if (geteuid() == 0 && unshare(CLONE_NEWNS) == 0) {
        keeps_owners = ids_count_groups() == ALL_IDS;
    } else if (enter_user_namespace(err) < 0) {
        return add_kernel_error_hint(err);
    } else if (unshare(CLONE_NEWNS) < 0) {
        set_namespace_error(err, "a mount namespace");
        return add_kernel_error_hint(err);
    }
    setgroups(0, nullptr); /* fails without a range; the groups then cannot be dropped */
    if (mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) < 0) {
        error_errno(err, "cannot separate the nodes' mounts from the machine's");
        return add_kernel_error_hint(err);
    }
    return 0;
}

static int open_namespace(pid_t process, const char *kind)
{
    autofree char *path = xasprintf("/proc/%d/ns/%s", process, kind);
    return open(path, O_RDONLY | O_CLOEXEC);
}

[[nodiscard]] static int adopt_namespaces(pid_t child, struct error *err)
{
    static const char *const maps[] = {"uid_map", "gid_map"};
    for (size_t i = 0; i < ARRAY_LEN(maps); i++) {
        autobuffer struct buffer identity = {0};
        read_own_ids(maps[i], &identity);
        if (write_map(child, maps[i], buffer_get_text(&identity), err) < 0)
            return -1;
    }
    autoclose int user = open_namespace(child, "user");
    autoclose int network = open_namespace(child, "net");
    if (user < 0 || network < 0 || setns(network, CLONE_NEWNET) < 0)
        return error_errno(err, "cannot enter the hub's network namespace");
    return steal_fd(&user);
}

int ids_create_inner(struct error *err)
{
    pid_t child = fork_with_namespaces(CLONE_NEWUSER | CLONE_NEWNET);
    if (child < 0)
        return set_namespace_error(err, "a user and a network namespace");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pause();
        _exit(0);
    }
    int user = adopt_namespaces(child, err);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    return user;
}
