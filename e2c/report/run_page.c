/* The report of a run: its verdict, its time axis and the order of its sections. */
#include "chart.h"
#include "pages.h"
#include "run.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/record/record.h"

#include <math.h>
#include <string.h>

enum { MAX_ERRORS = 3, LONG_WAIT_SECONDS = 60 };

static const struct value *find_last_failed_step(const struct run_model *run)
{
    const struct value *failed_step = nullptr;
    LIST_EACH (step, map_get(run->document, "steps"))
        failed_step = text_equal(map_get_text(step, "status"), "ok") ? failed_step : step;
    return failed_step;
}

/* Returns the first failed step that was not repeated successfully. */
static const struct value *find_cause(const struct run_model *run)
{
    autovalue struct value *latest = value_map();
    LIST_EACH (step, map_get(run->document, "steps"))
        map_set(latest, format_step_label(step).text, value_ref(step));
    MAP_EACH (each, latest) {
        if (!text_equal(map_get_text(each->value, "status"), "ok"))
            return each->value;
    }
    return nullptr;
}

static struct label format_headline(const char *words, const struct value *step)
{
    return label_printf("%s%s%s", words, step ? " in " : "",
                        step ? format_step_label(step).text : "");
}

static void evaluate_success(struct page *page, const struct run_model *run)
{
    const struct value *steps = map_get(run->document, "steps");
    if (map_get_bool(run->document, "finalized", false)) {
        page_set_verdict(page, LEVEL_GOOD, "Succeeded");
    } else {
        page_set_verdict(page, LEVEL_NEUTRAL, "Succeeded so far");
        page_explain(page, "The run is not finalized. Its last step was %s.",
                     format_step_label(list_get(steps, value_get_count(steps) - 1)).text);
    }
    if (find_last_failed_step(run))
        page_explain(page,
                     "An earlier attempt at %s did not succeed, and a later command repeated it.",
                     format_step_label(find_last_failed_step(run)).text);
}

static void explain_errors(struct page *page, const struct run_model *run)
{
    const char *error = map_get_text(run->document, "error");
    if (error && !text_equal(map_get_text(run->document, "error_kind"), "interrupted"))
        page_explain(page, "%s", error);
    size_t reported_count = 0;
    LIST_EACH (message, run->messages) {
        const char *text = map_get_text(message, "text") ?: "";
        if (!text_equal(map_get_text(message, "level"), "error") || reported_count++ >= MAX_ERRORS)
            continue;
        if (!text_equal(text, error))
            page_explain(page, "%s", text);
        if (map_get_text(message, "hint"))
            page_explain(page, "Hint: %s", map_get_text(message, "hint"));
    }
}

static void explain_violations(struct page *page, const struct run_model *run)
{
    LIST_EACH (violation, map_get(run->document, "violations")) {
        bool is_allowed = map_get_bool(violation, "allowed", false);
        long similar_count = (long)map_get_int(violation, "similar", 0);
        (is_allowed ? page_warn : page_explain)(
            page, "%s of %s: %s%s", is_allowed ? "Allowed violation" : "Violation",
            map_get_text(violation, "check") ?: "", map_get_text(violation, "message") ?: "",
            similar_count > 0 ? label_printf(" (and %ld similar)", similar_count).text : "");
    }
}

static void set_verdict(struct page *page, const struct run_model *run)
{
    const char *status = map_get_text(run->document, "status");
    autofree char *violated = violations_join_checks(map_get(run->document, "violations"), false);
    if (text_equal(status, "running") && page->is_unattended) {
        page_set_verdict(page, LEVEL_WARNING,
                         format_headline("Killed", find_last_failed_step(run)).text);
        page_explain(page, "e2c was killed before the run ended. The command e2c logs shows what "
                           "unfinished tasks had printed.");
    } else if (text_equal(status, "running")) {
        page_set_verdict(
            page, LEVEL_WARNING,
            format_headline("Unfinished: the record ends", find_last_failed_step(run)).text);
        page_explain(
            page,
            "e2c was killed, or was still running when this report was made. The command e2c logs "
            "shows what unfinished tasks had printed.");
    } else if (text_equal(map_get_text(run->document, "stopped_by"), "walltime")) {
        page_set_verdict(page, LEVEL_BAD,
                         format_headline("Stopped by the walltime", find_cause(run)).text);
    } else if (text_equal(status, "ok")) {
        evaluate_success(page, run);
    } else if (text_equal(status, "interrupted")) {
        /* Only a killed command leaves the run without an end time. */
        const char *word = map_get(run->document, "ended") ? "Interrupted" : "Killed";
        page_set_verdict(page, LEVEL_WARNING, format_headline(word, find_cause(run)).text);
    } else if (violated && !find_cause(run)) {
        page_set_verdict(page, LEVEL_BAD, label_printf("Failed: violates %s", violated).text);
    } else {
        page_set_verdict(page, LEVEL_BAD, format_headline("Failed", find_cause(run)).text);
    }
    explain_violations(page, run);
    if (!text_equal(status, "ok"))
        explain_errors(page, run);
    if (map_get_bool(run->document, "stubbed", false))
        mark_as_stubbed(page, map_get(run->document, "stubs"));
}

static void add_sweep_point_subtitle(struct page *page, const struct value *sweep)
{
    if (sweep)
        html_printf(&page->subtitle, " · point %ld, repeat %ld of a sweep",
                    (long)map_get_int(sweep, "point", 0), (long)map_get_int(sweep, "repeat", 0));
    MAP_EACH (each, map_get(sweep, "values")) {
        autofree char *value = value_to_text(each->value);
        html_printf(&page->subtitle, " · %s",
                    label_printf("%s = %s", value_get_text(each->key), value).text);
    }
}

static void add_facts(struct page *page, const struct run_model *run)
{
    const struct value *nodes = map_get(run->document, "nodes");
    autovalue struct value *testbeds = value_list();
    LIST_EACH (node, nodes) {
        if (map_get_text(node, "testbed") &&
            !list_has_text(testbeds, map_get_text(node, "testbed")))
            list_add(testbeds, value_ref(map_get(node, "testbed")));
    }
    autofree char *location = text_join(testbeds, ", ");
    size_t failed = 0, last_failed = SIZE_MAX;
    for (size_t i = 0; i < run->outcome_count; i++) {
        if (run->outcomes[i].status == OUTCOME_FAILED && run->outcomes[i].task != last_failed) {
            last_failed = run->outcomes[i].task;
            failed++;
        }
    }
    page_add_fact(page, "Duration", label_seconds(run->end - run->start).text, nullptr);
    page_add_fact(page, "Nodes", label_printf("%zu", value_get_count(nodes)).text,
                  *location ? label_printf("on %s", location).text : nullptr);
    page_add_fact(page, "Tasks", label_printf("%zu", run->task_count).text,
                  failed ? label_printf("%zu failed", failed).text : nullptr);
}

/* Hours in a testbed's queue would leave little of the axis for the experiment. */
static void skip_long_wait(struct time_axis *time_axis, const struct value *first_step)
{
    double waited = map_get_float(first_step, "seconds", 0);
    double ready = map_get_float(first_step, "started", 0) + waited;
    if (text_equal(map_get_text(first_step, "step"), "nodes") && waited > LONG_WAIT_SECONDS &&
        ready + 0.01 < time_axis->end && waited > time_axis->end - ready) {
        time_axis->start = ready;
        time_axis->origin = "the nodes were ready";
    }
}

/* A step's `seconds` exclude the time to save its start, so its last task could end after it. */
static double get_step_end(const struct run_model *run, const struct value *step, double next)
{
    double start = map_get_float(step, "started", run->start);
    double end = start + map_get_float(step, "seconds", next - start);
    LIST_EACH (each, run->step_ends) {
        double time = value_as_float(each, 0);
        if (time > end && time <= next + 0.001) /* run.json rounds its times */
            return time;
    }
    return end;
}

static struct time_axis create_time_axis(const struct run_model *run)
{
    const struct value *steps = map_get(run->document, "steps");
    struct time_axis time_axis = {run->start, fmax(run->end, run->start + 0.001), "the run began"};
    skip_long_wait(&time_axis, list_get(steps, 0));
    for (size_t i = 0; i < value_get_count(steps); i++) {
        const struct value *step = list_get(steps, i);
        double start = map_get_float(step, "started", run->start);
        double next = map_get_float(list_get(steps, i + 1), "started", run->end);
        *APPEND(time_axis.phases, time_axis.phase_count) =
            (struct time_span){start, get_step_end(run, step, next), format_step_label(step),
                               text_equal(map_get_text(step, "step"), "launch")};
    }
    LIST_EACH (change, run->link_changes) {
        double time = map_get_float(change, "time", 0);
        /* "text" also has the time since launch, which is not the time of this axis. */
        const char *text = map_get_text(change, "description") ?: map_get_text(change, "text") ?: "";
        *APPEND(time_axis.events, time_axis.event_count) =
            (struct time_span){time, time, label_printf("%s", text)};
    }
    return time_axis;
}

/* An unfinished task is extended to the last sample. */
static void extend_to_last_sample(const struct page *page, struct run_model *run,
                                  const struct value *monitoring)
{
    if (map_get(run->document, "ended"))
        return;
    double last_event = run->end;
    run->end = fmax(run->end, samples_get_last_time(page, monitoring));
    for (size_t i = 0; i < run->outcome_count; i++) {
        if (run->outcomes[i].status == OUTCOME_UNFINISHED && run->outcomes[i].end == last_event)
            run->outcomes[i].end = run->end;
    }
}

static void add_run_warnings(struct page *page, const struct run_model *run)
{
    LIST_EACH (message, run->messages) {
        const char *location = map_get_text(message, "place");
        if (text_equal(map_get_text(message, "level"), "warning"))
            page_warn(page, "%s%s%s", path_get_basename(location ?: ""), location ? ": " : "",
                      map_get_text(message, "text") ?: "");
    }
}

int make_run_page(struct page *page, struct error *err)
{
    scoped(run_model) struct run_model *run = run_model_read(page, err);
    if (!run)
        return -1;
    autovalue struct value *monitoring =
        page_read_document(page, MONITORING_DESCRIPTION, MONITORING_FORMAT_READ);
    extend_to_last_sample(page, run, monitoring);
    struct time_axis time_axis = create_time_axis(run);

    set_page_title(page, run->document);
    add_sweep_point_subtitle(page, map_get(run->document, "sweep"));
    set_verdict(page, run);
    add_facts(page, run);
    add_failures_section(page, run);
    add_results_section(page, run->document);
    add_deployment_section(page, run);
    add_run_warnings(page, run);
    add_tasks_section(page, run, &time_axis);
    if (monitoring) {
        add_resources_section(page, monitoring, &time_axis);
    } else {
        page_begin_section(page, "resources", "Resources");
        page_add_note(page,
                      "Not measured. `monitoring:` in layers_services.yaml adds charts here.");
    }
    add_commands_section(page, run);
    add_provenance_section(page, run->document);
    time_axis_clear(&time_axis);
    return 0;
}
