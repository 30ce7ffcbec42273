/* Error messages that name the likely cause of invalid YAML. */
#include "yaml_read.h"

#include "e2c/base/text.h"

#include <string.h>

#define BYTE_ORDER_MARK "\ufeff"

/* A line of a UTF-16 file yields at most one byte, and therefore matches no diagnosis. */
static char *copy_line(const char *text, int number)
{
    if (text_starts_with(text, BYTE_ORDER_MARK))
        text += strlen(BYTE_ORDER_MARK);
    for (; number > 1 && strchr(text, '\n'); number--)
        text = strchr(text, '\n') + 1;
    return xstrndup(text, strcspn(text, "\r\n"));
}

static struct source_location get_column_location(struct source_location location, const char *line,
                                                  const char *cursor)
{
    location.column = 1;
    for (; line < cursor; line++)
        location.column += (*line & 0xc0) != 0x80;
    return location;
}

/* Returns the start of the line's value, after its indentation, list dashes and key. */
static const char *find_value_start(const char *line)
{
    line += strspn(line, " ");
    while (text_starts_with(line, "- "))
        line += 1 + strspn(line + 1, " ");
    const char *colon = strchr("\"'{[", *line) ? nullptr : strstr(line, ": ");
    return colon ? colon + 1 + strspn(colon + 1, " ") : line;
}

[[nodiscard]] static bool diagnose_template(const char *line, struct source_location location,
                                            struct error *err)
{
    const char *value = find_value_start(line);
    if (!text_starts_with(value, "{{") && !text_starts_with(value, "{%"))
        return false;
    error_at(err, get_column_location(location, line, value),
             "a value that begins with '%.2s' needs quotes, or YAML takes it for a map", value);
    char quote = strchr(value, '"') ? '\'' : '"';
    error_hint(err, "write %c%.200s%c", quote, value, quote);
    return true;
}

[[nodiscard]] static bool diagnose_indentation(const char *line, struct source_location location,
                                               struct error *err)
{
    const char *cursor = line + strspn(line, " -");
    if (*cursor != '\t' && !text_starts_with(cursor, "\u00a0"))
        return false;
    error_at(err, get_column_location(location, line, cursor),
             "YAML does not allow a %s in indentation", *cursor == '\t' ? "tab" : "no-break space");
    error_hint(err, "indent with ordinary spaces only");
    return true;
}

/* Detects artifacts of text pasted from a web page or a chat. */
[[nodiscard]] static bool diagnose_pasted_text(const char *line, struct source_location location,
                                               struct error *err)
{
    const char *colon = strchr(line, ':');
    if (text_starts_with(line, "```")) {
        error_at(err, get_column_location(location, line, line),
                 "this line is a Markdown fence, not YAML");
        error_hint(err, "remove the lines that begin with ```");
        return true;
    }
    if (!colon || !text_starts_with(colon + 1, "\u00a0"))
        return false;
    error_at(err, get_column_location(location, line, colon + 1),
             "a no-break space follows this colon");
    error_hint(err, "type an ordinary space in its place");
    return true;
}

[[nodiscard]] static bool diagnose_line(const char *text, struct source_location location,
                                        struct error *err)
{
    autofree char *line = copy_line(text, location.line);
    return diagnose_indentation(line, location, err) || diagnose_template(line, location, err) ||
           diagnose_pasted_text(line, location, err);
}

static const char *suggest_fix(const yaml_parser_t *parser, const char *line)
{
    const char *context = parser->context ? parser->context : "";
    const char *value = find_value_start(line);
    if (strstr(context, "alias") || strstr(context, "anchor") || strstr(context, "a tag") ||
        strstr(parser->problem, "cannot start any token"))
        return "put quotes around a value that begins with one of * & ! % @ `";
    if (strstr(parser->problem, "escape") || strstr(parser->problem, "hexdecimal"))
        return "inside double quotes write a backslash as \\\\, or use single quotes";
    if (strstr(context, "quoted scalar"))
        return "a closing quote is missing";
    if (strstr(context, "flow"))
        return "a comma or a closing bracket is missing, or the value needs quotes";
    if (strstr(context, "simple key"))
        return "write a colon and a space after the key";
    if (strstr(parser->problem, "mapping values") && strstr(value, ": "))
        return "put quotes around a value that holds a colon followed by a space";
    if (strstr(parser->problem, "mapping values"))
        return "check this line's indentation, and that the line above has a space after its colon";
    if ((*value == '"' || *value == '\'') && !text_ends_with(value, (char[]){*value, 0}))
        return "a value that begins with a quote must end with it: quote the whole value";
    return "check the indentation: items of one list, and keys of one map, line up";
}

static struct source_location locate_offset(const char *text, size_t offset, const char *file)
{
    const char *line = text, *end = text + offset;
    struct source_location location = {file, 1};
    for (const char *cursor = text; (cursor = memchr(cursor, '\n', (size_t)(end - cursor)));
         line = ++cursor)
        location.line++;
    return get_column_location(location, line, end);
}

int yaml_reject_inner_byte_order_mark(const char *text, const char *file, struct error *err)
{
    const char *newline = strstr(text, "\n" BYTE_ORDER_MARK);
    if (!newline)
        return 0;
    return error_at(err, locate_offset(text, (size_t)(newline + 1 - text), file),
                    "remove the byte order mark (U+FEFF) at the start of this line");
}

/* libyaml reports only a byte offset for encoding errors. */
static int diagnose_bad_character(const yaml_parser_t *parser, const char *text, const char *file,
                                  struct error *err)
{
    struct source_location location = parser->encoding == YAML_UTF8_ENCODING
                                          ? locate_offset(text, parser->problem_offset, file)
                                          : (struct source_location){file};
    error_at(err, location, "invalid YAML: %s (at byte offset %zu)", parser->problem,
             parser->problem_offset);
    return error_hint(err, "save the file as UTF-8, with no control characters");
}

int yaml_diagnose_failure(const yaml_parser_t *parser, const char *text, const char *file,
                          struct error *err)
{
    if (!parser->problem)
        return error_set(err, "out of memory while reading YAML");
    if (parser->error == YAML_READER_ERROR)
        return diagnose_bad_character(parser, text, file, err);
    struct source_location location = yaml_mark_to_location(file, parser->problem_mark);
    struct source_location began =
        parser->context ? yaml_mark_to_location(file, parser->context_mark) : location;
    autofree char *line = copy_line(text, location.line);
    /* A line without ": " continues on the next line, where libyaml reports the error. */
    struct source_location above = {
        file, location.line - (strstr(parser->problem, "mapping values") != nullptr)};
    if (diagnose_line(text, location, err) || diagnose_line(text, began, err) ||
        (above.line > 0 && diagnose_line(text, above, err)))
        return -1;
    /* libyaml detects a missing colon or closing quote only on a later line. */
    if (strstr(parser->problem, "expected ':'") || strstr(parser->problem, "unexpected end") ||
        strstr(parser->problem, "document indicator"))
        location = began;
    if (parser->context && began.line != location.line)
        error_at(err, location, "invalid YAML: %s, %s that began on line %d", parser->problem,
                 parser->context, began.line);
    else
        error_at(err, location, "invalid YAML: %s", parser->problem);
    return error_hint(err, "%s", suggest_fix(parser, line));
}

int yaml_diagnose_bad_key(const char *text, struct source_location location, struct error *err)
{
    autofree char *line = copy_line(text, location.line);
    if (diagnose_template(line, location, err))
        return -1;
    error_at(err, location, "a list or a map cannot be a key");
    return error_hint(err, "if this is a template or other text, put it in quotes");
}
