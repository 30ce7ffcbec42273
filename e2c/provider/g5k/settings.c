/* The scenario's g5k settings: E2Clab's keys and e2c's additions. */
#include "g5k.h"

#include "e2c/base/text.h"
#include "e2c/scenario/fields.h"
#include "e2c/transport/ssh.h"

#include <string.h>

struct value *g5k_to_string_list(const struct value *value)
{
    struct value *words = LIST(value_string(scalar_get_text(value)));
    LIST_EACH (item, value)
        if (scalar_get_text(item))
            list_add(words, value_string(scalar_get_text(item)));
    return words;
}

struct value *g5k_get_job_types(const struct lease_request *request)
{
    const struct value *setting = request_get_setting(request, "job_type");
    autovalue struct value *words =
        setting ? g5k_to_string_list(setting) : LIST(value_string("deploy"));
    struct value *types = value_list();
    LIST_EACH (word, words)
        if (!text_equal(value_get_text(word), "allow_classic_ssh"))
            list_add(types, value_ref(word));
    if (request_get_text(request, "monitor"))
        list_add(types, value_printf("monitor=%s", request_get_text(request, "monitor")));
    return types;
}

char *g5k_get_cluster(const struct lease_request *request, size_t index)
{
    const char *server = request_get_server(request, index);
    if (server)
        return xstrndup(server, strcspn(server, "-"));
    const char *service_cluster =
        scalar_get_text(field_get(request->services[index]->metadata, "cluster"));
    return xstrdup(service_cluster ? service_cluster : request_get_text(request, "cluster"));
}

/* Checks */

static void check_keys(const struct lease_request *request, struct diagnostics *diagnostics)
{
    static const char *const texts[] = {"job_name", "cluster", "env_name", "reservation",
                                        "key_name", "queue",   "project",  "monitor",
                                        "gateway",  nullptr};
    static const char *const known_keys[] = {
        "job_name", "cluster", "env_name", "reservation", "key_name",       "queue", "project",
        "monitor",  "gateway", "job_type", "walltime",    "firewall_rules", nullptr};
    fields_check(request->testbed->specific_settings, known_keys, "g5k", SEVERITY_WARNING,
                 diagnostics);
    for (const char *const *key = texts; *key; key++) {
        autofree char *description = xasprintf("'%s'", *key);
        if (request_get_setting(request, *key) && !request_get_text(request, *key))
            field_reject(request_get_setting(request, *key), description, "text", diagnostics);
    }
}

static void check_types(const struct lease_request *request, struct diagnostics *diagnostics)
{
    const struct value *setting = request_get_setting(request, "job_type");
    autovalue struct value *words = g5k_to_string_list(setting);
    if (setting && !scalar_get_text(setting) && value_get_count(words) != value_get_count(setting))
        field_reject(setting, "'job_type'", "a list of words, such as [deploy]", diagnostics);
    autovalue struct value *types = g5k_get_job_types(request);
    const struct value *environment = request_get_setting(request, "env_name");
    if (environment && !list_has_text(types, "deploy")) {
        diagnose(diagnostics, SEVERITY_WARNING, environment->location,
                 "'env_name' is ignored: the nodes keep Grid'5000's standard system");
        diagnose_set_kind(diagnostics, ERROR_IGNORED_KEY);
        diagnose_hint(diagnostics, "add deploy to 'job_type' to install it");
    }
}

static void check_reservation(const struct lease_request *request, struct diagnostics *diagnostics)
{
    const char *date = request_get_text(request, "reservation");
    int64_t time = 0;
    if (!date || text_equal(date, "now") ||
        (date[0] && g5k_date_parse(date, &time) == strlen(date)))
        return;
    diagnose(diagnostics, SEVERITY_ERROR, request_get_setting(request, "reservation")->location,
             "'reservation' is not a date: '%s'", date);
    diagnose_hint(diagnostics, "write \"YYYY-MM-DD hh:mm:ss\", in Paris time");
}

static void check_gateway(const struct lease_request *request, struct diagnostics *diagnostics)
{
    const char *gateway = request_get_text(request, "gateway");
    autovalue struct value *hops = gateway ? text_split(gateway, ',') : nullptr;
    LIST_EACH (hop, hops) {
        autofree char *trimmed = text_trim(value_get_text(hop));
        autoaddress struct ssh_address address = {0};
        autoerror struct error err = {0};
        if (ssh_address_parse(trimmed, &address, &err) < 0) {
            error_locate(&err, request_get_setting(request, "gateway")->location);
            diagnose_error(diagnostics, &err);
        }
    }
}

static void check_server(const char *server, struct source_location location, struct value *seen,
                         struct diagnostics *diagnostics)
{
    autofree char *name = xstrndup(server, strcspn(server, "."));
    bool is_full = strchr(server, '.') != nullptr;
    if (!g5k_is_valid_name(server) || !strchr(name, '-') ||
        (is_full && !text_ends_with(server, "." G5K_DOMAIN))) {
        diagnose(diagnostics, SEVERITY_ERROR, location, "'%s' is not a Grid'5000 node", server);
        diagnose_hint(diagnostics, "write it as gros-1.nancy." G5K_DOMAIN ", or gros-1");
    } else if (map_get(seen, name) && !text_equal(map_get_text(seen, name), server)) {
        diagnose(diagnostics, SEVERITY_ERROR, location, "'%s' and '%s' are the same node",
                 map_get_text(seen, name), server);
    }
    map_set(seen, name, value_string(server));
}

static void check_nodes(const struct lease_request *request, struct diagnostics *diagnostics)
{
    autovalue struct value *seen = value_map();
    for (size_t i = 0; i < request->count; i++) {
        const struct service *service = request->services[i];
        autofree char *cluster = g5k_get_cluster(request, i);
        if (request_get_server(request, i)) {
            check_server(request_get_server(request, i), service->location, seen, diagnostics);
        } else if (!cluster) {
            diagnose(diagnostics, SEVERITY_ERROR, service->location,
                     "the service '%s' has no cluster", service->name);
            diagnose_hint(diagnostics,
                          "give it 'cluster' or 'servers', or put 'cluster' under 'g5k:'");
        } else if (!g5k_is_valid_name(cluster)) {
            diagnose(diagnostics, SEVERITY_ERROR, service->location, "'%s' is not a cluster's name",
                     cluster);
        }
    }
}

void g5k_check(const struct lease_request *request, struct diagnostics *diagnostics)
{
    check_keys(request, diagnostics);
    check_types(request, diagnostics);
    check_reservation(request, diagnostics);
    check_gateway(request, diagnostics);
    check_nodes(request, diagnostics);
    g5k_firewall_check(request, diagnostics);
    g5k_kwollect_check(request, diagnostics);
}
