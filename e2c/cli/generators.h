/* `e2c __NAME WORD...`: generates files for the build, and shell completions, from e2c's tables. */
#pragma once

#include "e2c/base/error.h"

/* `words` is NULL-terminated. */
typedef int generator(char *const *words, struct error *err);

/* Returns generator `name`, or NULL. */
generator *generator_find(const char *name);

/* Takes the words after "e2c", up to the one being typed. Prints a line "WORD[:HELP]" per
 * candidate, or the single line ":files" or ":folders". */
generator generate_completions;

/* Writes the man pages to the directory `words[0]`. */
generator generate_man_pages;
