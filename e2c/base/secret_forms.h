/* Types and helpers shared by the matchers of secret_find_credentials(). */
#pragma once

#include "e2c/base/secret.h"

/* One logical line, with its continuation lines. */
struct credential_line {
    const char *text; /* NUL-terminated */
    enum secret_syntax syntax;
    /* The program whose options are being parsed, or NULL. */
    const struct credential_program *program;
    bool is_in_string;         /* an odd number of quotes precedes the word */
    const char *previous_word; /* or NULL */
    const char *list_name;     /* name of the list of secrets being parsed, or NULL */
};

struct credential {
    const char *start, *end; /* pointers into the line's text */
    const char *name;        /* borrowed */
    bool is_quoted;
};

/* secret_literals.c */

bool is_word_character(char c);
size_t count_word_characters(const char *text);

/* Returns whether the `length` bytes at `text` equal one of the "|"-separated `choices`, ignoring
 * case. */
bool word_is_one_of(const char *text, size_t length, const char *choices);

/* Returns the span of the quoted string or unquoted word at `text`; empty for an unclosed quote. */
struct credential credential_read_value(const struct credential_line *line, const char *text);

/* Returns false if `value` is a variable reference, a template, a placeholder or a mask. */
bool credential_is_literal(const struct credential_line *line, struct credential value);

/* Returns whether `value` has a digit and a letter, or is long and in mixed case. */
bool credential_looks_generated(struct credential value);

/* Returns whether `value` has a digit and letters of both cases, which few identifiers do. */
bool credential_looks_random(struct credential value);

/* Each matcher examines the `length` bytes at `word`, and returns true if it has set `match`. */

/* secret_assignments.c */
bool credential_match_assignment(struct credential_line *line, const char *word, size_t length,
                                 struct credential *match);

/* Matches the quoted string at `text`. Call it only while `line->list_name` is set. */
bool credential_match_item(const struct credential_line *line, const char *text,
                           struct credential *match);

/* secret_pairs.c. credential_match_field() expects a secret's name from `word` to `after`; the
 * caller validates the matched value. */
bool credential_match_field(const struct credential_line *line, const char *word, const char *after,
                            struct credential *match);
bool credential_match_login(const struct credential_line *line, const char *word, size_t length,
                            struct credential *match);

/* secret_commands.c: COMMAND <<< PASSWORD, with `text` at the operator. */
bool credential_match_here_string(const struct credential_line *line, const char *text,
                                  struct credential *match);

/* secret_commands.c; updates line->program. */
bool credential_match_command(struct credential_line *line, const char *word, size_t length,
                              struct credential *match);
