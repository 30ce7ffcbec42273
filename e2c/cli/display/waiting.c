/* Shows the pending work between events. */
#include "state.h"

#include "e2c/base/text.h"
#include "e2c/base/units.h"
#include "e2c/loop/loop.h"

#include <string.h>

constexpr double live_period_s = 0.1;
constexpr double plain_period_s = 0.5;
constexpr double first_reminder_s = 5; /* the interval then doubles, up to the maximum */
constexpr double max_reminder_interval_s = 300;
constexpr double failure_gathering_s = 1; /* delay for grouping equal failures */

void display_begin_waiting(struct display *display)
{
    display->busy_since = clock_now();
    display->reminder_after_s = first_reminder_s;
}

/* Formats whole seconds, so that the display does not flicker; NULL during the first second. */
static char *format_time_since(double start)
{
    double seconds = floor(clock_now() - start);
    if (seconds < 1)
        return nullptr;
    return seconds < 60 ? xasprintf("%.0f s", seconds) : format_seconds(seconds);
}

/* "waiting for node[3-4], 30 of 32 done  Run the client  (12 s)" */
static void add_task_wait(const struct screen *screen, const struct task_view *task,
                          struct buffer *lines)
{
    autovalue struct value *pending = task_view_list_pending_nodes(task);
    autofree char *nodes = text_fold_names(pending);
    size_t done_count = value_get_count(task->results);
    autobuffer struct buffer text = {0};
    buffer_printf(&text, "waiting for %s", nodes);
    if (done_count > 0)
        buffer_printf(&text, ", %zu of %zu done", done_count,
                      done_count + value_get_count(pending));
    screen_add(screen, lines, STYLE_ACCENT, "%s", text.data);
    autofree char *time = format_time_since(task->started);
    task_view_add_name(task, text.length, time, screen, lines);
}

static void add_wait(const struct display *display, const struct task_view *task,
                     struct buffer *lines)
{
    const struct screen *screen = &display->screen;
    if (task) {
        add_task_wait(screen, task, lines);
        return;
    }
    autofree char *time = format_time_since(display->busy_since);
    screen_add(screen, lines, STYLE_ACCENT, "%s", display_get_step_labels(display->step).activity);
    if (time)
        screen_add(screen, lines, STYLE_FAINT, "  (%s)", time);
}

static void add_last_output(const struct screen *screen, const char *text, struct buffer *lines)
{
    static const char margin[] = "      ";
    size_t length = strlen(text);
    size_t bytes = 0;
    uint32_t character = 0;
    for (int remaining_columns = screen_get_columns(screen) - (int)sizeof margin;
         remaining_columns > 0 && bytes < length; remaining_columns--)
        bytes += utf8_decode(text + bytes, length - bytes, &character) ?: 1;
    screen_add(screen, lines, STYLE_FAINT, "%s%.*s", margin, (int)bytes, text);
}

static void draw_live(struct display *display, const struct task_view *task)
{
    static const char *const frames[] = {"⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"};
    const struct screen *screen = &display->screen;
    autobuffer struct buffer lines = {0};
    if (!display->step_has_heading) {
        screen_add(screen, &lines, STYLE_BOLD, "%s",
                   display_get_step_labels(display->step).heading);
        buffer_add_char(&lines, '\n');
    }
    buffer_add_text(&lines, "  ");
    if (screen->has_symbols)
        screen_add(screen, &lines, STYLE_ACCENT, "%s ",
                   frames[(size_t)(clock_now() / live_period_s) % ARRAY_LEN(frames)]);
    add_wait(display, task, &lines);
    if (task && task->last_output.length > 0) {
        buffer_add_char(&lines, '\n');
        add_last_output(screen, task->last_output.data, &lines);
    }
    screen_set_live(&display->screen, &lines);
}

static void add_reminder(struct display *display, const struct task_view *task,
                         struct buffer *lines)
{
    if (clock_now() - display->busy_since < display->reminder_after_s)
        return;
    display->reminder_after_s += fmin(display->reminder_after_s, max_reminder_interval_s);
    buffer_add_text(lines, "  ");
    add_wait(display, task, lines);
    buffer_add_char(lines, '\n');
}

static void refresh_display(struct display *display)
{
    if (!display->step)
        return;
    struct task_view *task =
        display->task_count ? display->tasks[display->task_count - 1] : nullptr;
    autobuffer struct buffer lines = {0};
    if (task && value_get_count(task->unreported) > 0 &&
        clock_now() - task->unreported_since > failure_gathering_s)
        task_view_add_failures(task, display->result_directory, &display->screen, &lines);
    if (!display->screen.is_terminal)
        add_reminder(display, task, &lines);
    display_print(display, &lines);
    if (display->screen.is_terminal)
        draw_live(display, task);
}

static void run_watcher(void *context)
{
    struct display *display = context;
    double period = display->screen.is_terminal ? live_period_s : plain_period_s;
    loop_set_shielded(true);
    while (display->is_watching) {
        autoerror struct error timeout = {0};
        if (condition_wait(&display->stop, clock_now() + period, &timeout) < 0)
            refresh_display(display);
    }
}

void display_start_watching(struct display *display)
{
    display->is_watching = true;
    display->watcher = fiber_start(run_watcher, display);
}

void display_stop_watching(struct display *display)
{
    display->is_watching = false;
    condition_wake(&display->stop);
    fiber_join(STEAL(display->watcher));
    screen_set_live(&display->screen, nullptr);
}
