/* `status` and `get-output-dir`: a scenario's leases and result directory. */
#include "display/screen.h"
#include "running.h"

#include "e2c/base/clock.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"
#include "e2c/engine/status.h"
#include "e2c/record/record.h"

#include <inttypes.h>

static void add_row(const struct screen *screen, struct buffer *lines, const char *label,
                    char *text)
{
    autofree char *owned_text = text;
    screen_add(screen, lines, STYLE_FAINT, "  %-9s", label);
    screen_add(screen, lines, STYLE_PLAIN, "%s", owned_text);
    buffer_add_char(lines, '\n');
}

static char *describe_lease(const struct value *lease)
{
    autovalue struct value *names = value_list();
    LIST_EACH (node, map_get(lease, "nodes"))
        list_add(names, value_ref(map_get(node, "name")));
    autofree char *nodes = text_fold_names(names);
    struct buffer text = {0};
    buffer_printf(&text, "%s%son %s: %s", nodes, *nodes ? " " : "", map_get_text(lease, "provider"),
                  map_get_text(lease, "state"));
    double seconds = map_get_float(lease, "seconds_left", 0);
    autofree char *left = format_seconds(seconds);
    if (text_equal(map_get_text(lease, "state"), "ended"))
        buffer_add_text(&text, "; `e2c destroy` clears what is left");
    else if (text_equal(map_get_text(lease, "state"), "not freed"))
        buffer_add_text(&text, "; `e2c destroy` tries again");
    else if (seconds > 0)
        buffer_printf(&text, ", %s left", left);
    return buffer_steal(&text);
}

static void add_lease(const struct screen *screen, struct buffer *lines, const struct value *lease,
                      bool with_nodes)
{
    add_row(screen, lines, "nodes", describe_lease(lease));
    if (map_get_bool(lease, "incompatible", false))
        add_row(screen, lines, "",
                xstrdup("started by another release of e2c; this one can only `destroy` them or "
                        "`deploy --fresh`"));
    const struct value *reservation = map_get(lease, "reservation");
    if (map_get_text(reservation, "text"))
        add_row(screen, lines, "", xstrdup(map_get_text(reservation, "text")));
    double wait_s = map_get_float(reservation, "starts_at", 0) - clock_wall();
    if (wait_s > 0) {
        autofree char *time = format_seconds(ceil(wait_s));
        add_row(screen, lines, "", xasprintf("expected to start in %s", time));
    }
    if (!with_nodes || !text_equal(map_get_text(lease, "state"), "live"))
        return;
    LIST_EACH (node, map_get(lease, "nodes")) {
        autofree char *ids = text_join(map_get(node, "ids"), ", ");
        add_row(screen, lines, "",
                xasprintf("%-8s %-15s %s", map_get_text(node, "name"),
                          map_get_text(node, "address") ?: "", ids));
    }
}

static char *describe_run(const struct value *run)
{
    const char *status = map_get_text(run, "status");
    struct buffer text = {0};
    buffer_printf(&text, "%s: %s", path_get_basename(map_get_text(run, "folder")), status);
    if (map_get_bool(run, "finalized", false))
        buffer_add_text(&text, ", finalized");
    else if (map_get_text(run, "step"))
        buffer_printf(&text, text_equal(status, "running") ? " %s" : ", last step %s",
                      map_get_text(run, "step"));
    if (map_get_bool(run, "stubbed", false))
        buffer_add_text(&text, ", stubbed");
    return buffer_steal(&text);
}

static void print_scenario(const struct value *status, bool with_nodes)
{
    struct screen screen = screen_create(stdout);
    autobuffer struct buffer lines = {0};
    screen_add(&screen, &lines, STYLE_BOLD, "%s", map_get_text(status, "scenario"));
    if (map_get_bool(status, "deleted", false))
        screen_add(&screen, &lines, STYLE_PLAIN, " (deleted; `e2c destroy` still takes this path)");
    buffer_add_char(&lines, '\n');
    const struct value *command = map_get(status, "command");
    if (map_get(command, "argv")) {
        autofree char *words = text_join(map_get(command, "argv"), " ");
        add_row(&screen, &lines, "command",
                xasprintf("%s (process %" PRId64 ")", words, map_get_int(command, "pid", 0)));
    }
    const struct value *run = map_get(status, "run");
    if (value_is(run, VALUE_MAP))
        add_row(&screen, &lines, "run", describe_run(run));
    LIST_EACH (violation, map_get(run, "violations"))
        add_row(&screen, &lines, map_get_bool(violation, "allowed", false) ? "allowed" : "violated",
                xasprintf("%s: %s", map_get_text(violation, "check") ?: "",
                          map_get_text(violation, "message") ?: ""));
    LIST_EACH (lease, map_get(status, "leases"))
        add_lease(&screen, &lines, lease, with_nodes);
    if (value_get_count(map_get(status, "leases")) == 0)
        add_row(&screen, &lines, "nodes", xstrdup("none held"));
    screen_print(&screen, &lines);
}

[[nodiscard]] static int handle_status(const struct invocation *invocation, struct error *err)
{
    bool has_scenario = value_get_count(invocation->operands) > 0;
    autovalue struct value *directories =
        has_scenario ? value_ref(invocation->operands) : status_list_scenarios();
    autovalue struct value *deployments = value_list();
    int result = STATUS_OK;
    LIST_EACH (directory, directories) {
        struct value *scenario_status = status_describe_scenario(value_get_text(directory), err);
        if (scenario_status) {
            list_add(deployments, scenario_status);
        } else if (has_scenario) {
            return -1;
        } else {
            event_error(err);
            result = STATUS_FAILED;
        }
    }
    if (map_get_bool(invocation->flags, "json", false)) {
        autovalue struct value *document =
            MAP({"format", value_int(STATUS_FORMAT)}, {"deployments", STEAL(deployments)});
        print_json(document);
        return result;
    }
    LIST_EACH (deployment, deployments)
        print_scenario(deployment, has_scenario);
    if (value_get_count(directories) == 0)
        puts("e2c holds no nodes");
    return result;
}

const struct command status_command = {
    .name = "status",
    .operands = "[SCENARIO]",
    .summary = "show what one scenario, or every one, holds and does",
    .example = "e2c status scenarios/hello",
    .flags = (const struct flag[]){{"json", 0, nullptr, "print JSON"}, {nullptr}},
    .run = handle_status,
};

[[nodiscard]] static int handle_get_output_dir(const struct invocation *invocation,
                                               struct error *err)
{
    autofree char *scenario = path_resolve(value_get_text(list_get(invocation->operands, 0)), err);
    autofree char *directory = scenario ? result_find_newest(scenario, err) : nullptr;
    if (!directory)
        return error_status(err, STATUS_USAGE);
    puts(directory);
    return STATUS_OK;
}

const struct command get_output_dir_command = {
    .name = "get-output-dir",
    .operands = "SCENARIO",
    .summary = "print the latest result or sweep directory",
    .example = "cd \"$(e2c get-output-dir scenarios/hello)\"",
    .run = handle_get_output_dir,
};
