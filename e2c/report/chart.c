#include "chart.h"

#include "e2c/base/json.h"
#include "e2c/base/statistics.h"

#include <math.h>
#include <sys/param.h>

enum { PLOT_HEIGHT = 150, MAX_DRAWN_OUTLIERS = 4, MAX_LISTED_OUTLIERS = 16 };

struct chart_point {
    size_t bucket;
    double value, low, high;
};

/* A line through the values, and an area from the lows to the highs. */
struct track {
    struct label name, range_name;
    struct label line_class, area_class; /* `line_class` is empty for an area without a line */
    struct chart_point *points;
    size_t count;
};

struct chart_layout {
    const struct chart *chart;
    const struct samples *samples;
    struct track tracks[SERIES_COLOURS + 2];
    size_t track_count;
    struct box plot;
    struct axis axis;
};

static void add_line(struct chart_layout *layout, const struct chart_line *line, size_t colour)
{
    struct track *track = &layout->tracks[layout->track_count++];
    *track = (struct track){.name = line->name,
                            .line_class = label_printf("line c%zu", colour),
                            .area_class = label_printf("spread c%zu", colour)};
    for (size_t i = 0; i < layout->samples->bucket_count; i++) {
        const struct bucket *bucket = &line->signal->buckets[i];
        if (bucket->count > 0)
            *APPEND(track->points, track->count) =
                (struct chart_point){i, bucket->mean, bucket->low, bucket->high};
    }
}

/* Interpolates a line at bucket `index`, given its `last` filled bucket. */
static struct bucket interpolate_bucket(const struct chart_layout *layout,
                                        const struct bucket *buckets, size_t last, size_t index)
{
    size_t end = MIN(last + layout->samples->max_gap + 1, layout->samples->bucket_count);
    for (size_t next = index + 1; last < index && next < end; next++) {
        if (buckets[next].count == 0)
            continue;
        float fraction = (float)(index - last) / (float)(next - last);
        float value = buckets[last].mean + fraction * (buckets[next].mean - buckets[last].mean);
        return (struct bucket){value, value, value, 1};
    }
    return buckets[last];
}

/* Nodes sample at different instants, so a line also counts between its samples if the last one is
 * recent. `latest` holds each line's last filled bucket plus 1. */
static void add_band_points(struct chart_layout *layout, size_t index, size_t *latest,
                            double *means)
{
    const struct chart *chart = layout->chart;
    struct chart_point extremes = {index, 0, INFINITY, -INFINITY};
    size_t count = 0;
    bool has_new_sample = false;
    for (size_t i = 0; i < chart->line_count; i++) {
        const struct bucket *buckets = chart->lines[i].signal->buckets;
        if (buckets[index].count > 0) {
            latest[i] = index + 1;
            has_new_sample = true;
        }
        if (latest[i] == 0 || index + 1 - latest[i] >= layout->samples->max_gap)
            continue;
        struct bucket bucket = interpolate_bucket(layout, buckets, latest[i] - 1, index);
        means[count++] = bucket.mean;
        extremes.low = MIN(extremes.low, bucket.low);
        extremes.high = MAX(extremes.high, bucket.high);
    }
    if (!has_new_sample)
        return;
    numbers_sort(means, count);
    struct series sorted = {means, count};
    struct track *outer = &layout->tracks[0], *inner = &layout->tracks[1];
    extremes.value = series_get_median(&sorted);
    *APPEND(outer->points, outer->count) = extremes;
    *APPEND(inner->points, inner->count) =
        (struct chart_point){index, extremes.value, series_get_quantile(&sorted, 0.1),
                             series_get_quantile(&sorted, 0.9)};
}

static void add_bands(struct chart_layout *layout)
{
    const struct chart *chart = layout->chart;
    layout->tracks[0] =
        (struct track){.range_name = {"minimum to maximum"}, .area_class = {"band outer"}};
    layout->tracks[1] = (struct track){
        .name = label_printf("median of %zu %s", chart->line_count, chart->population),
        .range_name = {"middle 80 %"},
        .line_class = {"line median"},
        .area_class = {"band inner"}};
    layout->track_count = 2;
    autofree size_t *latest = xcalloc(chart->line_count, sizeof *latest);
    autofree double *means = xcalloc(chart->line_count, sizeof *means);
    for (size_t i = 0; i < layout->samples->bucket_count; i++)
        add_band_points(layout, i, latest, means);
}

/* Returns the names of the outliers that are not drawn, or NULL. */
static char *add_outliers(struct chart_layout *layout)
{
    const struct chart *chart = layout->chart;
    autofree size_t *indexes = xcalloc(chart->line_count, sizeof *indexes);
    size_t count = chart_find_outliers(chart, indexes);
    struct buffer omitted_names = {0};
    for (size_t i = 0; i < MIN(count, MAX_LISTED_OUTLIERS); i++) {
        if (i < MAX_DRAWN_OUTLIERS)
            add_line(layout, &chart->lines[indexes[i]], i + 1);
        else
            buffer_printf(&omitted_names, "%s%s", omitted_names.length ? ", " : "",
                          chart->lines[indexes[i]].name.text);
    }
    if (count > MAX_LISTED_OUTLIERS)
        buffer_printf(&omitted_names, " and %zu more", count - MAX_LISTED_OUTLIERS);
    return omitted_names.data;
}

static double get_x(const struct chart_layout *layout, size_t bucket)
{
    return PLOT_LEFT + ((double)bucket + 0.5) * (PLOT_RIGHT - PLOT_LEFT) /
                           (double)layout->samples->bucket_count;
}

/* Paths dominate the size of a long report, so coordinates are relative integers, in tenths of a
 * unit. */
struct path_builder {
    struct buffer path;
    long x, y;
};

static void path_add_command(struct path_builder *builder, const char *command, double x, double y)
{
    long tenths_x = lround(x * 10), tenths_y = lround(y * 10);
    buffer_printf(&builder->path, "%s%ld %ld", command, tenths_x - builder->x,
                  tenths_y - builder->y);
    builder->x = tenths_x;
    builder->y = tenths_y;
}

static void path_add_point(struct path_builder *builder, const struct chart_layout *layout,
                           bool is_first, size_t bucket, double value)
{
    path_add_command(builder, is_first ? "m" : " ", get_x(layout, bucket),
                     box_get_y(&layout->plot, &layout->axis, value));
}

static void path_finish(struct path_builder *builder, struct buffer *out, const char *class)
{
    if (builder->path.length > 0 && *class)
        buffer_printf(out, "<path class=\"%s\" d=\"%s\"/>\n", class, builder->path.data);
    buffer_clear(&builder->path);
}

/* Returns the end of the contiguous run of points that starts at `first`. */
static size_t find_segment_end(const struct chart_layout *layout, const struct track *track,
                               size_t first)
{
    size_t end = first + 1;
    while (end < track->count &&
           track->points[end].bucket - track->points[end - 1].bucket <= layout->samples->max_gap)
        end++;
    return end;
}

static void draw_area(struct buffer *out, const struct chart_layout *layout,
                      const struct track *track)
{
    const struct chart_point *points = track->points;
    struct path_builder builder = {0};
    bool has_range = false;
    for (size_t i = 0; i < track->count; i++)
        has_range |= points[i].high > points[i].low;
    for (size_t first = 0, end = 0; has_range && first < track->count; first = end) {
        end = find_segment_end(layout, track, first);
        for (size_t i = first; i < end; i++)
            path_add_point(&builder, layout, i == first, points[i].bucket, points[i].high);
        for (size_t i = end; i-- > first;)
            path_add_point(&builder, layout, false, points[i].bucket, points[i].low);
    }
    path_finish(&builder, out, track->area_class.text);
}

static void draw_line(struct buffer *out, const struct chart_layout *layout,
                      const struct track *track)
{
    struct path_builder line = {0}, dots = {0};
    for (size_t first = 0, end = 0; first < track->count; first = end) {
        end = find_segment_end(layout, track, first);
        struct path_builder *builder = end - first == 1 ? &dots : &line;
        for (size_t i = first; i < end; i++)
            path_add_point(builder, layout, i == first, track->points[i].bucket,
                           track->points[i].value);
        buffer_add_text(&builder->path, builder == &dots ? "h0" : "");
    }
    const char *class = track->line_class.text;
    path_finish(&line, out, class);
    path_finish(&dots, out, *class ? label_printf("%s lone", class).text : "");
}

static void add_json_text(struct buffer *out, const char *text)
{
    autovalue struct value *string = value_string(text);
    value_print_json(out, string, (struct json_style){.ascii_only = true});
}

static void describe_track(struct buffer *out, const struct track *track)
{
    buffer_add_text(out, "{\"name\":");
    add_json_text(out, track->name.text);
    buffer_printf(out, ",\"range\":\"%s\",\"class\":\"%s\",\"points\":[", track->range_name.text,
                  track->line_class.text);
    for (size_t i = 0; i < track->count; i++) {
        const struct chart_point *point = &track->points[i];
        buffer_printf(out, "%s[%zu,%.5g", i ? "," : "", point->bucket, point->value);
        if (point->high > point->low)
            buffer_printf(out, ",%.5g,%.5g", point->low, point->high);
        buffer_add_char(out, ']');
    }
    buffer_add_text(out, "]}");
}

/* Returns the JSON for the tooltips of report.js. A point is [bucket, value] or [bucket, value,
 * low, high]. */
static char *describe_for_hover(const struct chart_layout *layout)
{
    const struct samples *samples = layout->samples;
    const struct display_unit *unit = &layout->chart->unit;
    struct buffer out = {0};
    buffer_printf(&out,
                  "{\"plot\":[%d,%.0f,%d,%.0f],\"buckets\":%zu,\"seconds\":%.9g,\"reach\":%zu,"
                  "\"step\":%g,\"factor\":%g,\"units\":[",
                  PLOT_LEFT, layout->plot.top, PLOT_RIGHT, layout->plot.bottom,
                  samples->bucket_count, samples->bucket_seconds, samples->max_gap, unit->step,
                  unit->factor);
    for (size_t i = 0; unit->names[i]; i++) {
        buffer_add_text(&out, i ? "," : "");
        add_json_text(&out, unit->names[i]);
    }
    buffer_add_text(&out, "],\"tracks\":[");
    for (size_t i = 0; i < layout->track_count; i++) {
        buffer_add_text(&out, i ? "," : "");
        describe_track(&out, &layout->tracks[i]);
    }
    buffer_add_text(&out, "]}");
    return buffer_steal(&out);
}

static struct legend create_legend(const struct chart_layout *layout)
{
    struct legend legend = legend_create(PLOT_LEFT, PLOT_RIGHT, 42);
    bool has_bands = layout->chart->line_count > SERIES_COLOURS;
    for (size_t n = 0; n < layout->track_count; n++) {
        const struct track *track = &layout->tracks[has_bands && n < 2 ? 1 - n : n];
        if (*track->line_class.text)
            legend_add(&legend, KEY_LINE, track->line_class.text, track->name.text);
        if (*track->range_name.text)
            legend_add(&legend, KEY_AREA, track->area_class.text, track->range_name.text);
    }
    return legend;
}

static const struct chart_line *find_highest(const struct chart *chart, double *lowest)
{
    const struct chart_line *highest = &chart->lines[0];
    *lowest = 0;
    for (size_t i = 0; i < chart->line_count; i++) {
        *lowest = fmin(*lowest, chart->lines[i].signal->low);
        if (chart->lines[i].signal->high > highest->signal->high)
            highest = &chart->lines[i];
    }
    return highest;
}

static void draw_heading(struct buffer *out, const struct chart *chart,
                         const struct chart_line *highest, double start)
{
    struct label peak =
        label_printf("peak %s at %s", label_quantity(highest->signal->high, &chart->unit).text,
                     label_seconds(fmax(highest->signal->high_time - start, 0)).text);
    if (chart->line_count > 1)
        peak = label_printf("%s (%s)", peak.text, fit_name(highest->name.text, 220).text);
    svg_add_text(
        out, "title", PLOT_LEFT, 20,
        fit_text(chart->title.text, (PLOT_RIGHT - PLOT_LEFT - measure_text(peak.text)) / 1.4).text);
    svg_add_text(out, "tick end peak", PLOT_RIGHT, 20, peak.text);
}

void chart_draw(struct buffer *out, const struct chart *chart, const struct samples *samples,
                const struct time_axis *time_axis)
{
    struct chart_layout layout = {.chart = chart, .samples = samples};
    autofree char *other_outliers = nullptr;
    if (chart->line_count > SERIES_COLOURS) {
        add_bands(&layout);
        other_outliers = add_outliers(&layout);
    } else {
        for (size_t i = 0; i < chart->line_count; i++)
            add_line(&layout, &chart->lines[i], i);
    }
    double lowest = 0;
    const struct chart_line *highest = find_highest(chart, &lowest);
    struct legend legend = create_legend(&layout);
    time_axis_add_keys(time_axis, &legend);
    double top = legend.y + 16 + (time_axis->phase_count ? PHASE_STRIP_HEIGHT : 0);
    layout.plot = (struct box){PLOT_LEFT, top, PLOT_RIGHT, top + PLOT_HEIGHT};
    layout.axis = axis_create_linear(lowest, highest->signal->high, &chart->unit);

    autofree char *hover = describe_for_hover(&layout);
    svg_begin(out, chart->title.text, SVG_WIDTH, layout.plot.bottom + TIME_AXIS_HEIGHT, hover);
    draw_heading(out, chart, highest, time_axis->start);
    legend_finish(&legend, out);
    svg_add_left_axis(out, &layout.plot, &layout.axis, layout.axis.unit);
    time_axis_draw_behind(out, time_axis, &layout.plot);
    buffer_add_text(out, "<g class=\"data\" transform=\"scale(0.1)\">\n");
    for (size_t i = 0; i < layout.track_count; i++)
        draw_area(out, &layout, &layout.tracks[i]);
    for (size_t n = 0; n < layout.track_count; n++) {
        /* Draw an outlier, or else the first line, on top. */
        size_t i = chart->line_count > SERIES_COLOURS ? n : layout.track_count - 1 - n;
        draw_line(out, &layout, &layout.tracks[i]);
        free(layout.tracks[i].points);
    }
    buffer_add_text(out, "</g>\n");
    time_axis_draw_events(out, time_axis, &layout.plot);
    svg_end(out);
    if (other_outliers)
        html_printf(out, "<p class=\"note\">Other outliers: %s.</p>\n", other_outliers);
}
