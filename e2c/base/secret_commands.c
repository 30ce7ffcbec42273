/* Matches the passwords that particular programs take in an option or on standard input. */
#include "secret_forms.h"

#include "e2c/base/text.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

enum { MAX_PIPE_BYTES = 256, MAX_ARGUMENT_COUNT = 8, MIN_TOKEN_LENGTH = 12 };

struct credential_program {
    const char *names;
    const char *secret_name;
    const char *letters;      /* its short options that take a password */
    const char *long_options; /* in addition to those with a secret's name */
    char user_separator;      /* the separator in a USER:PASSWORD value, or 0 */
    bool is_attached;         /* -pVALUE only: -p alone prompts */
    const char *parents;      /* the programs of which it is a subcommand, or NULL */
    const char *verbs;        /* the words after which its last argument is the password, or NULL */
    bool takes_token;         /* only a value that looks generated is a credential */
};

/* secret_forms.c must have a keyword for each. */
static const struct credential_program programs[] = {
    {"curl", "curl_password", "uU", "--user|--proxy-user", ':'},
    {"curl", "curl_cookie", "b", "", '=', .takes_token = true},
    {"curl", "curl_password", "", "--oauth2-bearer"},
    {"http|https", "http_password", "a", "--auth", ':'},
    {"sshpass", "ssh_password", "p", ""},
    {"mysqladmin|mariadb-admin", "mysql_password", "p", "", .is_attached = true,
     .verbs = "password"},
    {"mysql|mysqldump|mysqlslap|mysqlimport|mysqlcheck|mariadb|mariadb-dump", "mysql_password", "p",
     "", .is_attached = true},
    {"7z|7za", "zip_password", "p", "", .is_attached = true},
    {"cqlsh|cypher-shell|twine", "password", "p", ""},
    {"openssl", "password", "", "-k"},
    {"htpasswd", "password", "", "",
     .verbs = "-b|-bc|-cb|-nb|-bn|-Bb|-bB|-Bbc|-Bbn|-nbB|-bcB|-cbB"},
    {"rabbitmqctl", "rabbitmq_password", "", "", .verbs = "add_user|change_password"},
    {"wandb|vault", "login_token", "", "", .verbs = "login", .takes_token = true},
    {"alias", "minio_password", "", "", .parents = "mc", .verbs = "set"},
    {"login", "registry_password", "p", "",
     .parents = "docker|podman|buildah|skopeo|nerdctl|registry|oras|oc|az|cf"},
    {"redis-cli|redis-benchmark", "redis_password", "a", "--pass"},
    {"mongo|mongosh|mongodump|mongorestore|mongoimport|mongoexport", "mongo_password", "p", ""},
    {"mosquitto_pub|mosquitto_sub|ipmitool|sqlcmd|zip|unzip", "password", "P", ""},
    {"ldapsearch|ldapadd|ldapmodify", "ldap_password", "w", ""},
    {"smbclient", "smb_password", "U", "--user", '%'},
    {"lftp", "ftp_password", "u", "", ','},
    {"etcdctl", "etcd_password", "", "--user", ':'},
};

/* Most words are ruled out by their first letter and length. */
static bool may_name_program(const char *word, size_t length)
{
    static uint32_t lengths[UCHAR_MAX + 1]; /* one bit for each name length */
    static bool is_built;
    for (size_t i = 0; !is_built && i < ARRAY_LEN(programs); i++) {
        for (const char *name = programs[i].names; *name; name += *name == '|') {
            lengths[(unsigned char)*name] |= 1U << strcspn(name, "|");
            name += strcspn(name, "|");
        }
    }
    is_built = true;
    return length < 32 && (lengths[(unsigned char)*word] >> length & 1);
}

/* Returns whether one of `parents` precedes `word` in its command, possibly with options
 * between. */
static bool follows_parent(const struct credential_line *line, const char *word,
                           const char *parents)
{
    bool has_parent = false;
    const char *start = word - line->text > MAX_PIPE_BYTES ? word - MAX_PIPE_BYTES : line->text;
    for (const char *cursor = start; cursor < word; cursor += count_word_characters(cursor) ?: 1)
        has_parent = !strchr(";|&", *cursor) &&
                     (has_parent || word_is_one_of(cursor, count_word_characters(cursor), parents));
    return has_parent;
}

static bool is_program(const struct credential_line *line, const struct credential_program *program,
                       const char *word, size_t length)
{
    const char *parent = line->previous_word;
    if (!word_is_one_of(word, length, program->names))
        return false;
    if (program->parents)
        return follows_parent(line, word, program->parents);
    /* Neither an image's name nor a directory's. */
    bool is_in_path = word > line->text && word[-1] == '/' && parent != word - 2;
    return word[length] != ':' && word[length] != '/' &&
           (!is_in_path || (parent && word_is_one_of(parent, (size_t)(word - parent), "bin/")));
}

/* Skips the separator between two arguments, in a command or in a JSON or YAML list. */
static const char *skip_to_argument(const char *cursor)
{
    if ((*cursor == '"' || *cursor == '\'') && cursor[1] == ',')
        cursor += 2;
    for (;; cursor++) {
        bool is_list_marker = cursor[0] == '-' && cursor[1] == ' ';
        bool is_continuation = cursor[0] == '\\' && (cursor[1] == '\n' || cursor[1] == '\r');
        if (!isspace((unsigned char)*cursor) && *cursor != ',' && !is_list_marker &&
            !is_continuation)
            return cursor;
    }
}

/* Returns the start of the value of the option `word`, or NULL if it takes no password. */
static const char *find_option_value(const struct credential_program *program, const char *word,
                                     size_t length)
{
    const char *after = word + length;
    if (word_is_one_of(word, length, program->long_options))
        return *after == '=' ? after + 1 : skip_to_argument(after);
    if (length < 2 || word[1] == '-')
        return nullptr;
    bool is_separate = isspace((unsigned char)*after) || (*after && after[1] == ',');
    if (strchr(program->letters, word[1]) && (length > 2 || !is_separate))
        return word + 2 + (word[2] == '=');
    /* As in curl -sSu USER:PASSWORD. */
    bool ends_cluster = length == 2 || program->user_separator;
    return ends_cluster && !program->is_attached && strchr(program->letters, after[-1])
               ? skip_to_argument(after)
               : nullptr;
}

static bool is_password(const struct credential_line *line,
                        const struct credential_program *program, struct credential value)
{
    return credential_is_literal(line, value) &&
           (!program->takes_token ||
            (value.end - value.start >= MIN_TOKEN_LENGTH && credential_looks_generated(value)));
}

static bool match_option(const struct credential_line *line,
                         const struct credential_program *program, const char *word, size_t length,
                         struct credential *match)
{
    const char *start = find_option_value(program, word, length);
    if (!start || *start == '-')
        return false;
    /* The user's name may be a template, with blanks. */
    const char *template_end = text_starts_with(start, "{{") ? strstr(start, "}}") : nullptr;
    *match = credential_read_value(line, program->user_separator && template_end ? template_end + 2
                                                                                 : start);
    size_t value_length = (size_t)(match->end - match->start);
    bool is_ports = memchr(match->start, ':', value_length) &&
                    strspn(match->start, "0123456789.:") >= value_length;
    bool is_variable = line->syntax == SYNTAX_CODE && !match->is_quoted && word[length] != ' ' &&
                       start > word + length;
    if (is_ports || is_variable)
        return false;
    if (program->user_separator) {
        const char *separator = memchr(match->start, program->user_separator, value_length);
        if (!separator)
            return false;
        if (separator + 1 < match->end)
            match->start = separator + 1;
        else if (match->is_quoted) /* "TOKEN:" */
            match->end = credential_looks_generated(*match) ? separator : match->start;
        else /* USER:'PASSWORD' */
            *match = credential_read_value(line, separator + 1);
    }
    match->name = program->secret_name;
    return is_password(line, program, *match);
}

/* Prose also has these words, so outside scripts the value must look generated. */
static bool match_last_argument(const struct credential_line *line, const char *cursor,
                                struct credential *match)
{
    *match = (struct credential){cursor, cursor};
    for (int i = 0; i < MAX_ARGUMENT_COUNT && *cursor == ' '; i++) {
        cursor += strspn(cursor, " ");
        struct credential argument = credential_read_value(line, cursor);
        bool follows_arguments = *cursor == '-' && match->end > match->start;
        if (argument.start == argument.end || follows_arguments || *cursor == '#' ||
            (isdigit((unsigned char)*cursor) && cursor[1] == '>'))
            break;
        if (text_starts_with(cursor, "{{"))
            argument.end = strstr(cursor, "}}") ? strstr(cursor, "}}") + 2 : argument.end;
        *match = *cursor == '-' ? *match : argument;
        cursor = argument.end + argument.is_quoted;
    }
    match->name = line->program->secret_name;
    autofree char *value = xstrndup(match->start, (size_t)(match->end - match->start));
    return is_password(line, line->program, *match) && !strchr(value, '=') &&
           !strstr(value, "://") &&
           (line->syntax == SYNTAX_SHELL || credential_looks_generated(*match));
}

/* Returns whether the command `consumer` reads a password from its standard input, `match`. */
static bool match_input(const struct credential_line *line, const char *consumer,
                        struct credential *match)
{
    const char *colon = memchr(match->start, ':', (size_t)(match->end - match->start));
    if (strstr(consumer, "chpasswd") && colon)
        match->start = colon + 1;
    else if (!strstr(consumer, "--password-stdin") && !strstr(consumer, "sudo -S") &&
             !strstr(consumer, "passwd --stdin") && !strstr(consumer, "kinit "))
        return false;
    match->name = "password";
    return credential_is_literal(line, *match);
}

/* echo PASSWORD | COMMAND */
static bool match_pipe(const struct credential_line *line, const char *after,
                       struct credential *match)
{
    after += strspn(after, " ");
    *match = credential_read_value(line, after + (text_starts_with(after, "-n ") ? 3 : 0));
    const char *pipe = match->end + strspn(match->end, "\\\"' ");
    if (*pipe != '|')
        return false;
    autofree char *consumer = xstrndup(pipe, strnlen(pipe, MAX_PIPE_BYTES));
    consumer[1 + strcspn(consumer + 1, "|;&\n")] = '\0';
    return match_input(line, consumer, match);
}

bool credential_match_here_string(const struct credential_line *line, const char *text,
                                  struct credential *match)
{
    if (!text_starts_with(text, "<<<"))
        return false;
    const char *start = text;
    while (start > line->text && text - start < MAX_PIPE_BYTES && !strchr("|;&\n", start[-1]))
        start--;
    autofree char *consumer = xstrndup(start, (size_t)(text - start));
    *match = credential_read_value(line, text + strspn(text, "< "));
    return match_input(line, consumer, match);
}

bool credential_match_command(struct credential_line *line, const char *word, size_t length,
                              struct credential *match)
{
    const struct credential_program *end = programs + ARRAY_LEN(programs);
    if (line->program && line->program->verbs && word_is_one_of(word, length, line->program->verbs))
        return match_last_argument(line, word + length, match);
    if (*word == '-') {
        for (const struct credential_program *program = line->program;
             program && program < end && text_equal(program->names, line->program->names);
             program++) {
            if (match_option(line, program, word, length, match))
                return true;
        }
        return false;
    }
    if (length < 2 || isupper((unsigned char)*word) || !strchr(" \t\r\n\"',\\", word[length]))
        return false;
    if (word_is_one_of(word, length, "echo|printf"))
        return match_pipe(line, word + length, match);
    /* The command that sshpass runs has options of its own. */
    if (line->program && text_equal(line->program->names, "sshpass") &&
        word_is_one_of(word, length, "ssh|scp|sftp|rsync|ssh-copy-id"))
        line->program = nullptr;
    if (!may_name_program(word, length))
        return false;
    for (const struct credential_program *program = programs; program < end; program++) {
        if (is_program(line, program, word, length)) {
            line->program = program;
            break;
        }
    }
    return false;
}
