#include "e2c/base/csv.h"

#include "e2c/base/json.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <math.h>
#include <string.h>

static const char digits[] = "0123456789";

struct value *parse_decimal(const char *text)
{
    const char *body = text + (*text == '-' || *text == '+');
    if (!strpbrk(body, digits) || body[strspn(body, "0123456789.eE+-")] != '\0')
        return nullptr;
    char *end = nullptr;
    if (body[strspn(body, digits)] == '\0') {
        errno = 0;
        int64_t integer = strtoll(text, &end, 10);
        return errno || (body[0] == '0' && body[1]) ? nullptr : value_int(integer);
    }
    double real = strtod(text, &end);
    return *end == '\0' && isfinite(real) ? value_float(real) : nullptr;
}

struct value *parse_verbatim_decimal(const char *text)
{
    return value_set_verbatim(parse_decimal(text), text);
}

static bool needs_prefix(const char *text)
{
    autovalue struct value *number = parse_decimal(text);
    char first = text[strspn(text, " ")];
    return number || *text == '\'' || (first && strchr("=+-@\t\r\n", first));
}

static void add_text(struct buffer *out, const char *text)
{
    /* Some spreadsheets also split cells at semicolons and tabs. */
    bool is_quoted = strpbrk(text, ",;\t\"\r\n") != nullptr;
    buffer_add_text(out, is_quoted ? "\"" : "");
    buffer_add_text(out, needs_prefix(text) ? "'" : "");
    for (; *text; text++) {
        if (*text == '"')
            buffer_add_char(out, '"');
        buffer_add_char(out, *text);
    }
    buffer_add_text(out, is_quoted ? "\"" : "");
}

static void add_cell(struct buffer *out, const struct value *cell)
{
    autovalue struct value *decimal = cell->is_verbatim ? parse_decimal(cell->spelling) : nullptr;
    if (cell->type == VALUE_STRING) {
        add_text(out, value_get_text(cell));
    } else if (cell->is_verbatim && !decimal) {
        add_text(out, cell->spelling);
    } else if (cell->type == VALUE_INT || (cell->type == VALUE_FLOAT && isfinite(cell->real))) {
        value_print(out, cell);
    } else if (cell->type != VALUE_NULL) {
        autobuffer struct buffer json = {0};
        value_print_json(&json, cell, (struct json_style){.python = true});
        add_text(out, buffer_get_text(&json));
    }
}

void csv_add_row(struct buffer *out, const struct value *cells)
{
    for (size_t i = 0; i < value_get_count(cells); i++) {
        buffer_add_text(out, i > 0 ? "," : "");
        add_cell(out, list_get(cells, i));
    }
    buffer_add_char(out, '\n');
}

static bool ends_cell(char c)
{
    return c == ',' || c == '\n' || c == '\r';
}

/* Parses one cell and advances `*cursor` to its end. Returns NULL for a misplaced or unclosed
 * quote. */
static struct value *parse_cell(const char **cursor, const char *end)
{
    autobuffer struct buffer cell = {0};
    bool is_open = *cursor < end && **cursor == '"';
    bool is_quoted = is_open;
    for (*cursor += is_open; *cursor < end && (is_open || !ends_cell(**cursor)); ++*cursor) {
        if (is_quoted && !is_open)
            return nullptr;
        if (is_open && **cursor == '"' && (*cursor + 1 == end || (*cursor)[1] != '"')) {
            is_open = false;
            continue;
        }
        *cursor += is_open && **cursor == '"';
        buffer_add_char(&cell, **cursor);
    }
    if (is_open)
        return nullptr;
    const char *text = buffer_get_text(&cell);
    return *text == '\'' ? value_string(text + 1) : parse_verbatim_decimal(text) ?: value_string(text);
}

/* Takes ownership of `cell`. Returns a reference to `above` if they are equal: most cells repeat
 * the previous row, so this saves most of the memory. */
static struct value *share_cell(struct value *cell, const struct value *above)
{
    if (!value_is(above, cell->type) || !text_equal(cell->spelling ?: value_get_text(cell),
                                                    above->spelling ?: value_get_text(above)))
        return cell;
    value_unref(cell);
    return value_ref(above);
}

struct value *csv_parse(const char *text, size_t length, struct error *err)
{
    autovalue struct value *rows = value_list();
    const char *end = text + length;
    for (const char *cursor = text; cursor < end;) {
        const struct value *previous_row = list_get(rows, value_get_count(rows) - 1);
        struct value *row = value_list();
        list_add(rows, row);
        for (bool has_more = true; has_more; cursor += has_more) {
            struct value *cell = parse_cell(&cursor, end);
            if (!cell) {
                error_set(err, "row %zu has a stray or unclosed quote", value_get_count(rows));
                return nullptr;
            }
            list_add(row, share_cell(cell, list_get(previous_row, value_get_count(row))));
            has_more = cursor < end && *cursor == ',';
        }
        cursor += cursor < end && *cursor == '\r';
        cursor += cursor < end && *cursor == '\n';
    }
    return STEAL(rows);
}
