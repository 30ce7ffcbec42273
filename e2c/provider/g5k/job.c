/* One OAR job: submitted at most once, looked up by name, and deleted. */
#include "g5k.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"
#include "e2c/loop/loop.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

enum {
    SUBMIT_TIMEOUT_S = 330, /* the API waits 300 s for the scheduler */
    SUBMIT_ATTEMPTS = 3,
    DELETE_LIMIT_S = 60,
};

static enum job_phase parse_job_phase(const char *state)
{
    static const char *const final_states[] = {"terminated", "error", "finishing", "toerror",
                                               nullptr};
    autofree char *lower = text_to_lower(state ? state : "");
    if (text_is_one_of(lower, final_states))
        return JOB_ENDED;
    return text_equal(lower, "running") ? JOB_RUNNING : JOB_WAITING;
}

enum job_phase g5k_job_get_phase(const struct g5k_job *job)
{
    return job->id ? parse_job_phase(job->oar_state) : JOB_ABSENT;
}

bool g5k_may_have_jobs(const struct lease *lease)
{
    const struct g5k_state *state = lease->state;
    G5K_JOB_EACH (job, state)
        if (job->was_sent)
            return true;
    return false;
}

char *g5k_job_format_label(const struct g5k_job *job)
{
    if (!job->id)
        return xasprintf("job '%s' at %s", job->name, job->site);
    return xasprintf("job %" PRId64 " at %s", job->id, job->site);
}

static char *format_job_path(const struct g5k_job *job, int64_t id)
{
    return xasprintf("/sites/%s/jobs/%" PRId64, job->site, id);
}

char *g5k_job_get_path(const struct g5k_job *job)
{
    return format_job_path(job, job->id);
}

static void clear_uncertainty(struct g5k_job *job)
{
    job->request_time = 0;
    job->uncertain_until = 0;
}

[[nodiscard]] static int update_from_reply(struct g5k_job *job, const struct value *reply,
                                           struct error *err)
{
    if (map_get_int(reply, "uid", 0) <= 0) {
        error_set(err, "the API's reply from %s is not a job", job->site);
        err->code = ECONNRESET;
        return error_status(err, STATUS_TESTBED);
    }
    clear_uncertainty(job);
    job->id = map_get_int(reply, "uid", 0);
    lease_state_update_text(
        &job->oar_state, map_get_text(reply, "state") ? map_get_text(reply, "state") : "waiting");
    if (map_get_int(reply, "walltime", 0) > 0)
        job->walltime_s = map_get_int(reply, "walltime", 0);
    int64_t started_at = map_get_int(reply, "started_at", 0);
    job->start_time = started_at > 0 ? started_at : map_get_int(reply, "scheduled_at", 0);
    /* Before that, the list is only the scheduler's forecast. */
    if (g5k_job_get_phase(job) == JOB_RUNNING && map_get(reply, "assigned_nodes"))
        lease_state_set_value(&job->nodes, value_ref(map_get(reply, "assigned_nodes")));
    const struct value *first_event = list_get(map_get(reply, "events"), 0);
    lease_state_update_text(&job->reason, map_get_text(first_event, "description"));
    return 0;
}

/* Lists the jobs with the name of `job`, newest first. The API's state filter misses short-lived
 * states, so it is not used. */
[[nodiscard]] static struct value *list_jobs_by_name(const struct g5k *g5k,
                                                     const struct g5k_job *job, struct error *err)
{
    const char *name = job->name;
    const char *user = g5k_get_state(g5k)->user;
    autofree char *escaped_user = http_escape(user ? user : "");
    autofree char *path =
        xasprintf("/sites/%s/jobs?name=%s&user=%s", job->site, name, escaped_user);
    autovalue struct value *items = g5k_fetch_collection(g5k->api, path, err);
    struct value *matches = items ? value_list() : nullptr;
    LIST_EACH (item, items)
        if (text_equal(map_get_text(item, "name"), name) &&
            text_equal(map_get_text(item, "user"), user))
            list_add(matches, value_ref(item));
    return matches;
}

[[nodiscard]] static int find_job_by_name(const struct g5k *g5k, struct g5k_job *job,
                                          struct error *err)
{
    autovalue struct value *matches = list_jobs_by_name(g5k, job, err);
    if (!matches)
        return -1;
    const struct value *best = list_get(matches, 0);
    LIST_EACH (item, matches)
        if (parse_job_phase(map_get_text(item, "state")) != JOB_ENDED)
            best = item;
    return best ? update_from_reply(job, best, err) : 0;
}

int g5k_job_refresh(const struct g5k *g5k, struct g5k_job *job, struct error *err)
{
    if (!job->id && job->was_sent && find_job_by_name(g5k, job, err) < 0)
        return -1;
    if (!job->id)
        return 0;
    autofree char *path = g5k_job_get_path(job);
    autovalue struct value *reply = g5k_call(g5k->api, G5K_GET, err, "%s", path);
    if (reply)
        return update_from_reply(job, reply, err);
    if (err->code != ENOENT)
        return -1;
    /* A proxy may also return 404, so the job counts as deleted only if the site does not list
     * it. */
    autoerror struct error not_found = {0};
    error_copy(&not_found, err);
    error_clear(err);
    autovalue struct value *matches = list_jobs_by_name(g5k, job, err);
    if (!matches)
        return -1;
    not_found.code = EAGAIN;
    LIST_EACH (item, matches)
        if (parse_job_phase(map_get_text(item, "state")) != JOB_ENDED)
            return error_copy(err, &not_found);
    lease_state_update_text(&job->oar_state, "terminated");
    return 0;
}

/* Polls for the job of a submission with an unknown outcome, until the API's timeout or the user's
 * own expires. */
[[nodiscard]] static int wait_for_job(const struct g5k *g5k, struct g5k_job *job, struct error *err)
{
    double timeout_s = g5k->api->client.timeout_s;
    double wait_limit_s = timeout_s > 0 ? timeout_s : SUBMIT_TIMEOUT_S;
    double deadline = fmin(job->request_time + wait_limit_s, job->uncertain_until);
    struct polling polling = {
        .description = "a job to appear", .limit_s = wait_limit_s + 60, .longest_s = 5};
    for (bool is_first = true; !job->id && job->was_sent; is_first = false) {
        bool is_last = clock_wall() >= deadline;
        if (find_job_by_name(g5k, job, err) < 0)
            return -1;
        if (is_last || job->id)
            break;
        if (is_first)
            event_info("g5k: a request to %s may still make a job; looking for it for up to %.0f s",
                       job->site, deadline - clock_wall());
        if (polling_pause(&polling, err) < 0)
            return -1;
    }
    return 0;
}

bool g5k_is_rejection(const struct error *err)
{
    return err->kind == ERROR_NO_RESOURCES || err->kind == ERROR_START_UNAVAILABLE ||
           err->kind == ERROR_START_IN_PAST || err->kind == ERROR_ADMISSION_REFUSED ||
           err->code == EINVAL || err->code == EACCES || err->code == ENOENT;
}

/* Returns true if the API is no longer processing the request that failed with `err`. */
static bool is_final_failure(const struct error *err)
{
    if (err->code == EAGAIN)
        return !http_is_unanswered(err);
    return err->code == ENOTCONN || err->code == EPERM || g5k_is_rejection(err);
}

/* Returns the start time that OAR proposes in `error_body` when it rejects an advance reservation,
 * or 0. */
static int64_t parse_suggested_start(const char *error_body)
{
    static const char marker[] = "could run at ";
    const char *match = strstr(error_body, marker);
    int64_t time = 0;
    return match && g5k_date_parse(match + strlen(marker), &time) ? time : 0;
}

[[nodiscard]] static int send_request(const struct g5k *g5k, struct g5k_job *job, struct error *err)
{
    autovalue struct value *body =
        g5k_job_build_body(g5k->request, job, g5k_get_state(g5k)->start_date);
    autobuffer struct buffer error_body = {0};
    struct http_request request = G5K_POST(body);
    request.error_body = &error_body;
    double timeout_s = g5k->api->client.timeout_s;
    request.timeout_s = timeout_s > 0 ? timeout_s : SUBMIT_TIMEOUT_S;
    double earlier_uncertain_until = job->uncertain_until;
    job->was_sent = true;
    job->request_time = clock_wall();
    /* The API keeps processing the request after the user's own timeout. */
    job->uncertain_until = clock_wall() + fmax(timeout_s, SUBMIT_TIMEOUT_S);
    if (g5k_save(g5k, err) < 0)
        return -1;
    autovalue struct value *reply = g5k_call(g5k->api, request, err, "/sites/%s/jobs", job->site);
    if (reply)
        return update_from_reply(job, reply, err);
    job->suggested_start = parse_suggested_start(buffer_get_text(&error_body));
    if (is_final_failure(err))
        job->uncertain_until = earlier_uncertain_until;
    return -1;
}

int g5k_job_submit(const struct g5k *g5k, struct g5k_job *job, struct error *err)
{
    for (int attempt = 1;; attempt++) {
        if (wait_for_job(g5k, job, err) < 0)
            return -1;
        if (job->id || send_request(g5k, job, err) == 0)
            return g5k_save(g5k, err);
        if (!http_may_recover(err) || g5k_is_rejection(err) || attempt == SUBMIT_ATTEMPTS)
            return -1;
        event_warning("%s", err->message);
        error_clear(err);
        if (loop_sleep(0.2 * attempt * attempt, err) < 0)
            return -1;
    }
}

/* Deleting */

/* A successful reply may be plain text. The caller checks that the job ends. */
[[nodiscard]] static int delete_by_id(const struct g5k *g5k, const struct g5k_job *job, int64_t id,
                                      struct error *err)
{
    autofree char *path = format_job_path(job, id);
    autovalue struct value *reply = g5k_call(g5k->api, G5K_DELETE, err, "%s", path);
    if (!reply && err->kind != ERROR_JOB_GONE && err->kind != ERROR_INVALID_REPLY)
        return -1;
    error_clear(err);
    return 0;
}

int g5k_job_delete_duplicates(const struct g5k *g5k, struct g5k_job *job, struct error *err)
{
    autovalue struct value *matches = list_jobs_by_name(g5k, job, err);
    LIST_EACH (item, matches) {
        int64_t id = map_get_int(item, "uid", 0);
        if (id == job->id || parse_job_phase(map_get_text(item, "state")) == JOB_ENDED)
            continue;
        event_note("g5k: deleting job %" PRId64 " at %s, which a delayed request made", id,
                   job->site);
        if (delete_by_id(g5k, job, id, err) < 0)
            return -1;
    }
    return matches ? 0 : -1;
}

[[nodiscard]] static int set_pending_submission_error(const struct g5k_job *job, struct error *err)
{
    double left = job->uncertain_until - clock_wall();
    if (left <= 0)
        return 0;
    autofree char *label = g5k_job_format_label(job);
    autofree char *time = format_seconds(ceil(left));
    error_set(err, "the request for %s had no answer, and may still make a job in the next %s",
              label, time);
    return error_status(err, STATUS_TESTBED);
}

/* The deployment also stops when the job ends, so a failure here is ignored. */
static void cancel_deployment(const struct g5k *g5k, const struct g5k_job *job)
{
    autoerror struct error ignored = {0};
    if (job->deployment_id)
        value_unref(g5k_call(g5k->api, (struct http_request){"DELETE", .attempts = 1}, &ignored,
                             "/sites/%s/deployments/%s", job->site, job->deployment_id));
}

[[nodiscard]] static int delete_job(size_t index, void *context, struct error *err)
{
    const struct g5k *g5k = context;
    struct g5k_job *job = &g5k_get_state(g5k)->jobs[index];
    if (!job->was_sent)
        return 0;
    if (wait_for_job(g5k, job, err) < 0 || g5k_job_refresh(g5k, job, err) < 0)
        return -1;
    if (g5k_job_get_phase(job) == JOB_ABSENT)
        return set_pending_submission_error(job, err);
    autofree char *label = g5k_job_format_label(job);
    if (g5k_job_get_phase(job) != JOB_ENDED) {
        cancel_deployment(g5k, job);
        if (delete_by_id(g5k, job, job->id, err) < 0)
            return -1;
        event_info("g5k: deleted %s", label);
    }
    autofree char *description = xasprintf("%s to end", label);
    struct polling polling = {
        .description = description, .limit_s = DELETE_LIMIT_S, .longest_s = 3};
    while (g5k_job_get_phase(job) != JOB_ENDED)
        if (polling_pause(&polling, err) < 0 || g5k_job_refresh(g5k, job, err) < 0)
            return -1;
    return g5k_job_delete_duplicates(g5k, job, err);
}

int g5k_jobs_delete(const struct g5k *g5k, struct error *err)
{
    return parallel(g5k_get_state(g5k)->job_count, delete_job, (void *)g5k, err);
}
