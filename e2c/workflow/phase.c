/* Runs one phase: its entries in order, and the effect of a failure on later entries. */
#include "run.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"

/* A node's status over the whole phase. */
enum host_status { HOST_STATUS_OK, HOST_STATUS_FAILED, HOST_STATUS_UNREACHABLE };

struct phase_outcome {
    enum host_status *host_statuses;
    bool has_failure;
    struct source_location first_failure;
};

static void emit_entry(const struct play *play)
{
    autofree char *location = source_location_format(play->entry->location);
    event_emit("entry_started", MAP({"phase", value_string(phase_get_name(play->run.phase))},
                                    {"hosts", value_string(value_get_text(play->entry->selector))},
                                    {"nodes", host_set_list_names(&play->members)},
                                    {"place", value_string(location)}));
}

[[nodiscard]] static int run_entry(struct play *play, const struct plan *plan,
                                   struct phase_outcome *outcome, struct error *err)
{
    autodiagnostics struct diagnostics diagnostics = {0};
    play_select_hosts(play, plan, &diagnostics);
    if (take_first_error(&diagnostics, err) < 0)
        return -1;
    if (play->members.count == 0)
        return 0;
    for (size_t i = 0; i < play->host_count; i++) {
        play->hosts[i].failed = outcome->has_failure;
        play->hosts[i].unreachable = outcome->host_statuses[i] == HOST_STATUS_UNREACHABLE;
    }
    emit_entry(play);
    int status = play_run(play, err);
    background_finish(play);
    for (size_t i = 0; i < play->host_count; i++) {
        const struct host *host = &play->hosts[i];
        if (!host->unreachable && !(host->failed && host->failure.file))
            continue;
        outcome->host_statuses[i] =
            host->unreachable ? HOST_STATUS_UNREACHABLE : HOST_STATUS_FAILED;
        if (!outcome->has_failure)
            outcome->first_failure = host->failure;
        outcome->has_failure = true;
    }
    return status;
}

static char *get_nodes_with_status(const struct plan *plan, const struct phase_outcome *outcome,
                                   enum host_status host_status)
{
    autovalue struct value *names = value_list();
    for (size_t i = 0; i <= plan->node_count; i++) {
        if (outcome->host_statuses[i] == host_status)
            list_add(
                names,
                value_string(
                    (i < plan->node_count ? plan->nodes[i] : cluster_get_controller_node())->name));
    }
    return value_get_count(names) ? text_fold_names(names) : nullptr;
}

static int summarize_failures(const struct plan *plan, enum phase phase,
                              const struct phase_outcome *outcome, struct error *err)
{
    autofree char *failed = get_nodes_with_status(plan, outcome, HOST_STATUS_FAILED);
    autofree char *lost = get_nodes_with_status(plan, outcome, HOST_STATUS_UNREACHABLE);
    if (!lost)
        error_at(err, outcome->first_failure, "%s failed on %s", phase_get_name(phase), failed);
    else
        error_at(err, outcome->first_failure, "%s failed%s%s: %s cannot be reached",
                 phase_get_name(phase), failed ? " on " : "", failed ? failed : "", lost);
    error_set_kind(err, ERROR_TASK_FAILED);
    return lost ? error_status(err, STATUS_TESTBED) : -1;
}

int workflow_run_phase(const struct workflow *workflow, const struct plan *plan,
                       const struct phase_run *run, struct error *err)
{
    autofree enum host_status *host_statuses = xcalloc(plan->node_count + 1, sizeof *host_statuses);
    struct phase_outcome outcome = {.host_statuses = host_statuses};
    bool is_finalize = run->phase == PHASE_FINALIZE;
    for (size_t i = 0; i < workflow->entry_count && (is_finalize || !outcome.has_failure); i++) {
        const struct entry *entry = &workflow->entries[i];
        if (entry->phases[run->phase].count == 0)
            continue;
        scoped(play) struct play *play = play_create(workflow, entry, run);
        if (run_entry(play, plan, &outcome, err) < 0)
            return -1;
    }
    if (is_finalize)
        jobs_save_output(plan, run);
    return outcome.has_failure ? summarize_failures(plan, run->phase, &outcome, err) : 0;
}
