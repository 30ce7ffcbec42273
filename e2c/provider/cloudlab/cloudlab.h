/* Internals of the `cloudlab` provider. */
#pragma once

#include "../hosts/hosts.h"

struct cloudlab_state {
    struct hosts_state hosts;
    const char *portal_address;
    const char *token_path;
    const char *experiment_name; /* "project,name", stored before the experiment is requested */
    const char *experiment_id;   /* its UUID; nullptr until it is known */
    double request_time;         /* of a request that has had no reply, or 0 */
    bool is_borrowed; /* the experiment is the user's, and is never terminated or reloaded */
    struct value *machine_ids; /* the client_id of each of the lease's nodes */
};

static inline struct cloudlab_state *cloudlab_get_state(const struct lease *lease)
{
    return lease->state;
}

/* portal.c */

const char *portal_get_url(void);

/* Returns the token in `file`, or the user's default token if `file` is NULL. Fails with ENOKEY. */
[[nodiscard]] char *portal_read_token(const char *file, struct error *err);

/* Sends one request to the portal that `state` names. Takes ownership of `body`, which may be NULL.
 * Fails like http_request_json(), or with ENOKEY if there is no token. */
[[nodiscard]] struct value *portal_call(const struct cloudlab_state *state, const char *method,
                                        const char *path, struct value *body, struct error *err);

/* Returns the API path of the experiment in `state`, followed by `rest`. */
NEVER_NULL char *portal_get_experiment_path(const struct cloudlab_state *state, const char *rest);

/* settings.c */

void cloudlab_check(const struct lease_request *request, struct diagnostics *diagnostics);
NEVER_NULL struct value *cloudlab_build_request_body(const struct lease_request *request,
                                                     const char *name);

/* Returns "project,name" of the existing experiment to attach to, or NULL. */
char *cloudlab_get_attached_name(const struct lease_request *request);

/* experiment.c */

/* Returns the portal's record of the experiment, or a record with status "terminated" if it has
 * none. Updates `lease->ends_at`. */
[[nodiscard]] struct value *cloudlab_fetch_record(struct lease *lease, struct error *err);
bool cloudlab_has_ended(const struct value *record);
NEVER_NULL char *cloudlab_describe(const struct lease *lease, const struct value *record);

/* Returns the start of a scheduled experiment in Unix time, else 0. */
double cloudlab_get_expected_start(const struct value *record);

/* Finds the experiment of `lease` or creates it, waits until it is ready, and returns its
 * record. */
[[nodiscard]] struct value *cloudlab_ensure_experiment(struct lease *lease,
                                                       const struct lease_request *request,
                                                       struct error *err);

/* Reloads the disks of the nodes of `lease`, and waits until the nodes are up. */
[[nodiscard]] int cloudlab_reload(struct lease *lease, struct error *err);
[[nodiscard]] int cloudlab_terminate(struct lease *lease, struct error *err);

/* manifest.c */

/* Parses the manifest `xml`, and adds each node with a login to `machines`, keyed by client_id.
 * Each value has "logins" (user to "host:port"), "control" (the public address) and "ports" (a list
 * of {address, link}). */
[[nodiscard]] int manifest_read(const char *xml, size_t length, struct value *machines,
                                struct error *err);

/* nodes.c */

/* Returns the node name for machine `id` if no service names it. */
NEVER_NULL char *cloudlab_get_default_node_name(const struct lease_request *request,
                                                const char *id);

/* Adds the nodes to `lease`, with their experiment addresses and endpoints. `user` may be NULL. */
[[nodiscard]] int cloudlab_add_nodes(struct lease *lease, const struct lease_request *request,
                                     const struct value *machines, const char *user,
                                     struct error *err);

/* Sets each node's device to the one with its experiment address. */
[[nodiscard]] int cloudlab_find_devices(struct lease *lease, struct error *err);
