/* Job life cycle: lookup by name, idempotent submission, waiting and cancellation. */
#include "slurm.h"

#include "../http.h"
#include "../request.h"

#include "e2c/base/clock.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

constexpr double SILENCE_SECONDS = 600.0;

static const char *parse_job_phase(const char *state)
{
    static const char *const final_states[] = {
        "BOOT_FAIL", "CANCELLED", "COMPLETED", "COMPLETING",    "DEADLINE", "FAILED",
        "NODE_FAIL", "PREEMPTED", "TIMEOUT",   "OUT_OF_MEMORY", "REVOKED",  nullptr};
    if (text_is_one_of(state, final_states))
        return "over";
    return text_equal(state, "RUNNING") ? "running" : "waiting";
}

bool slurm_job_has_phase(const struct value *job, const char *phase)
{
    return text_equal(map_get_text(job, "phase"), phase);
}

/* Returns NULL if `line` does not describe a job. An unknown time becomes 0. */
static struct value *parse_job(const char *line)
{
    autovalue struct value *cells = text_split(line, '|');
    if (value_get_count(cells) < 6)
        return nullptr;
    return MAP({"id", value_ref(list_get(cells, 0))}, {"state", value_ref(list_get(cells, 1))},
               {"phase", value_string(parse_job_phase(value_get_text(list_get(cells, 1))))},
               {"starts_at", value_float(strtod(value_get_text(list_get(cells, 2)), nullptr))},
               {"ends_at", value_float(strtod(value_get_text(list_get(cells, 3)), nullptr))},
               {"nodes", value_ref(list_get(cells, 4))}, {"reason", value_ref(list_get(cells, 5))});
}

[[nodiscard]] static char *list_jobs(const struct slurm_state *state, struct error *err)
{
    const char *name = state->job_name;
    const char *id = state->job_id;
    if (!name && !id)
        return xstrdup("");
    char *listing =
        slurm_run(LIST(value_string("squeue"), value_string("--noheader"), value_string("--all"),
                       value_string("--states=all"), value_string("--format=%A|%T|%S|%e|%N|%r"),
                       name ? value_printf("--user=%u", getuid()) : nullptr,
                       name ? value_printf("--name=%s", name) : value_printf("--jobs=%s", id)),
                  err);
    if (listing || err->kind != ERROR_JOB_GONE)
        return listing;
    error_clear(err);
    return xstrdup("");
}

struct value *slurm_job_find(struct lease *lease, struct error *err)
{
    autofree char *listing = list_jobs(lease->state, err);
    if (!listing)
        return nullptr;
    const char *id = slurm_get_state(lease)->job_id;
    struct value *selected_job = MAP({"phase", value_string("over")}, {"id", value_string(id)});
    autovalue struct value *lines = text_split(listing, '\n');
    LIST_EACH (line, lines) {
        autovalue struct value *job = parse_job(value_get_text(line));
        if (job && slurm_job_has_phase(selected_job, "over") &&
            (!id || text_equal(id, map_get_text(job, "id"))))
            map_update(selected_job, job);
    }
    if (slurm_job_has_phase(selected_job, "running"))
        lease->ends_at = map_get_float(selected_job, "ends_at", 0);
    return selected_job;
}

char *slurm_job_describe(const struct value *job)
{
    const char *id = map_get_text(job, "id");
    const char *state = map_get_text(job, "state");
    if (!state)
        return id ? xasprintf("Slurm job %s is over", id) : xstrdup("Slurm has no job for it");
    const char *reason = map_get_text(job, "reason");
    if (slurm_job_has_phase(job, "running"))
        return xasprintf("Slurm job %s is RUNNING on %s", id, map_get_text(job, "nodes"));
    if (text_equal(reason, "None"))
        return xasprintf("Slurm job %s is %s", id, state);
    return xasprintf("Slurm job %s is %s (%s)", id, state, reason);
}

/* sbatch survives a killed e2c, and may still submit its job. It therefore inherits this lock,
 * which must be taken before concluding that there is no job. */
[[nodiscard]] static int lock_submission(const struct lease *lease, struct error *err)
{
    autofree char *path = path_join(lease->directory, "submission.lock");
    autoclose int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock < 0)
        return error_errno(err, "cannot open %s", path);
    struct polling polling = {
        .description = "an earlier sbatch to end", .limit_s = 300, .longest_s = 1};
    while (flock(lock, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
        if (polling_pause(&polling, err) < 0)
            return -1;
    }
    return steal_fd(&lock);
}

/* sbatch may fail after the job was accepted, so the queue is authoritative. */
[[nodiscard]] static struct value *
submit_job(struct lease *lease, const struct lease_request *request, int lock, struct error *err)
{
    autofree char *name = slurm_format_job_name(request, lease->id);
    if (!slurm_get_state(lease)->job_name)
        lease_state_update_text(&slurm_get_state(lease)->job_name, name);
    if (lease->save(lease->save_context, err) < 0)
        return nullptr;
    autofree char *script = slurm_build_batch_script(lease, request->count);
    struct value *argv = slurm_build_sbatch_command(request, slurm_get_state(lease)->job_name);
    list_add(argv, value_printf("--wrap=%s", script));
    fcntl(lock, F_SETFD, 0);
    autofree char *reply = slurm_run(argv, err);
    fcntl(lock, F_SETFD, FD_CLOEXEC);
    if (!reply && err->code == ENOENT)
        slurm_get_state(lease)->job_name = nullptr;
    if (!reply && (err->status == STATUS_INTERRUPTED || err->code == ENOENT))
        return nullptr;

    autoerror struct error ignored = {0};
    autovalue struct value *job = slurm_job_find(lease, reply ? err : &ignored);
    if (!reply && (!job || slurm_job_has_phase(job, "over")))
        return nullptr;
    if (job)
        error_clear(err);
    return STEAL(job);
}

[[nodiscard]] static struct value *
find_or_submit(struct lease *lease, const struct lease_request *request, struct error *err)
{
    autoclose int lock = lock_submission(lease, err);
    autovalue struct value *job = lock < 0 ? nullptr : slurm_job_find(lease, err);
    if (!job)
        return nullptr;
    if (!slurm_job_has_phase(job, "over")) {
        event_info("found Slurm job %s again", map_get_text(job, "id"));
        return STEAL(job);
    }
    slurm_get_state(lease)->job_id = nullptr;
    lease_state_set_value(&slurm_get_state(lease)->node_names, nullptr);
    const char *borrowed = slurm_get_borrowed_job(request);
    slurm_get_state(lease)->is_borrowed = borrowed != nullptr;
    if (!borrowed)
        return submit_job(lease, request, lock, err);
    slurm_get_state(lease)->job_name = nullptr;
    lease_state_update_text(&slurm_get_state(lease)->job_id, borrowed);
    event_info("using your Slurm job %s, which e2c will not cancel", borrowed);
    return slurm_job_find(lease, err);
}

[[nodiscard]] static int check_job_can_start(const struct value *job, struct error *err)
{
    static const char *const permanent_reasons[] = {"PartitionTimeLimit", "PartitionNodeLimit",
                                                    "PartitionConfig", "BadConstraints", nullptr};
    const char *reason = map_get_text(job, "reason");
    bool has_ended = slurm_job_has_phase(job, "over");
    if (!has_ended && !text_is_one_of(reason, permanent_reasons) &&
        !(reason && strstr(reason, "PerJobLimit")))
        return 0;
    autofree char *text = slurm_job_describe(job);
    error_set(err, "%s, so it will give no nodes", text);
    if (!has_ended)
        error_hint(err, "ask for less time or fewer nodes, or for another partition");
    return error_status(err, STATUS_TESTBED);
}

static void show_progress(const struct value *job, struct value *last_progress)
{
    autofree char *text = slurm_job_describe(job);
    double starts_at = map_get_float(job, "starts_at", 0);
    if (text_equal(text, map_get_text(last_progress, "text")) &&
        fabs(starts_at - map_get_float(last_progress, "starts_at", 0)) < 60)
        return;
    map_set(last_progress, "text", value_string(text));
    map_set(last_progress, "starts_at", value_float(starts_at));
    autofree char *delay = format_seconds(fmax(starts_at - clock_wall(), 0));
    if (starts_at > clock_wall())
        event_info("%s; expected to start in %s", text, delay);
    else
        event_info("%s; no start time is known yet", text);
}

/* Takes ownership of `first`. Retries while Slurm's controller is unresponsive, to keep the
 * position in the queue. */
[[nodiscard]] static struct value *wait_for_start(struct lease *lease, struct value *first,
                                                  double limit_s, struct error *err)
{
    autovalue struct value *job = first;
    autovalue struct value *last_progress = value_map();
    struct polling polling = {
        .description = "the Slurm job to start", .limit_s = limit_s, .longest_s = 15};
    double last_reply_at = clock_now();
    while (!slurm_job_has_phase(job, "running")) {
        if (check_job_can_start(job, err) < 0)
            return nullptr;
        show_progress(job, last_progress);
        if (polling_pause(&polling, err) < 0)
            return nullptr;
        struct value *updated = slurm_job_find(lease, err);
        if (updated) {
            value_unref(job);
            job = updated;
            last_reply_at = clock_now();
        } else if (err->status == STATUS_INTERRUPTED ||
                   clock_now() > last_reply_at + SILENCE_SECONDS) {
            return nullptr;
        }
        error_clear(err);
    }
    return STEAL(job);
}

struct value *slurm_job_ensure_running(struct lease *lease, const struct lease_request *request,
                                       struct error *err)
{
    autovalue struct value *job = find_or_submit(lease, request, err);
    if (!job)
        return nullptr;
    lease_state_update_text(&slurm_get_state(lease)->job_id, map_get_text(job, "id"));
    if (lease->save(lease->save_context, err) < 0)
        return nullptr;
    return wait_for_start(lease, STEAL(job), request_get_max_wait(request), err);
}

int slurm_job_cancel(struct lease *lease, struct error *err)
{
    if (!slurm_get_state(lease)->job_name)
        return 0;
    autoclose int lock = lock_submission(lease, err);
    if (lock < 0)
        return -1;
    /* Every job with this name belongs to this lease. */
    slurm_get_state(lease)->job_id = nullptr;
    struct polling polling = {
        .description = "Slurm to cancel the job", .limit_s = 60, .longest_s = 5};
    for (int round = 0;; round++) {
        autovalue struct value *job = slurm_job_find(lease, err);
        if (!job || slurm_job_has_phase(job, "over"))
            return job ? 0 : -1;
        if (round > 0 && polling_pause(&polling, err) < 0)
            return -1;
        autofree char *reply =
            slurm_run(LIST(value_string("scancel"), value_ref(map_get(job, "id"))), err);
        if (!reply)
            return -1;
    }
}
