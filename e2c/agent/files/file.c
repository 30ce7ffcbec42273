/* The file module. Each state's function returns whether it changed anything, or -1. */
#include "files.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

struct file_spec {
    char *path;
    char *src; /* or NULL */
    const char *state;
    bool follow, force, recurse;
    struct attributes attributes;
    struct timespec times[2];
};

static void file_spec_clear(struct file_spec *spec)
{
    free(spec->path);
    free(spec->src);
}

[[nodiscard]] static int read_time(const char *name, const char *text, const char *format,
                                   struct timespec *out, struct error *err)
{
    if (text_equal(text, "now") || text_equal(text, "preserve")) {
        *out = (struct timespec){.tv_nsec = text_equal(text, "now") ? UTIME_NOW : UTIME_OMIT};
        return 0;
    }
    format = format ?: "%Y%m%d%H%M.%S";
    struct tm parts = {.tm_mday = 1, .tm_isdst = -1};
    const char *rest = strptime(text, format, &parts);
    if (!rest || *rest)
        return error_set(err, "%s '%s' does not have the format '%s'", name, text, format);
    *out = (struct timespec){.tv_sec = mktime(&parts)};
    return 0;
}

static bool changes_time(struct timespec requested, struct timespec now)
{
    return requested.tv_nsec != UTIME_OMIT &&
           (requested.tv_nsec != now.tv_nsec || requested.tv_sec != now.tv_sec);
}

[[nodiscard]] static int apply_attributes_and_times(const struct file_spec *spec, const char *path,
                                                    struct error *err)
{
    struct stat status;
    int changed = attributes_apply(&spec->attributes, path, err);
    if (changed < 0 || lstat(path, &status) < 0 ||
        !(changes_time(spec->times[0], status.st_atim) ||
          changes_time(spec->times[1], status.st_mtim)))
        return changed;
    if (utimensat(AT_FDCWD, path, spec->times, AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(err, "cannot change the times of %s", path);
    return 1;
}

[[nodiscard]] static int apply_to_link_target(const struct file_spec *spec, struct error *err)
{
    autofree char *path = spec->follow ? path_follow(spec->path) : xstrdup(spec->path);
    return apply_attributes_and_times(spec, path, err);
}

/* `seen` holds the directories entered through symlinks, which may form a cycle. */
[[nodiscard]] static int apply_to_tree(const struct file_spec *spec, const char *path,
                                       struct value *seen, struct error *err)
{
    int changed = apply_attributes_and_times(spec, path, err);
    const char *state = get_path_state(path);
    if (changed >= 0 && text_equal(state, "link") && spec->follow) {
        autofree char *target = realpath(path, nullptr);
        if (!target || map_get(seen, target))
            return changed;
        map_set(seen, target, value_null());
        return changed | apply_to_tree(spec, target, seen, err);
    }
    if (changed < 0 || !text_equal(state, "directory"))
        return changed;
    autovalue struct value *names = directory_list(path, err);
    for (size_t i = 0; changed >= 0 && i < value_get_count(names); i++) {
        autofree char *child = path_join(path, value_get_text(list_get(names, i)));
        changed |= apply_to_tree(spec, child, seen, err);
    }
    return names ? changed : -1;
}

[[nodiscard]] static int ensure_absent(const struct file_spec *spec, struct error *err)
{
    struct stat status;
    if (lstat(spec->path, &status) < 0 && (errno == ENOENT || errno == ENOTDIR))
        return 0;
    autofree char *real = S_ISDIR(status.st_mode) ? realpath(spec->path, nullptr) : nullptr;
    if (text_equal(real, "/")) {
        error_set(err, "refusing to remove '%s', the node's whole file system", spec->path);
        return error_hint(err, "is a variable in the path empty?");
    }
    return tree_remove(spec->path, err) < 0 ? -1 : 1;
}

[[nodiscard]] static int ensure_directory(const struct file_spec *spec, struct error *err)
{
    autofree char *path = spec->follow ? path_follow(spec->path) : xstrdup(spec->path);
    const char *state = get_path_state(path);
    if (!text_equal(state, "absent") && !text_equal(state, "directory"))
        return error_set(err, "%s already exists as a %s", path, state);
    int created = create_directories(path, &spec->attributes, err);
    if (created < 0)
        return -1;
    autovalue struct value *seen = value_map();
    return created | (spec->recurse ? apply_to_tree(spec, path, seen, err)
                                    : apply_attributes_and_times(spec, path, err));
}

[[nodiscard]] static int ensure_file(const struct file_spec *spec, struct error *err)
{
    autofree char *path = spec->follow ? path_follow(spec->path) : xstrdup(spec->path);
    const char *state = get_path_state(path);
    if (text_equal(state, "file") || text_equal(state, "hard"))
        return apply_attributes_and_times(spec, path, err);
    error_set(err, "file (%s) is %s, cannot continue", path, state);
    return text_equal(state, "absent") ? error_hint(err, "'state: touch' creates it") : -1;
}

[[nodiscard]] static int touch_file(const struct file_spec *spec, struct error *err)
{
    if (!text_equal(get_path_state(spec->path), "absent"))
        return apply_to_link_target(spec, err);
    autoclose int fd = open(spec->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0)
        return error_errno(err, "cannot touch %s", spec->path);
    if (apply_attributes_and_times(spec, spec->path, err) >= 0)
        return 1;
    unlink(spec->path);
    return -1;
}

/* Atomically replaces the path with a link. */
[[nodiscard]] static int create_link(const struct file_spec *spec,
                                     int (*make)(const char *, const char *), struct error *err)
{
    if (text_equal(get_path_state(spec->path), "directory") && rmdir(spec->path) < 0)
        return error_errno(err, "cannot replace the directory %s with a link", spec->path);
    autofree char *directory = path_get_parent(spec->path);
    autofree char *suffix = text_random_hex(12);
    autofree char *temporary = xasprintf("%s/.e2c-%s", directory, suffix);
    if (make(spec->src, temporary) == 0 && rename(temporary, spec->path) == 0)
        return 1;
    error_errno(err, "cannot link %s to %s", spec->path, spec->src);
    unlink(temporary);
    return -1;
}

[[nodiscard]] static int ensure_symlink(const struct file_spec *spec, struct error *err)
{
    const char *state = get_path_state(spec->path);
    if (!spec->src)
        return text_equal(state, "link") ? apply_to_link_target(spec, err)
                                         : error_set(err, "src is required for creating new links");
    autofree char *directory = path_get_parent(spec->path);
    autofree char *target = path_join(directory, spec->src);
    if (!spec->force && !path_exists(target))
        return error_set(err,
                         "src file does not exist, use \"force=yes\" if you really want to create "
                         "the link: %s",
                         target);
    if (!spec->force && !text_equal(state, "absent") && !text_equal(state, "link"))
        return error_set(err, "refusing to convert from %s to symlink for %s", state, spec->path);
    char old[PATH_MAX] = "";
    bool is_correct = readlink(spec->path, old, sizeof old - 1) > 0 && text_equal(old, spec->src);
    int changed = is_correct ? 0 : create_link(spec, symlink, err);
    if (changed < 0 || (spec->follow && !path_exists(spec->path)))
        return changed;
    return changed | apply_to_link_target(spec, err);
}

[[nodiscard]] static int ensure_hard_link(const struct file_spec *spec, struct error *err)
{
    struct stat source, old;
    const char *state = get_path_state(spec->path);
    if (!spec->src)
        return text_equal(state, "hard") ? apply_attributes_and_times(spec, spec->path, err)
                                         : error_set(err, "src is required for creating hardlinks");
    if (stat(spec->src, &source) < 0)
        return error_errno(err, "cannot link to %s", spec->src);
    bool exists = lstat(spec->path, &old) == 0;
    bool is_correct = exists && old.st_dev == source.st_dev && old.st_ino == source.st_ino;
    if (exists && !is_correct && !spec->force)
        return error_set(err, "Cannot link, %s exists at destination %s", state, spec->path);
    int changed = is_correct ? 0 : create_link(spec, link, err);
    return changed < 0 ? -1 : changed | apply_attributes_and_times(spec, spec->path, err);
}

[[nodiscard]] static int read_file_spec(const struct file_request *args, struct file_spec *spec,
                                        struct error *err)
{
    spec->path = expand_path(args->path);
    spec->src = args->src ? expand_path(args->src) : nullptr;
    spec->follow = OPTIONAL_OR(args->follow, true);
    spec->force = args->force;
    spec->recurse = args->recurse;
    spec->state = args->state ?: get_path_state(spec->path);
    if (!args->state && text_equal(spec->state, "absent"))
        spec->state = spec->recurse ? "directory" : "file";
    bool links = text_equal(spec->state, "link") || text_equal(spec->state, "hard");
    if (!spec->path[0] && !text_equal(spec->state, "absent"))
        return error_set(err, "the path is empty");
    if (spec->recurse && !text_equal(spec->state, "directory"))
        return error_set(err, "recurse option requires state to be 'directory'");
    if (spec->src && !links)
        return error_set(err, "src option requires state to be 'link' or 'hard'");
    const char *time = text_equal(spec->state, "touch") ? "now" : "preserve";
    if (read_time("access_time", args->access_time ?: time, args->access_time_format,
                  &spec->times[0], err) < 0 ||
        read_time("modification_time", args->modification_time ?: time,
                  args->modification_time_format, &spec->times[1], err) < 0)
        return -1;
    return text_equal(spec->state, "absent")
               ? 0
               : attributes_read(&args->attributes, &spec->attributes, err);
}

/* A task's failed_when may look at the state that was found. */
[[nodiscard]] static struct value *report_failure(const struct file_spec *spec, struct error *err)
{
    struct value *result =
        MAP({"path", value_string(spec->path)}, {"state", value_string("absent")},
            {"hint", value_string(err->hint)});
    mark_result_failed(result, "%s", err->message);
    error_clear(err);
    return describe_path(result, spec->path);
}

[[nodiscard]] static struct value *run_file(const struct file_request *args, struct error *err)
{
    static const struct {
        const char *state;
        int (*make)(const struct file_spec *spec, struct error *err);
        const char *path_key;
    } states[] = {
        {"absent", ensure_absent, "path"},  {"directory", ensure_directory, "path"},
        {"touch", touch_file, "dest"},      {"link", ensure_symlink, "dest"},
        {"hard", ensure_hard_link, "dest"}, {"file", ensure_file, "path"},
    };
    [[gnu::cleanup(file_spec_clear)]] struct file_spec spec = {0};
    if (read_file_spec(args, &spec, err) < 0)
        return nullptr;
    size_t i = 0;
    while (i + 1 < ARRAY_LEN(states) && !text_equal(states[i].state, spec.state))
        i++;
    int changed = states[i].make(&spec, err);
    if (changed < 0)
        return report_failure(&spec, err);
    struct value *result =
        MAP({"changed", value_bool(changed)}, {states[i].path_key, value_string(spec.path)},
            {"src", value_string(spec.src)}, {"state", value_string(spec.state)});
    return describe_path(result, spec.path);
}

int serve_file(struct request *, const struct file_request *args, struct module_reply *reply,
               struct error *err)
{
    return set_module_result(reply, run_file(args, err));
}
