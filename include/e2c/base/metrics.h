/* Monitoring metrics, grouped in modules that are enabled individually. */
#pragma once

#include "e2c/base/value.h"

enum module {
    MODULE_CPU,
    MODULE_PROCESS,
    MODULE_MEMORY,
    MODULE_NUMA,
    MODULE_NETWORK,
    MODULE_DISK,
    MODULE_INFINIBAND,
    MODULE_LUSTRE,
    MODULE_POWER,
    MODULE_TEMPERATURE,
    MODULE_GPU,
    MODULE_COUNT,
};

/* A set of modules is a bit mask. */
#define MODULE_BIT(module) (1U << (module))
#define ALL_MODULES (MODULE_BIT(MODULE_COUNT) - 1)

extern const char *const module_names[]; /* NULL-terminated */

/* Parses the list `names`: either modules to enable, or "-name" items to remove from `*modules`.
 * Accepts Remora's module names, and appends those that e2c does not implement to `unsupported`. */
[[nodiscard]] int modules_parse(const struct value *names, unsigned *modules,
                                struct value *unsupported, struct error *err);

NEVER_NULL struct value *modules_to_names(unsigned modules);

/* Parses a sampling period such as "0.5" or "500ms", from 0.1 s to one day. */
[[nodiscard]] int parse_period(const char *text, double *seconds, struct error *err);

/* Formats `bytes` for display, as in "500 MiB". */
NEVER_NULL char *format_memory(double bytes);

#define METRICS(X)                                                                                 \
    X(CPU_BUSY, CPU, "cpu.busy", "percent", "CPU busy")                                            \
    X(CPU_USER, CPU, "cpu.user", "percent", "CPU in user mode")                                    \
    X(CPU_SYSTEM, CPU, "cpu.system", "percent", "CPU in the kernel")                               \
    X(CPU_IOWAIT, CPU, "cpu.iowait", "percent", "CPU waiting for I/O")                             \
    X(CPU_STEAL, CPU, "cpu.steal", "percent", "CPU taken by the hypervisor")                       \
    X(CORE_BUSY, CPU, "core.busy", "percent", "Core busy")                                         \
    X(CORE_SYSTEM, CPU, "core.system", "percent", "Core in the kernel")                            \
    X(PROCESS_CPU, PROCESS, "process.cpu", "percent", "Processes' CPU (100 % is one core)")        \
    X(PROCESS_RSS, PROCESS, "process.rss", "bytes", "Processes' resident memory")                  \
    X(PROCESS_RSS_PEAK, PROCESS, "process.rss_peak", "bytes", "Processes' peak resident memory")   \
    X(PROCESS_VIRTUAL, PROCESS, "process.virtual", "bytes", "Processes' virtual memory")           \
    X(PROCESS_SHARED, PROCESS, "process.shared", "bytes", "Processes' shared memory")              \
    X(PROCESS_READ, PROCESS, "process.read", "bytes/s", "Processes' reads from storage")           \
    X(PROCESS_WRITTEN, PROCESS, "process.written", "bytes/s", "Processes' writes to storage")      \
    X(PROCESS_COUNT, PROCESS, "process.count", "count", "Processes")                               \
    X(MEMORY_USED, MEMORY, "memory.used", "bytes", "Memory used")                                  \
    X(MEMORY_AVAILABLE, MEMORY, "memory.available", "bytes", "Memory available")                   \
    X(MEMORY_FREE, MEMORY, "memory.free", "bytes", "Memory free")                                  \
    X(MEMORY_SWAP, MEMORY, "memory.swap", "bytes", "Swap used")                                    \
    X(MEMORY_SHM, MEMORY, "memory.shm", "bytes", "/dev/shm used")                                  \
    X(NUMA_USED, NUMA, "numa.used", "bytes", "NUMA memory used")                                   \
    X(NUMA_FREE, NUMA, "numa.free", "bytes", "NUMA memory free")                                   \
    X(NUMA_FILE, NUMA, "numa.file", "bytes", "NUMA file pages")                                    \
    X(NUMA_ANONYMOUS, NUMA, "numa.anonymous", "bytes", "NUMA anonymous pages")                     \
    X(NUMA_HUGE, NUMA, "numa.huge", "bytes", "NUMA huge pages")                                    \
    X(NUMA_HITS, NUMA, "numa.hits", "1/s", "NUMA hits")                                            \
    X(NUMA_MISSES, NUMA, "numa.misses", "1/s", "NUMA misses")                                      \
    X(NUMA_FOREIGN, NUMA, "numa.foreign", "1/s", "NUMA foreign pages")                             \
    X(NETWORK_RECEIVED, NETWORK, "network.received", "bytes/s", "Network received")                \
    X(NETWORK_SENT, NETWORK, "network.sent", "bytes/s", "Network sent")                            \
    X(NETWORK_PACKETS_RECEIVED, NETWORK, "network.packets_received", "1/s", "Packets received")    \
    X(NETWORK_PACKETS_SENT, NETWORK, "network.packets_sent", "1/s", "Packets sent")                \
    X(NETWORK_ERRORS, NETWORK, "network.errors", "1/s", "Network errors")                          \
    X(NETWORK_DROPS, NETWORK, "network.drops", "1/s", "Packets dropped")                           \
    X(DISK_READ, DISK, "disk.read", "bytes/s", "Disk reads")                                       \
    X(DISK_WRITTEN, DISK, "disk.written", "bytes/s", "Disk writes")                                \
    X(DISK_OPERATIONS, DISK, "disk.operations", "1/s", "Disk operations")                          \
    X(DISK_BUSY, DISK, "disk.busy", "percent", "Disk busy")                                        \
    X(IB_RECEIVED, INFINIBAND, "infiniband.received", "bytes/s", "InfiniBand received")            \
    X(IB_SENT, INFINIBAND, "infiniband.sent", "bytes/s", "InfiniBand sent")                        \
    X(IB_PACKETS_RECEIVED, INFINIBAND, "infiniband.packets_received", "1/s",                       \
      "InfiniBand packets received")                                                               \
    X(IB_PACKETS_SENT, INFINIBAND, "infiniband.packets_sent", "1/s", "InfiniBand packets sent")    \
    X(LUSTRE_READ, LUSTRE, "lustre.read", "bytes/s", "Lustre reads")                               \
    X(LUSTRE_WRITTEN, LUSTRE, "lustre.written", "bytes/s", "Lustre writes")                        \
    X(LUSTRE_OPERATIONS, LUSTRE, "lustre.operations", "1/s", "Lustre operations")                  \
    X(LNET_RECEIVED, LUSTRE, "lnet.received", "bytes/s", "LNet received")                          \
    X(LNET_SENT, LUSTRE, "lnet.sent", "bytes/s", "LNet sent")                                      \
    X(POWER_DRAW, POWER, "power.draw", "watts", "Power")                                           \
    X(TEMPERATURE, TEMPERATURE, "temperature.reading", "celsius", "Temperature")                   \
    X(GPU_BUSY, GPU, "gpu.busy", "percent", "GPU busy")                                            \
    X(GPU_MEMORY_BUSY, GPU, "gpu.memory_busy", "percent", "GPU memory busy")                       \
    X(GPU_MEMORY, GPU, "gpu.memory", "bytes", "GPU memory used")                                   \
    X(GPU_POWER, GPU, "gpu.power", "watts", "GPU power")                                           \
    X(GPU_TEMPERATURE, GPU, "gpu.temperature", "celsius", "GPU temperature")

#define METRIC_ID(id, ...) METRIC_##id,
enum metric { METRICS(METRIC_ID) METRIC_COUNT };

struct metric_description {
    enum module module;
    const char *name;
    const char *unit;
    const char *label;
};

extern const struct metric_description metric_descriptions[METRIC_COUNT];
