/* SVG primitives for the report's charts: frames, fitted text, legends and axes. Lengths are in
 * viewBox units, which are pixels at full width. */
#pragma once

#include "page.h"

/* All time charts have the same margins, so that their axes align. */
enum { SVG_WIDTH = 1040, PLOT_LEFT = 128, PLOT_RIGHT = 1020, FONT_SIZE = 13, SERIES_COLOURS = 6 };

struct box {
    double left, top, right, bottom;
};

/* `hover` is the JSON that report.js reads, or NULL. */
void svg_begin(struct buffer *out, const char *title, double width, double height,
               const char *hover);
void svg_end(struct buffer *out);

void svg_add_text(struct buffer *out, const char *class, double x, double y, const char *text);
void svg_add_line(struct buffer *out, const char *class, struct box ends);
/* `tooltip` may be NULL. */
void svg_add_rect(struct buffer *out, const char *class, struct box box, const char *tooltip);

void svg_add_cross(struct buffer *out, double x, double y,
                   const char *tooltip); /* marks a failure */

/* Returns a conservative estimate, since the viewer's fonts are unknown. */
double measure_text(const char *text);
struct label fit_text(const char *text, double width); /* elides the end */
struct label fit_name(const char *name, double width); /* elides the middle */
struct label format_host_label(const char *name);      /* without its domain */

/* Keys are laid out from left to right, in as many rows as they need. */
struct legend {
    struct buffer markup;
    double left, right;
    double x, y; /* of the next key's baseline */
};

enum key_shape { KEY_LINE, KEY_AREA, KEY_DOT, KEY_CROSS, KEY_INTERVAL };
struct legend legend_create(double left, double right, double y);
void legend_add(struct legend *legend, enum key_shape shape, const char *class, const char *text);
void legend_finish(struct legend *legend, struct buffer *out); /* also frees `legend` */

double box_get_x(const struct box *box, const struct axis *axis, double value);
double box_get_y(const struct box *box, const struct axis *axis, double value);

/* Draw the grid lines, the tick labels and the axis title. */
void svg_add_left_axis(struct buffer *out, const struct box *plot, const struct axis *axis,
                       const char *title);
void svg_add_bottom_axis(struct buffer *out, const struct box *plot, const struct axis *axis,
                         const char *title);

/* A time interval of a run, or an instant if `end` equals `start`. Times are seconds since the Unix
 * epoch. */
struct time_span {
    double start, end;
    struct label name;
    bool is_shaded;
};

/* The time axis of a page, with the phases and events marked on every chart. */
struct time_axis {
    double start, end;
    const char *origin; /* such as "the run began" */
    struct time_span *phases;
    size_t phase_count;
    struct time_span *events;
    size_t event_count;
};

enum { PHASE_STRIP_HEIGHT = 20, TIME_AXIS_HEIGHT = 44 }; /* above and below the plot */

void time_axis_clear(struct time_axis *time_axis);
double time_axis_get_x(const struct time_axis *time_axis, double time);
void time_axis_add_keys(const struct time_axis *time_axis, struct legend *legend);
void time_axis_draw_behind(struct buffer *out, const struct time_axis *time_axis,
                           const struct box *plot);
void time_axis_draw_events(struct buffer *out, const struct time_axis *time_axis,
                           const struct box *plot);
