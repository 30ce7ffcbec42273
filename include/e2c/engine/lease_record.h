/* A lease with the engine's metadata. */
#pragma once

#include "e2c/provider/provider.h"

/* The nodes of a lease that one point of a sweep uses. */
struct lease_subset {
    struct index_set indexes;   /* among that point's nodes */
    struct index_set positions; /* for each of those, its index in `lease.nodes` */
};

void lease_subset_destroy(struct lease_subset *subset);
DEFINE_SCOPED(lease_subset, lease_subset_destroy)

struct lease_record {
    struct lease lease;
    struct index_set indexes;    /* its nodes' indexes in the scenario */
    struct lease_subset *subset; /* nullptr outside a sweep */
    char *request_digest;        /* digest of the lease request */
    double granted_s;            /* walltime left when the nodes were acquired; 0 if unlimited */
    int64_t protocol_version;    /* of its agents, once it is ready */
    bool is_being_freed;         /* its release has begun */
    bool is_ready;               /* fully acquired, and its release has not begun */
    bool outlives_command;
    bool is_retained; /* it outlives the command only because of unsaved output; see retention.h */
};

/* Also closes the agent connections. Does not release the nodes. */
void lease_record_destroy(struct lease_record *lease_record);

/* Closes the agent connections, removes the nodes from the lease and clears `is_ready`. */
void lease_record_clear_nodes(struct lease_record *lease_record);

/* An extended end time, stored in the lease's directory so that a running command can read it. */
[[nodiscard]] int lease_record_write_extension(const struct lease_record *lease_record,
                                               struct error *err);
void lease_record_read_extension(struct lease_record *lease_record);
void lease_record_remove_extension(const struct lease_record *lease_record);

/* Returns true if a scheduler may still have the reservation, queued or running, regardless of the
 * stored end time. */
bool lease_record_may_be_reserved(const struct lease_record *lease_record);

enum { STATUS_QUERY_TIMEOUT_S = 20 };

/* Calls the provider's inquire(). The state is RESERVATION_UNKNOWN if it has none, or if it fails
 * or exceeds `timeout_s`. */
struct reservation_status lease_record_query_status(struct lease_record *lease_record,
                                                    double timeout_s);

/* Returns true if the nodes are usable. `has_controller` means that the command that created them
 * may still be running. */
bool lease_record_is_live(const struct lease_record *lease_record, bool has_controller);

/* Returns true if another release of e2c started its agents, so that they accept no request. */
bool lease_record_is_incompatible(const struct lease_record *lease_record);

/* Fails with the code EPROTONOSUPPORT if lease_record_is_incompatible(). */
[[nodiscard]] int lease_record_check_compatible(const struct lease_record *lease_record,
                                                struct error *err);

/* Returns a description such as "node[0-3] on local", with the time left if there is a walltime. */
NEVER_NULL char *lease_record_describe(const struct lease_record *lease_record);

/* The codec of an item of "leases" in state.json. Decoding fills a record that has only the `save`
 * members of its lease set; after a failure it can only be destroyed. */
NEVER_NULL struct value *lease_record_to_value(const struct lease_record *lease_record);
[[nodiscard]] int lease_record_from_value(struct lease_record *lease_record,
                                          const struct value *saved, struct error *err);
