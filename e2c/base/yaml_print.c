/* Values as YAML, through libyaml's emitter. */
#include "e2c/base/regex.h"
#include "e2c/base/text.h"
#include "e2c/base/yaml.h"

#include <math.h>
#include <string.h>
#include <yaml.h>

enum { MAX_YAML_DEPTH = 200, REPLACEMENT_CHARACTER = 0xfffd };

struct printer {
    yaml_emitter_t emitter;
    struct yaml_style style;
};

/* Returns whether YAML 1.1 would parse unquoted `text` as a null, boolean, number, date or merge
 * key. */
static bool needs_quotes(const char *text, size_t length)
{
    static struct regex *other_types;
    if (!strchr("~<=+-.0123456789nNyYtTfFoO", *text))
        return false;
    if (!other_types) {
        autoerror struct error unused_error = {0};
        other_types = regex_create(
            "(?:|~|null|Null|NULL|<<|=|yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE"
            "|on|On|ON|off|Off|OFF|[-+]?0b[01_]+|[-+]?0[0-7_]*|[-+]?0x[0-9a-fA-F_]+"
            "|[-+]?[1-9][0-9_]*(?::[0-5]?[0-9])*|[-+]?[0-9][0-9_]*(?::[0-5]?[0-9])+\\.[0-9_]*"
            "|(?:[-+]?[0-9][0-9_]*\\.|\\.[0-9])[0-9_]*(?:[eE][-+][0-9]+)?"
            "|[-+]?\\.(?:inf|Inf|INF)|\\.(?:nan|NaN|NAN)|[0-9]{4}-[0-9]{2}-[0-9]{2}"
            "|[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}(?:[Tt]|[ \t]+)[0-9]{1,2}:[0-9]{2}:[0-9]{2}"
            "(?:\\.[0-9]*)?(?:[ \t]*(?:Z|[-+][0-9]{1,2}(?::[0-9]{2})?))?)\\Z",
            REGEX_ANCHORED, &unused_error);
    }
    autoerror struct error too_costly = {0};
    return regex_search(other_types, text, length, 0, &too_costly) != 0;
}

static void format_float(struct buffer *out, double real)
{
    if (!isfinite(real)) {
        buffer_add_text(out, isnan(real) ? ".nan" : real < 0 ? "-.inf" : ".inf");
        return;
    }
    autobuffer struct buffer text = {0};
    value_print_float(&text, real);
    int mantissa = (int)strcspn(text.data, "e");
    buffer_printf(out, "%.*s%s%s", mantissa, text.data, strchr(text.data, '.') ? "" : ".0",
                  text.data + mantissa);
}

static void format_scalar(struct buffer *out, const struct value *value)
{
    if (value && value->is_verbatim) {
        buffer_add_text(out, value->spelling);
    } else if (value_is(value, VALUE_STRING)) {
        for (size_t offset = 0; offset < value->string.length;) {
            uint32_t c = REPLACEMENT_CHARACTER;
            size_t size =
                utf8_decode(value->string.text + offset, value->string.length - offset, &c);
            utf8_encode(out, c);
            offset += size ? size : 1;
        }
    } else if (value_is(value, VALUE_BOOL)) {
        buffer_add_text(out, value->boolean ? "true" : "false");
    } else if (value_is(value, VALUE_FLOAT)) {
        format_float(out, value->real);
    } else if (value_is(value, VALUE_INT)) {
        value_print(out, value);
    } else {
        buffer_add_text(out, "null");
    }
}

static void emit_scalar(struct printer *printer, const struct value *value)
{
    autobuffer struct buffer text = {0};
    format_scalar(&text, value);
    bool is_plain =
        !value_is(value, VALUE_STRING) || !needs_quotes(buffer_get_text(&text), text.length);
    yaml_event_t event;
    if (yaml_scalar_event_initialize(&event, nullptr, nullptr,
                                     (const yaml_char_t *)buffer_get_text(&text), (int)text.length,
                                     is_plain, true, YAML_PLAIN_SCALAR_STYLE))
        yaml_emitter_emit(&printer->emitter, &event);
}

static bool is_collection(const struct value *value)
{
    return value_is(value, VALUE_LIST) || value_is(value, VALUE_MAP);
}

static bool is_flow(const struct printer *printer, const struct value *value)
{
    if (printer->style.flow_everywhere)
        return true;
    LIST_EACH (item, value) {
        if (is_collection(item))
            return false;
    }
    MAP_EACH (each, value) {
        if (is_collection(each->value))
            return false;
    }
    return printer->style.flow_leaves;
}

static void emit_value(struct printer *printer, const struct value *value, int depth);

static void emit_list(struct printer *printer, const struct value *list, int depth)
{
    yaml_event_t event;
    yaml_sequence_start_event_initialize(&event, nullptr, nullptr, true,
                                         is_flow(printer, list) ? YAML_FLOW_SEQUENCE_STYLE
                                                                : YAML_BLOCK_SEQUENCE_STYLE);
    yaml_emitter_emit(&printer->emitter, &event);
    LIST_EACH (item, list)
        emit_value(printer, item, depth);
    yaml_sequence_end_event_initialize(&event);
    yaml_emitter_emit(&printer->emitter, &event);
}

/* Sorts numbers before strings; Python would raise an error for mixed keys. */
static int compare_keys(const void *left, const void *right)
{
    const struct pair *pairs[] = {left, right};
    const char *texts[] = {value_get_text(pairs[0]->key), value_get_text(pairs[1]->key)};
    if (texts[0] && texts[1])
        return strcmp(texts[0], texts[1]);
    double first = value_as_float(pairs[0]->key, INFINITY);
    double second = value_as_float(pairs[1]->key, INFINITY);
    return first < second ? -1 : first > second;
}

static void emit_map(struct printer *printer, const struct value *map, int depth)
{
    size_t count = 0;
    autofree struct pair *pairs = xcalloc(map->map.count + 1, sizeof *pairs);
    MAP_EACH (each, map)
        pairs[count++] = *each;
    if (printer->style.sort_keys)
        qsort(pairs, count, sizeof *pairs, compare_keys);
    yaml_event_t event;
    yaml_mapping_start_event_initialize(&event, nullptr, nullptr, true,
                                        is_flow(printer, map) ? YAML_FLOW_MAPPING_STYLE
                                                              : YAML_BLOCK_MAPPING_STYLE);
    yaml_emitter_emit(&printer->emitter, &event);
    for (size_t i = 0; i < count; i++) {
        emit_value(printer, pairs[i].key, depth);
        emit_value(printer, pairs[i].value, depth);
    }
    yaml_mapping_end_event_initialize(&event);
    yaml_emitter_emit(&printer->emitter, &event);
}

static void emit_value(struct printer *printer, const struct value *value, int depth)
{
    if (!is_collection(value) || depth >= MAX_YAML_DEPTH)
        emit_scalar(printer, value);
    else if (value->type == VALUE_LIST)
        emit_list(printer, value, depth + 1);
    else
        emit_map(printer, value, depth + 1);
}

static int write_to_buffer(void *out, unsigned char *bytes, size_t length)
{
    buffer_add(out, bytes, length);
    return 1;
}

void value_print_yaml(struct buffer *out, const struct value *value, struct yaml_style style)
{
    struct printer printer = {.style = style};
    yaml_emitter_t *emitter = &printer.emitter;
    if (!yaml_emitter_initialize(emitter))
        abort();
    yaml_emitter_set_output(emitter, write_to_buffer, out);
    yaml_emitter_set_unicode(emitter, true);
    yaml_emitter_set_indent(emitter, style.indent);
    yaml_emitter_set_width(emitter, style.width ? style.width : 80);

    yaml_event_t event;
    yaml_stream_start_event_initialize(&event, YAML_UTF8_ENCODING);
    yaml_emitter_emit(emitter, &event);
    yaml_document_start_event_initialize(&event, nullptr, nullptr, nullptr, true);
    yaml_emitter_emit(emitter, &event);
    emit_value(&printer, value, 0);
    yaml_document_end_event_initialize(&event, true);
    yaml_emitter_emit(emitter, &event);
    yaml_stream_end_event_initialize(&event);
    yaml_emitter_emit(emitter, &event);
    yaml_emitter_delete(emitter);
}
