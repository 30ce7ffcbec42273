#include "e2c/netem/timing.h"
#include "probe_sender.h"

#include <errno.h>
#include <linux/if_ether.h>
#include <math.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <string.h>
#include <sys/param.h>

enum {
    SLICES = 16,
    MAX_TALLY_ATTEMPTS = 8,
    MAX_SEND_BYTES = 60000,
    MAX_SEGMENTS = 40,
    SENDS_PER_S = 20000, /* beyond this rate, large packets are sent in batches */
    UDP_HEADER = 8,
};
#define TALLY_TIMEOUT_NS (250 * NS_PER_MS)
#define STRAGGLER_WAIT_NS (700 * NS_PER_MS)
#define MIN_PAUSE_NS (NS_PER_MS / 4)
#define MAX_CATCHING_UP_NS (4 * NS_PER_MS)

struct stream_state {
    struct probe_sender sender;
    const struct stream_probe *probe;
    size_t payload, size; /* of one packet, and that with its headers */
    size_t segments;      /* in one send */
    uint64_t request_count;
    int64_t
        clock_offset; /* the listener's clock at a bare packet's arrival, less ours at sending */
    uint64_t sends;
    uint64_t offered; /* packets, including those blocked by a full queue */
    double seconds;
};

static bool request_tally(struct stream_state *stream, struct probe_tally *tally)
{
    for (int attempt = 0; attempt < MAX_TALLY_ATTEMPTS; attempt++) {
        const struct probe_arrival *arrival;
        struct probe_tally request = {sender_build_header(
            &stream->sender, true, PROBE_REQUEST_TALLY, ++stream->request_count)};
        uint64_t deadline =
            clock_get_ns(CLOCK_MONOTONIC) + TALLY_TIMEOUT_NS * (1 + (uint64_t)attempt / 2);
        uint64_t sent_at = clock_get_ns(CLOCK_REALTIME);
        probe_swap_byte_order(&request, sizeof request);
        (void)sender_send(&stream->sender, &request, sizeof request);
        while ((arrival = sender_receive(&stream->sender, deadline))) {
            *tally = arrival->packet;
            if (arrival->length != sizeof *tally || tally->header.kind != PROBE_TALLY ||
                tally->header.sequence != stream->request_count)
                continue;
            stream->clock_offset =
                MIN(stream->clock_offset, (int64_t)(tally->header.times[TALLY_CLOCK] - sent_at));
            return true;
        }
    }
    return false;
}

static size_t get_path_mtu(const struct probe_target *target)
{
    struct sockaddr_storage to;
    socklen_t to_size = probe_socket_address(&target->address, target->port, &to);
    bool is_ipv4 = target->address.family == AF_INET;
    autoclose int fd = socket(target->address.family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    int mtu;
    if (connect(fd, (struct sockaddr *)&to, to_size) < 0 ||
        getsockopt(fd, is_ipv4 ? SOL_IP : SOL_IPV6, is_ipv4 ? IP_MTU : IPV6_MTU, &mtu,
                   &(socklen_t){sizeof mtu}) < 0)
        return 1280;
    return (size_t)MIN(mtu, ETH_DATA_LEN);
}

static void set_segment_size(struct stream_state *stream, size_t segments)
{
    int size = segments > 1 ? (int)stream->payload : 0;
    bool is_supported =
        setsockopt(stream->sender.socket->fd, SOL_UDP, UDP_SEGMENT, &size, sizeof size) == 0;
    stream->segments = is_supported ? segments : 1;
}

/* Returns the packet rate that gives the requested bit rate. */
static double choose_packet_rate(struct stream_state *stream)
{
    const struct probe_target *target = &stream->sender.target;
    size_t headers = ETH_HLEN + (target->address.family == AF_INET ? 20 : 40) + UDP_HEADER;
    size_t requested_size = MAX(stream->probe->size, (size_t)PROBE_MIN_PACKET_BYTES);
    stream->size = MIN(requested_size, get_path_mtu(target) + ETH_HLEN);
    stream->payload = stream->size - headers;

    double rate = stream->probe->packets_per_s * (double)requested_size / (double)stream->size;
    size_t segments = requested_size > PROBE_MIN_PACKET_BYTES ? (size_t)(rate / SENDS_PER_S) : 1;
    set_segment_size(stream,
                     MAX(MIN(segments, MIN(MAX_SEGMENTS, MAX_SEND_BYTES / stream->size)), 1));
    return rate;
}

static void send_data(struct stream_state *stream, char *bytes)
{
    uint64_t early_ns = seconds_to_ns(stream->probe->early_s);
    struct probe_header header =
        sender_build_header(&stream->sender, stream->probe->is_bare, PROBE_DATA, stream->sends);
    header.times[DATA_SLICE_NS] = seconds_to_ns(stream->probe->duration_s) / SLICES;
    if (early_ns)
        header.times[DATA_EARLY_BEFORE] =
            clock_get_ns(CLOCK_REALTIME) + (uint64_t)stream->clock_offset + early_ns;
    probe_swap_byte_order(&header, sizeof header);
    for (size_t i = 0; i < stream->segments; i++)
        memcpy(bytes + i * stream->payload, &header, sizeof header);

    stream->offered += stream->segments;
    if (sender_send(&stream->sender, bytes, stream->segments * stream->payload))
        stream->sends++;
    else if (errno != EAGAIN && errno != ENOBUFS && stream->segments > 1)
        set_segment_size(stream, 1); /* the device does not support segmentation */
}

/* After a pause it does not catch up, since the burst could overflow the link's queue. */
static void send_paced(struct stream_state *stream)
{
    autofree char *bytes = xcalloc(1, MAX_SEND_BYTES);
    double gap = 1e9 / choose_packet_rate(stream);
    uint64_t start = clock_get_ns(CLOCK_MONOTONIC), span = seconds_to_ns(stream->probe->duration_s);
    uint64_t now = 0;

    for (double next = 0; next < (double)span && now < span && stream->sends < PROBE_MAX_COUNTED;
         now = clock_get_ns(CLOCK_MONOTONIC) - start) {
        if (next > (double)now) {
            sender_receive(&stream->sender, start + MAX((uint64_t)next, now + MIN_PAUSE_NS));
            continue;
        }
        send_data(stream, bytes);
        next = fmax(next, (double)now - MAX_CATCHING_UP_NS) + gap * (double)stream->segments;
    }
    stream->seconds = (double)MAX(span, now) / 1e9;
}

/* Keeps waiting while more trailing packets are missing than the link's loss explains. */
static bool wait_for_tally(struct stream_state *stream, struct probe_tally *tally)
{
    double loss = stream->probe->expected_loss_share;
    uint64_t deadline = clock_get_ns(CLOCK_MONOTONIC) + seconds_to_ns(stream->probe->timeout_s);
    uint64_t limit = deadline + STRAGGLER_WAIT_NS;
    for (;; deadline = clock_get_ns(CLOCK_MONOTONIC) + 25 * NS_PER_MS) {
        while (sender_receive(&stream->sender, deadline)) {
        }
        if (!request_tally(stream, tally))
            return false;
        double missing = (double)stream->sends - (double)tally->next;
        if (missing <= 0 || pow(loss, missing) > 1e-6 || deadline > limit)
            return true;
    }
}

static void set_slice_rates(struct stream_measurement *measurement, const struct probe_tally *tally)
{
    double *rates = nullptr;
    for (size_t i = 1; i < MIN(tally->mark_count, PROBE_MARKS); i++) {
        const struct probe_mark *from = &tally->marks[i - 1], *to = &tally->marks[i];
        if (to->time > from->time)
            *APPEND(rates, measurement->slice_rates_count) =
                (double)(to->packets - from->packets) * 1e9 / (double)(to->time - from->time);
    }
    measurement->slice_rates = MESSAGE_OWN(measurement, rates);
}

static void run_stream(struct stream_state *stream, struct stream_measurement *measurement)
{
    struct probe_tally before, after;
    for (int i = 0; i < (stream->probe->early_s > 0 ? 3 : 1); i++) {
        if (!request_tally(stream, &before))
            return;
    }
    send_paced(stream);
    /* Only the load during sending is relevant. */
    struct probe_load load = sender_take_load(&stream->sender);
    MESSAGE_OWN(measurement, (double *)load.lateness_s);
    set_segment_size(stream, 1);
    if (!wait_for_tally(stream, &after))
        return;

    *measurement = (struct stream_measurement){
        measurement->storage,
        .is_answered = true,
        .duration_s = stream->seconds,
        .size = stream->size,
        .sent = stream->sends,
        .offered = stream->offered,
        .received = after.distinct,
        .duplicates = after.duplicates,
        .out_of_order = after.out_of_order,
        .early = after.early,
        .overflow = (uint32_t)(after.overflow - before.overflow),
        .missing_tail = stream->sends - MIN(after.next, stream->sends),
        .load = load,
    };
    set_slice_rates(measurement, &after);
}

int probe_stream(const struct stream_probe *probe, struct stream_measurement *measurement,
                 struct error *err)
{
    struct stream_state stream = {.probe = probe, .clock_offset = INT64_MAX};
    int status = sender_open(&stream.sender, probe_target_from_endpoint(&probe->listener), err);
    if (status == 0)
        run_stream(&stream, measurement);
    sender_close(&stream.sender);
    return status;
}
