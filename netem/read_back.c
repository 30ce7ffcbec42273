/* Compares the state of the kernel and the emulator with the applied configuration. */
#include "probe_packet.h"
#include "shaping_daemon.h"
#include "state.h"
#include "taps.h"

#include "e2c/base/text.h"

#include <sys/param.h>

constexpr uint16_t DISCARD_PORT = 9;

struct read_back {
    struct link_state *states;
    bool *reached;
    struct link_fault *faults;
    size_t fault_count;
    struct network_reading *result; /* owns the faults' texts */
};

/* `link` is NULL for a fault of every link. */
PRINTF_LIKE(3)
static void add_fault(struct read_back *read_back, const struct link *link, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    *APPEND(read_back->faults, read_back->fault_count) =
        (struct link_fault){.text = MESSAGE_OWN(read_back->result, xvasprintf(format, args)),
                            .peer = {link ? link->peer : 0, link != nullptr}};
    va_end(args);
}

static bool is_later(const struct lateness *a, const struct lateness *b)
{
    bool is_excessive = lateness_is_excessive(a);
    return is_excessive != lateness_is_excessive(b) ? is_excessive : a->max_ns > b->max_ns;
}

static struct emulator_load *create_load(const struct links *links, const struct link_state *states,
                                         uint64_t lost_count)
{
    size_t latest = 0;
    for (size_t i = 1; i < links->count; i++)
        latest = is_later(&states[i].lateness, &states[latest].lateness) ? i : latest;
    const struct lateness *lateness = &states[latest].lateness;
    double divisor = (double)MAX(lateness->packet_count, 1) * 1e6;
    struct emulator_load *load = xmalloc(sizeof *load);
    *load = (struct emulator_load){.lost = lost_count,
                                   .peer = links->items[latest].peer,
                                   .packets = lateness->packet_count,
                                   .mean_lateness_ms = (double)lateness->total_ns / divisor,
                                   .max_lateness_ms = (double)lateness->max_ns / 1e6,
                                   .tolerance_ms = (double)lateness->total_tolerance_ns / divisor,
                                   .overdue_ms = (double)lateness->overdue_ns / 1e6,
                                   .too_late = lateness_is_excessive(lateness)};
    return load;
}

static void read_emulator_state(const struct shaping_state *state, struct read_back *read_back)
{
    autoerror struct error err = {0};
    struct relay_health health;
    if (shaping_daemon_report(state->directory, state->links.count, read_back->states, &health,
                              &err) < 0) {
        add_fault(read_back, nullptr, "%s, so its links lose every packet", err.message);
        return;
    }
    if (!taps_are_up(&state->tc))
        add_fault(read_back, nullptr, "the emulator's veth is down or gone");
    struct emulator_health *copy = xmalloc(sizeof *copy);
    *copy = (struct emulator_health){.pid = health.pid,
                                     .packets = health.packets,
                                     .lost = health.lost,
                                     .late = health.late,
                                     .worst_lateness_us = health.worst_lateness_us};
    read_back->result->health = MESSAGE_OWN(read_back->result, copy);
    read_back->result->load =
        MESSAGE_OWN(read_back->result, create_load(&state->links, read_back->states,
                                                   health.lost - health.lost_before_reset));
}

/* The emulator's packets pass through the root qdisc, which may delay or drop them again. */
[[nodiscard]] static int check_root_qdisc(const struct shaping_state *state,
                                          struct read_back *read_back, struct error *err)
{
    const struct saved_root *saved = &state->record.root;
    struct saved_root root;
    if (tree_read_root(&state->tc, &root, err) < 0)
        return -1;
    if (!tree_is_plain_queue(&root) &&
        (!text_equal(root.kind, saved->kind) || root.handle != saved->handle))
        add_fault(read_back, nullptr, "a %s qdisc has been added to the device", root.kind);
    return 0;
}

/* The family is 0 if there is no route. Connecting a datagram socket sends nothing. */
static struct ip_address find_source_address(const struct ip_address *peer)
{
    struct sockaddr_storage address;
    socklen_t size = probe_socket_address(peer, DISCARD_PORT, &address);
    autoclose int fd = socket(peer->family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, size) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &size) < 0)
        return (struct ip_address){0};
    return ip_address_from_sockaddr((struct sockaddr *)&address, nullptr);
}

/* Other new addresses, such as a container bridge's, are no source of the links' traffic. */
static void check_source_addresses(const struct shaping_state *state, struct read_back *read_back)
{
    struct filter_set set = {.sources = state->sources, .source_count = state->record.source_count};
    for (size_t i = 0; i < 2 * state->links.count; i++) {
        const struct link *link = &state->links.items[i / 2];
        const struct ip_address *peer = &link->addresses[i % 2];
        struct ip_address source = peer->family ? find_source_address(peer) : *peer;
        if (!ip_address_is_routable(&source) || is_local_address(&set, &source))
            continue;
        autofree char *text = ip_address_format(&source);
        add_fault(read_back, link,
                  "the node now sends from %s, an address that was added after "
                  "shaping and is not shaped",
                  text);
    }
}

static void check_mtu(const struct shaping_state *state, struct read_back *read_back)
{
    const struct device *shaped = &state->record.setup.device;
    struct device current;
    autoerror struct error err = {0};
    if (device_find(shaped->name, &current, &err) == 0 && current.frame != shaped->frame)
        add_fault(read_back, nullptr, "the MTU of %s was changed after shaping", shaped->name);
}

static void evaluate_links(const struct shaping_state *state, struct read_back *read_back)
{
    for (size_t i = 0; i < state->links.count; i++) {
        const struct link_state *actual = &read_back->states[i];
        const struct link *link = &state->links.items[i];
        if (!actual->is_present || !read_back->reached[i]) {
            add_fault(read_back, link, "its shaping has been removed from the kernel");
        } else if (!actual->matches_request && state->record.edits != EDITS_UNSAVED) {
            autofree char *description = shape_describe(&actual->shape);
            add_fault(read_back, link, "its shaping has been altered in the kernel, to: %s",
                      description);
        }
    }
}

[[nodiscard]] static int read_shaping(const struct shaping_state *state,
                                      struct read_back *read_back, struct error *err)
{
    const struct shaping_record *record = &state->record;
    uint64_t digest;
    if (filters_read(&state->tc, state_get_filter_parent(state), &state->links, read_back->reached,
                     &digest, err) < 0)
        return -1;
    if ((record->uses_fallback ? check_root_qdisc(state, read_back, err)
                               : tree_read(&state->tc, &state->links, record->setup.device.frame,
                                           read_back->states, err)) < 0)
        return -1;
    if (record->uses_fallback)
        read_emulator_state(state, read_back);

    if (!record->is_complete)
        add_fault(read_back, nullptr, "the shaping was only partly applied");
    if (read_back->fault_count)
        return 0;
    evaluate_links(state, read_back);
    if (digest != record->filter_digest && read_back->fault_count < state->links.count)
        add_fault(read_back, nullptr, "the node's filters have been altered");
    check_source_addresses(state, read_back);
    check_mtu(state, read_back);
    return 0;
}

static void list_links(const struct shaping_state *state, const struct read_back *read_back)
{
    struct network_reading *result = read_back->result;
    struct link_reading *links = nullptr;
    for (size_t i = 0; i < state->links.count; i++) {
        struct link_state link = read_back->states[i];
        link.shape.set_fields = ~0U;
        if (link.is_present && read_back->reached[i])
            *APPEND(links, result->links_count) =
                (struct link_reading){.peer = state->links.items[i].peer,
                                      .shape = MESSAGE_OWN(result, shape_to_value(&link.shape)),
                                      .sent = link.sent,
                                      .dropped = link.dropped,
                                      .held = link.queued};
    }
    result->links = MESSAGE_OWN(result, links);
}

int state_read_back(const struct shaping_state *state, bool with_links,
                    struct network_reading *result, struct error *err)
{
    const struct shaping_record *record = &state->record;
    autofree struct link_state *states = xcalloc(state->links.count + 1, sizeof *states);
    autofree bool *reached = xcalloc(state->links.count + 1, sizeof *reached);
    struct read_back read_back = {states, reached, .result = result};
    if (!record->exists)
        return 0;
    int status = read_shaping(state, &read_back, err);
    result->faults = MESSAGE_OWN(result, read_back.faults);
    result->faults_count = read_back.fault_count;
    if (status < 0)
        return -1;

    result->digest = MESSAGE_OWN(result, xstrdup(record->digest));
    result->backend = record->uses_fallback ? "fallback" : "netem";
    if (record->uses_fallback)
        result->fallback_reason = MESSAGE_OWN(result, xstrdup(record->why_fallback));
    result->device = MESSAGE_OWN(result, xstrdup(record->setup.device.name));

    result->link_count = state->links.count;
    result->spares_ssh = record->spares_ssh;
    result->has_events = record->edits != EDITS_NONE;
    if (with_links)
        list_links(state, &read_back);
    autovalue struct value *offloads = device_get_offloads(record->setup.device.name);
    return message_from_value(MESSAGE_REF(offload_flags, &result->offloads), offloads, err);
}
