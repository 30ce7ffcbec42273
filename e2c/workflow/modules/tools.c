#include "tools.h"
#include "../play.h"
#include "modules.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"

#include <string.h>

enum { MESSAGE_TAIL = 2000, CLEAN_UP_SECONDS = 5 };

void words_add(struct value *argv, struct value *words)
{
    LIST_EACH (word, words)
        list_add(argv, value_ref(word));
    value_unref(words);
}

int words_add_split(struct value *argv, const struct value *args, const char *name,
                    struct error *err)
{
    struct value *words = shell_split(map_get_text(args, name) ?: "", err);
    if (!words)
        return error_wrap(err, "%s", name);
    words_add(argv, words);
    return 0;
}

struct tools tools_begin(const struct module_call *call)
{
    /* The programs' output is parsed, so it must not be translated. */
    return (struct tools){
        call, MAP({"LC_ALL", value_string("C.UTF-8")}, {"LANGUAGE", value_string("C")})};
}

void tools_clear(struct tools *tools)
{
    value_unref(tools->env);
    value_unref(tools->last);
}

int tools_run(struct tools *tools, struct value *argv, struct error *err)
{
    autovalue struct value *words = argv;
    value_unref(tools->last);
    const struct exec_request request = {
        .argv = words,
        .env = tools->env,
        .cwd = tools->directory,
        .input = {tools->input, tools->input ? strlen(tools->input) : 0}};
    tools->last = module_exec(tools->call, &request, err);
    if (!tools->last)
        return -1;
    map_set(tools->last, "cmd", value_ref(words));
    int64_t status = map_get_int(tools->last, "rc", 1);
    return (int)(status < 0 ? 128 - status : status);
}

int tools_run_checked(struct tools *tools, struct value *argv, struct error *err)
{
    int status = tools_run(tools, argv, err);
    if (status <= 0)
        return status;
    const char *errors = map_get_text(tools->last, "stderr") ?: "";
    autofree char *output_text = text_trim(errors[0] ? errors : tools_get_output(tools));
    size_t length = strlen(output_text);
    return error_set(err, "%s exited with %d: %s",
                     value_get_text(list_get(map_get(tools->last, "cmd"), 0)), status,
                     output_text + (length > MESSAGE_TAIL ? length - MESSAGE_TAIL : 0));
}

const char *tools_get_output(const struct tools *tools)
{
    return map_get_text(tools->last, "stdout") ?: "";
}

struct value *tools_make_failure_result(const struct tools *tools, struct error *err)
{
    if (map_get_int(tools->last, "rc", 0) == 0 || err->status != STATUS_FAILED || err->code != 0)
        return nullptr;
    struct value *result = value_copy(tools->last);
    map_set(result, "failed", value_bool(true));
    map_set(result, "msg", value_string(err->message));
    error_clear(err);
    return result;
}

struct value *node_stat(const struct module_call *call, const char *path, const char *algorithm,
                        struct error *err)
{
    const struct stat_request request = {.path = path,
                                         .follow = true,
                                         .get_checksum = algorithm != nullptr,
                                         .checksum_algorithm = algorithm};
    autovalue struct value *result = node_get_result(call, stat_rpc(&request, nullptr), err);
    return result ? value_ref(map_get(result, "stat")) ?: value_map() : nullptr;
}

int node_path_exists(const struct module_call *call, const char *path, struct error *err)
{
    autovalue struct value *status = node_stat(call, path, nullptr, err);
    return status ? map_get_bool(status, "exists", false) : -1;
}

struct scratch scratch_choose_path(const struct module_call *call, const char *directory,
                                   const char *suffix)
{
    autofree char *random = text_random_hex(24);
    bool is_confined = access_policy_is_enabled() && call->node == cluster_get_controller_node();
    const char *fallback = is_confined ? access_policy_get_temporary_directory() : "/tmp";
    return (struct scratch){call, xasprintf("%s/.e2c-%s%s", directory ?: fallback, random, suffix)};
}

void scratch_remove(struct scratch *scratch)
{
    if (!scratch->path)
        return;
    bool was_shielded = loop_set_shielded(true);
    double deadline = loop_set_deadline(clock_now() + CLEAN_UP_SECONDS);
    autoerror struct error unreachable = {0};
    const struct file_request request = {.path = scratch->path, .state = "absent"};
    (void)node_call(scratch->call, file_rpc(&request, nullptr), &unreachable);
    loop_set_deadline(deadline);
    loop_set_shielded(was_shielded);
    free(scratch->path);
}

int scratch_write_private(const struct scratch *scratch, const char *preamble, const char *content,
                          struct error *err)
{
    scoped_tools struct tools tools = tools_begin(scratch->call);
    tools.input = content;
    autofree char *script =
        xasprintf("umask 077; set -C; { %s; command -p cat; } >\"$0\"", preamble ?: ":");
    return tools_run_checked(&tools, WORDS("/bin/sh", "-c", script, scratch->path), err);
}

char *node_expand_path(const struct module_call *call, const char *path, struct error *err)
{
    if (path[0] != '~' && !strchr(path, '$'))
        return xstrdup(path);
    automessage struct node_path reply = {0};
    if (node_call(call, expand_rpc(&(struct node_path){.path = path}, &reply), err) < 0)
        return nullptr;
    return xstrdup(reply.path);
}
