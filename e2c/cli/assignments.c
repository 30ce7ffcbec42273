#include "assignments.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <ctype.h>
#include <string.h>

enum { MAX_BYTES = 1 << 20 };

struct assignment_reader {
    const char *file, *at;
    const char *counted; /* the position up to which `line` is counted */
    int line;
    struct value *variables;
    size_t expanded_bytes;
    bool is_in_array; /* where bash also splits and globs */
};

static struct source_location get_location(struct assignment_reader *reader)
{
    for (; reader->counted < reader->at; reader->counted++)
        reader->line += *reader->counted == '\n';
    return (struct source_location){reader->file, reader->line};
}

static int reject_syntax(struct assignment_reader *reader, const char *construct, struct error *err)
{
    error_at(err, get_location(reader), "cannot convert %s without running the file", construct);
    return error_hint(err, "convert a copy that has only NAME=VALUE and NAME=(VALUE ...) lines, "
                           "with the values written out");
}

static size_t get_name_length(const char *text)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_')
        length++;
    return isdigit((unsigned char)*text) ? 0 : length;
}

/* Skips blanks, comments, line continuations and the characters in `others`. */
static void skip_blanks(struct assignment_reader *reader, const char *others)
{
    while (*reader->at) {
        if (*reader->at == '#')
            reader->at += strcspn(reader->at, "\n");
        else if (text_starts_with(reader->at, "\\\n"))
            reader->at += 2;
        else if (isblank((unsigned char)*reader->at) || strchr(others, *reader->at))
            reader->at++;
        else
            return;
    }
}

[[nodiscard]] static int read_variable(struct assignment_reader *reader, bool is_quoted,
                                       struct buffer *word, struct error *err)
{
    size_t braces = reader->at[1] == '{';
    const char *start = reader->at + 1 + braces;
    size_t length = get_name_length(start);
    if (length == 0 || (braces && start[length] != '}'))
        return reject_syntax(reader, *start == '(' ? "a command substitution" : "this use of $",
                             err);
    autofree char *name = xstrndup(start, length);
    const char *text = map_get_text(reader->variables, name);
    autofree char *construct = xasprintf("$%s", name);
    if (!text || (reader->is_in_array && !is_quoted && (!*text || strpbrk(text, " \t\n*?["))))
        return reject_syntax(reader, construct, err);
    reader->expanded_bytes += strlen(text);
    if (reader->expanded_bytes > MAX_BYTES)
        return error_at(err, get_location(reader), "the variables expand to more than 1 MiB");
    buffer_add_text(word, text);
    reader->at = start + length + braces;
    return 0;
}

/* Reads one character, escape or variable. If `escapable` is NULL, a backslash escapes any
 * character. */
[[nodiscard]] static int read_word_part(struct assignment_reader *reader, const char *escapable,
                                        struct buffer *word, struct error *err)
{
    if (*reader->at == '$')
        return read_variable(reader, escapable != nullptr, word, err);
    if (*reader->at == '`')
        return reject_syntax(reader, "a command substitution", err);
    bool is_escape =
        *reader->at == '\\' && reader->at[1] && (!escapable || strchr(escapable, reader->at[1]));
    reader->at += is_escape;
    if (!is_escape || *reader->at != '\n')
        buffer_add_char(word, *reader->at);
    reader->at++;
    return 0;
}

[[nodiscard]] static int read_quoted(struct assignment_reader *reader, struct buffer *word,
                                     struct error *err)
{
    struct source_location opening = get_location(reader);
    char quote = *reader->at++;
    while (*reader->at != quote) {
        if (!*reader->at)
            return error_at(err, opening, "this quote is never closed");
        if (quote == '\'')
            buffer_add_char(word, *reader->at++);
        else if (read_word_part(reader, "$`\"\\\n", word, err) < 0)
            return -1;
    }
    reader->at++;
    return 0;
}

[[nodiscard]] static struct value *read_word(struct assignment_reader *reader, struct error *err)
{
    autobuffer struct buffer word = {0};
    int status = 0;
    while (status == 0 && *reader->at && !strchr(" \t\n;)", *reader->at)) {
        char c = *reader->at;
        autofree char *construct = xasprintf("an unquoted '%c'", c);
        if (c == '\'' || c == '"')
            status = read_quoted(reader, &word, err);
        else if (strchr(reader->is_in_array ? "(<>|&~*?[{" : "(<>|&~", c))
            status = reject_syntax(reader, construct, err);
        else
            status = read_word_part(reader, nullptr, &word, err);
    }
    return status < 0 ? nullptr : value_from_buffer(&word);
}

[[nodiscard]] static int read_array(struct assignment_reader *reader, struct value *items,
                                    struct error *err)
{
    struct source_location opening = get_location(reader);
    reader->at++;
    reader->is_in_array = true;
    for (skip_blanks(reader, "\n"); *reader->at != ')'; skip_blanks(reader, "\n")) {
        if (!*reader->at || *reader->at == ';')
            return error_at(err, opening, "this bracket is never closed");
        struct value *item = read_word(reader, err);
        if (!item)
            return -1;
        list_add(items, item);
    }
    reader->at++;
    reader->is_in_array = false;
    return 0;
}

/* `previous` is the value that is appended to, or NULL. */
[[nodiscard]] static struct value *read_value(struct assignment_reader *reader,
                                              const struct value *previous, struct error *err)
{
    bool is_array = *reader->at == '(';
    if (previous && is_array != value_is(previous, VALUE_LIST)) {
        reject_syntax(reader, "a mix of an array and a string", err);
        return nullptr;
    }
    if (is_array) {
        autovalue struct value *items = previous ? value_copy(previous) : value_list();
        return read_array(reader, items, err) < 0 ? nullptr : STEAL(items);
    }
    autovalue struct value *word = read_word(reader, err);
    return word ? value_printf("%s%s", value_get_text(previous) ?: "", value_get_text(word))
                : nullptr;
}

[[nodiscard]] static int read_assignment(struct assignment_reader *reader, struct error *err)
{
    if (text_starts_with(reader->at, "export "))
        reader->at += strlen("export") + strspn(reader->at + strlen("export"), " \t");
    struct source_location location = get_location(reader);
    size_t length = get_name_length(reader->at);
    size_t is_append = reader->at[length] == '+';
    if (length == 0 || reader->at[length + is_append] != '=')
        return reject_syntax(reader, "a command", err);
    autofree char *name = xstrndup(reader->at, length);
    reader->at += length + is_append + 1;
    struct value *value =
        read_value(reader, is_append ? map_get(reader->variables, name) : nullptr, err);
    if (!value)
        return -1;
    value->location = location;
    map_set(reader->variables, name, value);
    return 0;
}

int assignments_read(const char *path, struct value *variables, struct error *err)
{
    autobuffer struct buffer content = {0};
    if (file_read(path, MAX_BYTES, &content, err) < 0)
        return -1;
    const char *text = buffer_get_text(&content);
    struct assignment_reader reader = {
        .file = text_intern(path), .at = text, .counted = text, .line = 1, .variables = variables};
    if (strlen(text) != content.length || strchr(text, '\r'))
        return error_at(err, get_location(&reader), "this is not a text file with Unix line ends");
    for (skip_blanks(&reader, "\n;"); *reader.at; skip_blanks(&reader, "\n;")) {
        if (read_assignment(&reader, err) < 0)
            return -1;
    }
    return 0;
}
