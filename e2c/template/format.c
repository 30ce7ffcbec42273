/* Python's two ways of formatting: `%` and str.format(). */
#include "render.h"
#include "unicode.h"

#include "e2c/base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MAX_PRECISION = 1000 };

struct format_spec {
    char fill[5]; /* one character; empty means a space */
    char align, sign, grouping, type;
    bool alternate;
    int64_t width, precision; /* `precision` is negative if not specified */
};

static const char *read_number(const char *cursor, int64_t *number)
{
    for (*number = 0; isdigit((unsigned char)*cursor); cursor++)
        *number = *number > INT32_MAX ? *number : *number * 10 + (*cursor - '0');
    return cursor;
}

[[nodiscard]] static int add_padded(struct render *render, const struct format_spec *spec,
                                    const char *prefix, const struct buffer *body,
                                    struct buffer *out)
{
    size_t used = strlen(prefix) + unicode_count(buffer_get_text(body), body->length);
    size_t missing = (size_t)spec->width > used ? (size_t)spec->width - used : 0;
    const char *fill = spec->fill[0] ? spec->fill : " ";
    size_t bytes = body->length + missing * strlen(fill);
    if (!render_charge_text(render, bytes) || !render_check_length(render, out->length + bytes))
        return -1;
    size_t before = spec->align == '<' ? 0 : spec->align == '^' ? missing / 2 : missing;
    buffer_add_text(out, spec->align == '=' ? prefix : "");
    buffer_add_copies(out, fill, strlen(fill), before);
    buffer_add_text(out, spec->align == '=' ? "" : prefix);
    buffer_add(out, body->data, body->length);
    buffer_add_copies(out, fill, strlen(fill), missing - before);
    return 0;
}

[[nodiscard]] static int add_number(struct render *render, struct format_spec spec, bool negative,
                                    const char *radix, const char *digits, struct buffer *out)
{
    const char *sign = negative ? "-" : spec.sign == '+' ? "+" : spec.sign == ' ' ? " " : "";
    autofree char *prefix = xasprintf("%s%s", sign, radix);
    bool is_decimal = !spec.type || !strchr("boxX", spec.type);
    size_t integer_length = is_decimal ? strspn(digits, "0123456789") : strlen(digits);
    size_t group = is_decimal ? 3 : 4;
    autobuffer struct buffer body = {0};
    for (size_t i = 0; digits[i]; i++) {
        if (spec.grouping && i > 0 && i < integer_length && (integer_length - i) % group == 0)
            buffer_add_char(&body, spec.grouping);
        buffer_add_char(&body, digits[i]);
    }
    if (!spec.align)
        spec.align = spec.fill[0] == '0' ? '=' : '>';
    return add_padded(render, &spec, prefix, &body, out);
}

[[nodiscard]] static int add_integer(struct render *render, struct format_spec spec, int64_t number,
                                     struct buffer *out)
{
    int type = spec.type ? spec.type : 'd';
    unsigned base = type == 'b' ? 2 : type == 'o' ? 8 : tolower(type) == 'x' ? 16 : 10;
    char digits[MAX_PRECISION + 1] = "";
    size_t offset = MAX_PRECISION;
    uint64_t remainder = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do {
        digits[--offset] =
            (type == 'X' ? "0123456789ABCDEF" : "0123456789abcdef")[remainder % base];
        remainder /= base;
    } while (offset > 0 && (remainder > 0 || (int64_t)(MAX_PRECISION - offset) < spec.precision));
    const char radix[] = {spec.alternate && base != 10 ? '0' : '\0', (char)type, '\0'};
    return add_number(render, spec, number < 0, radix, digits + offset, out);
}

/* With a precision and no type: like %g, but an integral value keeps ".0". */
static void format_general(struct buffer *out, double real, int precision)
{
    precision += precision == 0;
    autofree char *scientific = xasprintf("%.*e", precision - 1, real);
    long exponent = strtol(strchr(scientific, 'e') + 1, nullptr, 10);
    if (exponent != precision - 1) {
        buffer_printf(out, "%.*g", precision, real);
        buffer_add_text(out, strpbrk(out->data, ".e") ? "" : ".0");
        return;
    }
    int retained_length = (int)strcspn(scientific, "e");
    while (retained_length > 1 && strchr("0.", scientific[retained_length - 1]))
        retained_length--;
    buffer_printf(out, "%.*s%s", retained_length, scientific, strchr(scientific, 'e'));
}

[[nodiscard]] static int add_real(struct render *render, struct format_spec spec, double real,
                                  struct buffer *out)
{
    autobuffer struct buffer digits = {0};
    int precision = spec.precision < 0 ? 6 : (int)spec.precision;
    double size = fabs(real) * (spec.type == '%' ? 100 : 1);
    int type = tolower(spec.type);
    if (!render_charge_steps(render, 8 + (size_t)precision / 4))
        return -1;
    if (!isfinite(size) || (!type && spec.precision < 0))
        value_print_float(&digits, size);
    else if (!type)
        format_general(&digits, size, precision);
    else if (type == 'e')
        buffer_printf(&digits, spec.alternate ? "%#.*e" : "%.*e", precision, size);
    else if (type == 'g' || type == 'n')
        buffer_printf(&digits, spec.alternate ? "%#.*g" : "%.*g", precision, size);
    else
        buffer_printf(&digits, spec.alternate ? "%#.*f" : "%.*f", precision, size);
    buffer_add_text(&digits, type == '%' ? "%" : "");
    for (size_t i = 0; isupper(spec.type) && i < digits.length; i++)
        digits.data[i] = (char)toupper(digits.data[i]);
    return add_number(render, spec, signbit(real) && !isnan(real), "", buffer_get_text(&digits),
                      out);
}

[[nodiscard]] static int add_text(struct render *render, struct format_spec spec,
                                  const struct value *value, struct buffer *out)
{
    autobuffer struct buffer body = {0};
    if (spec.type == 'c' && is_integer(value) &&
        (uint64_t)get_integer_or_default(value, 0) <= 0x10ffff)
        utf8_encode(&body, (uint32_t)get_integer_or_default(value, 0));
    else if (spec.type == 'r' || spec.type == 'a')
        value_print_repr(&body, value);
    else
        value_print(&body, value);
    const struct value text = {.type = VALUE_STRING, .string = {body.data, body.length}};
    if (spec.precision >= 0)
        buffer_resize(&body, unicode_get_offset(&text, (size_t)spec.precision));
    if (!spec.align)
        spec.align = '<';
    return add_padded(render, &spec, "", &body, out);
}

/* `value` is resolved. */
[[nodiscard]] static int add_formatted(struct render *render, struct format_spec spec,
                                       const struct value *value, struct buffer *out)
{
    if (spec.type ? strchr("srac", spec.type) != nullptr : !is_number(value))
        return add_text(render, spec, value, out);
    if (spec.type && !strchr("bdoxXneEfFgG%", spec.type))
        return error_set(render->err, "unknown format code '%c'",
                         isprint(spec.type) ? spec.type : '?');
    if (spec.precision > MAX_PRECISION)
        return error_set(render->err, "a precision cannot be above %d", MAX_PRECISION);
    bool wants_integer = spec.type && strchr("bdoxX", spec.type);
    if (!(wants_integer ? is_integer(value) : is_number(value))) {
        error_set(render->err, "the format code '%c' cannot show %s", spec.type,
                  value_get_type_name(value));
        return error_hint(render->err, "convert it with the int or float filter");
    }
    if (is_integer(value) && (wants_integer || !spec.type || spec.type == 'n'))
        return add_integer(render, spec, get_integer_or_default(value, 0), out);
    return add_real(render, spec, get_real(value), out);
}

/* The % operator */

struct operands {
    const struct value *all;
    size_t consumed_count;
};

static const struct value *take_operand(struct render *render, struct operands *operands)
{
    bool is_tuple = operands->all->type == VALUE_LIST && operands->all->is_tuple;
    size_t index = operands->consumed_count++;
    const struct value *next = is_tuple ? list_get(operands->all, index)
                               : index  ? nullptr
                                        : operands->all;
    return next ? next : render_fail(render, "the format needs more values than it is given");
}

[[nodiscard]] static const char *read_size(struct render *render, const char *cursor,
                                           struct operands *operands, int64_t *size)
{
    if (*cursor != '*')
        return read_number(cursor, size);
    *size = get_integer_or_default(take_operand(render, operands), INT64_MAX);
    if (*size > -INT32_MAX && *size < INT32_MAX)
        return cursor + 1;
    render_fail(render, "* in a format needs an integer");
    return nullptr;
}

[[nodiscard]] static const char *read_percent_spec(struct render *render, const char *cursor,
                                                   struct operands *operands,
                                                   struct format_spec *spec)
{
    size_t flags = strspn(cursor, "-+ #0");
    spec->sign = (char)(memchr(cursor, '+', flags) ? '+' : memchr(cursor, ' ', flags) ? ' ' : '\0');
    spec->alternate = memchr(cursor, '#', flags);
    bool left = memchr(cursor, '-', flags);
    bool zeros = memchr(cursor, '0', flags);
    cursor = read_size(render, cursor + flags, operands, &spec->width);
    if (cursor && *cursor == '.')
        cursor = read_size(render, cursor + 1, operands, &spec->precision);
    if (!cursor)
        return nullptr;
    cursor += *cursor && strchr("hlL", *cursor);
    spec->type = (char)(*cursor == 'i' || *cursor == 'u' ? 'd' : *cursor);
    if (!*cursor || !strchr("sracdoxXeEfFgG", spec->type)) {
        render_fail(render, "the format has a %% with no valid code after it");
        render_set_hint(render, "write %% for a percent sign");
        return nullptr;
    }
    left = left || spec->width < 0;
    zeros = zeros && !left && !strchr("srac", spec->type);
    spec->width = llabs(spec->width);
    spec->align = (char)(left ? '<' : zeros ? '=' : '>');
    spec->fill[0] = zeros ? '0' : ' ';
    return cursor + 1;
}

/* `cursor` points after a %. Returns where the text resumes. */
[[nodiscard]] static const char *add_percent_field(struct render *render, const char *cursor,
                                                   struct operands *operands, struct buffer *out)
{
    const struct value *operand = nullptr;
    const char *close = *cursor == '(' ? strchr(cursor, ')') : nullptr;
    if (close) {
        autofree char *key = xstrndup(cursor + 1, (size_t)(close - cursor - 1));
        if (!(operand = map_get(operands->all, key))) {
            render_fail(render, "the format needs a value named '%s'", key);
            return nullptr;
        }
        cursor = close + 1;
    }
    struct format_spec spec = {.precision = -1};
    cursor = read_percent_spec(render, cursor, operands, &spec);
    if (!cursor || (!operand && !(operand = take_operand(render, operands))))
        return nullptr;
    autovalue struct value *converted = spec.type == 'd' && operand->type == VALUE_FLOAT
                                            ? render_truncate(render, operand->real)
                                            : render_resolve(render, operand);
    return converted && add_formatted(render, spec, converted, out) == 0 ? cursor : nullptr;
}

struct value *format_percent(struct render *render, const struct value *format,
                             const struct value *operands)
{
    autovalue struct value *resolved = render_resolve(render, operands);
    if (!resolved || !render_charge_steps(render, 4 + format->string.length / 4))
        return nullptr;
    struct operands source = {resolved};
    autobuffer struct buffer out = {0};
    for (const char *cursor = format->string.text;
         cursor < format->string.text + format->string.length;) {
        if (*cursor != '%' || *++cursor == '%')
            buffer_add_char(&out, *cursor++);
        else if (!(cursor = add_percent_field(render, cursor, &source, &out)))
            return nullptr;
    }
    bool is_tuple = resolved->type == VALUE_LIST && resolved->is_tuple;
    size_t operand_count = is_tuple ? value_get_count(resolved) : resolved->type < VALUE_LIST;
    if (source.consumed_count >= operand_count)
        return value_from_buffer(&out);
    render_fail(render, "the format '%.40s' takes fewer values than it is given",
                format->string.text);
    return source.consumed_count
               ? nullptr
               : render_set_hint(render, "for a remainder, convert it with the int filter");
}

/* str.format() */

struct format_fields {
    struct render *render;
    const struct value *positional, *keywords;
    size_t automatic;
    int nesting;
};

[[nodiscard]] static int read_brace_spec(struct render *render, const char *text,
                                         struct format_spec *spec)
{
    const char *cursor = text;
    uint32_t c = 0;
    size_t fill = *cursor ? utf8_decode(cursor, strlen(cursor), &c) : 0;
    if (fill && cursor[fill] && strchr("<>^=", cursor[fill])) {
        memcpy(spec->fill, cursor, fill);
        cursor += fill;
    }
    if (*cursor && strchr("<>^=", *cursor))
        spec->align = *cursor++;
    if (*cursor && strchr("+- ", *cursor))
        spec->sign = *cursor++;
    spec->alternate = *cursor == '#';
    cursor += spec->alternate;
    if (*cursor == '0' && !spec->fill[0])
        spec->fill[0] = '0';
    cursor = read_number(cursor, &spec->width);
    if (*cursor == ',' || *cursor == '_')
        spec->grouping = *cursor++;
    if (*cursor == '.')
        cursor = read_number(cursor + 1, &spec->precision);
    spec->type = *cursor;
    return *cursor && cursor[1] ? error_set(render->err, "bad format specification '%s'", text) : 0;
}

static struct value *parse_field_key(const char *text, size_t length)
{
    bool is_index = length > 0 && strspn(text, "0123456789") >= length;
    return is_index ? value_int(strtoll(text, nullptr, 10)) : value_bytes(text, length);
}

/* `name` is as in "0", "host.port" or "[2]". */
static struct value *get_field_value(struct format_fields *fields, const char *name)
{
    size_t length = strcspn(name, ".[");
    autovalue struct value *first =
        length ? parse_field_key(name, length) : value_int((int64_t)fields->automatic++);
    autovalue struct value *value =
        value_ref(value_get_text(first) ? map_get(fields->keywords, value_get_text(first))
                                        : list_get(fields->positional, (size_t)first->integer));
    if (!value)
        return render_fail(fields->render, "the format has no value for {%s}", name);
    for (const char *cursor = name + length; *cursor && value;
         cursor += length + (cursor[length] == ']')) {
        length = strcspn(cursor + 1, *cursor == '[' ? "]" : ".[");
        autovalue struct value *key = parse_field_key(++cursor, length);
        autovalue struct value *owner = value;
        value = render_get_item(fields->render, owner, key);
    }
    return render_resolve(fields->render, value);
}

static int add_fields(struct format_fields *fields, const char *cursor, const char *end,
                      struct buffer *out);

[[nodiscard]] static int add_field(struct format_fields *fields, const char *start, const char *end,
                                   struct buffer *out)
{
    autofree char *name = xstrndup(start, strcspn(start, "!:}"));
    autovalue struct value *value = get_field_value(fields, name);
    if (!value)
        return -1;
    const char *cursor = start + strlen(name);
    if (*cursor == '!' && cursor + 1 < end) {
        autovalue struct value *original = value;
        struct buffer text = {0};
        (cursor[1] == 's' ? value_print : value_print_repr)(&text, original);
        value = value_from_buffer(&text);
        cursor += 2;
    }
    autobuffer struct buffer text = {0};
    struct format_spec spec = {.precision = -1};
    if (cursor < end && (*cursor != ':' || fields->nesting > 1))
        return error_set(fields->render->err, "bad field in the format");
    fields->nesting++;
    int status = cursor < end ? add_fields(fields, cursor + 1, end, &text) : 0;
    fields->nesting--;
    if (status < 0 || read_brace_spec(fields->render, buffer_get_text(&text), &spec) < 0)
        return -1;
    return text.length ? add_formatted(fields->render, spec, value, out)
                       : render_print(fields->render, value, out);
}

[[nodiscard]] static int add_fields(struct format_fields *fields, const char *cursor,
                                    const char *end, struct buffer *out)
{
    while (cursor < end) {
        bool is_brace = *cursor == '{' || *cursor == '}';
        if (!is_brace || (cursor + 1 < end && cursor[1] == *cursor)) {
            buffer_add_char(out, *cursor);
            cursor += 1 + is_brace;
            continue;
        }
        const char *close = cursor + 1;
        for (int open = 1; close < end && (open += (*close == '{') - (*close == '}')) > 0;)
            close++;
        if (*cursor == '}' || close >= end)
            return error_set(fields->render->err, "the format has a single '%c'", *cursor);
        if (add_field(fields, cursor + 1, close, out) < 0)
            return -1;
        cursor = close + 1;
    }
    return 0;
}

struct value *format_braces(struct render *render, const struct value *format,
                            const struct value *positional, const struct value *keywords)
{
    struct format_fields fields = {render, positional, keywords};
    autobuffer struct buffer out = {0};
    const char *text = format->string.text;
    if (!render_charge_steps(render, 4 + format->string.length / 2) ||
        add_fields(&fields, text, text + format->string.length, &out) < 0)
        return nullptr;
    return value_from_buffer(&out);
}
