#include "kernel_text.h"

#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

enum { READ_STEP = 8192, MAX_BYTES = 8 << 20 };

char *kernel_text_read(const char *path, struct buffer *text)
{
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    buffer_resize(text, 0);
    ssize_t count = fd < 0 ? -1 : 1;
    while (count > 0 && text->length < MAX_BYTES) {
        count = read(fd, buffer_reserve(text, READ_STEP), READ_STEP);
        buffer_resize(text, text->length + (size_t)(count > 0 ? count : 0));
    }
    return count < 0 ? nullptr : text->data;
}

void numbers_read(const char *text, double *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        text += strspn(text, " \t");
        bool is_negative = *text == '-';
        const char *digit = text + is_negative;
        numbers[i] = NAN;
        if (*digit < '0' || *digit > '9')
            continue;
        char *end = nullptr;
        numbers[i] = (is_negative ? -1 : 1) * (double)strtoull(digit, &end, 10);
        text = end;
    }
}

double parse_number_after(const char *text, const char *key)
{
    double number = NAN;
    for (const char *cursor = text; cursor && (cursor = strstr(cursor, key)); cursor++) {
        if (cursor == text || cursor[-1] == '\n' || cursor[-1] == ' ') {
            numbers_read(cursor + strlen(key), &number, 1);
            break;
        }
    }
    return number;
}
