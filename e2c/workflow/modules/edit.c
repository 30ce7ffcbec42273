/* lineinfile, blockinfile and replace, which the agent executes. */
#include "modules.h"

#include "e2c/base/text.h"

[[nodiscard]] static int validate_edit_arguments(const struct value *args, struct error *err)
{
    static const char *const patterns[] = {"regexp", "insertafter", "insertbefore", nullptr};
    if (check_patterns(args, patterns, err) < 0 ||
        check_mutually_exclusive(args, "insertbefore", "insertafter", err) < 0)
        return -1;
    return check_mutually_exclusive(args, "regexp", "search_string", err);
}

[[nodiscard]] static int validate_line_arguments(const struct value *args, struct error *err)
{
    const struct value *state = map_get(args, "state");
    if (validate_edit_arguments(args, err) < 0)
        return -1;
    if (text_equal(value_get_text(state), "absent")) {
        if (!map_get(args, "line") && !map_get(args, "regexp") && !map_get(args, "search_string"))
            return error_set(err,
                             "one of line, search_string, or regexp is required with state=absent");
    } else if (!state || is_constant(state)) {
        if (!map_get(args, "line"))
            return error_set(err, "line is required with state=present");
        if (map_get_bool(args, "backrefs", false) && !map_get(args, "regexp"))
            return error_set(err, "regexp is required with backrefs=true");
    }
    return 0;
}

static void check_line(const struct value *args, struct source_location location,
                       struct diagnostics *diagnostics)
{
    check_rule(validate_line_arguments, args, location, diagnostics);
    check_file_arguments(args, location, diagnostics);
}

static void check_edit(const struct value *args, struct source_location location,
                       struct diagnostics *diagnostics)
{
    check_rule(validate_edit_arguments, args, location, diagnostics);
    check_file_arguments(args, location, diagnostics);
}

[[nodiscard]] static struct value *run_lineinfile(const struct module_call *call, struct error *err)
{
    if (validate_line_arguments(call->args, err) < 0)
        return nullptr;
    return node_run_module(call, as_only_request(lineinfile_rpc(nullptr, nullptr)), nullptr, err);
}

[[nodiscard]] static struct value *run_blockinfile(const struct module_call *call,
                                                   struct error *err)
{
    if (validate_edit_arguments(call->args, err) < 0)
        return nullptr;
    return node_run_module(call, as_only_request(blockinfile_rpc(nullptr, nullptr)), nullptr, err);
}

[[nodiscard]] static struct value *run_replace(const struct module_call *call, struct error *err)
{
    if (validate_edit_arguments(call->args, err) < 0)
        return nullptr;
    return node_run_module(call, as_only_request(replace_rpc(nullptr, nullptr)),
                           (const char *[]){"encoding", nullptr}, err);
}

const struct module lineinfile_module = {
    .name = "lineinfile",
    .arguments =
        (const struct argument[]){
            {"path", .required = true, .aliases = "dest destfile name",
             .role = &node_destination_role},
            {"state", .choices = "absent present"},
            {"regexp", .aliases = "regex"},
            {"search_string"},
            {"line", .aliases = "value"},
            {"backrefs", ARGUMENT_BOOL},
            {"insertafter"},
            {"insertbefore"},
            {"firstmatch", ARGUMENT_BOOL},
            {"create", ARGUMENT_BOOL},
            EDIT_ARGUMENTS,
            {nullptr},
        },
    .check = check_line,
    .run = run_lineinfile,
    .traits = MODULE_OVERLAPS | MODULE_PIPELINES,
};

const struct module blockinfile_module = {
    .name = "blockinfile",
    .arguments =
        (const struct argument[]){
            {"path", .required = true, .aliases = "dest destfile name",
             .role = &node_destination_role},
            {"state", .choices = "absent present"},
            {"block", .aliases = "content"},
            {"marker"},
            {"marker_begin"},
            {"marker_end"},
            {"insertafter"},
            {"insertbefore"},
            {"create", ARGUMENT_BOOL},
            EDIT_ARGUMENTS,
            {nullptr},
        },
    .check = check_edit,
    .run = run_blockinfile,
    .traits = MODULE_OVERLAPS | MODULE_PIPELINES,
};

const struct module replace_module = {
    .name = "replace",
    .arguments =
        (const struct argument[]){
            {"path", .required = true, .aliases = "dest destfile name",
             .role = &node_destination_role},
            {"regexp", .required = true},
            {"replace"},
            {"after"},
            {"before"},
            {"encoding", .choices = "utf-8 utf8 UTF-8"},
            EDIT_ARGUMENTS,
            {nullptr},
        },
    .check = check_edit,
    .run = run_replace,
    .traits = MODULE_OVERLAPS | MODULE_PIPELINES,
};
