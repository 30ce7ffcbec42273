/* The result directory's journal and table, and the summaries of a table. */
#include "fakes/fixture.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/record/record.h"
#include "e2c/record/results.h"
#include "e2c/report/report.h"

#include <string.h>
#include <sys/stat.h>

#define HEADER "node,id,configuration,repeat,task,sample,status,name,value\n"

TestSuite(record, .init = fixture_set_up, .fini = fixture_tear_down);

/* Creates the directory "result", or reopens it as a later command would. */
static struct record *open_record(void)
{
    autoerror struct error err = {0};
    const struct value *argv = fixture_get_options().command_line;
    struct record *record = mkdir("result", 0700) == 0
                                ? record_create_in("result", "scenario", argv, &err)
                                : record_reopen("result", argv, report_discard, &err);
    cr_assert(record, "%s", err.message);
    return record;
}

/* Returns the run's status. */
static const char *close_record(struct record *record)
{
    autoerror struct error err = {0};
    cr_assert_eq(record_close(record, nullptr, STATUS_OK, report_discard, &err), 0, "%s",
                 err.message);
    return map_get_text(fixture_read_json("result/run.json"), "status");
}

static void emit_stage(const char *name, const char *status)
{
    event_emit("step_started", MAP({"step", value_string(name)}));
    if (status)
        event_emit("step_ended", MAP({"step", value_string(name)}, {"status", value_string(status)},
                                     {"seconds", value_float(0)}));
}

static void emit_result(int task, int node_index, int number)
{
    struct value *sample =
        MAP({"status", value_string("ok")}, {"values", MAP({"y", value_int(number)})});
    event_emit("task_values", MAP({"task", value_int(task)}, {"name", value_string("t")},
                                  {"node", value_printf("node%d", node_index)},
                                  {"position", value_int(node_index)},
                                  {"phase", value_string("launch")}, {"samples", LIST(sample)}));
}

Test(record, journal_has_one_json_line_for_each_event_as_it_happens)
{
    struct record *record = open_record();
    event_info("two\nlines");
    event_warning("escape \033[2J");
    autovalue struct value *lines = text_split(fixture_read_file("result/events.jsonl"), '\n');
    autovalue struct value *events = value_list();
    LIST_EACH (line, lines) {
        autoerror struct error err = {0};
        list_add(events, value_from_json(value_get_text(line), strlen(value_get_text(line)), &err));
    }
    assert_text(fixture_join_members(events, "event"), "run_started message message");
    assert_text(map_get_text(list_get(events, 1), "text"), "two\nlines");
    const char *problems = fixture_read_file("result/e2clab.err");
    cr_assert(text_ends_with(problems, "escape \\x1b[2J\n") && !strstr(problems, "lines"));
    assert_text(close_record(record), "ok");
}

Test(record, started_stage_is_on_disk_before_it_ends)
{
    struct record *record = open_record();
    emit_stage("launch", nullptr);
    const struct value *run = fixture_read_json("result/run.json");
    assert_text(map_get_text(run, "status"), "running");
    assert_text(fixture_join_members(map_get(run, "steps"), "status"), "running");
    assert_text(close_record(record), "interrupted");
}

Test(record, failed_stage_fails_the_run_until_it_is_repeated)
{
    struct record *record = open_record();
    emit_stage("launch", "failed");
    assert_text(close_record(record), "failed");
    record = open_record();
    emit_stage("finalize", "ok");
    assert_text(close_record(record), "failed");
    record = open_record();
    emit_stage("launch", "ok");
    assert_text(close_record(record), "ok");
}

Test(record, rows_are_ordered_by_task_and_node_and_not_by_arrival)
{
    struct record *record = open_record();
    emit_result(2, 0, 30);
    emit_result(1, 1, 20);
    emit_result(1, 0, 10);
    close_record(record);
    assert_text(fixture_read_file("result/results.csv"), HEADER "node0,,,1,t,1,ok,y,10\n"
                                                                "node1,,,1,t,1,ok,y,20\n"
                                                                "node0,,,1,t,2,ok,y,30\n");
}

Test(record, restarted_phase_drops_its_earlier_rows)
{
    struct record *record = open_record();
    emit_result(1, 0, 10);
    close_record(record);
    record = open_record();
    record_restart_phase(record, "launch", nullptr, 2);
    emit_result(2, 0, 11);
    close_record(record);
    assert_text(fixture_read_file("result/results.csv"), HEADER "node0,,,1,t,1,ok,y,11\n");
}

Test(record, violation_fails_the_run_and_its_rows)
{
    struct record *record = open_record();
    emit_result(1, 0, 10);
    event_emit("violation", MAP({"check", value_string("job_failed")}, {"text", value_string("x")},
                                {"allowed", value_bool(false)}));
    assert_text(close_record(record), "failed");
    assert_text(fixture_read_file("result/results.csv"), HEADER "node0,,,1,t,1,failed,y,10\n");
}

Test(record, results_file_of_a_task_is_not_overwritten)
{
    struct record *record = open_record();
    fixture_write_file("result/results.csv", "user data\n");
    emit_result(1, 0, 10);
    close_record(record);
    assert_text(fixture_read_file("result/results.csv"), "user data\n");
    autoerror struct error err = {0};
    scoped(results) struct results *results = results_read("result", &err);
    assert_text(fixture_join_members(results->rows, "value"), "10");
}

/* A sweep of two points and two repeats that minimizes y. */
static struct results *read_sweep_results(const char *rows, struct error *err)
{
    fixture_write_file("sweep.json",
                       "{\"format\": 1, \"objective\": {\"goal\": \"minimize\", \"result\": \"y\"},"
                       " \"runs\": [{\"point\": 1, \"repeat\": 1, \"status\": \"ok\"},"
                       "  {\"point\": 1, \"repeat\": 2, \"status\": \"ok\"},"
                       "  {\"point\": 2, \"repeat\": 1, \"status\": \"ok\"},"
                       "  {\"point\": 2, \"repeat\": 2, \"status\": \"ok\"}]}");
    autofree char *table = xasprintf("point," HEADER "%s", rows);
    fixture_write_file("results.csv", table);
    return results_read(".", err);
}

struct analysis {
    const struct value *summary;
    const struct value *best;
};

static struct analysis analyze_rows(const char *rows)
{
    autoerror struct error err = {0};
    scoped(results) struct results *results = read_sweep_results(rows, &err);
    cr_assert(results, "%s", err.message);
    const struct value *summary = fixture_adopt(results_summarise(results));
    return (struct analysis){summary, fixture_adopt(results_find_best(results, summary))};
}

Test(record, truncated_table_is_rejected)
{
    autoerror struct error err = {0};
    cr_assert_null(read_sweep_results("1,n,,,1,t,1,ok,y,1\n1,n,,,2,t\n", &err));
}

Test(record, each_run_is_one_sample_of_the_mean_and_its_interval)
{
    const struct value *item = list_get(analyze_rows("1,n,,,1,t,1,ok,y,1\n"
                                                     "1,n,,,1,t,2,ok,y,2\n"
                                                     "1,n,,,1,t,3,ok,y,3\n"
                                                     "1,n,,,2,t,1,ok,y,6\n"
                                                     "1,n,,,2,t,2,failed,y,1000\n")
                                            .summary,
                                        0);
    cr_assert(map_get_int(item, "runs", 0) == 2 && map_get_int(item, "rows", 0) == 4);
    cr_assert_float_eq(map_get_float(item, "mean", 0), 4, 1e-9);
    /* The standard error is 2, and Student's t for one degree of freedom is 12.706. */
    cr_assert_float_eq(map_get_float(item, "high", 0), 4 + 2 * 12.706, 0.01);
}

Test(record, best_point_lists_those_with_overlapping_intervals)
{
    const struct value *best = analyze_rows("1,n,,,1,t,1,ok,y,5\n1,n,,,2,t,1,ok,y,6\n"
                                            "2,n,,,1,t,1,ok,y,4\n2,n,,,2,t,1,ok,y,5\n")
                                   .best;
    cr_assert_eq(map_get_int(best, "point", 0), 2);
    cr_assert(value_equal(map_get(best, "close"), fixture_adopt(LIST(value_int(1)))));
}

Test(record, point_with_a_non_numeric_run_is_passed_over)
{
    const struct value *best = analyze_rows("1,n,,,1,t,1,ok,y,5\n1,n,,,2,t,1,ok,y,6\n"
                                            "2,n,,,1,t,1,ok,y,1\n2,n,,,2,t,1,ok,y,timeout\n")
                                   .best;
    cr_assert_eq(map_get_int(best, "point", 0), 1);
    cr_assert(value_equal(map_get(best, "passed_over"), fixture_adopt(LIST(value_int(2)))));
}

Test(record, run_that_lacks_a_node_gives_no_sample)
{
    const struct value *item = list_get(analyze_rows("1,a,,,1,t,1,ok,y,1\n1,b,,,1,t,1,ok,y,9\n"
                                                     "1,a,,,2,t,1,ok,y,1\n")
                                            .summary,
                                        0);
    cr_assert_eq(map_get_int(item, "incomplete_runs", 0), 1);
    cr_assert_float_eq(map_get_float(item, "mean", 0), 5, 1e-9);
}
