/* Parses ssh_config as OpenSSH does. libssh 0.10's parser fails on newer keywords, and drops those
 * that e2c handles itself. */
#pragma once

#include "e2c/transport/ssh.h"

/* Returns the settings for `address`: a map from lower-case keyword to a list of arguments. "host"
 * is the name as given; "hostname", "user" and "port" are always present. If `path` is NULL, reads
 * the user's and the system's files. */
[[nodiscard]] struct value *config_resolve(const char *path, const struct ssh_address *address,
                                           struct error *err);

/* Returns the first argument of `keyword`, or NULL. */
const char *config_get_text(const struct value *settings, const char *keyword);

/* Returns true if `keyword` is set to `word`, ignoring case; "true" and "false" equal "yes" and
 * "no". */
bool config_equals(const struct value *settings, const char *keyword, const char *word);

/* Returns `text` with %h and the other tokens expanded. */
NEVER_NULL char *config_expand(const struct value *settings, const char *text);

/* Returns the arguments of `keyword`, or else the NULL-terminated `defaults`, as a list of paths
 * with tokens, ~ and ${NAME} expanded. "none" yields no path. */
NEVER_NULL struct value *config_get_paths(const struct value *settings, const char *keyword,
                                          const char *const *defaults);

/* Returns true if `name` matches `patterns`, a list of patterns with *, ? and !. */
bool patterns_match(const struct value *patterns, const char *name);
