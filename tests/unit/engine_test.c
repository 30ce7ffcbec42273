/* The stages of a deployment and its stored state, on the fake provider. */
#include "fakes/fixture.h"

#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/engine/lease_record.h"

#include <signal.h>
#include <string.h>

static const char state_path[] = "scenario/.e2c/state.json";

static void set_up(void)
{
    fixture_set_up();
    fixture_write_scenario(2, "- hosts: cloud.*\n"
                              "  prepare: [{shell: prepare}]\n"
                              "  launch: [{shell: first}, {shell: second}, {shell: third}]\n"
                              "  finalize: [{shell: finalize}]\n");
}

TestSuite(engine, .init = set_up, .fini = fixture_tear_down);

static int deploy_fixture(void)
{
    return fixture_run(run_deploy, fixture_get_options());
}

static int deploy_and_destroy(void)
{
    struct run_options options = fixture_get_options();
    options.destroy = true;
    return fixture_run(run_deploy, options);
}

static const struct value *read_stored_lease(void)
{
    const struct value *leases = map_get(fixture_read_json(state_path), "leases");
    cr_assert_eq(value_get_count(leases), 1);
    return list_get(leases, 0);
}

Test(engine, stages_run_in_order)
{
    assert_status(deploy_and_destroy(), STATUS_OK);
    const struct value *run = fixture_read_run();
    assert_text(fixture_join_members(map_get(run, "steps"), "step"),
                "nodes services network prepare launch jobs finalize services_finalize release");
    assert_text(map_get_text(run, "status"), "ok");
    assert_commands("node1", "prepare; first; second; third; finalize");
    cr_assert_eq(fake_testbed.release_count, 1);
    cr_assert_not(path_exists(state_path));
}

static void check_lease_is_stored_unready(const struct lease *lease)
{
    const struct value *stored = read_stored_lease();
    assert_text(map_get_text(stored, "id"), lease->id);
    cr_assert_eq(map_get_int(map_get(stored, "state"), "job", 0), 1);
    cr_assert_not(map_get_bool(stored, "ready", true));
}

static void check_release_is_stored(const struct lease *lease)
{
    check_lease_is_stored_unready(lease);
    cr_assert(map_get_bool(read_stored_lease(), "being_freed", false));
}

Test(engine, state_is_written_before_acquiring_and_releasing)
{
    fake_provider.is_reserved = true;
    fake_testbed.on_acquire = check_lease_is_stored_unready;
    fake_testbed.on_release = check_release_is_stored;
    assert_status(deploy_and_destroy(), STATUS_OK);
    cr_assert(fake_testbed.acquire_count == 1 && fake_testbed.release_count == 1);
}

Test(engine, invalid_scenario_acquires_nothing)
{
    fixture_write_scenario(1, "- {hosts: cloud.*, launch: [{shell: '{{ unclosed'}]}\n");
    assert_status(deploy_fixture(), STATUS_USAGE);
    cr_assert_eq(fake_testbed.acquire_count, 0);
}

Test(engine, failed_acquisition_is_released)
{
    fake_testbed.fails_acquire = true;
    assert_status(deploy_fixture(), STATUS_TESTBED);
    cr_assert_eq(fake_testbed.release_count, 1);
    cr_assert_not(path_exists(state_path));
    assert_commands("node0", "");
}

Test(engine, failed_prepare_skips_launch_and_still_finalizes_and_releases)
{
    fake_cluster_add_rule((struct fake_rule){"node0", "prepare", .exit_status = 1});
    assert_status(deploy_and_destroy(), STATUS_FAILED);
    assert_commands("node1", "prepare; finalize");
    assert_text(map_get_text(fixture_read_run(), "status"), "failed");
    cr_assert_eq(fake_testbed.release_count, 1);
}

Test(engine, failed_finalize_keeps_the_nodes_despite_destroy)
{
    fake_cluster_add_rule((struct fake_rule){"node0", "finalize", .exit_status = 1});
    assert_status(deploy_and_destroy(), STATUS_FAILED);
    cr_assert_eq(fake_testbed.release_count, 0);
    cr_assert(map_get_bool(read_stored_lease(), "ready", false));
    cr_assert_not(map_get_bool(fixture_read_run(), "finalized", true));
}

Test(engine, failed_release_keeps_the_lease_for_destroy)
{
    fake_testbed.fails_release = true;
    assert_status(deploy_and_destroy(), STATUS_TESTBED);
    cr_assert(map_get_bool(read_stored_lease(), "being_freed", false));
    fake_testbed.fails_release = false;
    assert_status(fixture_run(run_destroy, fixture_get_options()), STATUS_OK);
    cr_assert_not(path_exists(state_path));
}

Test(engine, second_deploy_reuses_the_lease_unless_the_request_differs)
{
    assert_status(deploy_fixture(), STATUS_OK);
    assert_status(deploy_fixture(), STATUS_OK);
    fixture_write_scenario(3, "- {hosts: cloud.*, launch: [{shell: a}]}\n");
    assert_status(deploy_fixture(), STATUS_USAGE);
    cr_assert(fake_testbed.acquire_count == 1 && fake_testbed.release_count == 0);
}

Test(engine, lease_is_replaced_if_an_agent_is_gone)
{
    assert_status(deploy_fixture(), STATUS_OK);
    fake_cluster_stop_agent("node1");
    assert_status(deploy_fixture(), STATUS_OK);
    cr_assert(fake_testbed.acquire_count == 2 && fake_testbed.release_count == 1);
}

Test(engine, finalize_continues_on_the_remaining_nodes)
{
    assert_status(fixture_run(run_layers_services, fixture_get_options()), STATUS_OK);
    fake_cluster_stop_agent("node0");
    assert_status(fixture_run(run_finalize, fixture_get_options()), STATUS_TESTBED);
    assert_commands("node1", "finalize");
}

Test(engine, resume_repeats_only_the_interrupted_task)
{
    fixture_write_scenario(1, "- hosts: cloud.*\n"
                              "  prepare: [{shell: prepare}]\n"
                              "  launch:\n"
                              "  - {shell: echo 42, register: answer}\n"
                              "  - shell: slow\n"
                              "  - shell: use {{ answer.stdout }}\n");
    fake_cluster_add_rule(
        (struct fake_rule){.command = "slow", .max_use_count = 1, .effect = FAKE_INTERRUPT});
    assert_status(deploy_fixture(), STATUS_INTERRUPTED + SIGINT);
    assert_text(map_get_text(fixture_read_run(), "status"), "interrupted");

    assert_status(fixture_run(run_resume, fixture_get_options()), STATUS_OK);
    assert_commands("node0", "prepare; echo 42; slow; slow; use 42");
    assert_text(map_get_text(fixture_read_run(), "status"), "ok");
    cr_assert_eq(fake_testbed.acquire_count, 1);
    assert_status(fixture_run(run_resume, fixture_get_options()), STATUS_USAGE);
}

/* Returns nullptr if the lease, which `keys` completes, is rejected. */
static const struct value *round_trip_lease(const char *keys, const struct value **stored)
{
    autoerror struct error err = {0};
    autofree char *text = xasprintf(
        "{\"provider\": \"hosts\", \"id\": \"a1\", \"ready\": true, \"outlives_command\": true, "
        "\"state\": {\"sudo\": false}, \"nodes\": [{\"name\": \"n\", \"has_root\": false}], %s}",
        keys);
    *stored = fixture_adopt(value_from_json(text, strlen(text), &err));
    cr_assert(*stored, "%s", err.message);
    struct lease_record *lease = xcalloc(1, sizeof *lease);
    struct value *encoded =
        lease_record_from_value(lease, *stored, &err) == 0 ? lease_record_to_value(lease) : nullptr;
    lease_record_destroy(lease);
    return fixture_adopt(encoded);
}

Test(engine, lease_codec_preserves_valid_leases_and_rejects_others)
{
    const struct value *stored = nullptr;
    const struct value *encoded = round_trip_lease(
        "\"indexes\": [4], \"expires\": 9.5, \"granted_s\": 2.5, \"demand\": \"d\", "
        "\"protocol\": 7, \"part\": {\"indexes\": [2], \"positions\": [0]}",
        &stored);
    cr_assert(encoded && value_equal(encoded, stored));
    cr_assert_eq(map_get_int(round_trip_lease("\"indexes\": [0]", &stored), "protocol", 0), 1);
    cr_assert_null(round_trip_lease("\"indexes\": [-1]", &stored));
    cr_assert_null(round_trip_lease("\"indexes\": [0, 1]", &stored));
    cr_assert_null(round_trip_lease("\"indexes\": [0], \"part\": {\"indexes\": [0]}", &stored));
}
