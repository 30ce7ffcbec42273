/* The provider interface: acquires and releases the nodes of one kind of testbed. */
#pragma once

#include "e2c/cluster/node_set.h"
#include "e2c/provider/lease_state.h"
#include "e2c/provider/limits.h"
#include "e2c/scenario/scenario.h"

/* The nodes that a scenario requests from one testbed. */
struct lease_request {
    const struct scenario *scenario;
    const struct testbed *testbed;
    size_t count;
    const size_t *indexes;           /* for each node, its index among the scenario's nodes */
    const struct service **services; /* for each node, its service */
    const char *artifacts_directory; /* absolute, or NULL */
    bool outlive_controller;         /* set by --keep and by step commands */
    bool reinstall;                  /* set by --fresh if the reservation is still held */
};

/* The nodes acquired from one provider. The engine owns the lease and stores it on disk between
 * commands. */
struct lease {
    const struct provider *provider;
    char *id;            /* random; safe in paths and names */
    void *state;         /* described by the provider's `state_schema`; sufficient for release() */
    struct node **nodes; /* in request order; grown with APPEND */
    size_t node_count;

    double ends_at;  /* Unix time at which the reservation expires, or 0 */
    char *directory; /* private, removed with the lease; NULL for disposable nodes */

    /* Set by acquire() if the nodes were granted but installation or login failed. */
    bool awaits_set_up;

    /* Writes the lease to disk. A provider calls it before each operation that `state` records. */
    int (*save)(void *context, struct error *err);
    void *save_context;
};

static inline struct node_set lease_get_node_set(const struct lease *lease)
{
    return (struct node_set){lease->nodes, lease->node_count};
}

enum reservation_state {
    RESERVATION_UNKNOWN,
    RESERVATION_WAITING,
    RESERVATION_RUNNING,
    RESERVATION_ENDED
};

struct reservation_status {
    enum reservation_state state;
    /* one line that identifies the reservation in the testbed's terms; interned */
    const char *description;
    double start_time; /* expected, in Unix time; 0 if unknown */
};

/* A setting that `reproduce` does not accept unchecked from an untrusted archive. */
struct restricted_setting {
    const char *key;
    /* The access that the user must allow, as a verb phrase. If NULL, the setting is specific to
     * the archive's author, such as a project or an account, and is dropped. */
    const char *access_description;
    bool can_be_disabled; /* false or an empty list needs no consent */
    bool is_path;         /* check() opens it, so it is removed when access is denied */
    /* Optional, for a setting that lists command-line options: those that are specific to the
     * archive's author. NULL-terminated. */
    const char *const *personal_options;
};

/* Reports one line of `e2c doctor`. `remedy` is NULL if no action is needed. */
typedef void doctor_report(bool is_available, const char *description, const char *remedy,
                           void *context);

struct provider {
    const char *name;

    /* True if nodes are cheap to recreate. `deploy` then removes them unless --keep is given. */
    bool is_disposable;

    /* True if nodes are reserved through a scheduler. A lease must then never be lost or acquired
     * twice. */
    bool is_reserved;

    const struct state_schema *state_schema; /* of `lease->state` */

    /* If `is_disposable` is set: the helper process that creates and owns the nodes. */
    const struct supervisor_ops *supervisor_ops;

    /* Optional, for `reproduce`. `restricted_settings` is terminated by a NULL key.
     * `inherent_access` is the access that nodes have to the user's files regardless of settings,
     * phrased like `access_description`. */
    const struct restricted_setting *restricted_settings;
    const char *inherent_access;

    /* Validates the settings of `request` and adds problems to `diagnostics`. Has no side effects.
     */
    void (*check)(const struct lease_request *request, struct diagnostics *diagnostics);

    /* Optional. Returns 0 if a `kind` limit of `amount` can be enforced on the nodes, else -1 with
     * the cause and a hint. If NULL, no limit can be enforced. */
    int (*check_limit)(const struct lease_request *request, enum limit_kind kind, double amount,
                       struct error *err);

    /* Optional. Returns the name that node `index` of `request` will have. If absent, or if it
     * returns NULL, the name is "node" followed by the node's index in the scenario. */
    char *(*node_name)(const struct lease_request *request, size_t index);

    /* Optional. Returns the exact requests that acquire() would send, for `plan`: a list of maps
     * with "method", "target", "body" and, for any assumptions, "note". Uses no network. */
    struct value *(*describe)(const struct lease_request *request);

    /* Optional. Tests the user's credentials and returns a line such as "logged in as alice". Fails
     * with ENOENT if no credentials are configured. */
    char *(*check_access)(struct error *err);

    /* Acquires the nodes, sets all their fields and connects to their agents. After a failure the
     * engine calls release(), unless an earlier command made the reservation or `awaits_set_up` is
     * set. After an interrupt it also calls release(), but keeps a reservation whose `state` is not
     * empty.
     *
     * If `is_reserved` is set, `lease->state` may come from an earlier command that finished or was
     * killed at any point, and `lease` has no nodes. acquire() then reattaches to that reservation,
     * and requests a new one only if it has ended. */
    int (*acquire)(struct lease *lease, const struct lease_request *request, struct error *err);

    /* Optional. Queries the testbed for the reservation's `status`, and updates
     * `lease->ends_at`. */
    int (*query_status)(struct lease *lease, struct reservation_status *status, struct error *err);

    /* Optional. Requests `seconds` more walltime and sets `ends_at` to the granted end. The engine
     * then updates the deadline of agents that were started with a walltime. */
    int (*extend)(struct lease *lease, uint64_t seconds, struct error *err);

    /* Optional. Saves the testbed's own measurements in `result_directory`. `phases` maps each
     * phase that ran to its start and end, in Unix time. */
    int (*collect)(struct lease *lease, const struct lease_request *request,
                   const struct value *phases, const char *result_directory, struct error *err);

    /* Optional. Returns true if `lease`, loaded from disk, is still valid. Must be fast and must
     * not connect to an agent. */
    bool (*is_alive)(const struct lease *lease);

    /* Optional, only if `is_reserved` is false. Returns a capability that `request` needs and the
     * retained `lease` lacks, such as "root", or NULL. The engine releases such a lease and
     * acquires a new one. */
    const char *(*find_missing_capability)(const struct lease *lease,
                                           const struct lease_request *request);

    /* Frees all resources of `lease`, including the agents on its nodes. Must be idempotent, and
     * must work in a later command, without agent connections and on a partially acquired lease.
     * The engine calls it with interrupts deferred, and disconnects the nodes afterwards. */
    int (*release)(struct lease *lease, struct error *err);

    /* Optional. Calls `report` for each prerequisite on this machine. The first call states whether
     * the provider is usable at all. */
    void (*doctor)(doctor_report *report, void *context);
};

/* Makes a disposable `lease` outlive the controller. The lease records this itself, so it takes
 * effect even if the engine's state cannot be written. */
[[nodiscard]] int lease_retain(const struct lease *lease, struct error *err);
bool lease_is_retained(const struct lease *lease);

/* The providers of scenario/testbeds.def; NULL-terminated. */
extern const struct provider *const providers[];

/* Returns the provider for testbed `name`, or NULL if e2c has none. */
const struct provider *provider_find(const char *name);

/* Entry point of the providers' helper processes, `e2c __NAME ...`. main() calls it before any
 * other initialization. */
int provider_helper_main(int argc, char **argv);
