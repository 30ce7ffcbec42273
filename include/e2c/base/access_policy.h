/* Access control for a scenario's use of the controller's files, programs and environment.
 *
 * The policy is disabled, and allows everything, unless `e2c reproduce` enables it for a directory.
 * Each access outside that directory then becomes an access_request with a description such as
 * "read '/etc/passwd'", which the `allows` callback grants or denies. e2c's own accesses, such as
 * reading a provider's credentials, are not checked.
 *
 * A denied check returns -1 with `err->code` EPERM. `location` may be zeroed. */
#pragma once

#include "e2c/base/value.h"

enum access_kind {
    ACCESS_OTHER,
    ACCESS_READ,
    ACCESS_WRITE,
    ACCESS_LOOKUP, /* the command of a pipe or lines lookup */
    ACCESS_TASK,   /* a task on the controller */
    ACCESS_ANSIBLE,
};

struct access_request {
    enum access_kind kind;
    /* The resolved path, or the command to run on the controller; otherwise NULL. */
    const char *subject;
    const char *description; /* completes "the scenario wants to ..." */
    struct source_location location;
};

bool access_runs_program(enum access_kind kind);

struct access_policy {
    const char *directory;           /* absolute, with symbolic links resolved */
    const char *home;                /* the expansion of "~" */
    const struct value *reserved;    /* list of paths in `directory` that only e2c may write */
    const struct value *variables;   /* map of strings: the environment visible to templates */
    const char *temporary_directory; /* in `directory` */
    const char *search_path;         /* PATH for the scenario's programs */
    bool (*allows)(const struct access_request *request, void *context);
    void *context;
    /* Optional; see access_policy_spawn(). */
    int (*spawn_confined)(void *policy, enum access_kind kind, void (*spawn)(void *),
                          void *argument, struct error *err);
    void *policy;
    /* Returns the list of paths in `directory` that may be copies of `path`, an absolute path on
     * the author's machine. */
    struct value *(*find_copies)(const char *path, void *path_mapping);
    void *path_mapping;
};

/* Borrows `access_policy` until access_policy_disable(). */
void access_policy_enable(const struct access_policy *access_policy);
void access_policy_disable(void);
bool access_policy_is_enabled(void);

/* Checks an ACCESS_OTHER request. The formatted text completes "the scenario wants to ...". */
[[nodiscard]] PRINTF_LIKE(3) int access_policy_check(struct source_location location,
                                                     struct error *err, const char *format, ...);
[[nodiscard]] int access_policy_check_request(const struct access_request *request,
                                              struct error *err);

/* Checks a lookup's `command`, which is NULL if it is known only at run time. */
[[nodiscard]] int access_policy_check_command(const char *command, struct source_location location,
                                              struct error *err);

/* Returns whether resolving `path`, including symbolic links, visits only the policy's directory
 * and its ancestors. */
bool access_policy_contains_path(const char *path);

/* Both checks apply recursively to everything below `path`. */
[[nodiscard]] int access_policy_check_read(const char *path, struct source_location location,
                                           struct error *err);
[[nodiscard]] int access_policy_check_write(const char *path, struct source_location location,
                                            struct error *err);

/* Returns the first existing path of the list `paths`. Paths inside the policy's directory are
 * tried first, then the copies that `find_copies` returns, then the other paths, subject to a read
 * check. Fails with ENOENT if none exists. */
[[nodiscard]] char *access_policy_find_file(const struct value *paths,
                                            struct source_location location, struct error *err);

/* A scenario's versions of getenv() and path_expand_home(). An absolute `path` in the author's
 * directories is mapped to its copy. */
const char *access_policy_get_variable(const char *name);
NEVER_NULL char *access_policy_expand_home(const char *path);

/* Calls `spawn(argument)`, which starts a child process, with the confinement that `kind` requires.
 * `spawn` may run in another thread while the calling thread blocks. */
[[nodiscard]] int access_policy_spawn(enum access_kind kind, void (*spawn)(void *), void *argument,
                                      struct error *err);

/* Returns the temporary directory for the scenario's programs on the controller. Borrowed. */
NEVER_NULL const char *access_policy_get_temporary_directory(void);

/* Returns the `changes` map for environment_with() that applies to a scenario's programs. */
NEVER_NULL struct value *access_policy_get_environment(void);
