#include "config.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/loop/process.h"

#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>

enum { FILE_LIMIT = 16 << 20, INCLUDE_DEPTH_LIMIT = 16 };

#define BLANKS " \t\r"

struct config_reader {
    struct value *settings;
    const char *include_directory;
    bool is_final; /* the second pass, requested by `Match final` */
    bool needs_final_pass;
    int depth;
};

const char *config_get_text(const struct value *settings, const char *keyword)
{
    return value_get_text(list_get(map_get(settings, keyword), 0));
}

bool config_equals(const struct value *settings, const char *keyword, const char *word)
{
    const char *text = config_get_text(settings, keyword);
    if (!text)
        return false;
    if (strcasecmp(text, "true") == 0)
        text = "yes";
    else if (strcasecmp(text, "false") == 0)
        text = "no";
    return strcasecmp(text, word) == 0;
}

static bool pattern_matches(const char *pattern, const char *name)
{
    /* Brackets are literal, as in "[host]:2222". */
    autobuffer struct buffer escaped = {0};
    for (const char *c = pattern; *c; c++) {
        if (*c == '[' || *c == '\\')
            buffer_add_char(&escaped, '\\');
        buffer_add_char(&escaped, *c);
    }
    return fnmatch(buffer_get_text(&escaped), name, FNM_CASEFOLD) == 0;
}

bool patterns_match(const struct value *patterns, const char *name)
{
    bool matches = false;
    LIST_EACH (item, patterns) {
        const char *pattern = value_get_text(item);
        if (pattern[0] == '!' && pattern_matches(pattern + 1, name))
            return false;
        matches = matches || pattern_matches(pattern, name);
    }
    return matches;
}

static const char *get_local_user(void)
{
    static const char *name;
    if (!name) {
        const struct passwd *account = getpwuid(getuid());
        const char *user_name = account ? account->pw_name : getenv("USER");
        name = text_intern(user_name ? user_name : "nobody");
    }
    return name;
}

static const char *get_text_or_default(const struct value *settings, const char *keyword,
                                       const char *fallback)
{
    const char *text = config_get_text(settings, keyword);
    return text ? text : fallback;
}

static char *get_token_value(const struct value *settings, char token)
{
    const char *alias = config_get_text(settings, "host");
    char machine[HOST_NAME_MAX + 1] = "";
    switch (token) {
    case '%':
        return xstrdup("%");
    case 'd':
        return path_expand_home("~/.");
    case 'h':
        return xstrdup(get_text_or_default(settings, "hostname", alias));
    case 'i':
        return xasprintf("%u", getuid());
    case 'k':
        return xstrdup(get_text_or_default(settings, "hostkeyalias", alias));
    case 'L':
    case 'l':
        gethostname(machine, sizeof machine - 1);
        return xstrndup(machine, strcspn(machine, token == 'L' ? "." : ""));
    case 'n':
        return xstrdup(alias);
    case 'p':
        return xstrdup(get_text_or_default(settings, "port", "22"));
    case 'r':
        return xstrdup(get_text_or_default(settings, "user", get_local_user()));
    case 'u':
        return xstrdup(get_local_user());
    default:
        return xasprintf("%%%c", token);
    }
}

char *config_expand(const struct value *settings, const char *text)
{
    struct buffer out = {0};
    for (const char *c = text; *c; c++) {
        if (c[0] == '%' && c[1]) {
            autofree char *replacement = get_token_value(settings, *++c);
            buffer_add_text(&out, replacement);
        } else {
            buffer_add_char(&out, *c);
        }
    }
    return buffer_steal(&out);
}

static char *expand_path(const struct value *settings, const char *text)
{
    autofree char *with_tokens = config_expand(settings, text);
    autobuffer struct buffer out = {0};
    for (const char *c = with_tokens; *c; c++) {
        const char *brace = text_starts_with(c, "${") ? strchr(c, '}') : nullptr;
        if (!brace) {
            buffer_add_char(&out, *c);
            continue;
        }
        autofree char *name = xstrndup(c + 2, (size_t)(brace - c - 2));
        const char *content = getenv(name);
        buffer_add_text(&out, content ? content : "");
        c = brace;
    }
    return path_expand_home(buffer_get_text(&out));
}

struct value *config_get_paths(const struct value *settings, const char *keyword,
                               const char *const *defaults)
{
    const struct value *arguments = map_get(settings, keyword);
    autovalue struct value *texts = arguments ? value_ref(arguments) : value_strings(defaults);
    struct value *paths = value_list();
    LIST_EACH (text, texts) {
        autofree char *path = expand_path(settings, value_get_text(text));
        if (strcasecmp(path, "none") != 0 && !list_has_text(paths, path))
            list_add(paths, value_string(path));
    }
    return paths;
}

/* Lines */

[[nodiscard]] static struct value *split_arguments(const char *text, struct error *err)
{
    autovalue struct value *words = value_list();
    for (const char *c = text; *(c += strspn(c, BLANKS)) && *c != '#';) {
        autobuffer struct buffer word = {0};
        char quote = 0;
        for (; *c && (quote || !strchr(BLANKS, *c)); c++) {
            if (c[0] == '\\' && c[1] && strchr(quote ? "\"'\\" : "\"'\\ ", c[1]))
                buffer_add_char(&word, *++c);
            else if (!quote && (*c == '"' || *c == '\''))
                quote = *c;
            else if (*c == quote)
                quote = 0;
            else
                buffer_add_char(&word, *c);
        }
        if (quote) {
            error_set(err, "a quote is not closed");
            return nullptr;
        }
        list_add(words, value_from_buffer(&word));
    }
    return STEAL(words);
}

/* Appends [keyword, arguments] to `lines`, unless the line is blank or a comment. */
[[nodiscard]] static int parse_line(const char *raw, struct source_location location,
                                    struct value *lines, struct error *err)
{
    autofree char *text = text_trim(raw);
    if (text[0] == '\0' || text[0] == '#')
        return 0;
    autofree char *raw_keyword = xstrndup(text, strcspn(text, BLANKS "="));
    autofree char *keyword = text_to_lower(raw_keyword);
    const char *rest = text + strlen(raw_keyword);
    rest += strspn(rest, BLANKS "=");

    bool is_shell_text = text_ends_with(keyword, "command");
    autovalue struct value *arguments =
        is_shell_text ? LIST(value_string(rest)) : split_arguments(rest, err);
    if (!arguments)
        return error_locate(err, location);
    if (value_get_count(arguments) == 0)
        return error_at(err, location, "%s needs a value", raw_keyword);
    arguments->location = location;
    list_add(lines, LIST(value_string(keyword), STEAL(arguments)));
    return 0;
}

/* Returns a borrowed list. Each file is parsed once for all nodes. */
[[nodiscard]] static const struct value *get_file_lines(const char *path, struct error *err)
{
    static struct value *parsed;
    if (!parsed)
        parsed = value_map();
    if (map_get(parsed, path))
        return map_get(parsed, path);

    autobuffer struct buffer content = {0};
    if (file_read(path, FILE_LIMIT, &content, err) < 0)
        return nullptr;
    autovalue struct value *texts = text_split(buffer_get_text(&content), '\n');
    autovalue struct value *lines = value_list();
    struct source_location location = {.file = text_intern(path)};
    LIST_EACH (text, texts) {
        location.line++;
        if (parse_line(value_get_text(text), location, lines, err) < 0)
            return nullptr;
    }
    map_set(parsed, path, STEAL(lines));
    return map_get(parsed, path);
}

/* Blocks */

[[nodiscard]] static int command_succeeds(const struct value *settings, const char *command,
                                          struct error *err)
{
    autofree char *line = config_expand(settings, command);
    const char *const argv[] = {"/bin/sh", "-c", line, nullptr};
    int status = process_run(&(struct process_request){.argv = argv}, err);
    return status < 0 ? -1 : status == 0;
}

[[nodiscard]] static int evaluate_criterion(const struct config_reader *reader, const char *name,
                                            const char *argument, struct error *err)
{
    static const struct {
        const char *name;
        char token;
    } subjects[] = {{"host", 'h'}, {"originalhost", 'n'}, {"user", 'r'}, {"localuser", 'u'}};

    if (text_equal(name, "exec"))
        return command_succeeds(reader->settings, argument, err);
    autovalue struct value *patterns = text_split(argument, ',');
    if (text_equal(name, "tagged"))
        return patterns_match(patterns, get_text_or_default(reader->settings, "tag", ""));
    for (size_t i = 0; i < ARRAY_LEN(subjects); i++) {
        if (text_equal(name, subjects[i].name)) {
            autofree char *subject = get_token_value(reader->settings, subjects[i].token);
            return patterns_match(patterns, subject);
        }
    }
    return 0; /* a criterion from a newer OpenSSH */
}

[[nodiscard]] static int evaluate_match(struct config_reader *reader, const struct value *words,
                                        struct error *err)
{
    bool all_hold = true;
    for (size_t i = 0; i < value_get_count(words); i++) {
        const char *word = value_get_text(list_get(words, i));
        bool is_negated = word[0] == '!';
        autofree char *raw_name = xstrndup(word + is_negated, strcspn(word + is_negated, "="));
        autofree char *name = text_to_lower(raw_name);
        int is_match = 1;
        if (text_equal(name, "final") || text_equal(name, "canonical")) {
            reader->needs_final_pass |= text_equal(name, "final");
            is_match = reader->is_final;
        } else if (!text_equal(name, "all")) {
            const char *equals = strchr(word, '=');
            const char *argument = equals ? equals + 1 : value_get_text(list_get(words, ++i));
            if (!argument)
                return error_at(err, words->location, "Match %s needs a value", name);
            if (all_hold && (is_match = evaluate_criterion(reader, name, argument, err)) < 0)
                return -1;
        }
        all_hold = all_hold && is_match != is_negated;
    }
    return all_hold;
}

static void apply_setting(struct value *settings, const char *keyword, const struct value *words)
{
    struct value *earlier = map_get(settings, keyword);
    bool is_proxy = text_equal(keyword, "proxyjump") || text_equal(keyword, "proxycommand");
    if (is_proxy && (map_get(settings, "proxyjump") || map_get(settings, "proxycommand")))
        return;
    if (earlier &&
        (text_equal(keyword, "identityfile") || text_equal(keyword, "certificatefile"))) {
        list_add(earlier, value_ref(list_get(words, 0)));
    } else if (!earlier && text_equal(keyword, "hostname")) {
        autofree char *name = config_expand(settings, value_get_text(list_get(words, 0)));
        map_set(settings, keyword, LIST(value_string(name)));
    } else if (!earlier) {
        struct value *copy = value_copy(words);
        copy->location = words->location;
        map_set(settings, keyword, copy);
    }
}

static int read_file(struct config_reader *reader, const char *path, struct error *err);

[[nodiscard]] static int read_included(struct config_reader *reader, const struct value *patterns,
                                       struct error *err)
{
    if (reader->depth >= INCLUDE_DEPTH_LIMIT)
        return error_at(err, patterns->location, "Include directives are nested too deeply");
    int result = 0;
    reader->depth++;
    LIST_EACH (pattern, patterns) {
        autofree char *expanded = expand_path(reader->settings, value_get_text(pattern));
        autofree char *absolute = path_join(reader->include_directory, expanded);
        glob_t matches = {0};
        glob(absolute, 0, nullptr, &matches);
        for (size_t i = 0; i < matches.gl_pathc && result == 0; i++)
            if (!path_is_directory(matches.gl_pathv[i]))
                result = read_file(reader, matches.gl_pathv[i], err);
        globfree(&matches);
    }
    reader->depth--;
    return result;
}

[[nodiscard]] static int read_file(struct config_reader *reader, const char *path,
                                   struct error *err)
{
    const struct value *lines = get_file_lines(path, err);
    if (!lines)
        return -1;
    const char *name = config_get_text(reader->settings, reader->is_final ? "hostname" : "host");
    int applies = 1;
    LIST_EACH (line, lines) {
        const char *keyword = value_get_text(list_get(line, 0));
        const struct value *words = list_get(line, 1);
        if (text_equal(keyword, "host"))
            applies = patterns_match(words, name);
        else if (text_equal(keyword, "match"))
            applies = evaluate_match(reader, words, err);
        else if (applies && text_equal(keyword, "include"))
            applies = read_included(reader, words, err) < 0 ? -1 : 1;
        else if (applies)
            apply_setting(reader->settings, keyword, words);
        if (applies < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static int read_pass(struct config_reader *reader, const char *path,
                                   struct error *err)
{
    const char *system_file = "/etc/ssh/ssh_config";
    autofree char *directory = path_expand_home("~/.ssh");
    autofree char *user_file = path_join(directory, "config");
    reader->include_directory = directory;
    if (path)
        return read_file(reader, path, err);
    if (path_exists(user_file) && read_file(reader, user_file, err) < 0)
        return -1;
    reader->include_directory = "/etc/ssh";
    return access(system_file, R_OK) == 0 ? read_file(reader, system_file, err) : 0;
}

static void set_default(struct value *settings, const char *keyword, const char *text)
{
    if (text && !map_get(settings, keyword))
        map_set(settings, keyword, LIST(value_string(text)));
}

struct value *config_resolve(const char *path, const struct ssh_address *address, struct error *err)
{
    autovalue struct value *settings = value_map();
    set_default(settings, "host", address->host);
    set_default(settings, "user", address->user);
    if (address->port)
        map_set(settings, "port", LIST(value_printf("%d", address->port)));

    struct config_reader reader = {.settings = settings};
    if (read_pass(&reader, path, err) < 0)
        return nullptr;
    set_default(settings, "hostname", address->host);
    reader.is_final = true;
    if (reader.needs_final_pass && read_pass(&reader, path, err) < 0)
        return nullptr;
    set_default(settings, "user", get_local_user());
    set_default(settings, "port", "22");
    return STEAL(settings);
}
