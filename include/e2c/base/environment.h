/* The environment of this process and of its children. */
#pragma once

#include "e2c/base/value.h"

/* Returns this process's environment, overridden by the map `changes`, as a list of "NAME=value". A
 * null value in `changes` removes the variable. */
NEVER_NULL struct value *environment_with(const struct value *changes);

/* Returns a NULL-terminated array that borrows the strings of `list`. Other items become "". */
NEVER_NULL char **list_to_argv(const struct value *list);

/* Returns $TMPDIR if it is absolute and writable, otherwise /tmp. Borrowed. A batch job may inherit
 * a $TMPDIR that exists only on the login node. */
NEVER_NULL const char *environment_get_temporary_directory(void);

/* Returns e2c's state directory under $XDG_STATE_HOME or $HOME, or NULL if neither is set. The
 * directory may not exist. */
char *environment_get_state_directory(void);
