#include "sampler.h"

#include "../facts/facts.h"
#include "peaks.h"
#include "source.h"

#include "e2c/base/clock.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/protocol/clock_domain.h"

#include <errno.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

constexpr double FIND_EVERY_SECONDS = 60.0;

/* Processes are also scanned during the first period, at doubling intervals, to capture a short
 * command's memory. */
constexpr double FIRST_SCAN_SECONDS = 0.02;

/* Nothing here reaps a login or a job step, so its usage after the last scan is missed. */
constexpr double USER_SCAN_INTERVAL_SECONDS = 1.0;

/* The inode number of the initial pid namespace. */
constexpr unsigned FIRST_PID_NAMESPACE = 0xEFFFFFFCU;

static const struct source *const sources[MODULE_COUNT] = {
    [MODULE_CPU] = &cpu_source,
    [MODULE_PROCESS] = &process_source,
    [MODULE_MEMORY] = &memory_source,
    [MODULE_NUMA] = &numa_source,
    [MODULE_NETWORK] = &network_source,
    [MODULE_DISK] = &disk_source,
    [MODULE_INFINIBAND] = &infiniband_source,
    [MODULE_LUSTRE] = &lustre_source,
    [MODULE_POWER] = &power_source,
    [MODULE_TEMPERATURE] = &temperature_source,
    [MODULE_GPU] = &gpu_source,
};

struct sampler {
    struct sample sample;
    char *root;
    double clock_shift;
    unsigned modules;
    unsigned present; /* the modules that have measured something */
    struct value *files[MODULE_COUNT];
    double found_at;
    struct value *absent;      /* as last sent */
    struct processes *command; /* the tracked processes */
    struct processes *node;    /* all processes of a local node, if different; else NULL */
    double max_scan_interval;  /* maximum interval between two scans */
    bool follows_tasks;
};

static char *choose_root(const char *root)
{
    struct utsname system = {0};
    if (!root || uname(&system) < 0)
        return xstrdup("");
    autofree char *host_root = path_join(root, system.nodename);
    return path_is_directory(host_root) ? STEAL(host_root) : xstrdup(root);
}

static double read_clock_shift(const char *root)
{
    autofree char *path = path_join(root, "clock-offset");
    autofree char *line = *root ? read_first_line(path) : nullptr;
    return strtod(line ?: "0", nullptr);
}

static double get_seconds_since_boot(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static unsigned long get_pid_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : FIRST_PID_NAMESPACE;
}

int serve_read_clocks(struct request *, const struct read_clocks_request *args,
                      struct clock_readings *reply, struct error *)
{
    autofree char *root = choose_root(args->simulated_root);
    double shift = read_clock_shift(root);
    autofree char *boot_id = read_first_line("/proc/sys/kernel/random/boot_id");
    if (boot_id)
        reply->machine_id = MESSAGE_OWN(reply, xasprintf("%s/%lu", boot_id, get_pid_namespace()));
    reply->clock_domain = *root ? nullptr : clock_get_domain();
    reply->monotonic = clock_now() + shift;
    reply->boot = get_seconds_since_boot() + shift;
    reply->wall = clock_wall() + shift;
    return 0;
}

static bool is_local_node(void)
{
    autofree char *first = read_first_line("/proc/1/comm");
    return text_equal(first, "e2c-agent") && get_pid_namespace() != FIRST_PID_NAMESPACE;
}

static struct process_scope read_scope(const struct process_selection *selection, pid_t agent)
{
    if (!selection)
        return (struct process_scope){.agent = agent, .root = agent, .includes_existing = true};
    return (struct process_scope){.agent = agent,
                                  .root = selection->root_pid,
                                  .includes_existing = selection->includes_existing,
                                  .includes_user_processes = selection->includes_user,
                                  .job = selection->job};
}

struct sampler *sampler_create(const struct sampler_settings *settings, pid_t agent)
{
    struct sampler *sampler = xcalloc(1, sizeof *sampler);
    struct process_scope scope = read_scope(settings->processes, agent);
    sampler->root = choose_root(settings->simulated_root);
    sampler->clock_shift = read_clock_shift(sampler->root);
    sampler->modules = (unsigned)settings->modules;
    sampler->found_at = -INFINITY;
    sampler->max_scan_interval =
        scope.includes_user_processes ? USER_SCAN_INTERVAL_SECONDS : INFINITY;
    sampler->follows_tasks = scope.root == agent;
    sampler->command = processes_create(scope);
    struct sample *sample = &sampler->sample;
    *sample = (struct sample){.root = sampler->root,
                              .period_s = fmax(settings->period_s, 0.1),
                              .command = processes_get_usage(sampler->command),
                              .totals = value_map()};
    if (is_local_node()) {
        if (scope.root != 1)
            sampler->node =
                processes_create((struct process_scope){.root = 1, .includes_existing = true});
        sample->node = processes_get_usage(sampler->node ?: sampler->command);
    }
    sample->cores = cpu_count_cores(sample);
    sample->memory_bytes = memory_measure_size(sample);
    if (sampler->follows_tasks)
        peaks_read_and_reset();
    return sampler;
}

void sampler_destroy(struct sampler *sampler)
{
    if (!sampler)
        return;
    for (enum module module = 0; module < MODULE_COUNT; module++) {
        if (sources[module]->end)
            sources[module]->end();
        value_unref(sampler->files[module]);
    }
    sample_clear(&sampler->sample);
    processes_destroy(sampler->command);
    processes_destroy(sampler->node);
    value_unref(sampler->absent);
    free(sampler->root);
    free(sampler);
}

static const char *read_module(struct sampler *sampler, enum module module, bool should_rescan)
{
    const struct source *source = sources[module];
    struct sample *sample = &sampler->sample;
    if (sample->node && !source->read_shared_kernel)
        return "a local node shares it with the machine";
    if (should_rescan && source->find) {
        value_unref(sampler->files[module]);
        sampler->files[module] = value_list();
        source->find(sample, sampler->files[module]);
    }
    return (sample->node ? source->read_shared_kernel : source->read)(sample,
                                                                      sampler->files[module]);
}

/* Returns the modules that have measured nothing yet, with the reasons. */
static struct value *read_modules(struct sampler *sampler)
{
    bool should_rescan = sampler->sample.time - sampler->found_at >= FIND_EVERY_SECONDS;
    if (should_rescan)
        sampler->found_at = sampler->sample.time;
    struct value *absent = value_map();
    for (enum module module = 0; module < MODULE_COUNT; module++) {
        if (!(sampler->modules & MODULE_BIT(module)))
            continue;
        const char *absence_reason = read_module(sampler, module, should_rescan);
        if (!absence_reason)
            sampler->present |= MODULE_BIT(module);
        else if (!(sampler->present & MODULE_BIT(module)))
            map_set(absent, module_names[module], value_string(absence_reason));
    }
    return absent;
}

/* Independent of the selected modules, since every summary has these. */
static void add_process_totals(struct sample *sample)
{
    const struct usage *usage = sample->command;
    if (!usage->is_known)
        return;
    sample_raise_total(sample, "user_s", usage->counters[COUNTER_USER_TIME]);
    sample_raise_total(sample, "system_s", usage->counters[COUNTER_SYSTEM_TIME]);
    sample_raise_total(sample, "peak_rss_bytes", usage->peak_resident);
    if (usage->peak_virtual > 0) {
        sample_raise_total(sample, "peak_virtual_bytes", usage->peak_virtual);
        sample_raise_total(sample, "peak_shared_bytes", usage->peak_shared);
    }
}

[[nodiscard]] static int take_sample(struct sampler *sampler, record_sink *sink, void *context,
                                     struct error *err)
{
    struct sample *sample = &sampler->sample;
    bool is_first = !sampler->absent;
    double now = get_seconds_since_boot();
    sample->interval_s = is_first ? 0 : now - sample->time;
    sample->time = now;
    sample->rows = value_list();
    sample->memory.available_bytes = NAN;
    processes_update(sampler->command);
    if (sampler->follows_tasks)
        processes_record_peak(sampler->command, peaks_read_and_reset());
    if (sampler->node)
        processes_update(sampler->node);
    add_process_totals(sample);

    autovalue struct value *absent = read_modules(sampler);
    bool has_changed = is_first || !value_equal(absent, sampler->absent);
    value_unref(sampler->absent);
    sampler->absent = value_ref(absent);
    struct utsname system = {0};
    uname(&system);
    const struct node_capacity capacity = {
        .hostname = system.nodename,
        .cores = sample->cores,
        .memory_bytes = sample->memory_bytes > 0 ? (int64_t)sample->memory_bytes : 0,
        .shares_kernel = sample->node != nullptr};
    autovalue struct value *rows = STEAL(sample->rows);
    const struct sample_record record = {
        .boot_time = now + sampler->clock_shift,
        .rows = rows,
        .totals = sample->totals,
        .memory = isnan(sample->memory.available_bytes) ? nullptr : &sample->memory,
        .absent_modules = has_changed ? absent : nullptr,
        .capacity = is_first ? &capacity : nullptr};
    return sink(&record, context, err);
}

/* Returns whether `fd` became readable first. */
static bool wait_until(double deadline, int fd)
{
    struct pollfd poll_fds = {.fd = fd, .events = POLLIN};
    int ready = -1;
    do
        ready = poll(&poll_fds, 1, (int)ceil(fmax(deadline - clock_now(), 0) * 1000));
    while (ready < 0 && errno == EINTR);
    return ready != 0;
}

/* Returns whether `stop_fd` became readable before the sample was due. */
static bool wait_for_next_sample(struct sampler *sampler, double start, double due, int stop_fd)
{
    for (;;) {
        double now = clock_now();
        double scan_at =
            now + fmin(fmax(now - start, FIRST_SCAN_SECONDS), sampler->max_scan_interval);
        if (scan_at > due - FIRST_SCAN_SECONDS || scan_at - now > 0.9 * sampler->sample.period_s)
            return wait_until(due, stop_fd);
        if (wait_until(scan_at, stop_fd))
            return true;
        processes_update(sampler->command);
    }
}

int sampler_run(struct sampler *sampler, int stop_fd, record_sink *sink, void *context,
                struct error *err)
{
    double period = sampler->sample.period_s;
    double start = clock_now();
    double due = start;
    for (bool is_last = false;; is_last = wait_for_next_sample(sampler, start, due, stop_fd)) {
        if (take_sample(sampler, sink, context, err) < 0)
            return -1;
        if (is_last)
            return 0;
        /* After a delay, missed samples are skipped instead of taken in a burst. */
        due += period * ceil((clock_now() - due) / period + 0.1);
    }
}
