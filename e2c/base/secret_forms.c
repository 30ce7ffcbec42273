/* Finds credentials by their format. One fast pass selects the lines that contain a keyword; the
 * matchers then examine each word of those lines. */
#include "secret_forms.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <ctype.h>
#include <string.h>

enum {
    MAX_KEY_BYTES = 16 << 10,
    MIN_KEY_BYTES = 48,
    MAX_HEADING_BYTES = 48,
    MAX_USERINFO_BYTES = 1024,
    MIN_URL_TOKEN_LENGTH = 20,
    SNIFFED_BYTES = 4096,
    TRIGRAM_COUNT = 1 << 15,
};

/* In lower case, and of at least three characters. Few share their first three. */
static const char *const keywords[] = {
    "pass",       "pwd",         "_pw",     "tpw",     "dpw",         "secret",    "token",
    "_key",       "-key",        "ikey",    "skey",    "tkey",        "ekey",      "credent",
    "auth",       "cookie",      "://",     "curl",    "mysql",       "mariadb",   "login",
    "redis-",     "mongo",       "mosqui",  "ipmito",  "sqlcmd",      "zip -",     "ldap",
    "smbclient",  "lftp",        "etcdctl", "sudo -s", "identified",  ":5432:",    ":*:",
    "-----begin", "ghp_",        "gho_",    "ghs_",    "github_pat_", "glpat-",    "dckr_pat_",
    "akia",       "xoxb-",       "xoxp-",   "hf_",     "sk-",         "sk_live_",  "eyjhbgci",
    "aiza",       "npm_",        "pypi-",   "creds",   "psk",         "sig=",      "signature=",
    "?key=",      "&key=",       "proxy=",  "@tcp(",   "@unix(",      "openssl",   "7z ",
    "7za ",       "rabbitmqctl", "cqlsh",   "cypher-", "twine",       "alias set", "kinit",
    ":\\/\\/",    "hooks.slack", "b_pat",   "h_pat=",  "t_pat=",      "http -a",   "https -a",
};

static const struct {
    const char *prefix;
    size_t min_length, max_length; /* after the prefix */
    const char *name;
} tokens[] = {
    {"ghp_", 36, 255, "github_token"},     {"gho_", 36, 255, "github_token"},
    {"ghs_", 36, 255, "github_token"},     {"github_pat_", 50, 255, "github_token"},
    {"glpat-", 20, 255, "gitlab_token"},   {"dckr_pat_", 24, 255, "docker_token"},
    {"AKIA", 16, 16, "aws_access_key_id"}, {"xoxb-", 24, 255, "slack_token"},
    {"xoxp-", 24, 255, "slack_token"},     {"hf_", 34, 34, "hf_token"},
    {"sk-", 40, 255, "api_key"},           {"sk_live_", 24, 255, "api_key"},
    {"AIza", 35, 35, "api_key"},           {"npm_", 36, 36, "npm_token"},
    {"pypi-", 60, 255, "pypi_token"},      {"eyJhbGci", 60, 8192, "web_token"},
};

enum secret_syntax secret_detect_syntax(const char *path, const char *bytes, size_t length)
{
    static const char code[] =
        "py|pyi|lua|c|h|cc|cpp|cxx|hpp|cu|go|rs|java|scala|kt|js|mjs|cjs|ts|tsx|"
        "jsx|rb|pl|pm|php|r|jl|cs|swift|f90|ipynb|tf";
    static const char shell[] = "sh|bash|zsh|csh|sbatch|slurm|yaml|yml|j2|mk|makefile|dockerfile|"
                                "containerfile|bashrc|profile|openrc|service|fish|envrc";
    static const char config[] = "env|ini|cfg|cnf|conf|toml|properties|npmrc|netrc|_netrc|"
                                 "pypirc|s3cfg|credentials|config|wgetrc|curlrc";
    if (memchr(bytes, '\0', length < SNIFFED_BYTES ? length : SNIFFED_BYTES))
        return SYNTAX_BINARY;
    const char *name = path_get_basename(path);
    const char *suffix = strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
    if (strstr(name, "pgpass"))
        return SYNTAX_PGPASS;
    if (word_is_one_of(suffix, strlen(suffix), code))
        return SYNTAX_CODE;
    if (word_is_one_of(suffix, strlen(suffix), config) || text_starts_with(name, ".env."))
        return SYNTAX_CONFIG;
    if (word_is_one_of(suffix, strlen(suffix), shell) || text_starts_with(name, "Dockerfile"))
        return SYNTAX_SHELL;
    if (length < 2 || memcmp(bytes, "#!", 2) != 0)
        return SYNTAX_TEXT;
    const char *end = memchr(bytes, '\n', length) ?: bytes + length;
    return memmem(bytes, (size_t)(end - bytes), "sh", 2) ? SYNTAX_SHELL : SYNTAX_CODE;
}

static const char *find_within(const char *from, const char *end, size_t limit, const char *word)
{
    size_t left = (size_t)(end - from);
    return memmem(from, left < limit ? left : limit, word, strlen(word));
}

/* Returns the end of the private key that starts at `start`, or NULL. Source code that only
 * mentions the markers has non-base64 text between them. */
static const char *find_end_of_key(const char *start, const char *end)
{
    const char *kind = find_within(start, end, MAX_HEADING_BYTES, "PRIVATE KEY");
    const char *last = kind ? find_within(kind, end, MAX_KEY_BYTES, "-----END ") : nullptr;
    const char *close = last ? find_within(last + 5, end, MAX_HEADING_BYTES, "-----") : nullptr;
    if (!close || last - kind < MIN_KEY_BYTES)
        return nullptr;
    for (const char *cursor = kind; cursor < last; cursor++) {
        if (!isalnum((unsigned char)*cursor) && (!*cursor || !strchr("+/=-:,\\ \t\r\n", *cursor)))
            return nullptr;
    }
    return close + strlen("-----");
}

static bool match_token(const char *word, size_t length, struct credential *match)
{
    for (size_t i = 0; length > 16 && i < ARRAY_LEN(tokens); i++) {
        if (*word != *tokens[i].prefix || !text_starts_with(word, tokens[i].prefix))
            continue;
        const char *remainder = word + strlen(tokens[i].prefix);
        const char *end = *word == 'e' ? word + length : memchr(word, '.', length) ?: word + length;
        end -= end[-1] == '.';
        size_t upper_count = 0;
        for (const char *cursor = remainder; cursor < end; cursor++)
            upper_count += isupper((unsigned char)*cursor) != 0;
        size_t size = (size_t)(end - remainder);
        *match = (struct credential){word, end, tokens[i].name};
        return upper_count > 0 && upper_count < size && size >= tokens[i].min_length &&
               size <= tokens[i].max_length;
    }
    return false;
}

/* SCHEME://USER:PASSWORD@HOST or SCHEME://TOKEN@HOST, from after the slashes. */
static bool match_url(const struct credential_line *line, const char *start,
                      struct credential *match)
{
    const char *colon = nullptr;
    const char *at_sign = nullptr;
    const char *cursor = text_starts_with(start, "{{") ? strstr(start, "}}") ?: start : start;
    for (; cursor - start < MAX_USERINFO_BYTES && !strchr(" \t\r\n\"'`\\<>", *cursor); cursor++) {
        /* A password may hold an unescaped slash, but a port is followed by a path. */
        bool is_after_port = colon && (colon + 1 + strspn(colon + 1, "0123456789") == cursor);
        if (strchr("/?#,", *cursor) && (at_sign || !colon || is_after_port))
            break;
        if (*cursor == ':' && (cursor[1] == '/' && cursor[2] == '/'))
            break;
        colon = colon || at_sign || *cursor != ':' ? colon : cursor;
        at_sign = *cursor == '@' ? cursor : at_sign;
    }
    if (!at_sign || *start == '[' || text_starts_with(at_sign, "@sha256:"))
        return false;
    *match = (struct credential){start, colon ?: at_sign, "url_token"};
    if (match->end - start >= MIN_URL_TOKEN_LENGTH && credential_looks_generated(*match) &&
        (!colon || colon + 1 == at_sign || text_starts_with(colon, ":x-oauth-basic")))
        return credential_is_literal(line, *match);
    *match = (struct credential){colon ? colon + 1 : at_sign, at_sign, "url_password"};
    return credential_is_literal(line, *match);
}

/* HOST:PORT:DATABASE:USER:PASSWORD, from the colon before the port. */
static bool match_pgpass(const struct credential_line *line, const char *colon,
                         struct credential *match)
{
    size_t port_length = colon[1] == '*' ? 1 : strspn(colon + 1, "0123456789");
    bool is_usual_port = colon[1] == '*' || text_starts_with(colon, ":5432:");
    if (port_length == 0 || colon[1 + port_length] != ':' ||
        (!is_usual_port && line->syntax != SYNTAX_PGPASS))
        return false;
    const char *cursor = colon;
    for (int field = 0; field < 3; field++) {
        size_t length = cursor[1] == '*' ? 1 : count_word_characters(cursor + 1);
        cursor += 1 + length;
        if (length == 0 || *cursor != ':')
            return false;
    }
    *match = line->syntax == SYNTAX_PGPASS
                 ? (struct credential){cursor + 1, cursor + strcspn(cursor, "\r\n")}
                 : credential_read_value(line, cursor + 1);
    match->name = "pgpass_password";
    return (line->syntax == SYNTAX_PGPASS ||
            !memchr(match->start, ':', (size_t)(match->end - match->start))) &&
           credential_is_literal(line, *match);
}

/* A signed URL, or one with an API key. A key-value store's keys are seldom in mixed case. */
static bool match_query(const struct credential_line *line, const char *word, size_t length,
                        struct credential *match)
{
    if (word == line->text || !strchr("?&;", word[-1]) || word[length] != '=' ||
        !word_is_one_of(word, length, "key|sig|signature|x-amz-signature|x-goog-signature"))
        return false;
    *match = credential_read_value(line, word + length + 1);
    match->name = "url_token";
    return match->end - match->start >= MIN_URL_TOKEN_LENGTH &&
           credential_is_literal(line, *match) &&
           (word_is_one_of(word, length, "key") ? credential_looks_random(*match)
                                                : credential_looks_generated(*match));
}

/* Returns where USER:PASSWORD@ may start in or after `word`, or NULL. Proxy settings and Go's MySQL
 * driver need no scheme. */
static const char *find_userinfo(const struct credential_line *line, const char *word,
                                 size_t length)
{
    const char *after = word + length;
    if (*after == ':' && !isdigit((unsigned char)*word)) {
        if (text_starts_with(after, "://") || text_starts_with(after, ":\\/\\/"))
            return after + 1 + strspn(after + 1, "\\/");
        const char *at_sign = memchr(after, '@', strnlen(after, MAX_HEADING_BYTES));
        const char *previous = line->previous_word ?: word;
        size_t previous_length = count_word_characters(previous);
        bool is_proxy =
            word_is_one_of(previous, previous_length, "http_proxy|https_proxy|all_proxy|--proxy") ||
            (line->program && word_is_one_of(previous, previous_length, "-x"));
        if (at_sign &&
            (is_proxy || text_starts_with(at_sign, "@tcp(") || text_starts_with(at_sign, "@unix(")))
            return word;
    }
    return nullptr;
}

/* IDENTIFIED [WITH PLUGIN] BY 'PASSWORD' */
static bool match_sql(const struct credential_line *line, const char *word, size_t length,
                      struct credential *match)
{
    if (length != strlen("identified") || strncasecmp(word, "identified", length) != 0)
        return false;
    const char *cursor = word + length;
    bool has_plugin = strncasecmp(cursor, " with ", strlen(" with ")) == 0;
    cursor += has_plugin ? strlen(" with ") + count_word_characters(cursor + strlen(" with ")) : 0;
    if (strncasecmp(cursor, " by ", strlen(" by ")) != 0)
        return false;
    cursor += strlen(" by ");
    *match = credential_read_value(line, cursor);
    match->name = "sql_password";
    return match->is_quoted &&
           (*word == 'I' || strcasestr(line->text, "user") || strcasestr(line->text, "grant")) &&
           credential_is_literal(line, *match);
}

static bool match_webhook(const char *word, struct credential *match)
{
    static const char prefix[] = "hooks.slack.com/services/";
    if (*word != 'h' || !text_starts_with(word, prefix))
        return false;
    const char *end = word + strlen(prefix);
    while (isalnum((unsigned char)*end) || *end == '/')
        end++;
    *match = (struct credential){word + strlen(prefix), end, "slack_webhook"};
    return end - match->start >= MIN_URL_TOKEN_LENGTH &&
           !memmem(word, (size_t)(end - word), "XXXX", 4);
}

static bool match_wandb_login(const struct credential_line *line, const char *word,
                              struct credential *match)
{
    static const char prefix[] = "wandb.login(key=";
    if (*word != 'w' || !text_starts_with(word, prefix))
        return false;
    *match = credential_read_value(line, word + strlen(prefix));
    match->name = "wandb_key";
    return match->is_quoted && credential_is_literal(line, *match);
}

static bool match_word(struct credential_line *line, const char *word, size_t length,
                       struct credential *match)
{
    const char *userinfo = find_userinfo(line, word, length);
    if (userinfo)
        return match_url(line, userinfo, match);
    return match_token(word, length, match) || match_query(line, word, length, match) ||
           match_sql(line, word, length, match) || match_webhook(word, match) ||
           match_wandb_login(line, word, match) ||
           credential_match_login(line, word, length, match) ||
           credential_match_command(line, word, length, match) ||
           credential_match_assignment(line, word, length, match);
}

static bool match_punctuation(const struct credential_line *line, const char *cursor,
                              struct credential *match)
{
    if (*cursor == ':')
        return match_pgpass(line, cursor, match);
    if (*cursor == '<')
        return credential_match_here_string(line, cursor, match);
    return line->list_name && credential_match_item(line, cursor, match);
}

struct credential_search {
    const char *bytes, *end;
    enum secret_syntax syntax;
    struct buffer line;
    struct secret_span *spans;
    size_t count;
};

static void add_span(struct credential_search *search, const char *start, const char *end,
                     const char *name)
{
    *APPEND(search->spans, search->count) =
        (struct secret_span){(size_t)(start - search->bytes), (size_t)(end - search->bytes), name};
}

static void track_punctuation(struct credential_line *line, const char *cursor, char *quote)
{
    if ((*cursor == '"' || *cursor == '\'') && (!*quote || *quote == *cursor))
        *quote = *quote ? '\0' : *cursor;
    line->is_in_string = *quote != '\0';
    if (strchr("|;&", *cursor) && cursor[1] == ' ' && (*cursor != ';' || !line->is_in_string))
        line->program = nullptr;
    if (*cursor == ']')
        line->list_name = nullptr;
}

/* Returns where the search continues: `end`, or the end of a private key that extends past it. */
static const char *search_line(struct credential_search *search, const char *start, const char *end)
{
    buffer_resize(&search->line, 0);
    buffer_add(&search->line, start, (size_t)(end - start));
    struct credential_line line = {search->line.data, search->syntax};
    char quote = '\0';
    for (const char *cursor = line.text; *cursor;) {
        const char *original = start + (cursor - line.text);
        const char *key_end = *cursor == '-' && text_starts_with(cursor, "-----BEGIN ")
                                  ? find_end_of_key(original, search->end)
                                  : nullptr;
        if (key_end) {
            add_span(search, original, key_end, "private_key");
            if (key_end >= end)
                return key_end;
            cursor += key_end - original;
            continue;
        }
        size_t length = count_word_characters(cursor);
        struct credential match = {0};
        if (length > 0 ? match_word(&line, cursor, length, &match)
                       : match_punctuation(&line, cursor, &match)) {
            add_span(search, start + (match.start - line.text), start + (match.end - line.text),
                     match.name);
            for (; cursor < match.end; cursor++)
                quote = cursor < match.start && *cursor == quote ? '\0' : quote;
            cursor += match.is_quoted;
        } else if (length > 0) {
            line.previous_word = cursor;
            cursor += length;
        } else {
            track_punctuation(&line, cursor, &quote);
            cursor += cursor[0] == '\\' && cursor[1] && strchr("nrt", cursor[1]) ? 2 : 1;
        }
    }
    return end;
}

/* Returns whether the value of a name that ends at `last` may be at `next`, on the following
 * line. */
static bool precedes_value(const struct credential_search *search, const char *start,
                           const char *last, const char *next)
{
    autofree char *head = xstrndup(next, next + 8 < search->end ? 8 : (size_t)(search->end - next));
    if (text_starts_with(head + (*head && strchr("\"<", *head)), "value"))
        return true;
    if (last == start)
        return false;
    autofree char *tail = xstrndup(last - start < 4 ? start : last - 4,
                                   (size_t)(last - start < 4 ? last - start : 4));
    if (search->syntax == SYNTAX_SHELL && (strstr(tail, ": |") || strstr(tail, ": >")))
        return true; /* a YAML block scalar */
    if (search->syntax == SYNTAX_CONFIG &&
        (text_equal(tail, " \"\"\"") || text_equal(tail, " '''")))
        return true;                     /* a TOML multi-line string */
    if (search->syntax == SYNTAX_CONFIG) /* a TOML array */
        return strchr("[,", last[-1]) && *head && strchr("\"'", *head);
    /* An XML element's text, on a line of its own. */
    return text_starts_with(head, "</") ? last[-1] != '>' : last[-1] == '>' && *head != '<';
}

/* A command continues after a backslash, in a folded YAML scalar, and in a YAML argument list. */
static bool is_continued(const struct credential_search *search, const char *start,
                         const char *newline)
{
    const char *last = newline - (newline > start && newline[-1] == '\r');
    if (last > start && last[-1] == '\\')
        return true;
    const char *next = newline + 1;
    while (next < search->end && (*next == ' ' || *next == '\t'))
        next++;
    if (precedes_value(search, start, last, next))
        return true;
    if (search->syntax != SYNTAX_SHELL || search->end - next < 3 || *next != '-')
        return false;
    const char *blank = memrchr(start, ' ', (size_t)(last - start));
    return next[1] != ' ' || next[2] == '-' || (blank && blank[1] == '-');
}

static const char *find_end_of_line(const struct credential_search *search, const char *start,
                                    const char *cursor)
{
    while (cursor < search->end && *cursor &&
           (*cursor != '\n' || is_continued(search, start, cursor)))
        cursor++;
    return cursor;
}

static unsigned shift_trigram(unsigned trigram, char c)
{
    /* Ignores case. Older characters are shifted out. */
    return ((trigram << 5) ^ ((unsigned char)c | 0x20)) % TRIGRAM_COUNT;
}

/* The keywords, chained by the hash of their first trigram. A link is an index plus 1, or 0. */
struct keyword_table {
    uint8_t first[TRIGRAM_COUNT];
    uint8_t next[ARRAY_LEN(keywords)];
};

static const struct keyword_table *get_keyword_table(void)
{
    static_assert(ARRAY_LEN(keywords) < UINT8_MAX);
    static struct keyword_table table;
    static bool is_built;
    for (size_t i = 0; !is_built && i < ARRAY_LEN(keywords); i++) {
        const char *text = keywords[i];
        unsigned trigram =
            shift_trigram(shift_trigram(shift_trigram(0, text[0]), text[1]), text[2]);
        table.next[i] = table.first[trigram];
        table.first[trigram] = (uint8_t)(i + 1);
    }
    is_built = true;
    return &table;
}

/* Logs contain many URLs, and only those with an @ can contain a login. */
static bool has_at_sign(const char *url, const char *end)
{
    size_t length = end - url < MAX_USERINFO_BYTES ? (size_t)(end - url) : MAX_USERINFO_BYTES;
    return memchr(url, '@',
                  (size_t)((const char *)(memchr(url, '\n', length) ?: url + length) - url));
}

static const char *find_keyword(const char *from, const char *end)
{
    const struct keyword_table *table = get_keyword_table();
    unsigned trigram = 0;
    for (const char *cursor = from; cursor < end; cursor++) {
        trigram = shift_trigram(trigram, *cursor);
        for (size_t link = table->first[trigram]; link && cursor - from >= 2;
             link = table->next[link - 1]) {
            const char *keyword = keywords[link - 1];
            size_t length = strlen(keyword);
            if ((size_t)(end - cursor) + 2 >= length &&
                strncasecmp(cursor - 2, keyword, length) == 0 &&
                (*cursor != '/' || has_at_sign(cursor, end)))
                return cursor - 2;
        }
    }
    return nullptr;
}

size_t secret_find_credentials(const char *bytes, size_t length, enum secret_syntax syntax,
                               struct secret_span **spans)
{
    struct credential_search search = {bytes, bytes + length, syntax};
    for (const char *from = bytes, *keyword;
         (keyword = syntax == SYNTAX_PGPASS ? memchr(from, ':', (size_t)(search.end - from))
                                            : find_keyword(from, search.end));) {
        const char *start = keyword;
        while (start > from && start[-1] && start[-1] != '\n')
            start--;
        from = search_line(&search, start, find_end_of_line(&search, start, keyword));
    }
    buffer_clear(&search.line);
    *spans = search.spans;
    return search.count;
}
