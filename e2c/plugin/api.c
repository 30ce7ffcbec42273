/* The `service` object that plugins receive. A new method is a function and a row of
 * service_methods. */
#include "plugin.h"

#include "e2c/base/collections.h"
#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/scenario/fields.h"
#include "e2c/validity/validity.h"

#include <ctype.h>
#include <string.h>

struct value *service_describe_host(const struct node *node)
{
    return MAP({"name", value_string(node->name)}, {"address", value_string(node->address)},
               {"address6", value_string(node->address6)}, {"device", value_string(node->device)},
               {"placeholder", value_bool(node->is_placeholder)});
}

struct value *service_create_fields(const struct plan *plan, const struct service *service,
                                    const struct value *params)
{
    struct value *hosts = value_list();
    for (size_t i = 0; i < service->quantity; i++)
        list_add(hosts, service_describe_host(plan->nodes[service->first_node + i]));
    autofree char *id = plan_format_service_id(service);
    const struct value *env = field_get(service->metadata, "env");
    return MAP({"name", value_string(service->name)}, {"id", value_string(id)},
               {"layer", value_string(service->layer)},
               {"layer_id", value_int(service->layer_number)},
               {"service_id", value_int(service->number)}, {"hosts", hosts},
               {"params", value_ref(params)}, {"metadata", value_ref(service->metadata)},
               {"env", env ? value_ref(env) : value_map()}, {"roles", value_ref(service->roles)});
}

int service_check_options(const char *method, const struct value *options, const char *const *known,
                          struct error *err)
{
    if (options && options->type != VALUE_NULL && options->type != VALUE_MAP &&
        (options->type != VALUE_LIST || value_get_count(options) > 0))
        return error_set(err, "%s takes its options as a table with named keys", method);
    MAP_EACH (each, options) {
        autofree char *key = value_to_text(each->key);
        if (text_is_one_of(key, known))
            continue;
        autovalue struct value *names = value_strings(known);
        autofree char *choices = text_join(names, ", ");
        error_set(err, "%s has no option '%s'", method, key);
        return error_hint(err, "its options are %s", choices);
    }
    return 0;
}

int service_read_hosts(const struct service_call *call, const char *method,
                       const struct value *hosts, struct index_set *nodes, struct error *err)
{
    const struct service *service = call->service;
    autovalue struct value *list =
        map_get(hosts, "name") || value_get_text(hosts) ? LIST(value_ref(hosts)) : value_ref(hosts);
    if (!value_is(list, VALUE_LIST))
        return error_set(err, "%s needs a list of hosts, with no gaps, from service.hosts", method);
    autofree bool *seen = xcalloc(service->quantity, sizeof *seen);
    LIST_EACH (host, list) {
        size_t node = 0;
        const char *name = value_get_text(host) ? value_get_text(host) : map_get_text(host, "name");
        if (!name || !plan_find_node(call->plan, name, &node) || node < service->first_node ||
            node >= service->first_node + service->quantity)
            return error_set(err, "%s: item %zu of the hosts is not one of service.hosts", method,
                             nodes->count + 1);
        if (seen[node - service->first_node])
            return error_set(err, "%s: the host '%s' is given twice", method, name);
        seen[node - service->first_node] = true;
        *APPEND(nodes->items, nodes->count) = node;
    }
    return 0;
}

int service_read_deployed_hosts(const struct service_call *call, const char *method,
                                const struct value *hosts, struct index_set *nodes,
                                struct error *err)
{
    if (call->send_batch)
        return service_read_hosts(call, method, hosts, nodes, err);
    error_set(err, "%s does not work in assign, which also runs before there are nodes", method);
    return error_hint(err, "move it to deploy");
}

struct index_set service_get_nodes(const struct service *service)
{
    struct index_set nodes = {0};
    for (size_t i = 0; i < service->quantity; i++)
        *APPEND(nodes.items, nodes.count) = service->first_node + i;
    return nodes;
}

int service_register_all(const struct service_call *call, struct error *err)
{
    autoset struct index_set nodes = service_get_nodes(call->service);
    return plan_register(call->plan, &(struct registration){call->service, nodes}, err);
}

bool service_is_word(const char *text)
{
    for (const char *cursor = text; cursor && *cursor; cursor++) {
        if (!isalnum((unsigned char)*cursor) && !strchr("_-.", *cursor) && !(*cursor & 0x80))
            return false;
    }
    return text && *text;
}

/* Returns a list with a map for each of `count` hosts. A Lua list with gaps arrives as a map. */
[[nodiscard]] static struct value *read_extras(const struct value *input_value, size_t count,
                                               struct error *err)
{
    autovalue struct value *extras = value_list();
    size_t used = 0;
    bool is_valid =
        !input_value || input_value->type == VALUE_LIST || input_value->type == VALUE_MAP;
    for (size_t i = 0; i < count && input_value; i++) {
        autovalue struct value *position = value_int((int64_t)i + 1);
        const struct pair *pair = map_find(input_value, position);
        const struct value *extra = pair ? pair->value : list_get(input_value, i);
        used += extra != nullptr;
        is_valid &= !extra || extra->type == VALUE_MAP ||
                    (extra->type == VALUE_LIST && value_get_count(extra) == 0);
        list_add(extras, extra ? value_ref(extra) : value_map());
    }
    if (is_valid && used == value_get_count(input_value))
        return STEAL(extras);
    error_set(err,
              "register: 'extra' must be a list with at most one table for each of the %zu hosts",
              count);
    error_hint(err, "write extra = { { key = value }, ... }");
    return nullptr;
}

[[nodiscard]] static int method_register(void *context, const struct value *args, struct value **,
                                         struct error *err)
{
    static const char *const known[] = {"hosts", "sub_service", "port", "extra", nullptr};
    const struct service_call *call = context;
    const struct value *options = list_get(args, 0);
    if (!call->diagnostics)
        return error_set(err, "register works in assign only, since ids are part of the plan");
    if (service_check_options("register", options, known, err) < 0)
        return -1;
    autoset struct index_set nodes = {0};
    if (!map_get(options, "hosts"))
        nodes = service_get_nodes(call->service);
    else if (service_read_hosts(call, "register", map_get(options, "hosts"), &nodes, err) < 0)
        return -1;
    if (map_get(options, "sub_service") && !service_is_word(map_get_text(options, "sub_service")))
        return error_set(err, "register: 'sub_service' must be a name of letters, digits, _ and -");
    int64_t port = 0;
    if (map_get(options, "port") &&
        (!scalar_parse_integer(map_get(options, "port"), &port) || port < 1 || port > UINT16_MAX))
        return error_set(err, "register: 'port' must be an integer from 1 to 65535");
    autovalue struct value *extras = read_extras(map_get(options, "extra"), nodes.count, err);
    struct registration registration = {call->service, nodes, map_get_text(options, "sub_service"),
                                        (int)port, extras};
    return extras ? plan_register(call->plan, &registration, err) : -1;
}

void service_add_fields(struct plan *plan, size_t node, const struct value *fields,
                        bool only_missing)
{
    const struct index_set *roles = plan_get_node_roles(plan, node);
    for (size_t i = 0; i < roles->count; i++) {
        struct role *role = &plan->roles[roles->items[i]];
        autovalue struct value *old = role->self;
        role->self = value_copy(old);
        map_update(role->self, fields);
        if (only_missing)
            map_update(role->self, old);
    }
}

[[nodiscard]] static int set_node_vars(const struct service_call *call, size_t node,
                                       const struct value *input_value, struct error *err)
{
    const char *name = call->plan->nodes[node]->name;
    if (!value_is(input_value, VALUE_MAP) &&
        (!value_is(input_value, VALUE_LIST) || value_get_count(input_value) > 0))
        return error_set(err, "set_vars needs a table of names and values after the hosts");
    if (plan_get_node_roles(call->plan, node)->count == 0)
        return error_set(err, "set_vars: %s has no id, and so no _self: register it first", name);
    autovalue struct value *fields = value_map();
    MAP_EACH (each, input_value) {
        if (!value_get_text(each->key))
            return error_set(err, "set_vars: a name must be a string");
        map_set(fields, value_get_text(each->key), value_ref(each->value));
    }
    service_add_fields(call->plan, node, fields, false);
    if (!call->vars)
        return 0;
    map_update(map_ensure_map(call->vars, name), fields);
    return 0;
}

[[nodiscard]] static int method_set_vars(void *context, const struct value *args, struct value **,
                                         struct error *err)
{
    autoset struct index_set nodes = {0};
    if (service_read_hosts(context, "set_vars", list_get(args, 0), &nodes, err) < 0)
        return -1;
    for (size_t i = 0; i < nodes.count; i++) {
        autovalue struct value *input_value = sandbox_get_item_argument(list_get(args, 1), i);
        if (set_node_vars(context, nodes.items[i], input_value, err) < 0)
            return -1;
    }
    return 0;
}

/* `key` may be a path into a map, such as "args.seg-size". A missing key is located at its
 * parent. */
static struct source_location get_key_location(const struct service *service, const char *key)
{
    struct source_location location = service->location;
    autovalue struct value *components =
        map_get(service->metadata, key) ? LIST(value_string(key)) : text_split(key, '.');
    const struct value *parent = service->metadata;
    LIST_EACH (component, components) {
        const struct pair *pair = map_find(parent, component);
        if (!pair)
            break;
        location = pair->key->location.file ? pair->key->location : location;
        parent = pair->value;
    }
    return location;
}

/* `args` has the message at index `first`, and an optional hint after it. */
[[nodiscard]] static int set_plugin_error(const struct value *args, size_t first, struct error *err)
{
    const char *hint = value_get_text(list_get(args, first + 1));
    error_set(err, "%s", value_get_text(list_get(args, first)) ?: "the plugin gave no reason");
    return hint ? error_hint(err, "%s", hint) : -1;
}

[[nodiscard]] static int method_fail(void *, const struct value *args, struct value **,
                                     struct error *err)
{
    return set_plugin_error(args, 0, err);
}

[[nodiscard]] static int method_param_error(void *context, const struct value *args,
                                            struct value **, struct error *err)
{
    struct service_call *call = context;
    if (!value_get_text(list_get(args, 0)) || !value_get_text(list_get(args, 1)))
        return error_set(err, "param_error needs a key and a message");
    (void)set_plugin_error(args, 1, err);
    error_locate(err, get_key_location(call->service, value_get_text(list_get(args, 0))));
    if (!call->diagnostics)
        return -1;
    diagnose_error(call->diagnostics, err);
    call->has_param_error = true;
    return 0;
}

static char *format_log_line(const struct service_call *call, const struct value *args)
{
    autofree char *id = plan_format_service_id(call->service);
    autofree char *text = text_join(args, " ");
    return xasprintf("%s: %s", id, text);
}

[[nodiscard]] static int method_log(void *context, const struct value *args, struct value **,
                                    struct error *)
{
    const struct service_call *call = context;
    autofree char *line = format_log_line(call, args);
    /* assign runs twice, and the first run has placeholder names, so it logs at debug level. */
    if (call->plan->nodes[0]->is_placeholder)
        event_debug("%s", line);
    else
        event_info("%s", line);
    return 0;
}

[[nodiscard]] static int method_warn(void *context, const struct value *args, struct value **,
                                     struct error *)
{
    const struct service_call *call = context;
    autofree char *line = format_log_line(call, args);
    if (call->diagnostics)
        diagnose(call->diagnostics, SEVERITY_WARNING, call->service->location, "%s", line);
    else
        event_warning("%s", line);
    return 0;
}

[[nodiscard]] static int method_report_incomplete(void *context, const struct value *args,
                                                  struct value **, struct error *)
{
    const struct service_call *call = context;
    autofree char *line = format_log_line(call, args);
    if (!call->diagnostics) {
        violation_report(CHECK_RESULTS_INCOMPLETE, call->service->location, "%s", line);
        return 0;
    }
    diagnose(call->diagnostics, SEVERITY_WARNING, call->service->location, "%s", line);
    diagnose_hint(call->diagnostics, "the run fails unless results_incomplete is allowed");
    return 0;
}

/* For building commands from parameters and names. */
[[nodiscard]] static int method_quote(void *, const struct value *args, struct value **result,
                                      struct error *err)
{
    if (value_get_count(args) != 1 || value_is(list_get(args, 0), VALUE_NULL))
        return error_set(err, "quote needs one value, which is not nil");
    autofree char *text = value_to_text(list_get(args, 0));
    autofree char *quoted = shell_quote(text);
    *result = value_string(quoted);
    return 0;
}

const struct sandbox_method service_methods[] = {
    {"register", method_register},
    {"set_vars", method_set_vars, .maps_functions = true},
    {"param_error", method_param_error},
    {"fail", method_fail},
    {"log", method_log},
    {"warn", method_warn},
    {"report_incomplete", method_report_incomplete},
    {"quote", method_quote},
    {"run", service_run, .waits = true, .maps_functions = true},
    {"spawn", service_spawn, .waits = true, .maps_functions = true},
    {"wait_for_port", service_wait_for_port, .waits = true, .maps_functions = true},
    {"put", service_put, .waits = true, .maps_functions = true},
    {"get", service_get, .waits = true, .maps_functions = true},
    {"save", service_save},
    {"check_trace", service_check_trace},
    {"facts", service_get_facts, .waits = true},
    {"check_rdma", service_check_rdma, .waits = true, .maps_functions = true},
    {"expect_rdma", service_expect_rdma},
    {"add_names", .library = "names"},
    {"enable_ssh", .library = "ssh"},
    {"docker", .library = "docker"},
    {nullptr},
};
