/* HTML and SVG escaping. */
#pragma once

#include "e2c/base/buffer.h"

/* Appends `text`, escaped for element content or a quoted attribute. Control characters other than
 * newline and tab, and invalid UTF-8 bytes, are written as \xNN. NULL appends nothing. */
void html_add_text(struct buffer *out, const char *text);
void html_add_bytes(struct buffer *out, const char *bytes, size_t length);

/* Like buffer_printf(), but `format` is markup and every argument is escaped. %s accepts no width
 * or precision, and no conversion accepts `*`.
 *
 *     html_printf(out, "<td title=\"%s\">%.1f</td>", name, seconds); */
PRINTF_LIKE(2) void html_printf(struct buffer *out, const char *format, ...);
