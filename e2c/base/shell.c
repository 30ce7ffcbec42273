/* POSIX shell quoting and word splitting. */
#include "e2c/base/text.h"

#include <string.h>

void shell_add_quoted(struct buffer *out, const char *word)
{
    static const char safe[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                               "0123456789_@%+=:,./-";
    if (*word && word[strspn(word, safe)] == '\0') {
        buffer_add_text(out, word);
        return;
    }
    buffer_add_char(out, '\'');
    for (; *word; word++) {
        if (*word == '\'')
            buffer_add_text(out, "'\"'\"'");
        else
            buffer_add_char(out, *word);
    }
    buffer_add_char(out, '\'');
}

char *shell_quote(const char *word)
{
    struct buffer quoted = {0};
    shell_add_quoted(&quoted, word);
    return buffer_steal(&quoted);
}

static const char blanks[] = " \t\r\n";

/* Returns a pointer to the text after the word. */
[[nodiscard]] static const char *read_word(const char *cursor, struct buffer *word,
                                           struct error *err)
{
    char quote = '\0';
    for (; *cursor && (quote || !strchr(blanks, *cursor)); cursor++) {
        bool escapes = *cursor == '\\' &&
                       (!quote || (quote == '"' && (cursor[1] == '"' || cursor[1] == '\\')));
        if (escapes && !cursor[1]) {
            error_set(err, "the command ends with a backslash");
            return nullptr;
        }
        if (escapes)
            buffer_add_char(word, *++cursor);
        else if (*cursor == quote)
            quote = '\0';
        else if (!quote && (*cursor == '\'' || *cursor == '"'))
            quote = *cursor;
        else
            buffer_add_char(word, *cursor);
    }
    if (quote) {
        error_set(err, "the command has a %c that is never closed", quote);
        return nullptr;
    }
    return cursor;
}

struct value *shell_split(const char *line, struct error *err)
{
    autovalue struct value *words = value_list();
    while (*(line += strspn(line, blanks))) {
        autobuffer struct buffer word = {0};
        line = read_word(line, &word, err);
        if (!line)
            return nullptr;
        list_add(words, value_from_buffer(&word));
    }
    return STEAL(words);
}
