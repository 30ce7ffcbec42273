#include "display.h"

#include "state.h"

#include "e2c/base/similar_text.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"
#include "e2c/record/record.h"
#include "e2c/record/task_call.h"

#include <string.h>

/* After a step's first link changes, one is shown for each interval. */
constexpr size_t MAX_UNFOLDED_CHANGE_COUNT = 10;
constexpr double CHANGE_INTERVAL_S = 10;

struct display *display_create(FILE *stream)
{
    struct display *display = xcalloc(1, sizeof *display);
    display->screen = screen_create(stream);
    return display;
}

void display_destroy(struct display *display)
{
    if (!display)
        return;
    for (size_t i = 0; i < display->task_count; i++)
        task_view_destroy(display->tasks[i]);
    free(display->tasks);
    value_unref(display->step);
    value_unref(display->message_groups);
    value_unref(display->link_changes.latest);
    free(display->result_directory);
    buffer_clear(&display->failure_text);
    buffer_clear(&display->screen.live);
    free(display);
}

struct display *display_get_stderr(void)
{
    static struct display *display;
    if (!display)
        display = display_create(stderr);
    return display;
}

void display_configure(struct display *display, struct display_options options)
{
    display->options = options;
}

static const struct step_labels step_labels[] = {
    {"nodes", "nodes", "getting the nodes"},
    {"services", "services", "deploying the services"},
    {"network", "network", "shaping and measuring the links"},
    {"network_check", "network", "measuring the links"},
    {"network_removal", "network", "removing the shaping"},
    {"jobs", "async jobs", "waiting for async jobs"},
    {"services_check", "services", "checking the services"},
    {"services_finalize", "services", "finalizing the services"},
    {"cleanup", "cleanup", "ending the last launch's work"},
    {"release", "release", "freeing the nodes"},
};

struct step_labels display_get_step_labels(const struct value *step)
{
    const char *name = map_get_text(step, "step") ?: "";
    for (size_t i = 0; i < ARRAY_LEN(step_labels); i++) {
        if (text_equal(name, step_labels[i].step))
            return step_labels[i];
    }
    return (struct step_labels){name, name, "running"};
}

void display_print(struct display *display, const struct buffer *lines)
{
    autobuffer struct buffer output = {0};
    if (display->step && !display->step_has_heading && lines->length > 0) {
        const char *app_conf = map_get_text(display->step, "app_conf");
        screen_add(&display->screen, &output, STYLE_BOLD, "%s",
                   display_get_step_labels(display->step).heading);
        if (app_conf)
            screen_add(&display->screen, &output, STYLE_ACCENT, " [%s]", app_conf);
        buffer_add_char(&output, '\n');
        display->step_has_heading = true;
        screen_set_live(&display->screen, nullptr);
    }
    buffer_add(&output, buffer_get_text(lines), lines->length);
    screen_print(&display->screen, &output);
}

static void add_progress(const struct display *display, enum text_style mark, const char *text,
                         struct buffer *lines)
{
    if (display->step)
        screen_add_mark(&display->screen, lines, mark);
    text_add_printable(lines, text, strlen(text));
    buffer_add_char(lines, '\n');
}

/* A phase's error repeats what its failed task has just shown, so it is saved for the run's last
 * line. */
static bool save_failure_text(struct display *display, const struct value *event)
{
    const char *kind = map_get_text(event, "error_kind");
    if (!display->step_has_failed_task ||
        !(text_equal(kind, "task_failed") || text_equal(kind, "node_lost")))
        return false;
    const char *text = map_get_text(event, "text") ?: "";
    buffer_printf(&display->failure_text, "%s%s", display->failure_text.length > 0 ? "; " : ": ",
                  text);
    return true;
}

static void add_message(struct display *display, const struct value *event, struct buffer *lines)
{
    const struct screen *screen = &display->screen;
    const char *level = map_get_text(event, "level") ?: "info";
    const char *text = map_get_text(event, "text") ?: "";
    if (text_equal(level, "debug") && !display->options.debug)
        return;
    if (text_equal(level, "error") && save_failure_text(display, event))
        return;
    if (text_equal(level, "info") && !map_get_text(event, "place")) {
        add_progress(display, STYLE_FAINT, text, lines);
    } else {
        enum text_style tone = text_equal(level, "warning") ? STYLE_WARNING : STYLE_ACCENT;
        screen_add(screen, lines, STYLE_BOLD, "%s: ", map_get_text(event, "place") ?: "e2c");
        screen_add(screen, lines, text_equal(level, "error") ? STYLE_ERROR : tone, "%s: ", level);
        const char *rest = strchrnul(text, '\n');
        text_add_printable(lines, text, (size_t)(rest - text));
        buffer_add_char(lines, '\n');
        if (*rest)
            screen_add_block(screen, lines, "    ", rest + 1, strlen(rest + 1));
    }
    const char *hint = map_get_text(event, "hint");
    if (hint)
        screen_add_block(screen, lines, "    hint: ", hint, strlen(hint));
}

static void on_message(struct display *display, const struct value *event, struct buffer *lines)
{
    bool is_foldable = display->message_groups &&
                       text_is_one_of(map_get_text(event, "level"),
                                      (const char *[]){"note", "warning", "error", nullptr});
    if (!is_foldable || similar_messages_admit(display->message_groups, event))
        add_message(display, event, lines);
}

static void add_folded_messages(struct display *display, struct buffer *lines)
{
    autovalue struct value *summaries = similar_messages_summarize(display->message_groups);
    LIST_EACH (summary, summaries)
        add_message(display, summary, lines);
}

static void on_link_checked(struct display *display, const struct value *event,
                            struct buffer *lines)
{
    const char *verdict = map_get_text(event, "verdict");
    enum text_style mark = verdict ? STYLE_WARNING : STYLE_ACCENT;
    if (text_equal(verdict, "ok") || text_equal(verdict, "mismatch"))
        mark = text_equal(verdict, "ok") ? STYLE_SUCCESS : STYLE_ERROR;
    add_progress(display, mark, map_get_text(event, "text") ?: "", lines);
}

static void add_latest_link_change(struct display *display, struct buffer *lines)
{
    struct link_change_view *changes = &display->link_changes;
    autovalue struct value *event = STEAL(changes->latest);
    if (!event)
        return;
    autobuffer struct buffer text = {0};
    buffer_add_text(&text, map_get_text(event, "text") ?: "");
    if (changes->folded_count)
        buffer_printf(&text, " (after %zu event%s not shown)", changes->folded_count,
                      changes->folded_count == 1 ? "" : "s");
    add_progress(display, STYLE_ACCENT, buffer_get_text(&text), lines);
    *changes = (struct link_change_view){.shown_count = changes->shown_count + 1,
                                         .shown_at_s = map_get_float(event, "asked_s", 0)};
}

static void on_link_changed(struct display *display, const struct value *event,
                            struct buffer *lines)
{
    struct link_change_view *changes = &display->link_changes;
    changes->folded_count += changes->latest != nullptr;
    value_unref(changes->latest);
    changes->latest = value_ref(event);
    if (changes->shown_count < MAX_UNFOLDED_CHANGE_COUNT ||
        map_get_float(event, "asked_s", 0) >= changes->shown_at_s + CHANGE_INTERVAL_S)
        add_latest_link_change(display, lines);
}

static void on_run_ended(struct display *display, const struct value *event, struct buffer *lines)
{
    add_folded_messages(display, lines);
    value_unref(STEAL(display->message_groups));
    const char *status = map_get_text(event, "status") ?: "";
    bool is_ok = text_equal(status, "ok");
    autofree char *time = format_seconds(map_get_float(event, "seconds", 0));
    screen_add(&display->screen, lines, is_ok ? STYLE_SUCCESS : STYLE_ERROR, "%s",
               is_ok ? "done" : status);
    screen_add(&display->screen, lines, STYLE_PLAIN, " %s %s", is_ok ? "in" : "after", time);
    if (map_get_bool(event, "stubbed", false))
        screen_add(&display->screen, lines, STYLE_WARNING, ", with stubbed programs");
    autofree char *allowed = violations_join_checks(map_get(event, "violations"), true);
    autofree char *violated = violations_join_checks(map_get(event, "violations"), false);
    if (allowed)
        screen_add(&display->screen, lines, STYLE_WARNING, ", with allowed violations (%s)",
                   allowed);
    if (violated)
        screen_add(&display->screen, lines, STYLE_ERROR, ", with violations (%s)", violated);
    screen_add(&display->screen, lines, STYLE_PLAIN, "%s", buffer_get_text(&display->failure_text));
    buffer_clear(&display->failure_text);
    buffer_add_char(lines, '\n');
}

static void on_step_started(struct display *display, const struct value *event, struct buffer *)
{
    value_unref(display->step);
    display->step = value_ref(event);
    display->step_has_heading = false;
    display->step_has_failed_task = false;
    display_begin_waiting(display);
}

static void end_task(struct display *display, size_t index, double seconds, struct buffer *lines)
{
    struct task_view *task = display->tasks[index];
    task_view_flush_calls(task, &display->screen, lines);
    task_view_flush_output(task, &display->screen, lines);
    bool has_failed = task_view_has_failed(task);
    display->step_has_failed_task |= has_failed;
    if (!display->options.failures_only || has_failed)
        task_view_add_summary(task, seconds, &display->screen, lines);
    task_view_add_failures(task, display->result_directory, &display->screen, lines);
    task_view_destroy(task);
    display->tasks[index] = display->tasks[--display->task_count];
    screen_set_live(&display->screen, nullptr);
    display_begin_waiting(display);
}

static void on_step_ended(struct display *display, const struct value *, struct buffer *)
{
    autobuffer struct buffer unfinished = {0};
    while (display->task_count > 0)
        end_task(display, 0, 0, &unfinished);
    add_latest_link_change(display, &unfinished);
    display->link_changes.shown_count = 0;
    add_folded_messages(display, &unfinished);
    screen_set_live(&display->screen, nullptr);
    display_print(display, &unfinished);
    value_unref(STEAL(display->step));
}

static void on_run_started(struct display *display, const struct value *event, struct buffer *lines)
{
    on_step_ended(display, event, lines); /* in a replay, ends the step of a killed command */
    value_unref(display->message_groups);
    display->message_groups = value_map();
    free(display->result_directory);
    display->result_directory = xstrdup(map_get_text(event, "folder"));
}

static void on_task_started(struct display *display, const struct value *event, struct buffer *)
{
    *APPEND(display->tasks, display->task_count) = task_view_create(event);
    display_begin_waiting(display);
}

/* The index of the event's task, or task_count. */
static size_t find_task(const struct display *display, const struct value *event)
{
    size_t index = 0;
    while (index < display->task_count &&
           map_get_int(display->tasks[index]->start, "task", 0) != map_get_int(event, "task", 0))
        index++;
    return index;
}

static void on_task_call(struct display *display, const struct value *event, struct buffer *)
{
    size_t index = find_task(display, event);
    if (index < display->task_count && display->options.calls)
        task_call_add_to_groups(display->tasks[index]->calls, event);
}

void display_flush_calls(struct display *display)
{
    autobuffer struct buffer lines = {0};
    for (size_t i = 0; i < display->task_count; i++)
        task_view_flush_calls(display->tasks[i], &display->screen, &lines);
    display_print(display, &lines);
}

static void on_task_output(struct display *display, const struct value *event, struct buffer *lines)
{
    size_t index = find_task(display, event);
    if (index < display->task_count && (display->options.output || display->screen.is_terminal))
        task_view_record_output(display->tasks[index], event, &display->screen,
                                display->options.output ? lines : nullptr);
}

static void on_task_result(struct display *display, const struct value *event, struct buffer *)
{
    size_t index = find_task(display, event);
    if (index < display->task_count)
        task_view_record_result(display->tasks[index], event);
}

static void on_task_ended(struct display *display, const struct value *event, struct buffer *lines)
{
    size_t index = find_task(display, event);
    if (index < display->task_count)
        end_task(display, index, map_get_float(event, "seconds", 0), lines);
}

static const struct {
    const char *kind;
    void (*show)(struct display *display, const struct value *event, struct buffer *lines);
} handlers[] = {
    {"task_output", on_task_output},   {"task_result", on_task_result},
    {"task_started", on_task_started}, {"task_ended", on_task_ended},
    {"step_started", on_step_started}, {"step_ended", on_step_ended},
    {"run_started", on_run_started},   {"run_ended", on_run_ended},
    {"link_checked", on_link_checked}, {"link_changed", on_link_changed},
    {"message", on_message},           {"task_call", on_task_call},
};

void display_event(const char *kind, const struct value *event, void *context)
{
    for (size_t i = 0; i < ARRAY_LEN(handlers); i++) {
        if (!text_equal(kind, handlers[i].kind))
            continue;
        autobuffer struct buffer lines = {0};
        handlers[i].show(context, event, &lines);
        display_print(context, &lines);
        return;
    }
}
