/* Internals of the file operations. Their arguments are mostly those of the Ansible module, and
 * their replies are its results. */
#pragma once

#include "../expand.h"
#include "../operation.h"
#include "e2c/protocol/tree_file.h"

/* Takes ownership of `result`. Returns -1 if it is NULL and 0 otherwise, as a handler does. */
[[nodiscard]] int set_module_result(struct module_reply *reply, struct value *result);

/* Returns the target of the symlink `path`, even if it is dangling; any other path is returned
 * unchanged. */
NEVER_NULL char *path_follow(const char *path);

/* Marks `result` as failed, keeping its other fields. Takes ownership of it, and returns it. */
PRINTF_LIKE(2) struct value *mark_result_failed(struct value *result, const char *format, ...);

/* transfer.c: the next input item of a transfer, borrowed until the next read. */
[[nodiscard]] const struct transfer_item *read_transfer_item(struct request *request,
                                                             struct error *err);

/* attributes.c: the arguments mode, owner and group. */

struct attributes {
    const char *mode; /* or NULL */
    uid_t uid;        /* or -1 */
    gid_t gid;
};

[[nodiscard]] int attributes_read(const struct file_attributes *args, struct attributes *out,
                                  struct error *err);

/* Applies `attributes` to `path`, without following symlinks. Returns 1 if anything changed, 0 if
 * not, or -1. */
[[nodiscard]] int attributes_apply(const struct attributes *attributes, const char *path,
                                   struct error *err);

/* Like directory_create(), and applies `attributes` to each new directory. Returns 1 if it created
 * any, 0 if not, or -1. */
[[nodiscard]] int create_directories(const char *path, const struct attributes *attributes,
                                     struct error *err);

[[nodiscard]] int64_t get_id_by_name(bool is_group, const char *name); /* or -1 */
char *get_name_for_id(bool is_group, uint32_t id);                     /* or NULL */

/* Returns "absent", "link", "directory", "hard" or "file". */
NEVER_NULL const char *get_path_state(const char *path);

/* Adds uid, gid, owner, group, mode, state and size. Returns `result`. */
struct value *describe_path(struct value *result, const char *path);

/* install.c: replacing a file. */

void watch_temporary_file(void *request, const char *path);

/* Creates a temporary file for `path`, which is removed if `request` is cancelled. */
[[nodiscard]] int install_begin(struct request *request, struct temporary_file *temporary,
                                const char *path, const struct install_options *options,
                                struct error *err);

/* Replaces `path` with the temporary file, which keeps the old file's attributes unless `options`
 * overrides them. Adds backup_file to `result`. */
[[nodiscard]] int install_finish(struct temporary_file *temporary, const char *path,
                                 const struct install_options *options, struct value *result,
                                 struct error *err);

/* utility.c: runs the node's own programs. */

struct utility {
    const struct value *argv;
    const char *directory; /* optional */
    int input, output;     /* descriptors; 0 for no input, or to capture output in `out` */
    struct buffer out, errors;
};

/* Returns the exit status, or -1 if it could not run. */
[[nodiscard]] int utility_run(struct utility *program, struct error *err);

/* Runs `program`, and fails with its stderr unless it exits with 0. */
[[nodiscard]] int utility_run_checked(struct utility *program, struct error *err);

/* sets that error */
int utility_set_error(const struct utility *program, int status, struct error *err);

void utility_clear(struct utility *program);
#define scoped_utility [[gnu::cleanup(utility_clear)]]

/* stat.c */

/* Returns the fields that stat and find have in common. */
NEVER_NULL struct value *describe_status(const char *path, const struct stat *status);
