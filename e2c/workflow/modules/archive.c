/* archive and unarchive. */
#include "modules.h"
#include "tools.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"

#include <string.h>

[[nodiscard]] static struct value *run_archive(const struct module_call *call, struct error *err)
{
    struct value *result = node_run_module(call, archive_rpc(nullptr, nullptr), nullptr, err);
    const char *missing = value_get_text(list_get(map_get(result, "missing"), 0));
    if (missing && map_get_bool(result, "changed", false))
        event_warning("%s: %s does not exist, so the archive lacks it", call->node->name, missing);
    else if (missing && text_equal(map_get_text(result, "dest_state"), "absent"))
        event_warning("%s: %s does not exist, so no archive was made", call->node->name, missing);
    return result;
}

const struct module archive_module = {
    .name = "archive",
    .collection = "community.general",
    .arguments =
        (const struct argument[]){
            {"path", ARGUMENT_LIST, .required = true},
            {"dest", .role = &node_destination_role},
            {"format", .choices = "bz2 gz tar xz zip"},
            {"exclude_path", ARGUMENT_LIST},
            {"exclusion_patterns", ARGUMENT_LIST},
            {"force_archive", ARGUMENT_BOOL},
            {"remove", ARGUMENT_BOOL},
            FILE_ARGUMENTS,
            {nullptr},
        },
    .check = check_file_arguments,
    .run = run_archive,
    .traits = MODULE_OVERLAPS,
};

[[nodiscard]] static int validate_unarchive_arguments(const struct value *args, struct error *err)
{
    return check_mutually_exclusive(args, "copy", "remote_src", err) < 0
               ? -1
               : check_mutually_exclusive(args, "include", "exclude", err);
}

static void check_unarchive(const struct value *args, struct source_location location,
                            struct diagnostics *diagnostics)
{
    check_rule(validate_unarchive_arguments, args, location, diagnostics);
    check_file_arguments(args, location, diagnostics);
}

[[nodiscard]] static struct value *transfer_archive(const struct module_call *call, const char *src,
                                                    bool is_url, const char *to, struct error *err)
{
    if (is_url)
        return download_url(call, src, to, err);
    autofree char *path = module_find_source(call, src, err);
    if (!path)
        return nullptr;
    return transfer_put_file(
        call, path, (struct put_request){.dest = to, .install.attributes.mode = "0600"}, err);
}

[[nodiscard]] static struct value *unpack_on_node(const struct module_call *call, const char *path,
                                                  struct error *err)
{
    static const char *const local_names[] = {
        "src", "remote_src", "copy", "creates", "validate_certs", "unsafe_writes", nullptr};
    const struct unarchive_request defaults = {.src = path};
    struct value *result =
        node_run_module(call, unarchive_rpc(&defaults, nullptr), local_names, err);
    if (result)
        map_set(result, "src", value_ref(map_get(call->args, "src")));
    return result;
}

[[nodiscard]] static struct value *run_unarchive(const struct module_call *call, struct error *err)
{
    if (validate_unarchive_arguments(call->args, err) < 0)
        return nullptr;
    const char *creates = map_get_text(call->args, "creates") ?: "";
    int is_done = creates[0] ? node_path_exists(call, creates, err) : 0;
    if (is_done)
        return is_done < 0 ? nullptr
                           : MAP({"skipped", value_bool(true)},
                                 {"msg", value_printf("skipped, since %s exists", creates)});
    const char *src = map_get_text(call->args, "src");
    bool is_remote =
        map_get_bool(call->args, "remote_src", !map_get_bool(call->args, "copy", true));
    if (is_remote && !strstr(src, "://"))
        return unpack_on_node(call, src, err);
    scoped_scratch struct scratch scratch = scratch_choose_path(call, nullptr, "");
    autovalue struct value *transferred = transfer_archive(call, src, is_remote, scratch.path, err);
    return transferred ? unpack_on_node(call, scratch.path, err) : nullptr;
}

static const struct argument_role unarchive_source_role = {
    ROLE_CONTROLLER_SOURCE,
    .subdirectory = "files",
    .conditions = {{"remote_src", "false", .holds_by_default = true},
                   {"copy", "true", .holds_by_default = true}},
};

const struct module unarchive_module = {
    .name = "unarchive",
    .arguments =
        (const struct argument[]){
            {"src", .required = true, .role = &unarchive_source_role},
            {"dest", .required = true, .role = &node_destination_role},
            {"remote_src", ARGUMENT_BOOL},
            {"copy", ARGUMENT_BOOL},
            {"creates"},
            {"list_files", ARGUMENT_BOOL},
            {"include", ARGUMENT_LIST},
            {"exclude", ARGUMENT_LIST},
            {"keep_newer", ARGUMENT_BOOL},
            {"extra_opts", ARGUMENT_LIST},
            {"validate_certs", ARGUMENT_BOOL},
            FILE_ARGUMENTS,
            {nullptr},
        },
    .check = check_unarchive,
    .run = run_unarchive,
};
