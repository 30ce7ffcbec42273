#include "landlock.h"

#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"
#include "e2c/provider/visibility.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Older kernel headers lack these. */
constexpr uint64_t RIGHT_REFER = 1 << 13;           /* ABI 2 */
constexpr uint64_t RIGHT_TRUNCATE = 1 << 14;        /* ABI 3 */
constexpr uint64_t RIGHT_CONNECT = 1 << 16;         /* ABI 9: to a pathname Unix socket */
constexpr uint64_t SCOPE_SOCKETS_AND_SIGNALS = 0x3; /* ABI 6 */
struct ruleset_attributes {
    uint64_t file_rights, network_rights, scopes;
};

constexpr uint64_t ABI_1_RIGHTS = RIGHT_REFER - 1;
constexpr uint64_t READ_RIGHTS =
    LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_EXECUTE;
constexpr uint64_t WRITE_RIGHTS = (ABI_1_RIGHTS & ~READ_RIGHTS) | RIGHT_REFER | RIGHT_TRUNCATE;
constexpr uint64_t ALL_RIGHTS = READ_RIGHTS | WRITE_RIGHTS | RIGHT_CONNECT;
constexpr uint64_t DIRECTORY_RIGHTS =
    ALL_RIGHTS & ~(LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE |
                   LANDLOCK_ACCESS_FS_EXECUTE | RIGHT_TRUNCATE | RIGHT_CONNECT);

struct ruleset {
    int fd;
    uint64_t grantable_rights;
};

static long get_abi_version(void)
{
    return syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION);
}

int landlock_check_support(struct error *err)
{
    return get_abi_version() < 1 ? error_errno(err, "this kernel has no Landlock") : 0;
}

[[nodiscard]] static int create_ruleset(struct ruleset *ruleset, bool restricts_ipc,
                                        struct error *err)
{
    if (landlock_check_support(err) < 0)
        return -1;
    long version = get_abi_version();
    struct ruleset_attributes attributes = {
        .file_rights = ABI_1_RIGHTS | (version >= 2 ? RIGHT_REFER : 0) |
                       (version >= 3 ? RIGHT_TRUNCATE : 0) |
                       (restricts_ipc && version >= 9 ? RIGHT_CONNECT : 0),
        .scopes = restricts_ipc && version >= 6 ? SCOPE_SOCKETS_AND_SIGNALS : 0};
    ruleset->grantable_rights = attributes.file_rights;
    ruleset->fd = (int)syscall(SYS_landlock_create_ruleset, &attributes, sizeof attributes, 0);
    return ruleset->fd < 0 ? error_errno(err, "cannot create a Landlock ruleset") : 0;
}

static void close_ruleset(struct ruleset *ruleset)
{
    close_fd(&ruleset->fd);
}

[[nodiscard]] static int apply_ruleset(const struct ruleset *ruleset, struct error *err)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        syscall(SYS_landlock_restrict_self, ruleset->fd, 0) < 0)
        return error_errno(err, "cannot apply the Landlock ruleset");
    return 0;
}

/* A path that is NULL, or cannot be opened, stays denied. */
static void allow_path(const struct ruleset *ruleset, const char *path, uint64_t rights)
{
    autoclose int fd = path ? open(path, O_PATH | O_CLOEXEC) : -1;
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return;
    rights &= ruleset->grantable_rights & ~(S_ISDIR(status.st_mode) ? 0 : DIRECTORY_RIGHTS);
    struct landlock_path_beneath_attr rule = {.allowed_access = rights, .parent_fd = fd};
    syscall(SYS_landlock_add_rule, ruleset->fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

static void allow_below(const struct ruleset *ruleset, const char *directory, const char *name,
                        uint64_t rights)
{
    autofree char *path = directory ? path_join(directory, name) : nullptr;
    allow_path(ruleset, path, rights);
}

static void allow_paths(const struct ruleset *ruleset, const struct value *paths, uint64_t rights)
{
    LIST_EACH (path, paths)
        allow_path(ruleset, value_get_text(path), rights);
}

/* Allows the files that find_installed_file() finds, and nothing else in the program's
 * directory. */
static void allow_installed_files(const struct ruleset *ruleset)
{
    autoerror struct error ignored = {0};
    autofree char *program = path_resolve("/proc/self/exe", &ignored);
    autofree char *directory = path_get_parent(program ?: "/");
    allow_path(ruleset, program, READ_RIGHTS);
    allow_below(ruleset, directory, "../lib/e2c", READ_RIGHTS);
    autovalue struct value *names = directory_list(directory, &ignored);
    LIST_EACH (item, names) {
        const char *name = value_get_text(item);
        autofree char *path = path_join(directory, name);
        if ((text_starts_with(name, "e2c-") || text_starts_with(name, "libe2c-")) &&
            !path_is_directory(path))
            allow_path(ruleset, path, READ_RIGHTS);
    }
}

/* Landlock has no deny rules, so a directory with a private path gets one rule per entry. */
static void allow_public_tree(const struct ruleset *ruleset, const char *path,
                              const struct value *private_paths)
{
    struct stat status;
    if (map_get(private_paths, path) || lstat(path, &status) < 0 || S_ISLNK(status.st_mode))
        return;
    bool contains_private_path = false;
    MAP_EACH (entry, private_paths)
        contains_private_path |= path_is_within(value_get_text(entry->key), path);
    allow_path(ruleset, path, contains_private_path ? LANDLOCK_ACCESS_FS_READ_DIR : READ_RIGHTS);
    autoerror struct error ignored = {0};
    autovalue struct value *names =
        contains_private_path ? directory_list(path, &ignored) : nullptr;
    LIST_EACH (name, names) {
        autofree char *child = path_join(path, value_get_text(name));
        allow_public_tree(ruleset, child, private_paths);
    }
}

static void allow_public_system(const struct ruleset *ruleset, struct landlock_policy *policy)
{
    if (!policy->private_paths) {
        policy->private_paths = visibility_find_private_paths(policy->system_directories, nullptr);
        LIST_EACH (home, policy->home_directories)
            map_put(policy->private_paths, value_ref(home), value_null());
    }
    LIST_EACH (directory, policy->system_directories)
        allow_public_tree(ruleset, value_get_text(directory), policy->private_paths);
}

static void allow_common_paths(const struct ruleset *ruleset, const struct consent *consent)
{
    /* resolv.conf is often a link into /run. */
    static const char *const readable[] = {"/proc",        "/sys",      "/dev/random",
                                           "/dev/urandom", "/dev/zero", "/etc/resolv.conf"};
    for (size_t i = 0; i < ARRAY_LEN(readable); i++)
        allow_path(ruleset, readable[i], READ_RIGHTS);
    allow_path(ruleset, "/dev/null", READ_RIGHTS | WRITE_RIGHTS);
    allow_installed_files(ruleset);
    allow_paths(ruleset, consent->readable_paths, READ_RIGHTS);
    allow_paths(ruleset, consent->writable_paths, ALL_RIGHTS);
    allow_paths(ruleset, consent->output_directories, WRITE_RIGHTS);
}

/* Ansible may be installed for the user, and reaches the nodes' sockets through `e2c exec`. */
static void allow_ansible(const struct ruleset *ruleset)
{
    static const char *const in_home[] = {".ansible.cfg", ".ansible/collections",
                                          ".ansible/plugins"};
    static const char *const in_prefix[] = {"bin", "lib", "pyvenv.cfg"};
    for (size_t i = 0; i < ARRAY_LEN(in_home); i++)
        allow_below(ruleset, getenv("HOME"), in_home[i], READ_RIGHTS);
    autofree char *program = path_find_program("ansible-playbook");
    autofree char *resolved = program ? realpath(program, nullptr) : nullptr;
    autofree char *bin_directory = path_get_parent(resolved ?: "/");
    autofree char *prefix = path_get_parent(bin_directory);
    bool is_system_wide = !resolved || path_is_within(prefix, "/usr");
    for (size_t i = 0; !is_system_wide && i < ARRAY_LEN(in_prefix); i++)
        allow_below(ruleset, prefix, in_prefix[i], READ_RIGHTS);
    allow_path(ruleset, getenv("E2C_NODES_DIR") ?: "/var/tmp",
               LANDLOCK_ACCESS_FS_READ_DIR | RIGHT_CONNECT);
    /* For the semaphores of Python's multiprocessing. */
    allow_path(ruleset, "/dev/shm", WRITE_RIGHTS | LANDLOCK_ACCESS_FS_READ_FILE);
}

/* A pattern has no inode, and a new file is created in its directory. The access policy still
 * checks each path. */
static void allow_enclosing_directories(const struct ruleset *ruleset,
                                        const struct consent *consent)
{
    LIST_EACH (path, consent->readable_paths) {
        const char *text = value_get_text(path);
        autofree char *prefix = xstrndup(text, strcspn(text, "*?[{"));
        autofree char *directory = xstrndup(prefix, (size_t)(path_get_basename(prefix) - prefix));
        if (!text_equal(prefix, text))
            allow_path(ruleset, directory, READ_RIGHTS);
    }
    LIST_EACH (path, consent->writable_paths) {
        autofree char *directory = find_existing_directory(value_get_text(path));
        allow_path(ruleset, directory, ALL_RIGHTS);
    }
    allow_paths(ruleset, consent->output_directories, ALL_RIGHTS);
}

int landlock_restrict_controller(struct landlock_policy *policy, struct error *err)
{
    const struct consent *consent = policy->consent;
    [[gnu::cleanup(close_ruleset)]] struct ruleset ruleset = {.fd = -1};
    if (create_ruleset(&ruleset, false, err) < 0)
        return -1;
    if (consent->runs_programs) {
        allow_public_system(&ruleset, policy);
    } else {
        ruleset.grantable_rights &= ~LANDLOCK_ACCESS_FS_EXECUTE;
        allow_paths(&ruleset, policy->system_directories, READ_RIGHTS);
    }
    if (consent->runs_ansible)
        allow_ansible(&ruleset);
    allow_path(&ruleset, policy->space->top, ALL_RIGHTS);
    allow_common_paths(&ruleset, consent);
    allow_enclosing_directories(&ruleset, consent);
    /* The nodes' liveness is read from a lock on their directory, which is in one of these. */
    const char *const bases[] = {getenv("E2C_NODES_DIR"), "/var/tmp", getenv("TMPDIR"), "/tmp"};
    for (size_t i = 0; i < ARRAY_LEN(bases); i++)
        allow_path(&ruleset, bases[i], LANDLOCK_ACCESS_FS_READ_DIR);
    return apply_ruleset(&ruleset, err);
}

/* Root's other capabilities bypass Landlock, as by reading /proc/PID/environ or a raw disk. */
[[nodiscard]] static int drop_capabilities(struct error *err)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    if (syscall(SYS_capget, &header, sets) < 0)
        return error_errno(err, "capget failed");
    uint32_t retained = sets[0].permitted & (CAP_TO_MASK(CAP_DAC_OVERRIDE) |
                                             CAP_TO_MASK(CAP_CHOWN) | CAP_TO_MASK(CAP_FOWNER));
    sets[0] = (struct __user_cap_data_struct){.effective = retained, .permitted = retained};
    sets[1] = (struct __user_cap_data_struct){0};
    return syscall(SYS_capset, &header, sets) < 0 ? error_errno(err, "capset failed") : 0;
}

struct confined_spawn {
    const struct ruleset *ruleset;
    void (*spawn)(void *);
    void *argument;
    struct error *err;
    int result;
};

/* Landlock, capabilities and keyrings are all attributes of a thread. */
static void *run_spawn_thread(void *context)
{
    struct confined_spawn *call = context;
    if (visibility_leave_session_keyring(call->err) < 0 || drop_capabilities(call->err) < 0 ||
        apply_ruleset(call->ruleset, call->err) < 0)
        call->result = -1;
    else
        call->spawn(call->argument);
    return nullptr;
}

int landlock_spawn(void *context, enum access_kind kind, void (*spawn)(void *), void *argument,
                   struct error *err)
{
    struct landlock_policy *policy = context;
    const struct workspace *space = policy->space;
    if (kind == ACCESS_ANSIBLE && policy->consent->is_on_testbed) {
        spawn(argument);
        return 0;
    }
    [[gnu::cleanup(close_ruleset)]] struct ruleset ruleset = {.fd = -1};
    if (create_ruleset(&ruleset, true, err) < 0)
        return -1;
    allow_public_system(&ruleset, policy);
    allow_common_paths(&ruleset, policy->consent);
    if (kind == ACCESS_ANSIBLE)
        allow_ansible(&ruleset);
    allow_path(&ruleset, space->top, READ_RIGHTS);
    const char *const writable[] = {space->scenario, space->artifacts, space->home, space->state};
    for (size_t i = 0; i < ARRAY_LEN(writable); i++)
        allow_path(&ruleset, writable[i], ALL_RIGHTS);

    struct confined_spawn call = {&ruleset, spawn, argument, err};
    pthread_t thread;
    errno = pthread_create(&thread, nullptr, run_spawn_thread, &call);
    if (errno != 0)
        return error_errno(err, "cannot create a thread");
    pthread_join(thread, nullptr);
    return call.result;
}

void landlock_policy_clear(struct landlock_policy *policy)
{
    value_unref(policy->private_paths);
}
