/* The `cloudlab` provider: acquires an experiment's nodes through the Portal API, and connects by
 * SSH. */
#include "cloudlab.h"

#include "../hosts/hosts.h"
#include "../http.h"
#include "../providers.h"
#include "../request.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"

#include <errno.h>
#include <math.h>

enum { HOUR = 3600, BOOT_WAIT_S = 300, MANIFEST_LIMIT = 64 << 20 };

/* Until the manifest is available, node names are assumed to be those of small-lan. */
static char *get_node_name(const struct lease_request *request, size_t index)
{
    if (request_get_server(request, index))
        return xstrdup(request_get_server(request, index));
    size_t unnamed_count = 0;
    for (size_t i = 0; i < index; i++)
        unnamed_count += !request_get_server(request, i);
    autovalue struct value *servers = request_list_servers(request);
    for (size_t number = 0;; number++) {
        autofree char *id = xasprintf("node%zu", number);
        if (!list_has_text(servers, id) && unnamed_count-- == 0)
            return cloudlab_get_default_node_name(request, id);
    }
}

static struct value *describe_requests(const struct lease_request *request)
{
    if (request_get_text(request, "manifest"))
        return value_list();
    autofree char *attached = cloudlab_get_attached_name(request);
    return LIST(MAP({"method", value_string(attached ? "GET" : "POST")},
                    {"target", value_printf("%s/experiments/%s", portal_get_url(), attached ?: "")},
                    {"body", attached ? nullptr : cloudlab_build_request_body(request, "e2c-ID")},
                    {"note", value_string(attached ? "nothing is reserved" : "ID is random")}));
}

[[nodiscard]] static char *check_access(struct error *err)
{
    autovalue struct value *token =
        portal_call(&(struct cloudlab_state){0}, "GET", "/tokens/this", nullptr, err);
    if (token)
        return xasprintf("logged in as %.60s; the token expires at %.40s",
                         map_get_text(token, "user") ?: "?",
                         map_get_text(token, "expires_at") ?: "?");
    err->code = err->code == ENOKEY ? ENOENT : 0;
    return nullptr;
}

static void report_prerequisites(doctor_report *report, void *context)
{
    autoerror struct error err = {0};
    autofree char *token = portal_read_token(nullptr, &err);
    report(token != nullptr,
           token ? "there is a CloudLab token; `e2c check-testbeds` tries it" : err.message,
           err.hint, context);
}

[[nodiscard]] static int read_saved_manifest(struct lease *lease,
                                             const struct lease_request *request, struct error *err)
{
    autofree char *path = request_get_path(request, "manifest");
    autobuffer struct buffer xml = {0};
    autovalue struct value *machines = value_map();
    if (file_read(path, MANIFEST_LIMIT, &xml, err) < 0)
        return -1;
    if (manifest_read(buffer_get_text(&xml), xml.length, machines, err) < 0)
        return error_wrap(err, "%s", path);
    return cloudlab_add_nodes(lease, request, machines, getenv("USER"), err);
}

[[nodiscard]] static int fetch_manifests(struct lease *lease, const struct lease_request *request,
                                         struct error *err)
{
    autofree char *token_file = request_get_path(request, "token_file");
    autofree char *attached = cloudlab_get_attached_name(request);
    if (!cloudlab_get_state(lease)->portal_address)
        lease_state_update_text(&cloudlab_get_state(lease)->portal_address, portal_get_url());
    lease_state_update_text(&cloudlab_get_state(lease)->token_path, token_file);
    lease_state_update_text(&cloudlab_get_state(lease)->experiment_name, attached);
    if (attached)
        cloudlab_get_state(lease)->experiment_id = nullptr;
    autovalue struct value *token = portal_call(lease->state, "GET", "/tokens/this", nullptr, err);
    autofree char *previous_id = xstrdup(cloudlab_get_state(lease)->experiment_id);
    autovalue struct value *record =
        token ? cloudlab_ensure_experiment(lease, request, err) : nullptr;
    autofree char *path = portal_get_experiment_path(lease->state, "/manifests");
    autovalue struct value *manifests =
        record ? portal_call(lease->state, "GET", path, nullptr, err) : nullptr;
    if (!manifests)
        return -1;
    autovalue struct value *machines = value_map();
    MAP_EACH (pair, manifests) {
        if (value_is(pair->value, VALUE_STRING) &&
            manifest_read(pair->value->string.text, pair->value->string.length, machines, err) < 0)
            return -1;
    }
    const char *user = map_get_text(token, "user") ?: map_get_text(record, "creator");
    bool is_same = text_equal(previous_id, map_get_text(record, "id"));
    /* New or rewritten disks have new host keys. */
    autofree char *known_hosts = path_join(lease->directory, "known_hosts");
    if (cloudlab_add_nodes(lease, request, machines, user, err) < 0 ||
        ((!is_same || request->reinstall) && tree_remove(known_hosts, err) < 0))
        return -1;
    return is_same && request->reinstall ? cloudlab_reload(lease, err) : 0;
}

static bool is_from_saved_manifest(const struct lease *lease)
{
    return cloudlab_get_state(lease)->is_borrowed && !cloudlab_get_state(lease)->experiment_name;
}

[[nodiscard]] static int release_lease(struct lease *lease, struct error *err)
{
    if (!cloudlab_get_state(lease)->is_borrowed) {
        cluster_shut_down_all(lease_get_node_set(lease));
        return cloudlab_terminate(lease, err);
    }
    autoerror struct error ignored = {0};
    autovalue struct value *record =
        is_from_saved_manifest(lease) ? nullptr : cloudlab_fetch_record(lease, &ignored);
    return cloudlab_has_ended(record) ? 0 : hosts_provider.release(lease, err);
}

[[nodiscard]] static int acquire_lease(struct lease *lease, const struct lease_request *request,
                                       struct error *err)
{
    bool is_saved = request_get_text(request, "manifest") != nullptr;
    bool is_borrowed = is_saved || request_get_text(request, "experiment");
    cloudlab_get_state(lease)->is_borrowed = is_borrowed;
    if (is_borrowed && request->reinstall) {
        event_note("e2c did not start this CloudLab experiment, so it restarts its agents and "
                   "leaves the disks alone");
        if (release_lease(lease, err) < 0)
            return -1;
    }
    if ((is_saved ? read_saved_manifest(lease, request, err)
                  : fetch_manifests(lease, request, err)) < 0)
        return -1;
    bool use_become = request_get_flag(request, "become", true);
    struct root_requirement need = {"e2c on CloudLab", .is_mandatory = use_become};
    struct agent_start_options start = {.uses_sudo = true,
                                        .runs_tasks_as_root = use_become,
                                        .login_timeout_s = is_borrowed ? 0 : BOOT_WAIT_S};
    if (hosts_start_agents(lease, &start, need, err) == 0)
        return cloudlab_find_devices(lease, err);
    lease->awaits_set_up = !is_borrowed;
    return -1;
}

[[nodiscard]] static int query_status(struct lease *lease, struct reservation_status *status,
                                      struct error *err)
{
    *status = (struct reservation_status){RESERVATION_RUNNING,
                                          "the CloudLab experiment of a saved manifest"};
    if (is_from_saved_manifest(lease))
        return 0;
    autovalue struct value *record = cloudlab_fetch_record(lease, err);
    if (!record)
        return -1;
    static const char *const usable[] = {"ready", "imaging", "linktest", nullptr};
    autofree char *description = cloudlab_describe(lease, record);
    status->description = text_intern(description);
    if (cloudlab_has_ended(record)) {
        status->state = RESERVATION_ENDED;
    } else if (!text_is_one_of(map_get_text(record, "status"), usable)) {
        status->state = RESERVATION_WAITING;
        status->start_time = cloudlab_get_expected_start(record);
    }
    return 0;
}

[[nodiscard]] static int check_granted(double granted, uint64_t requested, struct error *err)
{
    if (granted + 1 >= (double)requested)
        return 0;
    autofree char *time = format_seconds(fmax(granted, 0));
    if (granted > 0)
        error_set(err, "CloudLab granted only %s more", time);
    else
        error_set(err, "CloudLab has granted no more time");
    return error_hint(err,
                      "its staff may still approve the request; `e2c status` shows the time left");
}

/* The portal may grant only part of the time, or defer to its staff, so the end time is read
 * again. */
[[nodiscard]] static int extend_lease(struct lease *lease, uint64_t seconds, struct error *err)
{
    if (!cloudlab_get_state(lease)->experiment_name) {
        error_set(err, "e2c does not know the experiment's name");
        return error_hint(err, "extend it in the web portal");
    }
    autovalue struct value *previous_record = cloudlab_fetch_record(lease, err);
    if (!previous_record)
        return -1;
    if (cloudlab_has_ended(previous_record))
        return error_set(err, "the CloudLab experiment is over");
    double previous_end = lease->ends_at;
    autofree char *path = portal_get_experiment_path(lease->state, "");
    autovalue struct value *reply =
        portal_call(lease->state, "PUT", path,
                    MAP({"extend_by", value_int((int64_t)((seconds + HOUR - 1) / HOUR))},
                        {"reason", value_string("The experiment needs more time to finish.")}),
                    err);
    /* A request whose reply was lost may have been granted, and a retry would extend twice. */
    if (!reply && !http_is_unanswered(err))
        return -1;
    error_clear(err);
    autovalue struct value *record = cloudlab_fetch_record(lease, err);
    return record ? check_granted(lease->ends_at - previous_end, seconds, err) : -1;
}

static const struct state_field cloudlab_state_fields[] = {
    {STATE_FIELD(cloudlab_state, portal_address, "portal")},
    {STATE_FIELD(cloudlab_state, token_path, "token_file")},
    {STATE_FIELD(cloudlab_state, experiment_name, "name")},
    {STATE_FIELD(cloudlab_state, experiment_id, "id")},
    {STATE_FIELD(cloudlab_state, request_time, "asked_at")},
    {STATE_FIELD(cloudlab_state, is_borrowed, "borrowed"), .is_always_stored = true},
    {STATE_FIELD(cloudlab_state, machine_ids, "machines")},
    {STATE_FIELD(cloudlab_state, hosts.agents, "agents")},
    {nullptr},
};

static const struct state_schema cloudlab_state_schema = {sizeof(struct cloudlab_state),
                                                          cloudlab_state_fields};

static const struct restricted_setting restricted_settings[] = {
    {"project"},    {"group"}, {"experiment"}, {"manifest"},
    {"token_file"}, {"user"},  {"ssh_config"}, {nullptr},
};

const struct provider cloudlab_provider = {
    .name = "cloudlab",
    .is_reserved = true,
    .state_schema = &cloudlab_state_schema,
    .restricted_settings = restricted_settings,
    .check = cloudlab_check,
    .node_name = get_node_name,
    .describe = describe_requests,
    .check_access = check_access,
    .acquire = acquire_lease,
    .query_status = query_status,
    .extend = extend_lease,
    .release = release_lease,
    .doctor = report_prerequisites,
};
