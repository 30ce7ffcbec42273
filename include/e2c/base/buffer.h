/* A growable byte array, initialized with {0}. After the first append, `data` ends with a NUL that
 * `length` does not count. */
#pragma once

#include "e2c/base/memory.h"

struct buffer {
    char *data;
    size_t length;
    size_t capacity;
};

void buffer_add(struct buffer *buffer, const void *bytes, size_t length);
void buffer_add_text(struct buffer *buffer, const char *text);
void buffer_add_char(struct buffer *buffer, char c);
PRINTF_LIKE(2) void buffer_printf(struct buffer *buffer, const char *format, ...);

/* Returns a pointer to capacity for `length` more bytes. After writing them, call
 * buffer_resize(). */
NEVER_NULL char *buffer_reserve(struct buffer *buffer, size_t length);
void buffer_resize(struct buffer *buffer, size_t length); /* `length` must be within the capacity */
void buffer_drop_front(struct buffer *buffer, size_t length);

NEVER_NULL const char *buffer_get_text(const struct buffer *buffer);
NEVER_NULL char *buffer_steal(struct buffer *buffer); /* returns the text and resets `buffer` */

void buffer_clear(struct buffer *buffer);
#define autobuffer [[gnu::cleanup(buffer_clear)]]
