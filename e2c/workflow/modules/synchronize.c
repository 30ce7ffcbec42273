#include "../run.h"
#include "modules.h"
#include "output_guard.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <string.h>

static bool is_pull(const struct value *args)
{
    return text_equal(map_get_text(args, "mode"), "pull");
}

[[nodiscard]] static int read_options(const struct module_call *call, struct tree_options *options,
                                      struct error *err)
{
    const struct value *args = call->args;
    bool archives = map_get_bool(args, "archive", true);
    *options = (struct tree_options){
        .recursive = map_get_bool(args, "recursive", archives),
        .links = map_get_bool(args, "links", archives),
        .perms = map_get_bool(args, "perms", archives),
        .times = map_get_bool(args, "times", archives),
        .owner = map_get_bool(args, "owner", archives),
        .group = map_get_bool(args, "group", archives),
        .specials = archives,
        .delete = map_get_bool(args, "delete", false),
        .checksum = map_get_bool(args, "checksum", false),
        .dirs = map_get_bool(args, "dirs", false),
        .copy_links = map_get_bool(args, "copy_links", false),
        .existing = map_get_bool(args, "existing_only", false),
        .glob = true,
        .filter_files = true,
    };
    if (rsync_options_read(call, map_get(args, "rsync_opts"), options, err) < 0)
        return -1;
    if (options->delete && !options->recursive && !options->dirs)
        return error_set(err, "delete does not work without recursive or dirs");
    return 0;
}

[[nodiscard]] static char *push_tree(const struct module_call *call, const char *src,
                                     const char *dest, const struct tree_options *options,
                                     struct error *err)
{
    autofree char *as_written = resolve_controller_destination(src);
    autofree char *path = module_find_source(call, src, err);
    if (!path && err->code == ENOENT &&
        (tree_source_exists(as_written) || options->ignore_missing_args)) {
        error_clear(err);
        path = STEAL(as_written);
    }
    return path ? transfer_push(call, path, dest, options, err) : nullptr;
}

[[nodiscard]] static char *pull_tree(const struct module_call *call, const char *src,
                                     const char *dest, struct tree_options *options,
                                     struct error *err)
{
    if (options->keep_dirlinks) {
        error_set(err, "--keep-dirlinks is not supported when pulling: a node's link could lead "
                       "writes out of dest");
        return nullptr;
    }
    options->no_setuid = true;
    autofree char *requested = resolve_controller_destination(dest);
    if (access_policy_check_write(requested, (struct source_location){0}, err) < 0)
        return nullptr;
    struct file_origin origin = module_get_file_origin(call, src);
    autofree char *path = output_guard_choose_path(&origin, requested);
    autofree char *result_marker = path_join(path, "workflow-validate.out");
    options->confined = path_exists(result_marker);
    return transfer_pull(call, src, path, options, err);
}

/* Delegated to its own node, Ansible runs rsync there, which finds the controller's files only
 * where home directories are shared. */
[[nodiscard]] static char *copy_within_node(const struct module_call *call, const char *src,
                                            const char *dest, const struct tree_options *options,
                                            struct error *err)
{
    const struct tree_copy_request request = {.source = src,
                                              .destination = dest,
                                              .options = *options,
                                              .allows_missing_source = !is_pull(call->args)};
    char *changes = nullptr;
    if (transfer_copy_on_node(call, &request, &changes, err) < 0)
        return nullptr;
    return changes ?: push_tree(call, src, dest, options, err);
}

/* Returns true if `path` is in the scenario, result or artifacts directory. Files that a node
 * copied to its own such path would be lost with the node. */
static bool is_controller_directory(const struct module_call *call, const char *path)
{
    const struct workflow *workflow = call->task->execution->play->workflow;
    return path_is_within(path, workflow->scenario->directory) ||
           path_is_within(path, workflow->artifacts_directory);
}

/* The task's node is one end. The other is the controller, or the node it is delegated to. */
[[nodiscard]] static char *run_transfer(const struct module_call *call,
                                        struct tree_options *options, struct error *err)
{
    const char *src = map_get_text(call->args, "src");
    const char *dest = map_get_text(call->args, "dest");
    if (!src[0] || !dest[0]) {
        error_set(err, "%s is empty", src[0] ? "dest" : "src");
        return nullptr;
    }
    struct module_call host_call = *call;
    host_call.node = call->host;
    if (text_starts_with(map_get_text(call->args, "rsync_path") ?: "", "sudo "))
        host_call.user = "root";
    if (!call->is_delegated ||
        text_is_one_of(call->node->name, (const char *[]){"localhost", "127.0.0.1", nullptr}))
        return is_pull(call->args) ? pull_tree(&host_call, src, dest, options, err)
                                   : push_tree(&host_call, src, dest, options, err);
    if (call->node == call->host && is_pull(call->args) && is_controller_directory(call, dest))
        return pull_tree(&host_call, src, dest, options, err);
    if (call->node == call->host)
        return copy_within_node(&host_call, src, dest, options, err);
    return is_pull(call->args) ? transfer_relay(&host_call, src, call, dest, options, err)
                               : transfer_relay(call, src, &host_call, dest, options, err);
}

[[nodiscard]] static int validate_synchronize_arguments(const struct value *args, struct error *err)
{
    static const char *const ends[] = {"src", "dest"};
    for (size_t i = 0; i < ARRAY_LEN(ends); i++) {
        const struct value *end = map_get(args, ends[i]);
        if (text_starts_with(value_get_text(end) ?: "", "rsync://"))
            return error_at(err, end->location, "rsync:// addresses are not supported");
    }
    const struct value *program = map_get(args, "rsync_path");
    const char *command = is_constant(program) ? value_get_text(program) ?: "" : "rsync";
    if (!text_ends_with(command, "rsync") || strpbrk(command, ";&|") ||
        (strchr(command, ' ') && (!text_starts_with(command, "sudo ") || strstr(command, " -"))))
        return error_at(err, program->location, "rsync_path can only name rsync, or 'sudo rsync'");
    automessage struct tree_options options = {0};
    const struct value *words = map_get(args, "rsync_opts");
    autovalue struct value *split = value_get_text(words) && is_constant(words)
                                        ? text_split(value_get_text(words), ',')
                                        : nullptr;
    return rsync_options_read(nullptr, split ?: words, &options, err);
}

static void check_synchronize(const struct value *args, struct source_location location,
                              struct diagnostics *diagnostics)
{
    check_rule(validate_synchronize_arguments, args, location, diagnostics);
}

/* Workflows retry on `rc`, or allow the code that rsync gives for a missing source. */
[[nodiscard]] static struct value *make_failure_result(const struct module_call *call,
                                                       struct error *err)
{
    enum { RSYNC_FILE_ERROR = 11, RSYNC_PARTIAL = 23 };
    if (err->status != STATUS_FAILED || err->code == ETIMEDOUT)
        return nullptr;
    struct value *result =
        MAP({"failed", value_bool(true)}, {"msg", value_string(err->message)},
            {"hint", value_string(err->hint)},
            {"rc", value_int(err->code == ENOENT ? RSYNC_PARTIAL : RSYNC_FILE_ERROR)});
    call->task->error_kind = error_get_kind_name(err);
    error_clear(err);
    return result;
}

[[nodiscard]] static struct value *run_synchronize(const struct module_call *call,
                                                   struct error *err)
{
    automessage struct tree_options options = {0};
    if (validate_synchronize_arguments(call->args, err) < 0 ||
        read_options(call, &options, err) < 0)
        return nullptr;
    autofree char *changes = run_transfer(call, &options, err);
    if (!changes)
        return make_failure_result(call, err);
    struct value *lines = text_split(changes, '\n');
    if (value_get_count(lines) > 0)
        list_remove(lines, value_get_count(lines) - 1);
    return MAP({"changed", value_bool(changes[0])}, {"msg", value_string(changes)},
               {"rc", value_int(0)}, {"stdout_lines", lines});
}

static const struct argument_role push_source_role = {
    ROLE_CONTROLLER_SOURCE,          PATH_MAY_BE_PATTERN | PATH_FOLLOWS_DELEGATE,
    .subdirectory = "files",         .conditions = {{"mode", "push", .holds_by_default = true}},
    .optional_with = {"rsync_opts"},
};

static const struct argument_role pull_destination_role = {
    ROLE_CONTROLLER_DESTINATION, PATH_FOLLOWS_DELEGATE, .conditions = {{"mode", "pull"}}};

const struct module synchronize_module = {
    .name = "synchronize",
    .collection = "ansible.posix",
    .arguments =
        (const struct argument[]){
            {"src", .required = true, .role = &push_source_role},
            {"dest", .required = true, .role = &pull_destination_role},
            {"mode", .choices = "pull push"},
            {"archive", ARGUMENT_BOOL},
            {"recursive", ARGUMENT_BOOL},
            {"dirs", ARGUMENT_BOOL},
            {"links", ARGUMENT_BOOL},
            {"copy_links", ARGUMENT_BOOL},
            {"perms", ARGUMENT_BOOL},
            {"times", ARGUMENT_BOOL},
            {"owner", ARGUMENT_BOOL},
            {"group", ARGUMENT_BOOL},
            {"delete", ARGUMENT_BOOL},
            {"checksum", ARGUMENT_BOOL},
            {"existing_only", ARGUMENT_BOOL},
            {"rsync_opts", ARGUMENT_LIST},
            {"rsync_path"},
            /* These tune rsync's connection, and change no result. */
            {"compress", ARGUMENT_BOOL},
            {"partial", ARGUMENT_BOOL},
            {"delay_updates", ARGUMENT_BOOL},
            {"use_ssh_args", ARGUMENT_BOOL},
            {"set_remote_user", ARGUMENT_BOOL},
            {"ssh_connection_multiplexing", ARGUMENT_BOOL},
            {"verify_host", ARGUMENT_BOOL},
            {"rsync_timeout", ARGUMENT_INT},
            {nullptr},
        },
    .check = check_synchronize,
    .run = run_synchronize,
};
