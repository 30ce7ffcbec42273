#include "../request.h"
#include "hosts.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/scenario/fields.h"
#include "e2c/transport/ssh.h"

#include <string.h>
#include <unistd.h>

/* A name that looks like a number is still a name. */
static const char *get_source_text(const struct value *value)
{
    return value && value->spelling ? value->spelling : value_get_text(value);
}

static size_t count_machines(const struct lease_request *request)
{
    const struct value *machines = request_get_setting(request, "machines");
    return value_is(machines, VALUE_LIST) ? value_get_count(machines)
                                          : get_source_text(machines) != nullptr;
}

static const struct value *get_machine(const struct lease_request *request, size_t index)
{
    const struct value *machines = request_get_setting(request, "machines");
    return value_is(machines, VALUE_LIST) ? list_get(machines, index) : index ? nullptr : machines;
}

struct endpoint *hosts_create_endpoint(const struct lease_request *request, size_t index,
                                       const char *agent_name)
{
    autofree char *config = request_get_path(request, "ssh_config");
    return endpoint_copy(
        &(struct endpoint){.kind = ENDPOINT_SSH,
                           .ssh = {.host = get_source_text(get_machine(request, index)),
                                   .agent_name = agent_name,
                                   .user = request_get_text(request, "user"),
                                   .config_path = config,
                                   .gateway = request_get_text(request, "gateway")}});
}

[[nodiscard]] static int parse_machine(const struct value *machine, struct ssh_address *address,
                                       struct error *err)
{
    if (get_source_text(machine))
        return ssh_address_parse(get_source_text(machine), address, err);
    error_set(err, "a machine is written as [user@]host[:port], and this is %s",
              value_get_type_name(machine));
    return error_hint(err, "an address in square brackets needs quotes around it");
}

char *hosts_get_node_name(const struct lease_request *request, size_t index)
{
    autoaddress struct ssh_address address = {0};
    autoerror struct error ignored = {0};
    if (parse_machine(get_machine(request, index), &address, &ignored) < 0)
        return nullptr;
    /* Machines behind one address differ by their ports. */
    for (size_t i = 0; address.port && i < request->count; i++) {
        const char *text = get_source_text(get_machine(request, i));
        autoaddress struct ssh_address other = {0};
        if (i != index && text && strstr(text, address.host) &&
            ssh_address_parse(text, &other, &ignored) == 0 && text_equal(other.host, address.host))
            return xasprintf("%s-%d", address.host, address.port);
    }
    return STEAL(address.host);
}

/* Root */

/* Included files are read too late to check, so they count as using `become`. */
static bool may_become(const struct value *part)
{
    LIST_EACH (item, part)
        if (may_become(item))
            return true;
    MAP_EACH (pair, part) {
        const char *key = value_get_text(pair->key);
        if (!key)
            continue;
        if (text_equal(key, "become") || text_equal(key, "ansible_become")) {
            if (value_as_bool(pair->value, true))
                return true;
        } else if (text_ends_with(key, "include_tasks") || text_ends_with(key, "import_tasks") ||
                   may_become(pair->value)) {
            return true;
        }
    }
    return false;
}

struct root_requirement hosts_get_root_requirement(const struct lease_request *request)
{
    const struct scenario *scenario = request->scenario;
    if (!request_get_flag(request, "sudo", true))
        return (struct root_requirement){0};
    if (request_get_flag(request, "become", false))
        return (struct root_requirement){"`become: true`", .is_mandatory = true,
                                         .for_all_tasks = true};
    if (request_get_flag(request, "sudo", false))
        return (struct root_requirement){"`sudo: true`", .is_mandatory = true};
    /* The machines that need shaping are known only after plugins have assigned the roles. */
    if (scenario->rule_count || scenario->event_count || scenario->network_defaults.set_fields)
        return (struct root_requirement){"shaping links"};
    return (struct root_requirement){may_become(scenario->workflow) ? "`become` in a task"
                                                                    : nullptr};
}

/* Checks */

static void check_machines(const struct lease_request *request, struct diagnostics *diagnostics)
{
    const struct value *machines = request_get_setting(request, "machines");
    size_t count = count_machines(request);
    if (count == 0) {
        diagnose(diagnostics, SEVERITY_ERROR,
                 machines ? machines->location : request->testbed->location,
                 "the hosts provider needs a list of machines");
        diagnose_hint(diagnostics,
                      "under `environment`, write: hosts: {machines: [n1, me@n2:2222]}");
        return;
    }
    if (count < request->count) {
        diagnose(diagnostics, SEVERITY_ERROR, machines->location,
                 "the services need %zu machines, and `machines` lists %zu", request->count, count);
        diagnose_hint(diagnostics, "list more, lower a `quantity`, or rehearse with --on local");
    }
    autovalue struct value *seen = value_map();
    for (size_t i = 0; i < count; i++) {
        const struct value *machine = get_machine(request, i);
        autoaddress struct ssh_address address = {0};
        autoerror struct error err = {0};
        if (parse_machine(machine, &address, &err) < 0) {
            error_locate(&err, machine->location);
            diagnose_error(diagnostics, &err);
            continue;
        }
        autofree char *host = text_to_lower(address.host);
        autofree char *key = xasprintf("%s %d", host, address.port ? address.port : 22);
        if (map_get(seen, key))
            diagnose(diagnostics, SEVERITY_ERROR, machine->location, "%s is listed twice",
                     address.host);
        map_set(seen, key, value_null());
    }
}

[[nodiscard]] static int check_user(const struct lease_request *, const char *text,
                                    struct error *err)
{
    return ssh_user_is_valid(text) ? 0 : error_set(err, "'%s' is not a valid user name", text);
}

[[nodiscard]] static int check_gateway(const struct lease_request *, const char *text,
                                       struct error *err)
{
    autovalue struct value *hops = text_split(text, ',');
    LIST_EACH (hop, hops) {
        autofree char *trimmed = text_trim(value_get_text(hop));
        autoaddress struct ssh_address address = {0};
        if (ssh_address_parse(trimmed, &address, err) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static int check_config(const struct lease_request *request, const char *text,
                                      struct error *err)
{
    autofree char *path = request_get_path(request, "ssh_config");
    if (!value_get_text(request_get_setting(request, "ssh_config")) || path_is_directory(path))
        return error_set(err, "'%s' is not a file", text);
    if (access(path, R_OK) == 0)
        return 0;
    error_errno(err, "cannot read %s", path);
    return error_hint(err, "a relative path starts from the scenario directory");
}

[[nodiscard]] static int check_network(const struct lease_request *, const char *text,
                                       struct error *err)
{
    return subnet_parse(text, &(struct subnet){0}, err);
}

static void check_texts(const struct lease_request *request, struct diagnostics *diagnostics)
{
    static const struct {
        const char *key;
        int (*check)(const struct lease_request *request, const char *text, struct error *err);
    } checks[] = {{"user", check_user},
                  {"gateway", check_gateway},
                  {"ssh_config", check_config},
                  {"network", check_network}};
    for (size_t i = 0; i < ARRAY_LEN(checks); i++) {
        const struct value *value = request_get_setting(request, checks[i].key);
        autoerror struct error err = {0};
        if (value && !get_source_text(value)) {
            diagnose(diagnostics, SEVERITY_ERROR, value->location,
                     "`%s` takes text, and this is %s", checks[i].key, value_get_type_name(value));
        } else if (value && checks[i].check(request, get_source_text(value), &err) < 0) {
            error_locate(&err, value->location);
            diagnose_error(diagnostics, &err);
        }
    }
}

static void check_root(const struct lease_request *request, struct diagnostics *diagnostics)
{
    static const char *const keys[] = {"sudo", "become"};
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        const struct value *value = request_get_setting(request, keys[i]);
        if (value && !scalar_parse_boolean(value, &(bool){false}))
            diagnose(diagnostics, SEVERITY_ERROR, value->location, "`%s` is true or false",
                     keys[i]);
    }
    const struct value *become = request_get_setting(request, "become");
    if (request_get_flag(request, "become", false) && !request_get_flag(request, "sudo", true))
        diagnose(diagnostics, SEVERITY_ERROR, become->location,
                 "`become: true` needs sudo, which `sudo: false` forbids");
}

static void check_keys(const struct testbed *testbed, struct diagnostics *diagnostics)
{
    static const char *const known_keys[] = {"machines", "user", "ssh_config", "gateway",
                                             "network",  "sudo", "become",     "walltime",
                                             "job_name", nullptr};
    MAP_EACH (pair, testbed->settings) {
        const char *key = value_get_text(pair->key);
        /* A key directly under `environment` may be meant for another testbed. */
        if (!key || text_is_one_of(key, known_keys) || text_starts_with(key, "x-") ||
            (!map_get(testbed->specific_settings, key) && !text_find_closest(key, known_keys)))
            continue;
        diagnose(diagnostics, SEVERITY_ERROR, pair->key->location, "hosts has no setting '%s'",
                 key);
        if (!diagnose_misspelling(diagnostics, key, known_keys))
            diagnose_hint(diagnostics,
                          "it takes machines, user, ssh_config, gateway, network, sudo, "
                          "become and walltime; keys and ports go in the ssh_config");
    }
}

void hosts_check(const struct lease_request *request, struct diagnostics *diagnostics)
{
    check_keys(request->testbed, diagnostics);
    check_machines(request, diagnostics);
    check_texts(request, diagnostics);
    check_root(request, diagnostics);
}
