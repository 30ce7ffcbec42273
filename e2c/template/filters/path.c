/* Filters and tests on paths. Those that need the file system call the scope's lookup. */
#include "../builtin.h"
#include "../unicode.h"

#include "e2c/base/paths.h"
#include "e2c/base/text.h"

#include <string.h>

enum { POSIX, WINDOWS };

static size_t get_drive_length(const struct builtin_call_args *call)
{
    const char *path = value_get_text(call->input);
    return call->variant == WINDOWS && path[0] && path[1] == ':' ? 2 : 0;
}

static bool is_separator(const struct builtin_call_args *call, size_t offset)
{
    char c = call->input->string.text[offset];
    return c == '/' || (c == '\\' && call->variant == WINDOWS);
}

static size_t find_name_start(const struct builtin_call_args *call)
{
    size_t offset = call->input->string.length;
    while (offset > get_drive_length(call) && !is_separator(call, offset - 1))
        offset--;
    return offset;
}

static struct value *filter_basename(struct builtin_call_args *call)
{
    return string_slice(call->input, find_name_start(call), call->input->string.length);
}

static struct value *filter_dirname(struct builtin_call_args *call)
{
    size_t end = find_name_start(call);
    while (end > get_drive_length(call) && is_separator(call, end - 1))
        end--;
    return string_slice(call->input, 0, end > get_drive_length(call) ? end : find_name_start(call));
}

static struct value *split_in_two(const struct value *string, size_t offset)
{
    return mark_tuple(
        LIST(string_slice(string, 0, offset), string_slice(string, offset, string->string.length)));
}

static struct value *split_extension(struct builtin_call_args *call)
{
    const char *path = value_get_text(call->input);
    const char *name = path + find_name_start(call);
    const char *dot = strrchr(name + strspn(name, "."), '.');
    return split_in_two(call->input, dot ? (size_t)(dot - path) : call->input->string.length);
}

static struct value *split_drive(struct builtin_call_args *call)
{
    return split_in_two(call->input, get_drive_length(call));
}

[[nodiscard]] static struct value *join_path(struct builtin_call_args *call)
{
    if (value_get_text(call->input))
        return value_ref(call->input);
    if (call->input->type != VALUE_LIST)
        return call_fail(call, "its input must be a list, not %s",
                         value_get_type_name(call->input));
    autobuffer struct buffer path = {0};
    LIST_EACH (part, call->input) {
        if (!value_get_text(part))
            return call_fail(call, "it takes strings, not %s", value_get_type_name(part));
        if (*value_get_text(part) == '/')
            buffer_resize(&path, 0);
        else if (path.length > 0 && path.data[path.length - 1] != '/')
            buffer_add_char(&path, '/');
        value_print(&path, part);
    }
    return value_from_buffer(&path);
}

static struct value *format_path(bool is_absolute, const struct value *names)
{
    autofree char *joined = text_join(names, "/");
    return value_printf("%s%s", is_absolute ? "/" : *joined ? "" : ".", joined);
}

[[nodiscard]] static struct value *filter_normpath(struct builtin_call_args *call)
{
    if (!render_charge_steps(call->render, call->input->string.length))
        return nullptr;
    autovalue struct value *names = path_split_components(value_get_text(call->input));
    return format_path(*value_get_text(call->input) == '/', names);
}

[[nodiscard]] static struct value *query_scope(struct builtin_call_args *call,
                                               const char *operation, const struct value *path,
                                               const struct value *other)
{
    autovalue struct value *terms =
        LIST(value_string(operation), value_ref(path), value_ref(other));
    autovalue struct value *results =
        render_lookup(call->render, TEMPLATE_PATH_LOOKUP, terms, nullptr);
    if (results && value_get_count(results) != 1)
        return call_fail(call, "it cannot be used here");
    return render_export(call->render, list_get(results, 0), false);
}

[[nodiscard]] static struct value *get_absolute_components(struct builtin_call_args *call,
                                                           const struct value *path)
{
    autovalue struct value *absolute = *value_get_text(path) == '/'
                                           ? value_ref(path)
                                           : query_scope(call, "abspath", path, nullptr);
    return absolute && render_charge_steps(call->render, path->string.length)
               ? path_split_components(get_text_or_default(absolute, ""))
               : nullptr;
}

[[nodiscard]] static struct value *filter_relpath(struct builtin_call_args *call)
{
    autovalue struct value *start = value_string(get_text_or_default(call->arg[0], "."));
    autovalue struct value *from = get_absolute_components(call, start);
    autovalue struct value *to = from ? get_absolute_components(call, call->input) : nullptr;
    if (!to)
        return nullptr;
    size_t shared = 0;
    while (list_get(from, shared) && value_equal(list_get(from, shared), list_get(to, shared)))
        shared++;
    autovalue struct value *names = value_list();
    for (size_t i = shared; i < value_get_count(from); i++)
        list_add(names, value_string(".."));
    autovalue struct value *below = list_slice(to, shared, SIZE_MAX);
    list_add_all(names, below);
    return format_path(false, names);
}

[[nodiscard]] static struct value *run_on_controller(struct builtin_call_args *call)
{
    const char *name = call->builtin->name;
    name += text_starts_with(name, "is_") ? strlen("is_") : 0;
    return query_scope(call, text_equal(name, "dir") ? "directory" : name, call->input,
                       call->arg[0]);
}

bool builtin_queries_controller(const struct builtin *builtin)
{
    return builtin && builtin->run == run_on_controller;
}

static struct value *is_absolute(struct builtin_call_args *call)
{
    return value_bool(*value_get_text(call->input) == '/');
}

const struct builtin path_filters[] = {
    {"basename", filter_basename, INPUT_STRING},
    {"dirname", filter_dirname, INPUT_STRING},
    {"expanduser", run_on_controller, INPUT_STRING},
    {"expandvars", run_on_controller, INPUT_STRING},
    {"fileglob", run_on_controller, INPUT_STRING},
    {"normpath", filter_normpath, INPUT_STRING},
    {"path_join", join_path, INPUT_DATA},
    {"realpath", run_on_controller, INPUT_STRING},
    {"relpath", filter_relpath, INPUT_STRING, "start$"},
    {"splitext", split_extension, INPUT_STRING},
    {"win_basename", filter_basename, INPUT_STRING, nullptr, WINDOWS},
    {"win_dirname", filter_dirname, INPUT_STRING, nullptr, WINDOWS},
    {"win_splitdrive", split_drive, INPUT_STRING, nullptr, WINDOWS},
    {0},
};

const struct builtin path_tests[] = {
    {"abs", is_absolute, INPUT_STRING},
    {"directory", run_on_controller, INPUT_STRING},
    {"exists", run_on_controller, INPUT_STRING},
    {"file", run_on_controller, INPUT_STRING},
    {"is_abs", is_absolute, INPUT_STRING},
    {"is_dir", run_on_controller, INPUT_STRING},
    {"is_file", run_on_controller, INPUT_STRING},
    {"is_link", run_on_controller, INPUT_STRING},
    {"is_mount", run_on_controller, INPUT_STRING},
    {"is_same_file", run_on_controller, INPUT_STRING, "other!$"},
    {"link", run_on_controller, INPUT_STRING},
    {"link_exists", run_on_controller, INPUT_STRING},
    {"mount", run_on_controller, INPUT_STRING},
    {"same_file", run_on_controller, INPUT_STRING, "other!$"},
    {0},
};
