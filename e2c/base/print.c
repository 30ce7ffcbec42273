/* Values as Python prints them. */
#include "e2c/base/text.h"
#include "e2c/base/value.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MAX_PRINT_DEPTH = 200 };

void value_print_float(struct buffer *out, double real)
{
    if (!isfinite(real)) {
        buffer_add_text(out, isnan(real) ? "nan" : real < 0 ? "-inf" : "inf");
        return;
    }
    /* The fewest digits that read back as the same number. A normal double distinguishes all
     * numbers of DBL_DIG digits, so a shorter one shows as trailing zeros. */
    char text[32];
    int decimals = isnormal(real) ? DBL_DIG - 1 : 0;
    do
        snprintf(text, sizeof text, "%.*e", decimals, real);
    while (strtod(text, nullptr) != real && ++decimals < 17);
    char *suffix = strchr(text, 'e');
    char *end = suffix;
    for (; decimals > 0 && end[-1] == '0'; decimals--)
        end--;
    memmove(end[-1] == '.' ? end - 1 : end, suffix, strlen(suffix) + 1);

    int exponent = (int)strtol(strchr(text, 'e') + 1, nullptr, 10);
    if (exponent < -4 || exponent >= 16)
        buffer_add_text(out, text);
    else
        buffer_printf(out, "%.*f", decimals > exponent ? decimals - exponent : 1, real);
}

/* Covers the common control, separator and format characters. */
static bool is_unprintable(uint32_t c)
{
    return c < 0x20 || (c >= 0x7f && c <= 0xa0) || c == 0xad || (c >= 0x2000 && c <= 0x200f) ||
           (c >= 0x2028 && c <= 0x202f) || (c >= 0x205f && c <= 0x206f) || c == 0x3000 ||
           (c >= 0xe000 && c <= 0xf8ff) || c == 0xfeff;
}

static void print_quoted(struct buffer *out, const char *text, size_t length)
{
    char quote = memchr(text, '\'', length) && !memchr(text, '"', length) ? '"' : '\'';
    buffer_add_char(out, quote);
    for (size_t offset = 0, size = 0; offset < length; offset += size) {
        uint32_t c = 0;
        size = utf8_decode(text + offset, length - offset, &c);
        if (size == 0) {
            buffer_printf(out, "\\udc%02x", (unsigned char)text[offset]);
            size = 1;
        } else if (c == (uint32_t)quote || c == '\\') {
            buffer_printf(out, "\\%c", (char)c);
        } else if (c == '\n' || c == '\r' || c == '\t') {
            buffer_add_text(out, c == '\n' ? "\\n" : c == '\r' ? "\\r" : "\\t");
        } else if (is_unprintable(c)) {
            buffer_printf(out, c < 0x100 ? "\\x%02x" : "\\u%04x", c);
        } else {
            buffer_add(out, text + offset, size);
        }
    }
    buffer_add_char(out, quote);
}

static void print_repr(struct buffer *out, const struct value *value, int depth);

static void print_members(struct buffer *out, const struct value *value, int depth)
{
    const char *brackets = value->type == VALUE_MAP ? "{}" : value->is_tuple ? "()" : "[]";
    const char *separator = "";
    buffer_add_char(out, brackets[0]);
    LIST_EACH (item, value) {
        buffer_add_text(out, separator);
        print_repr(out, item, depth);
        separator = ", ";
    }
    MAP_EACH (each, value) {
        buffer_add_text(out, separator);
        print_repr(out, each->key, depth);
        buffer_add_text(out, ": ");
        print_repr(out, each->value, depth);
        separator = ", ";
    }
    if (value->is_tuple && value_get_count(value) == 1)
        buffer_add_char(out, ',');
    buffer_add_char(out, brackets[1]);
}

static void print_repr(struct buffer *out, const struct value *value, int depth)
{
    if (value && value->is_verbatim) {
        buffer_add_text(out, value->spelling);
        return;
    }
    enum value_type type = value ? value->type : VALUE_NULL;
    switch (type) {
    case VALUE_NULL:
        buffer_add_text(out, "None");
        break;
    case VALUE_BOOL:
        buffer_add_text(out, value->boolean ? "True" : "False");
        break;
    case VALUE_INT:
        buffer_printf(out, "%" PRId64, value->integer);
        break;
    case VALUE_FLOAT:
        value_print_float(out, value->real);
        break;
    case VALUE_STRING:
        print_quoted(out, value->string.text, value->string.length);
        break;
    case VALUE_LIST:
    case VALUE_MAP:
        if (depth < MAX_PRINT_DEPTH)
            print_members(out, value, depth + 1);
        else
            buffer_add_text(out, "...");
        break;
    case VALUE_OBJECT:
        buffer_printf(out, "<%s>", value->object.class->name);
        break;
    }
}

void value_print_repr(struct buffer *out, const struct value *value)
{
    print_repr(out, value, 0);
}

void value_print(struct buffer *out, const struct value *value)
{
    if (value_is(value, VALUE_STRING))
        buffer_add(out, value->string.text, value->string.length);
    else
        value_print_repr(out, value);
}

bool value_needs_spelling(const struct value *value)
{
    if (!value->is_verbatim)
        return false;
    struct value canonical = *value;
    canonical.is_verbatim = false;
    autofree char *text = value_to_text(&canonical);
    return !text_equal(text, value->spelling);
}

bool value_is_spelled_decimal(const struct value *value)
{
    return value_is(value, VALUE_FLOAT) && value_needs_spelling(value) &&
           !strpbrk(value->spelling, "eE");
}

char *value_to_text(const struct value *value)
{
    struct buffer text = {0};
    value_print(&text, value);
    return buffer_steal(&text);
}
