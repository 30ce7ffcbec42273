/* Matches a value that follows a secret's name: NAME=VALUE, NAME: VALUE, --NAME VALUE, an HTTP
 * header, an XML element, and the directives of Dockerfiles, netrc files and SQL. */
#include "secret_forms.h"

#include "e2c/base/text.h"

#include <ctype.h>
#include <string.h>

enum { MAX_NAME_BYTES = 128, MIN_TOKEN_LENGTH = 8, MIN_PIN_LENGTH = 4, MAX_CONTEXT_BYTES = 256 };

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

static bool is_first_in_line(const struct credential_line *line, const char *word)
{
    while (word > line->text && strchr(" \t\"'", word[-1]))
        word--;
    return word == line->text || word[-1] == '\n';
}

static bool is_end_of_line(const char *text)
{
    const char *remainder = skip_blanks(text);
    return strchr("\r\n", *remainder) || (remainder > text && strchr("#;", *remainder));
}

static bool follows_word(const struct credential_line *line, const char *choices)
{
    const char *word = line->previous_word;
    return word && word_is_one_of(word, count_word_characters(word), choices);
}

/* Returns whether `value` is a call, a subscript, an attribute, or a variable with a secret's
 * name. */
static bool is_expression(struct credential value, bool may_be_variable)
{
    size_t length = count_word_characters(value.start);
    autofree char *name = xstrndup(value.start, length);
    if (credential_looks_generated((struct credential){value.start, value.start + length}) &&
        !strchr(name, '.'))
        return false;
    if (value.start[length] == '(' || value.start[length] == '[')
        return true;
    return may_be_variable && value.start + length >= value.end && !strpbrk(name, "0123456789-") &&
           (strchr(name, '.') || secret_name_suggests(name));
}

static bool is_secret_under(const struct credential_line *line, const char *name,
                            struct credential value)
{
    if (!credential_is_literal(line, value))
        return false;
    autofree char *text = xstrndup(value.start, (size_t)(value.end - value.start));
    if (secret_name_is_certain(name)) /* but not a prompt or a message */
        return !strchr(text, ' ') || line->syntax == SYNTAX_CONFIG ||
               line->syntax == SYNTAX_SHELL || credential_looks_generated(value);
    return secret_is_named(name, text) && strlen(text) >= MIN_TOKEN_LENGTH && !strchr(text, ' ') &&
           !strstr(text, "://") && credential_looks_generated(value);
}

/* In configuration files an unquoted value runs to the end of the line or to a comment. */
static const char *find_end_of_setting(const char *start)
{
    const char *end = start;
    while (!is_end_of_line(end))
        end = skip_blanks(end) + 1;
    return end;
}

static bool is_in_comment(const struct credential_line *line, const char *word)
{
    size_t length = (size_t)(word - line->text);
    return !line->is_in_string &&
           (memmem(line->text, length, "# ", 2) || memmem(line->text, length, "// ", 3));
}

/* `word` is the name and `sign` the operator after it. */
static bool accept_unquoted(const struct credential_line *line, const char *word, const char *sign,
                            struct credential *value)
{
    bool is_default = text_starts_with(sign, ":-") && *value->end == '}';
    bool is_unspaced =
        is_default || (*sign == '=' && value->start == sign + 1 && is_word_character(sign[-1]));
    bool is_first = is_first_in_line(line, word);
    if (*sign == '=' && is_word_character(sign[-1]) && !is_unspaced &&
        line->syntax != SYNTAX_CONFIG)
        return false; /* NAME= command */
    if (line->syntax == SYNTAX_CODE && is_in_comment(line, word))
        return credential_looks_random(*value) && !is_expression(*value, true);
    if (line->syntax == SYNTAX_CODE)
        return line->is_in_string && !is_expression(*value, true) &&
               (is_unspaced || credential_looks_generated(*value));
    bool is_variable_assignment = is_unspaced && (is_first || isupper((unsigned char)sign[-1]));
    if (is_expression(*value, line->syntax != SYNTAX_CONFIG && !is_variable_assignment) ||
        (*sign == ':' && strchr("&*!", *value->start))) /* a YAML anchor, alias or tag */
        return false;
    if (line->syntax == SYNTAX_CONFIG && is_first && credential_is_literal(line, *value)) {
        value->end = find_end_of_setting(value->start);
        return true;
    }
    size_t length = (size_t)(value->end - value->start);
    if (strspn(value->start, "0123456789.") >= length && line->syntax == SYNTAX_TEXT)
        return length >= MIN_PIN_LENGTH && !memchr(value->start, '.', length); /* else a count */
    bool is_setting = (is_first || follows_word(line, "export")) && is_end_of_line(value->end);
    bool is_plain_word = strspn(value->start, "abcdefghijklmnopqrstuvwxyz.") + 1 >= length;
    return is_unspaced || is_setting || credential_looks_generated(*value) ||
           (line->syntax != SYNTAX_TEXT && !is_plain_word && is_end_of_line(value->end));
}

/* Authorization: SCHEME VALUE */
static bool match_scheme(const struct credential_line *line, const char *text,
                         struct credential *match)
{
    text += strspn(text, "\\\"'");
    size_t length = count_word_characters(text);
    if (!word_is_one_of(text, length, "bearer|basic|token|negotiate|ntlm|apikey|bot") ||
        text[length] != ' ')
        return false;
    *match = credential_read_value(line, skip_blanks(text + length));
    bool is_prose = strspn(match->start + 1, "abcdefghijklmnopqrstuvwxyz_.") + 1 >=
                        (size_t)(match->end - match->start) &&
                    line->syntax != SYNTAX_SHELL;
    return !match->is_quoted && credential_is_literal(line, *match) && !is_prose;
}

static bool is_cookie_header(const char *name)
{
    return word_is_one_of(name, strlen(name), "cookie|set-cookie");
}

/* Matches from the first cookie that looks generated to the end of the header. */
static bool match_cookie(const struct credential_line *line, const char *text,
                         struct credential *match)
{
    text += strspn(text, "\\\"'");
    const char *end = text + strcspn(text, "\"'\\\r\n<&");
    for (const char *cursor = text; (cursor = memchr(cursor, '=', (size_t)(end - cursor)));) {
        cursor++;
        *match = (struct credential){cursor, cursor + strcspn(cursor, "; \"'\\\r\n<&")};
        if (match->end - cursor < MIN_TOKEN_LENGTH || !credential_is_literal(line, *match) ||
            !credential_looks_generated(*match))
            continue;
        if (memchr(match->end, '=', (size_t)(end - match->end)))
            match->end = end;
        return true;
    }
    return false;
}

/* Skips a prefix such as the b of b"text", and the first two quotes of a triple quote. */
static const char *skip_string_prefix(const char *text)
{
    if (*text && strchr("bru", *text) && (text[1] == '"' || text[1] == '\''))
        text++;
    return text + (text_starts_with(text, "\"\"\"") || text_starts_with(text, "'''") ? 2 : 0);
}

bool credential_match_item(const struct credential_line *line, const char *text,
                           struct credential *match)
{
    *match = credential_read_value(line, text);
    match->name = line->list_name;
    return match->is_quoted && !line->is_in_string &&
           is_secret_under(line, line->list_name, *match);
}

/* Matches the first line of a TOML multi-line string or a YAML block scalar that starts at
 * `text`. */
static bool match_block(const char *text, struct credential *match)
{
    size_t length = strspn(text, "\"'|>+-");
    const char *newline = text + length + (text[length] == '\r');
    if (length == 0 || *newline != '\n' || (length != 3 && !strchr("|>", *text)))
        return false;
    const char *start = skip_blanks(newline + 1);
    *match = (struct credential){start, start + strcspn(start, "\"'\r\n")};
    return true;
}

static bool match_after_operator(struct credential_line *line, const char *word, const char *name,
                                 const char *sign, struct credential *match)
{
    bool is_double =
        (sign[0] == ':' && sign[1] == '=') || (sign[0] == '=' && sign[1] == '>') || *sign == '<';
    const char *start = skip_blanks(sign + 1 + is_double);
    /* ${NAME:-DEFAULT} */
    bool is_expansion = word - line->text >= 2 && word[-1] == '{' && word[-2] == '$';
    if (sign[1] == sign[0] || (is_expansion && !strchr("-=", sign[1])) ||
        (text_equal(name, "PASS") && *sign == ':')) /* a test result */
        return false;
    start += is_expansion && sign[1] == '-';
    if (*start == '[' && line->syntax == SYNTAX_CONFIG)
        line->list_name = text_intern(name);
    if (is_cookie_header(name))
        return match_cookie(line, start, match);
    if (match_scheme(line, start, match))
        return true;
    if (match_block(start, match))
        return !memchr(match->start, ' ', (size_t)(match->end - match->start)) &&
               is_secret_under(line, name, *match);
    size_t type_length = count_word_characters(start);
    if (*sign == ':' && word_is_one_of(start, type_length, "str|string") &&
        *skip_blanks(start + type_length) == '=')
        start = skip_blanks(skip_blanks(start + type_length) + 1);
    *match = credential_read_value(line, skip_string_prefix(start));
    /* In "password: " + text, the quote closes a string. */
    bool closes_string = line->syntax == SYNTAX_CODE && line->is_in_string &&
                         is_word_character(sign[-1]) && !credential_looks_generated(*match);
    if (match->is_quoted ? closes_string || strchr(",)+;", *match->start)
                         : match->start == match->end || !accept_unquoted(line, word, sign, match))
        return false;
    return is_secret_under(line, name, *match);
}

/* --NAME VALUE, ENV NAME VALUE, netrc's `password VALUE`, and SQL's PASSWORD 'VALUE'. */
static bool match_after_blank(const struct credential_line *line, const char *word,
                              const char *name, const char *after, struct credential *match)
{
    bool is_option = *word == '-';
    if (is_option && (*after == '"' || *after == '\'') && after[1] == ',')
        after += 2; /* in an argument vector */
    else if (*after != ' ' && *after != '\t')
        return false;
    *match = credential_read_value(line, skip_blanks(after));
    if (!is_secret_under(line, name, *match) || (!match->is_quoted && strchr("-=", *match->start)))
        return false;
    bool is_generated = credential_looks_generated(*match);
    if (is_option) {
        bool is_switch = word_is_one_of(name, strcspn(name, "-"), "no|ask|use|with|show|skip");
        bool is_command = line->syntax == SYNTAX_SHELL || line->syntax == SYNTAX_CONFIG;
        return !is_switch && (is_command || (is_generated && !is_expression(*match, true)));
    }
    if (follows_word(line, "ENV|setenv|-x|-gx") &&
        (isupper((unsigned char)*name) ||
         (line->syntax == SYNTAX_SHELL && is_first_in_line(line, line->previous_word))))
        return line->syntax != SYNTAX_CODE || match->is_quoted || is_generated;
    if (follows_word(line, "define"))
        return match->is_quoted && is_generated;
    if (follows_word(line, "set") || line->syntax == SYNTAX_CODE)
        return is_generated && line->syntax != SYNTAX_CODE && strchr(name, '_');
    if (match->is_quoted &&
        (text_equal(name, "PASSWORD") ||
         (text_equal(name, "password") && follows_word(line, "with|encrypted|login") &&
          match->start[-1] == '\'')))
        return true;
    size_t context_length = (size_t)(word - line->text);
    context_length = context_length < MAX_CONTEXT_BYTES ? context_length : MAX_CONTEXT_BYTES;
    const char *machine = memmem(word - context_length, context_length, "machine ", 8);
    const char *login = memmem(word - context_length, context_length, "login ", 6);
    if (text_equal(name, "password") && (machine || login))
        return is_generated || (machine && login);
    return is_first_in_line(line, word) && is_end_of_line(match->end + match->is_quoted) &&
           secret_name_is_certain(name) && (is_generated || line->syntax == SYNTAX_CONFIG);
}

/* A fast prefilter for the classification of names. */
static bool may_name_secret(const char *word, size_t length)
{
    if (length < 2 || length > MAX_NAME_BYTES)
        return false;
    const char suffix[] = {(char)tolower((unsigned char)word[length - 2]),
                           (char)tolower((unsigned char)word[length - 1]), '\0'};
    if (strstr("rd wd ss pw se ey et en ls al on th ds ys ta ie sk at", suffix))
        return true;
    /* A qualifier may follow, as in API_KEY_2. */
    static const char *const stems[] = {"passw", "secret", "token", "key"};
    for (size_t start = 0; start + strlen("key") < length; start++) {
        for (size_t i = 0; i < ARRAY_LEN(stems); i++) {
            if ((word[start] | 0x20) == *stems[i] &&
                strncasecmp(word + start, stems[i], strlen(stems[i])) == 0)
                return true;
        }
    }
    return false;
}

bool credential_match_assignment(struct credential_line *line, const char *word, size_t length,
                                 struct credential *match)
{
    if (!may_name_secret(word, length))
        return false;
    const char *after = word + length;
    const char *sign = skip_blanks(after + strspn(after, "\\\"'[]"));
    sign += text_starts_with(sign, "?="); /* in a Makefile */
    autofree char *key = xstrndup(word, length);
    const char *name = key + strspn(key, "-");
    bool is_cookie = is_cookie_header(name);
    bool is_file_name = word > line->text && word[-1] == '/' && *after != '=';
    if (is_file_name || (!is_cookie && !secret_name_suggests(name)))
        return false;
    bool is_match = false;
    struct credential field = {0};
    if (!is_cookie && credential_match_field(line, word, after, &field)) {
        is_match =
            match_scheme(line, field.start, match) || is_secret_under(line, name, *match = field);
    } else if (*sign == '=' || *sign == ':' || text_starts_with(sign, "<- ")) {
        is_match = match_after_operator(line, word, name, sign, match);
    } else if (is_cookie) {
        is_match = *word == '-' && match_cookie(line, sign, match);
    } else {
        is_match = match_after_blank(line, word, name, after, match);
    }
    if (is_match)
        match->name = text_intern(strrchr(name, '.') ? strrchr(name, '.') + 1 : name);
    return is_match;
}
