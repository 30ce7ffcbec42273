/* Plots a result against a parameter. Points with equal other parameters are connected by a line,
 * unless there would be too many lines, as in a random sample. */
#include "pages.h"
#include "sweep.h"

#include "e2c/base/statistics.h"
#include "e2c/base/text.h"

#include <math.h>
#include <sys/param.h>

enum { MAX_VALUE_TICKS = 12, MAX_POINTS_WITH_RUNS = 80, FAILURE_STRIP = 24, INSET = 18 };

struct mark {
    const struct sweep_point *point;
    const struct value *item; /* NULL if the point gave no number */
    double x;                 /* the parameter's value, or its category index */
    size_t line;
};

struct plot {
    const struct sweep_model *model;
    const char *result, *parameter;
    struct mark *marks; /* by line, then by x */
    size_t mark_count;
    struct value *values; /* maps each distinct value's text to its x */
    struct value *lines; /* maps each line's name to its index; empty if points are not connected */
    bool is_numeric, has_failures;
    bool has_value_ticks; /* ticks at the parameter's values instead of round numbers */
    struct display_unit unit;
    struct axis x, y;
    struct box frame, inner; /* `inner` spans the ranges of the axes */
};

static struct display_unit get_parameter_unit(const char *name)
{
    if (text_equal(name, "s"))
        return (struct display_unit){{"µs", "ms", "s"}, 1000, 1e6};
    return unit_find(text_equal(name, "B") ? "bytes" : name);
}

static void find_unit(struct plot *plot)
{
    const char *common = nullptr;
    plot->is_numeric = true;
    for (size_t i = 0; i < plot->model->point_count && plot->is_numeric; i++) {
        const struct value *value = map_get(plot->model->points[i].values, plot->parameter);
        double number = 0;
        const char *unit = nullptr;
        plot->is_numeric = results_convert_parameter(value, &number, &unit) && fabs(number) < 1e100;
        /* 0 without a unit is compatible with any unit. */
        if (plot->is_numeric && (number != 0 || *unit)) {
            plot->is_numeric = !common || text_equal(unit, common);
            common = unit;
        }
    }
    plot->unit = get_parameter_unit(plot->is_numeric ? common : nullptr);
}

static int compare_marks(const void *left, const void *right)
{
    const struct mark *a = left, *b = right;
    if (a->line != b->line)
        return a->line < b->line ? -1 : 1;
    if (a->x != b->x)
        return a->x < b->x ? -1 : 1;
    return (a->point > b->point) - (a->point < b->point);
}

static double get_axis_position(struct plot *plot, const struct value *value)
{
    autofree char *text = value ? value_to_text(value) : xstrdup("");
    if (!map_get(plot->values, text)) {
        double x = (double)value_get_count(plot->values);
        const char *unit = nullptr;
        if (plot->is_numeric)
            results_convert_parameter(value, &x, &unit);
        map_set(plot->values, text, value_float(x));
    }
    return map_get_float(plot->values, text, 0);
}

static void make_marks(struct plot *plot, const struct value *items)
{
    for (size_t i = 0; i < plot->model->point_count; i++) {
        const struct sweep_point *point = &plot->model->points[i];
        const struct value *item = find_point_item(items, point);
        struct label line = format_point_label(plot->model, point, plot->parameter);
        if (!map_get(plot->lines, line.text))
            map_set(plot->lines, line.text, value_int((int64_t)value_get_count(plot->lines)));
        *APPEND(plot->marks, plot->mark_count) =
            (struct mark){point, map_get(item, "mean") ? item : nullptr,
                          get_axis_position(plot, map_get(point->values, plot->parameter)),
                          (size_t)map_get_int(plot->lines, line.text, 0)};
        plot->has_failures |= point->failed > 0;
    }
    size_t line_count = value_get_count(plot->lines);
    if (line_count > SERIES_COLOURS || (line_count > 1 && line_count == plot->mark_count)) {
        value_unref(plot->lines);
        plot->lines = value_map();
        for (size_t i = 0; i < plot->mark_count; i++)
            plot->marks[i].line = 0;
    }
    if (plot->mark_count > 1)
        qsort(plot->marks, plot->mark_count, sizeof *plot->marks, compare_marks);
}

/* Uses a logarithmic axis if the values cluster at the low end of a wide range. */
static void make_x_axis(struct plot *plot)
{
    size_t count = 0;
    autofree double *xs = xcalloc(value_get_count(plot->values), sizeof *xs);
    MAP_EACH (value, plot->values)
        xs[count++] = value->value->real;
    numbers_sort(xs, count);
    double low = xs[0], high = xs[count - 1];
    if (!plot->is_numeric)
        plot->x = (struct axis){.low = -0.4, .high = high + 0.4, .unit = ""};
    else if (low > 0 && high >= 30 * low && count > 2 && xs[(count - 1) / 2] < high / 5)
        plot->x = axis_create_logarithmic(low, high, &plot->unit);
    else
        plot->x = axis_create_linear(low > 0 && low < high / 3 ? 0 : low, high, &plot->unit);

    struct axis tight = plot->x;
    tight.low = low;
    tight.high = high;
    bool is_sparse = plot->is_numeric && count > 1 && count <= MAX_VALUE_TICKS;
    for (size_t i = 1; i < count && is_sparse; i++)
        is_sparse = axis_get_fraction(&tight, xs[i]) - axis_get_fraction(&tight, xs[i - 1]) > 0.06;
    plot->x = is_sparse ? tight : plot->x;
    plot->has_value_ticks = is_sparse || !plot->is_numeric;
}

static void make_y_axis(struct plot *plot)
{
    double low = INFINITY, high = -INFINITY;
    for (size_t i = 0; i < plot->mark_count; i++) {
        const struct value *item = plot->marks[i].item;
        low = fmin(low, map_get_float(item, "low", NAN));
        high = fmax(high, map_get_float(item, "high", NAN));
        LIST_EACH (sample, map_get(item, "samples")) {
            low = fmin(low, value_as_float(sample, NAN));
            high = fmax(high, value_as_float(sample, NAN));
        }
    }
    low = fmax(fmin(low, 1e100), -1e100);
    high = fmax(fmin(high, 1e100), low);
    struct display_unit unitless = unit_find(nullptr);
    plot->y = low > 1e-100 && high > 1000 * low
                  ? axis_create_logarithmic(low, high, &unitless)
                  : axis_create_linear(low > 0 && low < high / 2 ? 0 : low, high, &unitless);
}

static void draw_value_ticks(struct buffer *out, const struct plot *plot)
{
    double available_width =
        (plot->inner.right - plot->inner.left) / (double)value_get_count(plot->values);
    double occupied_until = -INFINITY;
    size_t count = 0;
    autofree struct mark *sorted = xcalloc(plot->mark_count, sizeof *sorted);
    for (; count < plot->mark_count; count++)
        sorted[count] = (struct mark){.point = plot->marks[count].point, .x = plot->marks[count].x};
    qsort(sorted, count, sizeof *sorted, compare_marks);
    for (size_t i = 0; i < count; i++) {
        const struct value *value = map_get(sorted[i].point->values, plot->parameter);
        autofree char *text = value ? value_to_text(value) : xstrdup("");
        struct label label = plot->is_numeric ? label_printf("%.10g", sorted[i].x / plot->x.divisor)
                                              : fit_name(text, fmax(available_width - 6, 50));
        double x = box_get_x(&plot->inner, &plot->x, sorted[i].x),
               endpoint = measure_text(label.text) / 2;
        if (x - endpoint < occupied_until)
            continue;
        svg_add_line(out, "axis", (struct box){x, plot->frame.bottom, x, plot->frame.bottom + 5});
        svg_add_text(out, "tick middle", x, plot->frame.bottom + 19, label.text);
        occupied_until = x + endpoint + 4;
    }
}

static void draw_axes(struct buffer *out, const struct plot *plot)
{
    const struct box *frame = &plot->frame;
    svg_add_left_axis(
        out, &(struct box){frame->left, frame->top, frame->right, plot->inner.bottom}, &plot->y,
        label_printf("%s%s", plot->result, plot->y.is_logarithmic ? ", log scale" : "").text);
    struct label title =
        label_printf(*plot->x.unit ? "%s (%s)" : "%s%s", plot->parameter, plot->x.unit);
    title = label_printf("%s%s", title.text, plot->x.is_logarithmic ? ", log scale" : "");

    svg_add_line(out, "axis",
                 (struct box){frame->left, frame->bottom, frame->right, frame->bottom});
    svg_add_bottom_axis(
        out, &(struct box){plot->inner.left, frame->top, plot->inner.right, frame->bottom},
        plot->has_value_ticks ? &(struct axis){0} : &plot->x, title.text);
    if (plot->has_value_ticks)
        draw_value_ticks(out, plot);
}

/* On a categorical axis, the marks of different lines are offset horizontally. */
static double get_x(const struct plot *plot, const struct mark *mark)
{
    double lines = (double)MAX(value_get_count(plot->lines), 1);
    double shift = plot->is_numeric ? 0 : ((double)mark->line - (lines - 1) / 2) * 0.5 / lines;
    return box_get_x(&plot->inner, &plot->x, mark->x + shift);
}

static double get_y(const struct plot *plot, const struct mark *mark, const char *key)
{
    return box_get_y(&plot->inner, &plot->y, map_get_float(mark->item, key, 0));
}

/* A line breaks at a point without a result. */
static void draw_lines(struct buffer *out, const struct plot *plot)
{
    for (size_t i = 1; i < plot->mark_count && plot->is_numeric && value_get_count(plot->lines);
         i++) {
        const struct mark *from = &plot->marks[i - 1], *to = &plot->marks[i];
        if (from->line == to->line && from->item && to->item)
            svg_add_line(out, label_printf("line c%zu", to->line).text,
                         (struct box){get_x(plot, from), get_y(plot, from, "mean"), get_x(plot, to),
                                      get_y(plot, to, "mean")});
    }
}

static bool is_best(const struct plot *plot, const struct mark *mark)
{
    return plot->model->best && mark->point->number == map_get_int(plot->model->best, "point", 0);
}

static void draw_mark(struct buffer *out, const struct plot *plot, const struct mark *mark)
{
    double x = get_x(plot, mark), y = get_y(plot, mark, "mean");
    bool is_sparse = plot->mark_count <= MAX_POINTS_WITH_RUNS;
    html_printf(out, "<g class=\"point c%zu\"><title>Point %ld: %s\n%s: %s\n%s</title>", mark->line,
                (long)mark->point->number,
                format_point_label(plot->model, mark->point, nullptr).text, plot->result,
                format_mean_label(mark->item).text,
                label_count((size_t)map_get_int(mark->item, "runs", 0), "run").text);
    if (map_get(mark->item, "low")) {
        html_printf(out, "<path class=\"interval\" d=\"M%.1f %.1fh8m-4 0V%.1fm-4 0h8\"/>", x - 4,
                    get_y(plot, mark, "low"), get_y(plot, mark, "high"));
        LIST_EACH (sample, is_sparse ? map_get(mark->item, "samples") : nullptr)
            html_printf(out, "<circle class=\"run\" cx=\"%.1f\" cy=\"%.1f\" r=\"2\"/>", x,
                        box_get_y(&plot->inner, &plot->y, value_as_float(sample, 0)));
    }
    html_printf(out, "<circle class=\"mean\" cx=\"%.1f\" cy=\"%.1f\" r=\"%d\"/></g>\n", x, y,
                is_sparse ? 4 : 3);
}

static void draw_marks(struct buffer *out, const struct plot *plot)
{
    const struct mark *best = nullptr;
    for (const struct mark *mark = plot->marks; mark < plot->marks + plot->mark_count; mark++) {
        if (mark->item)
            draw_mark(out, plot, mark);
        if (mark->item && is_best(plot, mark))
            best = mark;
        if (mark->point->failed == 0)
            continue;
        autofree char *tooltip =
            xasprintf("Point %ld: %s\n%s failed", (long)mark->point->number,
                      format_point_label(plot->model, mark->point, nullptr).text,
                      label_count(mark->point->failed, "run").text);
        svg_add_cross(out, get_x(plot, mark), plot->frame.bottom - FAILURE_STRIP / 2.0, tooltip);
    }
    if (best)
        html_printf(out, "<circle class=\"best\" cx=\"%.1f\" cy=\"%.1f\" r=\"10\"/>\n",
                    get_x(plot, best), get_y(plot, best, "mean"));
}

static struct legend create_legend(const struct plot *plot, double width)
{
    struct legend legend = legend_create(20, width - 10, 44);
    MAP_EACH (line, value_get_count(plot->lines) > 1 ? plot->lines : nullptr)
        legend_add(&legend, KEY_DOT, label_printf("mean c%ld", (long)line->value->integer).text,
                   value_get_text(line->key));
    bool has_best = false, has_intervals = false;
    for (size_t i = 0; i < plot->mark_count; i++) {
        has_best |= plot->marks[i].item && is_best(plot, &plot->marks[i]);
        has_intervals |= map_get(plot->marks[i].item, "low") != nullptr;
    }
    if (has_intervals)
        legend_add(&legend, KEY_INTERVAL,
                   value_get_count(plot->lines) > 1 ? "interval median" : "interval c0",
                   "95 % confidence");
    if (has_best)
        legend_add(&legend, KEY_DOT, "best",
                   label_printf("best %s", format_result_label(plot->model->best).text).text);
    if (plot->has_failures)
        legend_add(&legend, KEY_CROSS, "", "a run failed");
    return legend;
}

void draw_sweep_chart(struct buffer *out, const struct sweep_model *model, const char *result,
                      const struct value *items, const char *parameter, bool is_wide)
{
    struct plot plot = {model, result, parameter, .values = value_map(), .lines = value_map()};
    find_unit(&plot);
    make_marks(&plot, items);
    make_x_axis(&plot);
    make_y_axis(&plot);
    double width = is_wide ? 780 : 510, height = is_wide ? 320 : 250, widest = 24;
    for (size_t i = 0; i < axis_count_ticks(&plot.y); i++)
        widest = fmax(widest, measure_text(axis_format_tick(&plot.y, i).text));
    struct legend legend = create_legend(&plot, width);
    plot.frame = (struct box){widest + 40, legend.y + 24, width - 16, legend.y + 24 + height};
    plot.inner = (struct box){plot.frame.left + INSET, plot.frame.top, plot.frame.right - INSET,
                              plot.frame.bottom - (plot.has_failures ? FAILURE_STRIP : 0)};

    struct label title = label_printf("%s against %s", result, parameter);
    svg_begin(out, title.text, width, plot.frame.bottom + TIME_AXIS_HEIGHT + 4, nullptr);
    svg_add_text(out, "title", 20, 20, fit_name(title.text, (width - 30) / 1.3).text);
    legend_finish(&legend, out);
    draw_axes(out, &plot);
    draw_lines(out, &plot);
    draw_marks(out, &plot);
    svg_end(out);
    free(plot.marks);
    value_unref(plot.values);
    value_unref(plot.lines);
}
