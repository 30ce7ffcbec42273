/* Uploads the agent through a remote shell, such as srun or oarsh provides, and runs it for the
 * lifetime of that stream. Leaves no file on the node. */
#pragma once

#include "e2c/transport/transport.h"

/* `transport` must be connected to `sh -s`; on success it is connected to the agent. */
[[nodiscard]] int delivery_start_agent(struct transport *transport, struct error *err);
