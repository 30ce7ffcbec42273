/* The static e2c-agent program that is embedded in e2c. It runs as one of:
 *
 *   e2c-agent serve DIRECTORY [OPTION...]   the daemon, in the foreground; fit to be process 1
 *       --listen-fd N    accept on this socket, and not on DIRECTORY/socket
 *       --device PATH    also take controllers, one after another, from this serial port;
 *                        may be repeated
 *       --emulator-cgroup-fd N  move the emulator into the cgroup whose cgroup.procs this is;
 *                        may be repeated
 *       --task-user NAME run requests that name no user as this account
 *       --walltime S     end after S seconds
 *   e2c-agent attach DIRECTORY [--start] [--walltime S] [--task-user NAME]
 *       joins standard input and output to that daemon, starting it first if --start is given.
 *       It exits with AGENT_ABSENT when there is none. --start replaces a daemon that speaks
 *       another version of the protocol.
 *   e2c-agent once DIRECTORY                serves standard input and output until they close
 *
 * DIRECTORY is made with mode 0700, must belong to the agent's user, and is removed at the end.
 * Tasks inherit the daemon's environment and start in $HOME. The controller skips anything printed
 * before the agent's greeting. */
#pragma once

#include "e2c/protocol/frame.h"

const void *agent_image_get(size_t *length);

/* Return the xz-compressed agent, and the loader that installs it; see protocol/loader.h. */
const void *agent_image_get_compressed(size_t *length);
const void *agent_image_get_loader(size_t *length);

/* Returns 16 hexadecimal digits of the embedded agent's SHA-256. */
const char *agent_image_get_hash(void);

/* Returns the agent for `platform` (the output of `uname -sm`) and sets `*length`: the embedded
 * agent, or a cross-built file from the same build. The bytes stay valid until the program exits.
 * An error explains how to build the file. */
[[nodiscard]] const void *agent_image_get_for_platform(const char *platform, size_t *length,
                                                       struct error *err);

/* Returns this machine's `uname -sm` (borrowed). */
NEVER_NULL const char *agent_image_get_platform(void);

/* Returns a sealed close-on-exec descriptor of the agent for fexecve() (borrowed). */
[[nodiscard]] int agent_image_get_fd(struct error *err);
