#include "probe_sender.h"

#include "e2c/base/files.h"
#include "e2c/netem/timing.h"

#include <math.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { MAX_LATENESS_SAMPLES = 4096, SHORT_SLEEP_NS = 20000000 };

static void read_processor_ticks(uint64_t *idle, uint64_t *total)
{
    enum { IDLE = 3, IOWAIT = 4, COLUMNS = 8 };
    autoerror struct error ignored = {0};
    autobuffer struct buffer text = {0};
    *idle = *total = 0;
    if (file_read("/proc/stat", 1 << 20, &text, &ignored) < 0 || text.length < sizeof "cpu")
        return;
    char *cursor = text.data + strlen("cpu");
    for (int column = 0; column < COLUMNS; column++) {
        uint64_t ticks = strtoull(cursor, &cursor, 10);
        *total += ticks;
        *idle += column == IDLE || column == IOWAIT ? ticks : 0;
    }
}

int sender_open(struct probe_sender *sender, struct probe_target target, struct error *err)
{
    *sender = (struct probe_sender){.socket = probe_socket_create(target.address.family, err),
                                    .target = target,
                                    .flow = clock_get_ns(CLOCK_REALTIME) ^ (uint64_t)getpid() << 40,

                                    .timer_slack = prctl(PR_GET_TIMERSLACK)};
    prctl(PR_SET_TIMERSLACK, 1);
    read_processor_ticks(&sender->idle_ticks, &sender->all_ticks);
    return sender->socket ? 0 : -1;
}

void sender_close(struct probe_sender *sender)
{
    prctl(PR_SET_TIMERSLACK, sender->timer_slack);
    free(sender->lateness_s);
    probe_socket_destroy(sender->socket);
}

struct probe_header sender_build_header(const struct probe_sender *sender, bool bare,
                                        enum probe_kind kind, uint64_t sequence)
{
    struct probe_header header = {
        .token = sender->target.token, .kind = kind, .flow = sender->flow, .sequence = sequence};
    memcpy(header.label, bare ? PROBE_BARE : PROBE_SHAPED, PROBE_LABEL_SIZE);
    return header;
}

bool sender_send(const struct probe_sender *sender, const void *packet, size_t size)
{
    struct sockaddr_storage to;
    socklen_t to_size = probe_socket_address(&sender->target.address, sender->target.port, &to);
    return sendto(sender->socket->fd, packet, size, 0, (struct sockaddr *)&to, to_size) >= 0;
}

const struct probe_arrival *sender_receive(struct probe_sender *sender, uint64_t deadline)
{
    for (;;) {
        const struct probe_arrival *arrival;
        while ((arrival = probe_receive(sender->socket, sender->target.token))) {
            if (arrival->packet.header.flow == sender->flow)
                return arrival;
        }
        uint64_t now = clock_get_ns(CLOCK_MONOTONIC);
        if (now >= deadline)
            return nullptr;

        /* Short sleeps sample the scheduling latency for as long as packets are in flight. */
        uint64_t span = deadline - now < SHORT_SLEEP_NS ? deadline - now : SHORT_SLEEP_NS;
        struct pollfd readable = {sender->socket->fd, POLLIN};
        if (poll_ns(&readable, 1, span) == 0 && sender->lateness_count < MAX_LATENESS_SAMPLES)
            *APPEND(sender->lateness_s, sender->lateness_count) =
                (double)(clock_get_ns(CLOCK_MONOTONIC) - now - span) / 1e9;
    }
}

struct probe_load sender_take_load(struct probe_sender *sender)
{
    uint64_t idle, all;
    read_processor_ticks(&idle, &all);
    double elapsed_ticks = (double)all - (double)sender->all_ticks;
    double busy =
        elapsed_ticks > 0 ? 1 - ((double)idle - (double)sender->idle_ticks) / elapsed_ticks : 0;
    struct probe_load load = {.lateness_s = STEAL(sender->lateness_s),
                              .lateness_s_count = sender->lateness_count,
                              .busy_share = busy};
    sender->lateness_count = 0;
    return load;
}

struct probe_target probe_target_from_endpoint(const struct probe_endpoint *endpoint)
{
    return (struct probe_target){ip_address_parse(endpoint->address), endpoint->port,
                                 endpoint->token};
}

uint64_t seconds_to_ns(double seconds)
{
    return (uint64_t)(fmax(seconds, 0) * 1e9);
}
