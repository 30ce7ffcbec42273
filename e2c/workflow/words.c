/* Parses arguments written as one string: "src=a dest='b c'", or a command line with options in
 * it. */
#include "model.h"

#include "e2c/base/text.h"

#include <ctype.h>
#include <string.h>

static const char blanks[] = " \t\r\n";

struct value *string_with_origin(const struct value *origin, const char *text, size_t length)
{
    struct value *string = value_bytes(text, length);
    string->location = origin->location;
    string->is_template = origin->is_template;
    return string;
}

bool has_template(const struct value *value)
{
    LIST_EACH (item, value) {
        if (has_template(item))
            return true;
    }
    MAP_EACH (entry, value) {
        if (has_template(entry->value))
            return true;
    }
    const char *text = value_get_text(value);
    return text && value->is_template &&
           (strstr(text, "{{") || strstr(text, "{%") || strstr(text, "{#"));
}

struct value *value_as_list(const struct value *value)
{
    if (value_is(value, VALUE_LIST))
        return value_ref(value);
    return LIST(value_is(value, VALUE_NULL) ? nullptr : value_ref(value));
}

/* Returns the position after the Jinja tag at `cursor`, or NULL if there is none. */
static const char *skip_tag(const char *cursor)
{
    if (cursor[0] != '{' || !cursor[1] || !strchr("{%#", cursor[1]))
        return nullptr;
    const char *closer = cursor[1] == '{' ? "}}" : cursor[1] == '%' ? "%}" : "#}";
    const char *end = strstr(cursor + 2, closer);
    return end ? end + 2 : nullptr;
}

const char *skip_word(const char *cursor)
{
    char quote = '\0';
    while (*cursor && (quote || !strchr(blanks, *cursor))) {
        const char *after_tag = skip_tag(cursor);
        if (after_tag) {
            cursor = after_tag;
            continue;
        }
        if (*cursor == '\\' && cursor[1] && strchr("'\"\\", cursor[1]))
            cursor++;
        else if (*cursor == quote)
            quote = '\0';
        else if (!quote && (*cursor == '\'' || *cursor == '"'))
            quote = *cursor;
        cursor++;
    }
    return cursor;
}

/* Appends the character for the escape after a backslash, and returns the number of bytes
 * consumed. */
static size_t add_escape(struct buffer *out, const char *cursor, const char *end)
{
    static const char letters[] = "\\'\"abfnrtv";
    static const char meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char *letter = strchr(letters, *cursor);
    if (letter) {
        buffer_add_char(out, meanings[letter - letters]);
        return 1;
    }
    size_t digits = *cursor == 'x' ? 2 : *cursor == 'u' ? 4 : 0;
    if (digits && cursor + digits < end && strspn(cursor + 1, "0123456789abcdefABCDEF") >= digits) {
        autofree char *hex = xstrndup(cursor + 1, digits);
        utf8_encode(out, (uint32_t)strtoul(hex, nullptr, 16));
        return digits + 1;
    }
    buffer_add_char(out, '\\');
    return 0;
}

static struct value *parse_pair_value(const struct value *origin, const char *cursor,
                                      const char *end)
{
    if (end - cursor >= 2 && (*cursor == '\'' || *cursor == '"') && end[-1] == *cursor) {
        cursor++;
        end--;
    }
    autobuffer struct buffer text = {0};
    while (cursor < end) {
        char c = *cursor++;
        if (c == '\\' && cursor < end)
            cursor += add_escape(&text, cursor, end);
        else
            buffer_add_char(&text, c);
    }
    return string_with_origin(origin, buffer_get_text(&text), text.length);
}

static bool take_pair(const struct value *origin, const char *word, const char *end,
                      const char *const *only, struct value *pairs)
{
    const char *cursor = word;
    while (cursor < end && (isalnum((unsigned char)*cursor) || *cursor == '_' || *cursor == '-' ||
                            skip_tag(cursor)))
        cursor = *cursor == '{' ? skip_tag(cursor) : cursor + 1;
    if (cursor == word || cursor >= end || *cursor != '=')
        return false;
    autovalue struct value *key = string_with_origin(origin, word, (size_t)(cursor - word));
    if (only && !text_is_one_of(value_get_text(key), only))
        return false;
    map_put(pairs, STEAL(key), parse_pair_value(origin, cursor + 1, end));
    return true;
}

struct value *words_take_pairs(const struct value *string, const char *const *only,
                               struct value *pairs)
{
    autobuffer struct buffer rest = {0};
    for (const char *cursor = value_get_text(string); *cursor;) {
        const char *word = cursor + strspn(cursor, blanks);
        const char *end = skip_word(word);
        if (word[0] == '\\' && end == word + 1) {
            /* It continues the line, even where YAML has already folded the break into a space. */
            end += *end == '\n';
            buffer_add_text(&rest, *end && !strchr(blanks, *end) ? " " : "");
        } else if (take_pair(string, word, end, only, pairs)) {
            if (memchr(cursor, '\n', (size_t)(word - cursor)))
                buffer_add_char(&rest, '\n');
        } else {
            const char *from = rest.length ? cursor : word;
            buffer_add(&rest, from, (size_t)(end - from));
        }
        cursor = end;
    }
    const char *text = buffer_get_text(&rest);
    return text[strspn(text, blanks)] ? string_with_origin(string, text, rest.length) : nullptr;
}
