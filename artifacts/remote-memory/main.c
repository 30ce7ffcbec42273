#include "remote_memory.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRED UINT64_MAX

static _Noreturn void exit_with_error(const char *subject, const char *reason)
{
    printf("[FATAL] %s: %s\n", subject, reason);
    _Exit(1);
}

void require_success(bool succeeded, const char *action)
{
    if (!succeeded)
        exit_with_error(action, strerror(errno));
}

void require_equal(uint64_t actual, uint64_t expected, const char *description)
{
    if (actual == expected)
        return;
    char reason[80];
    snprintf(reason, sizeof reason, "%" PRIu64 " where %" PRIu64 " was due", actual, expected);
    exit_with_error(description, reason);
}

struct rdma_cm_id *endpoint_create(const struct settings *settings, uint64_t id, bool is_listener)
{
    char name[32], port[32];
    snprintf(name, sizeof name, "node%" PRIu64, id);
    snprintf(port, sizeof port, "%" PRIu64, settings->port);
    struct rdma_addrinfo hints = {.ai_flags = is_listener ? RAI_PASSIVE : 0,
                                  .ai_family = AF_INET,
                                  .ai_port_space = RDMA_PS_TCP};
    struct rdma_addrinfo *addresses = NULL;
    if (rdma_getaddrinfo(name, port, &hints, &addresses) != 0)
        exit_with_error(name, "the name does not resolve");
    struct ibv_qp_init_attr pair = {
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1};
    struct rdma_cm_id *endpoint = NULL;
    require_success(rdma_create_ep(&endpoint, addresses, NULL, &pair) == 0, name);
    rdma_freeaddrinfo(addresses);
    return endpoint;
}

static uint64_t read_number(const char *flag, const char *text)
{
    char *end = NULL;
    uint64_t number = strtoull(text, &end, 10);
    if (end == text || *end || *text == '-')
        exit_with_error(flag, "needs a whole number");
    return number;
}

static struct settings read_settings(int argc, char **argv)
{
    struct settings settings = {0};
    /* Flags with a NULL `position` configure parts of Remus that this program lacks, and are
     * ignored. */
    const struct {
        const char *name;
        uint64_t *position, fallback;
    } flags[] = {
        {"--node-id", &settings.node_id, REQUIRED},
        {"--first-mn-id", &settings.first_mn, REQUIRED},
        {"--last-mn-id", &settings.last_mn, REQUIRED},
        {"--first-cn-id", &settings.first_cn, REQUIRED},
        {"--last-cn-id", &settings.last_cn, REQUIRED},
        {"--mn-port", &settings.port, REQUIRED},
        {"--cn-threads", &settings.threads, REQUIRED},
        {"--seg-size", &settings.segment_log, 20},
        {"--segs-per-mn", &settings.segments, 2},
        {"--rounds", &settings.rounds, 100},
        {"--qp-lanes", NULL, 0},
        {"--qp-sched-pol", NULL, 0},
        {"--alloc-pol", NULL, 0},
        {"--cn-thread-bufsz", NULL, 0},
        {"--cn-ops-per-thread", NULL, 0},
        {"--cn-wrs-per-seq", NULL, 0},
    };
    const size_t count = sizeof flags / sizeof flags[0];
    for (size_t i = 0; i < count; i++) {
        if (flags[i].position)
            *flags[i].position = flags[i].fallback;
    }
    for (int index = 1; index < argc; index += 2) {
        size_t i = 0;
        while (i < count && strcmp(flags[i].name, argv[index]) != 0)
            i++;
        if (i == count || index + 1 == argc)
            exit_with_error(argv[index], i == count ? "unknown flag" : "needs a value");
        if (flags[i].position)
            *flags[i].position = read_number(argv[index], argv[index + 1]);
    }
    for (size_t i = 0; i < count; i++) {
        if (flags[i].position && *flags[i].position == REQUIRED)
            exit_with_error(flags[i].name, "is required");
    }
    if (settings.threads == 0 || settings.rounds == 0 || settings.segment_log > 47)
        exit_with_error("--cn-threads, --rounds or --seg-size", "is out of range");
    return settings;
}

static void *serve_memory(void *settings)
{
    memory_node_run(settings);
    return NULL;
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct settings settings = read_settings(argc, argv);
    bool has_memory = settings.node_id >= settings.first_mn && settings.node_id <= settings.last_mn;
    pthread_t server = {0};
    if (has_memory) {
        errno = pthread_create(&server, NULL, serve_memory, &settings);
        require_success(errno == 0, "starting a thread");
    }
    if (settings.node_id >= settings.first_cn && settings.node_id <= settings.last_cn)
        compute_node_run(&settings);
    if (has_memory)
        pthread_join(server, NULL);
    return 0;
}
