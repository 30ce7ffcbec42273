#include "modules.h"

#include "../run.h"

#include "e2c/base/regex.h"
#include "e2c/base/text.h"
#include "e2c/protocol/tree_file.h"

#include <assert.h>
#include <string.h>

const struct argument_role node_destination_role = {ROLE_NODE_DESTINATION};

static const char *const mode_names[] = {"mode", "directory_mode"};

struct rpc node_prepare_rpc(const struct module_call *call, struct rpc rpc)
{
    rpc.options.user = call->user;
    if (value_get_count(call->task->environment) > 0)
        rpc.options.env = call->task->environment;
    return rpc;
}

struct call *node_start(const struct module_call *call, struct rpc rpc)
{
    return module_start(call, node_prepare_rpc(call, rpc));
}

int node_call(const struct module_call *call, struct rpc rpc, struct error *err)
{
    scoped(call) struct call *running = node_start(call, rpc);
    return call_wait(running, err);
}

/* YAML has already read an unquoted 0644 as the number 420. */
static char *format_mode(const struct value *mode)
{
    if (value_is(mode, VALUE_INT))
        return xasprintf("0%llo", (unsigned long long)mode->integer);
    return value_to_text(mode);
}

struct value *convert_to_texts(const struct value *list)
{
    struct value *texts = value_list();
    LIST_EACH (item, list) {
        autofree char *text = value_to_text(item);
        list_add(texts, value_string(text));
    }
    return texts;
}

struct value *build_node_arguments(const struct module_call *call)
{
    struct value *args = value_copy(call->args);
    MAP_EACH (argument, call->args) {
        if (value_is(argument->value, VALUE_LIST))
            map_set(args, value_get_text(argument->key), convert_to_texts(argument->value));
    }
    for (size_t i = 0; i < ARRAY_LEN(mode_names); i++) {
        const struct value *mode = map_get(args, mode_names[i]);
        autofree char *text = mode ? format_mode(mode) : nullptr;
        if (text && text[0])
            map_set(args, mode_names[i], value_string(text));
        else
            map_remove(args, mode_names[i]);
    }
    return args;
}

bool is_constant(const struct value *value)
{
    if (!value || value->type == VALUE_NULL)
        return false;
    const char *text = value_get_text(value);
    return !text || !value->is_template || !(strstr(text, "{{") || strstr(text, "{%"));
}

void check_rule(argument_rule *rule, const struct value *args, struct source_location location,
                struct diagnostics *diagnostics)
{
    autoerror struct error err = {0};
    if (rule(args, &err) < 0) {
        error_locate(&err, location);
        diagnose_error(diagnostics, &err);
    }
}

int check_mutually_exclusive(const struct value *args, const char *first, const char *other,
                             struct error *err)
{
    if (!is_constant(map_get(args, first)) || !is_constant(map_get(args, other)))
        return 0;
    return error_at(err, map_get(args, other)->location, "'%s' and '%s' are mutually exclusive",
                    first, other);
}

int check_patterns(const struct value *args, const char *const *names, struct error *err)
{
    for (; *names; names++) {
        const struct value *pattern = map_get(args, *names);
        if (!is_constant(pattern) || !value_get_text(pattern))
            continue;
        scoped(regex) struct regex *regex = regex_create(value_get_text(pattern), 0, err);
        if (!regex)
            return error_locate(err, pattern->location);
    }
    return 0;
}

struct value *node_get_result(const struct module_call *call, struct rpc rpc, struct error *err)
{
    assert(rpc.operation->get_reply_type == message_get_module_reply_type);
    automessage struct module_reply reply = {0};
    rpc.reply = &reply;
    return node_call(call, rpc, err) < 0 ? nullptr : value_copy(reply.result);
}

int node_read_arguments(const struct module_call *call, struct message_ref request,
                        const char *const *local_names, struct error *err)
{
    autovalue struct value *args = build_node_arguments(call);
    for (; local_names && *local_names; local_names++)
        map_remove(args, *local_names);
    return message_update(request, args, err);
}

struct value *node_run_module(const struct module_call *call, struct rpc rpc,
                              const char *const *local_names, struct error *err)
{
    const struct message_type *type = rpc.operation->get_request_type();
    [[gnu::cleanup(message_destroy)]] struct message_ref request = message_create(type);
    if (rpc.request)
        message_copy(request.fields, (struct message_ref){type, (void *)rpc.request});
    rpc.request = request.fields;
    return node_read_arguments(call, request, local_names, err) < 0
               ? nullptr
               : node_get_result(call, rpc, err);
}

[[nodiscard]] static int validate_file_arguments(const struct value *args, struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(mode_names); i++) {
        const struct value *mode = map_get(args, mode_names[i]);
        autofree char *text = is_constant(mode) ? format_mode(mode) : nullptr;
        if (text && text[0] && !text_equal(text, "preserve") &&
            mode_change(text, &(mode_t){0}, err) < 0)
            return error_locate(err, mode->location);
    }
    const struct value *command = map_get(args, "validate");
    const char *text = is_constant(command) ? value_get_text(command) : nullptr;
    if (text && text[0] && !strstr(text, "%s"))
        return error_at(err, command->location, "validate must contain %%s, for the file to check");
    return 0;
}

void check_file_arguments(const struct value *args, struct source_location location,
                          struct diagnostics *diagnostics)
{
    check_rule(validate_file_arguments, args, location, diagnostics);
    const struct value *mode = map_get(args, "mode");
    if (!value_is(mode, VALUE_INT) || !mode->spelling || mode->spelling[0] == '0' ||
        mode->integer <= 0777)
        return;
    diagnose(diagnostics, SEVERITY_WARNING, mode->location,
             "mode %s is decimal, and so means 0%llo", mode->spelling,
             (unsigned long long)mode->integer);
    diagnose_hint(diagnostics, "for octal, write \"0%s\"", mode->spelling);
}
