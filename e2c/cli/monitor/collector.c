/* Monitors the nodes while the command runs, and completes the directory. */
#include "monitor.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/loop/loop.h"
#include "e2c/record/document.h"
#include "e2c/report/report.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* Maximum time for which a node may delay the command's start, or e2c's exit. */
constexpr double START_TIMEOUT_SECONDS = 5.0;
constexpr double END_TIMEOUT_SECONDS = 3.0;

constexpr double SUMMARY_EVERY_SECONDS = 30.0;

static pid_t wrapper;

static void end_command(void)
{
    if (getppid() == wrapper)
        kill(wrapper, SIGTERM);
}

/* On other nodes no process descends from the command, so processes are selected by user and
 * job. */
static struct process_selection select_processes(const struct monitor_job *monitor_job,
                                                 bool is_local)
{
    if (value_get_count(monitor_job->command) == 0)
        return (struct process_selection){.includes_user = true, .includes_existing = true};
    const char *job = monitor_job->hosts.job_variable;
    return (struct process_selection){
        .root_pid = is_local ? wrapper : 0, .includes_user = !is_local || job, .job = job};
}

[[nodiscard]] static struct monitor *start_monitoring(const struct monitor_job *job,
                                                      struct error *err)
{
    struct monitor_settings settings = job->settings;
    settings.on_low_memory = wrapper ? end_command : nullptr;
    struct monitor *monitor = monitor_create(job->directory, settings, err);
    if (!monitor)
        return nullptr;
    for (size_t i = 0; i < job->hosts.node_count; i++) {
        struct process_selection processes = select_processes(job, i == 0);
        monitor_add(monitor, (struct monitor_target){job->hosts.nodes[i], &processes});
    }
    monitor_begin(monitor, START_TIMEOUT_SECONDS);
    return monitor;
}

[[nodiscard]] static int save_summary(const struct monitor_job *job, const struct value *summary,
                                      struct error *err)
{
    autofree char *path = path_join(job->directory, "summary.json");
    return document_write(path, summary, false, err);
}

/* Saves an interim summary, for recovery after a crash. */
static void save_progress(const struct monitor_job *job, const struct command_outcome *outcome,
                          const struct monitor *monitor)
{
    autovalue struct value *summary = summary_create(job, outcome, monitor);
    autoerror struct error ignored = {0};
    (void)save_summary(job, summary, &ignored);
}

static void finish_monitoring(const struct monitor_job *job, const struct command_outcome *outcome,
                              struct monitor *monitor)
{
    if (monitor)
        monitor_end(monitor, MONITOR_STOP, END_TIMEOUT_SECONDS);
    autovalue struct value *summary = summary_create(job, outcome, monitor);
    autovalue struct value *nodes = monitor ? monitor_get_nodes(monitor) : nullptr;
    autoerror struct error err = {0};
    if (save_summary(job, summary, &err) < 0 ||
        (job->writes_report && report_write(job->directory, &err) < 0))
        event_warning("%s", err.message);
    autofree char *path = job->writes_report && !err.message
                              ? path_join(job->directory, "report.html")
                              : xstrdup(job->directory);
    if (!outcome->never_ran)
        summary_print(summary, nodes, path);
}

static void ignore_signal(int)
{
}

/* A scheduler signals every process of a job. The collector exits only after the command
 * wrapper. */
static void ignore_termination_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU};
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        signal(numbers[i], ignore_signal);
    signal(SIGTTOU, SIG_IGN);
}

static struct command_outcome follow_command_wrapper(const struct monitor_job *job,
                                                     const struct monitor *monitor, int channel)
{
    struct command_outcome outcome = {.started = clock_wall()};
    while (outcome.ended == 0) {
        autoerror struct error err = {0};
        if (loop_wait_fd(channel, POLLIN, clock_now() + SUMMARY_EVERY_SECONDS, &err) > 0 ||
            err.code != ETIMEDOUT) {
            if (read_all(channel, &outcome, sizeof outcome) != sizeof outcome)
                return (struct command_outcome){outcome.started, clock_wall(),
                                                clock_wall() - outcome.started, .exit_status = -1};
        }
        if (outcome.ended == 0)
            save_progress(job, &outcome, monitor);
    }
    return outcome;
}

void collector_run(const struct monitor_job *job, int channel)
{
    wrapper = getppid();
    prctl(PR_SET_NAME, "e2c-collector");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    ignore_termination_signals();
    autoerror struct error err = {0};
    struct monitor *monitor = start_monitoring(job, &err);
    if (!monitor)
        event_warning("nothing is monitored: %s", err.message);
    /* Until now SSH could prompt for a passphrase. From here on the terminal belongs to the
     * command. */
    setpgid(0, 0);
    send(channel, "", 1, MSG_NOSIGNAL);

    struct command_outcome outcome = follow_command_wrapper(job, monitor, channel);
    finish_monitoring(job, &outcome, monitor);
    /* The collector may now outlive the wrapper, and must not block a reader of standard error. */
    dup2(STDOUT_FILENO, STDERR_FILENO);
    send(channel, "", 1, MSG_NOSIGNAL);
    monitor_destroy(monitor);
    _exit(0);
}

int collector_run_for_duration(const struct monitor_job *job, double seconds, bool prints_sample,
                               struct error *err)
{
    loop_catch_signals();
    scoped(monitor) struct monitor *monitor = start_monitoring(job, err);
    if (!monitor)
        return -1;
    struct command_outcome outcome = {.started = clock_wall()};
    double start = clock_now();
    autoerror struct error interrupt = {0};
    do
        save_progress(job, &outcome, monitor);
    while (loop_sleep(fmin(start + seconds - clock_now(), SUMMARY_EVERY_SECONDS), &interrupt) ==
               0 &&
           clock_now() < start + seconds);
    outcome.elapsed_s = clock_now() - start;
    outcome.ended = clock_wall();
    outcome.never_ran = prints_sample;
    finish_monitoring(job, &outcome, monitor);
    if (prints_sample)
        summary_print_sample(monitor);
    autovalue struct value *nodes = monitor_get_nodes(monitor);
    MAP_EACH (entry, nodes) {
        if (map_get(entry->value, "error"))
            return STATUS_TESTBED;
    }
    return loop_get_interrupt() ? STATUS_INTERRUPTED + loop_get_interrupt() : STATUS_OK;
}
