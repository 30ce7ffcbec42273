#include "event_log.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/validity/validity.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* It allows for a hypervisor's pauses. */
constexpr double LATENESS_TOLERANCE_S = 0.25;

static const char EVENT_KIND[] = "link_changed";

double get_event_time_s(const struct plan *plan, size_t event_index)
{
    return (double)plan->events[event_index].event->at_us / 1e6;
}

struct event_log event_log_create(const struct network_config *config)
{
    const struct plan *plan = config->plan;
    struct event_log log = {config, .nodes = xcalloc(plan->node_count + 1, sizeof *log.nodes),
                            .pending_node_counts = xcalloc(plan->event_count + 1, sizeof(size_t))};
    for (size_t node = 0; node < plan->node_count; node++) {
        const struct index_set *events = &config->events_by_node[node];
        for (size_t i = 0; i < events->count; i++)
            log.pending_node_counts[events->items[i]]++;
    }
    return log;
}

void event_log_clear(struct event_log *log)
{
    for (size_t node = 0; node < log->config->plan->node_count; node++)
        free(log->nodes[node].applied_s);
    free(log->nodes);
    free(log->pending_node_counts);
}

int event_log_load_recorded(struct event_log *log, const char *result_directory, struct error *err)
{
    autofree char *path = path_join(result_directory, "events.jsonl");
    FILE *file = fopen(path, "re");
    if (!file)
        return error_errno(err, "cannot read %s", path);
    autofree char *line = nullptr;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, file)) > 0;) {
        autoerror struct error truncated = {0};
        autovalue struct value *event =
            strstr(line, EVENT_KIND) ? value_from_json(line, (size_t)length, &truncated) : nullptr;
        log->recorded_count +=
            text_equal(map_get_text(event, "event"), EVENT_KIND) &&
            fabs(map_get_float(event, "launch_time", 0) - log->launch_time) < 1e-6;
    }
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): autofree frees `line` */
    int status = ferror(file) ? error_errno(err, "cannot read %s", path) : 0;
    fclose(file);
    return status;
}

size_t event_log_get_pending_event(const struct event_log *log, size_t node)
{
    const struct index_set *events = &log->config->events_by_node[node];
    size_t position = log->nodes[node].applied_count;
    return position < events->count ? events->items[position] : SIZE_MAX;
}

void event_log_add_status(struct event_log *log, size_t node, const struct timeline_status *status)
{
    struct node_log *node_log = &log->nodes[node];
    for (size_t i = 0; i < status->applied_s_count && isfinite(status->applied_s[i]); i++) {
        size_t event_index = event_log_get_pending_event(log, node);
        if (event_index == SIZE_MAX)
            break;
        log->pending_node_counts[event_index]--;
        node_log->start_wall_time = status->start_wall_time;
        *APPEND(node_log->applied_s, node_log->applied_count) = status->applied_s[i];
    }
}

static char *describe_event(const struct plan *plan, const struct link_event *event)
{
    autofree char *src = fold_node_names(plan, &event->link.src);
    autofree char *dst = fold_node_names(plan, &event->link.dst);
    autofree char *shape = shape_describe(&event->link.rule->shape);
    const char *const effects[] = {
        [LINK_CHANGE] = shape, [LINK_CUT] = "cut", [LINK_HEAL] = "healed"};
    return xasprintf("%s %s %s: %s", src, event->link.rule->symmetric ? "<->" : "->", dst,
                     effects[event->event->action]);
}

static void emit_link_changed(const struct event_log *log, size_t index, double applied_s,
                              const struct value *node_times)
{
    static const char *const actions[] = {
        [LINK_CHANGE] = "change", [LINK_CUT] = "cut", [LINK_HEAL] = "heal"};
    const struct plan *plan = log->config->plan;
    const struct link_event *event = &plan->events[index];
    const struct network_rule *rule = event->link.rule;
    autofree char *description = describe_event(plan, event);
    autofree char *location = source_location_format(rule->location);
    event_emit(
        EVENT_KIND,
        MAP({"time", value_float(round((log->launch_time + applied_s) * 1e6) / 1e6)},
            {"text", value_printf("%s, at %.3f s", description, applied_s)},
            {"description", value_string(description)}, {"place", value_string(location)},
            {"action", value_string(actions[event->event->action])}, {"src", value_ref(rule->src)},
            {"dst", value_ref(rule->dst)}, {"symmetric", value_bool(rule->symmetric)},
            {"shape", shape_to_value(&rule->shape)},
            {"asked_s", value_float(get_event_time_s(plan, index))},
            {"applied_s", value_float(applied_s)}, {"launch_time", value_float(log->launch_time)},
            {"node_times", value_ref(node_times)}));
}

/* Moves those of `nodes` that have the event past it, and adds their times to `node_times`. Returns
 * the latest time since the start, or 0. */
static double take_node_times(struct event_log *log, size_t index, const struct index_set *nodes,
                              struct value *node_times)
{
    double latest_s = 0;
    for (size_t i = 0; i < nodes->count; i++) {
        size_t node = nodes->items[i];
        const struct index_set *events = &log->config->events_by_node[node];
        struct node_log *node_log = &log->nodes[node];
        size_t position = node_log->next_position;
        if (position >= node_log->applied_count || events->items[position] != index)
            continue;
        node_log->next_position++;
        latest_s = fmax(latest_s, node_log->applied_s[position]);
        map_set(node_times, log->config->plan->nodes[node]->name,
                value_float(node_log->start_wall_time + node_log->applied_s[position]));
    }
    return latest_s;
}

static void evaluate_event(struct event_log *log, size_t index, double elapsed_s)
{
    const struct plan *plan = log->config->plan;
    const struct link_rule *link = &plan->events[index].link;
    autovalue struct value *node_times = value_map();
    double at_s = get_event_time_s(plan, index);
    double applied_s = fmax(at_s, take_node_times(log, index, &link->src, node_times));
    applied_s = fmax(applied_s, take_node_times(log, index, &link->dst, node_times));
    /* A node applies events until the stop reaches it, which a lost connection delays. */
    double end_s = elapsed_s + (value_get_count(node_times) ? LATENESS_TOLERANCE_S : 0);
    if (log->pending_node_counts[index] || at_s > end_s) {
        if (!log->missed_count++)
            log->first_missed_index = index;
        return;
    }
    /* The first task waits for the events at 0 s. */
    if (at_s > 0 && applied_s - at_s > LATENESS_TOLERANCE_S) {
        log->late_count++;
        if (applied_s - at_s > log->max_lateness_s) {
            log->max_lateness_s = applied_s - at_s;
            log->latest_index = index;
        }
    }
    if (index >= log->recorded_count)
        emit_link_changed(log, index, applied_s, node_times);
}

void event_log_emit(struct event_log *log, double elapsed_s, bool is_final)
{
    const struct plan *plan = log->config->plan;
    for (; log->next_index < plan->event_count; log->next_index++) {
        bool is_due = get_event_time_s(plan, log->next_index) <= elapsed_s;
        if (!is_final && (!is_due || log->pending_node_counts[log->next_index]))
            return;
        evaluate_event(log, log->next_index, elapsed_s);
    }
}

void event_log_report_late(const struct event_log *log)
{
    if (!log->late_count)
        return;
    const struct plan *plan = log->config->plan;
    const struct link_event *event = &plan->events[log->latest_index];
    autofree char *description = describe_event(plan, event);
    violation_report(CHECK_EVENT_MISSED, event->link.rule->location,
                     "%zu of %zu events took effect late: the event at %g s (%s) by %.2f s, with a "
                     "tolerance of %.2f s",
                     log->late_count, plan->event_count, get_event_time_s(plan, log->latest_index),
                     description, log->max_lateness_s, LATENESS_TOLERANCE_S);
}

void event_log_report_missed(const struct event_log *log, const char *cause, const char *advice)
{
    if (!log->missed_count)
        return;
    const struct plan *plan = log->config->plan;
    const struct link_event *event = &plan->events[log->first_missed_index];
    autofree char *description = describe_event(plan, event);
    violation_report(CHECK_EVENT_MISSED, event->link.rule->location,
                     "%zu of %zu events never took effect: %s, before the event at %g s (%s)%s",
                     log->missed_count, plan->event_count, cause,
                     get_event_time_s(plan, log->first_missed_index), description, advice);
}
