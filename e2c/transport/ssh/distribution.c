#include "distribution.h"

#include "e2c/loop/loop.h"
#include "e2c/transport/image.h"

#include <errno.h>
#include <string.h>

/* After this long without activity, one more host gets the agent from the controller. */
constexpr double SEED_TIMEOUT_S = 5;
/* After this long without activity, loaders stop serving for the hosts that are still logging in.
 * It covers a loader's timeout for a fetch.
 */
constexpr double IDLE_TIMEOUT_S = 3;

enum { MAX_CLIENTS_PER_SERVER = 8 };

struct distribution_server {
    char address[INET6_ADDRSTRLEN];
    uint16_t port; /* 0 once it has stopped */
    size_t client_count;
    struct distribution_server *next;
};

/* Shared by the hosts whose connection attempts overlap, and reset after the last one. */
static struct distribution {
    size_t client_count, pending_count, seed_count;
    double last_activity_time; /* when a host last began or ended receiving */
    struct distribution_server *servers;
    struct buffer package;
    struct loader_command command; /* the fields that all loaders get */
} distribution;

static struct condition source_changed, activity_ended;

struct distribution_client distribution_join(bool uses_peers)
{
    distribution.client_count++;
    distribution.pending_count += uses_peers;
    return (struct distribution_client){.is_pending = uses_peers};
}

static void release_source(struct distribution_client *client)
{
    if (!client->server && !client->is_seed)
        return;
    if (client->server)
        STEAL(client->server)->client_count--;
    distribution.seed_count -= client->is_seed;
    client->is_seed = false;
    distribution.last_activity_time = clock_now();
    condition_wake(&source_changed);
}

void distribution_withdraw(struct distribution_client *client)
{
    release_source(client);
    distribution.pending_count -= client->is_pending;
    client->is_pending = false;
    if (distribution.pending_count == 0)
        condition_wake(&activity_ended);
}

void distribution_leave(struct distribution_client *client)
{
    distribution_withdraw(client);
    if (--distribution.client_count > 0)
        return;
    while (distribution.servers) {
        autofree struct distribution_server *server = distribution.servers;
        distribution.servers = server->next;
    }
    buffer_clear(&distribution.package);
    distribution = (struct distribution){};
}

static void encrypt_package(void)
{
    struct loader_command *command = &distribution.command;
    size_t length = 0;
    const uint8_t *compressed = agent_image_get_compressed(&length);
    command->package_size = (uint32_t)length + GCM_DIGEST_SIZE;
    arc4random_buf(command->key, sizeof command->key);
    arc4random_buf(command->token, sizeof command->token);

    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, length, compressed);
    sha256_digest(&hash, sizeof command->digest, command->digest);

    uint8_t *package = (uint8_t *)buffer_reserve(&distribution.package, command->package_size);
    struct gcm_aes128_ctx cipher;
    gcm_aes128_set_key(&cipher, command->key);
    gcm_aes128_set_iv(&cipher, GCM_IV_SIZE, (uint8_t[GCM_IV_SIZE]){});
    gcm_aes128_encrypt(&cipher, length, package, compressed);
    gcm_aes128_digest(&cipher, GCM_DIGEST_SIZE, package + length);
    buffer_resize(&distribution.package, command->package_size);
}

/* Returns the running server with the fewest clients, or NULL. */
static struct distribution_server *find_server(void)
{
    struct distribution_server *best = nullptr;
    for (struct distribution_server *item = distribution.servers; item; item = item->next) {
        if (item->port != 0 && (!best || item->client_count < best->client_count))
            best = item;
    }
    return best;
}

/* Sets `client->server`, or leaves it NULL if the controller is to send the package. */
[[nodiscard]] static int wait_for_server(struct distribution_client *client, struct error *err)
{
    for (;;) {
        struct distribution_server *server = find_server();
        if (server && server->client_count < MAX_CLIENTS_PER_SERVER) {
            server->client_count++;
            client->server = server;
            return 0;
        }
        double deadline = distribution.last_activity_time + SEED_TIMEOUT_S;
        if ((!server && distribution.seed_count == 0) || clock_now() >= deadline)
            return 0;
        if (condition_wait_until(&source_changed, deadline, err) < 0)
            return -1;
    }
}

const struct buffer *distribution_assign_source(struct distribution_client *client,
                                                struct loader_command *command, struct error *err)
{
    release_source(client);
    if (distribution.package.length == 0)
        encrypt_package();
    if (client->is_pending && !client->has_tried_peer && wait_for_server(client, err) < 0)
        return nullptr;
    *command = distribution.command;
    command->serves = client->is_pending && distribution.pending_count > 1;
    distribution.last_activity_time = clock_now();
    if (client->server) {
        client->has_tried_peer = true;
        command->peer_port = client->server->port;
        memcpy(command->peer_address, client->server->address, sizeof command->peer_address);
    } else if (command->serves) {
        client->is_seed = true;
        distribution.seed_count++;
    }
    return &distribution.package;
}

int distribution_serve(struct distribution_client *client, const char *port_and_address,
                       struct error *err)
{
    distribution_withdraw(client);
    char *address = nullptr;
    unsigned long port = strtoul(port_and_address, &address, 10);
    if (port == 0 || port > UINT16_MAX || *address++ != ' ' || strlen(address) >= INET6_ADDRSTRLEN)
        return 0;
    struct distribution_server *server = xmalloc(sizeof *server);
    *server = (struct distribution_server){.port = (uint16_t)port, .next = distribution.servers};
    memcpy(server->address, address, strlen(address));
    distribution.servers = server;

    int status = 0;
    while (status == 0 && distribution.pending_count > 0 &&
           clock_now() < distribution.last_activity_time + IDLE_TIMEOUT_S)
        status = condition_wait_until(&activity_ended,
                                      distribution.last_activity_time + IDLE_TIMEOUT_S, err);
    server->port = 0;
    condition_wake(&source_changed);
    return status;
}
