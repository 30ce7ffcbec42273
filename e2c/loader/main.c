/* e2c-loader: see protocol/loader.h. It links to musl and not to base/, since every host receives
 * it uncompressed, and a static glibc alone would be five times its size. */
#include "e2c/netem/unshaped.h"
#include "e2c/protocol/loader.h"

#include <errno.h>
#include <fcntl.h>
#include <lzma.h>
#include <nettle/memops.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum {
    CONNECT_TIMEOUT_MS = 1500,
    PEER_TIMEOUT_MS = 3000,
    NO_TIMEOUT = -1,
    OUTPUT_BUFFER_SIZE = 64 << 10,
};

struct package {
    struct loader_command command;
    uint8_t *ciphertext;
    uint8_t *compressed; /* command.package_size - GCM_DIGEST_SIZE bytes */
};

[[noreturn]] static void exit_with_error(const char *message)
{
    fprintf(stderr, "e2c-loader: %s\n", message);
    exit(1);
}

static int64_t get_time_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (now.tv_sec * 1000LL) + (now.tv_nsec / 1000000);
}

/* Reads (POLLIN) or writes (POLLOUT) all `length` bytes. `timeout_ms` bounds the total time. */
[[nodiscard]] static bool transfer_all(int fd, short direction, void *bytes, size_t length,
                                       int timeout_ms)
{
    int64_t deadline_ms = get_time_ms() + timeout_ms;
    for (uint8_t *cursor = bytes; length > 0;) {
        int64_t remaining_ms =
            timeout_ms == NO_TIMEOUT ? NO_TIMEOUT : MAX(deadline_ms - get_time_ms(), 0);
        if (poll(&(struct pollfd){fd, direction}, 1, (int)remaining_ms) <= 0)
            return false;
        ssize_t count = direction == POLLIN ? read(fd, cursor, length) : write(fd, cursor, length);
        if (count <= 0)
            return false;
        cursor += count;
        length -= (size_t)count;
    }
    return true;
}

static void read_from_controller(void *bytes, size_t length)
{
    if (!transfer_all(STDIN_FILENO, POLLIN, bytes, length, NO_TIMEOUT))
        exit_with_error("the controller closed the connection");
}

/* Fills `compressed`, and returns whether both the tag and the digest match. */
[[nodiscard]] static bool decrypt_package(const struct package *package)
{
    size_t length = package->command.package_size - GCM_DIGEST_SIZE;
    uint8_t tag[GCM_DIGEST_SIZE], digest[SHA256_DIGEST_SIZE];
    struct gcm_aes128_ctx cipher;
    gcm_aes128_set_key(&cipher, package->command.key);
    gcm_aes128_set_iv(&cipher, GCM_IV_SIZE, (uint8_t[GCM_IV_SIZE]){});
    gcm_aes128_decrypt(&cipher, length, package->compressed, package->ciphertext);
    gcm_aes128_digest(&cipher, sizeof tag, tag);
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, length, package->compressed);
    sha256_digest(&hash, sizeof digest, digest);
    return memeql_sec(tag, package->ciphertext + length, sizeof tag) &&
           memcmp(digest, package->command.digest, sizeof digest) == 0;
}

[[nodiscard]] static bool fetch_from_peer(struct package *package)
{
    struct loader_command *command = &package->command;
    int fd = unshaped_connect(command->peer_address, command->peer_port, CONNECT_TIMEOUT_MS);
    if (fd < 0)
        return false;
    bool is_complete =
        transfer_all(fd, POLLOUT, command->token, sizeof command->token, PEER_TIMEOUT_MS) &&
        transfer_all(fd, POLLIN, package->ciphertext, command->package_size, PEER_TIMEOUT_MS);
    close(fd);
    return is_complete && decrypt_package(package);
}

static void receive_package(struct package *package)
{
    struct loader_command *command = &package->command;
    do {
        dprintf(STDOUT_FILENO, "\n" BOOTSTRAP_MARK "fetch\n");
        read_from_controller(command, sizeof *command);
        free(package->ciphertext);
        package->ciphertext = calloc(2, command->package_size);
        if (!package->ciphertext)
            exit_with_error("out of memory");
        package->compressed = package->ciphertext + command->package_size;
    } while (command->peer_port != 0 && !fetch_from_peer(package));
    if (command->peer_port != 0)
        return;
    read_from_controller(package->ciphertext, command->package_size);
    if (!decrypt_package(package))
        exit_with_error("the agent does not match its digest");
}

/* fork(), with a child that is killed when its parent exits. */
static pid_t fork_dependent(void)
{
    pid_t parent = getpid(), pid = fork();
    if (pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent))
        _exit(1);
    return pid;
}

[[noreturn]] static void serve_client(int fd, const struct package *package)
{
    uint8_t token[LOADER_TOKEN_SIZE];
    _exit(!transfer_all(fd, POLLIN, token, sizeof token, PEER_TIMEOUT_MS) ||
          !memeql_sec(token, package->command.token, sizeof token) ||
          !transfer_all(fd, POLLOUT, package->ciphertext, package->command.package_size,
                        PEER_TIMEOUT_MS));
}

/* Serves from child processes until this process exits. Returns the port, or 0. */
static uint16_t start_server(const char *address, const struct package *package)
{
    uint16_t port = 0;
    int listener = unshaped_listen(address, &port);
    if (listener < 0)
        return 0;
    pid_t server = fork_dependent();
    if (server != 0) {
        close(listener);
        return server > 0 ? port : 0;
    }
    signal(SIGCHLD, SIG_IGN);
    while (poll(&(struct pollfd){listener, POLLIN}, 1, NO_TIMEOUT) > 0) {
        int fd = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK);
        if (fd < 0)
            continue;
        if (fork_dependent() == 0)
            serve_client(fd, package);
        close(fd);
    }
    _exit(1);
}

/* Returns an error message, or NULL. */
static const char *write_agent(const struct package *package, const char *path)
{
    static uint8_t output[OUTPUT_BUFFER_SIZE];
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0700);
    if (fd < 0)
        return strerror(errno);
    lzma_stream stream = {.next_in = package->compressed,
                          .avail_in = package->command.package_size - GCM_DIGEST_SIZE};
    lzma_ret status = lzma_stream_decoder(&stream, UINT64_MAX, 0);
    while (status == LZMA_OK) {
        stream.next_out = output;
        stream.avail_out = sizeof output;
        status = lzma_code(&stream, LZMA_FINISH);
        if (!transfer_all(fd, POLLOUT, output, sizeof output - stream.avail_out, NO_TIMEOUT))
            return strerror(errno);
    }
    if (close(fd) < 0)
        return strerror(errno);
    return status == LZMA_STREAM_END ? nullptr : "cannot decompress the agent";
}

int main(int argc, char **argv)
{
    static struct package package;
    if (argc != 3)
        exit_with_error("usage: e2c-loader OUTPUT_PATH LISTEN_ADDRESS");
    signal(SIGPIPE, SIG_IGN);
    receive_package(&package);
    if (package.command.serves)
        dprintf(STDOUT_FILENO, "\n" BOOTSTRAP_MARK "serving %d %s\n",
                start_server(argv[2], &package), argv[2]);
    const char *failure = write_agent(&package, argv[1]);
    /* Also after a failure, so that the shell's next attempt finds no stale input. */
    if (package.command.serves)
        read_from_controller(&(char){}, 1);
    if (failure)
        exit_with_error(failure);
    return 0;
}
