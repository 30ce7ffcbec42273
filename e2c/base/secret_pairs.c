/* Matches a value in a separate field or argument: `name: NAME` followed by `value: VALUE`, an XML
 * element, getenv("NAME", "VALUE") and auth=("USER", "VALUE"). */
#include "secret_forms.h"

#include "e2c/base/text.h"

#include <string.h>

enum { MAX_ATTRIBUTE_BYTES = 256 };

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

static bool word_ends_with_one_of(const char *word, const char *choices)
{
    size_t length = word ? count_word_characters(word) : 0;
    for (size_t start = 0; start < length; start++) {
        if (word_is_one_of(word + start, length - start, choices))
            return true;
    }
    return false;
}

/* `after` is the end of the name in its opening tag. */
static bool match_element(const char *after, struct credential *match)
{
    size_t attribute_length = strcspn(after, "<>\r\n");
    if (!strchr("> ", *after) || attribute_length > MAX_ATTRIBUTE_BYTES ||
        after[attribute_length] != '>')
        return false;
    const char *start = skip_spaces(after + attribute_length + 1);
    bool is_cdata = text_starts_with(start, "<![CDATA[");
    start += is_cdata ? strlen("<![CDATA[") : 0;
    *match = (struct credential){start, start + strcspn(start, is_cdata ? "]\r\n" : "<\r\n")};
    return text_starts_with(skip_spaces(match->end), is_cdata ? "]]>" : "</");
}

/* Matches the quoted last argument of a call. `quote` is the closing quote of the previous
 * argument. */
static bool match_last_argument(const struct credential_line *line, const char *quote,
                                struct credential *match)
{
    const char *comma = quote + strspn(quote, "\\\"'");
    if (comma == quote || *comma != ',')
        return false;
    *match = credential_read_value(line, skip_spaces(comma + 1));
    return match->is_quoted && match->end[strspn(match->end, "\\\"'")] == ')';
}

bool credential_match_field(const struct credential_line *line, const char *word, const char *after,
                            struct credential *match)
{
    const char *tag = word;
    if (tag > line->text && tag[-1] == ':' && line->previous_word) /* a namespace prefix */
        tag = line->previous_word;
    if (tag > line->text && tag[-1] == '<')
        return match_element(after, match);
    if (line->syntax == SYNTAX_CODE &&
        word_ends_with_one_of(line->previous_word, "get|getenv|put|set|setdefault|setProperty") &&
        match_last_argument(line, after, match))
        return true;
    const char *field = after + (text_starts_with(after, "</name>") ? strlen("</name>") : 0);
    field += strspn(field, "\\\"', \t\r\n<");
    size_t length = count_word_characters(field);
    if (!word_is_one_of(field, length, "value|default"))
        return false;
    if (field[-1] == '<')
        return match_element(field + length, match);
    const char *sign = field + length + strspn(field + length, "\\\"' ");
    if (*sign != ':' && *sign != '=')
        return false;
    *match = credential_read_value(line, sign + 1 + strspn(sign + 1, " "));
    return match->is_quoted || (line->syntax == SYNTAX_SHELL && *sign == ':');
}

bool credential_match_login(const struct credential_line *line, const char *word, size_t length,
                            struct credential *match)
{
    if (line->syntax != SYNTAX_CODE)
        return false;
    const char *parenthesis = word + length + strspn(word + length, " =");
    if (*parenthesis != '(' ||
        !word_ends_with_one_of(word, "auth|.login|username_pw_set|PlainCredentials"))
        return false;
    struct credential user = credential_read_value(line, parenthesis + 1);
    if (!user.is_quoted || !match_last_argument(line, user.end, match))
        return false;
    match->name = "login_password";
    return credential_is_literal(line, *match);
}
