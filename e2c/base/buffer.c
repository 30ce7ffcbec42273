#include "e2c/base/buffer.h"

#include <stdckdint.h>
#include <stdint.h>
#include <string.h>

char *buffer_reserve(struct buffer *buffer, size_t length)
{
    size_t needed = 0;
    if (ckd_add(&needed, buffer->length + 1, length))
        needed = SIZE_MAX; /* which xrealloc() cannot allocate */
    if (needed > buffer->capacity) {
        size_t doubled = buffer->capacity ? 2 * buffer->capacity : 32;
        buffer->capacity = needed > doubled ? needed : doubled;
        buffer->data = xrealloc(buffer->data, buffer->capacity);
        buffer->data[buffer->length] = '\0';
    }
    return buffer->data + buffer->length;
}

void buffer_resize(struct buffer *buffer, size_t length)
{
    buffer->length = length;
    if (buffer->data)
        buffer->data[length] = '\0';
}

void buffer_add(struct buffer *buffer, const void *bytes, size_t length)
{
    char *destination = buffer_reserve(buffer, length);
    if (length > 0)
        memcpy(destination, bytes, length);
    buffer_resize(buffer, buffer->length + length);
}

void buffer_add_text(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, text, strlen(text));
}

void buffer_add_char(struct buffer *buffer, char c)
{
    buffer_add(buffer, &c, 1);
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    autofree char *text = xvasprintf(format, args);
    va_end(args);
    buffer_add_text(buffer, text);
}

void buffer_drop_front(struct buffer *buffer, size_t length)
{
    if (length == 0)
        return;
    memmove(buffer->data, buffer->data + length, buffer->length - length);
    buffer_resize(buffer, buffer->length - length);
}

const char *buffer_get_text(const struct buffer *buffer)
{
    return buffer->data ? buffer->data : "";
}

char *buffer_steal(struct buffer *buffer)
{
    char *text = buffer->data ? buffer->data : xcalloc(1, 1);
    *buffer = (struct buffer){0};
    return text;
}

void buffer_clear(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}
