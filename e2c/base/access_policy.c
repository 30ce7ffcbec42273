#include "e2c/base/access_policy.h"

#include "e2c/base/environment.h"
#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

enum { MAX_LINKS = 40 };

static const struct access_policy *active_policy;

void access_policy_enable(const struct access_policy *access_policy)
{
    active_policy = access_policy;
}

void access_policy_disable(void)
{
    active_policy = nullptr;
}

bool access_policy_is_enabled(void)
{
    return active_policy;
}

bool access_runs_program(enum access_kind kind)
{
    return kind == ACCESS_LOOKUP || kind == ACCESS_TASK || kind == ACCESS_ANSIBLE;
}

int access_policy_check_request(const struct access_request *request, struct error *err)
{
    if (!active_policy || active_policy->allows(request, active_policy->context))
        return 0;
    error_at(err, request->location, "the scenario is not allowed to %s", request->description);
    err->code = EPERM;
    error_set_kind(err, ERROR_ACCESS_DENIED);
    return -1;
}

int access_policy_check(struct source_location location, struct error *err, const char *format, ...)
{
    if (!active_policy)
        return 0;
    va_list args;
    va_start(args, format);
    autofree char *access_description = xvasprintf(format, args);
    va_end(args);
    return access_policy_check_request(
        &(struct access_request){ACCESS_OTHER, nullptr, access_description, location}, err);
}

/* Quotes `subject`, so that a newline or quote in it cannot imitate e2c's own text. */
[[nodiscard]] static int check_subject(enum access_kind kind, const char *verb, const char *subject,
                                       struct source_location location, struct error *err)
{
    autovalue struct value *text = value_string(subject);
    autobuffer struct buffer description = {0};
    buffer_printf(&description, "%s ", verb);
    value_print_repr(&description, text);
    return access_policy_check_request(
        &(struct access_request){kind, subject, description.data, location}, err);
}

int access_policy_check_command(const char *command, struct source_location location,
                                struct error *err)
{
    if (!active_policy)
        return 0;
    if (command)
        return check_subject(ACCESS_LOOKUP, "run on this machine the command", command, location,
                             err);
    const char *description = "run on this machine a command that is known only at run time";
    return access_policy_check_request(
        &(struct access_request){ACCESS_LOOKUP, nullptr, description, location}, err);
}

int access_policy_spawn(enum access_kind kind, void (*spawn)(void *), void *argument,
                        struct error *err)
{
    if (active_policy && active_policy->spawn_confined && access_runs_program(kind))
        return active_policy->spawn_confined(active_policy->policy, kind, spawn, argument, err);
    spawn(argument);
    return 0;
}

const char *access_policy_get_temporary_directory(void)
{
    return active_policy ? active_policy->temporary_directory
                         : environment_get_temporary_directory();
}

struct path_walk {
    char *path;
    int links;
    /* Leaving the directory could reveal whether a file exists, or create a directory. */
    bool has_escaped;
};

static void walk_to(struct path_walk *walk, char *new_path)
{
    free(walk->path);
    walk->path = new_path;
    walk->has_escaped |= !path_is_within(new_path, active_policy->directory) &&
                         !path_is_within(active_policy->directory, new_path);
}

/* Resolves `path` as the kernel does, but continues past components that do not exist. */
static void walk_path(struct path_walk *walk, const char *path)
{
    if (*path == '/')
        walk_to(walk, xstrdup("/"));
    autovalue struct value *parts = text_split(path, '/');
    LIST_EACH (each, parts) {
        const char *part = value_get_text(each);
        if (!*part || text_equal(part, "."))
            continue;
        autofree char *next =
            text_equal(part, "..") ? path_get_parent(walk->path) : path_join(walk->path, part);
        autofree char *target = xcalloc(PATH_MAX + 1, 1);
        bool is_link = readlink(next, target, PATH_MAX) > 0;
        /* readlink() cannot detect a link in a path longer than PATH_MAX. */
        walk->has_escaped |= !is_link && errno == ENAMETOOLONG;
        if (!is_link)
            walk_to(walk, STEAL(next));
        else if (walk->links++ < MAX_LINKS)
            walk_path(walk, target);
        else
            walk->has_escaped = true;
    }
}

static char *resolve_path(const char *path, bool *is_inside)
{
    struct path_walk walk = {.path = getcwd(nullptr, 0) ?: xstrdup("/")};
    walk_path(&walk, path);
    *is_inside = !walk.has_escaped && path_is_within(walk.path, active_policy->directory);
    return walk.path;
}

bool access_policy_contains_path(const char *path)
{
    bool is_inside = true;
    if (active_policy)
        free(resolve_path(path, &is_inside));
    return is_inside;
}

static bool touches_reserved(const char *path)
{
    LIST_EACH (each, active_policy->reserved) {
        if (path_is_within(path, value_get_text(each)) ||
            path_is_within(value_get_text(each), path))
            return true;
    }
    return false;
}

[[nodiscard]] static int check_path(const char *path, bool is_write,
                                    struct source_location location, struct error *err)
{
    if (!active_policy)
        return 0;
    bool is_inside = false;
    autofree char *resolved = resolve_path(path, &is_inside);
    if (is_inside && is_write && touches_reserved(resolved))
        return check_subject(ACCESS_OTHER, "overwrite e2c's own files in", resolved, location, err);
    if (is_inside)
        return 0;
    /* If the path leaves the directory and returns, report it unresolved. */
    const char *verb = is_write ? "write to" : "read";
    if (path_is_within(resolved, active_policy->directory))
        return check_subject(ACCESS_OTHER, verb, path, location, err);
    return check_subject(is_write ? ACCESS_WRITE : ACCESS_READ, verb, resolved, location, err);
}

int access_policy_check_read(const char *path, struct source_location location, struct error *err)
{
    return check_path(path, false, location, err);
}

int access_policy_check_write(const char *path, struct source_location location, struct error *err)
{
    return check_path(path, true, location, err);
}

static char *find_copy(const struct value *paths)
{
    LIST_EACH (path, active_policy ? paths : nullptr) {
        autovalue struct value *copies =
            active_policy->find_copies(value_get_text(path), active_policy->path_mapping);
        LIST_EACH (copy, copies) {
            if (access_policy_contains_path(value_get_text(copy)) &&
                path_exists(value_get_text(copy)))
                return xstrdup(value_get_text(copy));
        }
    }
    return nullptr;
}

char *access_policy_find_file(const struct value *paths, struct source_location location,
                              struct error *err)
{
    autovalue struct value *outside = value_list();
    LIST_EACH (path, paths) {
        if (!access_policy_contains_path(value_get_text(path)))
            list_add(outside, value_ref(path));
        else if (path_exists(value_get_text(path)))
            return xstrdup(value_get_text(path));
    }
    char *copy = find_copy(paths);
    if (copy)
        return copy;
    LIST_EACH (path, outside) {
        if (access_policy_check_read(value_get_text(path), location, err) < 0)
            return nullptr;
        if (path_exists(value_get_text(path)))
            return xstrdup(value_get_text(path));
    }
    error_set(err, "there is no such file");
    err->code = ENOENT;
    return nullptr;
}

const char *access_policy_get_variable(const char *name)
{
    return active_policy ? map_get_text(active_policy->variables, name) : getenv(name);
}

char *access_policy_expand_home(const char *path)
{
    if (!active_policy)
        return path_expand_home(path);
    if (path[0] == '/' && !path_is_within(path, active_policy->directory)) {
        autovalue struct value *copies =
            active_policy->find_copies(path, active_policy->path_mapping);
        return xstrdup(value_get_text(list_get(copies, 0)) ?: path);
    }
    bool has_tilde = path[0] == '~' && (path[1] == '/' || path[1] == '\0');
    return has_tilde ? xasprintf("%s%s", active_policy->home, path + 1) : xstrdup(path);
}

struct value *access_policy_get_environment(void)
{
    static const char *const inherited_names[] = {"LANG", "TZ", nullptr};
    struct value *changes = value_map();
    for (char **each = environ; active_policy && *each; each++) {
        autofree char *name = xstrndup(*each, strcspn(*each, "="));
        if (!text_is_one_of(name, inherited_names))
            map_set(changes, name, value_null());
    }
    if (active_policy) {
        map_set(changes, "HOME", value_string(active_policy->home));
        map_set(changes, "PATH", value_string(active_policy->search_path));
        map_set(changes, "TMPDIR", value_string(active_policy->temporary_directory));
    }
    return changes;
}
