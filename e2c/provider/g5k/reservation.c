/* The reservation: all jobs of a lease, which start at the same time and succeed or fail
 * together. */
#include "g5k.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"
#include "e2c/loop/loop.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

enum {
    LEAD_S = 60, /* minimum time between a submission and its common start */
    SLOT_ATTEMPTS = 5,
    SLOT_STEP_S = 300,
    TIMEOUT_S = 24 * 3600, /* past the expected start */
    LONG_WAIT_S = 300,
    GRANT_LIMIT_S = 60,
};

static size_t count_jobs(const struct g5k *g5k, enum job_phase phase)
{
    size_t count = 0;
    G5K_JOB_EACH (job, g5k_get_state(g5k))
        count += g5k_job_get_phase(job) == phase;
    return count;
}

[[nodiscard]] static int refresh_jobs(const struct g5k *g5k, struct error *err)
{
    double ends_at = NO_DEADLINE;
    G5K_JOB_EACH (job, g5k_get_state(g5k)) {
        if (g5k_job_refresh(g5k, job, err) < 0)
            return -1;
        double starts_at = (double)job->start_time;
        if (g5k_job_get_phase(job) == JOB_RUNNING && starts_at > 0)
            ends_at = fmin(ends_at, starts_at + (double)job->walltime_s);
    }
    if (ends_at < NO_DEADLINE)
        g5k->lease->ends_at = ends_at;
    return 0;
}

static int64_t get_expected_start(const struct g5k *g5k)
{
    int64_t latest = 0;
    G5K_JOB_EACH (job, g5k_get_state(g5k))
        if (job->start_time > latest)
            latest = job->start_time;
    return latest;
}

static char *list_jobs(const struct g5k *g5k, bool with_states)
{
    struct buffer text = {0};
    G5K_JOB_EACH (job, g5k_get_state(g5k)) {
        autofree char *label = g5k_job_format_label(job);
        buffer_printf(&text, "%s%s", text.length ? ", " : "", label);
        if (with_states)
            buffer_printf(&text, " is %s", job->oar_state);
    }
    return buffer_steal(&text);
}

/* Requesting */

[[nodiscard]] static int plan_jobs(const struct g5k *g5k, struct error *err)
{
    autovalue struct value *unresponsive_sites = value_list();
    autovalue struct value *catalogue = g5k_catalogue_fetch(g5k->api, unresponsive_sites, err);
    if (!catalogue)
        return -1;
    struct g5k_state *state = g5k_get_state(g5k);
    if (g5k_plan_jobs(g5k->request, catalogue, state, err) < 0) {
        if (err->code != ENOENT || value_get_count(unresponsive_sites) == 0)
            return -1;
        autofree char *sites = text_join(unresponsive_sites, ", ");
        error_hint(err, "it may be at a site that does not answer: %s", sites);
        return error_status(err, STATUS_TESTBED);
    }
    int64_t round = state->round + 1;
    state->round = round;
    lease_state_update_text(&state->api_uri, g5k->api->uri);
    lease_state_update_text(&state->user, g5k->api->user);
    state->start_date = nullptr;
    state->environment = nullptr;
    g5k->lease->ends_at = 0;
    g5k_remove_host_keys(g5k->lease);
    for (size_t i = 0; i < g5k_get_state(g5k)->job_count; i++) {
        autofree char *suffix = xasprintf("%s-%" PRId64 "-%zu", g5k->lease->id, round, i + 1);
        autofree char *name = g5k_job_format_name(g5k->request, suffix);
        state->jobs[i].name = text_intern(name);
    }
    return 0;
}

static bool needs_common_start(const struct g5k *g5k)
{
    return g5k_get_state(g5k)->job_count > 1 && !request_get_text(g5k->request, "reservation");
}

[[nodiscard]] static int choose_start(const struct g5k *g5k, int64_t earliest, struct error *err)
{
    struct g5k_state *state = g5k_get_state(g5k);
    lease_state_update_text(&state->start_date, request_get_text(g5k->request, "reservation"));
    if (!needs_common_start(g5k))
        return 0;
    int64_t start = (int64_t)clock_wall() + LEAD_S;
    if (g5k_find_slot(g5k, earliest > start ? earliest : start, &start, err) < 0)
        return -1;
    autofree char *date = g5k_date_format(start);
    lease_state_update_text(&state->start_date, date);
    return 0;
}

[[nodiscard]] static int choose_environment(const struct g5k *g5k, struct error *err)
{
    if (!list_has_text(g5k_get_state(g5k)->jobs[0].types, "deploy"))
        return 0;
    autofree char *environment = g5k_choose_environment(g5k, err);
    lease_state_update_text(&g5k_get_state(g5k)->environment, environment);
    return environment ? 0 : -1;
}

[[nodiscard]] static int submit_jobs(const struct g5k *g5k, struct error *err)
{
    G5K_JOB_EACH (job, g5k_get_state(g5k)) {
        if (g5k_job_submit(g5k, job, err) == 0)
            continue;
        if (err->kind == ERROR_START_IN_PAST)
            error_hint(err, "'reservation' is in the past; it is read in Paris time");
        else if (err->kind == ERROR_START_UNAVAILABLE)
            error_hint(err, "the nodes are taken then: change 'reservation', or leave it out");
        else if (err->kind == ERROR_NO_RESOURCES)
            error_hint(err, "ask for fewer nodes, other ones, or a shorter walltime");
        return error_wrap(err, "no job at %s", job->site);
    }
    return 0;
}

/* Returns the earliest time to request after a rejected start, or -1 if `err` is another
 * failure. */
[[nodiscard]] static int64_t get_retry_start(const struct g5k *g5k, const struct error *err)
{
    int64_t time = -1;
    G5K_JOB_EACH (job, g5k_get_state(g5k)) {
        time = job->suggested_start ?: time;
        job->suggested_start = 0;
    }
    if (time >= 0)
        return time;
    const char *start = g5k_get_state(g5k)->start_date;
    if (err->kind == ERROR_START_UNAVAILABLE && start && g5k_date_parse(start, &time))
        return time + SLOT_STEP_S;
    return err->kind == ERROR_START_IN_PAST ? 0 : -1;
}

[[nodiscard]] static int request_jobs(const struct g5k *g5k, bool is_reattached, struct error *err)
{
    int64_t earliest = 0;
    for (int attempt = 1;; attempt++) {
        if (!is_reattached && (plan_jobs(g5k, err) < 0 || choose_environment(g5k, err) < 0 ||
                               choose_start(g5k, earliest, err) < 0))
            return -1;
        if (submit_jobs(g5k, err) == 0)
            return 0;
        earliest = get_retry_start(g5k, err);
        if (!needs_common_start(g5k) || earliest < 0 || attempt == SLOT_ATTEMPTS)
            return -1;
        event_info("g5k: a site refused %s as the common start; trying a later one",
                   g5k_get_state(g5k)->start_date);
        error_clear(err);
        if (g5k_jobs_delete(g5k, err) < 0)
            return -1;
        is_reattached = false;
    }
}

/* Returns 1 if the jobs of an earlier command can be reused. Deletes those that cannot. */
[[nodiscard]] static int reattach_jobs(const struct g5k *g5k, struct error *err)
{
    if (!g5k_may_have_jobs(g5k->lease))
        return 0;
    if (refresh_jobs(g5k, err) < 0)
        return -1;
    autofree char *jobs = list_jobs(g5k, false);
    if (count_jobs(g5k, JOB_ENDED) > 0) {
        event_info("g5k: the earlier reservation (%s) is over; asking for a new one", jobs);
        return g5k_jobs_delete(g5k, err);
    }
    return 1;
}

/* Waiting */

static char *describe_wait(const struct g5k *g5k)
{
    autofree char *jobs = list_jobs(g5k, true);
    int64_t start = get_expected_start(g5k);
    if (count_jobs(g5k, JOB_WAITING) == 0)
        return STEAL(jobs);
    if (start <= 0)
        return xasprintf("%s; no start is planned yet", jobs);
    autofree char *date = g5k_date_format(start);
    return xasprintf("%s; expected to start at %s, Paris time", jobs, date);
}

[[nodiscard]] static int check_no_job_ended(const struct g5k *g5k, struct error *err)
{
    G5K_JOB_EACH (job, g5k_get_state(g5k)) {
        if (g5k_job_get_phase(job) != JOB_ENDED)
            continue;
        autofree char *label = g5k_job_format_label(job);
        const char *reason = job->reason;
        error_set(err, "%s ended before it could be used: %s", label,
                  reason ? reason : job->oar_state);
        return error_status(err, STATUS_TESTBED);
    }
    return 0;
}

/* An API outage must not lose the user's position in the queue. */
[[nodiscard]] static int wait_for_start(const struct g5k *g5k, struct error *err)
{
    struct polling polling = {.description = "the jobs to start"};
    double began = clock_wall();
    autofree char *last_text = nullptr;
    bool was_reported = false;
    bool has_tried_gateway = false;
    for (;;) {
        if (refresh_jobs(g5k, err) == 0) {
            was_reported = false;
            autofree char *text = describe_wait(g5k);
            if (check_no_job_ended(g5k, err) < 0)
                return -1;
            if (!text_equal(text, last_text))
                event_info("g5k: %s", text);
            free(last_text);
            last_text = STEAL(text);
            if (count_jobs(g5k, JOB_RUNNING) == g5k_get_state(g5k)->job_count)
                return 0;
        } else if (!g5k_should_retry(&was_reported, err)) {
            return -1;
        }
        double start = (double)get_expected_start(g5k);
        if (!has_tried_gateway && start > clock_wall() + LONG_WAIT_S) {
            g5k_check_gateway_login(g5k);
            has_tried_gateway = true;
        }
        polling.limit_s = fmax(start - began, 0) + TIMEOUT_S;
        polling.longest_s = start > 0 ? fmin(fmax(start - clock_wall(), 5), 120) : 30;
        if (polling_pause(&polling, err) < 0)
            return -1;
    }
}

/* The API does not report which resource term yielded which node, so match by name. */
[[nodiscard]] static int assign_hosts(const struct g5k *g5k, struct error *err)
{
    autovalue struct value *assigned = value_list();
    G5K_PLACEMENT_EACH (placement, g5k_get_state(g5k))
        if (placement->host)
            list_add(assigned, value_string(placement->host));
    G5K_PLACEMENT_EACH (placement, g5k_get_state(g5k)) {
        const struct g5k_job *job = &g5k_get_state(g5k)->jobs[placement->job_index];
        autofree char *prefix = xasprintf("%s-", placement->cluster);
        const char *best = nullptr;
        LIST_EACH (node, job->nodes) {
            const char *name = value_get_text(node);
            if (g5k_is_valid_name(name) && text_starts_with(name, prefix) &&
                !list_has_text(assigned, name) && (!best || strverscmp(name, best) < 0))
                best = name;
        }
        if (best && !placement->host) {
            lease_state_update_text(&placement->host, best);
            list_add(assigned, value_string(best));
        }
        const char *host = placement->host;
        if (host && list_has_text(job->nodes, host))
            continue;
        autofree char *label = g5k_job_format_label(job);
        error_set(err, "%s started with too few nodes: it lacks %s%s", label,
                  host ? "" : "some of ", host ? host : placement->cluster);
        error_hint(err, "a reservation loses the nodes that break before it starts: deploy again");
        return error_status(err, STATUS_TESTBED);
    }
    return 0;
}

/* Deletes all jobs, since a partial reservation is useless. Preserves the first failure in
 * `err`. */
static int abort_reservation(const struct g5k *g5k, const struct error *err)
{
    autoerror struct error left_to_release = {0};
    if (err->status != STATUS_INTERRUPTED)
        (void)g5k_jobs_delete(g5k, &left_to_release);
    return -1;
}

int g5k_reserve(const struct g5k *g5k, struct error *err)
{
    int is_reattached = reattach_jobs(g5k, err);
    if (is_reattached < 0)
        return -1;
    if (request_jobs(g5k, is_reattached, err) < 0)
        return http_may_recover(err) && !g5k_is_rejection(err) ? -1 : abort_reservation(g5k, err);
    if (wait_for_start(g5k, err) < 0)
        return count_jobs(g5k, JOB_ENDED) > 0 ? abort_reservation(g5k, err) : -1;
    if (assign_hosts(g5k, err) < 0)
        return abort_reservation(g5k, err);
    G5K_JOB_EACH (job, g5k_get_state(g5k))
        if (g5k_job_delete_duplicates(g5k, job, err) < 0 && !g5k_should_retry(&(bool){true}, err))
            return -1;
    return g5k_save(g5k, err);
}

/* Later commands */

int g5k_query_status(const struct g5k *g5k, struct reservation_status *status, struct error *err)
{
    if (refresh_jobs(g5k, err) < 0)
        return -1;
    bool may_be_pending = false;
    G5K_JOB_EACH (job, g5k_get_state(g5k))
        may_be_pending = may_be_pending || job->uncertain_until > clock_wall();
    size_t count = g5k_get_state(g5k)->job_count;
    enum reservation_state state = RESERVATION_WAITING;
    if (count_jobs(g5k, JOB_ENDED) > 0 || (count_jobs(g5k, JOB_ABSENT) == count && !may_be_pending))
        state = RESERVATION_ENDED;
    else if (count_jobs(g5k, JOB_RUNNING) == count)
        state = RESERVATION_RUNNING;
    autofree char *jobs = list_jobs(g5k, false);
    *status = (struct reservation_status){state, text_intern(count ? jobs : "no job yet"),
                                          (double)get_expected_start(g5k)};
    return 0;
}

/* The API only registers the request; the scheduler then grants all, some or none of the time. */
[[nodiscard]] static int extend_job(const struct g5k *g5k, struct g5k_job *job, int64_t seconds,
                                    struct error *err)
{
    autofree char *path = g5k_job_get_path(job);
    autofree char *extension = g5k_duration_format(seconds);
    autovalue struct value *body = MAP({"walltime", value_printf("+%s", extension)});
    int64_t requested = job->walltime_s + seconds;
    autovalue struct value *reply = g5k_call(g5k->api, G5K_POST(body), err, "%s/walltime", path);
    /* Neither a reply that is not JSON nor a lost one is a failure: the request may be
     * registered. */
    if (!reply && !http_is_unanswered(err))
        return -1;
    error_clear(err);
    double timeout_s = g5k->api->client.timeout_s;
    struct polling polling = {.description =
                                  "the scheduler to grant the time; the request stays pending",
                              .limit_s = timeout_s > 0 ? timeout_s : GRANT_LIMIT_S,
                              .longest_s = 5};
    for (;;) {
        autovalue struct value *status = g5k_call(g5k->api, G5K_GET, err, "%s/walltime", path);
        if (!status || g5k_job_refresh(g5k, job, err) < 0)
            return -1;
        const char *pending = map_get_text(status, "pending");
        if (job->walltime_s >= requested)
            return 0;
        if (!pending || !strpbrk(pending, "123456789"))
            break;
        if (polling_pause(&polling, err) < 0)
            return -1;
    }
    error_set(err, "the scheduler did not grant all of the time");
    return error_status(err, STATUS_TESTBED);
}

int g5k_extend(const struct g5k *g5k, int64_t seconds, struct error *err)
{
    if (refresh_jobs(g5k, err) < 0)
        return -1;
    if (count_jobs(g5k, JOB_RUNNING) < g5k_get_state(g5k)->job_count) {
        error_set(err, "only jobs that are running can be extended");
        return error_status(err, STATUS_TESTBED);
    }
    double previous_end = g5k->lease->ends_at;
    int result = 0;
    G5K_JOB_EACH (job, g5k_get_state(g5k)) {
        autofree char *label = g5k_job_format_label(job);
        autoerror struct error failure = {0};
        if (extend_job(g5k, job, seconds, &failure) < 0) {
            error_wrap(&failure, "%s", label);
            result = error_copy(err, &failure);
        }
    }
    autoerror struct error other_error = {0};
    if (refresh_jobs(g5k, &other_error) < 0 || g5k_save(g5k, &other_error) < 0)
        return result < 0 ? -1 : error_copy(err, &other_error);
    if (result == 0 || err->status == STATUS_INTERRUPTED || g5k->lease->ends_at <= previous_end)
        return result;
    autofree char *granted = format_seconds(g5k->lease->ends_at - previous_end);
    event_warning("only %s more was granted: %s", granted, err->message);
    error_clear(err);
    return 0;
}
