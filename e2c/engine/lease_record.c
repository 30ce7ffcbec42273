#include "e2c/engine/lease_record.h"

#include "e2c/base/clock.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"
#include "e2c/cluster/membership.h"
#include "e2c/loop/loop.h"
#include "e2c/protocol/stream.h"
#include "e2c/record/document.h"

#include <unistd.h>

enum { EXTENSION_FORMAT = 1 };

/* In a lease's directory: the end time granted to `extend`, which writes it without the lock. */
static const char extension_name[] = "extended.json";

void lease_record_clear_nodes(struct lease_record *lease_record)
{
    struct lease *lease = &lease_record->lease;
    cluster_disconnect_all(lease_get_node_set(lease));
    for (size_t i = 0; i < lease->node_count; i++)
        node_destroy(lease->nodes[i]);
    free(STEAL(lease->nodes));
    lease->node_count = 0;
    lease_record->is_ready = false;
}

void lease_subset_destroy(struct lease_subset *subset)
{
    if (!subset)
        return;
    index_set_clear(&subset->indexes);
    index_set_clear(&subset->positions);
    free(subset);
}

void lease_record_destroy(struct lease_record *lease_record)
{
    struct lease *lease = &lease_record->lease;
    lease_record_clear_nodes(lease_record);
    free(lease->directory);
    free(lease->id);
    if (lease->provider)
        lease_state_destroy(lease->provider->state_schema, lease->state);
    index_set_clear(&lease_record->indexes);
    lease_subset_destroy(lease_record->subset);
    free(lease_record->request_digest);
    free(lease_record);
}

int lease_record_write_extension(const struct lease_record *lease_record, struct error *err)
{
    autofree char *path = path_join(lease_record->lease.directory, extension_name);
    autovalue struct value *content = MAP({"format", value_int(EXTENSION_FORMAT)},
                                          {"ends_at", value_float(lease_record->lease.ends_at)});
    return document_write(path, content, true, err);
}

void lease_record_read_extension(struct lease_record *lease_record)
{
    struct lease *lease = &lease_record->lease;
    autoerror struct error ignored = {0};
    autofree char *path = lease->directory ? path_join(lease->directory, extension_name) : nullptr;
    autovalue struct value *content =
        path ? document_read(path, EXTENSION_FORMAT, &ignored) : nullptr;
    if (lease->ends_at > 0)
        lease->ends_at = fmax(lease->ends_at, map_get_float(content, "ends_at", 0));
}

void lease_record_remove_extension(const struct lease_record *lease_record)
{
    autofree char *path = path_join(lease_record->lease.directory, extension_name);
    unlink(path);
}

bool lease_record_is_live(const struct lease_record *lease_record, bool has_controller)
{
    const struct lease *lease = &lease_record->lease;
    if (!lease_record->is_ready || !(lease_record->outlives_command || has_controller))
        return false;
    if (lease->ends_at > 0 && clock_wall() >= lease->ends_at)
        return false;
    return !lease->provider->is_alive || lease->provider->is_alive(lease);
}

bool lease_record_is_incompatible(const struct lease_record *lease_record)
{
    return lease_record->is_ready && lease_record->protocol_version != WIRE_VERSION;
}

int lease_record_check_compatible(const struct lease_record *lease_record, struct error *err)
{
    if (!lease_record_is_incompatible(lease_record) ||
        protocol_check_version(lease_record->protocol_version, err) == 0)
        return 0;
    autofree char *description = lease_record_describe(lease_record);
    error_wrap(err, "%s", description);
    return error_status(err, STATUS_TESTBED);
}

bool lease_record_may_be_reserved(const struct lease_record *lease_record)
{
    return lease_record->lease.provider->is_reserved && !lease_record->is_being_freed;
}

struct reservation_status lease_record_query_status(struct lease_record *lease_record,
                                                    double timeout_s)
{
    struct lease *lease = &lease_record->lease;
    struct reservation_status status = {RESERVATION_UNKNOWN};
    if (!lease->provider->query_status)
        return status;
    autoerror struct error err = {0};
    double outer_deadline = loop_set_deadline(clock_now() + timeout_s);
    int result = lease->provider->query_status(lease, &status, &err);
    loop_set_deadline(outer_deadline);
    if (result == 0)
        return status;
    event_debug("cannot get the status of the reservation on %s: %s", lease->provider->name,
                err.message);
    return (struct reservation_status){RESERVATION_UNKNOWN};
}

static struct value *list_node_names(const struct lease_record *lease_record)
{
    struct value *names = value_list();
    for (size_t i = 0; i < lease_record->lease.node_count; i++) {
        if (lease_record->lease.nodes[i])
            list_add(names, value_string(lease_record->lease.nodes[i]->name));
    }
    return names;
}

char *lease_record_describe(const struct lease_record *lease_record)
{
    autovalue struct value *names = list_node_names(lease_record);
    autofree char *nodes =
        value_get_count(names) > 0
            ? text_fold_names(names)
            : xstrdup(lease_record->lease.provider->is_reserved ? "a reservation" : "nodes");
    double left = lease_record->lease.ends_at - clock_wall();
    if (left <= 0)
        return xasprintf("%s on %s", nodes, lease_record->lease.provider->name);
    autofree char *time = format_seconds(ceil(left));
    return xasprintf("%s on %s (%s left)", nodes, lease_record->lease.provider->name, time);
}
