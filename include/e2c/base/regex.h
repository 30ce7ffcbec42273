/* Python-compatible regular expressions, implemented with PCRE2. Offsets are in bytes. Valid UTF-8
 * text is matched by character, other text by byte. */
#pragma once

#include "e2c/base/value.h"

enum regex_flag {
    REGEX_IGNORE_CASE = 1,
    REGEX_MULTILINE = 2,
    REGEX_DOT_ALL = 4,
    REGEX_ANCHORED = 8, /* re.match instead of re.search */
    REGEX_TIMED = 16,   /* a search fails after 0.5 s of CPU time */
};

struct regex;

[[nodiscard]] struct regex *regex_create(const char *pattern, unsigned flags, struct error *err);
void regex_destroy(struct regex *regex);
DEFINE_SCOPED(regex, regex_destroy)

/* Returns 1 for a match at or after offset `from`, 0 for none, and -1 if a resource limit is
 * exceeded. */
[[nodiscard]] int regex_search(struct regex *regex, const char *text, size_t length, size_t from,
                               struct error *err);

/* Like regex_search(), for the next match in the same `text`, with the semantics of re.finditer. */
[[nodiscard]] int regex_search_next(struct regex *regex, const char *text, size_t length,
                                    struct error *err);

size_t regex_get_group_count(const struct regex *regex);

/* Returns the index of the group `name`, a group name or a decimal number, or -1. */
[[nodiscard]] int regex_get_group_index(const struct regex *regex, const char *name,
                                        struct error *err);

/* Stores the span of `group` in the last match; group 0 is the entire match. Returns false if the
 * group did not participate. */
bool regex_get_group(const struct regex *regex, size_t group, size_t *start, size_t *end);

/* Appends `replacement` to `out`, with \1 and \g<name> replaced by the groups of the last match. */
[[nodiscard]] int regex_expand(const struct regex *regex, const char *text, const char *replacement,
                               struct buffer *out, struct error *err);

/* Python's re.sub for at most `limit` matches (0: unlimited). Returns the replacement count, or
 * -1. */
[[nodiscard]] int64_t regex_replace(struct regex *regex, const char *text, size_t length,
                                    const char *replacement, size_t limit, struct buffer *out,
                                    struct error *err);
