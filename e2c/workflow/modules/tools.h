/* Helpers for modules that run the node's own programs. */
#pragma once

#include "../module.h"

#define WORDS(...) value_strings((const char *const[]){__VA_ARGS__, nullptr})

/* Appends the items of `words` to `argv`, and takes ownership of `words`. */
void words_add(struct value *argv, struct value *words);

/* Adds the words of the argument `name`, if it is given, split as a shell would. */
[[nodiscard]] int words_add_split(struct value *argv, const struct value *args, const char *name,
                                  struct error *err);

/* A sequence of commands with one directory and environment, in addition to the task's. */
struct tools {
    const struct module_call *call;
    struct value *env;
    const char *directory; /* or NULL */
    const char *input;     /* or NULL */
    struct value *last;    /* the last command's cmd, rc, stdout and stderr */
};

struct tools tools_begin(const struct module_call *call);
void tools_clear(struct tools *tools);
#define scoped_tools [[gnu::cleanup(tools_clear)]]

/* Both take ownership of `argv`. tools_run() returns the exit status, or -1 with ENOENT if the
 * program does not exist; tools_run_checked() fails unless the status is 0. */
[[nodiscard]] int tools_run(struct tools *tools, struct value *argv, struct error *err);
[[nodiscard]] int tools_run_checked(struct tools *tools, struct value *argv, struct error *err);

NEVER_NULL const char *tools_get_output(const struct tools *tools); /* borrowed */

/* Returns a failed result with the last command's output if that command caused the error, else
 * NULL. */
[[nodiscard]] struct value *tools_make_failure_result(const struct tools *tools, struct error *err);

/* Returns the `stat` of `path` on the node, following symlinks, with a checksum if `algorithm` is
 * not NULL. */
[[nodiscard]] struct value *node_stat(const struct module_call *call, const char *path,
                                      const char *algorithm, struct error *err);
[[nodiscard]] int node_path_exists(const struct module_call *call, const char *path,
                                   struct error *err); /* 1, 0 or -1 */

/* Returns `path` with ~ and $NAME expanded on the node, for use as a program argument. */
[[nodiscard]] char *node_expand_path(const struct module_call *call, const char *path,
                                     struct error *err);

/* The path of a temporary file on the node, which is removed on leaving the scope. */
struct scratch {
    const struct module_call *call;
    char *path;
};

struct scratch scratch_choose_path(const struct module_call *call, const char *directory,
                                   const char *suffix);
void scratch_remove(struct scratch *scratch);
#define scoped_scratch [[gnu::cleanup(scratch_remove)]]

/* Writes the scratch file, which only the task's user can read: the output of the shell command
 * `preamble`, which may be NULL, and then `content`. */
[[nodiscard]] int scratch_write_private(const struct scratch *scratch, const char *preamble,
                                        const char *content, struct error *err);

/* git.c: returns `url` without its password or token, which git then gets from `env`. Other users
 * of a node can read a command line, but not an environment. */
NEVER_NULL char *git_move_login_to_environment(const char *url, struct value *env);

/* get_url.c: downloads `url` to `path` on the node, according to the task's arguments. Returns
 * status_code, and the file name that the server suggests. */
[[nodiscard]] struct value *download_url(const struct module_call *call, const char *url,
                                         const char *path, struct error *err);
