/* The lookups that run commands on the controller, or query its environment and paths. */
#include "table.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/loop/process.h"

#include <ctype.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_STDERR_BYTES = 400 };

[[nodiscard]] static int run_command(const struct lookup_call *call, const char *command,
                                     struct buffer *out, struct error *err)
{
    if (access_policy_check_command(command, call->location, err) < 0)
        return -1;
    autobuffer struct buffer errors = {0};
    autovalue struct value *variables = access_policy_get_environment();
    struct process_request request = {
        .argv = (const char *[]){"/bin/sh", "-c", command, nullptr},
        .directory = value_get_text(list_get(call->directories, 0)),
        .environment = variables,
        .out = out,
        .errors = &errors,
        .access_kind = ACCESS_LOOKUP,
    };
    int status = process_run(&request, err);
    if (status == 0 && out->length >= MAX_LOOKUP_BYTES)
        return error_set(err, "'%s' printed more than %d MiB", command, MAX_LOOKUP_BYTES >> 20);
    if (status <= 0)
        return status;
    size_t skipped = errors.length > MAX_STDERR_BYTES ? errors.length - MAX_STDERR_BYTES : 0;
    autofree char *stderr_text = text_trim(buffer_get_text(&errors) + skipped);
    return error_set(err, "'%s' exited with status %d on the controller%s%s", command, status,
                     *stderr_text ? ": " : "", stderr_text);
}

[[nodiscard]] static int run_pipe_lookup(const struct lookup_call *call, const char *command,
                                         struct error *err)
{
    autobuffer struct buffer out = {0};
    if (run_command(call, command, &out, err) < 0)
        return -1;
    while (out.length > 0 && isspace((unsigned char)out.data[out.length - 1]))
        buffer_resize(&out, out.length - 1);
    list_add(call->results, value_from_buffer(&out));
    return 0;
}

[[nodiscard]] static int run_lines_lookup(const struct lookup_call *call, const char *command,
                                          struct error *err)
{
    autobuffer struct buffer out = {0};
    if (run_command(call, command, &out, err) < 0)
        return -1;
    lookup_add_lines(call->results, &out);
    return 0;
}

[[nodiscard]] static int run_env_lookup(const struct lookup_call *call, const char *term,
                                        struct error *)
{
    autofree char *name = xstrndup(term, strcspn(term, " \t"));
    const struct value *fallback = map_get(call->options, "default");
    const char *text = access_policy_get_variable(name);
    list_add(call->results,
             !text && fallback ? value_ref(fallback) : value_string(text ? text : ""));
    return 0;
}

[[nodiscard]] static int run_hostnames_lookup(const struct lookup_call *call, const char *term,
                                              struct error *err)
{
    autovalue struct value *selector = value_string(term);
    autovalue struct value *names =
        call->scope->lookup(call->scope->context, HOSTS_LOOKUP, selector, nullptr, err);
    LIST_EACH (name, names)
        list_add(call->results, value_ref(name));
    return names ? 0 : -1;
}

/* Expands $NAME and ${NAME}; an unset variable is left as written. */
static char *expand_variables(const char *text)
{
    struct buffer out = {0};
    for (const char *cursor = text; *cursor;) {
        bool braced = cursor[0] == '$' && cursor[1] == '{' && strchr(cursor, '}');
        size_t length = braced ? strcspn(cursor + 2, "}") : 0;
        while (!braced && *cursor == '$' &&
               (isalnum((unsigned char)cursor[1 + length]) || cursor[1 + length] == '_'))
            length++;
        autofree char *name = xstrndup(cursor + 1 + braced, length);
        const char *value = length ? access_policy_get_variable(name) : nullptr;
        buffer_add(&out, value ? value : cursor, value ? strlen(value) : 1);
        cursor += value ? 1 + length + (braced ? 2 : 0) : 1;
    }
    return buffer_steal(&out);
}

/* Resolves the longest existing prefix of the absolute `path`. */
static char *resolve_existing_prefix(const char *path)
{
    char *resolved = realpath(path, nullptr);
    autofree char *parent = resolved ? nullptr : path_get_parent(path);
    if (!parent || strlen(parent) >= strlen(path))
        return resolved ? resolved : xstrdup(path);
    autofree char *directory = resolve_existing_prefix(parent);
    const char *name = path_get_basename(path);
    if (text_equal(name, ".."))
        return path_get_parent(directory);
    return !*name || text_equal(name, ".") ? STEAL(directory) : path_join(directory, name);
}

static bool passes_test(const char *test, const char *path, const char *other)
{
    struct stat path_status;
    struct stat other_status;
    bool follows = !text_starts_with(test, "link") && !text_equal(test, "mount");
    if ((follows ? stat(path, &path_status) : lstat(path, &path_status)) < 0)
        return false;
    if (text_equal(test, "same_file"))
        return stat(other, &other_status) == 0 && path_status.st_dev == other_status.st_dev &&
               path_status.st_ino == other_status.st_ino;
    if (text_equal(test, "mount")) {
        autofree char *parent = path_join(path, "..");
        return S_ISDIR(path_status.st_mode) && stat(parent, &other_status) == 0 &&
               (path_status.st_dev != other_status.st_dev ||
                path_status.st_ino == other_status.st_ino);
    }
    return text_equal(test, "file")        ? S_ISREG(path_status.st_mode)
           : text_equal(test, "directory") ? S_ISDIR(path_status.st_mode)
           : text_equal(test, "link")      ? S_ISLNK(path_status.st_mode)
                                           : true;
}

static char *make_absolute_path(const struct lookup_call *call, const char *path)
{
    const char *first = value_get_text(list_get(call->directories, 0));
    autofree char *directory = realpath(first ? first : ".", nullptr);
    return path_join(directory ? directory : "/", path ? path : "");
}

[[nodiscard]] static int run_path_query(const struct lookup_call *call, struct error *err)
{
    const char *query = value_get_text(list_get(call->terms, 0));
    const char *path_term = value_get_text(list_get(call->terms, 1));
    if (!query || !path_term)
        return error_set(err, "a path must be a string");
    autofree char *path = make_absolute_path(call, path_term);
    autofree char *other = make_absolute_path(call, value_get_text(list_get(call->terms, 2)));
    bool accesses_file =
        !text_is_one_of(query, (const char *[]){"abspath", "expanduser", "expandvars", nullptr});
    if (accesses_file && (access_policy_check_read(path, call->location, err) < 0 ||
                          access_policy_check_read(other, call->location, err) < 0))
        return -1;
    autofree char *text = text_equal(query, "abspath")      ? xstrdup(path)
                          : text_equal(query, "realpath")   ? resolve_existing_prefix(path)
                          : text_equal(query, "expanduser") ? access_policy_expand_home(path_term)
                          : text_equal(query, "expandvars") ? expand_variables(path_term)
                                                            : nullptr;
    if (text) {
        list_add(call->results, value_string(text));
    } else if (text_equal(query, "fileglob")) {
        list_add(call->results, value_list());
        return lookup_add_matching_files(list_get(call->results, 0), path, err);
    } else {
        list_add(call->results, value_bool(*path_term && passes_test(query, path, other)));
    }
    return 0;
}

const struct lookup system_lookups[] = {
    {"env", run_env_lookup, .options = "default"},
    {"inventory_hostnames", run_hostnames_lookup},
    {"lines", run_lines_lookup},
    {"pipe", run_pipe_lookup},
    {TEMPLATE_PATH_LOOKUP, .run = run_path_query},
    {0},
};
