#include "e2c/engine/stubs.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/cluster/cluster.h"
#include "e2c/loop/loop.h"

#include <string.h>

/* A call is logged as fields that end with a NUL: the count of arguments, the directory, the
 * program and the arguments. Every account may add to the log, as tasks may use `become`. */
#define LOG_DIRECTORY "/tmp/.e2c-stubs"
#define LOG LOG_DIRECTORY "/calls"

enum { MAX_LOG_BYTES = 64 << 20 };

static const char install_script[] =
    "set -e; program=$1 stub=$2\n"
    "mkdir -p -m 755 " LOG_DIRECTORY "; : >> " LOG "; chmod 666 " LOG "\n"
    "put() { mkdir -p \"${1%/*}/\" && rm -f \"$1\" && printf %s \"$stub\" > \"$1\" &&"
    " chmod 755 \"$1\"; }\n"
    "case $program in /*) put \"$program\"; exit;; esac\n"
    "put \"/usr/local/bin/$program\"\n"
    "found=$(command -v -- \"$program\") || { echo '/usr/local/bin is not on PATH' >&2; exit 1; }\n"
    "case $found in /*) put \"$found\";; *) echo 'it is built into the shell' >&2; exit 1;; esac\n";

static const char collect_script[] = "[ ! -s " LOG " ] || { cat " LOG " && : > " LOG "; }";

int stubs_check(const struct value *programs, struct error *err)
{
    LIST_EACH (item, programs) {
        const char *program = value_get_text(item);
        if (*program && (program[0] == '/' ? !text_ends_with(program, "/") : !strchr(program, '/')))
            continue;
        error_set(err, "--stub takes a program's bare name or its absolute path, not '%s'",
                  program);
        return error_status(err, STATUS_USAGE);
    }
    return 0;
}

/* Takes ownership of `arguments`. */
[[nodiscard]] static int run_script(const struct node *node, const char *script,
                                    struct value *arguments, struct buffer *out, struct error *err)
{
    autovalue struct value *owned_arguments = arguments;
    autovalue struct value *argv =
        value_strings((const char *[]){"/bin/sh", "-c", script, "sh", nullptr});
    LIST_EACH (argument, owned_arguments)
        list_add(argv, value_ref(argument));
    automessage struct exec_reply reply = {0};
    scoped(call) struct call *call =
        cluster_start_call(node, exec_rpc(&(struct exec_request){.argv = argv}, &reply));
    autobuffer struct buffer error_message = {0};
    struct call_output chunk;
    int has_more = 0;
    while ((has_more = call_read(call, &chunk, err)) > 0) {
        struct buffer *target = chunk.stream == 2 ? &error_message : out;
        if (target->length + chunk.length > MAX_LOG_BYTES)
            return error_set(err, "more than %d MiB of calls were logged", MAX_LOG_BYTES >> 20);
        if (chunk.length > 0)
            buffer_add(target, chunk.bytes, chunk.length);
    }
    if (has_more < 0 || call_wait(call, err) < 0)
        return -1;
    autofree char *cause = text_trim(buffer_get_text(&error_message));
    return reply.rc == 0 ? 0 : error_set(err, "%s", cause);
}

struct stub_installation {
    const struct plan *plan;
    const struct value *programs;
};

[[nodiscard]] static int install_on_node(size_t index, void *context, struct error *err)
{
    const struct stub_installation *installation = context;
    const struct node *node = installation->plan->nodes[index];
    LIST_EACH (program, installation->programs) {
        autofree char *name = shell_quote(value_get_text(program));
        struct value *stub = value_printf("#!/bin/sh\n# A stand-in made by e2c --stub.\n"
                                          "printf '%%s\\0' \"$#\" \"$PWD\" %s \"$@\" >> " LOG "\n",
                                          name);
        autobuffer struct buffer out = {0};
        if (run_script(node, install_script, LIST(value_ref(program), stub), &out, err) < 0)
            return error_wrap(err, "cannot stub %s on %s", name, node->name);
    }
    return 0;
}

int stubs_install(const struct plan *plan, const struct value *programs, struct error *err)
{
    return parallel(plan->node_count, install_on_node, &(struct stub_installation){plan, programs},
                    err);
}

static void emit_calls(const char *node, const struct buffer *log)
{
    autovalue struct value *fields = value_list();
    for (size_t offset = 0; offset < log->length; offset += strlen(log->data + offset) + 1)
        list_add(fields, value_string(log->data + offset));
    for (size_t offset = 0, count = value_get_count(fields); offset + 3 <= count;) {
        size_t arguments = strtoul(value_get_text(list_get(fields, offset)), nullptr, 10);
        if (arguments > count - offset - 3)
            return;
        struct value *argv = value_list();
        for (size_t i = 0; i <= arguments; i++)
            list_add(argv, value_ref(list_get(fields, offset + 2 + i)));
        event_emit("stub_called", MAP({"node", value_string(node)}, {"argv", argv},
                                      {"cwd", value_ref(list_get(fields, offset + 1))}));
        offset += 3 + arguments;
    }
}

[[nodiscard]] static int collect_from_node(size_t index, void *context, struct error *err)
{
    const struct node *node = ((const struct plan *)context)->nodes[index];
    autobuffer struct buffer log = {0};
    if (cluster_is_connected(node) && run_script(node, collect_script, nullptr, &log, err) < 0)
        return error_wrap(err, "cannot read the stubs' calls on %s", node->name);
    emit_calls(node->name, &log);
    return 0;
}

int stubs_collect(const struct plan *plan, struct error *err)
{
    return parallel(plan->node_count, collect_from_node, (void *)plan, err);
}
