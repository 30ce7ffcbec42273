/* `plan` as text. Its length depends on the scenario's, not on the number of nodes or pairs. */
#include "../table.h"
#include "plan.h"

#include "e2c/base/collections.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"

#include <stdio.h>
#include <string.h>

enum { MAX_LISTED_IDS = 32 };

static struct value *fold_names(const struct value *names)
{
    autofree char *text = text_fold_names(names);
    return value_string(text);
}

static struct value *fold_node_names(const struct plan *plan, const struct index_set *nodes)
{
    autovalue struct value *names = plan_list_node_names(plan, nodes);
    return fold_names(names);
}

static struct value *build_heading_row(const char *const *names)
{
    return LIST(value_strings(names));
}

/* The row for the roles from `first` on: one, or in a large plan all of one registration. */
static struct value *build_role_row(const struct plan *plan, size_t first, size_t *count)
{
    const struct role *role = &plan->roles[first];
    *count = 1;
    autofree char *ids =
        plan->role_count > MAX_LISTED_IDS ? plan_fold_ids(plan, first, count) : xstrdup(role->id);
    autoset struct index_set nodes = {0};
    for (size_t i = 0; i < *count; i++)
        *APPEND(nodes.items, nodes.count) = role[i].node;
    autofree char *groups = text_join(role->service->roles, ", ");
    return LIST(value_string(ids), fold_node_names(plan, &nodes),
                value_string(role->service->testbed->name), value_string(groups));
}

static void print_nodes(const struct plan *plan)
{
    bool has_roles = false;
    for (size_t i = 0; i < plan->scenario->service_count; i++)
        has_roles |= value_get_count(plan->scenario->services[i].roles) > 0;
    autovalue struct value *rows = build_heading_row(
        (const char *[]){"ID", "NODE", "TESTBED", has_roles ? "ROLES" : "", nullptr});
    for (size_t first = 0, count = 0; first < plan->role_count; first += count)
        list_add(rows, build_role_row(plan, first, &count));
    bool names_are_pending = false;
    for (size_t i = 0; i < plan->node_count; i++)
        names_are_pending |= plan->nodes[i]->name_is_pending;
    printf("Nodes: %zu%s\n", plan->node_count,
           names_are_pending ? " (the testbed will give them their real names)" : "");
    table_print(rows, 2);
}

static struct value *describe_shape(const struct shape *shape)
{
    autofree char *text = shape_describe(shape);
    return value_string(text);
}

static struct value *shorten_location(const char *location)
{
    const char *name = path_get_basename(location ? location : "");
    const char *line = strchr(name, ':');
    return value_bytes(name, line ? (size_t)(strchrnul(line + 1, ':') - name) : strlen(name));
}

static struct value *format_location_cell(struct source_location location)
{
    autofree char *text = source_location_format(location);
    return shorten_location(text);
}

/* Takes ownership of `description`. */
static struct value *build_link_row(const struct plan *plan, const struct link_rule *link,
                                    struct value *description)
{
    return LIST(fold_node_names(plan, &link->src),
                value_string(link->rule->symmetric ? "<->" : "->"),
                fold_node_names(plan, &link->dst), value_int((int64_t)plan_count_link_pairs(link)),
                description, format_location_cell(link->rule->location));
}

static void print_links(const struct plan *plan)
{
    const struct scenario *scenario = plan->scenario;
    autovalue struct value *rows = build_heading_row(
        (const char *[]){"FROM", "", "TO", "LINKS", "EACH, ONE WAY", "WHERE", nullptr});
    if (scenario->network_defaults.set_fields)
        list_add(rows, LIST(value_string("all"), value_string("<->"), value_string("all"),
                            value_int((int64_t)(plan->node_count * (plan->node_count - 1))),
                            describe_shape(&scenario->network_defaults),
                            format_location_cell(scenario->network_defaults_location)));
    for (size_t i = 0; i < plan->link_count; i++) {
        struct shape shape = scenario->network_defaults;
        shape_merge(&shape, &plan->links[i].rule->shape);
        list_add(rows, build_link_row(plan, &plan->links[i], describe_shape(&shape)));
    }
    printf("\nLinks:%s\n", value_get_count(rows) == 1 ? " none is shaped"
                           : value_get_count(rows) == 2
                               ? ""
                               : " (where rules overlap, the later wins field by field)");
    if (value_get_count(rows) > 1)
        table_print(rows, 2);
}

static void print_events(const struct plan *plan)
{
    autovalue struct value *rows = build_heading_row(
        (const char *[]){"AT", "FROM", "", "TO", "LINKS", "CHANGE", "WHERE", nullptr});
    for (size_t i = 0; i < plan->event_count; i++) {
        const struct network_event *event = plan->events[i].event;
        struct value *row =
            build_link_row(plan, &plan->events[i].link,
                           event->action == LINK_CHANGE
                               ? describe_shape(&event->rule.shape)
                               : value_string(event->action == LINK_CUT ? "cut" : "heal"));
        autofree char *time_text = format_delay((double)event->at_us);
        list_insert(row, 0, value_string(time_text));
        list_add(rows, row);
    }
    if (plan->event_count > 0) {
        puts("\nEvents, after launch begins:");
        table_print(rows, 2);
    }
}

static struct value *format_phase_cell(const struct value *task)
{
    const char *app_conf = map_get_text(task, "app_conf");
    return app_conf ? value_printf("%s (%s)", map_get_text(task, "phase"), app_conf)
                    : value_string(map_get_text(task, "phase"));
}

static struct value *build_task_row(const struct value *task)
{
    const char *module = map_get_text(task, "module");
    autofree char *prefix = xasprintf("%s: ", module);
    const char *name = map_get_text(task, "name");
    if (name && text_starts_with(name, prefix)) /* generated for an unnamed task */
        name += strlen(prefix);
    return LIST(
        format_phase_cell(task), fold_names(map_get(task, "nodes")),
        shorten_location(map_get_text(task, "place")),
        value_printf("%s%s", module, map_get_bool(task, "via_ansible", false) ? " (Ansible)" : ""),
        value_string(name && !text_equal(name, module) ? name : ""));
}

static void print_indented(const char *text, int indent)
{
    autobuffer struct buffer printable = {0};
    text_add_printable(&printable, text, strlen(text));
    autofree char *trimmed = text_trim(buffer_get_text(&printable));
    autovalue struct value *lines = text_split(trimmed, '\n');
    LIST_EACH (line, lines)
        printf("%*s%s\n", indent, "", value_get_text(line));
}

/* Nodes with identical commands are grouped. */
static void print_commands(const struct value *task)
{
    autovalue struct value *row = build_task_row(task);
    list_remove(row, 1);
    autovalue struct value *title = LIST(value_ref(row));
    putchar('\n');
    table_print(title, 2);
    autovalue struct value *by_command = value_map();
    MAP_EACH (entry, map_get(task, "commands")) {
        autofree char *command = value_to_text(entry->value);
        list_add(map_ensure_list(by_command, command), value_ref(entry->key));
    }
    MAP_EACH (entry, by_command) {
        autofree char *names = text_fold_names(entry->value);
        autofree char *line =
            xasprintf("%s:%c%s", names, strchr(value_get_text(entry->key), '\n') ? '\n' : ' ',
                      value_get_text(entry->key));
        print_indented(line, 4);
    }
}

static void print_tasks(const struct plan *plan, const struct value *tasks)
{
    if (value_get_count(tasks) == 0) {
        printf("\nTasks: none%s\n", plan->scenario->workflow ? "" : " (there is no workflow.yaml)");
        return;
    }
    size_t ansible_count = 0;
    bool is_rendered = false;
    autovalue struct value *rows =
        build_heading_row((const char *[]){"PHASE", "NODES", "WHERE", "MODULE", "NAME", nullptr});
    LIST_EACH (task, tasks) {
        ansible_count += map_get_bool(task, "via_ansible", false);
        is_rendered |= map_get(task, "commands") != nullptr;
        list_add(rows, build_task_row(task));
    }
    printf("\nTasks: %zu", value_get_count(tasks));
    if (ansible_count > 0)
        printf(", %zu of them handed to Ansible", ansible_count);
    putchar('\n');
    if (!is_rendered) {
        table_print(rows, 2);
        return;
    }
    LIST_EACH (task, tasks)
        print_commands(task);
}

static void print_request(const struct value *request)
{
    if (map_get_text(request, "method")) {
        autofree char *title =
            xasprintf("%s: %s %s", map_get_text(request, "testbed"),
                      map_get_text(request, "method"), map_get_text(request, "target") ?: "");
        print_indented(title, 2);
    }
    const struct value *body = map_get(request, "body");
    autobuffer struct buffer text = {0};
    if (value_get_text(body))
        buffer_add_text(&text, value_get_text(body));
    else if (value_is_truthy(body))
        value_print_json(&text, body, (struct json_style){.indent = 2});
    if (map_get_text(request, "note"))
        buffer_printf(&text, "%snote: %s", text.length ? "\n" : "", map_get_text(request, "note"));
    if (text.length > 0)
        print_indented(text.data, 4);
}

void plan_print_text(const struct plan *plan, const struct value *requests,
                     const struct value *tasks)
{
    print_nodes(plan);
    if (value_get_count(requests) > 0)
        puts("\nRequests that deploy would send:");
    LIST_EACH (request, requests)
        print_request(request);
    print_links(plan);
    print_events(plan);
    print_tasks(plan, tasks);
}
