/* The variables that depends_on gives an entry's nodes. */
#include "play.h"

#include "e2c/base/text.h"

#include <string.h>

static const struct role *get_role(const struct play *play, const struct index_set *roles, size_t i)
{
    return &play->plan->roles[roles->items[i]];
}

static void assign_round_robin(struct play *play, const struct dependency *dependency,
                               const struct index_set *roles)
{
    for (size_t i = 0; i < play->members.count; i++)
        map_set(play->members.items[i]->plan_variables, dependency->prefix,
                value_ref(get_role(play, roles, i % roles->count)->self));
}

static void assign_array(struct play *play, const struct dependency *dependency,
                         const struct index_set *roles)
{
    struct value *list = value_list();
    for (size_t i = 0; i < roles->count; i++) {
        const struct role *role = get_role(play, roles, i);
        autofree char *id = value_to_text(map_get(role->self, "_id"));
        autovalue struct value *parts = text_split(id, '_');
        autofree char *digits = text_join(parts, "");
        list_add(list,
                 value_string(dependency->lists_host_names ? play->plan->nodes[role->node]->name
                                                           : digits));
    }
    map_set(play->plan_variables, dependency->prefix, list);
}

static void assign_aggregate(struct play *play, const struct dependency *dependency,
                             const struct index_set *roles, struct diagnostics *diagnostics)
{
    bool has_warned = false;
    for (size_t i = 0; i < roles->count; i++) {
        const struct role *role = get_role(play, roles, i);
        autofree char *service = value_to_text(map_get(role->self, "service_id"));
        autofree char *machine = value_to_text(map_get(role->self, "machine_id"));
        autofree char *name = xasprintf("%s%s_%s", dependency->prefix, service, machine);
        if (map_get(play->plan_variables, name) && !has_warned) {
            diagnose(diagnostics, SEVERITY_WARNING, dependency->selector->location,
                     "several matches give the variable '%s'; it holds the last one", name);
            diagnose_hint(diagnostics,
                          "use a dependency with its own prefix for each layer and role");
            has_warned = true;
        }
        map_set(play->plan_variables, name, value_ref(role->self));
    }
}

/* Members that have none of `roles` leave the play. */
static void assign_address_match(struct play *play, const struct dependency *dependency,
                                 const struct index_set *roles, struct diagnostics *diagnostics)
{
    autofree const struct value **records = xcalloc(play->host_count, sizeof(struct value *));
    for (size_t i = roles->count; i-- > 0;)
        records[get_role(play, roles, i)->node] = get_role(play, roles, i)->self;
    struct host_set retained = {0};
    for (size_t i = 0; i < play->members.count; i++) {
        struct host *host = play->members.items[i];
        map_set(host->plan_variables, dependency->prefix, value_ref(records[host->index]));
        if (records[host->index])
            host_set_add(&retained, host);
    }
    if (retained.count == 0 && play->members.count > 0 && !play->entry->optional) {
        diagnose(diagnostics, SEVERITY_ERROR, dependency->selector->location,
                 "no node of this entry is also '%s', so address_match leaves it none",
                 value_get_text(dependency->selector));
        diagnose_hint(diagnostics, "use 'grouping: round_robin' for a service on other nodes");
    }
    host_set_clear(&play->members);
    play->members = retained;
}

static void add_dependency(struct play *play, const struct dependency *dependency,
                           struct diagnostics *diagnostics)
{
    const struct value *selector = dependency->selector;
    bool may_miss = dependency->optional || (play->entry->optional && play->members.count == 0);
    autoerror struct error err = {0};
    autoset struct index_set roles = {0};
    if (plan_select_roles(play->plan, value_get_text(selector), &roles, &err) == 0 &&
        roles.count == 0 && !may_miss)
        plan_report_no_match(play->plan, value_get_text(selector), selector->location, &err);
    if (err.message) {
        error_locate(&err, selector->location);
        diagnose_error(diagnostics, &err);
        play->lacks_dependency = true;
    } else if (dependency->grouping == GROUPING_ASARRAY) {
        assign_array(play, dependency, &roles);
    } else if (dependency->grouping == GROUPING_AGGREGATE) {
        assign_aggregate(play, dependency, &roles, diagnostics);
    } else if (roles.count > 0 && dependency->grouping == GROUPING_ADDRESS_MATCH) {
        assign_address_match(play, dependency, &roles, diagnostics);
    } else if (roles.count > 0) {
        assign_round_robin(play, dependency, &roles);
    }
}

void play_add_dependencies(struct play *play, struct diagnostics *diagnostics)
{
    play->lacks_dependency = play->entry->has_bad_dependency;
    for (size_t i = 0; i < play->entry->dependency_count; i++)
        add_dependency(play, &play->entry->dependencies[i], diagnostics);
}
