#include "sampler.h"

#include <unistd.h>

[[nodiscard]] static int send_record(const struct sample_record *record, void *request,
                                     struct error *err)
{
    return request_write_item(
        request, MESSAGE_REF(monitor_event, &(struct monitor_event){.record = record}), err);
}

int serve_monitor(struct request *request, const struct sampler_settings *args, struct empty *,
                  struct error *err)
{
    scoped(sampler) struct sampler *sampler = sampler_create(args, getppid());
    return sampler_run(sampler, request_get_fd(request), send_record, request, err);
}
