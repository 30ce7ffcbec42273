#include "svg.h"

#include "e2c/base/text.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

enum { LEGEND_ROW = 19, KEY_WIDTH = 18, MAX_KEY_WIDTH = 300, EVENT_BADGE = 8, MAX_EVENT_KEYS = 3 };

void svg_begin(struct buffer *out, const char *title, double width, double height,
               const char *hover)
{
    html_printf(out,
                "<figure style=\"--width:%.0fpx\"><svg viewBox=\"0 0 %.0f %.0f\" role=\"img\" "
                "aria-label=\"%s\"",
                width, width, height, title);
    if (hover)
        html_printf(out, " data-hover=\"%s\"", hover);
    buffer_add_text(out, ">\n");
}

void svg_end(struct buffer *out)
{
    buffer_add_text(out, "</svg></figure>\n");
}

void svg_add_text(struct buffer *out, const char *class, double x, double y, const char *text)
{
    html_printf(out, "<text class=\"%s\" x=\"%.1f\" y=\"%.1f\">%s</text>\n", class, x, y, text);
}

void svg_add_line(struct buffer *out, const char *class, struct box ends)
{
    html_printf(out, "<path class=\"%s\" d=\"M%.1f %.1fL%.1f %.1f\"/>\n", class, ends.left,
                ends.top, ends.right, ends.bottom);
}

void svg_add_rect(struct buffer *out, const char *class, struct box box, const char *tooltip)
{
    html_printf(out, "<rect class=\"%s\" x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\"",
                class, box.left, box.top, box.right - box.left, box.bottom - box.top);
    if (tooltip)
        html_printf(out, "><title>%s</title></rect>\n", tooltip);
    else
        buffer_add_text(out, "/>\n");
}

void svg_add_cross(struct buffer *out, double x, double y, const char *tooltip)
{
    html_printf(out, "<g class=\"cross\">");
    if (tooltip)
        html_printf(out, "<title>%s</title>", tooltip);
    html_printf(
        out,
        "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"7.5\"/><path d=\"M%.1f %.1fl6 6m0-6l-6 6\"/></g>\n", x,
        y, x - 3, y - 3);
}

/* Advances `*text` by one character, and returns its width in DejaVu Sans, the widest common
 * font. */
static double measure_next_character(const char **text)
{
    uint32_t c = 0;
    size_t size = utf8_decode(*text, strnlen(*text, 4), &c);
    *text += size ?: 1;
    if (size == 0 || c < ' ' || (c >= 0x7f && c < 0xa0))
        return 2.4 * FONT_SIZE * (double)(size ?: 1); /* shown as \xNN */
    if (c > 0x7f)
        return (c < 0x2000 ? 0.7 : 1.05) * FONT_SIZE;
    if (strchr("ijl.,:;'|!/()[]-ftrI ", (int)c))
        return 0.37 * FONT_SIZE;
    if (strchr("mwMW%@<>=+&#", (int)c))
        return 0.95 * FONT_SIZE;
    return (isupper((int)c) ? 0.72 : 0.63) * FONT_SIZE;
}

double measure_text(const char *text)
{
    double width = 0;
    while (*text)
        width += measure_next_character(&text);
    return width;
}

/* Returns the number of bytes of `text` that fit in `width`. */
static int measure_fitting_prefix(const char *text, double width)
{
    const char *end = text;
    for (const char *next = text; *next && (width -= measure_next_character(&next)) >= 0;)
        end = next;
    return (int)(end - text);
}

struct label fit_text(const char *text, double width)
{
    if (!text[measure_fitting_prefix(text, width)])
        return label_printf("%s", text);
    return label_printf("%.*s…", measure_fitting_prefix(text, width - FONT_SIZE), text);
}

struct label fit_name(const char *name, double width)
{
    double excess = measure_text(name) - width;
    if (excess <= 0)
        return label_printf("%s", name);
    int head = measure_fitting_prefix(name, (width - FONT_SIZE) / 2);
    const char *tail = name + head;
    for (excess += FONT_SIZE; *tail && excess > 0;)
        excess -= measure_next_character(&tail);
    return label_printf("%.*s…%s", head, name, tail);
}

struct label format_host_label(const char *name)
{
    size_t length = isalpha((unsigned char)*name) ? strcspn(name, ".") : strlen(name);
    bool is_numbered = strcspn(name, "0123456789") < length;
    return label_printf("%.*s", (int)(is_numbered ? length : strlen(name)), name);
}

struct legend legend_create(double left, double right, double y)
{
    return (struct legend){.left = left, .right = right, .x = left, .y = y};
}

void legend_add(struct legend *legend, enum key_shape shape, const char *class, const char *text)
{
    struct label label = fit_name(text, MAX_KEY_WIDTH);
    double width = KEY_WIDTH + 6 + measure_text(label.text);
    if (legend->x > legend->left && legend->x + width > legend->right) {
        legend->x = legend->left;
        legend->y += LEGEND_ROW;
    }
    double x = legend->x, y = legend->y - 4.5;
    if (shape == KEY_LINE)
        svg_add_line(&legend->markup, class, (struct box){x, y, x + KEY_WIDTH, y});
    else if (shape == KEY_CROSS)
        svg_add_cross(&legend->markup, x + KEY_WIDTH - 7, y, nullptr);
    else if (shape == KEY_INTERVAL)
        html_printf(&legend->markup, "<path class=\"%s\" d=\"M%.1f %.1fh8m-4 0v12m-4 0h8\"/>\n",
                    class, x + KEY_WIDTH - 10, y - 6);
    else if (shape == KEY_AREA)
        svg_add_rect(&legend->markup, class, (struct box){x, y - 5, x + KEY_WIDTH, y + 5}, nullptr);
    else
        html_printf(&legend->markup, "<circle class=\"%s\" cx=\"%.1f\" cy=\"%.1f\" r=\"5\"/>\n",
                    class, x + KEY_WIDTH - 6, y);
    svg_add_text(&legend->markup, "key", x + KEY_WIDTH + 6, legend->y, label.text);
    legend->x += width + 16;
}

void legend_finish(struct legend *legend, struct buffer *out)
{
    buffer_printf(out, "<g class=\"legend\">%s</g>\n", buffer_get_text(&legend->markup));
    buffer_clear(&legend->markup);
}

double box_get_x(const struct box *box, const struct axis *axis, double value)
{
    return box->left + axis_get_fraction(axis, value) * (box->right - box->left);
}

double box_get_y(const struct box *box, const struct axis *axis, double value)
{
    return box->bottom - axis_get_fraction(axis, value) * (box->bottom - box->top);
}

void svg_add_left_axis(struct buffer *out, const struct box *plot, const struct axis *axis,
                       const char *title)
{
    double widest = 24;
    for (size_t i = 0; i < axis_count_ticks(axis); i++) {
        double y = box_get_y(plot, axis, axis_get_tick(axis, i));
        struct label label = axis_format_tick(axis, i);
        svg_add_line(out, "grid", (struct box){plot->left, y, plot->right, y});
        svg_add_text(out, "tick end", plot->left - 8, y + 4.5, label.text);
        widest = fmax(widest, measure_text(label.text));
    }
    html_printf(out,
                "<text class=\"middle\" transform=\"translate(%.1f %.1f) rotate(-90)\">%s</text>\n",
                fmax(plot->left - widest - 20, FONT_SIZE), (plot->top + plot->bottom) / 2,
                fit_text(title, plot->bottom - plot->top + 30).text);
}

void svg_add_bottom_axis(struct buffer *out, const struct box *plot, const struct axis *axis,
                         const char *title)
{
    svg_add_line(out, "axis", (struct box){plot->left, plot->bottom, plot->right, plot->bottom});
    double occupied_until = -INFINITY;
    for (size_t i = 0; i < axis_count_ticks(axis); i++) {
        double x = box_get_x(plot, axis, axis_get_tick(axis, i));
        struct label label = axis_format_tick(axis, i);
        double endpoint = measure_text(label.text) / 2;
        svg_add_line(out, "axis", (struct box){x, plot->bottom, x, plot->bottom + 5});
        if (x - endpoint < occupied_until)
            continue;
        svg_add_text(out, "tick middle", x, plot->bottom + 19, label.text);
        occupied_until = x + endpoint + 6;
    }
    svg_add_text(out, "middle", (plot->left + plot->right) / 2, plot->bottom + 38,
                 fit_text(title, plot->right - plot->left).text);
}

void time_axis_clear(struct time_axis *time_axis)
{
    free(time_axis->phases);
    free(time_axis->events);
}

double time_axis_get_x(const struct time_axis *time_axis, double time)
{
    double fraction = (time - time_axis->start) / (time_axis->end - time_axis->start);
    return PLOT_LEFT + fmin(fmax(fraction, 0), 1) * (PLOT_RIGHT - PLOT_LEFT);
}

/* With few events the legend describes each, so that a chart is readable on its own. */
void time_axis_add_keys(const struct time_axis *time_axis, struct legend *legend)
{
    if (time_axis->event_count > MAX_EVENT_KEYS) {
        legend_add(legend, KEY_LINE, "event", "network event");
        return;
    }
    for (size_t i = 0; i < time_axis->event_count; i++)
        legend_add(legend, KEY_LINE, "event",
                   label_printf("%zu: %s", i + 1, time_axis->events[i].name.text).text);
}

static void draw_phase(struct buffer *out, const struct time_axis *time_axis,
                       const struct time_span *phase, const struct box *plot)
{
    double left = time_axis_get_x(time_axis, phase->start),
           right = time_axis_get_x(time_axis, phase->end);
    if (right - left < 3)
        return;
    struct box strip = {left + 0.5, plot->top - PHASE_STRIP_HEIGHT, right - 0.5, plot->top - 3};
    svg_add_rect(
        out, phase->is_shaded ? "phase lit" : "phase", strip,
        label_printf("%s: %s", phase->name.text, label_seconds(phase->end - phase->start).text)
            .text);
    if (phase->is_shaded)
        svg_add_rect(out, "shade", (struct box){left, plot->top, right, plot->bottom}, nullptr);
    double available_width = right - left - 6;
    if (available_width >= fmin(measure_text(phase->name.text) * 0.9, 34))
        svg_add_text(out, "small", left + 5, plot->top - 7.5,
                     fit_text(phase->name.text, available_width / 0.9).text);
}

void time_axis_draw_behind(struct buffer *out, const struct time_axis *time_axis,
                           const struct box *plot)
{
    for (size_t i = 0; i < time_axis->phase_count; i++)
        draw_phase(out, time_axis, &time_axis->phases[i], plot);
    struct axis axis = axis_create_time(time_axis->end - time_axis->start);
    svg_add_bottom_axis(out, plot, &axis,
                        label_printf("Time since %s (%s)", time_axis->origin, axis.unit).text);
}

/* Closely spaced events are drawn without their numbers, and the closest without their lines. */
void time_axis_draw_events(struct buffer *out, const struct time_axis *time_axis,
                           const struct box *plot)
{
    double last_line = -INFINITY, last_badge = -INFINITY;
    for (size_t i = 0; i < time_axis->event_count; i++) {
        double x = time_axis_get_x(time_axis, time_axis->events[i].start);
        if (x - last_line < EVENT_BADGE)
            continue;
        last_line = x;
        svg_add_line(out, "event", (struct box){x, plot->top, x, plot->bottom});
        if (x - last_badge < 2 * EVENT_BADGE + 2 || i >= 99)
            continue;
        last_badge = x;
        html_printf(out,
                    "<circle class=\"badge\" cx=\"%.1f\" cy=\"%.1f\" r=\"%d\"><title>%s</title>"
                    "</circle>\n",
                    x, plot->top + 5, EVENT_BADGE, time_axis->events[i].name.text);
        svg_add_text(out, "badge-number middle", x, plot->top + 8.7,
                     label_printf("%zu", i + 1).text);
    }
}
