/* Experiment life cycle: lookup by name, idempotent creation, waiting and termination. */
#include "cloudlab.h"

#include "../http.h"
#include "../request.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"
#include "e2c/loop/loop.h"

#include <errno.h>
#include <string.h>
#include <time.h>

enum { CREATE_ATTEMPTS = 4, IN_FLIGHT_S = 60, BUSY_LIMIT_S = 900, RELOAD_LIMIT_S = 2400 };

/* Parses RFC 3339 `text`, as UTC if it has no offset. Returns 0 if it is invalid. */
static double parse_time(const char *text)
{
    struct tm parts = {0};
    struct tm zone = {0};
    const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &parts) : nullptr;
    if (!rest)
        return 0;
    strptime(rest + strspn(rest, ".0123456789"), "%z", &zone);
    return (double)(timegm(&parts) - zone.tm_gmtoff);
}

static bool has_status(const struct value *record, const char *status)
{
    return text_equal(map_get_text(record, "status"), status);
}

bool cloudlab_has_ended(const struct value *record)
{
    static const char *const final_states[] = {"failed", "canceled", "terminating", "terminated",
                                               nullptr};
    return text_is_one_of(map_get_text(record, "status"), final_states);
}

/* A proxy may also return 404, so a known experiment counts as deleted only if the Portal is
 * confirmed to respond and returns 404 again. */
[[nodiscard]] static struct value *get_record(const struct lease *lease, struct error *err)
{
    autofree char *path = portal_get_experiment_path(lease->state, "");
    struct value *record = portal_call(lease->state, "GET", path, nullptr, err);
    if (record || err->code != ENOENT || !cloudlab_get_state(lease)->experiment_id)
        return record;
    autovalue struct value *token = portal_call(lease->state, "GET", "/tokens/this", nullptr, err);
    if (!token) {
        err->code = err->code == ENOENT ? EAGAIN : err->code;
        return nullptr;
    }
    error_clear(err);
    return portal_call(lease->state, "GET", path, nullptr, err);
}

struct value *cloudlab_fetch_record(struct lease *lease, struct error *err)
{
    bool is_named = cloudlab_get_state(lease)->experiment_name != nullptr;
    struct value *record = is_named ? get_record(lease, err) : nullptr;
    if (!record && (!is_named || err->code == ENOENT)) {
        error_clear(err);
        return MAP({"status", value_string("terminated")});
    }
    if (map_get_text(record, "id")) {
        lease_state_update_text(&cloudlab_get_state(lease)->experiment_id,
                                map_get_text(record, "id"));
        cloudlab_get_state(lease)->request_time = 0;
    }
    double ends_at = parse_time(map_get_text(record, "expires_at"));
    if (ends_at > 0)
        lease->ends_at = ends_at;
    return record;
}

char *cloudlab_describe(const struct lease *lease, const struct value *record)
{
    const char *url = map_get_text(record, "url");
    return xasprintf("CloudLab experiment %s is %.40s%s%.200s",
                     cloudlab_get_state(lease)->experiment_name ?: "",
                     map_get_text(record, "status") ?: "starting", url ? ": " : "", url ?: "");
}

double cloudlab_get_expected_start(const struct value *record)
{
    return parse_time(map_get_text(record, "start_at"));
}

static void show_progress(const char *text, double starts_at)
{
    autofree char *delay = format_seconds(fmax(ceil(starts_at - clock_wall()), 0));
    event_info("%s", text);
    if (starts_at > clock_wall())
        event_info("it is expected to start in %s", delay);
}

/* The portal may still be processing a request that had no reply. */
[[nodiscard]] static struct value *fetch_record_after_pending_request(struct lease *lease,
                                                                      struct error *err)
{
    struct polling polling = {
        .description = "an unanswered request", .limit_s = 2 * IN_FLIGHT_S, .longest_s = 5};
    for (;;) {
        autovalue struct value *record = cloudlab_fetch_record(lease, err);
        if (!record || clock_wall() > cloudlab_get_state(lease)->request_time + IN_FLIGHT_S)
            return STEAL(record);
        if (polling_pause(&polling, err) < 0)
            return nullptr;
    }
}

static bool was_rejected(const struct error *err)
{
    return err->status != STATUS_INTERRUPTED && err->code != ECONNRESET && err->code != EAGAIN;
}

/* Names are unique in a project, so resending the request cannot create a second experiment. */
[[nodiscard]] static int create_experiment(struct lease *lease, const struct lease_request *request,
                                           struct error *err)
{
    autofree char *random = text_random_hex(12);
    autofree char *name = xasprintf("e2c-%s", random);
    cloudlab_get_state(lease)->experiment_id = nullptr;
    lease_state_set_value(&cloudlab_get_state(lease)->hosts.agents, nullptr);
    autofree char *full_name = xasprintf("%s,%s", request_get_text(request, "project"), name);
    cloudlab_get_state(lease)->experiment_name = text_intern(full_name);
    bool is_in_flight = false;
    for (int attempt = 1;; attempt++) {
        cloudlab_get_state(lease)->request_time = clock_wall();
        if (lease->save(lease->save_context, err) < 0)
            return -1;
        autovalue struct value *reply = portal_call(
            lease->state, "POST", "/experiments/", cloudlab_build_request_body(request, name), err);
        if (!reply && err->status == STATUS_INTERRUPTED) {
            if (err->code == ENOTCONN && !is_in_flight)
                cloudlab_get_state(lease)->request_time = 0;
            return -1;
        }
        is_in_flight |= !reply && http_is_unanswered(err);
        if (reply || !is_in_flight)
            cloudlab_get_state(lease)->request_time = 0;
        if (reply) {
            lease_state_update_text(&cloudlab_get_state(lease)->experiment_id,
                                    map_get_text(reply, "id"));
            return 0;
        }
        if (attempt == 1 && was_rejected(err)) {
            cloudlab_get_state(lease)->experiment_name = nullptr;
            return -1;
        }
        autoerror struct error ignored = {0};
        if (loop_sleep(0.1 * (1 << (2 * (attempt - 1))), &ignored) < 0)
            return error_copy(err, &ignored);
        autovalue struct value *record = cloudlab_fetch_record(lease, &ignored);
        if (!map_get_text(record, "id") &&
            (!record || attempt == CREATE_ATTEMPTS || was_rejected(err)))
            return -1;
        event_note("%s", err->message);
        error_clear(err);
        if (map_get_text(record, "id"))
            return 0;
    }
}

[[nodiscard]] static struct value *wait_until_ready(struct lease *lease, double limit_s,
                                                    struct error *err)
{
    struct polling polling = {
        .description = "the CloudLab experiment to start", .limit_s = limit_s, .longest_s = 15};
    autofree char *last_text = nullptr;
    double last_start = 0;
    do {
        autovalue struct value *record = cloudlab_fetch_record(lease, err);
        if (!record && !http_may_recover(err))
            return nullptr;
        if (has_status(record, "ready"))
            return STEAL(record);
        autofree char *text = record ? cloudlab_describe(lease, record) : xstrdup(err->message);
        error_clear(err);
        if (cloudlab_has_ended(record)) {
            error_set(err, "%s", text);
            error_hint(err, "%s",
                       has_status(record, "failed")
                           ? "the portal gives no reason; the usual one is a lack of free nodes"
                           : "check its name and its state in the web portal");
            return nullptr;
        }
        double starts_at = cloudlab_get_expected_start(record);
        if (!text_equal(text, last_text) || fabs(starts_at - last_start) >= 1)
            show_progress(text, starts_at);
        last_start = starts_at;
        free(last_text);
        last_text = STEAL(text);
    } while (polling_pause(&polling, err) == 0);
    return nullptr;
}

struct value *cloudlab_ensure_experiment(struct lease *lease, const struct lease_request *request,
                                         struct error *err)
{
    if (!cloudlab_get_state(lease)->is_borrowed) {
        autovalue struct value *existing = fetch_record_after_pending_request(lease, err);
        if (!existing || (has_status(existing, "failed") && cloudlab_terminate(lease, err) < 0) ||
            (cloudlab_has_ended(existing) && create_experiment(lease, request, err) < 0))
            return nullptr;
    }
    if (lease->save(lease->save_context, err) < 0)
        return nullptr;
    return wait_until_ready(lease, request_get_max_wait(request), err);
}

struct reload_context {
    const struct cloudlab_state *state;
    const struct value *names;
};

/* A node may still be reported as up just after the request, so wait for it to go down first. */
[[nodiscard]] static int wait_for_reload(size_t index, void *context, struct error *err)
{
    const struct reload_context *reload = context;
    autofree char *name = http_escape(value_get_text(list_get(reload->names, index)));
    autofree char *rest = xasprintf("/node/%s", name);
    autofree char *path = portal_get_experiment_path(reload->state, rest);
    struct polling polling = {
        .description = "a node to be reloaded", .limit_s = RELOAD_LIMIT_S, .longest_s = 15};
    bool was_down = false;
    do {
        autovalue struct value *node = portal_call(reload->state, "GET", path, nullptr, err);
        if (!node && !http_may_recover(err))
            return -1;
        error_clear(err);
        bool is_up = has_status(node, "ready") &&
                     text_equal(map_get_text(node, "rawstate") ?: "ISUP", "ISUP");
        if (is_up && was_down)
            return 0;
        was_down |= node && !is_up;
    } while (polling_pause(&polling, err) == 0);
    return -1;
}

int cloudlab_reload(struct lease *lease, struct error *err)
{
    autofree char *path = portal_get_experiment_path(lease->state, "/nodes/reload");
    autovalue struct value *reply = portal_call(lease->state, "POST", path, nullptr, err);
    if (!reply)
        return -1;
    event_info("CloudLab is reloading the nodes' disks");
    struct reload_context reload = {lease->state, cloudlab_get_state(lease)->machine_ids};
    return parallel(value_get_count(reload.names), wait_for_reload, &reload, err);
}

int cloudlab_terminate(struct lease *lease, struct error *err)
{
    struct polling polling = {.description = "CloudLab to accept the termination",
                              .limit_s = BUSY_LIMIT_S,
                              .longest_s = 15};
    for (int round = 0;; round++) {
        autovalue struct value *record = fetch_record_after_pending_request(lease, err);
        if (!record)
            return -1;
        if (has_status(record, "terminated") || has_status(record, "terminating"))
            return 0;
        autofree char *path = portal_get_experiment_path(lease->state, "");
        autovalue struct value *reply = portal_call(lease->state, "DELETE", path, nullptr, err);
        bool is_done = reply || err->code == ENOENT;
        bool is_stable = has_status(record, "ready") || cloudlab_has_ended(record);
        if (!is_done && err->kind != ERROR_TESTBED_BUSY && (is_stable || err->code == EACCES))
            return -1;
        error_clear(err);
        if (is_done)
            return 0;
        if (round == 0)
            event_info("CloudLab is busy with the experiment; retrying until it can be terminated");
        if (polling_pause(&polling, err) < 0)
            return -1;
    }
}
