/* Membership, calls to sets, clock offsets and the endpoint codec, on the fake cluster. */
#include "fakes/fixture.h"

#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/cluster/clock.h"
#include "e2c/cluster/cluster.h"
#include "e2c/cluster/membership.h"

#include <errno.h>
#include <string.h>

static struct node *nodes[3];
static const struct node_set all_nodes = {nodes, ARRAY_LEN(nodes)};
static struct error err;

static void set_up(void)
{
    fixture_set_up();
    for (size_t i = 0; i < ARRAY_LEN(nodes); i++) {
        autofree char *name = xasprintf("node%zu", i);
        nodes[i] = fake_cluster_create_node(name, fake_testbed.socket_directory);
    }
}

static void tear_down(void)
{
    cluster_disconnect_all(all_nodes);
    for (size_t i = 0; i < ARRAY_LEN(nodes); i++)
        node_destroy(nodes[i]);
    error_clear(&err);
    fixture_tear_down();
}

TestSuite(cluster, .init = set_up, .fini = tear_down);

Test(cluster, concurrent_connects_share_one_connection)
{
    struct node *same_node[] = {nodes[0], nodes[0], nodes[0]};
    cr_assert_eq(cluster_connect_all((struct node_set){same_node, 3}, &err), 0);
    cr_assert_eq(fake_cluster_count_requests("hello"), 1);
    cr_assert(cluster_is_connected(nodes[0]) && nodes[0]->has_root);
}

Test(cluster, absent_agent_fails_only_its_node)
{
    fake_cluster_stop_agent("node1");
    cr_assert_eq(cluster_connect_all(all_nodes, &err), -1);
    cr_assert(err.status == STATUS_TESTBED && err.code == ESRCH);
    cr_assert(cluster_is_connected(nodes[2]) && !cluster_is_connected(nodes[1]));
}

Test(cluster, call_to_an_unconnected_or_lost_node_is_a_testbed_failure)
{
    cluster_mark_lost(nodes[1]);
    for (size_t i = 0; i < 2; i++) {
        cr_assert_eq(cluster_call(nodes[i], jobs_rpc(nullptr, nullptr), &err), -1);
        cr_assert(err.status == STATUS_TESTBED && text_starts_with(err.message, nodes[i]->name));
    }
}

static struct call *start_command(const struct node *node, size_t index, void *replies)
{
    autovalue struct value *argv = LIST(value_printf("command%zu", index));
    return cluster_start_call(node,
                              exec_rpc(&(struct exec_request){.argv = argv},
                                       replies ? (struct exec_reply *)replies + index : nullptr));
}

Test(cluster, replies_are_indexed_like_the_nodes)
{
    fake_cluster_add_rule((struct fake_rule){"node2", .exit_status = 2});
    struct node_set selected = {nodes, 3, &(struct index_set){(size_t[]){2, 0}, 2}};
    cr_assert_eq(cluster_connect_all(selected, &err), 0);
    struct exec_reply replies[] = {{.rc = -1}, {.rc = -1}, {.rc = -1}};
    cr_assert_eq(cluster_call_each(selected, start_command, replies, &err), 0);
    cr_assert(replies[0].rc == 0 && replies[1].rc == -1 && replies[2].rc == 2);
    for (size_t i = 0; i < ARRAY_LEN(replies); i++)
        message_clear(&replies[i]);
    assert_commands("node2", "command2");
}

Test(cluster, failed_call_names_its_node_and_the_others_still_run)
{
    fake_cluster_add_rule((struct fake_rule){"node1", .effect = FAKE_REFUSE});
    cr_assert_eq(cluster_connect_all(all_nodes, &err), 0);
    cr_assert_eq(cluster_call_each(all_nodes, start_command, nullptr, &err), -1);
    cr_assert_eq(err.status, STATUS_TESTBED);
    assert_text(err.message, "node1: refused");
    assert_commands("node2", "command2");
}

Test(cluster, clock_offsets_are_within_their_uncertainty_and_follow_a_step)
{
    constexpr double rounding_s = 1e-4;
    struct node_clock clock = {0};
    cr_assert_eq(cluster_connect(nodes[0], &err), 0);
    for (int offset_s = -100; offset_s <= 100; offset_s += 200) {
        fake_cluster_set_clock_offset(offset_s);
        cr_assert_eq(cluster_measure_clock(nodes[0], nullptr, &clock, &err), 1);
        cr_assert_float_eq(clock.wall_offset_s, offset_s, clock.uncertainty_s + rounding_s);
        cr_assert_float_eq(clock.monotonic_offset_s, offset_s, clock.uncertainty_s + rounding_s);
        cr_assert_float_eq(clock.boot_offset_s, FAKE_BOOT_TIME, clock.uncertainty_s + rounding_s);
    }
}

Test(cluster, agent_on_the_controller_has_exact_clock_offsets)
{
    struct node *controller = cluster_get_controller_node();
    struct node_clock clock = {0};
    cr_assert_eq(cluster_connect(controller, &err), 0, "%s", err.message);
    cr_expect_eq(cluster_measure_clocks((struct node_set){&controller, 1}, &clock, &err), 0);
    cr_expect(clock.is_shared && clock.monotonic_offset_s == 0 && clock.uncertainty_s == 0);
    cluster_disconnect(controller);
}

static struct endpoint *decode_endpoint(const char *json)
{
    return endpoint_from_value(fixture_adopt(value_from_json(json, strlen(json), &err)), &err);
}

Test(cluster, endpoint_codec_preserves_the_stored_json)
{
    static const char *const samples[] = {
        "{\"via\": \"socket\", \"path\": \"/run/0\"}",
        "{\"via\": \"child\", \"argv\": [\"srun\"], \"gone_if_said\": [\"has expired\"]}",
        "{\"via\": \"ssh\", \"host\": \"h\", \"user\": \"u\", \"config\": \"c\", \"gateway\": "
        "\"g\", \"identity\": \"i\", \"known_hosts\": \"k\", \"name\": \"n\"}"};
    for (size_t i = 0; i < ARRAY_LEN(samples); i++) {
        scoped(endpoint) struct endpoint *endpoint = decode_endpoint(samples[i]);
        autobuffer struct buffer text = {0};
        value_print_json(&text, fixture_adopt(endpoint_to_value(endpoint)), (struct json_style){0});
        assert_text(buffer_get_text(&text), samples[i]);
    }
}

Test(cluster, malformed_endpoints_are_rejected)
{
    cr_assert_null(decode_endpoint("{\"via\": \"telnet\", \"host\": \"h\"}"));
    cr_assert_null(decode_endpoint("{\"via\": \"ssh\", \"host\": 1}"));
    cr_assert_null(decode_endpoint("{\"via\": \"child\", \"argv\": []}"));
    cr_assert_null(decode_endpoint("{\"via\": \"child\", \"argv\": [\"sh\", null]}"));
}
