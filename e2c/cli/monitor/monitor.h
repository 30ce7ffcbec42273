/* Internals of `e2c monitor`. The process that the user started is the command wrapper: it only
 * runs the command and mirrors its status. Its child, the collector, does all the monitoring, so
 * that no node or file problem can delay or end the command. */
#pragma once

#include "e2c/monitor/monitor.h"

#include <sys/types.h>

/* process_state.c */

/* Saves the process state that e2c inherited, before e2c changes it. */
void process_state_save(char **argv);

/* Restores that state, in the child that executes the command. */
void process_state_restore(void);

/* Closes the descriptors inherited from the caller, except standard error, and e2c's own, except
 * the `count` in `retained_fds`. */
void process_state_close_fds(const int *retained_fds, size_t count);

/* Sets a helper process's `name`, including the command line that `ps` and `pkill -f` see. */
void process_set_name(const char *name);

/* settings.c */

/* The program name that e2c was invoked as. */
enum compatibility_mode { AS_E2C, AS_REMORA, AS_REMORA_MEM_SAFE };
enum compatibility_mode monitor_get_compatibility_mode(void);

/* Returns the `e2c monitor` arguments equivalent to `argv` if the program was invoked as remora,
 * else `argv`. The result stays valid until the program exits. */
char **monitor_translate_remora(int *argc, char **argv);

struct monitor_job {
    const struct value *command; /* may be empty */
    char *directory;
    struct monitor_settings settings;
    struct monitor_hosts hosts;
    bool writes_report;
};

/* Sets the `settings`, `hosts` and `writes_report` members of `job` from `flags` and the
 * environment. */
[[nodiscard]] int monitor_job_configure(struct monitor_job *job, const struct value *flags,
                                        struct error *err);

/* The command's result; `ended` is 0 while it runs. */
struct command_outcome {
    double started;
    double ended;
    double elapsed_s;
    int exit_status; /* -1 if it was killed */
    int signal;      /* 0 if not known */
    bool never_ran;
    double user_s;
    double system_s;
    double peak_rss_bytes;
};

/* command_wrapper.c */

/* Runs the command. Returns its exit status, or terminates with the signal that killed it. */
[[nodiscard]] int command_wrapper_run(const struct monitor_job *job, struct error *err);

/* signal_detector.c: a process in the command's process group, which detects signals sent to the
 * group. */

struct signal_detector {
    pid_t pid;
    int fd;
};

struct signal_detector signal_detector_start(void);
void signal_detector_stop(struct signal_detector *signal_detector);

/* Returns true if the detector has also received `signal_number` since the last call. */
bool signal_detector_has_received(struct signal_detector *signal_detector, int signal_number);

/* Until the next call, the detector sends SIGCONT to the caller when process `pid` continues. 0
 * disables this. */
void signal_detector_wait_for_continue(struct signal_detector *signal_detector, pid_t pid);

/* collector.c */

/* Sends a byte on `channel` when the command may start, reads an outcome when it starts and when it
 * ends, and sends another byte when the output directory is complete. */
[[noreturn]] void collector_run(const struct monitor_job *job, int channel);

/* Monitors the nodes for `seconds`, without a command. With `prints_sample`, prints the last sample
 * to standard output. */
[[nodiscard]] int collector_run_for_duration(const struct monitor_job *job, double seconds,
                                             bool prints_sample, struct error *err);

/* summary.c */

/* Returns the content of summary.json. `monitor` may be NULL. */
NEVER_NULL struct value *summary_create(const struct monitor_job *job,
                                        const struct command_outcome *outcome,
                                        const struct monitor *monitor);

/* Prints `summary` to standard error. `nodes` is from monitor_get_nodes(), and `path` is the file
 * that the user should open. */
void summary_print(const struct value *summary, const struct value *nodes, const char *path);

void summary_print_sample(const struct monitor *monitor);
