/* `plan --json`. It is written an item at a time, since the pairs may not fit in memory. */
#include "plan.h"

#include "e2c/base/json.h"

#include <stdio.h>

struct json_list {
    bool has_items;
};

static struct json_list begin_list(const char *separator, const char *name)
{
    printf("%s\n  \"%s\": [", separator, name);
    return (struct json_list){0};
}

/* Takes ownership of `item`. */
static void print_item(struct json_list *list, struct value *item)
{
    autovalue struct value *owned_item = item;
    autobuffer struct buffer text = {0};
    value_print_json(&text, owned_item, (struct json_style){0});
    printf("%s\n    %s", list->has_items ? "," : "", text.data);
    list->has_items = true;
}

static void end_list(const struct json_list *list)
{
    fputs(list->has_items ? "\n  ]" : "]", stdout);
}

static struct value *describe_node(const struct plan *plan, const struct service *service,
                                   size_t node)
{
    const struct index_set *roles = plan_get_node_roles(plan, node);
    struct value *ids = value_list();
    for (size_t i = 0; i < roles->count; i++)
        list_add(ids, value_string(plan->roles[roles->items[i]].id));
    return MAP({"name", value_string(plan->nodes[node]->name)}, {"ids", ids},
               {"layer", value_string(service->layer)}, {"service", value_string(service->name)},
               {"testbed", value_string(service->testbed->name)});
}

static void print_nodes(const struct plan *plan)
{
    struct json_list list = begin_list("{", "nodes");
    for (size_t i = 0; i < plan->scenario->service_count; i++) {
        const struct service *service = &plan->scenario->services[i];
        for (size_t k = 0; k < service->quantity; k++)
            print_item(&list, describe_node(plan, service, service->first_node + k));
    }
    end_list(&list);
}

/* Takes ownership of `map`, and returns it. */
static struct value *add_shape_fields(struct value *map, const struct shape *shape)
{
    autovalue struct value *fields = shape_to_value(shape);
    map_update(map, fields);
    return map;
}

static void print_links(const struct plan *plan)
{
    struct json_list list = begin_list(",", "links");
    for (size_t src = 0; src < plan->node_count && !ferror(stdout); src++) {
        autoset struct index_set peers = {0};
        plan_get_shaped_peers(plan, src, &peers);
        for (size_t i = 0; i < peers.count; i++) {
            struct shape shape = plan_get_pair_shape(plan, src, peers.items[i]);
            shape.set_fields |= SHAPE_DELAY | SHAPE_RATE | SHAPE_LOSS; /* always there; 0 is none */
            print_item(&list, add_shape_fields(
                                  MAP({"src", value_string(plan->nodes[src]->name)},
                                      {"dst", value_string(plan->nodes[peers.items[i]]->name)}),
                                  &shape));
        }
    }
    end_list(&list);
}

static void print_events(const struct plan *plan)
{
    static const char *const actions[] = {
        [LINK_CHANGE] = "change", [LINK_CUT] = "cut", [LINK_HEAL] = "heal"};
    struct json_list list = begin_list(",", "events");
    for (size_t i = 0; i < plan->event_count; i++) {
        const struct link_rule *link = &plan->events[i].link;
        const struct network_event *event = plan->events[i].event;
        print_item(&list, add_shape_fields(MAP({"at_us", value_int((int64_t)event->at_us)},
                                               {"action", value_string(actions[event->action])},
                                               {"src", plan_list_node_names(plan, &link->src)},
                                               {"dst", plan_list_node_names(plan, &link->dst)},
                                               {"symmetric", value_bool(event->rule.symmetric)}),
                                           &event->rule.shape));
    }
    end_list(&list);
}

static void print_list(const char *name, const struct value *items)
{
    struct json_list list = begin_list(",", name);
    LIST_EACH (item, items)
        print_item(&list, value_ref(item));
    end_list(&list);
}

void plan_print_json(const struct plan *plan, const struct value *requests,
                     const struct value *tasks)
{
    print_nodes(plan);
    print_links(plan);
    print_events(plan);
    print_list("requests", requests);
    print_list("tasks", tasks);
    puts("\n}");
}
