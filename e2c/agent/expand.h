/* Shell-style path expansion, for arguments that no shell parses. */
#pragma once

#include "e2c/base/memory.h"

/* Returns `text` with $NAME and ${NAME} replaced if the variable is set, and then a leading ~ or
 * ~user. */
NEVER_NULL char *expand_path(const char *text);

/* Returns true if any file matches the glob `pattern` (*, ? and [...]). */
bool pattern_matches_a_file(const char *pattern);
