/* Parsing uses Jansson. Printing is implemented here, because templates must match Python's output
 * byte for byte. */
#include "e2c/base/json.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <jansson.h>
#include <math.h>
#include <string.h>

enum { MAX_JSON_DEPTH = 200, MAX_JSON_FILE = 256 << 20, REPLACEMENT_CHARACTER = 0xfffd };

static void print_character(struct buffer *out, uint32_t c, bool ascii_only)
{
    static const char plain[] = "\"\\\b\f\n\r\t";
    const char *special = c > 0 && c < 0x80 ? strchr(plain, (int)c) : nullptr;
    if (special)
        buffer_printf(out, "\\%c", "\"\\bfnrt"[special - plain]);
    else if (c >= 0x20 && (c < 0x7f || !ascii_only))
        utf8_encode(out, c);
    else if (c < 0x10000)
        buffer_printf(out, "\\u%04x", c);
    else
        buffer_printf(out, "\\u%04x\\u%04x", 0xd800 + ((c - 0x10000) >> 10), 0xdc00 + (c & 0x3ff));
}

static void print_string(struct buffer *out, const char *text, size_t length, bool ascii_only)
{
    buffer_add_char(out, '"');
    for (size_t offset = 0; offset < length;) {
        uint32_t c = 0;
        size_t size = utf8_decode(text + offset, length - offset, &c);
        print_character(out, size ? c : REPLACEMENT_CHARACTER, ascii_only);
        offset += size ? size : 1;
    }
    buffer_add_char(out, '"');
}

/* JSON allows spellings such as 3.10 and 1e3, but not +5, .5 or 0x10. */
static void print_number(struct buffer *out, const struct value *value)
{
    struct value number = *value;
    json_t *parsed =
        number.is_verbatim ? json_loads(number.spelling, JSON_DECODE_ANY, nullptr) : nullptr;
    number.is_verbatim = parsed != nullptr;
    json_decref(parsed);
    value_print(out, &number);
}

static void print_json(struct buffer *out, const struct value *value, struct json_style style,
                       int depth);

static void print_key(struct buffer *out, const struct value *key, struct json_style style)
{
    autobuffer struct buffer text = {0};
    if (key->type == VALUE_STRING)
        value_print(&text, key);
    else
        print_json(&text, key, (struct json_style){.python = true}, 0);
    print_string(out, buffer_get_text(&text), text.length, style.ascii_only);
    buffer_add_text(out, ": ");
}

static int compare_keys(const void *left, const void *right)
{
    const struct value *a = ((const struct pair *)left)->key;
    const struct value *b = ((const struct pair *)right)->key;
    if (a->type == VALUE_STRING && b->type == VALUE_STRING)
        return strcmp(a->string.text, b->string.text);
    double x = value_as_float(a, INFINITY);
    double y = value_as_float(b, INFINITY);
    return (x > y) - (x < y);
}

static void start_line(struct buffer *out, struct json_style style, int depth)
{
    if (style.indent > 0)
        buffer_printf(out, "\n%*s", style.indent * depth, "");
}

static void print_members(struct buffer *out, const struct value *value, struct json_style style,
                          int depth)
{
    size_t count = value_get_count(value);
    autofree struct pair *pairs = nullptr;
    if (value->type == VALUE_MAP && count > 0) {
        pairs = memcpy(xcalloc(count, sizeof *pairs), value->map.pairs, count * sizeof *pairs);
        if (style.sort_keys)
            qsort(pairs, count, sizeof *pairs, compare_keys);
    }
    buffer_add_char(out, value->type == VALUE_MAP ? '{' : '[');
    for (size_t i = 0; i < count; i++) {
        if (i > 0)
            buffer_add_text(out, style.indent > 0 ? "," : ", ");
        start_line(out, style, depth + 1);
        if (pairs)
            print_key(out, pairs[i].key, style);
        print_json(out, pairs ? pairs[i].value : list_get(value, i), style, depth + 1);
    }
    if (count > 0)
        start_line(out, style, depth);
    buffer_add_char(out, value->type == VALUE_MAP ? '}' : ']');
}

static void print_json(struct buffer *out, const struct value *value, struct json_style style,
                       int depth)
{
    enum value_type type = value && depth < MAX_JSON_DEPTH ? value->type : VALUE_NULL;
    if (type == VALUE_BOOL)
        buffer_add_text(out, value->boolean ? "true" : "false");
    else if (type == VALUE_INT || (type == VALUE_FLOAT && isfinite(value->real)))
        print_number(out, value);
    else if (type == VALUE_FLOAT && style.python)
        buffer_add_text(out, isnan(value->real) ? "NaN"
                             : value->real < 0  ? "-Infinity"
                                                : "Infinity");
    else if (type == VALUE_STRING)
        print_string(out, value->string.text, value->string.length, style.ascii_only);
    else if (type == VALUE_LIST || type == VALUE_MAP)
        print_members(out, value, style, depth);
    else
        buffer_add_text(out, "null");
}

void value_print_json(struct buffer *out, const struct value *value, struct json_style style)
{
    print_json(out, value, style, 0);
}

static struct value *convert_json(json_t *json)
{
    if (json_is_object(json)) {
        struct value *map = value_map();
        for (void *iterator = json_object_iter(json); iterator;
             iterator = json_object_iter_next(json, iterator))
            map_set(map, json_object_iter_key(iterator),
                    convert_json(json_object_iter_value(iterator)));
        return map;
    }
    if (json_is_array(json)) {
        struct value *list = value_list();
        for (size_t i = 0; i < json_array_size(json); i++)
            list_add(list, convert_json(json_array_get(json, i)));
        return list;
    }
    if (json_is_string(json))
        return value_bytes(json_string_value(json), json_string_length(json));
    if (json_is_integer(json))
        return value_int(json_integer_value(json));
    if (json_is_real(json))
        return value_float(json_real_value(json));
    return json_is_boolean(json) ? value_bool(json_is_true(json)) : value_null();
}

struct value *value_from_json(const char *text, size_t length, struct error *err)
{
    json_error_t parse_error;
    json_t *json = json_loadb(text, length, JSON_DECODE_ANY | JSON_ALLOW_NUL, &parse_error);
    if (!json) {
        error_set(err, "not JSON: %s (line %d, column %d)", parse_error.text, parse_error.line,
                  parse_error.column);
        return nullptr;
    }
    struct value *value = convert_json(json);
    json_decref(json);
    return value;
}

struct value *json_file_read(const char *path, struct error *err)
{
    autobuffer struct buffer text = {0};
    if (file_read(path, MAX_JSON_FILE, &text, err) < 0)
        return nullptr;
    struct value *value = value_from_json(buffer_get_text(&text), text.length, err);
    if (!value)
        error_wrap(err, "%s", path);
    return value;
}

int json_file_write(const char *path, const struct value *value, struct error *err)
{
    autobuffer struct buffer text = {0};
    value_print_json(&text, value, (struct json_style){.indent = 2});
    buffer_add_char(&text, '\n');
    return file_replace(path, text.data, text.length, err);
}
