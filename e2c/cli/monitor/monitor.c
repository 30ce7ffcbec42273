/* `e2c monitor`: its command line, and its directory. */
#include "monitor.h"

#include "../arguments.h"

#include "e2c/base/environment.h"
#include "e2c/base/files.h"

#include <errno.h>
#include <math.h>
#include <sys/stat.h>
#include <time.h>

enum { SNAPSHOT_SLACK_SECONDS = 10 };

#define EXAMPLE "e2c monitor -o profile -- mpirun -n 4 ./solver"

static char *format_default_directory_name(const struct monitor_hosts *hosts)
{
    time_t now = time(nullptr);
    if (monitor_get_compatibility_mode() != AS_E2C)
        return hosts->job ? xasprintf("remora_%s", path_get_basename(hosts->job))
                          : xasprintf("remora_%lld", (long long)now);
    char name[64];
    struct tm local_time;
    strftime(name, sizeof name, "monitor-%Y%m%d-%H%M%S", localtime_r(&now, &local_time));
    return xstrdup(name);
}

[[nodiscard]] static char *make_new_directory(const char *stem, struct error *err)
{
    for (int number = 1;; number++) {
        autofree char *directory = number == 1 ? xstrdup(stem) : xasprintf("%s-%d", stem, number);
        if (mkdir(directory, 0777) == 0)
            return STEAL(directory);
        if (errno != EEXIST) {
            error_errno(err, "cannot create the directory %s", directory);
            error_hint(err, "choose another with -o");
            return nullptr;
        }
    }
}

/* Creating monitoring-data/ is the atomic step that decides between two monitors that start at
 * once. */
[[nodiscard]] static int claim_directory(const char *directory, struct error *err)
{
    static const char *const results[] = {"summary.json", "report.html", "run.json"};
    if (directory_create(directory, 0777, err) < 0)
        return -1;
    bool is_taken = false;
    for (size_t i = 0; i < ARRAY_LEN(results); i++) {
        autofree char *path = path_join(directory, results[i]);
        is_taken |= path_exists(path);
    }
    autofree char *data = path_join(directory, "monitoring-data");
    if (!is_taken && mkdir(data, 0777) == 0)
        return 0;
    if (!is_taken && errno != EEXIST)
        return error_errno(err, "cannot write to %s", directory);
    error_set(err, "%s holds results already", directory);
    return error_hint(err, "remove them, or choose another directory");
}

[[nodiscard]] static int choose_directory(const char *requested, struct monitor_job *job,
                                          struct error *err)
{
    if (requested && !*requested)
        return usage_error(err, "--output needs a directory's name");
    autofree char *stem = format_default_directory_name(&job->hosts);
    job->directory = requested ? xstrdup(requested) : make_new_directory(stem, err);
    if (!job->directory || claim_directory(job->directory, err) < 0)
        return error_status(err, STATUS_USAGE);
    return 0;
}

[[nodiscard]] static int read_duration(const struct invocation *invocation, double *seconds,
                                       struct error *err)
{
    const char *text = map_get_text(invocation->flags, "for");
    int mode_count = (value_get_count(invocation->trailing) > 0) + (text != nullptr) +
                     map_get_bool(invocation->flags, "snapshot", false);
    if (mode_count != 1) {
        usage_error(err, mode_count ? "give only one of a command, --for and --snapshot"
                                    : "there is no command to run");
        return error_hint(err, "for example: %s",
                          monitor_get_compatibility_mode() == AS_E2C ? EXAMPLE : "remora ./solver");
    }
    char *end = nullptr;
    *seconds = text ? strtod(text, &end) : 0;
    if (text && (end == text || *end || !(*seconds > 0)))
        return usage_error(err, "--for takes a number of seconds, or inf, and not '%.60s'", text);
    return 0;
}

/* Takes one sample over a whole period, and writes no directory unless `output` is given. */
[[nodiscard]] static int take_snapshot(const char *output, struct monitor_job *job,
                                       struct error *err)
{
    autofree char *stem = xasprintf("%s/e2c-snapshot", environment_get_temporary_directory());
    if (output ? choose_directory(output, job, err) < 0
               : !(job->directory = make_new_directory(stem, err)))
        return -1;
    double seconds = job->settings.period_s;
    /* The sample is taken at the end, so no periodic one may become due, even if the end is
     * late. */
    job->settings.period_s += fmax(seconds, SNAPSHOT_SLACK_SECONDS);
    job->writes_report &= output != nullptr;
    int status = collector_run_for_duration(job, seconds, true, err);
    autoerror struct error ignored = {0};
    if (!output)
        (void)tree_remove(job->directory, &ignored);
    return status;
}

[[nodiscard]] static int run_monitor_job(const struct invocation *invocation,
                                         struct monitor_job *job, struct error *err)
{
    const char *output = map_get_text(invocation->flags, "output");
    double seconds = 0;
    if (read_duration(invocation, &seconds, err) < 0 ||
        monitor_job_configure(job, invocation->flags, err) < 0)
        return -1;
    if (map_get_bool(invocation->flags, "snapshot", false))
        return take_snapshot(output, job, err);
    if (choose_directory(output, job, err) < 0)
        return -1;
    return seconds > 0 ? collector_run_for_duration(job, seconds, false, err)
                       : command_wrapper_run(job, err);
}

[[nodiscard]] static int handle_monitor(const struct invocation *invocation, struct error *err)
{
    struct monitor_job job = {.command = invocation->trailing};
    int status = run_monitor_job(invocation, &job, err);
    monitor_hosts_clear(&job.hosts);
    free(job.directory);
    return status;
}

const struct command monitor_command = {
    .name = "monitor",
    .operands = "-- COMMAND...",
    .summary = "run a command, and record what it and its nodes use",
    .example = EXAMPLE,
    .flags =
        (const struct flag[]){
            {"output", 'o', "DIR", "the directory for the results; monitor-DATE-TIME by default"},
            {"period", 0, "S", "seconds between samples, from 0.1; 1 by default"},
            {"modules", 0, "LIST",
             "sample only these, or all but the -NAMEs: cpu, process, memory, numa, network, disk, "
             "infiniband, lustre, power, temperature, gpu"},
            {"hosts", 0, "LIST",
             "also cover these over SSH, as in node[1-4],me@gpu; a Slurm or OAR job's nodes by "
             "default"},
            {"min-memory", 0, "SIZE", "end the command when a node has less memory left"},
            {"for", 0, "S", "with no command: watch the nodes this long, or until Ctrl-C"},
            {"snapshot", 0, nullptr, "with no command: print one sample"},
            {0}},
    .run = handle_monitor,
};
