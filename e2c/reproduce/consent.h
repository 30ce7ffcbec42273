/* The access policy callback, which asks the user to allow or deny each request, and the checks of
 * testbed settings. */
#pragma once

#include "e2c/base/access_policy.h"
#include "e2c/reproduce/reproduce.h"
#include "e2c/scenario/scenario.h"

/* consent.c */

struct consent {
    const struct reproduce_options *options;
    bool is_analyzing;  /* requests are listed and denied, without prompting */
    bool is_landlocked; /* Landlock is active, so consent could not grant access */
    bool is_on_testbed; /* the nodes are neither local nor vm */
    const struct value *shared_directories, *system_directories;
    struct diagnostics listed_accesses;
    struct value *answers; /* by access description */

    /* The listed or allowed accesses. Paths are absolute and cover their subtrees. */
    struct value *readable_paths; /* may contain glob patterns */
    struct value *writable_paths;
    struct value *output_directories; /* programs may write there, but not read */
    bool runs_programs, runs_ansible;
    bool runs_any_lookup; /* a pipe or lines lookup whose command is known only at run time */
};

/* Borrows its arguments. */
void consent_init(struct consent *consent, const struct reproduce_options *options,
                  const struct value *shared_directories, const struct value *system_directories);

/* Returns the absolute `path` if it is a directory, else its nearest existing ancestor, with
 * symlinks resolved. */
NEVER_NULL char *find_existing_directory(const char *path);

/* The access policy callback; `context` is a struct consent. Returns true to allow `request`. */
bool consent_allows(const struct access_request *request, void *context);

/* Ends the analysis: prints the listed accesses, and fails unless the user allows them. */
[[nodiscard]] int consent_confirm(struct consent *consent, struct error *err);

void consent_clear(struct consent *consent);

/* testbeds.c */

/* Enables testbeds_confine() until it is called with NULL. `user_settings` are the user's --set
 * values. Both arguments are borrowed. */
void testbeds_set_consent(const struct consent *consent, const struct value *user_settings);

/* Drops the author-specific settings of `scenario`, and checks against the access policy those that
 * reach beyond the nodes. It is called for every scenario that is loaded, since a sweep's points
 * may set any key and a task may rewrite the file. */
void testbeds_confine(struct scenario *scenario, struct diagnostics *diagnostics);
