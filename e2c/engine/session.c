#include "e2c/engine/session.h"

#include "e2c/engine/retention.h"
#include "e2c/engine/stubs.h"
#include "provenance/collector.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"
#include "e2c/plugin/plugins.h"
#include "e2c/record/recorder.h"
#include "e2c/report/report.h"
#include "e2c/validity/validity.h"

#include <signal.h>

constexpr double stub_collection_limit_s = 10;

int session_fail(struct session *session, const struct error *err)
{
    bool is_interrupt = err->status == STATUS_INTERRUPTED;
    if (is_interrupt && session->is_out_of_time && loop_clear_walltime_interrupt())
        return -1;
    if (!is_interrupt)
        event_error(err);
    if (is_interrupt || !session_has_failed(session))
        error_copy(&session->failure, err);
    return -1;
}

int session_begin(struct session *session, struct record *record,
                  const struct diagnostics *diagnostics)
{
    const struct experiment *experiment = session->deployment->experiment;
    session->record = record;
    session->next_task = record_get_next_task(record);
    record_set(record, "artifacts", value_string(experiment->artifacts_directory));
    if (value_get_count(session->options->stubs) > 0) {
        record_set(record, "stubbed", value_bool(true));
        record_set(record, "stubs", value_ref(session->options->stubs));
    }
    autoerror struct error err = {0};
    session->collector = provenance_collector_begin(record, experiment, session->options, &err);
    if (diagnostics)
        diagnostics_emit(diagnostics);
    run_apply_allowed_checks(session->options, experiment->scenario);
    record_update_allowed(record);
    validity_begin_run();
    for (size_t i = 0; i < experiment->scenario->testbed_count; i++)
        limits_report_violations(&experiment->requests[i], plugin_reads_key);
    retention_watch(session);
    return session->collector ? 0 : session_fail(session, &err);
}

static int get_exit_status(const struct session *session)
{
    if (!session_has_failed(session))
        return STATUS_OK;
    enum status status = session->failure.status;
    if (status == STATUS_INTERRUPTED)
        return STATUS_INTERRUPTED + (loop_get_interrupt() > 0 ? loop_get_interrupt() : SIGINT);
    return (int)status;
}

int session_end(struct session *session)
{
    retention_unwatch(session);
    monitoring_leave(session);
    autoerror struct error record_error = {0};
    if (provenance_collector_end(STEAL(session->collector), &record_error) < 0)
        session_fail(session, &record_error);
    validity_end_run();
    if (!session->ignores_violations)
        session_check_validity(session);
    autofree char *result_directory = xstrdup(record_get_directory(session->record));
    int status = get_exit_status(session);
    autoerror struct error err = {0};
    const struct error *failure = session_has_failed(session) ? &session->failure : nullptr;
    if (record_close(STEAL(session->record), failure, status, report_write_or_warn, &err) < 0 ||
        result_redact_logs(result_directory, report_write_or_warn, &err) < 0) {
        event_error(&err);
        status = status ?: STATUS_FAILED;
    }
    error_clear(&session->failure);
    return status;
}

int fail_as_interrupted(struct error *err)
{
    error_set(err, "interrupted");
    return error_status(err, STATUS_INTERRUPTED);
}

/* `failure` is NULL after a success. */
static void record_outcome(const struct session *session, const char *name,
                           const struct error *failure)
{
    bool is_incomplete =
        session->is_out_of_time ||
        (failure && (failure->status == STATUS_TESTBED || failure->status == STATUS_INTERRUPTED));
    progress_end_step(
        session->progress,
        is_incomplete ? nullptr
                      : MAP({"step", value_string(name)},
                            {"failure", value_string(failure ? failure->message : nullptr)},
                            {"error_kind",
                             value_string(failure ? error_kind_get_name(failure->kind) : nullptr)},
                            {"unsaved_results", value_bool(session->has_unsaved_results)},
                            {"jobs_reviewed", value_bool(session->jobs_are_reviewed)}));
}

[[nodiscard]] static int restore_outcome(struct session *session, const struct value *outcome)
{
    session->has_unsaved_results = map_get_bool(outcome, "unsaved_results", false);
    session->jobs_are_reviewed = map_get_bool(outcome, "jobs_reviewed", false);
    if (!map_get_text(outcome, "failure"))
        return 0;
    autoerror struct error err = {0};
    error_set(&err, "%s", map_get_text(outcome, "failure"));
    for (enum error_kind kind = ERROR_UNCLASSIFIED + 1; kind < ERROR_KIND_COUNT; kind++) {
        if (text_equal(map_get_text(outcome, "error_kind"), error_kind_get_name(kind)))
            err.kind = kind;
    }
    return session_fail(session, &err);
}

int session_run_step_always(struct session *session, const char *name, step_body *body)
{
    session_reset_violations(session, name);
    event_emit("step_started",
               MAP({"step", value_string(name)}, {"app_conf", value_string(session->app_conf)}));
    double start = clock_now();
    bool was_interrupted = loop_get_interrupt();
    autoerror struct error err = {0};
    int result = body(session, &err);
    if (result < 0 && loop_get_interrupt() && !was_interrupted)
        fail_as_interrupted(&err);
    if (result == 0)
        result = record_check(session->record, &err);
    const char *status = "ok";
    if (result < 0) {
        status = err.status == STATUS_INTERRUPTED ? "interrupted" : "failed";
        session_fail(session, &err);
    }
    record_outcome(session, name, result < 0 ? &err : nullptr);
    event_emit("step_ended",
               MAP({"step", value_string(name)}, {"app_conf", value_string(session->app_conf)},
                   {"status", value_string(status)},
                   {"seconds", value_float(round((clock_now() - start) * 1e3) / 1e3)}));
    return result;
}

int session_run_step(struct session *session, const char *name, step_body *body)
{
    static const char *const result_saving_steps[] = {"jobs", "finalize", "services_finalize",
                                                      "collect", nullptr};
    if (list_has_text(session->skipped_steps, name) &&
        !(text_equal(name, "services_finalize") && session_has_failed(session)))
        return 0;
    const struct value *outcome = progress_skip_completed_step(session->progress);
    if (outcome)
        return restore_outcome(session, outcome);
    if (session->is_out_of_time && !text_is_one_of(name, result_saving_steps))
        return -1;
    if (loop_clear_walltime_interrupt())
        return session_run_step_always(session, name, body);
    progress_end_step(session->progress, nullptr);
    autoerror struct error err = {0};
    fail_as_interrupted(&err);
    return session_fail(session, &err);
}

int session_run_step_if_valid(struct session *session, const char *name, step_body *body)
{
    autoerror struct error err = {0};
    if (progress_has_step_outcome(session->progress) || !record_blocks_launch(session->record) ||
        session_fail_if_invalid(session, "launch was not started", &err) == 0)
        return session_run_step(session, name, body);
    record_outcome(session, name, &err);
    return session_fail(session, &err);
}

void session_collect_stub_calls(const struct session *session)
{
    if (value_get_count(session->deployment->state->options.stubs) == 0)
        return;
    bool was_shielded = loop_set_shielded(true);
    double deadline = loop_set_deadline(clock_now() + stub_collection_limit_s);
    autoerror struct error err = {0};
    if (stubs_collect(session_get_plan(session), &err) < 0)
        event_warning("%s", err.message);
    loop_set_deadline(deadline);
    loop_set_shielded(was_shielded);
}
