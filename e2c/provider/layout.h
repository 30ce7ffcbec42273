/* Configuration shared by local and vm nodes: addresses, generated files and environment. `index`
 * is a node's index among the scenario's nodes. */
#pragma once

#include "e2c/base/value.h"

#define NODE_DEVICE "eth0"
constexpr int NODE_PREFIX = 16;
constexpr int NODE_PREFIX6 = 64;
#define NODE_GATEWAY "10.42.255.254"
#define NODE_GATEWAY6 "fd42:e2c::255:254"
#define NODE_BROADCAST "10.42.255.255"
#define NODE_AGENT_DIRECTORY "/run/e2c"
constexpr int NODE_LIMIT = 255 * 250;
constexpr int MAC_LENGTH = 6;

struct node_identity {
    char name[32];
    char address[16];
    char address6[40];
    uint8_t mac[MAC_LENGTH];
};

struct node_identity layout_get_identity(size_t index);

/* Returns the generated files that replace the machine's on the nodes: a list of {path, text,
 * mode}. */
NEVER_NULL struct value *layout_generate_files(const size_t *indexes, size_t count, bool has_ipv6);

/* Returns the directories of which each node has its own empty instance, as a map from resolved
 * path to mode. It includes `lease_directory`, which holds all nodes' files and must be hidden from
 * them. */
NEVER_NULL struct value *layout_list_private_directories(const char *lease_directory);

/* Returns true if nodes see only the files that e2c/provider/visibility.h allows. */
bool layout_is_confined(void);

/* Returns a new list of the directories in `input_directories` and those that the user shares with
 * the nodes. */
NEVER_NULL struct value *layout_list_visible_directories(const struct value *input_directories);

/* Returns the agent's environment as a list of "NAME=value". `input_directories` lists the
 * directories that are visible even inside one of `private_directories`. */
NEVER_NULL struct value *layout_build_environment(const struct value *private_directories,
                                                  const struct value *input_directories);

/* Returns true if `path` is inside one of `private_directories`, or inside another directory that
 * nodes do not inherit from the machine. */
bool layout_is_hidden_path(const struct value *private_directories, const char *path);
