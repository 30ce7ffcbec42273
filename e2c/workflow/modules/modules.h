/* Helpers shared by the modules in this directory. */
#pragma once

#include "../module.h"
#include "e2c/protocol/tree.h"

/* A path that is modified on the node. */
extern const struct argument_role node_destination_role;

/* clang-format off */
#define FILE_ARGUMENTS {"mode", ARGUMENT_ANY}, {"owner"}, {"group"}, {"unsafe_writes", ARGUMENT_BOOL}
#define EDIT_ARGUMENTS FILE_ARGUMENTS, {"backup", ARGUMENT_BOOL}, {"validate"}
/* clang-format on */

/* modules.c */

/* Returns `rpc` with the task's user and environment. */
struct rpc node_prepare_rpc(const struct module_call *call, struct rpc rpc);

/* Like module_start() and module_call_node(), for a file operation, which gets the task's
 * environment. */
struct call *node_start(const struct module_call *call, struct rpc rpc);
[[nodiscard]] int node_call(const struct module_call *call, struct rpc rpc, struct error *err);

NEVER_NULL struct value *convert_to_texts(const struct value *list);

/* Returns a copy of the arguments for an operation, with modes and list items converted to text. */
NEVER_NULL struct value *build_node_arguments(const struct module_call *call);

/* Returns true if the unrendered `value` is present and contains no template. */
bool is_constant(const struct value *value);

/* A rule validates arguments when planning, and again after rendering. It skips the values for
 * which is_constant() is false. */
typedef int argument_rule(const struct value *args, struct error *err);
void check_rule(argument_rule *rule, const struct value *args, struct source_location location,
                struct diagnostics *diagnostics);

/* Fails if `args` has both `first` and `other`. */
[[nodiscard]] int check_mutually_exclusive(const struct value *args, const char *first,
                                           const char *other, struct error *err);

/* Fails if one of the arguments in the NULL-terminated `names` is an invalid regular expression. */
[[nodiscard]] int check_patterns(const struct value *args, const char *const *names,
                                 struct error *err);

/* Sends `rpc`, whose reply type is module_reply, and returns the result in that. */
[[nodiscard]] struct value *node_get_result(const struct module_call *call, struct rpc rpc,
                                            struct error *err);

/* Sets the fields of `request` from the task's arguments of the same names. Every argument must
 * have a field, except those in the NULL-terminated `local_names`, which may be NULL. */
[[nodiscard]] int node_read_arguments(const struct module_call *call, struct message_ref request,
                                      const char *const *local_names, struct error *err);

/* Has the agent run the whole task: node_read_arguments() on a copy of `rpc.request`, which holds
 * the defaults, then node_get_result(). */
[[nodiscard]] struct value *node_run_module(const struct module_call *call, struct rpc rpc,
                                            const char *const *local_names, struct error *err);

/* The check for FILE_ARGUMENTS and EDIT_ARGUMENTS. */
void check_file_arguments(const struct value *args, struct source_location location,
                          struct diagnostics *diagnostics);

/* transfer.c: the controller's side of file transfers. */

/* The request for copy's arguments `args`, from build_node_arguments(); borrows from them. */
struct put_request put_request_from_arguments(const struct value *args);

/* Send `put` with a controller file, with bytes, or with a file on the node. Each returns the
 * result of the copy module. */
[[nodiscard]] struct value *transfer_put_file(const struct module_call *call, const char *path,
                                              struct put_request request, struct error *err);
[[nodiscard]] struct value *transfer_put_bytes(const struct module_call *call, const char *bytes,
                                               size_t length, struct put_request request,
                                               struct error *err);
[[nodiscard]] struct value *transfer_put_node_file(const struct module_call *call, const char *path,
                                                   struct put_request request, struct error *err);

/* tree_send() and tree_receive() between the controller and the node, and between two nodes. Each
 * returns the changes. */
[[nodiscard]] char *transfer_push(const struct module_call *call, const char *src, const char *dest,
                                  const struct tree_options *options, struct error *err);
[[nodiscard]] char *transfer_pull(const struct module_call *call, const char *src, const char *dest,
                                  const struct tree_options *options, struct error *err);
[[nodiscard]] char *transfer_relay(const struct module_call *from, const char *src,
                                   const struct module_call *to, const char *dest,
                                   const struct tree_options *options, struct error *err);

/* Sets `*changes`, to NULL if the source is optional and missing. */
[[nodiscard]] int transfer_copy_on_node(const struct module_call *call,
                                        const struct tree_copy_request *request, char **changes,
                                        struct error *err);

/* Returns the controller path for a task's `dest`. */
NEVER_NULL char *resolve_controller_destination(const char *dest);

/* rsync_options.c */

/* Adds the constant rsync options in `items` to `options`, which the caller must clear. `call` is
 * NULL when planning; pattern files are then not read. */
[[nodiscard]] int rsync_options_read(const struct module_call *call, const struct value *items,
                                     struct tree_options *options, struct error *err);
