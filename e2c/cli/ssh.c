#include "on_node.h"

#include "e2c/base/text.h"
#include "e2c/loop/loop.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char login_shell[] =
    "for s in \"$SHELL\" /bin/bash /bin/sh; do [ -x \"$s\" ] && exec \"$s\" -l; done";

/* Reads one byte at a time, since the remaining input belongs to the remote shell. */
[[nodiscard]] static char *read_line(struct error *err)
{
    autobuffer struct buffer line = {0};
    for (char c = 0; c != '\n'; buffer_add_char(&line, c)) {
        if (read(STDIN_FILENO, &c, 1) != 1) {
            error_set(err, "no node was chosen");
            error_hint(err, "name one, as in: %s", ssh_command.example);
            error_status(err, STATUS_USAGE);
            return nullptr;
        }
    }
    return text_trim(buffer_get_text(&line));
}

/* Returns the index of the item of `names` that the user picks, by number or by name. */
[[nodiscard]] static ssize_t prompt_for_choice(const char *noun, const struct value *names,
                                               const struct value *details, struct error *err)
{
    size_t count = value_get_count(names);
    if (count == 1)
        return 0;
    for (size_t i = 0; i < count; i++) {
        autofree char *text = xasprintf("%3zu  %s  %s", i + 1, value_get_text(list_get(names, i)),
                                        details ? value_get_text(list_get(details, i)) : "");
        autobuffer struct buffer printable = {0};
        text_add_printable(&printable, text, strlen(text));
        fprintf(stderr, "%s\n", printable.data);
    }
    for (;;) {
        fprintf(stderr, "Which %s? [1-%zu] ", noun, count);
        autofree char *answer = read_line(err);
        if (!answer)
            return -1;
        for (size_t i = 0; i < count; i++) {
            autofree char *number = xasprintf("%zu", i + 1);
            if (text_equal(answer, number) ||
                strcasecmp(answer, value_get_text(list_get(names, i))) == 0)
                return (ssize_t)i;
        }
    }
}

[[nodiscard]] static int choose_layer(const struct plan *plan, struct index_set *nodes,
                                      struct error *err)
{
    const struct scenario *scenario = plan->scenario;
    autovalue struct value *layers = value_list();
    for (size_t i = 0; i < scenario->service_count; i++)
        if (scenario->services[i].quantity && !list_has_text(layers, scenario->services[i].layer))
            list_add(layers, value_string(scenario->services[i].layer));
    ssize_t selected = prompt_for_choice("layer", layers, nullptr, err);
    if (selected < 0)
        return -1;
    for (size_t i = 0; i < scenario->service_count; i++) {
        const struct service *service = &scenario->services[i];
        if (text_equal(service->layer, value_get_text(list_get(layers, (size_t)selected))))
            for (size_t n = 0; n < service->quantity; n++)
                *APPEND(nodes->items, nodes->count) = service->first_node + n;
    }
    return 0;
}

static struct value *format_node_ids(const struct plan *plan, size_t node)
{
    struct buffer ids = {0};
    for (size_t i = 0; i < plan->role_count; i++)
        if (plan->roles[i].node == node)
            buffer_printf(&ids, "%s%s", ids.length ? ", " : "", plan->roles[i].id);
    return value_from_buffer(&ids);
}

[[nodiscard]] static int choose_node(const struct plan *plan, const char *selector, size_t *node,
                                     struct error *err)
{
    autoset struct index_set nodes = {0};
    if ((selector ? on_node_select(plan, selector, &nodes, err) : choose_layer(plan, &nodes, err)) <
        0)
        return -1;
    autovalue struct value *names = value_list();
    autovalue struct value *ids = value_list();
    for (size_t i = 0; i < nodes.count; i++) {
        list_add(names, value_string(plan->nodes[nodes.items[i]]->name));
        list_add(ids, format_node_ids(plan, nodes.items[i]));
    }
    ssize_t selected = prompt_for_choice("node", names, ids, err);
    if (selected < 0 || !nodes.items)
        return -1;
    *node = nodes.items[selected];
    return 0;
}

/* Each port defaults to the other. Returns 0 when neither is given. */
[[nodiscard]] static int read_port(const struct value *flags, const char *name, const char *other,
                                   struct error *err)
{
    const char *text = map_get_text(flags, map_get_text(flags, name) ? name : other);
    if (!text && !map_get_bool(flags, "forward", false))
        return 0;
    char *end = nullptr;
    long port = text ? strtol(text, &end, 10) : 0;
    if (text && !*end && port >= 1 && port <= 65535)
        return (int)port;
    if (text)
        error_set(err, "'%s' is not a port from 1 to 65535", text);
    else
        error_set(err, "--forward needs a port");
    error_hint(err, "for instance: --forward --local-port 8080 --remote-port 80");
    return error_status(err, STATUS_USAGE);
}

[[nodiscard]] static int handle_ssh(const struct invocation *invocation, struct error *err)
{
    int local_port = read_port(invocation->flags, "local-port", "remote-port", err);
    int remote_port =
        local_port < 0 ? -1 : read_port(invocation->flags, "remote-port", "local-port", err);
    if (remote_port < 0)
        return -1;
    const char *directory = value_get_text(list_get(invocation->operands, 0));
    const char *selector = value_get_text(list_get(invocation->operands, 1));
    scoped(deployment) struct deployment *deployment = deployment_attach(directory, err);
    size_t index = 0;
    if (!deployment || choose_node(deployment_get_plan(deployment), selector, &index, err) < 0)
        return -1;
    loop_catch_signals();
    if (deployment_connect(deployment, &(struct index_set){&index, 1}, err) < 0)
        return -1;

    const struct node *node = deployment_get_plan(deployment)->nodes[index];
    if (remote_port)
        return forward_port(node, local_port, remote_port, err);
    autovalue struct value *words = value_get_count(invocation->trailing)
                                        ? value_ref(invocation->trailing)
                                        : LIST(value_string(login_shell));
    return on_node_run(node, words, map_get_text(invocation->flags, "user"), isatty(STDIN_FILENO),
                       err);
}

const struct command ssh_command = {
    .name = "ssh",
    .operands = "SCENARIO [SELECTOR] [-- COMMAND...]",
    .summary = "open a shell on a node, or forward one of its ports",
    .example = "e2c ssh scenarios/hello 'cloud.*'",
    .flags =
        (const struct flag[]){
            {"user", 'u', "NAME", "the account to log in as"},
            {"forward", 'f', nullptr, "forward a port, and open no shell"},
            {"local-port", 'l', "PORT", "the port to open on this machine's loopback"},
            {"remote-port", 'r', "PORT", "the node's port; each of the two defaults to the other"},
            {0},
        },
    .run = handle_ssh,
};
