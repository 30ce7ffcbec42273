/* Functions shared by `exec` and `ssh`. */
#pragma once

#include "command.h"

#include "e2c/cluster/cluster.h"
#include "e2c/engine/deployment.h"

/* on_node.c */

/* Sets `nodes` to the node named exactly `selector`, or else to the selector's matches. Fails if
 * there are none. */
[[nodiscard]] int on_node_select(const struct plan *plan, const char *selector,
                                 struct index_set *nodes, struct error *err);

/* Returns the argv for `words`. A single word with shell syntax is run by /bin/sh. */
NEVER_NULL struct value *on_node_build_argv(const struct value *words);

/* Waits for the `reply` to the exec `call` and returns the exit status, in shell convention.
 * Returns 126 or 127 and sets `err` if the program cannot start, or -1 on any other failure. */
[[nodiscard]] int on_node_wait_for_exit(struct call *call, const struct exec_reply *reply,
                                        struct error *err);

/* Runs `words` on `node` with this process's standard streams, as `user` unless that is NULL, and
 * returns the exit status. With `use_terminal`, the command gets a pty and the local terminal is in
 * raw mode meanwhile. */
[[nodiscard]] int on_node_run(const struct node *node, const struct value *words, const char *user,
                              bool use_terminal, struct error *err);

/* Sends the data read from `fd` as the input of `call`, until EOF. */
[[nodiscard]] int on_node_send_input(struct call *call, int fd, struct error *err);

/* forward.c */

/* Forwards `local_port` on this machine's loopback to `remote_port` of `node`, until
 * interrupted. */
[[nodiscard]] int forward_port(const struct node *node, int local_port, int remote_port,
                               struct error *err);
