/* Charts of resource use over time. */
#pragma once

#include "samples.h"

struct chart_line {
    const struct sample_series *signal;
    struct label name;
};

/* Up to SERIES_COLOURS lines are drawn individually. More are drawn as bands, with labelled
 * outliers. */
struct chart {
    struct label title;
    struct display_unit unit;
    const char *population; /* plural noun for the lines, such as "nodes" */
    struct chart_line *lines;
    size_t line_count;
};

void chart_draw(struct buffer *out, const struct chart *chart, const struct samples *samples,
                const struct time_axis *time_axis);

/* Stores the indexes of the outlier lines in `indexes`, most extreme first, and returns their
 * count. `indexes` must have capacity for all lines. */
size_t chart_find_outliers(const struct chart *chart, size_t *indexes);

/* `description` is monitoring.json. Its warnings are added to the page's verdict. */
void add_resources_section(struct page *page, const struct value *description,
                           const struct time_axis *time_axis);
