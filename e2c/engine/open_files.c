#include "open_files.h"

#include "e2c/base/event.h"
#include "e2c/provider/provider.h"

#include <sys/resource.h>

/* A connection takes two. A gateway takes one more, and a task's output or a transfer up
 * to three. */
enum { MIN_PER_NODE = 2, MIN_BASE = 12, RECOMMENDED_PER_NODE = 6, RECOMMENDED_BASE = 64 };

static size_t count_remote_nodes(const struct scenario *scenario)
{
    size_t count = 0;
    for (size_t i = 0; i < scenario->service_count; i++) {
        const struct service *service = &scenario->services[i];
        count += provider_find(service->testbed->name)->is_disposable ? 0 : service->quantity;
    }
    return count;
}

int open_files_check(const struct scenario *scenario, struct error *err)
{
    size_t count = count_remote_nodes(scenario);
    size_t recommended = RECOMMENDED_PER_NODE * count + RECOMMENDED_BASE;
    struct rlimit limit;
    if (count == 0 || getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_cur >= recommended)
        return 0;
    error_set(err, "%zu node%s may need %zu open files, and the limit is %ju", count,
              count == 1 ? "" : "s", recommended, (uintmax_t)limit.rlim_cur);
    error_hint(err, "raise the hard limit (ulimit -Hn; 'nofile' in /etc/security/limits.conf)");
    if (limit.rlim_cur < MIN_PER_NODE * count + MIN_BASE)
        return error_status(err, STATUS_TESTBED);
    event_message("warning", err->location, err->message, err->hint);
    error_clear(err);
    return 0;
}
