/* Character-based string access. An invalid UTF-8 byte counts as one character and is preserved. */
#pragma once

#include "e2c/base/value.h"

#include <locale.h>
#include <wctype.h>

enum { NOT_A_CHARACTER = 0xdc80 };

/* Returns the byte length, at least 1, of the character at `offset`, and stores it in `c` unless
 * that is NULL. */
size_t unicode_decode(const struct value *string, size_t offset, uint32_t *c);
/* Offset of the previous character. */
size_t unicode_find_previous(const struct value *string, size_t end);
size_t unicode_count(const char *text, size_t length);
size_t unicode_get_length(const struct value *string);
/* Clamped to the string's length. */
size_t unicode_get_offset(const struct value *string, size_t index);
NEVER_NULL struct value *string_slice(const struct value *string, size_t start, size_t end);
void buffer_add_copies(struct buffer *out, const char *bytes, size_t length, size_t count);

/* Returns a locale for iswalpha_l(), towupper_l(), etc. that is independent of the user's. */
locale_t unicode_get_locale(void);
bool unicode_is_space(uint32_t c);
bool unicode_is_word(uint32_t c);
