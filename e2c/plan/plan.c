/* Building a plan: ids, `_self` records and groups. */
#include "index.h"

#include "e2c/base/collections.h"
#include "e2c/base/text.h"

#include <ctype.h>
#include <locale.h>
#include <string.h>
#include <wctype.h>

char *name_to_lower(const char *text)
{
    static locale_t unicode;
    struct buffer lower = {0};
    autofree char *ascii = text_to_lower(text);
    const char *high = ascii;
    while (*high && !(*high & 0x80))
        high++;
    if (!*high)
        return STEAL(ascii);
    if (!unicode)
        unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    for (size_t offset = 0, length = strlen(ascii); offset < length;) {
        uint32_t c = 0;
        size_t size = utf8_decode(ascii + offset, length - offset, &c);
        if (size > 1 && unicode)
            utf8_encode(&lower, towlower_l(c, unicode));
        else
            buffer_add(&lower, ascii + offset, size ? size : 1);
        offset += size ? size : 1;
    }
    return buffer_steal(&lower);
}

const struct index_entry *index_find(const struct plan_index *index, const char *lower)
{
    int64_t number = map_get_int(index->name_indexes, lower, -1);
    return number < 0 ? nullptr : &index->names[number];
}

/* Returns the entry for `text`, created if needed. The pointer is valid until the next call. */
static struct index_entry *index_add_name(struct plan_index *index, const char *text,
                                          enum name_kind kind)
{
    autofree char *lower = name_to_lower(text);
    struct index_entry *name = (struct index_entry *)index_find(index, lower);
    if (!name) {
        map_set(index->name_indexes, lower, value_int((int64_t)index->name_count));
        name = APPEND(index->names, index->name_count);
        name->text = STEAL(lower);
        index->has_spaced_names |= strchr(text, ' ') != nullptr;
    }
    name->kinds |= kind;
    return name;
}

static void name_add_node(struct index_entry *name, size_t node)
{
    if (name->nodes.count == 0 || name->nodes.items[name->nodes.count - 1] != node)
        *APPEND(name->nodes.items, name->nodes.count) = node;
}

static struct index_entry *join_group(struct plan *plan, const char *group, enum name_kind kind,
                                      size_t node)
{
    struct value *members = map_ensure_list(plan->groups, group);
    const char *node_name = plan->nodes[node]->name;
    if (!text_equal(value_get_text(list_get(members, value_get_count(members) - 1)), node_name))
        list_add(members, value_string(node_name));
    struct index_entry *name = index_add_name(plan->index, group, kind);
    name_add_node(name, node);
    return name;
}

struct plan *plan_create(const struct scenario *scenario, struct node *const *nodes)
{
    size_t count = scenario->node_count;
    struct plan_index *index = xcalloc(1, sizeof *index);
    *index = (struct plan_index){.name_indexes = value_map(),
                                 .node_indexes = value_map(),
                                 .unresolved = value_map(),
                                 .node_roles = xcalloc(count + 1, sizeof *index->node_roles)};
    struct plan *plan = xcalloc(1, sizeof *plan);
    *plan = (struct plan){.scenario = scenario,
                          .nodes = xcalloc(count + 1, sizeof *plan->nodes),
                          .node_count = count,
                          .groups = value_map(),
                          .index = index};
    for (size_t i = 0; i < count; i++) {
        plan->nodes[i] = nodes[i];
        map_set(index->node_indexes, nodes[i]->name, value_int((int64_t)i));
        join_group(plan, "all", NAME_GROUP, i);
        if (nodes[i]->name_is_pending)
            *APPEND(index->unnamed.items, index->unnamed.count) = i;
    }
    return plan;
}

static struct value *format_url(const struct value *address, int port, bool bracketed)
{
    if (!address || (!port && !bracketed))
        return value_ref(address);
    autofree char *host = xasprintf(bracketed ? "[%s]" : "%s", value_get_text(address));
    return port ? value_printf("%s:%d", host, port) : value_string(host);
}

struct value *create_address_record(const struct node *node, int port)
{
    bool is_v6 = node->address && strchr(node->address, ':');
    /* Equal fields share one value, since each node has several such records. */
    autovalue struct value *address = value_string(node->address);
    const struct value *v4 = is_v6 ? nullptr : address;
    autovalue struct value *v6 =
        is_v6 && !node->address6 ? value_ref(address) : value_string(node->address6);
    autovalue struct value *url = format_url(address, port, is_v6 && port);
    autovalue struct value *url6 = format_url(v6, port, true);
    return MAP({"__address__", value_ref(address)}, {"url", value_ref(url)},
               {"__address4__", value_ref(v4)}, {"url4", v4 ? value_ref(url) : nullptr},
               {"__address6__", value_ref(v6)}, {"url6", value_ref(url6)},
               {"__url6__", value_ref(url6)});
}

static struct value *create_self_record(const struct plan *plan,
                                        const struct registration *registration, size_t position,
                                        const struct value *layer_id,
                                        const struct value *service_id)
{
    const struct service *service = registration->service;
    struct value *record = MAP(
        {"_id", value_printf("%d_%d_%zu", service->layer_number, service->number, position + 1)},
        {"layer_id", value_ref(layer_id)}, {"service_id", value_ref(service_id)},
        {"machine_id", value_printf("%zu", position + 1)});
    autovalue struct value *addresses =
        create_address_record(plan->nodes[registration->nodes.items[position]], registration->port);
    map_update(record, addresses);
    map_update(record, list_get(registration->extras, position));
    return record;
}

char *plan_format_service_id(const struct service *service)
{
    autofree char *id = xasprintf("%s.%s.%d", service->layer, service->name, service->number);
    return name_to_lower(id);
}

int plan_register(struct plan *plan, const struct registration *registration, struct error *err)
{
    autofree char *service_id = plan_format_service_id(registration->service);
    autofree char *sub = name_to_lower(registration->sub_service ? registration->sub_service : "");
    autofree char *prefix = xasprintf("%s%s%s", service_id, *sub ? "." : "", sub);
    autofree char *first = xasprintf("%s.1", prefix);
    if (registration->nodes.count > 0 && index_find(plan->index, first)) {
        error_set(err, "the id '%s' is already registered", first);
        return error_hint(err, "numbering starts again at each call: register a sub-service's "
                               "hosts in one call");
    }
    autovalue struct value *layer_number = value_printf("%d", registration->service->layer_number);
    autovalue struct value *service_number = value_printf("%d", registration->service->number);
    for (size_t i = 0; i < registration->nodes.count; i++) {
        struct role role = {
            .id = xasprintf("%s.%zu", prefix, i + 1),
            .node = registration->nodes.items[i],
            .service = registration->service,
            .self = create_self_record(plan, registration, i, layer_number, service_number)};
        struct index_set *roles = &plan->index->node_roles[role.node];
        *APPEND(roles->items, roles->count) = plan->role_count;
        join_group(plan, role.id, NAME_ID, role.node)->role = plan->role_count;
        *APPEND(plan->roles, plan->role_count) = role;
    }
    return 0;
}

void plan_mark_unresolved(struct plan *plan, const struct service *service)
{
    autofree char *stem = xasprintf("%s.%s.", service->layer, service->name);
    autofree char *lower = name_to_lower(stem);
    map_set(plan->index->unresolved, lower, value_int((int64_t)service->first_node));
}

static struct value *capitalize_text(const char *text)
{
    return value_printf("%c%s", toupper((unsigned char)*text), text + 1);
}

static void group_service(struct plan *plan, const struct service *service,
                          struct diagnostics *diagnostics)
{
    autovalue struct value *groups =
        LIST(value_string(service->layer), value_string(service->name),
             value_printf("%d_%d", service->layer_number, service->number),
             capitalize_text(service->testbed->name), capitalize_text(service->written_testbed));
    LIST_EACH (role, service->roles)
        list_add(groups, value_ref(role));
    size_t without_id = 0;
    for (size_t node = service->first_node; node < service->first_node + service->quantity;
         node++) {
        LIST_EACH (group, groups) {
            if (strcasecmp(value_get_text(group), "all") != 0)
                join_group(plan, value_get_text(group), NAME_GROUP, node);
        }
        without_id += plan->index->node_roles[node].count == 0;
    }
    if (without_id > 0)
        diagnose(diagnostics, SEVERITY_WARNING, service->location,
                 "the plugin '%s' gives no id to %zu of this service's %zu nodes", service->name,
                 without_id, service->quantity);
}

/* Adds a placeholder role, so that a workflow that depends on an ignored `section` can still
 * run. */
static void add_placeholder_role(struct plan *plan, const char *section)
{
    if (!map_get(plan->scenario->sections, section) || plan->node_count == 0)
        return;
    autofree char *address = xasprintf("%s.invalid", section);
    size_t total = plan->role_count + plan->index->placeholder_role_count++;
    *APPEND(plan->roles, total) = (struct role){
        .id = xasprintf("%s_service", section),
        .service = &plan->scenario->services[0],
        .self = MAP({"__address__", value_string(address)}, {"url", value_string(address)})};
}

void plan_finish(struct plan *plan, struct diagnostics *diagnostics)
{
    for (size_t i = 0; i < plan->scenario->service_count; i++)
        group_service(plan, &plan->scenario->services[i], diagnostics);
    if (!map_get(plan->groups, "ungrouped"))
        map_set(plan->groups, "ungrouped", value_list());
    for (size_t i = 0; i < plan->node_count; i++) {
        struct index_entry *name = index_add_name(plan->index, plan->nodes[i]->name, NAME_NODE);
        if (name->kinds == NAME_NODE) /* as in Ansible, a group shadows a node of the same name */
            name_add_node(name, i);
    }
    add_placeholder_role(plan, "monitoring");
    add_placeholder_role(plan, "provenance");
    links_resolve(plan, diagnostics);
}

bool plan_find_node(const struct plan *plan, const char *name, size_t *node)
{
    int64_t number = map_get_int(plan->index->node_indexes, name, -1);
    if (number >= 0)
        *node = (size_t)number;
    return number >= 0;
}

const struct index_set *plan_get_node_roles(const struct plan *plan, size_t node)
{
    return &plan->index->node_roles[node];
}

struct value *plan_list_node_names(const struct plan *plan, const struct index_set *nodes)
{
    struct value *names = value_list();
    for (size_t i = 0; i < nodes->count; i++)
        list_add(names, value_string(plan->nodes[nodes->items[i]]->name));
    return names;
}

char *plan_fold_ids(const struct plan *plan, size_t first, size_t *count)
{
    const char *id = plan->roles[first].id;
    size_t end = first + 1;
    while (end < plan->role_count && !text_ends_with(plan->roles[end].id, ".1"))
        end++;
    *count = end - first;
    if (*count == 1)
        return xasprintf("%s", id);
    return xasprintf("%.*s.[1-%zu]", (int)(strrchr(id, '.') - id), id, *count);
}

static int compare_ids(const void *left, const void *right)
{
    return strcmp((*(const struct role *const *)left)->id,
                  (*(const struct role *const *)right)->id);
}

struct value *plan_list_addresses_by_layer(const struct plan *plan)
{
    struct value *layers = value_map();
    LIST_EACH (layer, plan->scenario->layers)
        map_set(layers, value_get_text(layer), value_list());
    autofree const struct role **sorted = xcalloc(plan->role_count + 1, sizeof *sorted);
    for (size_t i = 0; i < plan->role_count; i++)
        sorted[i] = &plan->roles[i];
    qsort(sorted, plan->role_count, sizeof *sorted, compare_ids);
    for (size_t i = 0; i < plan->role_count; i++)
        list_add(map_get(layers, sorted[i]->service->layer),
                 MAP({sorted[i]->id, LIST(value_string(plan->nodes[sorted[i]->node]->address))}));
    return layers;
}

static void index_destroy(struct plan_index *index, size_t node_count)
{
    for (size_t i = 0; i < index->name_count; i++) {
        free(index->names[i].text);
        index_set_clear(&index->names[i].nodes);
    }
    for (size_t i = 0; i < node_count; i++)
        index_set_clear(&index->node_roles[i]);
    index_set_clear(&index->unnamed);
    value_unref(index->name_indexes);
    value_unref(index->node_indexes);
    value_unref(index->unresolved);
    free(index->names);
    free(index->node_roles);
    free(index);
}

static void link_clear(struct link_rule *link)
{
    index_set_clear(&link->src);
    index_set_clear(&link->dst);
}

void plan_destroy(struct plan *plan)
{
    if (!plan)
        return;
    for (size_t i = 0; i < plan->role_count + plan->index->placeholder_role_count; i++) {
        free(plan->roles[i].id);
        value_unref(plan->roles[i].self);
    }
    for (size_t i = 0; i < plan->link_count; i++)
        link_clear(&plan->links[i]);
    for (size_t i = 0; i < plan->event_count; i++)
        link_clear(&plan->events[i].link);
    index_destroy(plan->index, plan->node_count);
    value_unref(plan->groups);
    free(plan->nodes);
    free(plan->roles);
    free(plan->links);
    free(plan->events);
    free(plan);
}
