/* Nodes of a Slurm allocation, reached through srun. */
#include "slurm.h"

#include "../hosts/hosts.h"
#include "../providers.h"
#include "../request.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"

#include <errno.h>
#include <inttypes.h>

/* The default placeholder, such as node1, could collide with a server that a service names. */
static char *get_node_name(const struct lease_request *request, size_t index)
{
    const char *server = request_get_server(request, index);
    return server ? xstrdup(server) : xasprintf("slurm-node%zu", request->indexes[index]);
}

static struct value *describe_requests(const struct lease_request *request)
{
    const char *borrowed = slurm_get_borrowed_job(request);
    if (borrowed)
        return LIST(MAP({"method", value_string("srun")},
                        {"target", value_printf("--jobid=%s", borrowed)},
                        {"note", value_string("this job is used, and nothing is submitted")}));
    autofree char *name = slurm_format_job_name(request, "ID");
    autovalue struct value *argv = slurm_build_sbatch_command(request, name);
    list_remove(argv, 0);
    autofree char *options = text_join(argv, " ");
    return LIST(MAP({"method", value_string("sbatch")}, {"target", value_string(options)},
                    {"note", value_string("ID is random; the job's script is one srun, which "
                                          "hosts the agents")}));
}

[[nodiscard]] static char *check_access(struct error *err)
{
    double outer = loop_set_deadline(clock_now() + 30);
    autofree char *listing = nullptr;
    autofree char *sinfo = path_find_program("sinfo");
    /* Without a configuration, Slurm's programs would search the DNS for a cluster. */
    if (sinfo && (getenv("SLURM_CONF") || getenv("SLURM_CONF_SERVER") ||
                  !text_starts_with(sinfo, "/usr/bin/") || path_exists("/etc/slurm/slurm.conf") ||
                  path_exists("/etc/slurm-llnl/slurm.conf") || path_exists("/run/slurm/conf"))) {
        listing = slurm_run(
            LIST(value_string("sinfo"), value_string("--noheader"), value_string("--format=%R")),
            err);
    } else {
        error_set(err, "this machine is not part of a Slurm cluster");
        error_hint(err, "run e2c on the cluster's login node");
        err->code = ENOENT;
    }
    loop_set_deadline(outer);
    if (!listing)
        return nullptr;
    autovalue struct value *partitions = text_split(listing, '\n');
    autofree char *names = text_join(partitions, ", ");
    return xasprintf("Slurm answers, with the partitions %s", names);
}

static void report_prerequisites(doctor_report *report, void *context)
{
    autoerror struct error err = {0};
    autofree char *line = check_access(&err);
    report(line != nullptr, line ? line : err.message, err.hint, context);
}

static int set_allocation_error(const struct value *job, const char *requirement, struct error *err)
{
    error_set(err, "Slurm job %s has %s, and the scenario needs %s", map_get_text(job, "id"),
              map_get_text(job, "nodes"), requirement);
    error_hint(err, "run e2c in an allocation that fits, or outside any so that it asks for one");
    return error_status(err, STATUS_TESTBED);
}

/* Named servers go to their services; the other nodes are assigned in Slurm's order. */
[[nodiscard]] static struct value *choose_nodes(const struct lease_request *request,
                                                const struct value *job, struct error *err)
{
    autofree char *listing =
        slurm_run(LIST(value_string("scontrol"), value_string("show"), value_string("hostnames"),
                       value_ref(map_get(job, "nodes"))),
                  err);
    if (!listing)
        return nullptr;
    autovalue struct value *allocated = text_split(listing, '\n');
    autovalue struct value *servers = request_list_servers(request);
    autovalue struct value *selected = value_list();
    size_t next = 0;
    for (size_t i = 0; i < request->count; i++) {
        const char *name = request_get_server(request, i);
        while (!name && next < value_get_count(allocated)) {
            const char *candidate = value_get_text(list_get(allocated, next++));
            name = list_has_text(servers, candidate) ? nullptr : candidate;
        }
        if (!name || !list_has_text(allocated, name)) {
            autofree char *count = xasprintf("%zu nodes", request->count);
            set_allocation_error(job, name ? name : count, err);
            return nullptr;
        }
        list_add(selected, value_string(name));
    }
    return STEAL(selected);
}

[[nodiscard]] static int acquire_lease(struct lease *lease, const struct lease_request *request,
                                       struct error *err)
{
    autofree char *directory = slurm_get_directory_prefix(request, lease->id);
    if (!slurm_get_state(lease)->directory_prefix)
        lease_state_update_text(&slurm_get_state(lease)->directory_prefix, directory);
    autovalue struct value *job = slurm_job_ensure_running(lease, request, err);
    struct value *names = job ? choose_nodes(request, job, err) : nullptr;
    if (!names)
        return -1;
    lease_state_set_value(&slurm_get_state(lease)->node_names, names);
    LIST_EACH (name, names)
        *APPEND(lease->nodes, lease->node_count) = node_create(value_get_text(name));
    if (lease->save(lease->save_context, err) < 0)
        return -1;
    if (slurm_agents_start(lease, request->reinstall, err) == 0)
        return hosts_assign_addresses(lease, request, err);
    lease->awaits_set_up = !slurm_get_state(lease)->is_borrowed;
    return -1;
}

[[nodiscard]] static int query_status(struct lease *lease, struct reservation_status *status,
                                      struct error *err)
{
    autovalue struct value *job = slurm_job_find(lease, err);
    if (!job)
        return -1;
    autofree char *description = slurm_job_describe(job);
    *status = (struct reservation_status){slurm_job_has_phase(job, "over") ? RESERVATION_ENDED
                                                                           : RESERVATION_RUNNING,
                                          text_intern(description)};
    if (slurm_job_has_phase(job, "waiting")) {
        status->state = RESERVATION_WAITING;
        status->start_time = map_get_float(job, "starts_at", 0);
    }
    return 0;
}

[[nodiscard]] static int extend_lease(struct lease *lease, uint64_t seconds, struct error *err)
{
    autovalue struct value *job = slurm_job_find(lease, err);
    if (!job)
        return -1;
    if (slurm_job_has_phase(job, "over")) {
        error_set(err, "the Slurm job is over");
        return error_status(err, STATUS_TESTBED);
    }
    autofree char *reply = slurm_run(LIST(value_string("scontrol"), value_string("update"),
                                          value_printf("JobId=%s", map_get_text(job, "id")),
                                          value_printf("TimeLimit=+%" PRIu64, (seconds + 59) / 60)),
                                     err);
    if (!reply)
        return error_hint(err, "as a rule, only Slurm's operators may raise a time limit");
    autovalue struct value *extended = slurm_job_find(lease, err);
    return extended ? 0 : -1;
}

[[nodiscard]] static int release_lease(struct lease *lease, struct error *err)
{
    cluster_shut_down_all(lease_get_node_set(lease));
    if (!slurm_get_state(lease)->is_borrowed)
        return slurm_job_cancel(lease, err);
    autovalue struct value *job = slurm_job_find(lease, err);
    if (!job)
        return -1;
    return slurm_job_has_phase(job, "over") ? 0 : slurm_agents_remove(lease, err);
}

static const char *const personal_options[] = {"--begin",    "--reservation", "--account",
                                               "--deadline", "--mail-user",   nullptr};

static const struct state_field slurm_state_fields[] = {
    {STATE_FIELD(slurm_state, directory_prefix, "folder")},
    {STATE_FIELD(slurm_state, is_borrowed, "borrowed"), .is_always_stored = true},
    {STATE_FIELD(slurm_state, job_name, "name")},
    {STATE_FIELD(slurm_state, job_id, "job")},
    {STATE_FIELD(slurm_state, node_names, "nodes")},
    {nullptr},
};

static const struct state_schema slurm_state_schema = {sizeof(struct slurm_state),
                                                       slurm_state_fields};

static const struct restricted_setting restricted_settings[] = {
    {"options", "give sbatch options of its choice", .can_be_disabled = true,
     .personal_options = personal_options},
    {"tmp_dir", "choose where the agent's files go", .can_be_disabled = true},
    {"account"},
    {"job_id"},
    {nullptr},
};

const struct provider slurm_provider = {
    .name = "slurm",
    .is_reserved = true,
    .state_schema = &slurm_state_schema,
    .restricted_settings = restricted_settings,
    .inherent_access = "run as you on Slurm's nodes, with your home and environment",
    .check = slurm_check,
    .node_name = get_node_name,
    .describe = describe_requests,
    .check_access = check_access,
    .acquire = acquire_lease,
    .query_status = query_status,
    .extend = extend_lease,
    .release = release_lease,
    .doctor = report_prerequisites,
};
