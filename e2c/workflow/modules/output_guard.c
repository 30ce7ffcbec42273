#include "output_guard.h"

#include "../roles.h"
#include "../run.h"
#include "modules.h"

#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"
#include "e2c/outputs/reserved.h"

#include <unistd.h>

struct file_origin module_get_file_origin(const struct module_call *call, const char *source)
{
    const struct play *play = call->task->execution->play;
    /* What prepare or a no_log task fetches is typically a key or a token for other nodes. */
    bool is_output = play->run.phase != PHASE_PREPARE && !call->task->is_secret;
    return (struct file_origin){
        .scenario_directory = play->workflow->scenario->directory,
        .result_directory = phase_get_result_directory(&play->run),
        .app_conf = play->run.app_conf,
        .repeat = play->run.repeat,
        .node = call->host->name,
        .source = source,
        .artifacts_directory = is_output ? play->workflow->artifacts_directory : nullptr,
    };
}

char *output_guard_choose_path(const struct file_origin *origin, const char *path)
{
    autofree char *resolved = output_path_resolve(path);
    return saved_file_redirect(origin, resolved);
}

static char *redirect_path(void *origin, const char *path)
{
    return saved_file_redirect(origin, path);
}

static bool is_undeletable(void *context, const char *path)
{
    const struct file_origin *origin = context;
    return reserved_path_is_undeletable(origin->scenario_directory, origin->result_directory, path);
}

static bool needs_checksum(void *origin, const char *path)
{
    return saved_file_has_other_origin(origin, path);
}

[[nodiscard]] static int before_replace(void *origin, const char *path, const char *new_path,
                                        struct error *err)
{
    return saved_file_preserve(origin, path, path, new_path, err);
}

[[nodiscard]] static int on_file(void *origin, const char *path, struct error *err)
{
    return saved_file_register(origin, path, err);
}

struct tree_guard output_guard_for_tree(struct file_origin *origin)
{
    return (struct tree_guard){origin,         redirect_path,  is_undeletable,
                               needs_checksum, before_replace, on_file};
}

/* The agent replaces `path` by renaming, so a hard link holds the old content meanwhile. */
[[nodiscard]] static struct value *run_preserving(const struct module_call *call,
                                                  module_function *run,
                                                  const struct file_origin *origin,
                                                  const char *path, struct error *err)
{
    autofree char *parent = path_get_parent(path);
    autofree char *suffix = text_random_hex(12);
    autofree char *old_path = xasprintf("%s/.e2c-%s", parent, suffix);
    bool has_old = link(path, old_path) == 0;
    autovalue struct value *result = run(call, err);
    bool has_failed = result && !path_is_directory(path) &&
                      (saved_file_preserve(origin, path, old_path, path, err) < 0 ||
                       saved_file_register(origin, path, err) < 0);
    if (has_old)
        unlink(old_path);
    return has_failed ? nullptr : STEAL(result);
}

struct value *output_guard_run(const struct module_call *call, module_function *run,
                               struct error *err)
{
    static bool is_locked;
    static struct condition unlocked;
    if (call->node != cluster_get_controller_node())
        return run(call, err);
    const char *source = map_get_text(call->args, "src");
    struct file_origin origin = module_get_file_origin(call, source);
    origin.artifacts_directory = nullptr; /* the content comes from the inputs */
    autofree char *dest = resolve_controller_destination(map_get_text(call->args, "dest"));
    bool is_directory = text_ends_with(dest, "/") || path_is_directory(dest);
    autofree char *file =
        source && is_directory ? path_join(dest, path_get_basename(source)) : STEAL(dest);
    autofree char *resolved = output_path_resolve(file);
    autofree char *path = saved_file_redirect(&origin, resolved);
    autovalue struct value *args = value_copy(call->args);
    if (!text_equal(path, resolved))
        map_set(args, "dest", value_string(path));
    struct module_call redirected = *call;
    redirected.args = args;

    while (is_locked) {
        if (condition_wait(&unlocked, NO_DEADLINE, err) < 0)
            return nullptr;
    }
    is_locked = true;
    struct value *result = run_preserving(&redirected, run, &origin, path, err);
    is_locked = false;
    condition_wake(&unlocked);
    return result;
}

/* `state` is that of the file module, or NULL for a write. */
[[nodiscard]] static int check_modification(const struct module_call *call,
                                            const char *path_argument, const char *state,
                                            struct error *err)
{
    if (call->node != cluster_get_controller_node() || !path_argument)
        return 0;
    struct file_origin origin = module_get_file_origin(call, nullptr);
    autofree char *absolute = resolve_controller_destination(path_argument);
    autofree char *normalized = path_normalize(absolute);
    autofree char *path = output_path_resolve(normalized);
    autofree char *redirected = reserved_path_redirect(origin.scenario_directory, path);
    bool deletes = text_equal(state, "absent");
    bool is_refused =
        deletes ? is_undeletable(&origin, path) || path_is_within(origin.result_directory, path)
                : redirected && !text_equal(state, "directory");
    if (!is_refused)
        return 0;
    error_set(err, "cannot %s %s: it holds e2c's own records", deletes ? "delete" : "change", path);
    return error_hint(err, "use another name, or a subdirectory of {{ working_dir }}");
}

int output_guard_check_write(const struct module_call *call, const char *path, struct error *err)
{
    return check_modification(call, path, nullptr, err);
}

int output_guard_check_arguments(const struct module_call *call, struct error *err)
{
    const struct argument *destination =
        module_find_role(call->task->execution->task->module, ROLE_NODE_DESTINATION);
    if (!destination)
        return 0;
    bool has_state = destination->role->traits & PATH_HAS_STATE;
    return check_modification(call, map_get_text(call->args, destination->name),
                              has_state ? map_get_text(call->args, "state") : nullptr, err);
}
