#include "descendants.h"

#include "e2c/base/clock.h"
#include "e2c/base/files.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct process_entry {
    pid_t pid;
    pid_t parent;
    bool is_dead;
    bool is_paused;
};

struct descendant_table {
    struct process_entry *items; /* by pid */
    size_t count;
};

[[nodiscard]] static bool read_process(const char *name, struct process_entry *process)
{
    char text[256];
    snprintf(text, sizeof text, "/proc/%s/stat", name);
    autoclose int fd = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, sizeof text - 1);
    text[length > 0 ? length : 0] = '\0';
    const char *after_name = strrchr(text, ')'); /* "PID (NAME) STATE PARENT ..." */
    if (!after_name || strlen(after_name) < 5)
        return false;
    *process = (struct process_entry){.pid = (pid_t)strtol(text, nullptr, 10),
                                      .parent = (pid_t)strtol(after_name + 4, nullptr, 10),
                                      .is_dead = after_name[2] == 'Z',
                                      .is_paused = after_name[2] == 'T'};
    return true;
}

static int compare_pids(const void *left, const void *right)
{
    return ((const struct process_entry *)left)->pid - ((const struct process_entry *)right)->pid;
}

/* The /proc of another pid namespace has pids that mean other processes here. */
static bool proc_matches_namespace(void)
{
    char link[32] = "";
    return readlink("/proc/self", link, sizeof link - 1) > 0 &&
           strtol(link, nullptr, 10) == getpid();
}

static struct descendant_table read_table(void)
{
    struct descendant_table table = {0};
    autoerror struct error ignored = {0};
    autovalue struct value *names =
        proc_matches_namespace() ? directory_list("/proc", &ignored) : nullptr;
    LIST_EACH (name, names) {
        struct process_entry process;
        if (strtol(value_get_text(name), nullptr, 10) > 0 &&
            read_process(value_get_text(name), &process))
            *APPEND(table.items, table.count) = process;
    }
    if (table.items)
        qsort(table.items, table.count, sizeof *table.items, compare_pids);
    return table;
}

static bool is_descendant(const struct descendant_table *table, const struct process_entry *process,
                          const pid_t *roots, size_t count)
{
    /* The table is not an atomic snapshot, so a chain of parents could loop. */
    for (size_t steps = 0; process && steps < table->count; steps++) {
        for (size_t i = 0; i < count; i++) {
            if (process->parent == roots[i])
                return true;
        }
        process = bsearch(&(struct process_entry){.pid = process->parent}, table->items,
                          table->count, sizeof *table->items, compare_pids);
    }
    return false;
}

/* Returns the number of live descendants that were signalled. */
static size_t signal_descendants(const pid_t *roots, size_t count, int signal_number)
{
    struct descendant_table table = read_table();
    size_t live_count = 0;
    for (size_t i = 0; i < table.count; i++) {
        const struct process_entry *process = &table.items[i];
        /* A zombie may only have lost its first thread, so it is signalled too. */
        if (is_descendant(&table, process, roots, count) && kill(process->pid, signal_number) == 0)
            live_count += !process->is_dead;
    }
    free(table.items);
    return live_count;
}

void descendants_terminate(const pid_t *roots, size_t count, double grace)
{
    if (count == 0 || signal_descendants(roots, count, SIGTERM) == 0)
        return;
    double kill_at = clock_now() + grace;
    useconds_t delay_us = 1000;
    do {
        usleep(delay_us);
        delay_us = delay_us < 16000 ? 2 * delay_us : delay_us;
    } while (signal_descendants(roots, count, clock_now() < kill_at ? 0 : SIGKILL) > 0 &&
             clock_now() < kill_at + 1);
}

void descendants_find_paused(const pid_t *roots, size_t count, bool *has_paused)
{
    struct descendant_table table = count > 0 ? read_table() : (struct descendant_table){0};
    for (size_t i = 0; i < table.count; i++) {
        for (size_t k = 0; table.items[i].is_paused && k < count; k++)
            has_paused[k] |= is_descendant(&table, &table.items[i], &roots[k], 1);
    }
    free(table.items);
}

bool has_remaining_children(void)
{
    pid_t reaped = 1;
    while (reaped > 0)
        reaped = waitpid(-1, nullptr, WNOHANG);
    return reaped == 0;
}
