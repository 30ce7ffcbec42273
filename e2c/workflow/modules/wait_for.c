#include "modules.h"

#include "e2c/base/text.h"

[[nodiscard]] static int validate_wait_arguments(const struct value *args, struct error *err)
{
    static const char *const states[] = {"ESTABLISHED", "FIN_WAIT1", "FIN_WAIT2", "SYN_RECV",
                                         "SYN_SENT",    "TIME_WAIT", nullptr};
    const char *state = map_get_text(args, "state");
    int64_t port = map_get_int(args, "port", 1);
    if (port < 1 || port > UINT16_MAX)
        return error_set(err, "port must be from 1 to 65535, not %lld", (long long)port);
    if (map_get(args, "path") && (text_equal(state, "stopped") || text_equal(state, "drained")))
        return error_set(err, "state=%s is for a port, not a path", state);
    if (map_get(args, "exclude_hosts") && !text_equal(state, "drained") &&
        (!state || is_constant(map_get(args, "state"))))
        return error_set(err, "exclude_hosts should only be with state=drained");
    if (map_get(args, "search_regex") && !map_get(args, "path") && !map_get(args, "port"))
        return error_set(err, "search_regex needs a path or a port to search");
    LIST_EACH (name, map_get(args, "active_connection_states")) {
        if (is_constant(name) && !text_is_one_of(value_get_text(name) ?: "", states))
            return error_at(err, name->location, "unknown connection state '%s'",
                            value_get_text(name) ?: "");
    }
    if (check_patterns(args, (const char *[]){"search_regex", nullptr}, err) < 0)
        return -1;
    return check_mutually_exclusive(args, "port", "path", err);
}

static void check_wait(const struct value *args, struct source_location location,
                       struct diagnostics *diagnostics)
{
    check_rule(validate_wait_arguments, args, location, diagnostics);
}

[[nodiscard]] static struct value *run_wait_for(const struct module_call *call, struct error *err)
{
    if (validate_wait_arguments(call->args, err) < 0)
        return nullptr;
    return node_run_module(call, wait_for_rpc(nullptr, nullptr), nullptr, err);
}

const struct module wait_for_module = {
    .name = "wait_for",
    .arguments =
        (const struct argument[]){
            {"host"},
            {"port", ARGUMENT_INT},
            {"path"},
            {"search_regex"},
            {"state", .choices = "absent drained present started stopped"},
            {"timeout", ARGUMENT_INT},
            {"connect_timeout", ARGUMENT_INT},
            {"delay", ARGUMENT_INT},
            {"sleep", ARGUMENT_FLOAT},
            {"active_connection_states", ARGUMENT_LIST},
            {"exclude_hosts", ARGUMENT_LIST},
            {"msg"},
            {nullptr},
        },
    .check = check_wait,
    .run = run_wait_for,
    .traits = MODULE_OVERLAPS,
};
