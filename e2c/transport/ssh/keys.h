/* Logging in with key files and ssh-agent. */
#pragma once

#include "login.h"

/* Offers each key that is not in the list `rejected_keys`, and appends those that the server
 * rejects. Fails with EACCES if no key is left, or with EAGAIN if the server disconnected before
 * that. */
[[nodiscard]] int keys_log_in(struct login *login, const struct route *route,
                              struct value *rejected_keys, struct error *err);
