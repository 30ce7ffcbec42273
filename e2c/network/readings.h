/* What the nodes read back of their shaping, and how it differs from the configuration. */
#pragma once

#include "e2c/network/config.h"

/* Indexed by node. The reading of a node that was not queried is zeroed, like that of an unshaped
 * node. */
struct readings {
    struct network_reading *items;
    size_t count;
};

struct readings readings_create(const struct plan *plan);
void readings_clear(struct readings *readings);
#define autoreadings [[gnu::cleanup(readings_clear)]]

/* Replaces the readings of `nodes`. */
[[nodiscard]] int readings_update(struct readings *readings, struct node_set nodes,
                                  struct network_read_request request, struct error *err);

struct fault {
    size_t node;
    const char *peer_name; /* NULL if it concerns every link of the node */
    const char *text;
};

struct faults {
    struct fault *items; /* by node */
    size_t count;
};

/* The faults borrow from `readings` and the plan. */
struct faults faults_find(const struct network_config *config, const struct readings *readings);
void faults_clear(struct faults *faults);
#define autofaults [[gnu::cleanup(faults_clear)]]

/* The name of a node whose index an agent sent, or NULL if there is no such node. */
const char *get_peer_name(const struct plan *plan, size_t peer);

bool reading_uses_emulator(const struct network_reading *reading);

/* As network-validate.yaml and --json give it; NULL if no emulator answered. */
struct value *reading_get_health_value(const struct network_reading *reading);
