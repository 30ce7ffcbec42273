/* The RDMA check: each node's port, limit and registration, then writes around a ring. */
#include "rdma.h"

#include "choice.h"
#include "write_test.h"

#include "e2c/base/blocking.h"
#include "e2c/base/collections.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"
#include "e2c/base/yaml.h"
#include "e2c/cluster/cluster.h"
#include "e2c/loop/loop.h"
#include "e2c/validity/validity.h"

enum { RDMA_FORMAT = 1, MAX_REPORT_BYTES = 256 << 20 };
static const char report_name[] = "rdma-validate.yaml";

struct node_scan {
    const struct rdma_check *check;
    struct value *reports; /* for each node, its entry in the file */
    size_t round;
};

static const struct node *get_node(const struct node_scan *node_scan, size_t index)
{
    return node_scan->check->plan->nodes[node_scan->check->nodes->items[index]];
}

static struct rdma_endpoint get_endpoint(const struct node_scan *node_scan, size_t index)
{
    return (struct rdma_endpoint){get_node(node_scan, index),
                                  map_get(list_get(node_scan->reports, index), "chosen")};
}

/* Moves `problem` into `report`, unless it is an interrupt or a lost node. */
[[nodiscard]] static int record_problem(struct value *report, struct error *problem,
                                        struct error *err)
{
    if (problem->status != STATUS_FAILED)
        return error_copy(err, problem);
    list_add(map_get(report, "problems"), MAP({"problem", value_string(problem->message)},
                                              {"remedy", value_string(problem->hint)}));
    error_clear(problem);
    return 0;
}

[[nodiscard]] static int test_registration(const struct node *node, struct value *report,
                                           int64_t bytes, struct error *err)
{
    autoerror struct error problem = {0};
    const struct rdma_register_request request = {
        .device = map_get_text(map_get(report, "chosen"), "device") ?: "", .size_bytes = bytes};
    automessage struct rdma_register_reply reply = {0};
    bool is_registered = cluster_call(node, rdma_register_rpc(&request, &reply), &problem) == 0;
    map_set(report, "registration",
            MAP({"bytes", value_int(bytes)}, {"ok", value_bool(is_registered)},
                {"seconds", is_registered ? value_float(reply.duration_s) : nullptr}));
    if (is_registered)
        return 0;
    if (problem.status == STATUS_FAILED)
        error_hint(&problem, "make the job register less, or use nodes with more memory");
    return record_problem(report, &problem, err);
}

[[nodiscard]] static int inspect_node(size_t index, void *context, struct error *err)
{
    const struct node_scan *node_scan = context;
    const struct node *node = get_node(node_scan, index);
    const struct value *needs = list_get(node_scan->check->requirements, index);
    struct value *report = list_get(node_scan->reports, index);
    automessage struct rdma_device_list listing = {0};
    if (cluster_call(node, rdma_devices_rpc(nullptr, &listing), err) < 0)
        return -1;
    autoerror struct error problem = {0};
    int64_t limit = listing.memlock_bytes;
    int64_t locked = map_get_int(needs, "memlock_bytes", 0);
    map_set(report, "memlock_bytes",
            limit == INT64_MAX ? value_string("unlimited") : value_int(limit));
    map_set(report, "memlock_needed_bytes", value_int(locked));
    map_set(report, "devices", value_ref(listing.devices));
    map_set(report, "chosen",
            rdma_choose_port(node, listing.devices, map_get_text(needs, "port"), &problem));
    if (problem.message)
        (void)record_problem(report, &problem, err);
    if (rdma_check_memlock(limit, locked, &problem) < 0)
        (void)record_problem(report, &problem, err);
    int64_t bytes = map_get_int(needs, "register_bytes", 0);
    if (node_scan->check->is_selection_only || bytes == 0 ||
        value_get_count(map_get(report, "problems")) > 0)
        return 0;
    return test_registration(node, report, bytes, err);
}

/* Even indexes write first, then odd ones, and last the node that closes an odd ring, so that no
 * node is in two tests at once. */
static size_t get_round(size_t index, size_t count)
{
    return count % 2 == 1 && index == count - 1 ? 2 : index % 2;
}

[[nodiscard]] static int write_to_next(size_t index, void *context, struct error *err)
{
    const struct node_scan *node_scan = context;
    size_t count = node_scan->check->nodes->count;
    if (get_round(index, count) != node_scan->round)
        return 0;
    struct rdma_endpoint source = get_endpoint(node_scan, index),
                         target = get_endpoint(node_scan, (index + 1) % count);
    struct value *report = list_get(node_scan->reports, index);
    struct value *write = MAP({"to", value_string(target.node->name)});
    map_set(report, "write", write);
    if (text_equal(map_get_text(source.port, "transport"), "iwarp")) {
        map_set(write, "skipped", value_string("iWARP connects only through RDMA CM"));
        event_warning("%s: no RDMA write was tried, since its port is iWARP", source.node->name);
        return 0;
    }
    autoerror struct error problem = {0};
    automessage struct rdma_measurement measurement = {0};
    bool has_succeeded = rdma_test_writes(source, target, &measurement, &problem) == 0;
    map_set(write, "ok", value_bool(has_succeeded));
    if (has_succeeded) {
        autovalue struct value *figures =
            message_to_value(MESSAGE_REF(rdma_measurement, &measurement));
        map_update(write, figures);
        return 0;
    }
    if (problem.status == STATUS_FAILED) {
        error_wrap(&problem, "RDMA to %s", target.node->name);
        error_hint(&problem,
                   "check that both ports are on one fabric, that no link between them is "
                   "cut, and for RoCE that UDP port 4791 passes");
    }
    return record_problem(report, &problem, err);
}

static size_t count_problems(const struct node_scan *node_scan)
{
    size_t count = 0;
    LIST_EACH (report, node_scan->reports)
        count += value_get_count(map_get(report, "problems"));
    return count;
}

[[nodiscard]] static int check_nodes(struct node_scan *node_scan, struct error *err)
{
    size_t count = node_scan->check->nodes->count;
    if (parallel(count, inspect_node, node_scan, err) < 0)
        return -1;
    if (node_scan->check->is_selection_only || count_problems(node_scan) > 0)
        return 0;
    for (node_scan->round = 0; node_scan->round < 3; node_scan->round++) {
        if (parallel(count, write_to_next, node_scan, err) < 0)
            return -1;
    }
    return 0;
}

/* Other services, and other commands of the run, have their nodes in the same file. */
[[nodiscard]] static int save_reports(const struct node_scan *node_scan, const char *directory,
                                      struct error *err)
{
    autofree char *path = path_join(directory, report_name);
    autobuffer struct buffer text = {0};
    autovalue struct value *existing = nullptr;
    if (path_exists(path) &&
        (file_read(path, MAX_REPORT_BYTES, &text, err) < 0 ||
         !(existing = value_from_yaml(buffer_get_text(&text), text.length, err))))
        return error_wrap(err, "cannot add to %s", path);
    struct value *nodes = value_copy(map_get(existing, "nodes"));
    if (!value_is(nodes, VALUE_MAP)) {
        value_unref(nodes);
        nodes = value_map();
    }
    for (size_t i = 0; i < value_get_count(node_scan->reports); i++)
        map_set(nodes, get_node(node_scan, i)->name, value_ref(list_get(node_scan->reports, i)));
    autovalue struct value *document = MAP({"format", value_int(RDMA_FORMAT)}, {"nodes", nodes});
    buffer_clear(&text);
    value_print_yaml(&text, document, (struct yaml_style){.width = -1});
    return blocking_replace_file(path, text.data, text.length, err);
}

/* Lists each problem once, with all the nodes that have it. */
static int set_check_error(const struct node_scan *node_scan, struct error *err)
{
    autovalue struct value *nodes_by_problem = value_map();
    autovalue struct value *remedies = value_list();
    for (size_t i = 0; i < value_get_count(node_scan->reports); i++) {
        LIST_EACH (item, map_get(list_get(node_scan->reports, i), "problems")) {
            const char *problem = map_get_text(item, "problem"),
                       *remedy = map_get_text(item, "remedy");
            list_add(map_ensure_list(nodes_by_problem, problem),
                     value_string(get_node(node_scan, i)->name));
            if (remedy && !list_has_text(remedies, remedy))
                list_add(remedies, value_string(remedy));
        }
    }
    autobuffer struct buffer text = {0};
    MAP_EACH (item, nodes_by_problem) {
        autofree char *names = text_fold_names(item->value);
        buffer_printf(&text, "\n  %s: %s", names, value_get_text(item->key));
    }
    autofree char *hint = text_join(remedies, ".\n  Also: ");
    error_set(err, "RDMA is not ready (see %s):%s", report_name, buffer_get_text(&text));
    error_hint(err, "%s", hint);
    return error_status(err, STATUS_TESTBED);
}

static bool is_shaped(const struct rdma_check *check, size_t node)
{
    for (size_t i = 0; i < check->nodes->count; i++) {
        size_t peer = check->nodes->items[i];
        if (peer != node && plan_get_pair_shape(check->plan, node, peer).set_fields)
            return true;
    }
    return false;
}

static void report_devices(const struct node_scan *node_scan)
{
    autovalue struct value *unshaped = value_list();
    autovalue struct value *routed = value_list();
    for (size_t i = 0; i < value_get_count(node_scan->reports); i++) {
        struct rdma_endpoint end = get_endpoint(node_scan, i);
        const struct value *write = map_get(list_get(node_scan->reports, i), "write");
        autofree char *latency = format_delay(map_get_float(write, "latency_us", 0));
        autofree char *rate = format_rate(map_get_float(write, "bandwidth_bps", 0));
        if (map_get_bool(write, "ok", false))
            event_info("RDMA writes from %s (%s) to %s: %s, %s", end.node->name,
                       map_get_text(end.port, "device"), map_get_text(write, "to"), latency, rate);
        if (map_get_bool(end.port, "software", false))
            continue;
        if (is_shaped(node_scan->check, node_scan->check->nodes->items[i]))
            list_add(unshaped, value_string(end.node->name));
        if (map_get_bool(end.port, "default_route", false) &&
            !map_get(list_get(node_scan->check->requirements, i), "port"))
            list_add(routed, value_string(end.node->name));
    }
    autofree char *unshaped_names = text_fold_names(unshaped);
    autofree char *routed_names = text_fold_names(routed);
    if (value_get_count(unshaped) > 0)
        violation_report(CHECK_LINK_MISMATCH, (struct source_location){0},
                         "shaping does not reach hardware RDMA traffic: that of %s runs at the "
                         "fabric's own speed",
                         unshaped_names);
    if (value_get_count(routed) > 0)
        event_warning("the RDMA port of %s carries the default route; if that is not a control "
                      "network, name the port to say so",
                      routed_names);
}

struct value *rdma_check_nodes(const struct rdma_check *check, const char *result_directory,
                               struct error *err)
{
    autovalue struct value *reports = value_list();
    for (size_t i = 0; i < check->nodes->count; i++)
        list_add(reports, MAP({"problems", value_list()}));
    struct node_scan node_scan = {check, reports};
    if (check_nodes(&node_scan, err) < 0)
        return nullptr;
    if (!check->is_selection_only) {
        if (save_reports(&node_scan, result_directory, err) < 0 ||
            (count_problems(&node_scan) > 0 && set_check_error(&node_scan, err) < 0))
            return nullptr;
        report_devices(&node_scan);
    }
    struct value *ports = value_list();
    LIST_EACH (report, reports)
        list_add(ports, value_copy(map_get(report, "chosen")) ?: value_map());
    return ports;
}
