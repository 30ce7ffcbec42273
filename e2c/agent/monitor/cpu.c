/* CPU usage of the machine and of the tracked processes. */
#include "source.h"

#include "e2c/base/text.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>

/* The numbers of a line of /proc/stat. */
enum { USER, NICE, SYSTEM, IDLE, IOWAIT, IRQ, SOFTIRQ, STEAL, TIME_FIELDS };

/* The CPUs that a control group mounted as in a container allows, or NAN. */
static double read_quota(struct sample *sample)
{
    double quota[2];
    numbers_read(sample_read(sample, "/sys/fs/cgroup/cpu.max") ?: "", quota, 2);
    if (quota[0] > 0)
        return quota[0] / quota[1];
    double share = sample_read_number(sample, "/sys/fs/cgroup/cpu/cpu.cfs_quota_us") /
                   sample_read_number(sample, "/sys/fs/cgroup/cpu/cpu.cfs_period_us");
    return share > 0 ? share : NAN;
}

double cpu_count_cores(struct sample *sample)
{
    double cores = 0;
    for (const char *cursor = sample_read(sample, "/proc/stat");
         cursor && (cursor = strstr(cursor, "\ncpu")); cursor++)
        cores++;
    cpu_set_t allowed;
    if ((sample->node || cores == 0) && sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        cores = CPU_COUNT(&allowed);
    return sample->node ? fmin(cores, read_quota(sample)) : cores;
}

/* `core` is "" for the total of all cores. Only the sum of idle and iowait is monotonic. */
static void put_times(struct sample *sample, const char *core, const double *ticks)
{
    double user =
        sample_update_counter(sample, METRIC_CPU_USER, core, ticks[USER] + ticks[NICE], 0).amount;
    double system = sample_update_counter(sample, METRIC_CPU_SYSTEM, core,
                                          ticks[SYSTEM] + ticks[IRQ] + ticks[SOFTIRQ], 0)
                        .amount;
    double rest =
        sample_update_counter(sample, METRIC_CPU_BUSY, core, ticks[IDLE] + ticks[IOWAIT], 0).amount;
    double steal = sample_update_counter(sample, METRIC_CPU_STEAL, core, ticks[STEAL], 0).amount;
    double percent = 100 / (user + system + rest + fmax(steal, 0));
    if (sample->interval_s < MIN_TIMED_INTERVAL_SECONDS)
        percent = NAN;
    if (*core) {
        sample_put(sample, METRIC_CORE_BUSY, core, (user + system) * percent);
        sample_put(sample, METRIC_CORE_SYSTEM, core, system * percent);
        return;
    }
    double iowait = sample_update_counter(sample, METRIC_CPU_IOWAIT, core, ticks[IOWAIT], 0).amount;
    sample_put(sample, METRIC_CPU_BUSY, "", (user + system) * percent);
    sample_put(sample, METRIC_CPU_USER, "", user * percent);
    sample_put(sample, METRIC_CPU_SYSTEM, "", system * percent);
    sample_put(sample, METRIC_CPU_IOWAIT, "", (iowait > rest ? rest : iowait) * percent);
    sample_put(sample, METRIC_CPU_STEAL, "", steal * percent);
}

static const char *read_cpu(struct sample *sample, const struct value *)
{
    char *rest = sample_read(sample, "/proc/stat");
    if (!rest || !text_starts_with(rest, "cpu"))
        return "/proc/stat cannot be read";
    for (char *line = nullptr; (line = strsep(&rest, "\n")) && text_starts_with(line, "cpu");) {
        const char *name = strsep(&line, " ");
        double ticks[TIME_FIELDS];
        numbers_read(line ?: "", ticks, TIME_FIELDS);
        put_times(sample, name + strlen("cpu"), ticks);
    }
    return nullptr;
}

/* In percent of one core. */
static double compute_load(struct sample *sample, enum metric metric, double seconds_spent)
{
    struct counter_delta delta = sample_update_counter(sample, metric, "", seconds_spent, 0);
    return delta.seconds < MIN_TIMED_INTERVAL_SECONDS ? NAN : 100 * delta.amount / delta.seconds;
}

static const char *read_node_cpu(struct sample *sample, const struct value *)
{
    const double *counters = sample->node->counters;
    double user = compute_load(sample, METRIC_CPU_USER, counters[COUNTER_USER_TIME]);
    double system = compute_load(sample, METRIC_CPU_SYSTEM, counters[COUNTER_SYSTEM_TIME]);
    /* Rounding to ticks can exceed the core count. */
    double cores = fmax(sample->cores, (user + system) / 100);
    sample_put(sample, METRIC_CPU_BUSY, "", (user + system) / cores);
    sample_put(sample, METRIC_CPU_USER, "", user / cores);
    sample_put(sample, METRIC_CPU_SYSTEM, "", system / cores);
    return nullptr;
}

const struct source cpu_source = {.read = read_cpu, .read_shared_kernel = read_node_cpu};

static const char *read_processes(struct sample *sample, const struct value *)
{
    const struct usage *usage = sample->command;
    if (!usage->is_known)
        return "/proc does not show this node's processes";
    double seconds = usage->counters[COUNTER_USER_TIME] + usage->counters[COUNTER_SYSTEM_TIME];
    sample_put(sample, METRIC_PROCESS_CPU, "", compute_load(sample, METRIC_PROCESS_CPU, seconds));
    sample_put(sample, METRIC_PROCESS_RSS, "", usage->resident);
    sample_put(sample, METRIC_PROCESS_RSS_PEAK, "", usage->peak_resident);
    sample_put(sample, METRIC_PROCESS_VIRTUAL, "", usage->virtual);
    sample_put(sample, METRIC_PROCESS_SHARED, "", usage->shared);
    sample_put(sample, METRIC_PROCESS_COUNT, "", usage->count);
    if (usage->has_io) {
        sample_put_rate(sample, METRIC_PROCESS_READ, "", usage->counters[COUNTER_READ_BYTES]);
        sample_put_rate(sample, METRIC_PROCESS_WRITTEN, "", usage->counters[COUNTER_WRITTEN_BYTES]);
    }
    return nullptr;
}

const struct source process_source = {.read = read_processes, .read_shared_kernel = read_processes};
