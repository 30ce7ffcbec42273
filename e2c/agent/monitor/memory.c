/* Memory of the machine, of its control groups, and of each NUMA node. */
#include "source.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <string.h>
#include <sys/statvfs.h>

static const struct group_files {
    const char *mount;
    const char *limit;
    const char *usage;
    const char *cache[2]; /* in memory.stat: what the kernel reclaims before an OOM kill */
} group_versions[] = {
    {"/sys/fs/cgroup", "memory.max", "memory.current", {"active_file ", "inactive_file "}},
    {"/sys/fs/cgroup/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_active_file ", "total_inactive_file "}},
};

static double get_machine_memory(struct sample *sample)
{
    return 1024 * parse_number_after(sample_read(sample, "/proc/meminfo"), "MemTotal:");
}

/* Any group above this process's may set the limit, as a Slurm job's does for its steps. */
static void add_limited_groups(struct sample *sample, size_t version, const char *cgroup_path,
                               struct value *groups)
{
    const struct group_files *files = &group_versions[version];
    double size = get_machine_memory(sample);
    autofree char *group = xstrdup(text_equal(cgroup_path, "/") ? "" : cgroup_path);
    for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
        *end = '\0';
        double limit = sample_read_number(sample, "%s%s/%s", files->mount, group, files->limit);
        if (limit < size)
            list_add(groups,
                     MAP({"folder", value_printf("%s%s", files->mount, group)},
                         {"limit", value_float(limit)}, {"version", value_int((int64_t)version)}));
    }
}

static void find_groups(struct sample *sample, struct value *groups)
{
    autovalue struct value *lines =
        text_split(sample_read(sample, "/proc/self/cgroup") ?: "", '\n');
    LIST_EACH (item, lines) {
        const char *line = value_get_text(item);
        const char *old = strstr(line, ":memory:");
        if (text_starts_with(line, "0::"))
            add_limited_groups(sample, 0, line + strlen("0::"), groups);
        else if (old)
            add_limited_groups(sample, 1, old + strlen(":memory:"), groups);
    }
}

double memory_measure_size(struct sample *sample)
{
    autovalue struct value *groups = value_list();
    find_groups(sample, groups);
    double size = get_machine_memory(sample);
    LIST_EACH (group, groups)
        size = fmin(size, map_get_float(group, "limit", size));
    return size;
}

static struct memory_status measure_cgroup_memory(struct sample *sample, const struct value *groups)
{
    struct memory_status minimum = {.available_bytes = NAN};
    LIST_EACH (group, groups) {
        const struct group_files *files = &group_versions[map_get_int(group, "version", 0)];
        const char *directory = map_get_text(group, "folder");
        double limit = map_get_float(group, "limit", 0);
        double available = limit - sample_read_number(sample, "%s/%s", directory, files->usage);
        const char *stat = sample_read(sample, "%s/memory.stat", directory);
        available += fmax(parse_number_after(stat, files->cache[0]) +
                              parse_number_after(stat, files->cache[1]),
                          0);
        if (!isnan(available) && !(available >= minimum.available_bytes))
            minimum = (struct memory_status){
                .available_bytes = fmax(available, 0), .limit_bytes = limit, .is_cgroup = true};
    }
    return minimum;
}

static struct memory_status measure_machine_memory(const char *meminfo)
{
    double available = parse_number_after(meminfo, "MemAvailable:");
    if (isnan(available)) /* before Linux 3.14 */
        available =
            parse_number_after(meminfo, "MemFree:") + parse_number_after(meminfo, "Cached:");
    return (struct memory_status){.available_bytes = 1024 * available,
                                  .limit_bytes = 1024 * parse_number_after(meminfo, "MemTotal:")};
}

/* Reports the smaller of `machine` and `group`, on which the controller bases its warnings. */
static double store_memory_status(struct sample *sample, struct memory_status machine,
                                  struct memory_status group)
{
    sample->memory = group.available_bytes < machine.available_bytes ? group : machine;
    return sample->memory.available_bytes;
}

static void put_available(struct sample *sample, double bytes)
{
    sample_put(sample, METRIC_MEMORY_AVAILABLE, "", bytes);
    if (bytes < map_get_float(sample->totals, "min_available_bytes", INFINITY))
        map_set(sample->totals, "min_available_bytes", value_float(bytes));
}

static double get_shm_used(const struct sample *sample)
{
    autofree char *path = xasprintf("%s/dev/shm", sample->root);
    struct statvfs shm;
    return statvfs(path, &shm) < 0 ? NAN
                                   : (double)(shm.f_blocks - shm.f_bfree) * (double)shm.f_frsize;
}

static const char *read_memory(struct sample *sample, const struct value *groups)
{
    struct memory_status group = measure_cgroup_memory(sample, groups);
    const char *text = sample_read(sample, "/proc/meminfo");
    struct memory_status machine = measure_machine_memory(text);
    if (isnan(machine.available_bytes))
        return "/proc/meminfo cannot be read";
    double swap = parse_number_after(text, "SwapTotal:");
    sample_put(sample, METRIC_MEMORY_USED, "", machine.limit_bytes - machine.available_bytes);
    put_available(sample, store_memory_status(sample, machine, group));
    sample_put(sample, METRIC_MEMORY_FREE, "", 1024 * parse_number_after(text, "MemFree:"));
    if (swap > 0)
        sample_put(sample, METRIC_MEMORY_SWAP, "",
                   1024 * (swap - parse_number_after(text, "SwapFree:")));
    sample_put(sample, METRIC_MEMORY_SHM, "", get_shm_used(sample));
    return nullptr;
}

/* Available memory is specific to the node only if it has its own limit. */
static const char *read_node_memory(struct sample *sample, const struct value *groups)
{
    struct memory_status group = measure_cgroup_memory(sample, groups);
    store_memory_status(sample, measure_machine_memory(sample_read(sample, "/proc/meminfo")),
                        group);
    double shm = get_shm_used(sample);
    sample_put(sample, METRIC_MEMORY_USED, "",
               sample->node->anonymous + fmax(shm, sample->node->max_shared));
    put_available(sample, group.available_bytes);
    sample_put(sample, METRIC_MEMORY_SHM, "", shm);
    return nullptr;
}

const struct source memory_source = {find_groups, read_memory, read_node_memory};

static void find_numa_nodes(struct sample *sample, struct value *nodes)
{
    double huge_page = parse_number_after(sample_read(sample, "/proc/meminfo"), "Hugepagesize:");
    autovalue struct value *directories =
        sample_glob(sample, "/sys/devices/system/node/node[0-9]*");
    LIST_EACH (directory, directories)
        list_add(nodes,
                 MAP({"folder", value_ref(directory)}, {"huge_page", value_float(huge_page)}));
}

static void read_numa_node(struct sample *sample, const struct value *node)
{
    const char *directory = map_get_text(node, "folder");
    const char *number = path_get_basename(directory) + strlen("node");
    const char *text = sample_read(sample, "%s/meminfo", directory);
    double reserved =
        map_get_float(node, "huge_page", 0) * (parse_number_after(text, "HugePages_Total:") -
                                               parse_number_after(text, "HugePages_Free:"));
    sample_put(sample, METRIC_NUMA_USED, number, 1024 * parse_number_after(text, "MemUsed:"));
    sample_put(sample, METRIC_NUMA_FREE, number, 1024 * parse_number_after(text, "MemFree:"));
    sample_put(sample, METRIC_NUMA_FILE, number, 1024 * parse_number_after(text, "FilePages:"));
    sample_put(sample, METRIC_NUMA_ANONYMOUS, number,
               1024 * parse_number_after(text, "AnonPages:"));
    sample_put(sample, METRIC_NUMA_HUGE, number,
               1024 * (parse_number_after(text, "AnonHugePages:") + fmax(reserved, 0)));
    text = sample_read(sample, "%s/numastat", directory);
    sample_put_rate(sample, METRIC_NUMA_HITS, number, parse_number_after(text, "numa_hit "));
    sample_put_rate(sample, METRIC_NUMA_MISSES, number, parse_number_after(text, "numa_miss "));
    sample_put_rate(sample, METRIC_NUMA_FOREIGN, number, parse_number_after(text, "numa_foreign "));
}

static const char *read_numa(struct sample *sample, const struct value *nodes)
{
    LIST_EACH (node, nodes)
        read_numa_node(sample, node);
    return value_get_count(nodes) ? nullptr : "the kernel shows no NUMA nodes";
}

const struct source numa_source = {find_numa_nodes, read_numa};
