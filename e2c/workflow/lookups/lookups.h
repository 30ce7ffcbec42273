/* Ansible's lookups, which run on the controller: lookup(), query() and the with_* loops. Names may
 * be short or begin with "ansible.builtin.". */
#pragma once

#include "e2c/template/template.h"

/* A lookup that the scope implements: takes a selector as its terms, and returns the names of its
 * nodes. */
#define HOSTS_LOOKUP "e2c.hosts"

/* Runs lookup `name` and returns the list of results for `terms` (a list) and `options` (a map, or
 * NULL). `search_directories` is a list of strings, tried in order for a relative path; commands
 * run in the first. */
[[nodiscard]] struct value *lookup_run(const char *name, const struct value *terms,
                                       const struct value *options,
                                       const struct template_scope *scope,
                                       const struct value *search_directories, struct error *err);

bool lookup_exists(const char *name);

/* Returns true if lookup `name` exists and accesses no file, process or environment. */
bool lookup_is_pure(const char *name);

/* Submits the lookup's accesses to the access policy, without running it. `name` and `term` are
 * NULL if they are known only at run time. Returns the path of the template that it would render,
 * or NULL. */
char *lookup_analyze_access(const char *name, const char *term, const struct value *directories,
                            struct source_location location);
