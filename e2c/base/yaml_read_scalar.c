/* Type resolution for YAML 1.1 scalars. Dates, base-60 numbers and integers beyond 64 bits remain
 * strings. */
#include "yaml_read.h"

#include "e2c/base/digest.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#define DIGITS "0123456789"

static struct value *parse_null(const char *text)
{
    static const char *const words[] = {"", "~", "null", "Null", "NULL", nullptr};
    return text_is_one_of(text, words) ? value_null() : nullptr;
}

static struct value *parse_bool(const char *text)
{
    static const char *const yes[] = {"yes",  "Yes", "YES", "true", "True",
                                      "TRUE", "on",  "On",  "ON",   nullptr};
    static const char *const no[] = {"no",    "No",  "NO",  "false", "False",
                                     "FALSE", "off", "Off", "OFF",   nullptr};
    return text_is_one_of(text, yes) || text_is_one_of(text, no)
               ? value_bool(text_is_one_of(text, yes))
               : nullptr;
}

static const char *skip_sign(const char *text)
{
    return text + (*text == '-' || *text == '+');
}

static char *normalize_digits(bool negative, const char *digits)
{
    struct buffer normalized = {0};
    buffer_add_text(&normalized, negative ? "-" : "");
    for (; *digits; digits++) {
        if (*digits != '_')
            buffer_add_char(&normalized, *digits);
    }
    return buffer_steal(&normalized);
}

static struct value *parse_int(const char *text)
{
    const char *digits = skip_sign(text);
    if (*digits < '0' || *digits > '9')
        return nullptr;
    int base = *digits != '0' ? 10 : digits[1] == 'x' ? 16 : digits[1] == 'b' ? 2 : 8;
    const char *allowed = base == 10   ? DIGITS "_"
                          : base == 16 ? DIGITS "abcdefABCDEF_"
                          : base == 2  ? "01_"
                                       : "01234567_";
    digits += base == 16 || base == 2 ? 2 : 0;
    if (digits[strspn(digits, allowed)])
        return nullptr;
    autofree char *normalized = normalize_digits(*text == '-', digits);
    char *end = nullptr;
    errno = 0;
    long long integer = strtoll(normalized, &end, base);
    return errno || end == normalized ? nullptr : value_int(integer);
}

/* YAML 1.1 requires a dot, and a sign in any exponent: 1e3 is a string. */
static bool is_float(const char *text)
{
    const char *cursor = *text == '.' ? text : skip_sign(text);
    char first_digit = cursor[*text == '.'];
    if (first_digit < '0' || first_digit > '9')
        return false;
    cursor += strspn(cursor, DIGITS "_");
    if (*cursor++ != '.')
        return false;
    cursor += strspn(cursor, DIGITS "_");
    if ((*cursor == 'e' || *cursor == 'E') && skip_sign(cursor + 1) != cursor + 1 &&
        strspn(cursor + 2, DIGITS))
        cursor += 2 + strspn(cursor + 2, DIGITS);
    return !*cursor;
}

static struct value *parse_float(const char *text)
{
    if (text_is_one_of(skip_sign(text), (const char *[]){".inf", ".Inf", ".INF", nullptr}))
        return value_float(*text == '-' ? -INFINITY : INFINITY);
    if (text_is_one_of(text, (const char *[]){".nan", ".NaN", ".NAN", nullptr}))
        return value_float(NAN);
    if (!is_float(text))
        return nullptr;
    autofree char *normalized = normalize_digits(*text == '-', skip_sign(text));
    return value_float(strtod(normalized, nullptr));
}

static struct value *parse_any_float(const char *text)
{
    char *end = nullptr;
    double real = strtod(text, &end);
    return end != text && !*end ? value_float(real) : parse_float(text);
}

static struct value *parse_binary(const char *text)
{
    autobuffer struct buffer bytes = {0};
    autoerror struct error err = {0};
    return base64_add_decoded(&bytes, text, strlen(text), &err) < 0 ? nullptr
                                                                    : value_from_buffer(&bytes);
}

static struct value *resolve_plain(const char *text, size_t length)
{
    static struct value *(*const types[])(const char *) = {parse_null, parse_bool, parse_int,
                                                           parse_float};
    for (size_t i = 0; i < ARRAY_LEN(types); i++) {
        struct value *value = types[i](text);
        if (value) {
            value->spelling = xstrdup(text);
            return value;
        }
    }
    return value_bytes(text, length);
}

[[nodiscard]] static struct value *resolve_tagged(const char *tag, const char *text,
                                                  struct error *err)
{
    static const struct {
        const char *tag;
        struct value *(*read)(const char *text);
    } types[] = {{YAML_NULL_TAG, parse_null},        {YAML_BOOL_TAG, parse_bool},
                 {YAML_INT_TAG, parse_int},          {YAML_FLOAT_TAG, parse_any_float},
                 {YAML_TIMESTAMP_TAG, value_string}, {"tag:yaml.org,2002:binary", parse_binary}};
    for (size_t i = 0; i < ARRAY_LEN(types); i++) {
        if (!text_equal(tag, types[i].tag))
            continue;
        struct value *value = types[i].read(text);
        if (!value)
            error_set(err, "'%.60s' is not a valid !!%s", text, strrchr(tag, ':') + 1);
        return value;
    }
    error_set(err, "the YAML tag '%s' is not supported", tag);
    error_hint(err, text_equal(tag, "!vault")
                        ? "pass the secret in an environment variable, read with lookup('env')"
                        : "if this is text that begins with '!', put it in quotes");
    return nullptr;
}

struct value *yaml_convert_scalar(const yaml_event_t *event, struct error *err)
{
    const char *tag = (const char *)event->data.scalar.tag;
    const char *text = (const char *)event->data.scalar.value;
    if (!tag && event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE)
        return resolve_plain(text, event->data.scalar.length);
    if (!tag || text_is_one_of(tag, (const char *[]){YAML_STR_TAG, "!unsafe", nullptr}))
        return value_bytes(text, event->data.scalar.length);
    /* YAML would drop the "!" of `shell: ! grep x`, and with it the command's meaning. */
    return resolve_tagged(tag, text, err);
}
