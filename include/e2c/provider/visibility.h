/* Determines which of the machine's files an untrusted scenario may see. The nodes' supervisor
 * inherits the environment variables below from the controller. */
#pragma once

#include "e2c/base/value.h"

/* Directories that appear empty on local and vm nodes: absolute paths, one per line. */
#define HIDDEN_DIRECTORIES_VARIABLE "E2C_HIDDEN_FOLDERS"

/* Directories that are fully visible on those nodes, like the scenario and the artifacts; same
 * format. */
#define SHARED_DIRECTORIES_VARIABLE "E2C_SHARED_DIRECTORIES"

/* If "1", the only other visible files are the system directories, without their private paths. */
#define CONFINED_VARIABLE "E2C_CONFINED_NODES"

/* Returns the directories of installed software and its configuration, with symlinks resolved and
 * no directory inside another. */
NEVER_NULL struct value *visibility_list_system_directories(void);

/* Scans `directories`, except `exempt`, for paths that are not readable by every account. Returns a
 * map with those paths as keys; each covers its whole subtree. */
NEVER_NULL struct value *visibility_find_private_paths(const struct value *directories,
                                                       const struct value *exempt);

/* Gives the calling thread and its future children an empty session keyring, since the inherited
 * one holds credentials such as Kerberos tickets. */
[[nodiscard]] int visibility_leave_session_keyring(struct error *err);
