/* The sending half: lists a tree and reads the requested files. */
#include "parts.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { MAX_REPORTED_PROBLEMS = 5 };
enum { MAX_BROADCAST_FILES = 500000 }; /* their list must fit in one frame */

struct ancestor {
    const struct stat *status;
    const struct ancestor *parent;
};

static int record_read_error(struct tree_source *source, const char *path)
{
    list_add(source->problems, value_printf("cannot read %s: %s", path, strerror(errno)));
    return 0;
}

/* Whether the link `name` points out of the transfer. */
static bool is_unsafe_link(const char *name, const char *target)
{
    int depth = 0;
    for (const char *slash = name; (slash = strchr(slash, '/')); slash++)
        depth++;
    autovalue struct value *parts = text_split(target, '/');
    LIST_EACH (item, parts) {
        const char *part = value_get_text(item);
        if (text_equal(part, "..") && --depth < 0)
            return true;
        depth += part[0] && !text_equal(part, ".") && !text_equal(part, "..");
    }
    return target[0] == '/';
}

/* Fills `status`, and `*target` for a symlink that is not followed. */
[[nodiscard]] static int stat_entry(const struct tree_source *source, const char *path,
                                    const char *name, struct stat *status, char **target)
{
    if (lstat(path, status) < 0)
        return -1;
    if (!S_ISLNK(status->st_mode))
        return 0;
    char text[PATH_MAX] = "";
    if (readlink(path, text, sizeof text - 1) < 0)
        return -1;
    if (source->options->copy_links || (source->options->follow_valid_links && path_exists(path)) ||
        (source->options->copy_dirlinks && path_is_directory(path)) ||
        (source->options->copy_unsafe_links && is_unsafe_link(name, text))) {
        /* A command that was consented to may have created the link. */
        autoerror struct error denial = {0};
        if (access_policy_check_read(path, (struct source_location){0}, &denial) == 0)
            return stat(path, status);
        errno = EACCES;
        return -1;
    }
    *target = xstrdup(text);
    return 0;
}

static bool is_listed(const struct tree_source *source, const char *name, mode_t mode,
                      const char *target)
{
    if (!text_equal(name, ".") &&
        tree_rules_match(source->rules, name, S_ISDIR(mode), false) == '-')
        return false;
    if (S_ISDIR(mode))
        return source->options->recursive || source->options->dirs;
    return !target || !source->options->safe_links || !is_unsafe_link(name, target);
}

[[nodiscard]] static int add_entry(struct tree_source *source, const char *path, const char *name,
                                   const struct stat *status, const char *target, struct error *err)
{
    mode_t mode = status->st_mode;
    const char *change =
        S_ISDIR(mode) ? source->options->directory_chmod : source->options->file_chmod;
    autovalue struct value *steps = change && !target ? text_split(change, ',') : nullptr;
    LIST_EACH (step, steps) {
        if (mode_change(value_get_text(step), &mode, err) < 0)
            return -1;
    }
    size_t index = source->listing.count;
    *APPEND(source->paths, index) = xstrdup(path);
    *APPEND(source->listing.entries, source->listing.count) = (struct tree_entry){
        xstrdup(name),   xstrdup(target), mode,           status->st_size,
        status->st_mtim, status->st_uid,  status->st_gid,
    };
    return tree_pause(source->side, index, err);
}

static void drop_last_entry(struct tree_source *source)
{
    size_t last = --source->listing.count;
    free(source->listing.entries[last].name);
    free(source->listing.entries[last].target);
    free(source->paths[last]);
}

static int walk_entry(struct tree_source *source, const char *path, const char *name,
                      const struct ancestor *parent, struct error *err);

[[nodiscard]] static int walk_directory(struct tree_source *source, const char *path,
                                        const char *name, const struct ancestor *self,
                                        struct error *err)
{
    for (const struct ancestor *ancestor = self->parent; ancestor; ancestor = ancestor->parent) {
        if (ancestor->status->st_dev != self->status->st_dev) {
            if (source->options->one_file_system)
                return 0;
        } else if (ancestor->status->st_ino == self->status->st_ino) {
            errno = ELOOP;
            return record_read_error(source, path);
        }
    }
    autoerror struct error problem = {0};
    autovalue struct value *children = directory_list(path, &problem);
    if (!children)
        list_add(source->problems, value_string(problem.message));
    LIST_EACH (child, children) {
        autofree char *child_path = path_join(path, value_get_text(child));
        autofree char *child_name =
            path_join(text_equal(name, ".") ? "" : name, value_get_text(child));
        if (walk_entry(source, child_path, child_name, self, err) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static int walk_entry(struct tree_source *source, const char *path, const char *name,
                                    const struct ancestor *parent, struct error *err)
{
    struct stat status;
    autofree char *target = nullptr;
    if (stat_entry(source, path, name, &status, &target) < 0) {
        int cause = errno;
        bool is_relevant = is_listed(source, name, S_IFREG, nullptr);
        errno = cause;
        return is_relevant ? record_read_error(source, path) : 0;
    }
    if (!is_listed(source, name, status.st_mode, target))
        return 0;
    if (add_entry(source, path, name, &status, target, err) < 0)
        return -1;
    bool is_top = text_equal(name, ".");
    if (!S_ISDIR(status.st_mode) || !(is_top || source->options->recursive))
        return 0;
    size_t count = source->listing.count;
    const struct value *outer = source->rules;
    autovalue struct value *inner = nullptr;
    if (source->options->filter_files && !(inner = tree_rules_enter(outer, path, name, err)))
        return -1;
    source->rules = inner ?: outer;
    int result = walk_directory(source, path, name, &(struct ancestor){&status, parent}, err);
    source->rules = outer;
    if (result < 0)
        return -1;
    if (!is_top && count == source->listing.count && source->options->prune_empty_dirs)
        drop_last_entry(source);
    return 0;
}

[[nodiscard]] static int walk_top(struct tree_source *source, const char *path, struct error *err)
{
    const char *name = path_get_basename(path);
    return walk_entry(source, path, !name[0] || text_equal(name, "..") ? "." : name, nullptr, err);
}

[[nodiscard]] static int walk_matches(struct tree_source *source, const char *pattern,
                                      struct error *err)
{
    struct stat status;
    if (lstat(pattern, &status) == 0)
        return walk_top(source, pattern, err);
    int cause = errno;
    [[gnu::cleanup(globfree)]] glob_t found = {0};
    if (!source->options->glob || glob(pattern, GLOB_BRACE, nullptr, &found) != 0) {
        errno = cause;
        bool may_miss = cause == ENOENT && source->options->ignore_missing_args;
        return may_miss ? 0 : error_errno(err, "cannot read %s", pattern);
    }
    for (size_t i = 0; i < found.gl_pathc; i++) {
        /* A pattern inside the allowed paths can match a path outside them, as ".?" does. */
        if (access_policy_contains_path(pattern) &&
            access_policy_check_read(found.gl_pathv[i], (struct source_location){0}, err) < 0)
            return -1;
        if (walk_top(source, found.gl_pathv[i], err) < 0)
            return -1;
    }
    return 0;
}

struct tree_source *tree_source_create(const struct tree_side *side, const char *source,
                                       const struct tree_options *options, struct error *err)
{
    scoped(tree_source) struct tree_source *created = xmalloc(sizeof *created);
    *created = (struct tree_source){
        .side = side, .options = options, .rules = options->rules, .problems = value_list()};
    return walk_matches(created, source, err) < 0 ? nullptr : STEAL(created);
}

void tree_source_destroy(struct tree_source *source)
{
    if (!source)
        return;
    for (size_t i = 0; i < source->listing.count; i++)
        free(source->paths[i]);
    free(source->paths);
    tree_listing_clear(&source->listing);
    value_unref(source->problems);
    free(source);
}

/* Small files share an item, so that a tree of them costs few frames. */
struct chunk_batch {
    tree_sink *sink;
    void *context;
    struct value *pieces;
    size_t size;
    char *scratch;
};

[[nodiscard]] static int flush_batch(struct chunk_batch *batch, struct error *err)
{
    struct value *pieces = batch->pieces;
    batch->pieces = value_list();
    batch->size = 0;
    return batch->sink(batch->context, pieces, err);
}

/* Reads to the end, whatever size was listed: a log grows, and files in /proc claim to be empty. */
[[nodiscard]] static int read_file(struct tree_source *source, size_t index,
                                   struct chunk_batch *batch, struct error *err)
{
    autoclose int fd = open(source->paths[index], O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    for (bool is_last = false; !is_last;) {
        ssize_t count = fd < 0 ? -1 : read_all(fd, batch->scratch, TRANSFER_STEP);
        if (count < 0)
            record_read_error(source, source->paths[index]);
        is_last = count < TRANSFER_STEP;
        struct value *bytes = count < 0 ? value_null() : value_bytes(batch->scratch, (size_t)count);
        list_add(batch->pieces, LIST(value_int((int64_t)index), bytes, value_bool(is_last)));
        batch->size += count < 0 ? 0 : (size_t)count;
        bool is_full =
            batch->size >= TRANSFER_STEP || value_get_count(batch->pieces) >= TREE_BATCH / 4;
        if (is_full && flush_batch(batch, err) < 0)
            return -1;
    }
    return 0;
}

/* Stores in `indexes` the requested files that differ from the receiver's. Returns their number, or
 * -1. */
[[nodiscard]] static ssize_t select_files(const struct tree_source *source,
                                          const struct value *requested, size_t *indexes,
                                          struct error *err)
{
    ssize_t count = 0;
    LIST_EACH (request, requested) {
        size_t index = (size_t)value_as_int(list_get(request, 0) ?: request, -1);
        if (index >= source->listing.count || !S_ISREG(source->listing.entries[index].mode))
            return error_set(err, "the other side asked for a file that was not offered");
        const char *old_checksum = value_get_text(list_get(request, 1));
        autoerror struct error ignored = {0}; /* read_file() reports it */
        autofree char *checksum =
            old_checksum ? source->side->checksum(source->paths[index], &ignored) : nullptr;
        if (!checksum || !text_equal(checksum, old_checksum))
            indexes[count++] = index;
    }
    return count;
}

/* Returns the number of bytes that were delivered, or -1. */
[[nodiscard]] static int64_t broadcast_files(const struct tree_source *source,
                                             const size_t *indexes, size_t count, struct error *err)
{
    autofree struct blob_segment *segments = xcalloc(count + 1, sizeof *segments);
    autovalue struct value *files = value_list();
    for (size_t i = 0; i < count; i++) {
        segments[i] = (struct blob_segment){.path = source->paths[indexes[i]],
                                            .size = source->listing.entries[indexes[i]].size};
        list_add(files, LIST(value_int((int64_t)indexes[i]), value_int(segments[i].size)));
    }
    return source->side->broadcast(source->side->context, (struct blob_reader){segments, count},
                                   files, source->listing.count, err);
}

int tree_source_read(struct tree_source *source, const struct value *requested, tree_sink *sink,
                     void *context, struct error *err)
{
    autofree size_t *indexes = xcalloc(value_get_count(requested) + 1, sizeof *indexes);
    ssize_t count = select_files(source, requested, indexes, err);
    if (count < 0)
        return -1;
    size_t blob_count = source->side->broadcast ? MIN((size_t)count, MAX_BROADCAST_FILES) : 0;
    int64_t offset =
        source->side->broadcast ? broadcast_files(source, indexes, blob_count, err) : 0;
    if (offset < 0)
        return -1;
    /* Empty files are delivered with the bytes before them. */
    size_t next = 0;
    for (bool has_delivered = offset > 0; has_delivered && next < blob_count &&
                                          source->listing.entries[indexes[next]].size <= offset;)
        offset -= source->listing.entries[indexes[next++]].size;

    autofree char *scratch = xmalloc(TRANSFER_STEP);
    struct chunk_batch batch = {sink, context, value_list(), 0, scratch};
    /* The broadcast ended within a file because that has changed, so its first part is discarded.
     */
    if (offset > 0)
        list_add(batch.pieces,
                 LIST(value_int((int64_t)indexes[next]), value_null(), value_bool(false)));
    int status = 0;
    for (; status == 0 && next < (size_t)count; next++)
        status = read_file(source, indexes[next], &batch, err);
    if (status == 0 && value_get_count(batch.pieces) > 0)
        status = flush_batch(&batch, err);
    value_unref(batch.pieces);
    return status;
}

int tree_source_finish(struct tree_source *source, struct error *err)
{
    size_t count = value_get_count(source->problems);
    if (count == 0)
        return 0;
    autobuffer struct buffer text = {0};
    for (size_t i = 0; i < count && i < MAX_REPORTED_PROBLEMS; i++)
        buffer_printf(&text, "%s; ", value_get_text(list_get(source->problems, i)));
    if (count > MAX_REPORTED_PROBLEMS)
        buffer_printf(&text, "and %zu more; ", count - MAX_REPORTED_PROBLEMS);
    return error_set(err, "%sthe other files were transferred", buffer_get_text(&text));
}

bool tree_source_exists(const char *source)
{
    struct stat status;
    [[gnu::cleanup(globfree)]] glob_t found = {0};
    return lstat(source, &status) == 0 || glob(source, GLOB_BRACE, nullptr, &found) == 0;
}
