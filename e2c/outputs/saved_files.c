#include "e2c/outputs/saved_files.h"

#include "e2c/base/blocking.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"
#include "e2c/outputs/reserved.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define INDEX_NAME "saved-files.jsonl"

constexpr size_t MAX_LISTED_FILES = 5;
constexpr size_t BLOCK_BYTES = 256 << 10;

static struct value *origins; /* maps each saved path to the description of its origin */
/* Maps each preserved path, without its version, to the last version. */
static struct value *versions;
static struct value *last_origin;            /* shared by the files of one tree */
static struct value *preserved, *redirected; /* sets of lines for saved_files_report() */

static void load_index(const char *directory)
{
    autofree char *path = path_join(directory, INDEX_NAME);
    autobuffer struct buffer text = {0};
    /* Most runs have no index; SIGKILL may truncate its last line. */
    autoerror struct error ignored = {0};
    (void)file_read(path, SIZE_MAX, &text, &ignored);
    autovalue struct value *lines = text_split(buffer_get_text(&text), '\n');
    LIST_EACH (line, lines) {
        autovalue struct value *entry =
            value_from_json(line->string.text, line->string.length, &ignored);
        if (map_get_text(entry, "path"))
            map_set(origins, map_get_text(entry, "path"), value_ref(map_get(entry, "origin")));
    }
}

/* A later command of the same run, repeat series or sweep continues the earlier commands'
 * indexes. */
static void load_indexes(const struct file_origin *origin)
{
    static int loaded_repeat = -1;
    if (origin->repeat <= loaded_repeat)
        return;
    loaded_repeat = origin->repeat;
    origins = origins ?: value_map();
    versions = versions ?: value_map();
    autofree char *parent = path_get_parent(origin->result_directory);
    bool is_sweep = !text_equal(parent, origin->scenario_directory);
    autoerror struct error ignored = {0};
    autovalue struct value *names = directory_list(parent, &ignored);
    size_t current_index = 0;
    while (current_index < value_get_count(names) &&
           !text_equal(value_get_text(list_get(names, current_index)),
                       path_get_basename(origin->result_directory)))
        current_index++;
    for (size_t i = 0; i < value_get_count(names); i++) {
        autofree char *directory = path_join(parent, value_get_text(list_get(names, i)));
        if (is_sweep || (i <= current_index && current_index - i <= (size_t)origin->repeat))
            load_index(directory);
    }
}

/* The description of `origin`, borrowed. */
static const struct value *describe_origin(const struct file_origin *origin)
{
    autovalue struct value *description =
        MAP({"node", value_string(origin->node)}, {"source", value_string(origin->source)},
            {"app_conf", value_string(origin->app_conf)},
            {"run", value_string(path_get_basename(origin->result_directory))});
    if (!last_origin || !value_equal(description, last_origin)) {
        value_unref(last_origin);
        last_origin = STEAL(description);
    }
    return last_origin;
}

static void add_line(struct value **lines, char *line)
{
    autofree char *owned = line;
    *lines = *lines ?: value_map();
    map_set(*lines, owned, value_null());
}

static const char *get_display_path(const struct file_origin *origin, const char *path)
{
    return path_strip_prefix(path, origin->result_directory) ?: path;
}

char *saved_file_redirect(const struct file_origin *origin, const char *path)
{
    char *new_path = reserved_path_redirect(origin->scenario_directory, path);
    if (!new_path)
        return xstrdup(path);
    size_t start = 0;
    while (path[start] == new_path[start])
        start++;
    int end = (int)(start + strcspn(path + start, "/"));
    autofree char *from = xstrndup(path, (size_t)end);
    autofree char *to = xstrndup(new_path, (size_t)end + strlen(REDIRECT_PREFIX));
    add_line(&redirected,
             xasprintf("%s -> %s", get_display_path(origin, from), get_display_path(origin, to)));
    return new_path;
}

struct comparison {
    int fd;
    int prefix_fd;
    char *blocks; /* two of BLOCK_BYTES */
    bool is_prefix;
};

static void compare_files(void *context)
{
    struct comparison *comparison = context;
    char *block = comparison->blocks, *prefix_block = block + BLOCK_BYTES;
    ssize_t length = 0;
    while ((length = read_all(comparison->prefix_fd, prefix_block, BLOCK_BYTES)) > 0) {
        if (read_all(comparison->fd, block, (size_t)length) != length ||
            memcmp(block, prefix_block, (size_t)length) != 0)
            break;
    }
    comparison->is_prefix = length == 0;
}

/* Whether the file `path` begins with the content of `prefix_fd`. */
static bool file_starts_with(const char *path, int prefix_fd, bool may_suspend)
{
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || prefix_fd < 0)
        return false;
    autofree char *blocks = xmalloc(2 * BLOCK_BYTES);
    struct comparison comparison = {fd, prefix_fd, blocks};
    if (may_suspend)
        blocking_call(compare_files, &comparison);
    else
        compare_files(&comparison);
    return comparison.is_prefix;
}

/* Sets errno on failure, to EEXIST if `to` exists. */
[[nodiscard]] static int copy_file(const char *from, const char *to, mode_t mode,
                                   int (*copy_data)(int output_fd, int input_fd))
{
    autoclose int input = open(from, O_RDONLY | O_CLOEXEC);
    autoclose int output = input < 0 ? -1 : open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (output < 0)
        return -1;
    if (copy_data(output, input) == 0 && close(steal_fd(&output)) == 0)
        return 0;
    int code = errno;
    unlink(to);
    errno = code;
    return -1;
}

/* Returns the path of the copy. */
[[nodiscard]] static char *store_version(const struct file_origin *origin, const char *node,
                                         const char *path, const char *old_path, mode_t mode,
                                         struct error *err)
{
    const char *name = path_strip_prefix(path, origin->result_directory) ?: path_get_basename(path);
    autofree char *directory = xasprintf("%s/replaced/%s", origin->result_directory,
                                         node && path_is_safe_relative(node) ? node : "unknown");
    autofree char *key = path_join(directory, name);
    for (int64_t version = map_get_int(versions, key, 0) + 1;; version++) {
        autofree char *copy = xasprintf("%s/%" PRId64 "/%s", directory, version, name);
        autofree char *parent = path_get_parent(copy);
        bool has_parent = directory_create(parent, 0777, err) == 0;
        if (has_parent &&
            (link(old_path, copy) == 0 || copy_file(old_path, copy, mode, copy_file_data) == 0)) {
            error_clear(err);
            map_set(versions, key, value_int(version));
            return STEAL(copy);
        }
        int code = has_parent ? errno : err->code;
        if (code != EEXIST && code != ENOTDIR) {
            errno = code;
            error_errno(err, "cannot preserve %s as %s", path, copy);
            return nullptr;
        }
    }
}

/* A results.csv that no task saved was generated by e2c, and is regenerated from the events. */
static bool is_always_preserved(const struct file_origin *origin, const char *path)
{
    const char *name = path_strip_prefix(path, origin->result_directory);
    return name && !text_equal(name, "results.csv");
}

/* Returns 1, having done nothing, if another fiber replaced `old_path` during the comparison. */
[[nodiscard]] static int try_preserve(const struct file_origin *origin, const char *path,
                                      const char *old_path, const char *new_path, bool may_suspend,
                                      struct error *err)
{
    struct stat old, new, current;
    if (lstat(old_path, &old) < 0 || !S_ISREG(old.st_mode))
        return 0;
    load_indexes(origin);
    autovalue struct value *previous = value_ref(map_get(origins, path));
    if (!previous && !is_always_preserved(origin, path))
        return 0;
    /* A log that is fetched again after it has grown loses nothing. */
    if (new_path && stat(new_path, &new) == 0 &&
        (new.st_size == old.st_size ||
         (previous && value_equal(previous, describe_origin(origin))))) {
        /* While it is open, no other file can get its inode number. */
        autoclose int old_fd = open(old_path, O_RDONLY | O_CLOEXEC);
        bool is_prefix = file_starts_with(new_path, old_fd, may_suspend);
        if (may_suspend && (lstat(old_path, &current) < 0 || current.st_ino != old.st_ino))
            return 1;
        if (is_prefix)
            return 0;
    }

    autofree char *copy = store_version(origin, map_get_text(previous, "node"), path, old_path,
                                        old.st_mode & 0777, err);
    if (!copy)
        return -1;
    const char *from = get_display_path(origin, path), *to = get_display_path(origin, copy);
    add_line(&preserved, xasprintf("%s -> %s", from, to));
    event_emit("file_replaced", MAP({"path", value_string(from)}, {"copy", value_string(to)},
                                    {"origin", value_ref(previous)}));
    return 0;
}

int saved_file_preserve(const struct file_origin *origin, const char *path, const char *old_path,
                        const char *new_path, struct error *err)
{
    /* One at a time, or N nodes that save to one path would repeat about N * N / 2 comparisons. */
    static struct semaphore large_comparisons = {.available = 1};
    struct stat old;
    if (!new_path || lstat(old_path, &old) < 0 || (size_t)old.st_size <= BLOCK_BYTES)
        return try_preserve(origin, path, old_path, new_path, false, err);
    semaphore_acquire(&large_comparisons);
    int result = 1;
    while (result > 0)
        result = try_preserve(origin, path, old_path, new_path, true, err);
    semaphore_release(&large_comparisons);
    return result;
}

/* Returns the path of the result directory's copy of the output `path`, or NULL. */
static char *get_mirror_path(const struct file_origin *origin, const char *path)
{
    if (!origin->artifacts_directory || path_strip_prefix(path, origin->result_directory))
        return nullptr;
    const char *in_artifacts = path_strip_prefix(path, origin->artifacts_directory);
    const char *name = in_artifacts ?: path_strip_prefix(path, origin->scenario_directory);
    return name ? xasprintf("%s/saved-files/%s/%s", origin->result_directory,
                            in_artifacts ? "artifacts" : "scenario", name)
                : nullptr;
}

/* Copies instead of hard-linking, so that editing the original cannot change a stored result.
 * Anything removed from the mirror here was preserved when the original was replaced. */
[[nodiscard]] static int mirror_file(const struct file_origin *origin, const char *path,
                                     struct error *err)
{
    autofree char *mirror = get_mirror_path(origin, path);
    struct stat status;
    if (!mirror || lstat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return 0;
    autofree char *parent = path_get_parent(mirror);
    if (access(mirror, F_OK) < 0 && errno == ENOTDIR) { /* a directory has replaced a file */
        autofree char *ancestor = xstrdup(parent);
        while (unlink(ancestor) < 0 && errno == ENOTDIR)
            *strrchr(ancestor, '/') = '\0';
    }
    if (directory_create(parent, 0777, err) < 0 || tree_remove(mirror, err) < 0)
        return -1;
    /* A fiber that replaces `path` meanwhile unlinks this copy and makes its own. */
    if (copy_file(path, mirror, status.st_mode & 0777, blocking_copy_data) < 0)
        return error_errno(err, "cannot write %s", mirror);
    return 0;
}

[[nodiscard]] static int record_origin(const struct file_origin *origin, const char *path,
                                       struct error *err)
{
    load_indexes(origin);
    const struct value *description = describe_origin(origin);
    if (map_get(origins, path) == description)
        return 0;
    map_set(origins, path, value_ref(description));
    if (is_always_preserved(origin, path))
        return 0;
    autovalue struct value *entry =
        MAP({"path", value_string(path)}, {"origin", value_ref(description)});
    autobuffer struct buffer line = {0};
    value_print_json(&line, entry, (struct json_style){0});
    buffer_add_char(&line, '\n');
    autofree char *index = path_join(origin->result_directory, INDEX_NAME);
    autoclose int fd = open(index, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (fd < 0 || write_all(fd, line.data, line.length) < 0)
        return error_errno(err, "cannot write %s", index);
    return 0;
}

int saved_file_register(const struct file_origin *origin, const char *path, struct error *err)
{
    /* The origin comes first: the copy suspends the fiber, and another may then replace `path`. */
    return record_origin(origin, path, err) < 0 ? -1 : mirror_file(origin, path, err);
}

bool saved_file_has_other_origin(const struct file_origin *origin, const char *path)
{
    load_indexes(origin);
    const struct value *previous = map_get(origins, path);
    return previous ? !value_equal(previous, describe_origin(origin))
                    : is_always_preserved(origin, path);
}

static void report_lines(struct value **pending, struct source_location location,
                         const char *heading, const char *hint)
{
    autovalue struct value *lines = STEAL(*pending);
    if (!lines)
        return;
    autobuffer struct buffer text = {0};
    buffer_add_text(&text, heading);
    for (size_t i = 0; i < value_get_count(lines) && i < MAX_LISTED_FILES; i++)
        buffer_printf(&text, "\n%s", value_get_text(map_begin(lines)[i].key));
    if (value_get_count(lines) > MAX_LISTED_FILES)
        buffer_printf(&text, "\nand %zu more", value_get_count(lines) - MAX_LISTED_FILES);
    event_message("warning", location, buffer_get_text(&text), hint);
}

void saved_files_report(struct source_location location)
{
    report_lines(&redirected, location, "e2c reserves these names, so the files were saved as:",
                 "save them in a subdirectory to keep their names");
    report_lines(&preserved, location,
                 "saved files were replaced or deleted; the result directory keeps them as:",
                 "give each node, loop item and configuration a dest of its own, such as one with "
                 "{{ inventory_hostname }}");
}
