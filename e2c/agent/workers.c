#include "workers.h"

#include "descendants.h"
#include "e2c/base/clock.h"
#include "e2c/base/text.h"
#include "e2c/protocol/socket.h"
#include "process_state.h"
#include "request.h"
#include "request_cache.h"
#include "request_queue.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Time between SIGTERM and SIGKILL: short for a cancellation, longer for a server that must
 * flush. */
constexpr double CANCEL_GRACE_SECONDS = 0.5;
constexpr double STOP_GRACE_SECONDS = 2.0;

struct worker {
    pid_t pid;                     /* 0 once reaped */
    int fd;                        /* -1 once closed */
    struct agent_session *session; /* while busy */
    uint32_t id;
    char *tag;
    char *key;          /* of a busy worker's request, if that is cached */
    bool is_superseded; /* a later controller follows it; its own gets no more frames */
    struct queue input;
    struct queue output;
    bool is_blocked;
    bool is_marked_for_termination;
    LIST_ENTRY(worker) in_list;
};

static LIST_HEAD(, worker) workers;

/* At most one idle worker is kept, which saves a fork per task. */
static struct worker *idle;

static void worker_destroy(struct worker *worker)
{
    if (idle == worker)
        idle = nullptr;
    LIST_REMOVE(worker, in_list);
    close_fd(&worker->fd);
    queue_clear(&worker->input);
    queue_clear(&worker->output);
    free(worker->tag);
    free(worker->key);
    free(worker);
}

[[nodiscard]] static struct worker *worker_create(struct error *err)
{
    int pipe_fds[2] = {-1, -1};
    pid_t pid = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pipe_fds) < 0 ? -1 : fork();
    if (pid == 0) {
        close_descriptors_except(pipe_fds[1]);
        requests_serve(pipe_fds[1]);
    }
    close_fd(&pipe_fds[1]);
    if (pid < 0) {
        error_errno(err, "the agent cannot start a worker");
        close_fd(&pipe_fds[0]);
        return nullptr;
    }
    set_nonblocking(pipe_fds[0]);
    setsockopt(pipe_fds[0], SOL_SOCKET, SO_SNDBUF, &(int){1 << 20}, sizeof(int));
    struct worker *worker = xmalloc(sizeof *worker);
    *worker = (struct worker){.pid = pid, .fd = pipe_fds[0]};
    LIST_INSERT_HEAD(&workers, worker, in_list);
    return worker;
}

static void write_input(void *context)
{
    struct worker *worker = context;
    if (queue_get_length(&worker->input) > 0 && queue_write(&worker->input, worker->fd) < 0 &&
        errno != EAGAIN)
        queue_clear(&worker->input);
    queue_trim(&worker->input);
}

static void read_output(void *context)
{
    struct worker *worker = context;
    ssize_t count = queue_read(&worker->output, worker->fd);
    if (count == 0 || (count < 0 && errno != EAGAIN)) {
        close_fd(&worker->fd);
        queue_clear(&worker->input);
    }
}

int workers_start(struct agent_session *session, const struct frame *request,
                  const struct request_options *options, struct error *err)
{
    struct worker *worker = idle && idle->fd >= 0 ? STEAL(idle) : worker_create(err);
    if (!worker)
        return -1;
    worker->session = session;
    worker->id = request->id;
    worker->tag = xstrdup(options->tag);
    worker->key = request_cache_format_key(options->cache_key);
    struct worker *other = nullptr;
    LIST_FOREACH (other, &workers, in_list)
        other->is_superseded |= text_equal(other->key, worker->key);
    worker->is_superseded = false;
    workers_send_input(session, request);
    return 0;
}

static struct worker *find_busy(const struct agent_session *session, uint32_t id)
{
    struct worker *worker = nullptr;
    LIST_FOREACH (worker, &workers, in_list) {
        if (worker->session == session && worker->id == id)
            break;
    }
    return worker;
}

bool workers_are_serving(const struct agent_session *session, uint32_t id)
{
    return find_busy(session, id) != nullptr;
}

void workers_send_input(const struct agent_session *session, const struct frame *frame)
{
    struct worker *worker = find_busy(session, frame->id);
    if (!worker || worker->fd < 0)
        return;
    bool was_empty = queue_get_length(&worker->input) == 0;
    frame_add(queue_get_back(&worker->input), frame);
    if (was_empty)
        write_input(worker);
}

size_t workers_get_backlog(const struct agent_session *session)
{
    size_t backlog = 0;
    const struct worker *worker = nullptr;
    LIST_FOREACH (worker, &workers, in_list)
        backlog += worker->session == session ? queue_get_length(&worker->input) : 0;
    return backlog;
}

static void finish_request(struct worker *worker, bool is_free)
{
    worker->session = nullptr;
    free(STEAL(worker->key));
    /* Partially written input would corrupt the next request. */
    if (is_free && !idle && worker->fd >= 0 && queue_get_length(&worker->input) == 0) {
        free(STEAL(worker->tag));
        idle = worker;
        return;
    }
    close_fd(&worker->fd);
    queue_clear(&worker->input);
    queue_clear(&worker->output);
}

static void forward_worker_output(struct worker *worker)
{
    autoerror struct error err = {0};
    worker->is_blocked = false;
    while (worker->session) {
        struct frame frame;
        ssize_t size = frame_parse(queue_get_bytes(&worker->output),
                                   queue_get_length(&worker->output), &frame, &err);
        if (size == 0 && worker->fd >= 0)
            return;
        if (size <= 0) {
            error_set(&err, "the agent's process for this task was killed");
            session_send_reply(worker->session, worker->id, nullptr, &err);
            finish_request(worker, false);
            return;
        }
        worker->is_blocked = !worker->is_superseded && !session_try_send(worker->session, &frame);
        if (worker->is_blocked)
            return;
        queue_drop(&worker->output, (size_t)size);
        if (frame.kind == FRAME_REPLY || frame.kind == FRAME_FAILURE)
            finish_request(worker, frame.stream == WORKER_IS_FREE);
    }
}

void workers_forward_output(void)
{
    for (struct worker *worker = LIST_FIRST(&workers), *next = nullptr; worker; worker = next) {
        next = LIST_NEXT(worker, in_list);
        forward_worker_output(worker);
        if (!worker->session && worker->pid == 0)
            worker_destroy(worker);
    }
}

bool workers_watch(struct watch_list *list)
{
    bool is_any_blocked = false;
    struct worker *worker = nullptr;
    LIST_FOREACH (worker, &workers, in_list) {
        is_any_blocked |= worker->is_blocked;
        if (queue_get_length(&worker->input) > 0)
            watch_add(list, worker->fd, POLLOUT, write_input, worker);
        if (!worker->is_blocked)
            watch_add(list, worker->fd, POLLIN, read_output, worker);
    }
    return is_any_blocked;
}

void workers_reap(void)
{
    for (pid_t pid = 0; (pid = waitpid(-1, nullptr, WNOHANG)) > 0;) {
        struct worker *worker = nullptr;
        LIST_FOREACH (worker, &workers, in_list) {
            if (worker->pid == pid)
                worker->pid = 0;
        }
    }
}

bool workers_have_work(void)
{
    const struct worker *first = LIST_FIRST(&workers);
    return first && (first != idle || LIST_NEXT(first, in_list));
}

int serve_workers(struct request *, const struct empty *, struct workers_reply *reply,
                  struct error *)
{
    workers_reap();
    struct worker_status *detached = nullptr;
    autofree pid_t *pids = nullptr;
    size_t count = 0;
    const struct worker *worker = nullptr;
    LIST_FOREACH (worker, &workers, in_list) {
        if (worker == idle || worker->session || worker->pid <= 0)
            continue;
        *APPEND(pids, count) = worker->pid;
        *APPEND(detached, reply->workers_count) =
            (struct worker_status){.pid = worker->pid, .tag = worker->tag};
    }
    autofree bool *has_paused = xcalloc(count + 1, sizeof *has_paused);
    descendants_find_paused(pids, count, has_paused);
    for (size_t i = 0; i < count; i++)
        detached[i].is_paused = has_paused[i];
    reply->workers = MESSAGE_OWN(reply, detached);
    return 0;
}

static void wait_for_exit(pid_t pid)
{
    double deadline = clock_now() + 1;
    for (useconds_t delay_us = 100; waitpid(pid, nullptr, WNOHANG) == 0; delay_us += delay_us / 2) {
        if (clock_now() >= deadline) {
            kill(pid, SIGKILL);
            return;
        }
        usleep(delay_us);
    }
}

/* Cancelling a request that follows a cached one also cancels the original. */
static void mark_followed_workers(void)
{
    const struct worker *follower = nullptr;
    LIST_FOREACH (follower, &workers, in_list) {
        if (!follower->is_marked_for_termination || !follower->key || follower->is_superseded)
            continue;
        struct worker *worker = nullptr;
        LIST_FOREACH (worker, &workers, in_list)
            worker->is_marked_for_termination |= text_equal(worker->key, follower->key);
    }
}

/* A worker is stopped while its descendants are terminated, so that it starts no more, and they are
 * not reparented. */
static size_t terminate_marked(double grace)
{
    mark_followed_workers();
    autofree pid_t *pids = nullptr;
    size_t count = 0;
    autoerror struct error stop_error = {0};
    error_set(&stop_error, "the task was stopped by another command");
    for (struct worker *worker = LIST_FIRST(&workers), *next = nullptr; worker; worker = next) {
        next = LIST_NEXT(worker, in_list);
        if (!worker->is_marked_for_termination)
            continue;
        if (worker->pid > 0 && kill(worker->pid, SIGSTOP) == 0)
            *APPEND(pids, count) = worker->pid;
        if (worker->session)
            session_send_reply(worker->session, worker->id, nullptr, &stop_error);
        worker_destroy(worker);
    }
    descendants_terminate(pids, count, grace);
    for (size_t i = 0; i < count; i++) {
        kill(pids[i], SIGTERM);
        kill(pids[i], SIGCONT);
    }
    for (size_t i = 0; i < count; i++)
        wait_for_exit(pids[i]);
    return count;
}

void workers_cancel(const struct agent_session *session, uint32_t id)
{
    struct worker *worker = find_busy(session, id);
    if (worker) {
        worker->is_marked_for_termination = true;
        terminate_marked(CANCEL_GRACE_SECONDS);
    }
}

void workers_cancel_all(const struct agent_session *session)
{
    struct worker *worker = nullptr;
    LIST_FOREACH (worker, &workers, in_list)
        worker->is_marked_for_termination = worker->session == session;
    terminate_marked(CANCEL_GRACE_SECONDS);
}

/* Stops the busy or detached workers with `tag`; NULL selects all. */
static size_t stop_workers(const char *tag)
{
    workers_reap();
    struct worker *worker = nullptr;
    LIST_FOREACH (worker, &workers, in_list)
        worker->is_marked_for_termination =
            worker != idle && (!tag || text_equal(worker->tag, tag));
    return terminate_marked(STOP_GRACE_SECONDS);
}

int serve_stop(struct request *, const struct stop_request *args, struct stop_reply *reply,
               struct error *)
{
    reply->stopped_count = request_queue_stop(args->tag);
    reply->stopped_count += stop_workers(args->tag);
    return 0;
}

void workers_terminate_all(void)
{
    stop_workers(nullptr);
    if (idle && idle->pid > 0 && kill(idle->pid, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(idle->pid, nullptr, 0));
    if (idle)
        worker_destroy(idle);
}
