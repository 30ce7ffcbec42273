#include "e2c/record/provenance/listing.h"

#include "e2c/record/provenance/long_path.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"
#include "e2c/record/archive_format.h"
#include "e2c/record/recorder.h"

#include <fnmatch.h>
#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

char *escape_file_name(const char *name)
{
    struct buffer text = {0};
    for (const char *cursor = name; *cursor;) {
        size_t length = strcspn(cursor, "\n\t");
        text_add_printable(&text, cursor, length);
        cursor += length;
        if (*cursor)
            buffer_printf(&text, "\\x%02x", *cursor++);
    }
    return buffer_steal(&text);
}

static bool is_state_name(const char *name)
{
    return text_is_one_of(
        name, (const char *const[]){".e2c", ".e2c_env", ".git", ".hg", ".svn", nullptr});
}

bool has_non_input_name(const char *name)
{
    static const char result[] = "?(sweep-|monitor-)[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]-"
                                 "[0-9][0-9][0-9][0-9][0-9][0-9]?(-+([0-9]))";
    return is_state_name(name) || fnmatch(result, name, FNM_EXTMATCH) == 0;
}

/* A data set may also be named by date, so a result directory must also contain a marker file. */
static bool is_excluded_path(const char *path)
{
    static const char *const markers[] = {"run.json", "sweep.json", "e2clab.log", "monitoring-data",
                                          "SHA256SUMS"};
    bool may_be_unpacked =
        fnmatch("e2c-+([0-9])-+([0-9])", path_get_basename(path), FNM_EXTMATCH) == 0;
    if (!may_be_unpacked && !has_non_input_name(path_get_basename(path)))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(markers); i++) {
        autofree char *marker = path_join(path, markers[i]);
        if (path_exists(marker))
            return true;
    }
    return is_state_name(path_get_basename(path));
}

struct directory_walk {
    struct listing *listing;
    const char *root;
    struct listing_rules rules;
};

/* The ancestors of the current directory, for detecting link cycles. */
struct ancestor {
    const struct ancestor *outer;
    dev_t device;
    ino_t inode;
    bool is_outside; /* a link was followed to reach it */
};

static bool is_ancestor(const struct ancestor *ancestor, const struct stat *status)
{
    while (ancestor && (ancestor->device != status->st_dev || ancestor->inode != status->st_ino))
        ancestor = ancestor->outer;
    return ancestor != nullptr;
}

/* Returns whether a copy of the link would still resolve to the same file. */
static bool can_copy_link(const struct directory_walk *walk, const struct listing_entry *item)
{
    autofree char *real = realpath(item->path, nullptr);
    if (!link_is_confined(item->name, item->target) ||
        (real && !path_strip_prefix(real, walk->root)))
        return false;
    for (char *slash = nullptr;
         real && !path_is_directory(item->path) && (slash = strrchr(real, '/')) &&
         path_strip_prefix(real, walk->root) && !text_equal(real, walk->root);) {
        if (is_excluded_path(real))
            return false;
        *slash = '\0';
    }
    return true;
}

/* Returns whether it followed a link. */
static bool stat_entry(const struct directory_walk *walk, struct listing_entry *item,
                       const struct ancestor *ancestor)
{
    autoalias struct path_alias alias = path_alias_open(item->path);
    if (lstat(alias.path, &item->status) < 0)
        item->status = (struct stat){0};
    mode_t mode = item->status.st_mode;
    mode_t needed = S_ISDIR(mode) ? S_IRUSR | S_IXUSR : S_ISREG(mode) ? S_IRUSR : 0;
    if (walk->rules.changed_modes && (mode & needed) != needed && geteuid() != 0 &&
        chmod(alias.path, mode | needed) == 0)
        list_add(walk->rules.changed_modes, LIST(value_string(item->path), value_int(mode)));
    if (!S_ISLNK(item->status.st_mode))
        return false;
    char target[PATH_MAX];
    ssize_t length = readlink(alias.path, target, sizeof target);
    item->target = xstrndup(target, length < 0 ? 0 : (size_t)length);
    if (!walk->rules.lists_inputs || (!ancestor->is_outside && can_copy_link(walk, item)))
        return false;
    free(STEAL(item->target));
    if ((access_policy_is_enabled() && !access_policy_contains_path(item->path)) ||
        stat(item->path, &item->status) < 0 || is_ancestor(ancestor, &item->status))
        item->status = (struct stat){0};
    return true;
}

/* procfs and sysfs files are not data: some block when read, and some are endless. */
static bool is_pseudo_file(const struct listing_entry *item, const struct ancestor *ancestor)
{
    struct statfs system;
    return item->status.st_dev != ancestor->device && !item->target &&
           statfs(item->path, &system) == 0 &&
           (system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC);
}

bool file_is_own_output(const struct stat *file)
{
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        struct stat output_status;
        if (fstat(fd, &output_status) == 0 && output_status.st_dev == file->st_dev &&
            output_status.st_ino == file->st_ino)
            return true;
    }
    return false;
}

/* Logs and archives are written in the top-level directory, so only files there are examined. */
static bool is_skipped(const struct directory_walk *walk, const char *path, bool is_top_level)
{
    struct stat status;
    if (!walk->rules.lists_inputs)
        return false;
    if (is_top_level && stat(path, &status) == 0 && S_ISREG(status.st_mode))
        return file_is_own_output(&status) ||
               (walk->rules.skips_archives && is_e2c_archive(path)) || is_excluded_path(path);
    return is_excluded_path(path);
}

[[nodiscard]] static int list_directory(const struct directory_walk *walk, const char *directory,
                                        const struct ancestor *ancestor, struct error *err)
{
    struct listing *listing = walk->listing;
    autofree char *path = path_join(walk->root, directory);
    struct path_alias alias = path_alias_open(path);
    autovalue struct value *names = directory_list(alias.path, err);
    path_alias_clear(&alias);
    LIST_EACH (name, names) {
        autofree char *inner = path_join(path, value_get_text(name));
        if (is_skipped(walk, inner, !*directory))
            continue;
        listing->is_truncated |= walk->rules.limit > 0 && listing->count >= walk->rules.limit;
        if (listing->is_truncated)
            break;
        size_t index = listing->count;
        struct listing_entry *item = APPEND(listing->items, listing->count);
        *item = (struct listing_entry){path_join(directory, value_get_text(name)), STEAL(inner)};
        bool is_outside = stat_entry(walk, item, ancestor) || ancestor->is_outside;
        item->is_behind_link = is_outside;
        if (is_pseudo_file(item, ancestor))
            item->status = (struct stat){0};
        struct ancestor next = {ancestor, item->status.st_dev, item->status.st_ino, is_outside};
        autoerror struct error ignored = {0};
        if (S_ISDIR(item->status.st_mode) && list_directory(walk, item->name, &next, &ignored) < 0)
            listing->items[index].status = (struct stat){0};
    }
    return names ? 0 : -1;
}

int listing_create(struct listing *listing, const char *directory, struct listing_rules rules,
                   struct error *err)
{
    struct stat status;
    autofree char *root = path_resolve(directory, err);
    if (!root)
        return -1;
    if (stat(root, &status) < 0)
        return error_errno(err, "cannot list %s", directory);
    return list_directory(&(struct directory_walk){listing, root, rules}, "",
                          &(struct ancestor){nullptr, status.st_dev, status.st_ino}, err);
}

void listing_restore_modes(const struct value *changed_modes)
{
    for (size_t i = value_get_count(changed_modes); i-- > 0;) {
        const struct value *change = list_get(changed_modes, i);
        autoalias struct path_alias alias = path_alias_open(value_get_text(list_get(change, 0)));
        chmod(alias.path, (mode_t)value_as_int(list_get(change, 1), 0) & ALLPERMS);
    }
}

void listing_clear(struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        free(listing->items[i].name);
        free(listing->items[i].path);
        free(listing->items[i].target);
    }
    free(listing->items);
    *listing = (struct listing){0};
}
