/* The checks made before anything is reserved. */
#include "e2c/engine/steps.h"
#include "e2c/engine/stubs.h"
#include "e2c/engine/walltime.h"

#include "e2c/record/recorder.h"
#include "e2c/timeline/timeline.h"

#include <math.h>

/* Planning has warned that e2c lacks the testbed; when deploying, the error replaces that
 * warning. */
static bool is_warning_at(const struct diagnostic *diagnostic, const void *location)
{
    const struct source_location *expected = location;
    return diagnostic->severity == SEVERITY_WARNING &&
           diagnostic->location.file == expected->file &&
           diagnostic->location.line == expected->line &&
           diagnostic->location.column == expected->column;
}

static void check_testbeds(const struct scenario *scenario, const struct run_options *options,
                           struct diagnostics *diagnostics)
{
    for (size_t i = 0; i < scenario->testbed_count; i++) {
        const struct testbed *testbed = &scenario->testbeds[i];
        const struct provider *provider = provider_find(testbed->name);
        if (!provider) {
            remove_diagnostics(diagnostics, is_warning_at, &testbed->location);
            diagnose(diagnostics, SEVERITY_ERROR, testbed->location, "e2c cannot get nodes from %s",
                     testbed->name);
            diagnose_hint(diagnostics, "add --on local to run the scenario on this machine");
        } else if (!provider->is_disposable && value_get_count(options->stubs) > 0) {
            diagnose(diagnostics, SEVERITY_ERROR, testbed->location,
                     "--stub would overwrite programs on the real nodes of %s", testbed->name);
            diagnose_hint(diagnostics, "rehearse with --on local or --on vm");
        }
    }
}

static bool uses_real_nodes(const struct scenario *scenario)
{
    for (size_t i = 0; i < scenario->testbed_count; i++) {
        if (!provider_find(scenario->testbeds[i].name)->is_disposable)
            return true;
    }
    return false;
}

struct experiment *load_and_validate_experiment(const struct run_options *options,
                                                struct diagnostics *diagnostics, struct error *err)
{
    if (stubs_check(options->stubs, err) < 0 || recorder_check_settings(err) < 0)
        return nullptr;
    scoped(experiment) struct experiment *experiment =
        experiment_load(&options->experiment, diagnostics);
    if (experiment) {
        run_apply_allowed_checks(options, experiment->scenario);
        check_testbeds(experiment->scenario, options, diagnostics);
        walltime_check_duration(experiment->scenario, options, diagnostics);
        /* With --keep a later command may launch, and with --wait jobs prolong launch. */
        timeline_check_event_times(experiment->plan,
                                   options->keep || options->wait ? INFINITY : options->duration_s,
                                   state_exists(experiment->scenario->directory), diagnostics);
    }
    if (!experiment || diagnostics_count(diagnostics, SEVERITY_ERROR) > 0) {
        reject_scenario(diagnostics, err);
        return nullptr;
    }
    if (diagnostics_count(diagnostics, SEVERITY_RISK) > 0 && !options->force &&
        uses_real_nodes(experiment->scenario)) {
        diagnostics_emit(diagnostics);
        error_set(err, "nothing was reserved, as the run is likely to fail where warned above");
        error_hint(err, "rehearse with --on local, or add --force to deploy anyway");
        error_status(err, STATUS_USAGE);
        return nullptr;
    }
    return STEAL(experiment);
}

int run_check(const struct run_options *options, struct error *err)
{
    autodiagnostics struct diagnostics diagnostics = {0};
    scoped(experiment) struct experiment *experiment =
        load_and_validate_experiment(options, &diagnostics, err);
    return experiment ? 0 : -1;
}
