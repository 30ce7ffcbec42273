/* The resources available to a program on this node: the facts that plugins get. */
#include "../accounts.h"
#include "../handshake.h"
#include "../monitor/source.h"
#include "../operation.h"
#include "facts.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <unistd.h>

int64_t count_cores(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : get_nprocs();
}

int64_t get_usable_memory(void)
{
    struct sysinfo system = {0};
    sysinfo(&system);
    struct sample sample = {.root = ""};
    double allowed = memory_measure_size(&sample); /* NAN without /proc */
    sample_clear(&sample);
    return (int64_t)fmin((double)(system.totalram * system.mem_unit), allowed);
}

static struct value *rlimit_to_value(rlim_t limit)
{
    return value_int(limit > INT64_MAX ? INT64_MAX : (int64_t)limit);
}

int serve_resources(struct request *, const struct empty *, struct facts_reply *reply,
                    struct error *)
{
    struct rlimit memlock = {0};
    struct statvfs shm = {0};
    getrlimit(RLIMIT_MEMLOCK, &memlock);
    statvfs("/dev/shm", &shm);
    autoaccount struct account account = {0};
    autoerror struct error ignored = {0};
    autofree char *id = xasprintf("%u", geteuid());
    (void)account_find(id, &account, &ignored);

    automessage struct handshake_info handshake = handshake_create();
    struct value *facts = message_to_value(MESSAGE_REF(handshake_info, &handshake));
    map_remove(facts, "directory");
    map_set(facts, "folder", value_string(handshake.directory));
    struct value *addresses = value_list();
    for (size_t i = 0; i < handshake.interfaces_count; i++)
        list_add(addresses, value_string(handshake.interfaces[i].address));
    map_set(facts, "addresses", addresses);
    map_set(facts, "user", value_string(account.name ?: id));
    map_set(facts, "cores", value_int(count_cores()));
    map_set(facts, "memory_bytes", value_int(get_usable_memory()));
    map_set(facts, "memlock_bytes", rlimit_to_value(memlock.rlim_cur));
    map_set(facts, "memlock_hard_bytes", rlimit_to_value(memlock.rlim_max));
    map_set(facts, "shm_bytes", value_int((int64_t)(shm.f_frsize * shm.f_bavail)));
    reply->facts = MESSAGE_OWN(reply, facts);
    return 0;
}
