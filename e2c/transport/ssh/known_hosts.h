/* Checks host keys against OpenSSH's known_hosts files. libssh 0.10's own check ignores @revoked
 * lines. */
#pragma once

#include "route.h"

#include <libssh/libssh.h>

/* Returns the known_hosts entries for the server of `route`: a list of {marker, type, key,
 * place}. */
NEVER_NULL struct value *known_hosts_find(const struct route *route);

/* Returns `algorithms` reordered so that those with a key in `entries` come first. */
NEVER_NULL struct value *known_hosts_prefer(const struct value *entries,
                                            const struct value *algorithms);

/* Accepts, records or rejects the server's `key`, according to StrictHostKeyChecking. */
[[nodiscard]] int known_hosts_check(const struct route *route, const struct value *entries,
                                    ssh_key key, struct error *err);
