#include "../facts/facts.h"
#include "rdma.h"

#include "e2c/base/clock.h"
#include "e2c/base/text.h"

#include <inttypes.h>
#include <string.h>
#include <sys/resource.h>

int serve_rdma_devices(struct request *, const struct empty *, struct rdma_device_list *reply,
                       struct error *)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    reply->devices = MESSAGE_OWN(reply, rdma_describe_devices());
    reply->memlock_bytes = limit.rlim_cur < INT64_MAX ? (int64_t)limit.rlim_cur : INT64_MAX;
    return 0;
}

static int64_t get_available_bytes(void)
{
    static const char label[] = "MemAvailable:";
    autovalue struct value *lines = read_file_lines("/proc/meminfo");
    LIST_EACH (line, lines) {
        if (text_starts_with(value_get_text(line), label))
            return strtoll(value_get_text(line) + strlen(label), nullptr, 10) * 1024;
    }
    return INT64_MAX;
}

int serve_rdma_register(struct request *, const struct rdma_register_request *args,
                        struct rdma_register_reply *reply, struct error *err)
{
    int64_t bytes = args->size_bytes, available = get_available_bytes();
    /* Pinning more than is available would trigger the OOM killer. */
    if (bytes > available)
        return error_set(err,
                         "cannot register %" PRId64 " MiB: %" PRId64 " MiB of memory are available",
                         bytes >> 20, available >> 20);
    double start = clock_now();
    autoregion struct region region = {0};
    if (region_open(&region, args->device, (size_t)bytes, err) < 0)
        return -1;
    reply->duration_s = round((clock_now() - start) * 1e6) / 1e6;
    return 0;
}
