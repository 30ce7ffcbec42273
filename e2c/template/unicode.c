#include "unicode.h"

#include "e2c/base/text.h"

static size_t decode_character(const char *text, size_t length, uint32_t *c)
{
    *c = (unsigned char)*text;
    size_t size = *c < 0x80 ? 1 : utf8_decode(text, length, c);
    if (size == 0)
        *c = NOT_A_CHARACTER;
    return size ? size : 1;
}

size_t unicode_decode(const struct value *string, size_t offset, uint32_t *c)
{
    uint32_t ignored = 0;
    return decode_character(string->string.text + offset, string->string.length - offset,
                            c ? c : &ignored);
}

size_t unicode_find_previous(const struct value *string, size_t end)
{
    for (size_t size = 2; size <= 4 && size <= end; size++) {
        if (unicode_decode(string, end - size, nullptr) == size)
            return end - size;
    }
    return end - 1;
}

size_t unicode_count(const char *text, size_t length)
{
    size_t count = 0;
    uint32_t c = 0;
    for (size_t offset = 0; offset < length;
         offset += decode_character(text + offset, length - offset, &c))
        count++;
    return count;
}

size_t unicode_get_length(const struct value *string)
{
    return unicode_count(string->string.text, string->string.length);
}

size_t unicode_get_offset(const struct value *string, size_t index)
{
    size_t offset = 0;
    for (; index > 0 && offset < string->string.length; index--)
        offset += unicode_decode(string, offset, nullptr);
    return offset;
}

struct value *string_slice(const struct value *string, size_t start, size_t end)
{
    return value_bytes(string->string.text + start, end > start ? end - start : 0);
}

void buffer_add_copies(struct buffer *out, const char *bytes, size_t length, size_t count)
{
    size_t start = out->length;
    size_t total = length * count;
    buffer_reserve(out, total);
    buffer_add(out, bytes, count > 0 ? length : 0);
    for (size_t done = length; done < total; done = out->length - start)
        buffer_add(out, out->data + start, done < total - done ? done : total - done);
}

locale_t unicode_get_locale(void)
{
    static locale_t locale;
    if (!locale)
        locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    if (!locale)
        locale = newlocale(LC_CTYPE_MASK, "C", nullptr);
    return locale;
}

bool unicode_is_space(uint32_t c)
{
    if (c < 0x80)
        return (c >= '\t' && c <= '\r') || (c >= 0x1c && c <= ' ');
    return c == 0x85 || c == 0xa0 || c == 0x2007 || c == 0x202f ||
           iswspace_l(c, unicode_get_locale());
}

bool unicode_is_word(uint32_t c)
{
    return c == '_' || iswalnum_l(c, unicode_get_locale());
}
