/* Offers ssh-agent's keys one at a time. libssh 0.10 would offer all of them in the agent's order,
 * which exhausts MaxAuthTries and ignores IdentitiesOnly. */
#pragma once

#include "login.h"

/* Returns the path of ssh-agent's socket for `route`, or NULL if there is none. */
char *key_agent_get_socket_path(const struct route *route);

/* Returns ssh-agent's public keys in wire format; an empty list if it does not respond. */
NEVER_NULL struct value *key_agent_list(const char *socket_path);

/* Offers `key` to the server. Returns an SSH_AUTH_* code, and sets `err` for SSH_AUTH_ERROR. */
[[nodiscard]] int key_agent_offer(struct login *login, const char *socket_path,
                                  const struct value *key, struct error *err);
