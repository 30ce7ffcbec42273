/* Text formatting for displaying a trace. */
#pragma once

#include "../model.h"

/* Three significant digits, in ns or a larger unit. */
NEVER_NULL char *format_duration(double seconds);

/* Appends ascending `ranks` as nested strided ranges: "0", "1-3", "4-12 by 4", "5-6 and every 4 to
 * 9-10". */
void format_ranks(struct buffer *out, const int *ranks, size_t count);

/* Appends the values of `field` on `ranks`. `columns` are the field's columns: two for a list. */
[[nodiscard]] int format_field(struct buffer *out, enum trace_field field,
                               const struct stored_column *columns, const int *ranks, size_t count,
                               struct error *err);
