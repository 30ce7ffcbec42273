#include "fake_provider.h"

#include "fake_cluster.h"

#include "e2c/base/text.h"
#include "e2c/cluster/membership.h"

struct fake_testbed fake_testbed;

struct fake_state {
    int64_t job_id;
};

static const struct state_field fake_state_fields[] = {
    {STATE_FIELD(fake_state, job_id, "job")},
    {nullptr},
};

static const struct state_schema fake_state_schema = {sizeof(struct fake_state), fake_state_fields};

static void check_settings(const struct lease_request *, struct diagnostics *)
{
}

[[nodiscard]] static int acquire_nodes(struct lease *lease, const struct lease_request *request,
                                       struct error *err)
{
    fake_testbed.acquire_count++;
    struct fake_state *state = lease->state;
    state->job_id = fake_testbed.acquire_count;
    if (lease->save(lease->save_context, err) < 0)
        return -1;
    if (fake_testbed.on_acquire)
        fake_testbed.on_acquire(lease);
    for (size_t i = 0; i < request->count; i++) {
        autofree char *name = xasprintf("node%zu", request->indexes[i]);
        struct node *node = fake_cluster_create_node(name, fake_testbed.socket_directory);
        node->address = xasprintf("192.0.2.%zu", request->indexes[i] + 1);
        node->device = xstrdup("eth0");
        *APPEND(lease->nodes, lease->node_count) = node;
    }
    if (cluster_connect_all(lease_get_node_set(lease), err) < 0)
        return -1;
    return fake_testbed.fails_acquire ? error_set(err, "acquisition failed") : 0;
}

[[nodiscard]] static int release_nodes(struct lease *lease, struct error *err)
{
    fake_testbed.release_count++;
    if (fake_testbed.on_release)
        fake_testbed.on_release(lease);
    if (fake_testbed.fails_release)
        return error_set(err, "release failed");
    cluster_shut_down_all(lease_get_node_set(lease));
    for (size_t i = 0; i < lease->node_count; i++)
        fake_cluster_stop_agent(lease->nodes[i]->name);
    return 0;
}

struct provider fake_provider = {
    .name = FAKE_TESTBED_NAME,
    .state_schema = &fake_state_schema,
    .check = check_settings,
    .acquire = acquire_nodes,
    .release = release_nodes,
};

const struct provider *find_real_provider(const char *name) __asm__("__real_provider_find");
const struct provider *find_provider(const char *name) __asm__("__wrap_provider_find");

const struct provider *find_provider(const char *name)
{
    return text_equal(name, fake_provider.name) ? &fake_provider : find_real_provider(name);
}
