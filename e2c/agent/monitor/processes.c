/* When a process is reaped, the kernel adds its usage to its parent's totals for children, which is
 * how short-lived processes are counted. The usage counted while it ran must then be subtracted. */
#include "processes.h"

#include "kernel_text.h"

#include "e2c/base/clock.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <dirent.h>
#include <linux/kcmp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* A new untracked process is reclassified if its parent was missing. A login or a job step also
 * belongs to root for a while, before it becomes the user's. */
constexpr double RECLASSIFY_SECONDS = 5.0;

enum { LIST_ANYWAY_EVERY = 10 };

constexpr unsigned long KERNEL_THREAD = 0x00200000UL;
constexpr unsigned long FORKED_WITHOUT_EXEC = 0x00000040UL;

/* A forked child younger than this is assumed to be about to exec. */
constexpr double SPAWNING_SECONDS = 0.1;

/* The numbers in /proc/PID/stat that follow the state. */
enum { PARENT, FLAGS = 5, USER = 10, SYSTEM, REAPED_USER, REAPED_SYSTEM, START = 18, STAT_FIELDS };

enum membership {
    UNJUDGED,
    UNTRACKED,
    EXCLUDED, /* with its descendants */
    ROOT,
    MEMBER,
};

struct process {
    pid_t pid;
    pid_t parent;
    ino_t inode; /* of its /proc directory; changes when the pid is reused */
    double start;
    double seen_at; /* when it was first seen */
    enum membership membership;
    bool is_old;
    bool is_classified;
    bool is_e2c; /* an agent or the like, whose memory and time are not the experiment's */
    bool is_kernel;
    bool is_fork; /* it still runs its parent's program */
    bool is_gone;
    double self_usage[USAGE_COUNTER_COUNT];
    double children_usage[USAGE_COUNTER_COUNT];
    double old_peak_resident, old_peak_virtual; /* from before the first scan */
};

struct process_table {
    struct process *items; /* by pid */
    size_t count;
};

struct processes {
    struct process_scope scope;
    char *job;
    struct process_table table;
    struct usage usage;
    double pending_subtraction[USAGE_COUNTER_COUNT];
    bool has_scanned;
    long last_pid; /* the last pid that the kernel allocated */
    unsigned quiet_scan_count;
    struct buffer text;
};

struct processes *processes_create(struct process_scope scope)
{
    struct processes *processes = xcalloc(1, sizeof *processes);
    processes->scope = scope;
    processes->scope.job = processes->job = xstrdup(scope.job);
    char self[32] = "";
    processes->usage.is_known =
        readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, nullptr, 10) == getpid();
    processes->usage.has_io = path_exists("/proc/self/io");
    return processes;
}

void processes_destroy(struct processes *processes)
{
    if (!processes)
        return;
    free(processes->job);
    free(processes->table.items);
    buffer_clear(&processes->text);
    free(processes);
}

const struct usage *processes_get_usage(const struct processes *processes)
{
    return &processes->usage;
}

void processes_record_peak(struct processes *processes, double resident)
{
    processes->usage.peak_resident = fmax(processes->usage.peak_resident, resident);
}

static int compare_pids(const void *left, const void *right)
{
    return ((const struct process *)left)->pid - ((const struct process *)right)->pid;
}

static struct process *find_process(const struct process_table *table, pid_t pid)
{
    return table->items ? bsearch(&(struct process){.pid = pid}, table->items, table->count,
                                  sizeof *table->items, compare_pids)
                        : nullptr;
}

static const char *read_process_file(struct processes *processes, pid_t pid, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return kernel_text_read(path, &processes->text);
}

static bool is_tracked(const struct process *process)
{
    return process->membership == MEMBER || process->membership == ROOT;
}

/* Compares whole names, since a user's program may be called e2c-bench. */
static bool is_named_as_helper(const char *stat)
{
    static const char *const names[] = {" (e2c-agent) ", " (e2c-shaping) ", " (e2c-starting) ",
                                        " (e2c-collector) ", " (e2c-supervisor) "};
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (strstr(stat, names[i]))
            return true;
    }
    return false;
}

/* A process that reuses a pid starts with new counters. */
[[nodiscard]] static bool read_stat(struct processes *processes, struct process *process)
{
    const char *text = read_process_file(processes, process->pid, "stat");
    const char *name_end = text ? strrchr(text, ')') : nullptr;
    if (!name_end || strlen(name_end) < 4)
        return false;
    double field[STAT_FIELDS];
    numbers_read(name_end + 3, field, STAT_FIELDS);
    if (isnan(field[START]))
        return false;
    if (field[START] != process->start)
        *process = (struct process){.pid = process->pid,
                                    .inode = process->inode,
                                    .start = field[START],
                                    .seen_at = clock_now(),
                                    .is_old = !processes->has_scanned};
    double tick = 1.0 / (double)sysconf(_SC_CLK_TCK);
    process->parent = (pid_t)field[PARENT];
    process->is_kernel = (unsigned long)field[FLAGS] & KERNEL_THREAD;
    process->is_fork = (unsigned long)field[FLAGS] & FORKED_WITHOUT_EXEC;
    process->is_e2c = is_named_as_helper(text);
    process->self_usage[COUNTER_USER_TIME] = field[USER] * tick;
    process->self_usage[COUNTER_SYSTEM_TIME] = field[SYSTEM] * tick;
    process->children_usage[COUNTER_USER_TIME] = field[REAPED_USER] * tick;
    process->children_usage[COUNTER_SYSTEM_TIME] = field[REAPED_SYSTEM] * tick;
    return true;
}

/* Most of a machine's processes are known to be untracked, and are not read again. */
static void add_process(struct processes *processes, pid_t pid, ino_t inode,
                        struct process_table *table)
{
    const struct process *existing = find_process(&processes->table, pid);
    struct process process = existing ? *existing : (struct process){.pid = pid, .start = -1};
    if (process.membership == UNTRACKED && !process.is_old && !process.is_classified) {
        process.membership = UNJUDGED;
        process.is_classified = !processes->scope.includes_user_processes ||
                                clock_now() - process.seen_at > RECLASSIFY_SECONDS;
    }
    bool is_stale = process.inode != inode || process.membership == UNJUDGED;
    process.inode = inode;
    if ((!is_stale && !is_tracked(&process)) || read_stat(processes, &process))
        *APPEND(table->items, table->count) = process;
}

/* Listing /proc is the most expensive part of a sample. It is repeated once after the last fork,
 * since a process gets its pid before its directory, and periodically in case a container fakes the
 * file. */
static bool may_have_new_processes(struct processes *processes)
{
    const char *load = kernel_text_read("/proc/loadavg", &processes->text);
    long newest = strtol(strrchr(load ?: "", ' ') ?: "", nullptr, 10);
    processes->quiet_scan_count =
        newest > 0 && newest == processes->last_pid ? processes->quiet_scan_count + 1 : 0;
    processes->last_pid = newest;
    return processes->quiet_scan_count < 2 || processes->quiet_scan_count % LIST_ANYWAY_EVERY == 0;
}

static struct process_table list_processes(struct processes *processes)
{
    struct process_table table = {0};
    DIR *directory = may_have_new_processes(processes) ? opendir("/proc") : nullptr;
    if (!directory) {
        for (size_t i = 0; i < processes->table.count; i++) {
            const struct process *existing = &processes->table.items[i];
            add_process(processes, existing->pid, existing->inode, &table);
        }
        return table;
    }
    for (const struct dirent *entry = nullptr; (entry = readdir(directory));) {
        pid_t pid = (pid_t)strtol(entry->d_name, nullptr, 10);
        if (pid > 0)
            add_process(processes, pid, entry->d_ino, &table);
    }
    closedir(directory);
    if (table.items)
        qsort(table.items, table.count, sizeof *table.items, compare_pids);
    return table;
}

enum job_mark { NO_JOB, THIS_JOB, OTHER_JOB };

static enum job_mark read_job_mark(struct processes *processes, pid_t pid)
{
    const char *job = processes->scope.job;
    const char *variables = job ? read_process_file(processes, pid, "environ") : nullptr;
    for (size_t offset = 0; variables && offset < processes->text.length;
         offset += strlen(variables + offset) + 1) {
        if (strncmp(variables + offset, job, strcspn(job, "=") + 1) == 0)
            return text_equal(variables + offset, job) ? THIS_JOB : OTHER_JOB;
    }
    return NO_JOB;
}

static bool is_owned_by_user(const struct process *process)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", process->pid);
    struct stat status;
    return !process->is_kernel && stat(path, &status) == 0 && status.st_uid == geteuid();
}

static enum membership classify_by_owner(struct processes *processes, const struct process *process)
{
    const struct process_scope *scope = &processes->scope;
    if (process->pid == scope->agent)
        return EXCLUDED;
    if (!is_owned_by_user(process))
        return UNTRACKED;
    bool is_too_old = !processes->has_scanned && !scope->includes_existing;
    enum job_mark mark = read_job_mark(processes, process->pid);
    /* On the command's own node, other processes of the job's script are not part of the
     * command. */
    if (scope->root)
        return mark != THIS_JOB ? UNTRACKED : is_too_old ? EXCLUDED : MEMBER;
    return is_too_old || mark == OTHER_JOB ? UNTRACKED : MEMBER;
}

static enum membership classify_process(struct processes *processes, const struct process *process,
                                        enum membership parent)
{
    const struct process_scope *scope = &processes->scope;
    if (process->pid == scope->root)
        return ROOT;
    if (process->pid == getpid() || parent == EXCLUDED)
        return EXCLUDED;
    if (parent == ROOT && process->is_old && !scope->includes_existing)
        return EXCLUDED;
    if (parent == ROOT || parent == MEMBER)
        return MEMBER;
    return scope->includes_user_processes ? classify_by_owner(processes, process) : UNTRACKED;
}

/* Parents first. The table is not an atomic snapshot, so a chain of parents could loop. */
static void classify_with_ancestors(struct processes *processes, const struct process_table *table,
                                    struct process *process)
{
    while (process->membership == UNJUDGED) {
        struct process *ancestor = process;
        struct process *parent = find_process(table, ancestor->parent);
        for (size_t steps = 0; parent && parent->membership == UNJUDGED && steps < table->count;
             steps++) {
            ancestor = parent;
            parent = find_process(table, ancestor->parent);
        }
        ancestor->membership =
            classify_process(processes, ancestor, parent ? parent->membership : UNTRACKED);
        ancestor->is_classified |= !processes->scope.includes_user_processes && parent &&
                                   (parent->is_old || parent->is_classified);
    }
}

/* The kernel keeps one I/O total for a process and its reaped children. */
static void read_io(struct processes *processes, struct process *process)
{
    const char *text = read_process_file(processes, process->pid, "io");
    process->children_usage[COUNTER_READ_BYTES] =
        fmax(process->children_usage[COUNTER_READ_BYTES], parse_number_after(text, "read_bytes:"));
    process->children_usage[COUNTER_WRITTEN_BYTES] = fmax(
        process->children_usage[COUNTER_WRITTEN_BYTES], parse_number_after(text, "write_bytes:"));
}

/* Once its first thread has ended, a process shows its memory only through the others. */
static const char *read_status(struct processes *processes, pid_t pid)
{
    const char *text = read_process_file(processes, pid, "status");
    if (!text || strstr(text, "VmRSS:") || !(parse_number_after(text, "Threads:") > 1))
        return text;
    autofree char *directory = xasprintf("/proc/%d/task", pid);
    autoerror struct error ignored = {0};
    autovalue struct value *threads = directory_list(directory, &ignored);
    LIST_EACH (thread, threads) {
        autofree char *name = xasprintf("task/%s/status", value_get_text(thread));
        text = read_process_file(processes, pid, name);
        if (text && strstr(text, "VmRSS:"))
            return text;
    }
    return nullptr;
}

static void add_memory(struct processes *processes, struct process *process)
{
    struct usage *usage = &processes->usage;
    const char *text = read_status(processes, process->pid);
    double resident = 1024 * parse_number_after(text, "VmRSS:");
    if (isnan(resident)) /* it has exited */
        return;
    double shared = fmax(1024 * parse_number_after(text, "RssShmem:"), 0);
    usage->count++;
    usage->resident += resident;
    usage->virtual += 1024 * parse_number_after(text, "VmSize:");
    usage->anonymous += fmin(1024 * parse_number_after(text, "RssAnon:"), resident);
    usage->shared += shared;
    usage->max_shared = fmax(usage->max_shared, shared);

    double peak_resident = 1024 * parse_number_after(text, "VmHWM:");
    double peak_virtual = 1024 * parse_number_after(text, "VmPeak:");
    if (!processes->has_scanned) {
        process->old_peak_resident = peak_resident;
        process->old_peak_virtual = peak_virtual;
    }
    if (peak_resident > process->old_peak_resident)
        processes_record_peak(processes, peak_resident);
    if (peak_virtual > process->old_peak_virtual)
        usage->peak_virtual = fmax(usage->peak_virtual, peak_virtual);
}

/* Between fork or vfork and exec, a child shows all its parent's memory. Counting that would double
 * the peak of any large program that starts a small one. */
static bool mirrors_parent(const struct process *process)
{
    if (!process->is_fork)
        return false;
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    double age = (double)now.tv_sec + (double)now.tv_nsec / 1e9 -
                 process->start / (double)sysconf(_SC_CLK_TCK);
    return age < SPAWNING_SECONDS ||
           syscall(SYS_kcmp, process->pid, process->parent, KCMP_VM, 0, 0) == 0;
}

static void measure_processes(struct processes *processes, const struct process_table *table)
{
    struct usage *usage = &processes->usage;
    usage->count = usage->resident = usage->virtual = usage->shared = 0;
    usage->anonymous = usage->max_shared = 0;
    for (size_t i = 0; i < table->count; i++) {
        struct process *process = &table->items[i];
        if (is_tracked(process))
            read_io(processes, process);
        if (process->membership == MEMBER && !process->is_e2c && !mirrors_parent(process))
            add_memory(processes, process);
    }
    processes_record_peak(processes, usage->resident);
    usage->peak_virtual = fmax(usage->peak_virtual, usage->virtual);
    usage->peak_shared = fmax(usage->peak_shared, usage->shared);
}

static const struct process *find_same_process(const struct process_table *table,
                                               const struct process *process)
{
    const struct process *match = find_process(table, process->pid);
    return match && match->start == process->start ? match : nullptr;
}

/* Returns true if the usage of `process` was added to the totals of a tracked process. */
static bool has_tracked_reaper(const struct process_table *before, const struct process *process)
{
    for (size_t steps = 0; process && process->is_gone && steps < before->count; steps++)
        process = find_process(before, process->parent);
    return process && is_tracked(process);
}

static void add_exited_usage(const struct process_table *before, const struct process_table *now,
                             double *already_counted)
{
    for (size_t i = 0; i < before->count; i++) {
        struct process *process = &before->items[i];
        process->is_gone = is_tracked(process) && !find_same_process(now, process);
    }
    for (size_t i = 0; i < before->count; i++) {
        const struct process *process = &before->items[i];
        if (!process->is_gone || !has_tracked_reaper(before, process))
            continue;
        for (enum usage_counter kind = 0; kind < USAGE_COUNTER_COUNT; kind++)
            already_counted[kind] += process->self_usage[kind] + process->children_usage[kind];
    }
}

static void update_counters(struct processes *processes, const struct process_table *now)
{
    static const struct process new_process;
    double *counters = processes->usage.counters;
    double reaped_usage[USAGE_COUNTER_COUNT] = {0};
    double already_counted[USAGE_COUNTER_COUNT] = {0};
    add_exited_usage(&processes->table, now, already_counted);
    for (size_t i = 0; i < now->count; i++) {
        const struct process *process = &now->items[i];
        if (!is_tracked(process))
            continue;
        const struct process *previous = find_same_process(&processes->table, process);
        previous = previous && is_tracked(previous) ? previous : &new_process;
        for (enum usage_counter kind = 0; kind < USAGE_COUNTER_COUNT; kind++) {
            counters[kind] +=
                process->is_e2c ? 0 : process->self_usage[kind] - previous->self_usage[kind];
            reaped_usage[kind] += process->children_usage[kind] - previous->children_usage[kind];
        }
    }
    /* A child may be reaped just after its parent was read, so a pending subtraction waits for one
     * more scan. If it is still unmatched then, the parent does not accumulate its children's
     * usage. */
    for (enum usage_counter kind = 0; kind < USAGE_COUNTER_COUNT; kind++) {
        double balance = fmax(reaped_usage[kind] - processes->pending_subtraction[kind], 0) -
                         already_counted[kind];
        counters[kind] += fmax(balance, 0);
        processes->pending_subtraction[kind] = fmax(-balance, 0);
    }
}

void processes_update(struct processes *processes)
{
    if (!processes->usage.is_known)
        return;
    struct process_table now = list_processes(processes);
    for (size_t i = 0; i < now.count; i++)
        classify_with_ancestors(processes, &now, &now.items[i]);
    measure_processes(processes, &now);
    if (processes->has_scanned)
        update_counters(processes, &now);
    free(processes->table.items);
    processes->table = now;
    processes->has_scanned = true;
}
