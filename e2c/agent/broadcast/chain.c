#include "chain.h"

#include "e2c/base/clock.h"
#include "e2c/netem/unshaped.h"

#include <endian.h>
#include <errno.h>
#include <nettle/gcm.h>
#include <nettle/memops.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* A node sends no heartbeat while it connects, so that must end well within PEER_TIMEOUT_S. */
constexpr int CONNECT_TIMEOUT_MS = 1500;
constexpr double ACCEPT_TIMEOUT_S = 2;
constexpr double HEARTBEAT_INTERVAL_S = 0.25;
constexpr double PEER_TIMEOUT_S = 3;
constexpr double CONTROLLER_TIMEOUT_S = 10;

enum { MAX_UNAUTHENTICATED = 8 };
enum packet_type : uint8_t { PACKET_HEARTBEAT = 0xe2, PACKET_RECORD };
enum nonce_domain : uint8_t { NONCE_RECORD, NONCE_HELLO };

struct broadcast_chain {
    int upstream, downstream; /* -1 when closed */
    double next_heartbeat;
    double downstream_deadline;
    bool is_sending; /* a heartbeat must not go into the middle of a packet */
    struct gcm_aes128_ctx cipher;
    size_t packet_size;
    uint8_t packet[1 + BLOB_MAX_RECORD_SIZE + GCM_DIGEST_SIZE];
};

static void set_nonce(struct broadcast_chain *chain, enum nonce_domain domain, size_t counter)
{
    uint8_t nonce[GCM_IV_SIZE] = {domain};
    uint64_t encoded = htobe64(counter);
    memcpy(nonce + sizeof nonce - sizeof encoded, &encoded, sizeof encoded);
    gcm_aes128_set_iv(&chain->cipher, sizeof nonce, nonce);
}

static void compute_hello(struct broadcast_chain *chain, size_t position,
                          uint8_t out[static GCM_DIGEST_SIZE])
{
    set_nonce(chain, NONCE_HELLO, position);
    gcm_aes128_digest(&chain->cipher, GCM_DIGEST_SIZE, out);
}

/* Whether `count`, from recv() or send() on a non-blocking socket, means the connection's end. */
static bool is_disconnected(ssize_t count)
{
    return count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
}

static void send_heartbeats(struct broadcast_chain *chain)
{
    static const uint8_t heartbeat = PACKET_HEARTBEAT;
    if (chain->upstream >= 0)
        send(chain->upstream, &heartbeat, 1, MSG_NOSIGNAL);
    if (chain->downstream >= 0 && !chain->is_sending)
        send(chain->downstream, &heartbeat, 1, MSG_NOSIGNAL);
    chain->next_heartbeat = clock_now() + HEARTBEAT_INTERVAL_S;
}

static void check_downstream(struct broadcast_chain *chain)
{
    char heartbeats[256];
    ssize_t count = recv(chain->downstream, heartbeats, sizeof heartbeats, 0);
    if (count > 0)
        chain->downstream_deadline = clock_now() + PEER_TIMEOUT_S;
    else if (is_disconnected(count) || clock_now() > chain->downstream_deadline)
        close_fd(&chain->downstream);
}

/* poll() until the next heartbeat is due. Returns whether one of `fds` is ready. */
static bool poll_once(struct broadcast_chain *chain, struct pollfd *fds, size_t count)
{
    if (clock_now() >= chain->next_heartbeat) {
        send_heartbeats(chain);
        if (chain->downstream >= 0)
            check_downstream(chain);
    }
    return poll(fds, count, (int)fmax(ceil((chain->next_heartbeat - clock_now()) * 1000), 0)) > 0;
}

[[nodiscard]] static bool wait_readable(struct broadcast_chain *chain, int fd, double timeout_s)
{
    double deadline = clock_now() + timeout_s;
    while (!poll_once(chain, &(struct pollfd){fd, POLLIN}, 1)) {
        if (clock_now() > deadline)
            return false;
    }
    return true;
}

static void connect_upstream(struct broadcast_chain *chain, const struct broadcast_route *route)
{
    uint8_t hello[GCM_DIGEST_SIZE];
    compute_hello(chain, route->position, hello);
    chain->upstream =
        unshaped_connect(route->upstream_address, route->upstream_port, CONNECT_TIMEOUT_MS);
    if (chain->upstream >= 0 && send(chain->upstream, hello, sizeof hello, MSG_NOSIGNAL) < 0)
        close_fd(&chain->upstream);
}

/* Several clients may be pending, so that a silent one cannot keep out the real neighbour. */
static void accept_downstream(struct broadcast_chain *chain, int listener, size_t position)
{
    uint8_t expected[GCM_DIGEST_SIZE], hello[GCM_DIGEST_SIZE];
    compute_hello(chain, position, expected);
    struct pollfd fds[MAX_UNAUTHENTICATED + 1];
    for (size_t i = 0; i < ARRAY_LEN(fds); i++)
        fds[i] = (struct pollfd){i == MAX_UNAUTHENTICATED ? listener : -1, POLLIN};
    double deadline = clock_now() + ACCEPT_TIMEOUT_S;
    for (size_t accepted = 0; chain->downstream < 0 && clock_now() < deadline;) {
        if (!poll_once(chain, fds, ARRAY_LEN(fds)))
            continue;
        for (size_t i = 0; i < MAX_UNAUTHENTICATED && chain->downstream < 0; i++) {
            if (!fds[i].revents)
                continue;
            if (recv(fds[i].fd, hello, sizeof hello, 0) == sizeof hello &&
                memeql_sec(hello, expected, sizeof hello))
                chain->downstream = steal_fd(&fds[i].fd);
            close_fd(&fds[i].fd);
        }
        if (fds[MAX_UNAUTHENTICATED].revents) {
            int *slot = &fds[accepted++ % MAX_UNAUTHENTICATED].fd;
            close_fd(slot);
            *slot = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
        }
    }
    for (size_t i = 0; i < MAX_UNAUTHENTICATED; i++)
        close_fd(&fds[i].fd);
    chain->downstream_deadline = clock_now() + PEER_TIMEOUT_S;
}

struct broadcast_chain *chain_open(int listener, const struct broadcast_route *route)
{
    struct broadcast_chain *chain = xcalloc(1, sizeof *chain);
    chain->upstream = chain->downstream = -1;
    gcm_aes128_set_key(&chain->cipher, (const uint8_t *)route->key.data);
    if (route->upstream_address)
        connect_upstream(chain, route);
    if (route->has_downstream)
        accept_downstream(chain, listener, route->position + 1);
    close(listener);
    return chain;
}

void chain_destroy(struct broadcast_chain *chain)
{
    if (!chain)
        return;
    close_fd(&chain->upstream);
    close_fd(&chain->downstream);
    free(chain);
}

bool chain_has_upstream(const struct broadcast_chain *chain)
{
    return chain->upstream >= 0;
}

void chain_close_upstream(struct broadcast_chain *chain)
{
    close_fd(&chain->upstream);
}

[[nodiscard]] static bool receive_all(struct broadcast_chain *chain, uint8_t *bytes, size_t length)
{
    while (length > 0) {
        if (!wait_readable(chain, chain->upstream, PEER_TIMEOUT_S))
            return false;
        ssize_t count = recv(chain->upstream, bytes, length, 0);
        if (is_disconnected(count))
            return false;
        if (count > 0) {
            bytes += count;
            length -= (size_t)count;
        }
    }
    return true;
}

bool chain_receive(struct broadcast_chain *chain, size_t index, uint8_t *record, size_t size)
{
    do {
        if (!receive_all(chain, chain->packet, 1))
            return false;
    } while (chain->packet[0] == PACKET_HEARTBEAT);
    uint8_t *ciphertext = chain->packet + 1, tag[GCM_DIGEST_SIZE];
    chain->packet_size = 1 + size + sizeof tag;
    if (chain->packet[0] != PACKET_RECORD || !receive_all(chain, ciphertext, size + sizeof tag))
        return false;
    set_nonce(chain, NONCE_RECORD, index);
    gcm_aes128_decrypt(&chain->cipher, size, record, ciphertext);
    gcm_aes128_digest(&chain->cipher, sizeof tag, tag);
    return memeql_sec(tag, ciphertext + size, sizeof tag);
}

void chain_forward(struct broadcast_chain *chain)
{
    chain->is_sending = true;
    for (size_t sent = 0; chain->downstream >= 0;) {
        ssize_t count =
            send(chain->downstream, chain->packet + sent, chain->packet_size - sent, MSG_NOSIGNAL);
        sent += count > 0 ? (size_t)count : 0;
        if (sent == chain->packet_size)
            break;
        if (is_disconnected(count))
            close_fd(&chain->downstream);
        else
            poll_once(chain, &(struct pollfd){chain->downstream, POLLOUT}, 1);
    }
    chain->is_sending = false;
}

void chain_send(struct broadcast_chain *chain, size_t index, const uint8_t *record, size_t size)
{
    if (chain->downstream < 0)
        return;
    chain->packet[0] = PACKET_RECORD;
    chain->packet_size = 1 + size + GCM_DIGEST_SIZE;
    set_nonce(chain, NONCE_RECORD, index);
    gcm_aes128_encrypt(&chain->cipher, size, chain->packet + 1, record);
    gcm_aes128_digest(&chain->cipher, GCM_DIGEST_SIZE, chain->packet + 1 + size);
    chain_forward(chain);
}

void chain_wait_for_controller(struct broadcast_chain *chain, int fd)
{
    if (chain->downstream >= 0 && !wait_readable(chain, fd, CONTROLLER_TIMEOUT_S))
        close_fd(&chain->downstream);
}

void chain_finish(struct broadcast_chain *chain)
{
    while (chain->downstream >= 0) {
        if (poll_once(chain, &(struct pollfd){chain->downstream, POLLIN}, 1) &&
            chain->downstream >= 0)
            check_downstream(chain);
    }
}
