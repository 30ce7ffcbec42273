/* copy and template. */
#include "../pipeline.h"
#include "modules.h"
#include "output_guard.h"

#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/protocol/tree_file.h"

#include <errno.h>
#include <string.h>

static bool preserves_mode(const struct value *args)
{
    return text_equal(map_get_text(args, "mode"), "preserve");
}

/* The request for the controller's file `path`, which the caller must clear. */
static struct put_request make_put_request(const struct module_call *call, const char *path)
{
    struct value *args = build_node_arguments(call);
    struct stat status;
    if (preserves_mode(args) && stat(path, &status) == 0)
        map_set(args, "mode", value_printf("0%o", status.st_mode & MODE_BITS));
    struct put_request request = put_request_from_arguments(args);
    request.name = path_get_basename(path);
    MESSAGE_OWN(&request, args);
    return request;
}

/* Takes ownership of `result`, which may be NULL. */
static struct value *add_source(struct value *result, const char *src)
{
    if (result)
        map_set(result, "src", value_string(src));
    return result;
}

[[nodiscard]] static struct value *copy_content(const struct module_call *call, struct error *err)
{
    const struct value *content = map_get(call->args, "content");
    autobuffer struct buffer text = {0};
    if (value_is(content, VALUE_MAP) || value_is(content, VALUE_LIST))
        value_print_json(&text, content, (struct json_style){.ascii_only = true, .python = true});
    else
        value_print(&text, content);
    autovalue struct value *args = build_node_arguments(call);
    return transfer_put_bytes(call, buffer_get_text(&text), text.length,
                              put_request_from_arguments(args), err);
}

/* Fills `options`, which borrows from `args`. */
[[nodiscard]] static int read_directory_options(const struct value *args, bool is_remote,
                                                struct tree_options *options, struct error *err)
{
    static const char *const single_file_arguments[] = {"validate", "checksum", "backup", "follow"};
    for (size_t i = 0; i < ARRAY_LEN(single_file_arguments); i++) {
        if (map_get(args, single_file_arguments[i]) &&
            value_is_truthy(map_get(args, single_file_arguments[i])))
            return error_set(err, "'%s' is not supported when src is a directory",
                             single_file_arguments[i]);
    }
    bool keeps_modes = is_remote || preserves_mode(args);
    *options = (struct tree_options){
        .recursive = true,
        .checksum = true,
        .links = true,
        .keep_dirlinks = true,
        .follow_valid_links = map_get_bool(args, "local_follow", !is_remote),
        .ignore_existing = !map_get_bool(args, "force", true),
        .plain_modes = !is_remote,
        .file_perms = keeps_modes,
        .file_mode = keeps_modes ? nullptr : map_get_text(args, "mode"),
        .directory_mode = map_get_text(args, "directory_mode"),
        .set_owner = map_get_text(args, "owner"),
        .set_group = map_get_text(args, "group"),
    };
    return 0;
}

/* As in Ansible, the mode of a directory copied within a node is given to dest itself. */
[[nodiscard]] static struct value *finish_remote_directory(const struct module_call *call,
                                                           const struct value *args, bool changed,
                                                           struct error *err)
{
    const struct file_request request = {
        .path = map_get_text(args, "dest"),
        .attributes.mode = preserves_mode(args) ? nullptr : map_get_text(args, "mode")};
    struct value *result = node_get_result(call, file_rpc(&request, nullptr), err);
    if (result) {
        map_set(result, "changed", value_bool(changed || map_get_bool(result, "changed", false)));
        map_set(result, "dest", value_ref(map_get(result, "path")));
        map_remove(result, "path");
    }
    return result;
}

[[nodiscard]] static struct value *copy_directory(const struct module_call *call, const char *src,
                                                  bool is_remote, struct error *err)
{
    if (pipeline_await_turn(err) < 0)
        return nullptr;
    autovalue struct value *args = build_node_arguments(call);
    autofree char *dest = path_join(map_get_text(args, "dest"), "");
    struct tree_copy_request request = {.source = src, .destination = dest};
    if (read_directory_options(args, is_remote, &request.options, err) < 0)
        return nullptr;
    autofree char *changes = nullptr;
    if (is_remote ? transfer_copy_on_node(call, &request, &changes, err) < 0
                  : !(changes = transfer_push(call, src, dest, &request.options, err)))
        return nullptr;
    bool changed = changes && changes[0];
    return add_source(is_remote
                          ? finish_remote_directory(call, args, changed, err)
                          : MAP({"changed", value_bool(changed)}, {"dest", value_string(dest)}),
                      src);
}

[[nodiscard]] static struct value *copy_on_node(const struct module_call *call, const char *src,
                                                struct error *err)
{
    autovalue struct value *args = build_node_arguments(call);
    struct put_request request = put_request_from_arguments(args);
    request.name = path_get_basename(src);
    struct value *result = transfer_put_node_file(call, src, request, err);
    if (result || err->code != EISDIR)
        return add_source(result, src);
    error_clear(err);
    return copy_directory(call, src, true, err);
}

[[nodiscard]] static int validate_copy_arguments(const struct value *args, struct error *err)
{
    if (!map_get(args, "src") && !map_get(args, "content"))
        return error_set(err, "src (or content) is required");
    return check_mutually_exclusive(args, "src", "content", err);
}

static void check_copy(const struct value *args, struct source_location location,
                       struct diagnostics *diagnostics)
{
    check_rule(validate_copy_arguments, args, location, diagnostics);
    check_file_arguments(args, location, diagnostics);
}

[[nodiscard]] static struct value *copy_file(const struct module_call *call, struct error *err)
{
    if (validate_copy_arguments(call->args, err) < 0)
        return nullptr;
    const char *src = map_get_text(call->args, "src");
    if (!map_get_text(call->args, "dest")[0] || (src && !src[0])) {
        error_set(err, "%s is empty", src && !src[0] ? "src" : "dest");
        return nullptr;
    }
    if (!src)
        return copy_content(call, err);
    if (map_get_bool(call->args, "remote_src", false))
        return copy_on_node(call, src, err);
    autofree char *path = module_find_source(call, src, err);
    if (!path)
        return nullptr;
    if (path_is_directory(path))
        return copy_directory(call, path, false, err);
    automessage struct put_request request = make_put_request(call, path);
    return add_source(transfer_put_file(call, path, request, err), path);
}

[[nodiscard]] static struct value *run_copy(const struct module_call *call, struct error *err)
{
    return output_guard_run(call, copy_file, err);
}

static const struct argument_role copy_source_role = {
    ROLE_CONTROLLER_SOURCE,
    .subdirectory = "files",
    .conditions = {{"remote_src", "false", .holds_by_default = true}},
};

const struct module copy_module = {
    .name = "copy",
    .arguments =
        (const struct argument[]){
            {"src", .role = &copy_source_role},
            {"content", ARGUMENT_ANY},
            {"dest", .required = true},
            {"force", ARGUMENT_BOOL, .aliases = "thirsty"},
            {"remote_src", ARGUMENT_BOOL},
            {"directory_mode", ARGUMENT_ANY},
            {"follow", ARGUMENT_BOOL},
            {"local_follow", ARGUMENT_BOOL},
            {"checksum"},
            EDIT_ARGUMENTS,
            {nullptr},
        },
    .check = check_copy,
    .run = run_copy,
    .traits = MODULE_PIPELINES,
};

/* The task's variables, plus those that only a template file has. */
struct file_scope {
    const struct template_scope *task;
    const struct value *template_variables;
};

[[nodiscard]] static int find_variable(void *context, const char *name, struct value **out,
                                       struct error *err)
{
    const struct file_scope *scope = context;
    if (!map_get(scope->template_variables, name))
        return scope->task->variable(scope->task->context, name, out, err);
    *out = value_ref(map_get(scope->template_variables, name));
    return 1;
}

[[nodiscard]] static struct value *run_lookup(void *context, const char *name,
                                              const struct value *terms,
                                              const struct value *options, struct error *err)
{
    const struct file_scope *scope = context;
    return scope->task->lookup(scope->task->context, name, terms, options, err);
}

static const char *get_delimiter(const struct value *args, const char *name)
{
    return value_is_truthy(map_get(args, name)) ? map_get_text(args, name) : nullptr;
}

struct template_file_options template_module_get_options(const struct value *args)
{
    return (struct template_file_options){
        .keep_block_newlines = !map_get_bool(args, "trim_blocks", true),
        .lstrip_blocks = map_get_bool(args, "lstrip_blocks", false),
        .block_start = get_delimiter(args, "block_start_string"),
        .block_end = get_delimiter(args, "block_end_string"),
        .variable_start = get_delimiter(args, "variable_start_string"),
        .variable_end = get_delimiter(args, "variable_end_string"),
        .comment_start = get_delimiter(args, "comment_start_string"),
        .comment_end = get_delimiter(args, "comment_end_string"),
    };
}

[[nodiscard]] static int render_file(const struct module_call *call, const char *path,
                                     struct buffer *out, struct error *err)
{
    autobuffer struct buffer text = {0};
    if (file_read(path, TEMPLATE_SIZE_LIMIT, &text, err) < 0)
        return -1;
    autovalue struct value *template_variables =
        MAP({"ansible_managed", value_string("Ansible managed")},
            {"template_path", value_ref(map_get(call->args, "src"))},
            {"template_fullpath", value_string(path)},
            {"template_destpath", value_ref(map_get(call->args, "dest"))});
    const struct template_scope scope = {find_variable, call->scope->lookup ? run_lookup : nullptr,
                                         &(struct file_scope){call->scope, template_variables}};
    return template_render_file(buffer_get_text(&text), text.length, path,
                                template_module_get_options(call->args), &scope, out, err);
}

/* The sequence may be written with backslashes, as in a plain YAML string. */
[[nodiscard]] static const char *get_newline_sequence(const struct value *args, struct error *err)
{
    static const char *const spellings[][2] = {{"\n", "\\n"}, {"\r", "\\r"}, {"\r\n", "\\r\\n"}};
    const struct value *argument = map_get(args, "newline_sequence");
    for (size_t i = 0; i < ARRAY_LEN(spellings); i++) {
        if (!is_constant(argument) || text_equal(value_get_text(argument), spellings[i][0]) ||
            text_equal(value_get_text(argument), spellings[i][1]))
            return spellings[i][0];
    }
    error_at(err, argument->location, "newline_sequence must be \\n, \\r or \\r\\n");
    return nullptr;
}

[[nodiscard]] static int validate_template_arguments(const struct value *args, struct error *err)
{
    return get_newline_sequence(args, err) ? 0 : -1;
}

static void check_template(const struct value *args, struct source_location location,
                           struct diagnostics *diagnostics)
{
    check_rule(validate_template_arguments, args, location, diagnostics);
    check_file_arguments(args, location, diagnostics);
}

[[nodiscard]] static struct value *render_template_file(const struct module_call *call,
                                                        struct error *err)
{
    const char *newline = get_newline_sequence(call->args, err);
    autofree char *path =
        newline ? module_find_source(call, map_get_text(call->args, "src"), err) : nullptr;
    autobuffer struct buffer rendered = {0};
    if (!path || render_file(call, path, &rendered, err) < 0)
        return nullptr;
    autobuffer struct buffer text = {0};
    for (size_t i = 0; i < rendered.length; i++) {
        if (rendered.data[i] == '\n')
            buffer_add_text(&text, newline);
        else
            buffer_add_char(&text, rendered.data[i]);
    }
    automessage struct put_request request = make_put_request(call, path);
    return add_source(transfer_put_bytes(call, buffer_get_text(&text), text.length, request, err),
                      path);
}

[[nodiscard]] static struct value *run_template(const struct module_call *call, struct error *err)
{
    return output_guard_run(call, render_template_file, err);
}

static const struct argument_role template_source_role = {ROLE_CONTROLLER_SOURCE, PATH_IS_TEMPLATE,
                                                          .subdirectory = "templates"};

const struct module template_module = {
    .name = "template",
    .arguments =
        (const struct argument[]){
            {"src", .required = true, .role = &template_source_role},
            {"dest", .required = true},
            {"force", ARGUMENT_BOOL},
            {"follow", ARGUMENT_BOOL},
            {"trim_blocks", ARGUMENT_BOOL},
            {"lstrip_blocks", ARGUMENT_BOOL},
            {"block_start_string"},
            {"block_end_string"},
            {"variable_start_string"},
            {"variable_end_string"},
            {"comment_start_string"},
            {"comment_end_string"},
            {"newline_sequence"},
            {"output_encoding", .choices = "utf-8 utf8 UTF-8"},
            EDIT_ARGUMENTS,
            {nullptr},
        },
    .check = check_template,
    .run = run_template,
    .traits = MODULE_PIPELINES,
};
