/* Task keywords and failure handling, on the fake cluster. */
#include "fakes/fixture.h"

#include "e2c/base/files.h"
#include "e2c/cluster/membership.h"

TestSuite(workflow, .init = fixture_set_up, .fini = fixture_tear_down);

/* Runs one phase of `workflow` on node0 and node1, without the engine. Returns its status. */
static int run_phase(enum phase phase, const char *workflow)
{
    fixture_write_scenario(2, workflow);
    struct run_options options = fixture_get_options();
    autodiagnostics struct diagnostics diagnostics = {0};
    scoped(experiment) struct experiment *experiment =
        experiment_load(&options.experiment, &diagnostics);
    diagnostics_emit(&diagnostics);
    cr_assert(experiment, "%s", fixture_get_log());

    autoerror struct error err = {0};
    autofree char *directory = path_resolve(".", &err);
    struct node *nodes[] = {fake_cluster_create_node("node0", directory),
                            fake_cluster_create_node("node1", directory)};
    struct node_set all = {nodes, ARRAY_LEN(nodes)};
    for (size_t i = 0; i < ARRAY_LEN(nodes); i++)
        nodes[i]->address = xasprintf("192.0.2.%zu", i + 1);
    cr_assert_eq(cluster_connect_all(all, &err), 0, "%s", err.message);
    cr_assert_eq(experiment_bind(experiment, nodes, &err), 0, "%s", err.message);

    struct phase_run run = {
        .phase = phase, .result_directory = directory, .next_task = &(int64_t){1}};
    int result = workflow_run_phase(experiment->workflow, experiment->plan, &run, &err);
    cluster_disconnect_all(all);
    for (size_t i = 0; i < ARRAY_LEN(nodes); i++)
        node_destroy(nodes[i]);
    return result < 0 ? (int)err.status : STATUS_OK;
}

#define run_launch(tasks) run_phase(PHASE_LAUNCH, "- hosts: cloud.*\n  launch:\n" tasks)

static void fail_command(const char *node_name, const char *command)
{
    fake_cluster_add_rule(
        (struct fake_rule){.node_name = node_name, .command = command, .exit_status = 1});
}

Test(workflow, failed_node_stops_while_the_other_finishes_the_entry)
{
    fail_command("node0", "b");
    assert_status(run_launch("  - shell: a\n"
                             "  - shell: b\n"
                             "  - shell: c\n"
                             "- hosts: cloud.*\n"
                             "  launch: [{shell: next-entry}]\n"),
                  STATUS_FAILED);
    assert_commands("node0", "a; b");
    assert_commands("node1", "a; b; c");
}

Test(workflow, lost_node_is_a_testbed_failure_that_ignore_errors_does_not_hide)
{
    fake_cluster_add_rule((struct fake_rule){"node1", "a", .effect = FAKE_LOSE_NODE});
    assert_status(run_launch("  - {shell: a, ignore_errors: true}\n"
                             "  - shell: b\n"),
                  STATUS_TESTBED);
    assert_commands("node0", "a; b");
    assert_commands("node1", "a");
}

Test(workflow, ignored_failure_is_registered)
{
    fake_cluster_add_rule((struct fake_rule){"node0", "a", .exit_status = 7});
    assert_status(run_launch("  - {shell: a, ignore_errors: true, register: result}\n"
                             "  - shell: 'rc {{ result.rc }} {{ result is failed }}'\n"),
                  STATUS_OK);
    assert_commands("node0", "a; rc 7 True");
    assert_commands("node1", "a; rc 0 False");
}

Test(workflow, failed_when_replaces_the_exit_status)
{
    fail_command(nullptr, "a");
    assert_status(run_launch("  - {shell: a, register: first, failed_when: first.rc > 1}\n"
                             "  - shell: echo bad\n"
                             "    register: second\n"
                             "    failed_when: second.stdout == 'bad'\n"
                             "  - shell: unreached\n"),
                  STATUS_FAILED);
    assert_commands("node0", "a; echo bad");
}

Test(workflow, when_is_evaluated_for_each_node_and_item)
{
    assert_status(run_launch("  - {shell: a, when: inventory_hostname == 'node1'}\n"
                             "  - {shell: 'b{{ item }}', loop: [1, 2, 3], when: item != 2}\n"),
                  STATUS_OK);
    assert_commands("node0", "b1; b3");
    assert_commands("node1", "a; b1; b3");
}

Test(workflow, loop_runs_every_item_before_it_fails)
{
    fail_command("node0", "a2");
    assert_status(run_launch("  - {shell: 'a{{ item }}', loop: [1, 2, 3]}\n"
                             "  - shell: b\n"),
                  STATUS_FAILED);
    assert_commands("node0", "a1; a2; a3");
    assert_commands("node1", "a1; a2; a3; b");
}

Test(workflow, loop_registers_results_in_item_order)
{
    assert_status(run_launch("  - {shell: 'echo {{ item }}', loop: [z, x, y], register: all}\n"
                             "  - shell: \"{{ all.results | map(attribute='stdout') | join }}\"\n"),
                  STATUS_OK);
    assert_commands("node0", "echo z; echo x; echo y; zxy");
}

Test(workflow, until_retries_to_success_or_to_the_limit)
{
    fake_cluster_add_rule((struct fake_rule){"node0", "a", .max_use_count = 1, .exit_status = 1});
    fail_command("node1", "a");
    assert_status(run_launch("  - {shell: a, register: r, until: r.rc == 0, retries: 2, delay: 0}\n"
                             "  - shell: b\n"),
                  STATUS_FAILED);
    assert_commands("node0", "a; a; b");
    assert_commands("node1", "a; a; a");
}

Test(workflow, handlers_run_once_in_declaration_order_on_changed_nodes)
{
    assert_status(run_launch("  - {shell: a, notify: [second, first]}\n"
                             "  - {shell: b, notify: second}\n"
                             "  - shell: c\n"
                             "    notify: third\n"
                             "    changed_when: inventory_hostname == 'node1'\n"
                             "  handlers:\n"
                             "  - {name: first, shell: h1}\n"
                             "  - {name: second, shell: h2}\n"
                             "  - {name: third, shell: h3}\n"),
                  STATUS_OK);
    assert_commands("node0", "a; b; c; h1; h2");
    assert_commands("node1", "a; b; c; h1; h2; h3");
}

Test(workflow, handlers_run_at_a_flush_and_not_after_a_failure)
{
    fail_command("node0", "c");
    assert_status(run_launch("  - {shell: a, notify: restart}\n"
                             "  - meta: flush_handlers\n"
                             "  - {shell: b, notify: restart}\n"
                             "  - shell: c\n"
                             "  handlers: [{name: restart, shell: h}]\n"),
                  STATUS_FAILED);
    assert_commands("node0", "a; h; b; c");
    assert_commands("node1", "a; h; b; c; h");
}

static const char block_workflow[] = "- hosts: cloud.*\n"
                                     "  launch:\n"
                                     "  - block: [{shell: a}, {shell: b}]\n"
                                     "    rescue: [{shell: rescue}]\n"
                                     "    always: [{shell: always}]\n"
                                     "  - shell: after\n";

Test(workflow, rescue_clears_the_failure_of_its_node)
{
    fail_command("node0", "a");
    assert_status(run_phase(PHASE_LAUNCH, block_workflow), STATUS_OK);
    assert_commands("node0", "a; rescue; always; after");
    assert_commands("node1", "a; b; always; after");
}

Test(workflow, always_runs_after_a_failed_rescue_and_keeps_the_failure)
{
    fail_command("node0", "a");
    fail_command("node0", "rescue");
    assert_status(run_phase(PHASE_LAUNCH, block_workflow), STATUS_FAILED);
    assert_commands("node0", "a; rescue; always");
}

Test(workflow, run_once_shares_its_result_and_delegate_to_moves_the_command)
{
    assert_status(run_launch("  - {shell: echo token, run_once: true, register: shared}\n"
                             "  - shell: '{{ shared.stdout }} for {{ inventory_hostname }}'\n"
                             "    delegate_to: node0\n"
                             "    when: inventory_hostname == 'node1'\n"),
                  STATUS_OK);
    assert_commands("node0", "echo token; token for node1");
    assert_commands("node1", "");
}

Test(workflow, output_of_a_node_is_not_rendered)
{
    fake_cluster_add_rule((struct fake_rule){.command = "a", .output = "{{ 6 * 7 }}"});
    assert_status(run_launch("  - {shell: a, register: result}\n"
                             "  - shell: 'b {{ result.stdout }}'\n"),
                  STATUS_OK);
    assert_commands("node0", "a; b {{ 6 * 7 }}");
}

Test(workflow, failed_batch_stops_a_serial_entry)
{
    fail_command("node0", "a");
    assert_status(run_launch("  - shell: a\n"
                             "  serial: 1\n"),
                  STATUS_FAILED);
    assert_commands("node1", "");
}
