/* A daemon that another release of e2c started cannot be sent `shutdown`. */
#pragma once

#include "e2c/base/error.h"

/* Ends the daemon of agent_get_directory() with SIGTERM if it speaks another version of the
 * protocol, and waits until it has ended its work and removed its shaping and its directory. Does
 * nothing if no daemon answers. It relies only on what all versions share: the `version` and
 * `session` of a HELLO, and the handling of SIGTERM. */
[[nodiscard]] int daemon_end_if_incompatible(struct error *err);
