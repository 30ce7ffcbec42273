#include "pool.h"

#include "e2c/engine/leases.h"

#include "e2c/base/collections.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"

/* Nodes of one kind are interchangeable. `number` is the node's index within `service`. */
static char *get_node_kind(const struct service *service, size_t number)
{
    autovalue struct value *kind = leases_get_requirements(service);
    map_remove(kind, "servers");
    map_set(kind, "server", value_ref(list_get(service->servers, number)));
    map_set(kind, "testbed", value_string(service->testbed->name));
    struct buffer text = {0};
    value_print_json(&text, kind, (struct json_style){.sort_keys = true});
    return buffer_steal(&text);
}

static struct value *count_kinds(const struct scenario *scenario)
{
    struct value *counts = value_map();
    for (size_t i = 0; i < scenario->service_count; i++) {
        for (size_t k = 0; k < scenario->services[i].quantity; k++) {
            autofree char *kind = get_node_kind(&scenario->services[i], k);
            map_set(counts, kind, value_int(map_get_int(counts, kind, 0) + 1));
        }
    }
    return counts;
}

static const struct testbed *find_testbed(const struct scenario *scenario, const char *name)
{
    for (size_t i = 0; i < scenario->testbed_count; i++) {
        if (text_equal(scenario->testbeds[i].name, name))
            return &scenario->testbeds[i];
    }
    return nullptr;
}

static bool check_same_testbeds(const struct scenario *pool, const struct scenario *other,
                                struct diagnostics *diagnostics)
{
    for (size_t i = 0; i < other->testbed_count; i++) {
        const struct testbed *requested = &other->testbeds[i],
                             *held = find_testbed(pool, requested->name);
        if (held && other->testbed_count == pool->testbed_count &&
            value_equal(held->settings, requested->settings) &&
            held->finalize_margin_s == requested->finalize_margin_s)
            continue;
        diagnose(diagnostics, SEVERITY_ERROR, requested->location,
                 "one reservation serves a sweep, so its points cannot differ in their testbeds or "
                 "in the keys of '%s'",
                 requested->name);
        diagnose_hint(diagnostics,
                      "a service's own 'cluster', 'hardware', 'cpus' and 'memory' can be "
                      "swept; for other keys, make a sweep for each value with --set");
        return false;
    }
    return true;
}

static void add_node(struct scenario *pool, const struct service *prototype, size_t number)
{
    *APPEND(pool->services, pool->service_count) = (struct service){
        .name = xstrdup(prototype->name),
        .layer = xstrdup(prototype->layer),
        .layer_number = prototype->layer_number,
        .number = prototype->number,
        .quantity = 1,
        .first_node = pool->node_count++,
        .testbed = find_testbed(pool, prototype->testbed->name),
        .written_testbed = text_intern(prototype->written_testbed),
        .servers = LIST(value_ref(list_get(prototype->servers, number))),
        .roles = value_ref(prototype->roles),
        .metadata = value_ref(prototype->metadata),
        .location = prototype->location,
    };
}

static void grow_pool(struct scenario *pool, const struct scenario *other)
{
    autovalue struct value *available = count_kinds(pool);
    for (size_t i = 0; i < other->service_count; i++) {
        for (size_t k = 0; k < other->services[i].quantity; k++) {
            autofree char *kind = get_node_kind(&other->services[i], k);
            if (map_get_int(available, kind, 0) > 0)
                map_set(available, kind, value_int(map_get_int(available, kind, 0) - 1));
            else
                add_node(pool, &other->services[i], k);
        }
    }
}

[[nodiscard]] static struct scenario *load_layout(const struct experiment_options *options,
                                                  const struct value *settings,
                                                  struct diagnostics *diagnostics)
{
    struct scenario_options layout_options = options->scenario;
    layout_options.settings = settings;
    scoped(scenario) struct scenario *scenario =
        scenario_load(options->scenario_directory, &layout_options, diagnostics);
    return diagnostics_count(diagnostics, SEVERITY_ERROR) > 0 ? nullptr : STEAL(scenario);
}

struct experiment *pool_create(const struct experiment_options *options,
                               const struct value *layouts, struct diagnostics *diagnostics)
{
    scoped(experiment) struct experiment *pool = xcalloc(1, sizeof *pool);
    pool->artifacts_directory = xstrdup(options->artifacts_directory);
    if (!(pool->scenario = load_layout(options, list_get(layouts, 0), diagnostics)))
        return nullptr;
    for (size_t i = 1; i < value_get_count(layouts); i++) {
        scoped(scenario) struct scenario *other =
            load_layout(options, list_get(layouts, i), diagnostics);
        if (!other || !check_same_testbeds(pool->scenario, other, diagnostics))
            return nullptr;
        grow_pool(pool->scenario, other);
    }
    pool->requests = xcalloc(pool->scenario->testbed_count + 1, sizeof *pool->requests);
    for (size_t i = 0; i < pool->scenario->testbed_count; i++) {
        pool->requests[i] = experiment_build_lease_request(pool, &pool->scenario->testbeds[i]);
        provider_find(pool->scenario->testbeds[i].name)->check(&pool->requests[i], diagnostics);
    }
    return diagnostics_count(diagnostics, SEVERITY_ERROR) > 0 ? nullptr : STEAL(pool);
}

static char *get_request_node_kind(const struct lease_request *request, size_t position)
{
    const struct service *service = request->services[position];
    return get_node_kind(service, request->indexes[position] - service->first_node);
}

static const struct lease_request *find_request(const struct experiment *experiment,
                                                const char *testbed_name)
{
    const struct testbed *testbed = find_testbed(experiment->scenario, testbed_name);
    return testbed ? &experiment->requests[testbed - experiment->scenario->testbeds] : nullptr;
}

/* Returns nullptr if there are too few nodes. */
static struct lease_subset *choose_subset(const struct lease_request *pool_request,
                                          const struct lease_request *requested)
{
    autovalue struct value *unused = value_map();
    for (size_t i = pool_request->count; i-- > 0;) {
        autofree char *kind = get_request_node_kind(pool_request, i);
        list_add(map_ensure_list(unused, kind), value_int((int64_t)i));
    }
    scoped(lease_subset) struct lease_subset *subset = xcalloc(1, sizeof *subset);
    for (size_t i = 0; i < requested->count; i++) {
        autofree char *kind = get_request_node_kind(requested, i);
        struct value *stack = map_get(unused, kind);
        if (value_get_count(stack) == 0)
            return nullptr;
        *APPEND(subset->indexes.items, subset->indexes.count) = requested->indexes[i];
        *APPEND(subset->positions.items, subset->positions.count) =
            (size_t)list_get(stack, value_get_count(stack) - 1)->integer;
        list_remove(stack, value_get_count(stack) - 1);
    }
    return STEAL(subset);
}

int pool_assign_nodes(const struct experiment *pool, const struct experiment *point,
                      struct state *state, struct error *err)
{
    for (size_t i = 0; i < state->lease_count; i++) {
        struct lease_record *lease_record = state->lease_records[i];
        const char *name = lease_record->lease.provider->name;
        const struct lease_request *pool_request = find_request(pool, name);
        const struct lease_request *requested = find_request(point, name);
        lease_subset_destroy(lease_record->subset);
        lease_record->subset =
            pool_request && requested ? choose_subset(pool_request, requested) : nullptr;
        if (!lease_record->subset)
            return error_set(err, "the nodes held on %s do not suit this point", name);
    }
    return 0;
}
