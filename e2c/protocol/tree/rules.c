/* rsync's include and exclude patterns. */
#include "parts.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <fnmatch.h>
#include <string.h>

/* Returns the length of the pattern unit that matches one character: a class, an escape or a
 * literal. */
static size_t get_unit_length(const char *pattern)
{
    if (pattern[0] == '\\' && pattern[1])
        return 2;
    if (pattern[0] != '[')
        return 1;
    const char *cursor = pattern + 1;
    cursor += *cursor == '!' || *cursor == '^';
    cursor += *cursor == ']';
    while (*cursor && *cursor != ']') {
        const char *named_end = text_starts_with(cursor, "[:") ? strstr(cursor, ":]") : nullptr;
        cursor = named_end ? named_end + 2 : cursor + 1;
    }
    return *cursor ? (size_t)(cursor + 1 - pattern) : 1;
}

static bool unit_matches(const char *unit, size_t length, char c)
{
    if (length == 1)
        return *unit == '?' ? c != '/' : *unit == c;
    autofree char *pattern = xstrndup(unit, length);
    return fnmatch(pattern, (char[]){c, '\0'}, FNM_PATHNAME) == 0;
}

/* "*" stops at a slash and "**" does not. Tracks every position in `name` that the pattern so far
 * can reach, so that no pattern takes exponential time. */
static bool wildcards_match(const char *pattern, const char *name, bool from_any_directory)
{
    size_t length = strlen(name);
    autofree bool *reached = xcalloc(length + 1, sizeof *reached);
    for (size_t i = 0; i < length; i++)
        reached[i] = i == 0 || (from_any_directory && name[i - 1] == '/');
    while (*pattern) {
        size_t stars = strspn(pattern, "*");
        size_t step = stars ?: get_unit_length(pattern);
        if (stars) {
            for (size_t i = 0; i < length; i++)
                reached[i + 1] |= reached[i] && (stars > 1 || name[i] != '/');
        } else {
            for (size_t i = length; i > 0; i--)
                reached[i] = reached[i - 1] && unit_matches(pattern, step, name[i - 1]);
            reached[0] = false;
        }
        pattern += step;
    }
    return reached[length];
}

static bool pattern_matches(const char *rule_pattern, const char *name, bool is_directory)
{
    bool is_anchored = rule_pattern[0] == '/';
    autofree char *pattern = xstrdup(rule_pattern + is_anchored);
    size_t length = strlen(pattern);
    if (text_ends_with(pattern, "/")) {
        if (!is_directory)
            return false;
        pattern[--length] = '\0';
    }
    if (wildcards_match(pattern, name, !is_anchored))
        return true;
    if (!is_anchored && text_starts_with(pattern, "**/") &&
        wildcards_match(pattern + 3, name, true))
        return true;
    if (!is_directory || !text_ends_with(pattern, "/***"))
        return false;
    pattern[length - 4] = '\0';
    return wildcards_match(pattern, name, !is_anchored);
}

char tree_rules_match(const struct value *rules, const char *name, bool is_directory, bool deleting)
{
    LIST_EACH (item, rules) {
        const char *rule = value_get_text(item);
        if ((deleting || rule[0] != 'P') && pattern_matches(rule + 2, name, is_directory))
            return rule[0];
    }
    return 0;
}

struct value *tree_rule_read(const char *text, struct error *err)
{
    static const char *const kinds[][2] = {{"+", "include"}, {"-", "exclude"}, {"P", "protect"}};
    size_t length = strcspn(text, " _");
    autofree char *kind = xstrndup(text, length);
    for (size_t i = 0; text[length] && text[length + 1] && i < ARRAY_LEN(kinds); i++) {
        if (text_equal(kind, kinds[i][0]) || text_equal(kind, kinds[i][1]))
            return value_printf("%s %s", kinds[i][0], text + length + 1);
    }
    error_set(err, "the filter rule '%s' is not supported", text);
    error_hint(err, "write '+ PATTERN', '- PATTERN' or 'P PATTERN'");
    return nullptr;
}

/* Converts a `rule` of the directory `name` to one relative to the whole transfer. */
static struct value *rebase_rule(const char *rule, const char *name)
{
    if (text_equal(name, ".") || rule[2] != '/')
        return value_string(rule);
    struct buffer text = {0};
    buffer_printf(&text, "%c /", rule[0]);
    for (; *name; name++)
        buffer_printf(&text, "%s%c", strchr("*?[\\", *name) ? "\\" : "", *name);
    buffer_add_text(&text, rule + 2);
    return value_from_buffer(&text);
}

struct value *tree_rules_enter(const struct value *rules, const char *path, const char *name,
                               struct error *err)
{
    enum { SIZE_LIMIT = 1 << 20 };
    autofree char *file = path_join(path, ".rsync-filter");
    struct stat status;
    if (stat(file, &status) < 0 || !S_ISREG(status.st_mode))
        return value_ref(rules) ?: value_list();
    autobuffer struct buffer text = {0};
    if (file_read(file, SIZE_LIMIT, &text, err) < 0)
        return nullptr;
    autovalue struct value *all = value_list();
    for (char *rest = text.data, *line; (line = strsep(&rest, "\r\n"));) {
        if (!line[0] || line[0] == '#' || line[0] == ';')
            continue;
        autovalue struct value *rule = tree_rule_read(line, err);
        if (!rule) {
            error_wrap(err, "%s", file);
            return nullptr;
        }
        list_add(all, rebase_rule(value_get_text(rule), name));
    }
    LIST_EACH (rule, rules)
        list_add(all, value_ref(rule));
    return STEAL(all);
}
