/* Starts or attaches to the agent on a new SSH login, with one remote command. */
#pragma once

#include "distribution.h"
#include "stream.h"

#include "e2c/protocol/endpoint.h"

/* Uploads the agent unless the node has it cached, and returns a stream attached to daemon `name`.
 * Starts the daemon if `start` is not NULL; fails with ESRCH if there is none. Sets `*launched`
 * once an agent may have been started. */
[[nodiscard]] struct channel_stream *bootstrap_agent(struct login *login, const char *name,
                                                     const struct agent_start_options *start,
                                                     struct distribution_client *client,
                                                     bool *launched, struct error *err);

/* Sets `err` to `message` and the last line of the standard error of the ended `stream`. */
[[nodiscard]] int bootstrap_set_stream_error(const struct channel_stream *stream,
                                             const char *message, struct error *err);

/* Sets `err`, with the code ESRCH, for a node that has no daemon. */
int bootstrap_set_absent_error(struct error *err);
