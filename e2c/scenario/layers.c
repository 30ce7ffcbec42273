/* layers_services.yaml: layers, their services, and the sections beside them. */
#include "monitoring.h"
#include "read.h"

#include "e2c/base/text.h"
#include "e2c/scenario/tolerance.h"
#include "e2c/validity/validity.h"

#include <string.h>

enum { MAX_NODES = 100000, MAX_NAME = 200, MAX_ROLES = 100 };

const char *const service_keys[] = {"name",        "quantity", "repeat", "cluster", "servers",
                                    "environment", "roles",    "env",    nullptr};

static const char *const file_keys[] = {"environment", "layers",     "tolerance",
                                        "allow",       "monitoring", "monitoring_iotlab",
                                        "provenance",  "kwollect",   nullptr};
static const char *const *const section_keys = file_keys + 5;

struct layers_reader {
    struct scenario *scenario;
    struct environment environment;
    struct diagnostics *diagnostics;
    struct value *layer_names; /* maps each lower-case name to its value */
    bool is_full;              /* the node limit was reached */
};

static bool check_name(const struct value *value, const char *description,
                       struct diagnostics *diagnostics)
{
    const char *name = scalar_get_text(value);
    if (name && *name && strlen(name) <= MAX_NAME && !strpbrk(name, "\n\r\t\x1b"))
        return true;
    field_reject(value, description, "one line of 1 to 200 characters", diagnostics);
    return false;
}

[[nodiscard]] static const char *read_name(const struct value *map, const char *parent_kind,
                                           struct diagnostics *diagnostics)
{
    const struct value *name = map_get(map, "name");
    if (name)
        return check_name(name, "'name'", diagnostics) ? scalar_get_text(name) : nullptr;
    MAP_EACH (each, map) {
        if (field_find_typo(map, value_get_text(each->key), (const char *[]){"name", nullptr})) {
            diagnose(diagnostics, SEVERITY_ERROR, each->key->location, "unknown key '%s' in a %s",
                     value_get_text(each->key), parent_kind);
            diagnose_set_kind(diagnostics, ERROR_UNKNOWN_KEY);
            diagnose_hint(diagnostics, "did you mean 'name'?");
            return nullptr;
        }
    }
    diagnose(diagnostics, SEVERITY_ERROR, map->location, "this %s has no 'name'", parent_kind);
    diagnose_hint(diagnostics,
                  "add one, or remove the '- ' if these keys belong to the item above");
    return nullptr;
}

/* Accepts a list of names or a single name. */
static struct value *read_names(const struct value *map, const char *key,
                                struct diagnostics *diagnostics)
{
    const struct value *input_value = field_get(map, key);
    autovalue struct value *items =
        value_is(input_value, VALUE_LIST) ? value_ref(input_value) : LIST(value_ref(input_value));
    autofree char *description = xasprintf("an item of '%s'", key);
    struct value *names = value_list();
    LIST_EACH (item, items) {
        if (!check_name(item, description, diagnostics))
            continue;
        struct value *name = value_string(scalar_get_text(item));
        name->location = item->location;
        list_add(names, name);
    }
    return names;
}

static void read_quantity(struct service *service, struct diagnostics *diagnostics)
{
    const struct value *map = service->metadata;
    int64_t quantity = 1;
    service->has_invalid_quantity =
        !field_read_integer(map, "quantity", 1, MAX_NODES, &quantity, diagnostics);
    size_t servers = value_get_count(service->servers);
    bool by_servers = servers > 0 && !text_equal(service->written_testbed, "chameleoncloud");
    service->quantity = by_servers ? servers : (size_t)quantity;
    if (by_servers && map_get(map, "quantity") && servers != (size_t)quantity) {
        diagnose(diagnostics, SEVERITY_WARNING, map_get(map, "quantity")->location,
                 "'quantity' is ignored, since 'servers' names the service's %zu", servers);
        diagnose_set_kind(diagnostics, ERROR_IGNORED_KEY);
    }
    if (by_servers && field_get(map, "cluster"))
        diagnose(diagnostics, SEVERITY_NOTE, field_get(map, "cluster")->location,
                 "'servers' selects this service's nodes, whereas E2Clab used 'cluster'");
}

static bool check_node_limit(struct layers_reader *reader, const struct service *service,
                             int64_t copies)
{
    size_t total = reader->scenario->node_count + service->quantity * (size_t)copies;
    if (total > MAX_NODES && !reader->is_full)
        diagnose(reader->diagnostics, SEVERITY_ERROR, service->location,
                 "this makes %zu nodes, which exceeds the limit of %d", total, MAX_NODES);
    reader->is_full |= total > MAX_NODES;
    if (!reader->is_full)
        reader->scenario->node_count = total;
    return !reader->is_full;
}

static void add_service(struct scenario *scenario, struct service service)
{
    const struct service *last =
        scenario->service_count ? &scenario->services[scenario->service_count - 1] : nullptr;
    service.number = last && last->layer_number == service.layer_number ? last->number + 1 : 1;
    service.first_node = last ? last->first_node + last->quantity : 0;
    service.name = xstrdup(service.name);
    service.layer = xstrdup(service.layer);
    value_ref(service.servers);
    value_ref(service.roles);
    value_ref(service.metadata);
    *APPEND(scenario->services, scenario->service_count) = service;
}

/* Returns the service's `repeat` count, or -1 if the service is invalid. */
[[nodiscard]] static int64_t read_service(struct layers_reader *reader, struct value *map,
                                          const char *layer)
{
    struct diagnostics *diagnostics = reader->diagnostics;
    if (!field_expect(map, VALUE_MAP, "a service", diagnostics)) {
        if (scalar_get_text(map) && !strchr(scalar_get_text(map), ':'))
            diagnose_hint(diagnostics, "write '- name: %.60s'", scalar_get_text(map));
        return -1;
    }
    autovalue struct value *servers = read_names(map, "servers", diagnostics);
    autovalue struct value *roles = read_names(map, "roles", diagnostics);
    struct service service = {.name = (char *)read_name(map, "service", diagnostics),
                              .layer = (char *)layer,
                              .layer_number = (int)value_get_count(reader->scenario->layers),
                              .servers = servers,
                              .roles = roles,
                              .metadata = map,
                              .location = map->location};
    environment_assign_service(&reader->environment, reader->scenario, &service, diagnostics);
    if (field_get(map, "env"))
        field_expect(field_get(map, "env"), VALUE_MAP, "'env'", diagnostics);
    int64_t repeat = 0;
    read_quantity(&service, diagnostics);
    service.has_invalid_quantity |=
        !field_read_integer(map, "repeat", 0, MAX_NODES, &repeat, diagnostics);
    if (value_get_count(roles) > MAX_ROLES) {
        diagnose(diagnostics, SEVERITY_ERROR, map->location, "a service may have %d roles at most",
                 MAX_ROLES);
        return -1;
    }
    if (!service.name || !check_node_limit(reader, &service, repeat + 1))
        return -1;
    add_service(reader->scenario, service);
    return repeat;
}

/* As in E2Clab, the copies that `repeat` creates follow all of the layer's listed services. */
[[nodiscard]] static bool read_services(struct layers_reader *reader, const struct value *list,
                                        const char *layer)
{
    struct scenario *scenario = reader->scenario;
    size_t first = scenario->service_count;
    autofree int64_t *repeats = xcalloc(value_get_count(list) + 1, sizeof *repeats);
    size_t written = 0;
    LIST_EACH (item, list) {
        repeats[written] = read_service(reader, item, layer);
        written += repeats[written] >= 0;
    }
    for (size_t i = 0; i < written; i++) {
        for (int64_t copy = 0; copy < repeats[i]; copy++)
            add_service(scenario, scenario->services[first + i]);
    }
    return written == value_get_count(list);
}

static void claim_layer_name(struct layers_reader *reader, const struct value *name)
{
    autofree char *lower = text_to_lower(scalar_get_text(name));
    const struct value *previous = map_get(reader->layer_names, lower);
    if (previous) {
        diagnose(reader->diagnostics, SEVERITY_ERROR, name->location,
                 "there is already a layer '%s', on line %d", scalar_get_text(previous),
                 previous->location.line);
        diagnose_hint(reader->diagnostics, "rename one, or put all its services in one list");
        reader->scenario->services_are_partial = true;
    }
    map_set(reader->layer_names, lower, value_ref(name));
}

[[nodiscard]] static bool read_layer(struct layers_reader *reader, const struct value *map)
{
    static const char *const keys[] = {"name", "services", nullptr};
    struct diagnostics *diagnostics = reader->diagnostics;
    if (!field_expect(map, VALUE_MAP, "a layer", diagnostics))
        return false;
    const struct value *services = map_get(map, "services");
    /* A service key that is misindented to this level would otherwise be ignored. */
    bool is_harmless = services && map_get(map, "name");
    for (const char *const *key = service_keys + 1; *key; key++)
        is_harmless &= !map_get(map, *key);
    size_t unknown = fields_check(map, keys, "a layer",
                                  is_harmless ? SEVERITY_WARNING : SEVERITY_ERROR, diagnostics);
    const char *name =
        map_get(map, "name") || !unknown ? read_name(map, "layer", diagnostics) : nullptr;
    if (name)
        claim_layer_name(reader, map_get(map, "name"));
    list_add(reader->scenario->layers, value_string(name ? name : ""));
    if (!services && !unknown)
        diagnose(diagnostics, SEVERITY_ERROR, map->location, "this layer has no 'services'");
    if (!services || !field_expect(services, VALUE_LIST, "'services'", diagnostics))
        return false;
    return read_services(reader, services, name ? name : "") && name;
}

static bool uses_testbed(const struct scenario *scenario, const char *name)
{
    for (size_t i = 0; i < scenario->testbed_count; i++)
        if (text_equal(scenario->testbeds[i].name, name))
            return true;
    return false;
}

static void read_sections(struct scenario *scenario, const struct value *file,
                          struct diagnostics *diagnostics)
{
    MAP_EACH (each, file) {
        const char *name = value_get_text(each->key);
        if (!text_is_one_of(name, section_keys) || each->value->type == VALUE_NULL)
            continue;
        autofree char *description = xasprintf("'%s'", name);
        if (!field_expect(each->value, VALUE_MAP, description, diagnostics))
            continue;
        map_set(scenario->sections, name, value_ref(each->value));
        if (!text_equal(name, "kwollect")) {
            diagnose(diagnostics, SEVERITY_WARNING, each->key->location,
                     "e2c does not implement '%s': this section is ignored, and nothing is "
                     "collected for it",
                     name);
            diagnose_set_kind(diagnostics, ERROR_IGNORED_KEY);
        } else if (!uses_testbed(scenario, "g5k")) {
            diagnose(diagnostics, SEVERITY_WARNING, each->key->location,
                     "'kwollect' is ignored, as no node is on g5k: nothing is collected for it");
            diagnose_set_kind(diagnostics, ERROR_IGNORED_KEY);
        }
    }
}

static struct value *read_allowed_checks(const struct value *list, struct diagnostics *diagnostics)
{
    if (!list)
        return nullptr;
    if (!field_expect(list, VALUE_LIST, "'allow'", diagnostics)) {
        diagnose_hint(diagnostics, "write it as in 'allow: [job_failed]'");
        return nullptr;
    }
    LIST_EACH (name, list) {
        autoerror struct error err = {0};
        if (!scalar_get_text(name)) {
            field_reject(name, "an item of 'allow'", "the name of a validity check", diagnostics);
        } else if (validity_verify_name(scalar_get_text(name), &err) < 0) {
            error_locate(&err, name->location);
            diagnose_error(diagnostics, &err);
        }
    }
    return value_ref(list);
}

[[nodiscard]] static bool read_file(struct layers_reader *reader, const struct value *file,
                                    const char *override)
{
    struct diagnostics *diagnostics = reader->diagnostics;
    if (file->type != VALUE_NULL && !field_expect(file, VALUE_MAP, "the file", diagnostics))
        return false;
    size_t unknown =
        fields_check(file, file_keys, "layers_services.yaml", SEVERITY_ERROR, diagnostics);
    environment_read(&reader->environment, field_get(file, "environment"), override, diagnostics);

    const struct value *layers = field_get(file, "layers");
    if (layers && !field_expect(layers, VALUE_LIST, "'layers'", diagnostics))
        return false;
    bool is_complete = layers || !unknown;
    LIST_EACH (layer, layers)
        is_complete &= read_layer(reader, layer);
    read_sections(reader->scenario, file, diagnostics);
    reader->scenario->allowed_checks = read_allowed_checks(field_get(file, "allow"), diagnostics);
    monitoring_read(reader->scenario, map_find_text(file, "monitoring"), diagnostics);
    value_unref(tolerances_read(field_get(file, "tolerance"), diagnostics)); /* `diff` uses them */
    if (is_complete && reader->scenario->node_count == 0) {
        diagnose(diagnostics, SEVERITY_ERROR, layers ? layers->location : file->location,
                 "the scenario has no layers with services, and so no nodes");
        diagnose_hint(diagnostics,
                      "the minimum is 'layers: [{name: cloud, services: [{name: Default}]}]'");
        return false;
    }
    return is_complete;
}

void layers_read(struct scenario *scenario, const struct value *file, const char *override,
                 struct diagnostics *diagnostics)
{
    autovalue struct value *layer_names = value_map();
    struct layers_reader reader = {
        .scenario = scenario, .diagnostics = diagnostics, .layer_names = layer_names};
    if (!read_file(&reader, file, override))
        scenario->services_are_partial = true;
    environment_clear(&reader.environment);
}
