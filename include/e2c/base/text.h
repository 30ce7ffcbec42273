/* String utilities. */
#pragma once

#include "e2c/base/value.h"

bool text_equal(const char *a, const char *b); /* false if either is NULL */
bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
bool text_is_one_of(const char *text,
                    const char *const *choices);  /* `choices` is NULL-terminated */
NEVER_NULL char *text_to_lower(const char *text); /* ASCII letters only */
NEVER_NULL char *text_trim(const char *text);
/* Returns a list of strings. */
NEVER_NULL struct value *text_split(const char *text, char separator);
NEVER_NULL char *text_join(const struct value *list, const char *separator);

/* Returns the unique copy of `text`, which is valid until the process exits. */
NEVER_NULL const char *text_intern(const char *text);

/* Returns the item of the NULL-terminated `known` that `word` most likely misspells, or NULL. */
const char *text_find_closest(const char *word, const char *const *known);

/* Decodes one character into `code_point`. Returns its length in bytes, or 0 for invalid UTF-8. */
size_t utf8_decode(const char *text, size_t length, uint32_t *code_point);
void utf8_encode(struct buffer *out, uint32_t code_point);

/* Appends untrusted `text` for display. Control characters other than newline and tab, and invalid
 * UTF-8 bytes, are written as \xNN. */
void text_add_printable(struct buffer *out, const char *text, size_t length);

/* Quotes `word` for /bin/sh, as Python's shlex.quote() does. */
void shell_add_quoted(struct buffer *out, const char *word);
NEVER_NULL char *shell_quote(const char *word);

/* Splits `line` into a list of words, as Python's shlex.split() does. */
[[nodiscard]] struct value *shell_split(const char *line, struct error *err);

/* Abbreviates the list `names` with numeric ranges, as in "node[0-3,7],gateway". */
NEVER_NULL char *text_fold_names(const struct value *names);

/* Returns `digits` random hexadecimal digits. */
NEVER_NULL char *text_random_hex(size_t digits);
