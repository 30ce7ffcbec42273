#include "e2c/netem/timing.h"
#include "probe_packet.h"

#include <linux/sock_diag.h>
#include <string.h>
#include <sys/param.h>

enum { MAX_FLOWS = 4096, BATCH = 1024, NAP_NS = 500000 };

struct flow {
    struct probe_tally tally;
    uint64_t last_arrival, slice_end;
    uint8_t seen[PROBE_MAX_COUNTED / 8];
};

struct listener {
    struct probe_socket *socket;
    uint16_t port;
    uint64_t token;
    struct flow **flows;
    size_t flow_count;
};

static bool bind_port(int fd, const struct ip_address *address, uint16_t port)
{
    struct sockaddr_storage name;
    socklen_t size = probe_socket_address(address, port, &name);
    return bind(fd, (struct sockaddr *)&name, size) == 0;
}

struct listener *listener_create(const struct probe_endpoint *endpoint, struct error *err)
{
    struct ip_address address = ip_address_parse(endpoint->address);
    struct sockaddr_storage name;
    scoped(probe_socket) struct probe_socket *socket = probe_socket_create(address.family, err);
    if (!socket)
        return nullptr;
    if (!(bind_port(socket->fd, &address, endpoint->port) || bind_port(socket->fd, &address, 0)) ||
        getsockname(socket->fd, (struct sockaddr *)&name, &(socklen_t){sizeof name}) < 0) {
        error_errno(err, "cannot listen for probes on %s", endpoint->address);
        return nullptr;
    }

    struct listener *listener = xmalloc(sizeof *listener);
    *listener = (struct listener){.socket = STEAL(socket), .token = endpoint->token};
    ip_address_from_sockaddr((struct sockaddr *)&name, &listener->port);
    return listener;
}

void listener_destroy(struct listener *listener)
{
    if (!listener)
        return;
    for (size_t i = 0; i < listener->flow_count; i++)
        free(listener->flows[i]);
    free(listener->flows);
    probe_socket_destroy(listener->socket);
    free(listener);
}

uint16_t listener_get_port(const struct listener *listener)
{
    return listener->port;
}

static struct flow *find_flow(const struct listener *listener, uint64_t id)
{
    for (size_t i = listener->flow_count; i-- > 0;) {
        if (listener->flows[i]->tally.header.flow == id)
            return listener->flows[i];
    }
    return nullptr;
}

static void count_sequence(struct flow *flow, const struct probe_arrival *arrival)
{
    struct probe_tally *tally = &flow->tally;
    const struct probe_header *header = &arrival->packet.header;
    uint64_t byte = header->sequence / 8;
    uint8_t bit = (uint8_t)(1U << header->sequence % 8);
    if (byte >= sizeof flow->seen)
        return;
    if (flow->seen[byte] & bit) {
        tally->duplicates++;
        return;
    }
    flow->seen[byte] |= bit;
    tally->distinct++;
    tally->early += arrival->time < header->times[DATA_EARLY_BEFORE];
    tally->out_of_order += header->sequence < tally->next;
    tally->next = MAX(tally->next, header->sequence + 1);
}

/* A slice is marked at its last packet. The first of the next may be a late one, after a stall. */
static void count_data(struct flow *flow, const struct probe_arrival *arrival)
{
    struct probe_tally *tally = &flow->tally;
    if (arrival->time >= flow->slice_end) {
        if (tally->packets && tally->mark_count < PROBE_MARKS)
            tally->marks[tally->mark_count++] =
                (struct probe_mark){flow->last_arrival, tally->packets};
        flow->slice_end = arrival->time + arrival->packet.header.times[DATA_SLICE_NS];
    }
    flow->last_arrival = arrival->time;
    tally->packets++;
    count_sequence(flow, arrival);
}

static void send_reply(const struct listener *listener, const struct probe_arrival *arrival,
                       void *packet, size_t size)
{
    probe_swap_byte_order(packet, size);
    sendto(listener->socket->fd, packet, size, 0, (const struct sockaddr *)&arrival->from,
           arrival->from_size);
}

static void send_echo(const struct listener *listener, const struct probe_arrival *arrival)
{
    struct probe_header header = arrival->packet.header;
    memcpy(header.label, header.kind == PROBE_PING ? PROBE_BARE : PROBE_SHAPED, PROBE_LABEL_SIZE);
    header.kind = PROBE_ECHO;
    header.times[ECHO_HELD_NS] = clock_get_ns(CLOCK_REALTIME) - arrival->time;
    send_reply(listener, arrival, &header, sizeof header);
}

/* The first request opens the flow. */
static void send_tally(struct listener *listener, const struct probe_arrival *arrival)
{
    struct flow *flow = find_flow(listener, arrival->packet.header.flow);
    if (!flow && listener->flow_count == MAX_FLOWS)
        return;
    if (!flow)
        flow = *APPEND(listener->flows, listener->flow_count) = xcalloc(1, sizeof *flow);
    flow->tally.header = arrival->packet.header;

    uint32_t memory[SK_MEMINFO_VARS] = {0};
    getsockopt(listener->socket->fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){sizeof memory});
    struct probe_tally tally = flow->tally;
    tally.header.kind = PROBE_TALLY;
    tally.header.times[TALLY_CLOCK] = arrival->time;
    tally.overflow = memory[SK_MEMINFO_DROPS];
    send_reply(listener, arrival, &tally, sizeof tally);
}

static void handle_packet(struct listener *listener, const struct probe_arrival *arrival)
{
    const struct probe_header *header = &arrival->packet.header;
    struct flow *flow = header->kind == PROBE_DATA ? find_flow(listener, header->flow) : nullptr;
    if (flow)
        count_data(flow, arrival);
    else if (header->kind == PROBE_PING || header->kind == PROBE_ROUND_TRIP)
        send_echo(listener, arrival);
    else if (header->kind == PROBE_REQUEST_TALLY && arrival->length >= sizeof(struct probe_tally))
        send_tally(listener, arrival);
}

void listener_run_until_readable(struct listener *listener, int fd)
{
    struct pollfd fds[] = {{fd, POLLIN}, {listener->socket->fd, POLLIN}};
    while (!fds[0].revents) {
        const struct probe_arrival *arrival;
        int packet_count = 0;
        for (; packet_count < BATCH && (arrival = probe_receive(listener->socket, listener->token));
             packet_count++)
            handle_packet(listener, arrival);
        /* The kernel timestamps arrivals, so a short sleep costs no accuracy and saves one wake-up
         * per packet. */
        if (packet_count)
            poll_ns(fds, 1, packet_count < BATCH ? NAP_NS : 0);
        else
            poll(fds, ARRAY_LEN(fds), -1);
    }
}
