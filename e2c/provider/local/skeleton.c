/* The shared layer between the machine's files and each node's changes. */
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "local.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

constexpr int SMALL_FILE = 256 << 10;
constexpr int ENTRIES_PER_TREE = 4000; /* bounds the start-up time with a huge /opt or /srv */

static void copy_attributes(const char *copy, const struct stat *status)
{
    if (ids_are_identity_mapped() && lchown(copy, status->st_uid, status->st_gid) < 0)
        return;
    if (!S_ISLNK(status->st_mode))
        chmod(copy, status->st_mode & (S_ISDIR(status->st_mode) ? 07777 : 0777));
    utimensat(AT_FDCWD, copy, (struct timespec[]){status->st_atim, status->st_mtim},
              AT_SYMLINK_NOFOLLOW);
}

int skeleton_add_directory(const char *skeleton, const char *path, struct error *err)
{
    autofree char *copy = xasprintf("%s%s", skeleton, path);
    int result = mkdir(copy, 0755);
    if (result < 0 && errno == ENOENT) {
        autofree char *parent = path_get_parent(path);
        if (skeleton_add_directory(skeleton, parent, err) < 0)
            return -1;
        result = mkdir(copy, 0755);
    }
    if (result < 0)
        return errno == EEXIST ? 0 : error_errno(err, "cannot create the directory %s", copy);
    struct stat status;
    if (stat(path, &status) == 0)
        copy_attributes(copy, &status);
    return 0;
}

int skeleton_make_opaque(const char *skeleton, const char *path, struct error *err)
{
    autofree char *copy = xasprintf("%s%s", skeleton, path);
    if (setxattr(copy, "trusted.overlay.opaque", "y", 1, 0) < 0)
        return error_errno(err, "cannot hide %s from nodes", path);
    return 0;
}

static bool copy_link(const char *path, const char *copy)
{
    char target[PATH_MAX] = {0};
    return readlink(path, target, sizeof target - 1) > 0 && symlink(target, copy) == 0;
}

static bool copy_file(const char *path, const char *copy, off_t size)
{
    autoclose int from = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    autoclose int to = from < 0 ? -1 : open(copy, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (to < 0)
        return false;
    if (sendfile(to, from, nullptr, (size_t)size) == size)
        return true;
    unlink(copy);
    return false;
}

bool skeleton_add_copy(const char *skeleton, const char *path, const struct stat *status)
{
    autofree char *copy = xasprintf("%s%s", skeleton, path);
    bool is_small = S_ISREG(status->st_mode) && status->st_size <= SMALL_FILE;
    bool copied = S_ISLNK(status->st_mode) ? copy_link(path, copy)
                                           : is_small && copy_file(path, copy, status->st_size);
    if (copied)
        copy_attributes(copy, status);
    return copied;
}

int skeleton_add_file(const char *skeleton, const char *path, const char *text, size_t length,
                      mode_t mode, struct error *err)
{
    autofree char *copy = xasprintf("%s%s", skeleton, path);
    /* A copied symlink may exist, and would point to the machine's own file. */
    unlink(copy);
    autoclose int fd = open(copy, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0 || write_all(fd, text, length) < 0)
        return error_errno(err, "cannot write %s", copy);
    return 0;
}

int skeleton_add_sudo(const char *skeleton, struct error *err)
{
    static const char script[] =
        "#!/bin/sh\n"
        "# Root is this node's only user, and the real sudo needs others.\n"
        "user=\n"
        "while [ $# -gt 0 ]; do\n"
        "    case $1 in\n"
        "    -u | --user) user=$2; shift 2 ;;\n"
        "    -u*) user=${1#-u}; shift ;;\n"
        "    --user=*) user=${1#*=}; shift ;;\n"
        "    --) shift; break ;;\n"
        "    -[EHSnk] | -[EHSnk][EHSnk] | --preserve-env* | --non-interactive) shift ;;\n"
        "    -v) exit 0 ;;\n"
        "    -i) cd; shift; [ $# -gt 0 ] || set -- \"$SHELL\" -l ;;\n"
        "    -s) shift; [ $# -gt 0 ] || set -- \"$SHELL\" ;;\n"
        "    -*) user=\"$1\"; break ;;\n"
        "    *) break ;;\n"
        "    esac\n"
        "done\n"
        "[ \"${user:-root}\" = root ] && exec env \"$@\"\n"
        "echo \"sudo: '$user' needs a node with other users than root: see e2c doctor\" >&2\n"
        "exit 1\n";
    /* The copy of a linked directory would hide the link. */
    autofree char *directory = realpath("/usr/local/bin", nullptr);
    if (!directory)
        return 0;
    autofree char *path = path_join(directory, "sudo");
    if (skeleton_add_directory(skeleton, directory, err) < 0)
        return -1;
    return skeleton_add_file(skeleton, path, script, sizeof script - 1, 0755, err);
}

struct tree_copy {
    const char *skeleton;
    const struct value *private_directories;
    bool with_files;
    struct value *next_level;
    int budget;
};

static void copy_entry(struct tree_copy *copy, const char *directory, const struct dirent *entry)
{
    bool is_requested = entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN ||
                        (entry->d_type == DT_REG && copy->with_files);
    if (!is_requested || text_equal(entry->d_name, ".") || text_equal(entry->d_name, ".."))
        return;
    autofree char *path = path_join(directory, entry->d_name);
    struct stat status;
    if (layout_is_hidden_path(copy->private_directories, path) || lstat(path, &status) < 0)
        return;
    copy->budget--;
    autoerror struct error ignored = {0};
    if (S_ISREG(status.st_mode) && copy->with_files)
        skeleton_add_copy(copy->skeleton, path, &status);
    else if (S_ISDIR(status.st_mode) && access(path, R_OK | X_OK) == 0 &&
             skeleton_add_directory(copy->skeleton, path, &ignored) == 0)
        list_add(copy->next_level, value_string(path));
}

/* Breadth first, so that the budget is spent on the upper levels. */
static void copy_levels(struct tree_copy *copy, const char *top, int levels)
{
    autofree char *resolved = realpath(top, nullptr);
    copy->next_level = LIST(value_string(resolved));
    for (int level = 0; level < levels; level++) {
        autovalue struct value *directories = copy->next_level;
        copy->next_level = value_list();
        LIST_EACH (directory, directories) {
            DIR *listing = copy->budget > 0 ? opendir(value_get_text(directory)) : nullptr;
            if (!listing)
                continue;
            for (const struct dirent *entry = nullptr;
                 copy->budget > 0 && (entry = readdir(listing));)
                copy_entry(copy, value_get_text(directory), entry);
            closedir(listing);
        }
    }
    value_unref(copy->next_level);
}

void skeleton_add_system(const char *skeleton, const struct value *private_directories)
{
    static const struct {
        const char *top;
        int levels;
    } trees[] = {{"/etc", 3}, {"/usr", 2}, {"/usr/local", 2}, {"/usr/local/lib", 2},
                 {"/var", 2}, {"/opt", 1}, {"/srv", 1}};
    for (size_t i = 0; i < ARRAY_LEN(trees); i++) {
        struct tree_copy copy = {.skeleton = skeleton,
                                 .private_directories = private_directories,
                                 .with_files = text_equal(trees[i].top, "/etc"),
                                 .budget = ENTRIES_PER_TREE};
        copy_levels(&copy, trees[i].top, trees[i].levels);
    }
}
