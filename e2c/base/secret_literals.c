/* Parses the value of an option or assignment, and distinguishes literals from references. */
#include "secret_forms.h"

#include <ctype.h>
#include <string.h>

enum { MAX_VALUE_BYTES = 8192, MIN_BINARY_LENGTH = 8, MIN_MIXED_CASE_LENGTH = 16 };

bool is_word_character(char c)
{
    return isalnum((unsigned char)c) || c == '_' || c == '-' || c == '.';
}

size_t count_word_characters(const char *text)
{
    size_t length = 0;
    while (is_word_character(text[length]))
        length++;
    return length;
}

bool word_is_one_of(const char *text, size_t length, const char *choices)
{
    for (const char *cursor = choices; length > 0 && *cursor;) {
        const char *end = strchrnul(cursor, '|');
        if ((size_t)(end - cursor) == length && strncasecmp(cursor, text, length) == 0)
            return true;
        cursor = end + (*end == '|');
    }
    return false;
}

/* Punctuation belongs to a password unless another field or an HTML entity follows it. */
static bool ends_unquoted_value(const struct credential_line *line, const char *cursor)
{
    if (strchr(" \t\r\n\"'`\\<", *cursor))
        return true;
    if (!strchr(",;&|>", *cursor))
        return false;
    if (line->syntax != SYNTAX_CONFIG && line->syntax != SYNTAX_TEXT && *cursor != ',')
        return true;
    const char *next = cursor + 1 + (cursor[1] == '#');
    size_t length = count_word_characters(next);
    return length == 0 || next[length] == '=' || (*cursor == '&' && next[length] == ';');
}

struct credential credential_read_value(const struct credential_line *line, const char *text)
{
    bool is_escaped = text[0] == '\\' && text[1] == '"'; /* within a JSON string */
    char quote = text[is_escaped];
    const char *start = text;
    const char *end = text;
    if (quote != '"' && quote != '\'') {
        while (end - start < MAX_VALUE_BYTES && !ends_unquoted_value(line, end))
            end++;
        while (end > start && strchr(")]}", end[-1]) && !memchr(start, '(', (size_t)(end - start)))
            end--;
        return (struct credential){start, end};
    }
    end = start = text + is_escaped + 1;
    for (; *end && *end != '\n' && end - start < MAX_VALUE_BYTES; end++) {
        if (is_escaped ? end[0] == '\\' && end[1] == '"' : *end == quote)
            return (struct credential){start, end, .is_quoted = true};
        end += quote == '"' && end[0] == '\\' && end[1];
    }
    return (struct credential){start, start};
}

static bool is_reference(struct credential value)
{
    const char *text = value.start;
    size_t length = (size_t)(value.end - value.start);
    static const char *const markers[] = {"{{", "{%", "${", "$(", "#{", SECRET_MASK, "&lt;"};
    for (size_t i = 0; i < ARRAY_LEN(markers); i++) {
        if (memmem(text, length, markers[i], strlen(markers[i])))
            return true;
    }
    /* A generated password may begin with any sign. */
    if (value.is_quoted && credential_looks_random(value) && !strchr(">}])`%@_", value.end[-1]) &&
        !memchr(text, ' ', length) && (*text != '$' || text[-1] == '\''))
        return false;
    bool is_format =
        *text == '%' && (length <= 4 || strchr("(sd", text[1]) || text[length - 1] == '%');
    bool is_variable = *text == '$' && (length <= 2 || !isdigit((unsigned char)text[1]));
    bool is_enclosed = length > 1 && strchr("@_", *text) && text[length - 1] == *text;
    is_enclosed |= *text == '@' && strspn(text + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_") + 1 >= length;
    return is_format || is_variable || is_enclosed || strchr("<{[(` \t\\", *text);
}

static bool is_placeholder(const char *text, size_t length)
{
    static const char words[] =
        "true|false|yes|no|on|off|none|null|nil|nullptr|undefined|unset|empty|required|optional|"
        "str|string|bytes|int|bool|text|value|password|passwd|pass|pwd|pw|passphrase|secret|token|"
        "key|redacted|hidden|masked|omit|prompt|ask|stdin|file|files|compat|env|invalid|incorrect|"
        "wrong|failed|missing|expired|denied|error|ok|enabled|disabled|changed|unchanged|todo|n/a";
    return word_is_one_of(text, length, words) || strspn(text, "*xX.-_?#~|>=:!") >= length ||
           (strncasecmp(text, "your", strlen("your")) == 0 &&
            !credential_looks_random((struct credential){text, text + length}));
}

static size_t count_characters(struct credential value, int (*is_counted)(int))
{
    size_t count = 0;
    for (const char *cursor = value.start; cursor < value.end; cursor++)
        count += is_counted((unsigned char)*cursor) != 0;
    return count;
}

bool credential_looks_generated(struct credential value)
{
    size_t length = (size_t)(value.end - value.start);
    if (count_characters(value, isdigit) > 0)
        return count_characters(value, isalpha) > 0;
    return length >= MIN_MIXED_CASE_LENGTH && count_characters(value, islower) > 0 &&
           count_characters(value, isupper) > length / 4;
}

bool credential_looks_random(struct credential value)
{
    return count_characters(value, isdigit) > 0 && count_characters(value, islower) > 0 &&
           count_characters(value, isupper) > 0;
}

bool credential_is_literal(const struct credential_line *line, struct credential value)
{
    size_t length = (size_t)(value.end - value.start);
    if (length == 0 || is_reference(value) || is_placeholder(value.start, length))
        return false;
    if (line->syntax != SYNTAX_BINARY)
        return true;
    for (const char *cursor = value.start; cursor < value.end; cursor++) {
        if (!isgraph((unsigned char)*cursor))
            return false;
    }
    return length >= MIN_BINARY_LENGTH && credential_looks_generated(value);
}
