/* The syntax of Ansible's host patterns, and matching one name. */
#pragma once

#include "index.h"

#include "e2c/base/regex.h"

enum term_sign { TERM_UNION, TERM_INTERSECTION, TERM_EXCLUSION };

/* One part of a selector: `cloud.*`, `!edge[0]`, `&~fog\..*`. */
struct term {
    enum term_sign sign;
    char *text;          /* without the sign; in lower case unless it is a regex */
    char *base;          /* `text` without its subscript */
    struct regex *regex; /* or NULL */
    bool has_subscript;
    long first; /* a negative index counts from the end */
    long last;  /* inclusive */
};

struct host_pattern {
    struct term *terms;
    size_t count;
};

/* Parses `selector` into `pattern`. A comma-separated part that is a name in `index` is one literal
 * term, whatever characters it contains. */
[[nodiscard]] int pattern_parse(const char *selector, const struct plan_index *index,
                                struct host_pattern *pattern, struct error *err);
void pattern_clear(struct host_pattern *pattern);
#define autopattern [[gnu::cleanup(pattern_clear)]]

bool term_is_literal(const struct term *term);

/* Matches `term`, ignoring its subscript, against the lower-case `name`. Returns 1, 0, or -1 on
 * error. */
[[nodiscard]] int term_matches(const struct term *term, const char *name, struct error *err);

/* Like term_matches(), reading `term` as an abbreviated name list such as `node[0-3,7]`. */
bool term_matches_folded(const struct term *term, const char *name);
