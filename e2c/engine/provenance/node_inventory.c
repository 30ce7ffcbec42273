/* Every node gets one cheap request. Each distinct machine is then queried once per process, and
 * sends its package list only if no other has sent the same. */
#include "node_inventory.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/cluster/cluster.h"
#include "e2c/loop/loop.h"

static struct value *machines;      /* objects with a machine_description, by stamp */
static struct value *package_lists; /* by id */

struct inventory {
    const struct plan *plan;
    struct node_description *replies; /* by node; zeroed if there was none */
    struct value *known_package_ids; /* the ids of the package lists that are stored or in memory */
    size_t *representatives;         /* one node for each new machine */
    size_t representative_count;
};

[[nodiscard]] static int query_node(size_t index, void *context, struct error *)
{
    const struct inventory *inventory = context;
    const struct node *node = inventory->plan->nodes[index];
    autoerror struct error ignored = {0};
    const struct describe_node_request request = {.device = node->device};
    if (cluster_is_connected(node))
        (void)cluster_call(node, describe_node_rpc(&request, &inventory->replies[index]), &ignored);
    return 0;
}

static const char *get_machine_stamp(const struct inventory *inventory, size_t node)
{
    return inventory->replies[node].machine_stamp;
}

static void destroy_machine(void *machine)
{
    message_clear(machine);
    free(machine);
}

/* Returns NULL if `stamp` is NULL or its machine has not been described. */
static const struct machine_description *find_machine(const char *stamp)
{
    const struct value *object = stamp ? map_get(machines, stamp) : nullptr;
    return object ? object->object.data : nullptr;
}

[[nodiscard]] static int query_machine(size_t index, void *context, struct error *)
{
    const struct inventory *inventory = context;
    size_t node = inventory->representatives[index];
    autoerror struct error ignored = {0};
    const struct describe_machine_request request = {.known_packages_ids =
                                                         inventory->known_package_ids};
    struct machine_description *machine = xcalloc(1, sizeof *machine);
    static const struct value_class machine_class = {"machine", destroy_machine};
    autovalue struct value *object = value_object(&machine_class, machine);
    if (cluster_call(inventory->plan->nodes[node], describe_machine_rpc(&request, machine),
                     &ignored) < 0)
        return 0;
    if (machine->packages_id && machine->packages) {
        map_set(package_lists, machine->packages_id, value_ref(machine->packages));
        list_add(inventory->known_package_ids, value_string(machine->packages_id));
    }
    /* Machines that were asked concurrently each sent the list, and one copy is enough. */
    machine->packages = nullptr;
    struct message_ref trimmed = message_clone(MESSAGE_REF(machine_description, machine));
    message_copy(machine, trimmed);
    message_destroy(&trimmed);
    map_set(machines, get_machine_stamp(inventory, node), STEAL(object));
    return 0;
}

static void query_new_machines(struct inventory *inventory)
{
    autovalue struct value *selected = value_map();
    for (size_t i = 0; i < inventory->plan->node_count; i++) {
        const char *stamp = get_machine_stamp(inventory, i);
        const struct machine_description *machine = find_machine(stamp);
        const char *id = machine ? machine->packages_id : nullptr;
        if (!stamp || map_get(selected, stamp) ||
            (machine && (!id || list_has_text(inventory->known_package_ids, id))))
            continue;
        map_set(selected, stamp, value_null());
        *APPEND(inventory->representatives, inventory->representative_count) = i;
    }
    autoerror struct error ignored = {0};
    /* A testbed's machines usually have the same packages, so one is queried first. */
    if (inventory->representative_count > 1 && value_get_count(inventory->known_package_ids) == 0)
        (void)query_machine(--inventory->representative_count, inventory, &ignored);
    (void)parallel(inventory->representative_count, query_machine, inventory, &ignored);
}

[[nodiscard]] static int record_node(const struct inventory *inventory, size_t index,
                                     const struct machine_description *machine,
                                     struct recorder *recorder, struct error *err)
{
    const struct node_description *node = &inventory->replies[index];
    const char *id = machine->packages_id;
    const struct value *packages = id ? map_get(package_lists, id) : nullptr;
    if (packages && recorder_add_packages(recorder, id, packages, err) < 0)
        return -1;
    struct value *hardware = value_map();
    map_update(hardware, machine->hardware);
    map_update(hardware, node->hardware);
    autovalue struct value *description =
        MAP({"hardware", hardware}, {"kernel", value_ref(node->kernel)},
            {"distribution", value_ref(machine->distribution)},
            {"offloads", value_ref(node->offloads)}, {"packages", value_string(id)});
    return recorder_add_node(recorder, inventory->plan->nodes[index]->name, description, err);
}

int node_inventory_record(const struct plan *plan, struct recorder *recorder, bool is_last,
                          struct error *err)
{
    machines = machines ?: value_map();
    package_lists = package_lists ?: value_map();
    autovalue struct value *package_ids = recorder_list_package_ids(recorder);
    MAP_EACH (entry, package_lists)
        list_add(package_ids, value_ref(entry->key));
    struct inventory inventory = {
        plan, xcalloc(plan->node_count + 1, sizeof(struct node_description)), package_ids};
    autoerror struct error ignored = {0};
    (void)parallel_bounded(plan->node_count, query_node, &inventory, &ignored);
    query_new_machines(&inventory);

    autovalue struct value *unresponsive = value_list();
    int result = 0;
    for (size_t i = 0; i < plan->node_count; i++) {
        const char *stamp = get_machine_stamp(&inventory, i);
        const struct machine_description *machine = find_machine(stamp);
        if (machine && result == 0)
            result = record_node(&inventory, i, machine, recorder, err);
        else if (!machine && cluster_is_connected(plan->nodes[i]) &&
                 !recorder_has_node(recorder, plan->nodes[i]->name))
            list_add(unresponsive, value_string(plan->nodes[i]->name));
        message_clear(&inventory.replies[i]);
    }
    autofree char *names = text_fold_names(unresponsive);
    if (is_last && value_get_count(unresponsive) > 0 && !loop_get_interrupt())
        event_warning("the hardware and packages of %s are not recorded: no answer came", names);
    free(inventory.replies);
    free(inventory.representatives);
    return result;
}
