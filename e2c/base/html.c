#include "e2c/base/html.h"

#include "e2c/base/text.h"

#include <stdio.h>
#include <string.h>

static const char *get_entity(char c)
{
    switch (c) {
    case '&':
        return "&amp;";
    case '<':
        return "&lt;";
    case '>':
        return "&gt;";
    case '"':
        return "&quot;";
    case '\'':
        return "&#39;";
    default:
        return nullptr;
    }
}

void html_add_bytes(struct buffer *out, const char *bytes, size_t length)
{
    size_t start = 0;
    for (size_t i = 0; i < length; i++) {
        const char *entity = get_entity(bytes[i]);
        if (!entity)
            continue;
        text_add_printable(out, bytes + start, i - start);
        buffer_add_text(out, entity);
        start = i + 1;
    }
    text_add_printable(out, bytes + start, length - start);
}

void html_add_text(struct buffer *out, const char *text)
{
    if (text)
        html_add_bytes(out, text, strlen(text));
}

/* `conversion` is one of printf's, without `*`. */
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
static void add_argument(struct buffer *out, const char *conversion, va_list *args)
{
    char kind = conversion[strlen(conversion) - 1];
    if (kind == '%')
        buffer_add_char(out, '%');
    else if (kind == 's')
        html_add_text(out, va_arg(*args, const char *));
    else if (kind == 'c')
        html_add_bytes(out, &(char){(char)va_arg(*args, int)}, 1);
    else if (strchr("efg", kind)) /* NOLINTNEXTLINE(bugprone-branch-clone): the types differ */
        buffer_printf(out, conversion, va_arg(*args, double));
    else if (strpbrk(conversion, "lz"))
        buffer_printf(out, conversion, va_arg(*args, long));
    else
        buffer_printf(out, conversion, va_arg(*args, int));
}

void html_printf(struct buffer *out, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    for (const char *percent = nullptr; (percent = strchr(format, '%'));) {
        buffer_add(out, format, (size_t)(percent - format));
        size_t length = 2 + strspn(percent + 1, "+- #.0123456789lz");
        char conversion[16];
        snprintf(conversion, sizeof conversion, "%.*s", (int)length, percent);
        add_argument(out, conversion, &args);
        format = percent + length;
    }
    buffer_add_text(out, format);
    va_end(args);
}
