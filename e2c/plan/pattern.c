#include "pattern.h"

#include "e2c/base/text.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#define DIGITS "0123456789"

/* Returns the length up to the first of `separators` that is outside brackets. */
static size_t measure_until_separator(const char *text, const char *separators)
{
    size_t length = 0;
    for (int depth = 0; text[length] && (depth > 0 || !strchr(separators, text[length]));
         length++) {
        if (text[length] == '\\' && text[length + 1])
            length++;
        else if (strchr("[({", text[length]))
            depth++;
        else if (strchr("])}", text[length]) && depth > 0)
            depth--;
    }
    return length;
}

[[nodiscard]] static bool read_number(const char **cursor, long *number)
{
    size_t digits = strspn(*cursor, DIGITS);
    if (digits > 0)
        *number = strtol(*cursor, nullptr, 10);
    *cursor += digits;
    return digits > 0;
}

/* [i], [-i], [i:j], [i:], [:j], or [i-j] as old Ansible wrote it. */
static void read_subscript(struct term *term)
{
    char *open = strrchr(term->base, '[');
    if (!open || open == term->base)
        return;
    const char *cursor = open + 1;
    bool is_negative = *cursor == '-';
    cursor += is_negative;
    long first = 0;
    bool has_first = read_number(&cursor, &first);
    long last = first = is_negative ? -first : first;
    if (!is_negative && (*cursor == ':' || (*cursor == '-' && has_first))) {
        cursor++;
        last = LONG_MAX;
        (void)read_number(&cursor, &last);
    } else if (!has_first) {
        return;
    }
    if (!text_equal(cursor, "]"))
        return;
    *open = '\0';
    term->has_subscript = true;
    term->first = first;
    term->last = last;
}

static const char *skip_sign(const char *text)
{
    return *text == '!' || *text == '&' ? text + 1 + strspn(text + 1, " ") : text;
}

[[nodiscard]] static int add_term(struct host_pattern *pattern, const char *written,
                                  bool is_literal, struct error *err)
{
    const char *text = skip_sign(written);
    if (!*text)
        return error_set(err, "nothing follows the '%c'", *written);
    struct term *term = APPEND(pattern->terms, pattern->count);
    term->sign = *written == '!'   ? TERM_EXCLUSION
                 : *written == '&' ? TERM_INTERSECTION
                                   : TERM_UNION;
    bool is_regex = *text == '~' && !is_literal;
    term->text = is_regex ? xstrndup(text, strlen(text)) : name_to_lower(text);
    term->base = xstrdup(term->text);
    if (is_regex) {
        term->regex = regex_create(text + 1, REGEX_IGNORE_CASE | REGEX_ANCHORED, err);
        return term->regex ? 0 : -1;
    }
    if (!is_literal)
        read_subscript(term);
    return 0;
}

[[nodiscard]] static int add_part(struct host_pattern *pattern, const char *part,
                                  const struct plan_index *index, struct error *err)
{
    const char *separators = index->has_spaced_names ? ":" : ": \t\n";
    autofree char *lower = name_to_lower(skip_sign(part));
    if (index_find(index, lower))
        return add_term(pattern, part, true, err);
    for (const char *cursor = part; *(cursor += strspn(cursor, ": \t\n"));) {
        const char *text = skip_sign(cursor);
        const char *end = text + measure_until_separator(text, separators);
        autofree char *written = xstrndup(cursor, (size_t)(end - cursor));
        if (add_term(pattern, written, false, err) < 0)
            return -1;
        cursor = end;
    }
    return 0;
}

int pattern_parse(const char *selector, const struct plan_index *index,
                  struct host_pattern *pattern, struct error *err)
{
    for (const char *cursor = selector; *cursor; cursor += *cursor == ',') {
        autofree char *untrimmed = xstrndup(cursor, measure_until_separator(cursor, ","));
        autofree char *part = text_trim(untrimmed);
        if (add_part(pattern, part, index, err) < 0) {
            error_wrap(err, "the selector '%.200s' is not valid", selector);
            return error_status(err, STATUS_USAGE);
        }
        cursor += strlen(untrimmed);
    }
    return 0;
}

void pattern_clear(struct host_pattern *pattern)
{
    for (size_t i = 0; i < pattern->count; i++) {
        free(pattern->terms[i].text);
        free(pattern->terms[i].base);
        regex_destroy(pattern->terms[i].regex);
    }
    free(pattern->terms);
    *pattern = (struct host_pattern){0};
}

bool term_is_literal(const struct term *term)
{
    return !term->regex && !strpbrk(term->base, "*?[");
}

int term_matches(const struct term *term, const char *name, struct error *err)
{
    if (term->regex)
        return regex_search(term->regex, name, strlen(name), 0, err);
    return strncmp(term->base, name, strcspn(term->base, "*?[")) == 0 &&
           fnmatch(term->base, name, FNM_NOESCAPE) == 0;
}

bool term_matches_folded(const struct term *term, const char *name)
{
    const char *cursor = strchr(term->text, '[');
    if (!cursor || term->regex || strncmp(term->text, name, (size_t)(cursor - term->text)) != 0)
        return false;
    name += cursor - term->text;
    long number = 0;
    bool is_listed = false;
    if (!read_number(&name, &number))
        return false;
    do {
        long low = 0;
        cursor++;
        if (!read_number(&cursor, &low))
            return false;
        long high = low;
        if (*cursor == '-' || *cursor == ':') {
            cursor++;
            (void)read_number(&cursor, &high);
        }
        is_listed |= number >= low && number <= high;
    } while (*cursor == ',');
    return is_listed && *cursor == ']' && fnmatch(cursor + 1, name, FNM_NOESCAPE) == 0;
}
