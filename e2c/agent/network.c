/* The shaping and probe operations of operations/network.def. */
#include "network_cgroups.h"
#include "operation.h"
#include "timeline.h"

#include "e2c/netem/probe.h"
#include "e2c/netem/shaping.h"

#include <unistd.h>

[[nodiscard]] static int fork_service(void *request, struct error *err)
{
    return fork_unlimited_service(request, err);
}

static uint16_t get_listener_port(const struct peer_listeners *listeners, size_t peer)
{
    for (size_t i = 0; i < listeners->exceptions_count; i++) {
        if (listeners->exceptions[i].peer == peer)
            return listeners->exceptions[i].port;
    }
    return listeners->port;
}

/* Sets `physical_us`, by node, for the links that compensate. */
[[nodiscard]] static int measure_paths(const struct network_apply_request *args,
                                       uint64_t *physical_us, struct error *err)
{
    autolinks struct links links = links_expand(&args->network);
    autofree struct probe_target *targets = xcalloc(links.count + 1, sizeof *targets);
    autofree size_t *peers = xcalloc(links.count + 1, sizeof *peers);
    autofree uint64_t *delays = xcalloc(links.count + 1, sizeof *delays);
    size_t count = 0;
    for (size_t i = 0; i < links.count; i++) {
        const struct link *link = &links.items[i];
        if (!(link->needs & NEEDS_BASELINE))
            continue;
        peers[count] = link->peer;
        targets[count++] = (struct probe_target){link->addresses[link->addresses[0].family ? 0 : 1],
                                                 get_listener_port(args->listeners, link->peer),
                                                 args->listeners->token};
    }
    if (count && probe_physical_delays(targets, count, delays, err) < 0)
        return -1;

    for (size_t i = 0; i < count; i++) {
        physical_us[peers[i]] = delays[i];
        if (delays[i] == UINT64_MAX) {
            autofree char *address = ip_address_format(&targets[i].address);
            error_set(err, "cannot compensate: %s answers no probe", address);
            return error_hint(err, "let UDP pass between the nodes, or drop `compensate`");
        }
    }
    return 0;
}

int serve_network_apply(struct request *request, const struct network_apply_request *args,
                        struct network_reading *reply, struct error *err)
{
    autobuffer struct buffer script = {0};
    autofree uint64_t *physical_us =
        xcalloc(args->network.plan_node_count + 1, sizeof *physical_us);
    autofree struct exempt_connection *logins = xcalloc(args->logins_count + 1, sizeof *logins);
    for (size_t i = 0; i < args->logins_count; i++)
        logins[i] = (struct exempt_connection){ip_address_parse(args->logins[i].client),
                                               ip_address_parse(args->logins[i].server),
                                               args->logins[i].port};
    struct shaping_request shaping = {.network = &args->network,
                                      .device = args->device,
                                      .backend = args->backend,
                                      .physical_us = physical_us,
                                      .logins = logins,
                                      .login_count = args->logins_count,
                                      .script = args->with_script ? &script : nullptr,
                                      .fork_service = fork_service,
                                      .fork_context = request};
    timeline_end_process();
    if ((args->listeners && measure_paths(args, physical_us, err) < 0) ||
        shaping_apply(agent_get_directory(), &shaping, err) < 0 ||
        shaping_read(agent_get_directory(), false, reply, err) < 0)
        return -1;
    if (script.length)
        reply->script = MESSAGE_OWN(reply, buffer_steal(&script));
    return 0;
}

int serve_network_restore(struct request *, const struct empty *,
                          struct network_restore_reply *reply, struct error *err)
{
    timeline_end_process();
    int result = shaping_restore_links(agent_get_directory(), err);
    reply->had_events = result > 0;
    return result < 0 ? -1 : 0;
}

int serve_network_read(struct request *, const struct network_read_request *args,
                       struct network_reading *reply, struct error *err)
{
    if (args->resets_load)
        shaping_reset_statistics(agent_get_directory());
    if (shaping_read(agent_get_directory(), args->with_links, reply, err) < 0)
        return -1;
    reply->applied_event_count = reply->has_events ? timeline_get_applied_event_count() : 0;
    return 0;
}

int serve_network_remove(struct request *, const struct empty *, struct empty *, struct error *err)
{
    timeline_end_process();
    return shaping_remove(agent_get_directory(), err);
}

int serve_network_watch(struct request *, const struct empty *, struct network_watch_reply *reply,
                        struct error *)
{
    reply->has_emulator_ended = shaping_wait_for_emulator_exit(agent_get_directory());
    return 0;
}

int serve_network_listen(struct request *request, const struct probe_endpoint *args, struct empty *,
                         struct error *err)
{
    scoped(listener) struct listener *listener = listener_create(args, err);
    if (!listener)
        return -1;
    struct bound_port item = {.port = listener_get_port(listener)};
    if (request_write_item(request, MESSAGE_REF(bound_port, &item), err) < 0)
        return -1;

    struct request_input input;
    listener_run_until_readable(listener, request_get_fd(request));
    return request_read(request, &input, err) < 0 ? -1 : 0;
}

int serve_network_delay(struct request *, const struct delay_probe *args,
                        struct delay_measurement *reply, struct error *err)
{
    return probe_delay(args, reply, err);
}

int serve_network_stream(struct request *, const struct stream_probe *args,
                         struct stream_measurement *reply, struct error *err)
{
    return probe_stream(args, reply, err);
}

void network_undo(void)
{
    autoerror struct error unreported = {0};
    /* The devices of a local node are destroyed, much faster, when its first process exits. */
    if (getpid() == 1)
        return;
    timeline_end_process();
    (void)shaping_remove(agent_get_directory(), &unreported);
}
