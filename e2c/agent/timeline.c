/* The executor and the workers communicate through shared memory. The executor therefore waits for
 * neither a disk nor a throttled worker, and its record outlives it. */
#include "timeline.h"

#include "network_cgroups.h"
#include "operation.h"

#include "e2c/base/clock.h"
#include "e2c/base/files.h"
#include "e2c/netem/link_editor.h"
#include "e2c/netem/shaping.h"
#include "e2c/netem/timing.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

/* More than fit in one frame. Only the pages in use cost memory. */
constexpr size_t MAX_ACTIONS = 1 << 18;
constexpr uint64_t MAX_CATCH_UP_NS = 500 * NS_PER_MS; /* for overdue actions, after a stop */
constexpr double KILL_TIMEOUT_S = 5;
constexpr useconds_t POLL_INTERVAL_US = 200;

/* Times are on CLOCK_MONOTONIC. A plain member is written before the atomic one that publishes it.
 */
static struct shared_state {
    pid_t pid;
    size_t action_count;
    size_t initial_count; /* of the actions at time 0 */
    sem_t wakeup;         /* posted after `start_ns` or `stop_ns` is set */

    int64_t id;
    double start_wall_time;
    _Atomic uint64_t start_ns; /* 0 until the start */
    _Atomic uint64_t stop_ns;  /* 0 until a stop is requested */

    atomic_size_t applied_count;
    atomic_size_t applied_event_count;
    atomic_bool has_failed;
    char failure[512];
    double applied_s[MAX_ACTIONS];
} *shared;

void timeline_map_shared_state(void)
{
    shared = mmap(nullptr, sizeof *shared, PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (shared == MAP_FAILED)
        abort();
}

/* The executor */

/* Returns false if the timeline was stopped before `at_us`, or is too far behind at the stop. */
static bool wait_until_due(uint64_t at_us)
{
    for (;;) {
        uint64_t start_ns = shared->start_ns, stop_ns = shared->stop_ns;
        uint64_t now = clock_get_ns(CLOCK_MONOTONIC);
        uint64_t due = start_ns && at_us < INT64_MAX / 1000 ? start_ns + at_us * 1000 : UINT64_MAX;
        if (stop_ns)
            return due <= stop_ns && now < stop_ns + MAX_CATCH_UP_NS;
        if (due <= now)
            return true;
        struct timespec deadline = {(time_t)(due / NS_PER_S), (long)(due % NS_PER_S)};
        sem_clockwait(&shared->wakeup, CLOCK_MONOTONIC, &deadline);
    }
}

/* Applies actions that have the same time, so that no packet sees a state between two of them. */
[[nodiscard]] static int apply_actions(struct link_editor *editor,
                                       const struct timeline_action *actions, size_t count,
                                       struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (actions[i].link)
            link_editor_stage(editor, actions[i].link);
    }
    return link_editor_commit(editor, err);
}

/* The index after the last action that has the time of the one at `first`. */
static size_t find_batch_end(const struct timeline_load_request *timeline, size_t first)
{
    size_t end = first + 1;
    while (end < timeline->actions_count &&
           timeline->actions[end].at_us == timeline->actions[first].at_us)
        end++;
    return end;
}

[[nodiscard]] static int execute_actions(const struct timeline_load_request *timeline,
                                         struct link_editor *editor, struct error *err)
{
    const struct timeline_action *actions = timeline->actions;
    for (size_t first = 0; first < timeline->actions_count;) {
        size_t end = find_batch_end(timeline, first);
        if (!wait_until_due(actions[first].at_us))
            break;
        if (apply_actions(editor, actions + first, end - first, err) < 0)
            return -1;
        double applied_s = (double)(clock_get_ns(CLOCK_MONOTONIC) - shared->start_ns) / 1e9;
        while (first < end)
            shared->applied_s[first++] = applied_s;
        shared->applied_event_count = actions[end - 1].event_index + 1;
        shared->applied_count = end;
    }
    /* Saving and exiting take milliseconds, which other nodes on this machine may need. */
    wait_until_due(UINT64_MAX);
    return link_editor_save(editor, err);
}

[[noreturn]] static void run_executor(const struct timeline_load_request *timeline,
                                      struct link_editor *editor)
{
    struct error err = {0};
    prctl(PR_SET_NAME, "e2c-timeline");
    raise_scheduling_priority();
    if (execute_actions(timeline, editor, &err) < 0) {
        snprintf(shared->failure, sizeof shared->failure, "%s", err.message);
        shared->has_failed = true;
    }
    _exit(0);
}

/* The workers */

/* The executor holds an exclusive lock on this file for as long as it lives. */
static int open_lock_file(void)
{
    autofree char *path = path_join(agent_get_directory(), "timeline.alive");
    return open(path, O_CREAT | O_RDWR | O_CLOEXEC, 0600);
}

static bool is_executor_alive(void)
{
    autoclose int fd = open_lock_file();
    return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0;
}

void timeline_end_process(void)
{
    if (!shared || !shared->action_count)
        return;
    if (!shared->stop_ns)
        shared->stop_ns = clock_get_ns(CLOCK_MONOTONIC);
    sem_post(&shared->wakeup);
    double kill_time = clock_now() + KILL_TIMEOUT_S;
    for (; is_executor_alive() && clock_now() < kill_time + 1; usleep(POLL_INTERVAL_US)) {
        if (clock_now() >= kill_time && shared->pid > 0)
            kill(shared->pid, SIGKILL);
    }
}

size_t timeline_get_applied_event_count(void)
{
    return shared->applied_event_count;
}

static void reset_shared_state(const struct timeline_load_request *timeline)
{
    memset(shared, 0, offsetof(struct shared_state, applied_s));
    sem_init(&shared->wakeup, true, 0);
    shared->action_count = timeline->actions_count;
    shared->initial_count = timeline->actions[0].at_us ? 0 : find_batch_end(timeline, 0);
}

int serve_timeline_load(struct request *request, const struct timeline_load_request *args,
                        struct network_restore_reply *reply, struct error *err)
{
    if (args->actions_count < 1 || args->actions_count > MAX_ACTIONS)
        return error_set(err, "a timeline has 1 to %zu actions, not %zu", MAX_ACTIONS,
                         args->actions_count);
    if (serve_network_restore(request, nullptr, reply, err) < 0)
        return -1;
    autoclose int lock = open_lock_file();
    if (lock < 0 || TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) < 0)
        return error_errno(err, "cannot lock the timeline in %s", agent_get_directory());
    scoped(link_editor) struct link_editor *editor =
        link_editor_open(agent_get_directory(), args->network_digest, err);
    if (!editor)
        return -1;
    reset_shared_state(args);
    pid_t pid = fork_unlimited_service(request, err);
    if (pid == 0)
        run_executor(args, editor);
    shared->pid = pid;
    return pid < 0 ? -1 : 0;
}

/* Returns NULL while the executor runs, and once it was stopped. */
static const char *get_failure(void)
{
    bool is_alive = is_executor_alive(); /* first, since a failure is published before the exit */
    if (shared->has_failed)
        return shared->failure;
    return is_alive || shared->stop_ns ? nullptr : "the timeline's process has died";
}

int serve_timeline_start(struct request *, const struct timeline_start_request *args,
                         struct empty *, struct error *err)
{
    if (!shared->action_count || shared->start_ns || shared->stop_ns)
        return error_set(err, "no timeline is loaded");
    shared->id = args->id;
    shared->start_wall_time = args->start_time - clock_now() + clock_wall();
    shared->start_ns = (uint64_t)fmax(args->start_time * 1e9, 1);
    sem_post(&shared->wakeup);
    while (shared->applied_count < shared->initial_count) {
        const char *failure = shared->stop_ns ? "the timeline was stopped" : get_failure();
        if (failure)
            return error_set(err, "%s", failure);
        usleep(
            (useconds_t)fmin(fmax((args->start_time - clock_now()) * 1e6, POLL_INTERVAL_US), 1e5));
    }
    return 0;
}

[[nodiscard]] static int check_id(const struct timeline_query *query, struct error *err)
{
    if (!shared->start_ns || shared->id != query->id)
        return error_set(err, "the agent does not have the timeline of this launch");
    return 0;
}

static void fill_status(struct timeline_status *status, size_t first_index)
{
    size_t applied_count = shared->applied_count;
    first_index = MIN(first_index, applied_count);
    status->start_wall_time = shared->start_wall_time;
    status->applied_s = shared->applied_s + first_index;
    status->applied_s_count = applied_count - first_index;
}

int serve_timeline_read(struct request *, const struct timeline_query *args,
                        struct timeline_status *reply, struct error *err)
{
    if (check_id(args, err) < 0)
        return -1;
    reply->failure =
        shared->stop_ns ? "the timeline was stopped by another command" : get_failure();
    fill_status(reply, args->first_index);
    return 0;
}

int serve_timeline_stop(struct request *, const struct timeline_query *args,
                        struct timeline_status *reply, struct error *err)
{
    if (check_id(args, err) < 0)
        return -1;
    const char *earlier_failure = get_failure();
    timeline_end_process();
    reply->failure = earlier_failure ?: get_failure();
    fill_status(reply, args->first_index);
    return 0;
}
