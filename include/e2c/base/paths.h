/* Lexical path operations. None accesses the file system. */
#pragma once

#include "e2c/base/value.h"

/* Returns the part of `path` below `directory`: "" if they are equal, NULL if `path` is outside.
 * The result points into `path`. */
const char *path_strip_prefix(const char *path, const char *directory);
bool path_is_within(const char *path, const char *directory);
/* `directories` is a list. */
bool path_is_within_any(const char *path, const struct value *directories);

/* Returns whether `name` is non-empty and relative, and has no empty, "." or ".." component. */
bool path_is_safe_relative(const char *name);

/* Returns whether a symbolic link to `target`, `depth` directories below a tree's root, resolves
 * inside the tree even through other such links: ".." components may only come first. */
bool link_target_is_confined(const char *target, size_t depth);
/* `name` is relative to the tree's root. */
bool link_is_confined(const char *name, const char *target);

/* Returns the components of `path`, without "." and with ".." collapsed where possible. */
NEVER_NULL struct value *path_split_components(const char *path);

/* Joins the result of path_split_components(), without repeated or trailing slashes. */
NEVER_NULL char *path_normalize(const char *path);
