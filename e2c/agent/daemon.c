#include "daemon.h"
#include "jobs.h"

#include "descendants.h"
#include "e2c/base/clock.h"
#include "e2c/base/files.h"
#include "e2c/protocol/socket.h"
#include "monitor/peaks.h"
#include "peers.h"
#include "process_state.h"
#include "request.h"
#include "request_queue.h"
#include "timeline.h"
#include "workers.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

constexpr double IDLE_TIMEOUT_SECONDS = 24 * 3600.0;
constexpr double PORT_RETRY_SECONDS = 0.01;
constexpr double FAREWELL_SECONDS = 2.0;

static double end_at = NO_DEADLINE;

/* The origin of the RUN_IN_DAEMON request that is being served. */
static struct agent_session *current_session;
static uint32_t current_id;

void daemon_remove_stale_state(void)
{
    network_undo();
    if (has_remaining_children())
        descendants_terminate(&(pid_t){getpid()}, 1, 0.2);
    has_remaining_children();
    autoerror struct error ignored = {0};
    (void)tree_remove(agent_get_directory(), &ignored);
}

[[noreturn]] static void shut_down_daemon(struct agent_session *requester, uint32_t id)
{
    workers_terminate_all();
    daemon_remove_stale_state();
    if (requester) {
        autobuffer struct buffer reply = {0};
        message_encode(&reply, MESSAGE_REF(empty, &(struct empty){0}));
        session_send_reply(requester, id, &reply, nullptr);
        for (double deadline = clock_now() + FAREWELL_SECONDS;
             peers_send() && clock_now() < deadline;)
            usleep(1000);
    }
    _exit(0);
}

int serve_shutdown(struct request *, const struct empty *, struct empty *, struct error *)
{
    shut_down_daemon(current_session, current_id);
}

int serve_close(struct request *, const struct empty *, struct empty *, struct error *)
{
    request_queue_drop_all(current_session);
    workers_cancel_all(current_session);
    current_session->is_closed = true;
    return 0;
}

int serve_drop_ordered(struct request *, const struct empty *, struct empty *, struct error *)
{
    request_queue_drop_all(current_session);
    return 0;
}

int serve_extend(struct request *, const struct extend_request *args, struct empty *,
                 struct error *)
{
    end_at = fmax(end_at, clock_now() + args->seconds);
    return 0;
}

/* Every run lists each node's jobs several times, and an empty list is not worth a worker. */
static bool runs_in_daemon(const struct operation_type *operation)
{
    return operation->runner == RUN_IN_DAEMON || (operation->id == OPERATION_jobs && !jobs_exist());
}

/* Answers the request in `frame`, queues it, or passes it to a worker. On failure it has done none
 * of these. */
[[nodiscard]] static int start_request(struct agent_session *session, const struct frame *frame,
                                       struct error *err)
{
    automessage struct request_envelope envelope = {0};
    if (message_decode(MESSAGE_REF(request_envelope, &envelope), frame->payload, frame->length,
                       err) < 0)
        return -1;
    if (envelope.options.is_ordered.value) {
        request_queue_add(session, frame, &envelope);
        return 0;
    }
    const struct operation_type *operation = operation_type_find(envelope.operation);
    if (!operation || !runs_in_daemon(operation))
        return workers_start(session, frame, &envelope.options, err);
    current_session = session;
    current_id = frame->id;
    [[gnu::cleanup(message_destroy)]] struct message_ref reply =
        message_create(operation->get_reply_type());
    autobuffer struct buffer payload = {0};
    if (operation_serve(operation, nullptr, envelope.args, reply, &payload, err) < 0)
        return -1;
    session_send_reply(session, frame->id, &payload, nullptr);
    return 0;
}

static void handle_frame(struct agent_session *session, const struct frame *frame)
{
    autoerror struct error err = {0};
    if (frame->kind == FRAME_CANCEL) {
        request_queue_remove(session, frame->id);
        workers_cancel(session, frame->id);
    } else if (frame->kind != FRAME_REQUEST) {
        workers_send_input(session, frame);
    } else if (start_request(session, frame, &err) < 0) {
        session_send_reply(session, frame->id, nullptr, &err);
    }
}

/* Returns true if any controller sent a frame in the last day. */
static bool service_sessions(void)
{
    bool is_requested = false;
    for (struct agent_session *session = LIST_FIRST(&sessions), *next = nullptr; session;
         session = next) {
        next = LIST_NEXT(session, in_list);
        autoerror struct error err = {0};
        if (session_refill(session, &err) < 0)
            shut_down_daemon(nullptr, 0); /* losing the node is better than a gap in its output */
        stream_acknowledge(&session->stream, workers_get_backlog(session));
        bool is_expired = clock_now() - session->last_received_at > IDLE_TIMEOUT_SECONDS;
        is_requested |= session->peer && !is_expired;
        if (!session->peer && (session->is_closed || (is_expired && !workers_have_work()))) {
            workers_cancel_all(session);
            request_queue_destroy(session);
            session_destroy(session);
        }
    }
    return is_requested;
}

static void accept_peer(void *context)
{
    int fd = accept4(*(int *)context, nullptr, nullptr, SOCK_CLOEXEC);
    if (fd >= 0)
        peers_add_socket(fd);
}

static void handle_signal(void *context)
{
    struct signalfd_siginfo signal;
    if (read(*(int *)context, &signal, sizeof signal) != sizeof signal)
        return;
    if (signal.ssi_signo == SIGCHLD)
        workers_reap();
    else if (signal.ssi_signo != SIGHUP)
        shut_down_daemon(nullptr, 0);
}

static int catch_signals(void)
{
    reset_signals();
    signal(SIGPIPE, SIG_IGN);
    sigset_t signal_set;
    sigemptyset(&signal_set);
    static const int numbers[] = {SIGCHLD, SIGTERM, SIGINT, SIGHUP};
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        sigaddset(&signal_set, numbers[i]);
    sigprocmask(SIG_BLOCK, &signal_set, nullptr);
    return signalfd(-1, &signal_set, SFD_CLOEXEC | SFD_NONBLOCK);
}

void daemon_run(int listener, double walltime)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    peaks_share();
    timeline_map_shared_state();
    int signals = catch_signals();
    if (listener >= 0)
        set_nonblocking(listener);
    end_at = walltime > 0 ? clock_now() + walltime : NO_DEADLINE;
    double requested_at = clock_now();
    struct watch_list watches = {0};
    for (;;) {
        peers_receive(handle_frame);
        bool has_controller = service_sessions();
        workers_forward_output();
        for (struct agent_session *item = LIST_FIRST(&sessions); item;
             item = LIST_NEXT(item, in_list))
            request_queue_dispatch(item);
        (void)peers_send();

        double now = clock_now();
        if (has_controller || workers_have_work())
            requested_at = now;
        if (now >= end_at || now - requested_at > IDLE_TIMEOUT_SECONDS ||
            (listener < 0 && !peers_exist()))
            shut_down_daemon(nullptr, 0);

        double seconds = fmin(end_at - now, workers_watch(&watches) ? 1 : 600);
        if (peers_watch(&watches))
            seconds = fmin(seconds, PORT_RETRY_SECONDS);
        watch_add(&watches, listener, POLLIN, accept_peer, &listener);
        watch_add(&watches, signals, POLLIN, handle_signal, &signals);
        watch_run(&watches, seconds);
    }
}

void daemon_run_guarded(int listener, double walltime)
{
    reset_signals();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    pid_t daemon = fork();
    if (daemon <= 0)
        daemon_run(listener, walltime);
    /* The listener stays open, so that no client considers the agent gone before cleanup is
     * complete. */
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(daemon, &status, 0)) == daemon && status != 0)
        daemon_remove_stale_state();
    _exit(0);
}
