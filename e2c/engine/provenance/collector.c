#include "collector.h"

#include "git_state.h"
#include "node_inventory.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/secret.h"
#include "e2c/base/seed.h"
#include "e2c/loop/loop.h"
#include "e2c/options/options.h"
#include "e2c/workflow/lookup_log.h"

constexpr double git_limit_s = 20;
constexpr double inventory_limit_s = 30;
constexpr double early_limit_s = 5;
constexpr double interrupted_timeout_s = 1; /* after an interrupt */

struct provenance_collector {
    const struct experiment *experiment;
    struct recorder *recorder;
    struct fiber *git;
    struct fiber *inventory;
    bool has_queried_early;
    bool has_queried_nodes;
    struct error failure;
};

static void query_git(void *context)
{
    const struct provenance_collector *collector = context;
    const struct experiment *experiment = collector->experiment;
    loop_set_deadline(clock_now() + git_limit_s);
    recorder_set_git(collector->recorder, "scenario",
                     git_read_state(experiment->scenario->directory));
    if (experiment->artifacts_directory)
        recorder_set_git(collector->recorder, "artifacts",
                         git_read_state(experiment->artifacts_directory));
}

struct provenance_collector *provenance_collector_begin(struct record *record,
                                                        const struct experiment *experiment,
                                                        const struct run_options *options,
                                                        struct error *err)
{
    autovalue struct value *files = experiment_list_input_files(experiment);
    secret_register_value(nullptr, options->experiment.scenario.settings);
    autovalue struct value *described = options_save(options, STORE_PROVENANCE);
    struct recorder_request request = {
        .result_directory = record_get_directory(record),
        .scenario_directory = experiment->scenario->directory,
        .artifacts_directory = experiment->artifacts_directory,
        .files = files,
        .command_line = options->command_line,
        .options = described,
        .seed = seed_begin_run(),
        .is_interrupted = loop_get_interrupt,
    };
    value_unref(lookup_log_take()); /* of planning */
    struct recorder *recorder = recorder_begin(&request, err);
    if (!recorder)
        return nullptr;

    record_set_inputs(record, recorder_describe_inputs(recorder));
    struct provenance_collector *collector = xmalloc(sizeof *collector);
    *collector = (struct provenance_collector){experiment, recorder};
    /* Never run git in the directory of an untrusted archive. */
    if (recorder_needs_git(recorder) && !access_policy_is_enabled())
        collector->git = fiber_start(query_git, collector);
    return collector;
}

static void collect_inventory(void *context)
{
    struct provenance_collector *collector = context;
    loop_set_shielded(loop_get_interrupt());
    loop_set_deadline(clock_now() +
                      (loop_get_interrupt() ? interrupted_timeout_s : inventory_limit_s));
    (void)node_inventory_record(collector->experiment->plan, collector->recorder, true,
                                &collector->failure);
}

/* A failed write recurs, and is reported, at the end. */
static void collect_early_inventory(void *context)
{
    const struct provenance_collector *collector = context;
    autoerror struct error ignored = {0};
    loop_set_deadline(clock_now() + early_limit_s);
    if (node_inventory_record(collector->experiment->plan, collector->recorder, false, &ignored) ==
        0)
        (void)recorder_save(collector->recorder, &ignored);
}

void provenance_collector_record_nodes_early(struct provenance_collector *collector)
{
    if (!collector || collector->has_queried_early || collector->has_queried_nodes ||
        loop_get_interrupt())
        return;
    collector->has_queried_early = true;
    fiber_join(fiber_start(collect_early_inventory, collector));
}

void provenance_collector_query_nodes(struct provenance_collector *collector)
{
    if (!collector || collector->has_queried_nodes)
        return;
    collector->has_queried_nodes = true;
    collector->inventory = fiber_start(collect_inventory, collector);
}

void provenance_collector_wait_for_nodes(struct provenance_collector *collector)
{
    provenance_collector_query_nodes(collector);
    if (collector && collector->inventory)
        fiber_join(STEAL(collector->inventory));
}

int provenance_collector_end(struct provenance_collector *collector, struct error *err)
{
    if (!collector)
        return 0;
    provenance_collector_wait_for_nodes(collector);
    if (collector->git)
        fiber_join(collector->git);
    autovalue struct value *lookups = lookup_log_take();
    autovalue struct value *paths = lookup_log_take_paths();
    int result = recorder_end(collector->recorder, lookups, paths, err);
    if (result == 0 && collector->failure.message)
        result = error_copy(err, &collector->failure);
    error_clear(&collector->failure);
    recorder_destroy(collector->recorder);
    free(collector);
    return result;
}
