#include "e2c/provider/visibility.h"

#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/keyctl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* More than there are cores, so that the reads of a cold disk overlap. */
constexpr size_t SCAN_THREAD_COUNT = 8;

static void add_directory(struct value *directories, const char *path)
{
    autofree char *resolved = realpath(path, nullptr);
    if (resolved && !text_equal(resolved, "/") && path_is_directory(resolved) &&
        !path_is_within_any(resolved, directories))
        list_add(directories, value_string(resolved));
}

/* /opt also holds data sets and projects. */
static bool is_software_prefix(const char *directory)
{
    static const char *const markers[] = {"bin", "sbin", "lib", "lib64"};
    for (size_t i = 0; i < ARRAY_LEN(markers); i++) {
        autofree char *path = path_join(directory, markers[i]);
        if (path_is_directory(path))
            return true;
    }
    autovalue struct value *search_path = text_split(getenv("PATH") ?: "", ':');
    LIST_EACH (entry, search_path) {
        if (path_is_within(value_get_text(entry), directory))
            return true;
    }
    return false;
}

struct value *visibility_list_system_directories(void)
{
    static const char *const paths[] = {
        "/usr", "/usr/local", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32",
        /* The package databases. */
        "/var/lib/dpkg", "/var/lib/apt", "/var/lib/ucf", "/var/cache/debconf", "/var/lib/rpm",
        "/var/lib/alternatives"};
    struct value *directories = value_list();
    for (size_t i = 0; i < ARRAY_LEN(paths); i++)
        add_directory(directories, paths[i]);
    autoerror struct error ignored = {0};
    autovalue struct value *names = directory_list("/opt", &ignored);
    LIST_EACH (name, names) {
        autofree char *path = path_join("/opt", value_get_text(name));
        if (is_software_prefix(path))
            add_directory(directories, path);
    }
    return directories;
}

struct queued_directory {
    char *path;
    bool has_private_parent;
};

/* The threads scan one level of the trees at a time. */
struct visibility_scan {
    const struct value *exempt;
    struct queued_directory *level;
    size_t level_count;
    atomic_size_t next_index;

    pthread_mutex_t mutex; /* guards the rest */
    struct queued_directory *next_level;
    size_t next_level_count;
    struct value *private_paths;
};

static void add_private_path(struct visibility_scan *scan, const char *path)
{
    pthread_mutex_lock(&scan->mutex);
    map_set(scan->private_paths, path, value_null());
    pthread_mutex_unlock(&scan->mutex);
}

static void enqueue_directory(struct visibility_scan *scan, const char *path,
                              bool has_private_parent)
{
    pthread_mutex_lock(&scan->mutex);
    *APPEND(scan->next_level, scan->next_level_count) =
        (struct queued_directory){xstrdup(path), has_private_parent};
    pthread_mutex_unlock(&scan->mutex);
}

/* Some distributions install sudo with the mode 4111. */
static bool is_public_file(mode_t mode)
{
    return (mode & S_IROTH) || ((mode & (S_ISUID | S_ISGID)) && (mode & S_IXOTH));
}

static bool contains_exempt_directory(const struct visibility_scan *scan, const char *path)
{
    LIST_EACH (directory, scan->exempt) {
        if (path_is_within(value_get_text(directory), path))
            return true;
    }
    return false;
}

static void scan_entry(struct visibility_scan *scan, const char *parent, int parent_fd,
                       bool is_parent_private, const struct dirent *entry)
{
    struct stat status = {.st_mode = DTTOIF(entry->d_type)};
    bool needs_status = !S_ISDIR(status.st_mode) && !S_ISLNK(status.st_mode);
    if (needs_status && fstatat(parent_fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        status.st_mode = 0;
    bool is_directory = S_ISDIR(status.st_mode);
    if (!is_parent_private && !is_directory &&
        (S_ISLNK(status.st_mode) || is_public_file(status.st_mode)))
        return;
    autofree char *path = path_join(parent, entry->d_name);
    if (is_directory && (!is_parent_private || contains_exempt_directory(scan, path)))
        enqueue_directory(scan, path, is_parent_private);
    else
        add_private_path(scan, path);
}

/* A private directory stays visible but empty, since programs expect directories such as
 * /etc/sudoers.d to exist. */
static void scan_directory(struct visibility_scan *scan, const struct queued_directory *directory)
{
    if (path_is_within_any(directory->path, scan->exempt))
        return;
    int fd = open(directory->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    DIR *listing = fd < 0 || fstat(fd, &status) < 0 ? nullptr : fdopendir(fd);
    if (!listing) {
        close_fd(&fd);
        add_private_path(scan, directory->path);
        return;
    }
    bool is_private = directory->has_private_parent || (~status.st_mode & (S_IROTH | S_IXOTH));
    for (const struct dirent *entry = nullptr; errno = 0, entry = readdir(listing);) {
        if (!text_equal(entry->d_name, ".") && !text_equal(entry->d_name, ".."))
            scan_entry(scan, directory->path, fd, is_private, entry);
    }
    if (errno != 0)
        add_private_path(scan, directory->path);
    closedir(listing);
}

static void *scan_level(void *context)
{
    struct visibility_scan *scan = context;
    for (size_t index = 0; (index = scan->next_index++) < scan->level_count;) {
        scan_directory(scan, &scan->level[index]);
        free(scan->level[index].path);
    }
    return nullptr;
}

struct value *visibility_find_private_paths(const struct value *directories,
                                            const struct value *exempt)
{
    struct visibility_scan scan = {
        .exempt = exempt, .mutex = PTHREAD_MUTEX_INITIALIZER, .private_paths = value_map()};
    LIST_EACH (directory, directories)
        enqueue_directory(&scan, value_get_text(directory), false);
    while (scan.next_level_count > 0) {
        scan.level = STEAL(scan.next_level);
        scan.level_count = scan.next_level_count;
        scan.next_level_count = scan.next_index = 0;
        pthread_t threads[SCAN_THREAD_COUNT - 1];
        size_t thread_count = 0;
        while (thread_count < ARRAY_LEN(threads) &&
               pthread_create(&threads[thread_count], nullptr, scan_level, &scan) == 0)
            thread_count++;
        scan_level(&scan);
        while (thread_count > 0)
            pthread_join(threads[--thread_count], nullptr);
        free(scan.level);
    }
    return scan.private_paths;
}

int visibility_leave_session_keyring(struct error *err)
{
    /* With these two errors, a child cannot use keyrings either. */
    if (syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, nullptr) < 0 && errno != ENOSYS &&
        errno != EPERM)
        return error_errno(err, "cannot leave the session keyring");
    return 0;
}
