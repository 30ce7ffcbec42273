/* file, stat and find, which the agent executes. */
#include "modules.h"

#include "e2c/base/event.h"

[[nodiscard]] static struct value *run_file(const struct module_call *call, struct error *err)
{
    return node_run_module(call, as_only_request(file_rpc(nullptr, nullptr)),
                           (const char *[]){"unsafe_writes", nullptr}, err);
}

static const struct argument_role file_path_role = {ROLE_NODE_DESTINATION, PATH_HAS_STATE};

const struct module file_module = {
    .name = "file",
    .arguments =
        (const struct argument[]){
            {"path", .required = true, .aliases = "dest name", .role = &file_path_role},
            {"state", .choices = "absent directory file hard link touch"},
            {"src"},
            {"recurse", ARGUMENT_BOOL},
            {"force", ARGUMENT_BOOL},
            {"follow", ARGUMENT_BOOL},
            {"modification_time"},
            {"modification_time_format"},
            {"access_time"},
            {"access_time_format"},
            FILE_ARGUMENTS,
            {nullptr},
        },
    .check = check_file_arguments,
    .run = run_file,
    .traits = MODULE_OVERLAPS | MODULE_PIPELINES,
};

[[nodiscard]] static struct value *run_stat(const struct module_call *call, struct error *err)
{
    const struct stat_request defaults = {
        .get_checksum = true, .get_mime = true, .get_attributes = true};
    return node_run_module(call, as_only_request(stat_rpc(&defaults, nullptr)), nullptr, err);
}

const struct module stat_module = {
    .name = "stat",
    .arguments =
        (const struct argument[]){
            {"path", .required = true, .aliases = "dest name"},
            {"follow", ARGUMENT_BOOL},
            {"get_checksum", ARGUMENT_BOOL},
            {"get_md5", ARGUMENT_BOOL},
            {"checksum_algorithm", .aliases = "checksum checksum_algo",
             .choices = "md5 sha1 sha224 sha256 sha384 sha512"},
            {"get_mime", ARGUMENT_BOOL, .aliases = "mime mime_type mime-type"},
            {"get_attributes", ARGUMENT_BOOL, .aliases = "attr attributes"},
            {nullptr},
        },
    .run = run_stat,
    .traits = MODULE_OVERLAPS | MODULE_COLLECTS | MODULE_PIPELINES,
};

[[nodiscard]] static int validate_find_arguments(const struct value *args, struct error *err)
{
    return check_patterns(args, (const char *[]){"contains", nullptr}, err);
}

static void check_find(const struct value *args, struct source_location location,
                       struct diagnostics *diagnostics)
{
    check_rule(validate_find_arguments, args, location, diagnostics);
}

[[nodiscard]] static struct value *run_find(const struct module_call *call, struct error *err)
{
    automessage struct find_request request = {0};
    if (node_read_arguments(call, MESSAGE_REF(find_request, &request), nullptr, err) < 0)
        return nullptr;
    automessage struct module_reply reply = {0};
    scoped(call) struct call *find = node_start(call, find_rpc(&request, &reply));
    autovalue struct value *files = value_list();
    struct call_output output;
    int read_status = 0;
    while ((read_status = call_read(find, &output, err)) > 0) {
        const struct found_files *item = MESSAGE_CAST(found_files, output.message);
        for (size_t i = 0; item && i < item->files_count; i++)
            list_add(files, value_ref(item->files[i]));
    }
    if (read_status < 0 || call_wait(find, err) < 0)
        return nullptr;
    MAP_EACH (skipped, map_get(reply.result, "skipped_paths"))
        event_warning("%s: find skipped a path: %s", call->node->name,
                      value_get_text(skipped->value) ?: "");
    struct value *result = MAP({"files", STEAL(files)});
    map_update(result, reply.result);
    return result;
}

const struct module find_module = {
    .name = "find",
    .arguments =
        (const struct argument[]){
            {"paths", ARGUMENT_LIST, .required = true, .aliases = "name path"},
            {"patterns", ARGUMENT_LIST, .aliases = "pattern"},
            {"excludes", ARGUMENT_LIST, .aliases = "exclude"},
            {"use_regex", ARGUMENT_BOOL},
            {"contains"},
            {"read_whole_file", ARGUMENT_BOOL},
            {"file_type", .choices = "any directory file link"},
            {"age"},
            {"age_stamp", .choices = "atime ctime mtime"},
            {"size"},
            {"recurse", ARGUMENT_BOOL},
            {"depth", ARGUMENT_INT},
            {"hidden", ARGUMENT_BOOL},
            {"follow", ARGUMENT_BOOL},
            {"get_checksum", ARGUMENT_BOOL},
            {nullptr},
        },
    .check = check_find,
    .run = run_find,
    .traits = MODULE_OVERLAPS | MODULE_COLLECTS,
};
