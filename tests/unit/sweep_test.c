/* Sweep designs, sweep.json, and whole sweeps on the fake provider. */
#include "fakes/fixture.h"

#include "../../e2c/sweep/design.h"
#include "../../e2c/sweep/state.h"

#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/loop/loop.h"
#include "e2c/record/record.h"
#include "e2c/sweep/sweep.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>

static const char design_path[] = "scenario/e2c-sweep.yaml";

TestSuite(sweep, .init = fixture_set_up, .fini = fixture_tear_down);

/* Returns nullptr if the design is invalid. */
static struct design *read_design(const char *text)
{
    fixture_write_file(design_path, text);
    autodiagnostics struct diagnostics diagnostics = {0};
    return design_read(design_path, nullptr, &diagnostics);
}

/* "POINT.REPEAT" for each run, in execution order. */
static const char *format_run_order(const char *design_text)
{
    scoped(design) struct design *design = read_design(design_text);
    cr_assert(design);
    size_t run_count = 0;
    autofree struct sweep_run *runs = design_list_runs(design, &run_count);
    struct buffer text = {0};
    for (size_t i = 0; i < run_count; i++)
        buffer_printf(&text, "%s%" PRId64 ".%" PRId64, i ? " " : "", runs[i].point, runs[i].repeat);
    return value_get_text(fixture_adopt(value_from_buffer(&text)));
}

Test(sweep, grid_is_the_cartesian_product)
{
    scoped(design) struct design *design = read_design("grid: {a: [1, 2], b: [x, y, z]}");
    assert_text(fixture_join_members(design->points, "a"), "1 1 1 2 2 2");
    assert_text(fixture_join_members(design->points, "b"), "x y z x y z");
}

Test(sweep, invalid_designs_are_rejected)
{
    static const char *const designs[] = {
        "repeats: 2",
        "{grid: {a: [1]}, list: [{a: 1}]}",
        "grid: {a: []}",
        "grid: {mean: [1]}",
        "{grid: {a: [1]}, repeats: 0}",
        "{grid: {a: [1, 2]}, repeats: 100000}",
        "{grid: {a: [1]}, targets: {b: c}}",
        "{grid: {a: [1]}, objective: {minimize: y, maximize: y}}",
    };
    for (size_t i = 0; i < ARRAY_LEN(designs); i++) {
        scoped(design) struct design *design = read_design(designs[i]);
        cr_expect_null(design, "accepted %s", designs[i]);
    }
}

Test(sweep, every_point_runs_before_the_next_repeat)
{
    assert_text(format_run_order("{grid: {a: [1, 2]}, repeats: 2}"), "1.1 2.1 1.2 2.2");
}

Test(sweep, shuffled_order_is_a_permutation_fixed_by_the_seed)
{
#define SHUFFLED "{grid: {a: [1, 2, 3, 4, 5, 6, 7, 8]}, shuffle: true, seed: "
    const char *order = format_run_order(SHUFFLED "1}");
    assert_text(format_run_order(SHUFFLED "1}"), order);
    cr_assert_str_neq(format_run_order(SHUFFLED "2}"), order);
    for (char run[] = "1.1"; run[0] <= '8'; run[0]++)
        cr_assert(strstr(order, run), "%s lacks %s", order, run);
}

Test(sweep, state_codec_preserves_every_key)
{
    static const char text[] =
        "{\"format\": 1, \"status\": \"failed\", \"results_format\": 1, \"e2c_version\": \"0.1.0\","
        " \"started\": 10.5, \"ended\": 12.25, \"scenario\": \"/s\", \"artifacts\": \"/a\","
        " \"options\": {\"strict\": true}, \"nodes\": 3, \"repeats\": 2, \"shuffle\": true,"
        " \"seed\": 7, \"objective\": {\"goal\": \"minimize\", \"result\": \"y\"},"
        " \"parameters\": [{\"name\": \"a\"}], \"points\": [{\"point\": 1}], \"runs\": ["
        "  {\"point\": 1, \"repeat\": 1, \"folder\": \"runs/001-1\", \"status\": \"failed\","
        "   \"seconds\": 0.5, \"error\": \"e\", \"error_kind\": \"failed\", \"violations\": "
        "[{\"check\": \"job_failed\"}],"
        "   \"silent_nodes\": {\"/y\": 1}},"
        "  {\"point\": 1, \"repeat\": 2, \"folder\": \"runs/001-2\", \"status\": \"pending\"}],"
        " \"commands\": [{\"argv\": [\"e2c\"], \"started\": 10.5},"
        "  {\"argv\": [\"e2c\"], \"started\": 11.0, \"ended\": 12.25, \"exit_status\": 1}],"
        " \"changed_inputs\": [\"f\"], \"best\": {\"point\": 1}, \"warnings\": [],"
        " \"violations\": []}";
    autoerror struct error err = {0};
    autovalue struct value *stored = value_from_json(text, strlen(text), &err);
    scoped(sweep_state) struct sweep_state *state = sweep_state_from_value(stored);
    cr_assert(state->status == SWEEP_FAILED && state->run_count == 2);
    cr_assert(state->runs[0].status == RUN_FAILED && state->runs[1].status == RUN_PENDING);
    autovalue struct value *encoded = sweep_state_to_value(state);
    cr_assert(value_equal(encoded, stored));
}

/* prepare reads only `size`, and launch reports y = `load`. */
static void write_sweep(const char *design)
{
    fixture_write_scenario(1, "- hosts: cloud.*\n"
                              "  prepare: [{shell: 'build {{ size | default(0) }}'}]\n"
                              "  launch: [{shell: 'echo E2C_RESULT y={{ load }}'}]\n");
    fixture_write_file(design_path, design);
}

static int execute_sweep(bool retries_failed)
{
    struct sweep_options options = {.run = fixture_get_options(), .retries_failed = retries_failed};
    autoerror struct error err = {0};
    int status = run_sweep(&options, &err);
    loop_interrupt(0);
    return status < 0 ? (int)err.status : status;
}

static const struct value *read_state(void)
{
    autoerror struct error err = {0};
    autofree char *directory = result_find_newest("scenario", &err);
    cr_assert(directory, "%s", err.message);
    autofree char *path = path_join(directory, "sweep.json");
    return fixture_read_json(path);
}

static const char *get_run_statuses(void)
{
    return fixture_join_members(map_get(read_state(), "runs"), "status");
}

Test(sweep, prepare_is_reused_until_a_variable_that_it_reads_changes)
{
    write_sweep("list: [{size: 1, load: 5}, {size: 1, load: 6}, {size: 2, load: 6}]");
    assert_status(execute_sweep(false), STATUS_OK);
    assert_commands("node0", "build 1; echo E2C_RESULT y=5; echo E2C_RESULT y=6; "
                             "build 2; echo E2C_RESULT y=6");
    cr_assert_eq(fake_testbed.acquire_count, 1);
}

Test(sweep, redo_all_reuses_no_stage)
{
    write_sweep("{grid: {load: [5, 6]}, redo: all}");
    assert_status(execute_sweep(false), STATUS_OK);
    assert_commands("node0", "build 0; echo E2C_RESULT y=5; build 0; echo E2C_RESULT y=6");
}

Test(sweep, failed_run_cannot_be_best_until_it_is_retried)
{
    write_sweep("{grid: {load: [3, 9, 5]}, objective: {maximize: y}}");
    fake_cluster_add_rule((struct fake_rule){.command = "echo E2C_RESULT y=9",
                                             .max_use_count = 1,
                                             .exit_status = 1,
                                             .output = "E2C_RESULT y=9"});
    assert_status(execute_sweep(false), STATUS_FAILED);
    assert_text(get_run_statuses(), "ok failed ok");
    cr_assert_eq(map_get_int(map_get(read_state(), "best"), "point", 0), 3);

    assert_status(execute_sweep(true), STATUS_OK);
    assert_text(get_run_statuses(), "ok ok ok");
    cr_assert_eq(map_get_int(map_get(read_state(), "best"), "point", 0), 2);
    assert_commands("node0", "build 0; echo E2C_RESULT y=3; echo E2C_RESULT y=9; "
                             "build 0; echo E2C_RESULT y=5; build 0; echo E2C_RESULT y=9");
}

Test(sweep, interrupted_run_stays_pending_and_is_resumed)
{
    write_sweep("grid: {load: [1, 2]}");
    fake_cluster_add_rule((struct fake_rule){
        .command = "echo E2C_RESULT y=2", .max_use_count = 1, .effect = FAKE_INTERRUPT});
    assert_status(execute_sweep(false), STATUS_INTERRUPTED + SIGINT);
    assert_text(get_run_statuses(), "ok pending");
    assert_text(map_get_text(read_state(), "status"), "interrupted");

    write_sweep("grid: {load: [1, 3]}");
    assert_status(execute_sweep(false), STATUS_USAGE);
    write_sweep("grid: {load: [1, 2]}");
    assert_status(execute_sweep(false), STATUS_OK);
    assert_text(fixture_join_members(map_get(read_state(), "commands"), "exit_status"), "130 0");
    assert_commands("node0", "build 0; echo E2C_RESULT y=1; echo E2C_RESULT y=2; "
                             "build 0; echo E2C_RESULT y=2");
}

Test(sweep, run_that_loses_its_node_for_good_stays_pending)
{
    write_sweep("grid: {load: [1, 2, 3]}");
    fake_cluster_add_rule(
        (struct fake_rule){.command = "echo E2C_RESULT y=2", .effect = FAKE_LOSE_NODE});
    assert_status(execute_sweep(false), STATUS_TESTBED);
    assert_text(get_run_statuses(), "ok pending pending");
}
