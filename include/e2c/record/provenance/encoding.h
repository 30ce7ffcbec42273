/* UTF-16 text, which is converted to UTF-8 for redaction. */
#pragma once

#include "e2c/base/buffer.h"

/* Returns "UTF-16LE" or "UTF-16BE" if `content` starts with that byte order mark, otherwise
 * NULL. */
const char *detect_utf16(const struct buffer *content);

/* Converts `content` in place. Returns false and leaves it unchanged if it is invalid in the
 * encoding `from`. */
[[nodiscard]] bool convert_encoding(struct buffer *content, const char *from, const char *to);
