/* Splits a template into text and the tokens inside its tags, applying whitespace control. */
#include "syntax.h"

#include "e2c/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

struct lexer {
    const char *start, *cursor, *end; /* the source ends with a NUL */
    struct syntax_options syntax;
    struct tokens *out;
    struct error *err;
    const char *counted, *line_start; /* the position up to which `line` is counted */
    int line;
};

static struct source_location get_location(struct lexer *lexer)
{
    for (; lexer->counted < lexer->cursor; lexer->counted++) {
        if (*lexer->counted == '\n') {
            lexer->line++;
            lexer->line_start = lexer->counted + 1;
        }
    }
    return (struct source_location){lexer->syntax.file, lexer->line,
                                    (int)(lexer->cursor - lexer->line_start) + 1};
}

[[nodiscard]] static int emit_token(struct lexer *lexer, enum token_kind kind, struct value *value,
                                    size_t length)
{
    *APPEND(lexer->out->items, lexer->out->count) =
        (struct token){kind, get_location(lexer), value};
    lexer->cursor += length;
    if (lexer->out->count > MAX_TOKENS)
        return error_set(lexer->err, "the template has more than %d tokens", MAX_TOKENS);
    return 0;
}

static bool has_prefix(const char *cursor, const char *prefix)
{
    return *cursor == *prefix && text_starts_with(cursor, prefix);
}

static const char *skip_space(const char *cursor)
{
    while (isspace((unsigned char)*cursor))
        cursor++;
    return cursor;
}

static bool is_name_byte(char c)
{
    return isalnum((unsigned char)c) || c == '_' || (c & 0x80);
}

/* Reads up to `maximum` digits, and returns their count. */
static size_t read_code(const char *cursor, size_t maximum, int base, uint32_t *code)
{
    size_t count = 0;
    char digits[9] = "";
    for (; count < maximum && cursor[count]; count++) {
        if (!strchr(base == 8 ? "01234567" : "0123456789abcdefABCDEF", cursor[count]))
            break;
        digits[count] = cursor[count];
    }
    *code = (uint32_t)strtoul(digits, nullptr, base);
    return count;
}

/* `cursor` points after a backslash. Returns the length of the escape from there, or 0 if
 * invalid. */
static size_t decode_escape(const char *cursor, struct buffer *out)
{
    static const char letters[] = "abfnrtv\\'\"";
    uint32_t code = 0;
    size_t expected = *cursor == 'x' ? 2 : *cursor == 'u' ? 4 : *cursor == 'U' ? 8 : 0;
    if (expected) {
        if (read_code(cursor + 1, expected, 16, &code) != expected || code > 0x10ffff)
            return 0;
        uint32_t low = 0;
        if (code >> 10 == 0xd800 >> 10 && has_prefix(cursor + 1 + expected, "\\u") &&
            read_code(cursor + 3 + expected, 4, 16, &low) == 4 && low >> 10 == 0xdc00 >> 10) {
            code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
            expected += 6;
        }
        utf8_encode(out, code);
        return expected + 1;
    }
    size_t octal = read_code(cursor, 3, 8, &code);
    if (octal)
        utf8_encode(out, code);
    else if (*cursor && strchr(letters, *cursor))
        buffer_add_char(out, "\a\b\f\n\r\t\v\\'\""[strchr(letters, *cursor) - letters]);
    else if (*cursor != '\n')
        buffer_add(out, cursor - 1, 2);
    return octal ? octal : 1;
}

[[nodiscard]] static int lex_string(struct lexer *lexer, bool raw)
{
    autobuffer struct buffer text = {0};
    const char *cursor = lexer->cursor + 1;
    while (cursor < lexer->end && *cursor != *lexer->cursor) {
        size_t size = *cursor == '\\' && cursor + 1 < lexer->end ? 2 : 1;
        if (size == 1 || (raw && cursor[1] != *lexer->cursor))
            buffer_add(&text, cursor, size);
        else if ((size = 1 + decode_escape(cursor + 1, &text)) == 1)
            return error_at(lexer->err, get_location(lexer), "incomplete escape \\%c in a string",
                            cursor[1]);
        cursor += size;
    }
    if (cursor >= lexer->end) {
        error_at(lexer->err, get_location(lexer), "a string is not closed");
        return error_hint(lexer->err, "add the closing %c", *lexer->cursor);
    }
    return emit_token(lexer, TOKEN_STRING, value_from_buffer(&text),
                      (size_t)(cursor + 1 - lexer->cursor));
}

/* Copies digits, skipping an underscore between two of them. */
static const char *copy_digits(const char *cursor, const char *digits, struct buffer *out)
{
    for (;; cursor++) {
        const char *digit = *cursor == '_' ? cursor + 1 : cursor;
        if (!*digit || !strchr(digits, *digit))
            return cursor;
        buffer_add_char(out, *digit);
        cursor = digit;
    }
}

static const char *copy_fraction(const char *cursor, struct buffer *out)
{
    if (*cursor == '.' && isdigit((unsigned char)cursor[1])) {
        buffer_add_char(out, '.');
        cursor = copy_digits(cursor + 1, "0123456789", out);
    }
    if (*cursor != 'e' && *cursor != 'E')
        return cursor;
    size_t marker = cursor[1] == '-' || cursor[1] == '+' ? 2 : 1;
    if (!isdigit((unsigned char)cursor[marker]))
        return cursor;
    buffer_add(out, cursor, marker);
    return copy_digits(cursor + marker, "0123456789", out);
}

[[nodiscard]] static int lex_number(struct lexer *lexer)
{
    autobuffer struct buffer text = {0};
    const char *cursor = lexer->cursor;
    int letter = *cursor == '0' ? tolower((unsigned char)cursor[1]) : 0;
    int base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
    cursor = copy_digits(base == 10 ? cursor : cursor + 2,
                         base == 16 ? "0123456789abcdefABCDEF" : "0123456789", &text);
    /* In `rows.0.1`, the digits are two indexes and not a fraction. */
    bool is_index = lexer->cursor > lexer->start && lexer->cursor[-1] == '.';
    const char *end = base == 10 && !is_index ? copy_fraction(cursor, &text) : cursor;
    int length = (int)(end - lexer->cursor);
    if (end != cursor)
        return emit_token(lexer, TOKEN_NUMBER, value_float(strtod(buffer_get_text(&text), nullptr)),
                          (size_t)length);
    char *remainder = nullptr;
    errno = 0;
    int64_t integer = strtoll(buffer_get_text(&text), &remainder, base);
    if (errno == ERANGE)
        return error_at(lexer->err, get_location(lexer), "%.*s does not fit in 64 bits", length,
                        lexer->cursor);
    if (text.length == 0 || *remainder || (base == 10 && *lexer->cursor == '0' && integer != 0)) {
        error_at(lexer->err, get_location(lexer), "%.*s is not a number", length, lexer->cursor);
        return error_hint(lexer->err, "quote it, or write octal as 0o755");
    }
    return emit_token(lexer, TOKEN_NUMBER, value_int(integer), (size_t)length);
}

[[nodiscard]] static int lex_token(struct lexer *lexer, bool raw, int *open_brackets)
{
    static const char *const pairs[] = {"**", "//", "==", "!=", "<=", ">=", nullptr};
    const char *cursor = lexer->cursor;
    if (*cursor == '\'' || *cursor == '"')
        return lex_string(lexer, raw);
    if (isdigit((unsigned char)*cursor))
        return lex_number(lexer);
    size_t length = 0;
    while (is_name_byte(cursor[length]))
        length++;
    if (length > 0)
        return emit_token(lexer, TOKEN_NAME, value_bytes(cursor, length), length);
    length = text_is_one_of((char[]){cursor[0], cursor[1], '\0'}, pairs) ? 2 : 1;
    if (length == 1 && (!*cursor || !strchr("+-*/%~[](){}<>=.:|,", *cursor))) {
        error_at(lexer->err, get_location(lexer), "unexpected character '%c'",
                 isprint(*cursor) ? *cursor : '?');
        return *cursor == '&' || *cursor == '!'
                   ? error_hint(lexer->err, "write 'and', 'or' and 'not'")
                   : -1;
    }
    *open_brackets += strchr("([{", *cursor) ? 1 : strchr(")]}", *cursor) ? -1 : 0;
    return emit_token(lexer, TOKEN_SYMBOL, value_bytes(cursor, length), length);
}

/* Returns where the text resumes if the tag ends at `cursor`, or NULL. */
[[nodiscard]] static const char *skip_tag_end(const struct lexer *lexer, const char *cursor,
                                              const char *end_delimiter, bool is_block)
{
    bool has_sign =
        (*cursor == '-' || (*cursor == '+' && is_block)) && has_prefix(cursor + 1, end_delimiter);
    if (!has_sign && !has_prefix(cursor, end_delimiter))
        return nullptr;
    const char *after = cursor + has_sign + strlen(end_delimiter);
    if (has_sign)
        return *cursor == '-' ? skip_space(after) : after;
    return after + (is_block && !lexer->syntax.options.keep_block_newlines && *after == '\n');
}

/* Lexes the tokens up to `end_delimiter`, or to the end of the source if that is NULL. */
[[nodiscard]] static int lex_tag(struct lexer *lexer, const char *end_delimiter, bool is_block)
{
    struct source_location opened = get_location(lexer);
    int open_brackets = 0;
    while ((lexer->cursor = skip_space(lexer->cursor)) < lexer->end) {
        const char *after = end_delimiter && open_brackets <= 0
                                ? skip_tag_end(lexer, lexer->cursor, end_delimiter, is_block)
                                : nullptr;
        if (after)
            return emit_token(lexer, TOKEN_TAG_END, value_string(end_delimiter),
                              (size_t)(after - lexer->cursor));
        if (lex_token(lexer, !is_block && lexer->syntax.raw_backslashes, &open_brackets) < 0)
            return -1;
    }
    if (!end_delimiter)
        return 0;
    error_at(lexer->err, opened, "a tag is not closed");
    return error_hint(lexer->err, "close its brackets and end it with %s", end_delimiter);
}

/* Lexes the text before `tag`, whose opening delimiter is followed by `sign`. */
[[nodiscard]] static int lex_text(struct lexer *lexer, const char *tag, char sign, bool is_block)
{
    const char *end = tag;
    if (sign == '-') {
        while (end > lexer->cursor && isspace((unsigned char)end[-1]))
            end--;
    } else if (sign != '+' && is_block && lexer->syntax.options.lstrip_blocks) {
        while (end > lexer->cursor && (end[-1] == ' ' || end[-1] == '\t'))
            end--;
        if (end > lexer->start && end[-1] != '\n')
            end = tag;
    }
    size_t length = (size_t)(end - lexer->cursor);
    if (length > 0 && emit_token(lexer, TOKEN_TEXT, value_bytes(lexer->cursor, length), 0) < 0)
        return -1;
    lexer->cursor = tag;
    return 0;
}

/* Returns where the text resumes if `tag` is exactly {% word %}, or NULL. */
[[nodiscard]] static const char *skip_bare_tag(const struct lexer *lexer, const char *tag,
                                               const char *word)
{
    const struct template_file_options *options = &lexer->syntax.options;
    if (!has_prefix(tag, options->block_start))
        return nullptr;
    const char *cursor = tag + strlen(options->block_start);
    cursor = skip_space(cursor + (*cursor == '-' || *cursor == '+'));
    if (!has_prefix(cursor, word))
        return nullptr;
    /* The newline after {% raw %} belongs to the raw text. */
    return skip_tag_end(lexer, skip_space(cursor + strlen(word)), options->block_end,
                        !text_equal(word, "raw"));
}

[[nodiscard]] static int lex_raw(struct lexer *lexer, const char *content)
{
    struct source_location opened = get_location(lexer);
    lexer->cursor = content;
    for (const char *cursor = content; cursor < lexer->end; cursor++) {
        const char *after = skip_bare_tag(lexer, cursor, "endraw");
        if (after) {
            int status =
                lex_text(lexer, cursor, cursor[strlen(lexer->syntax.options.block_start)], true);
            lexer->cursor = after;
            return status;
        }
    }
    return error_at(lexer->err, opened, "'raw' has no 'endraw'");
}

[[nodiscard]] static int lex_comment(struct lexer *lexer, const char *content)
{
    for (const char *cursor = content; cursor < lexer->end; cursor++) {
        const char *after = skip_tag_end(lexer, cursor, lexer->syntax.options.comment_end, true);
        if (after) {
            lexer->cursor = after;
            return 0;
        }
    }
    error_at(lexer->err, get_location(lexer), "a comment is not closed");
    return error_hint(lexer->err, "put shell text such as ${#list[@]} between {%% raw %%} and "
                                  "{%% endraw %%}");
}

/* Returns the longest opening delimiter at `cursor`, or NULL. */
static const char *find_start_delimiter(const struct template_file_options *options,
                                        const char *cursor)
{
    const char *start_delimiters[] = {options->variable_start, options->block_start,
                                      options->comment_start};
    const char *longest = nullptr;
    for (size_t i = 0; i < ARRAY_LEN(start_delimiters); i++) {
        if (has_prefix(cursor, start_delimiters[i]) &&
            (!longest || strlen(start_delimiters[i]) > strlen(longest)))
            longest = start_delimiters[i];
    }
    return longest;
}

[[nodiscard]] static int lex_text_and_tag(struct lexer *lexer)
{
    const struct template_file_options *options = &lexer->syntax.options;
    const char *tag = lexer->cursor;
    const char *start_delimiter = nullptr;
    while (tag < lexer->end && !(start_delimiter = find_start_delimiter(options, tag)))
        tag++;
    if (!start_delimiter)
        return lex_text(lexer, tag, '+', false);
    const char *content = tag + strlen(start_delimiter);
    bool is_block = start_delimiter != options->variable_start;
    if (lex_text(lexer, tag, *content, is_block) < 0)
        return -1;
    content += *content == '-' || *content == '+';
    if (start_delimiter == options->comment_start)
        return lex_comment(lexer, content);
    const char *raw = skip_bare_tag(lexer, tag, "raw");
    if (raw)
        return lex_raw(lexer, raw);
    if (emit_token(lexer, is_block ? TOKEN_BLOCK_START : TOKEN_OUTPUT_START,
                   value_string(start_delimiter), (size_t)(content - tag)) < 0)
        return -1;
    return lex_tag(lexer, is_block ? options->block_end : options->variable_end, is_block);
}

/* Jinja reads every line ending as \n, and drops the last. */
static void normalize_newlines(const char *source, size_t length, struct buffer *out)
{
    char *destination = buffer_reserve(out, length);
    size_t retained_count = 0;
    for (size_t i = 0; i < length; i++) {
        if (source[i] != '\r')
            destination[retained_count++] = source[i];
        else if (i + 1 == length || source[i + 1] != '\n')
            destination[retained_count++] = '\n';
    }
    buffer_resize(out,
                  retained_count - (retained_count > 0 && destination[retained_count - 1] == '\n'));
}

/* Sets the delimiters from a first line such as `#jinja2: trim_blocks: False`, then from the
 * defaults. `settings` owns the strings. */
[[nodiscard]] static int read_settings(struct lexer *lexer, struct value *settings)
{
    struct template_file_options *options = &lexer->syntax.options;
    const struct {
        const char *name, *default_text, **delimiter;
    } delimiters[] = {
        {"block_start_string", "{%", &options->block_start},
        {"block_end_string", "%}", &options->block_end},
        {"variable_start_string", "{{", &options->variable_start},
        {"variable_end_string", "}}", &options->variable_end},
        {"comment_start_string", "{#", &options->comment_start},
        {"comment_end_string", "#}", &options->comment_end},
    };
    size_t known_count = 0;
    for (size_t i = 0; i < ARRAY_LEN(delimiters); i++) {
        const char *configured = map_get_text(settings, delimiters[i].name);
        known_count += configured != nullptr;
        configured = configured ? configured : *delimiters[i].delimiter;
        *delimiters[i].delimiter =
            configured && *configured ? configured : delimiters[i].default_text;
    }
    const char *trim = map_get_text(settings, "trim_blocks");
    const char *lstrip = map_get_text(settings, "lstrip_blocks");
    if (trim)
        options->keep_block_newlines = strcasecmp(trim, "false") == 0;
    if (lstrip)
        options->lstrip_blocks = strcasecmp(lstrip, "false") != 0;
    known_count += !!trim + !!lstrip + !!map_get(settings, "keep_trailing_newline");
    if (known_count == value_get_count(settings))
        return 0;
    error_at(lexer->err, (struct source_location){lexer->syntax.file, 1, 1},
             "unknown #jinja2 setting");
    return error_hint(lexer->err, "it takes trim_blocks, lstrip_blocks and the six delimiters");
}

static struct value *read_header(struct lexer *lexer)
{
    static const char marker[] = "#jinja2:";
    struct value *settings = value_map();
    if (!has_prefix(lexer->cursor, marker))
        return settings;
    const char *remainder = lexer->cursor + strlen(marker);
    size_t length = strcspn(remainder, "\n");
    autofree char *line = xstrndup(remainder, length);
    autovalue struct value *entries = text_split(line, ',');
    LIST_EACH (entry, entries) {
        const char *colon = strchrnul(value_get_text(entry), ':');
        autofree char *key =
            xstrndup(value_get_text(entry), (size_t)(colon - value_get_text(entry)));
        autofree char *name = text_trim(key);
        autofree char *text = text_trim(colon + (*colon == ':'));
        size_t quotes = strlen(text) >= 2 && strchr("'\"", *text) ? 1 : 0;
        map_set(settings, name, value_bytes(text + quotes, strlen(text) - 2 * quotes));
    }
    lexer->cursor = remainder + length + (remainder[length] == '\n');
    return settings;
}

int jinja_lex(const char *source, size_t length, struct syntax_options syntax, struct tokens *out,
              struct error *err)
{
    if (length > MAX_SOURCE_BYTES)
        return error_set(err, "the template is larger than %d MiB", MAX_SOURCE_BYTES >> 20);
    autobuffer struct buffer text = {0};
    normalize_newlines(source, length, &text);
    struct lexer lexer = {.syntax = syntax, .out = out, .err = err, .line = 1};
    lexer.start = lexer.cursor = lexer.counted = lexer.line_start = text.data;
    lexer.end = text.data + text.length;
    autovalue struct value *settings = syntax.is_expression ? nullptr : read_header(&lexer);
    int status =
        syntax.is_expression ? lex_tag(&lexer, nullptr, false) : read_settings(&lexer, settings);
    while (status == 0 && lexer.cursor < lexer.end)
        status = lex_text_and_tag(&lexer);
    return status < 0 ? -1 : emit_token(&lexer, TOKEN_END, nullptr, 0);
}

void tokens_clear(struct tokens *tokens)
{
    for (size_t i = 0; i < tokens->count; i++)
        value_unref(tokens->items[i].value);
    free(tokens->items);
    *tokens = (struct tokens){0};
}
