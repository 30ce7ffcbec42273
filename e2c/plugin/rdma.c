/* The RDMA methods. */
#include "plugin.h"

#include "e2c/base/text.h"

/* 4 EiB is effectively unlimited, and does not overflow when rounded. */
constexpr double max_bytes = 0x1p62;

[[nodiscard]] static int read_bytes(const struct value *options, const char *key, int64_t *bytes,
                                    struct error *err)
{
    const struct value *input_value = map_get(options, key);
    if (!input_value || input_value->type == VALUE_NULL)
        return 0;
    double number = value_as_float(input_value, -1);
    if (!(number >= 0))
        return error_set(err, "check_rdma: '%s' must be a number of bytes", key);
    *bytes = (int64_t)(number < max_bytes ? number : max_bytes);
    return 0;
}

[[nodiscard]] static struct value *read_requirements(const struct value *options, size_t count,
                                                     struct error *err)
{
    autovalue struct value *requirements = value_list();
    for (size_t i = 0; i < count; i++) {
        autovalue struct value *node_options = sandbox_get_item_argument(options, i);
        int64_t registered = 0;
        if (read_bytes(node_options, "register_bytes", &registered, err) < 0)
            return nullptr;
        int64_t locked = registered;
        if (read_bytes(node_options, "memlock_bytes", &locked, err) < 0)
            return nullptr;
        const struct value *port = map_get(node_options, "port");
        autofree char *name = value_is_truthy(port) ? value_to_text(port) : nullptr;
        list_add(requirements,
                 MAP({"register_bytes", value_int(registered)},
                     {"memlock_bytes", value_int(locked)}, {"port", value_string(name)}));
    }
    return STEAL(requirements);
}

int service_check_rdma(void *context, const struct value *args, struct value **result,
                       struct error *err)
{
    static const char *const known[] = {"register_bytes", "memlock_bytes", "port", "verify",
                                        nullptr};
    const struct service_call *call = context;
    const struct value *options = list_get(args, 1);
    autoset struct index_set nodes = {0};
    if (service_read_deployed_hosts(call, "check_rdma", list_get(args, 0), &nodes, err) < 0 ||
        service_check_options("check_rdma", options, known, err) < 0)
        return -1;
    autovalue struct value *requirements = read_requirements(options, nodes.count, err);
    struct rdma_check check = {call->plan, &nodes, requirements,
                               !map_get_bool(options, "verify", true)};
    *result = requirements ? call->check_rdma(&check, call->result_directory, err) : nullptr;
    for (size_t i = 0; i < value_get_count(*result); i++)
        map_set(list_get(*result, i), "host",
                service_describe_host(call->plan->nodes[nodes.items[i]]));
    return *result ? 0 : -1;
}

int service_expect_rdma(void *context, const struct value *, struct value **, struct error *err)
{
    const struct service_call *call = context;
    if (!call->diagnostics)
        return error_set(err, "expect_rdma works in assign only");
    const struct scenario *scenario = call->plan->scenario;
    const struct testbed *testbed = call->service->testbed;
    bool is_shaped =
        scenario->rule_count || scenario->event_count || scenario->network_defaults.set_fields;
    if (!is_shaped || !testbed || text_equal(testbed->name, "vm"))
        return 0;
    diagnose(call->diagnostics, SEVERITY_WARNING, call->service->location,
             "shaping does not reach hardware RDMA traffic, such as that of %s",
             call->service->name);
    diagnose_hint(call->diagnostics,
                  "the links of network.yaml apply to IP traffic, and to Soft-RoCE");
    return 0;
}

int service_add_rdma_facts(const struct service_call *call, const struct index_set *nodes,
                           struct value *facts, struct error *err)
{
    scoped_batch struct request_batch batch = {0};
    request_batch_add_all(&batch, nodes, rdma_devices_rpc(nullptr, nullptr));
    if (call->send_batch(call->plan, &batch, err) < 0)
        return -1;
    for (size_t i = 0; i < batch.count; i++)
        map_set(list_get(facts, i), "rdma",
                value_ref(MESSAGE_CAST(rdma_device_list, batch.requests[i].reply)->devices));
    return 0;
}
