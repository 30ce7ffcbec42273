#include "e2c/record/provenance/encoding.h"

#include "e2c/base/text.h"

#include <iconv.h>

const char *detect_utf16(const struct buffer *content)
{
    return text_starts_with(buffer_get_text(content), "\xFF\xFE")   ? "UTF-16LE"
           : text_starts_with(buffer_get_text(content), "\xFE\xFF") ? "UTF-16BE"
                                                                    : nullptr;
}

bool convert_encoding(struct buffer *content, const char *from, const char *to)
{
    iconv_t converter = iconv_open(to, from);
    if ((intptr_t)converter == -1)
        return false;
    autobuffer struct buffer converted = {0};
    size_t input_left = content->length;
    size_t output_left = 2 * input_left;
    char *input = content->data;
    char *output = buffer_reserve(&converted, output_left);
    bool is_valid = iconv(converter, &input, &input_left, &output, &output_left) != (size_t)-1;
    iconv_close(converter);
    if (is_valid) {
        buffer_resize(content, 0);
        buffer_add(content, converted.data, (size_t)(output - converted.data));
    }
    return is_valid;
}
