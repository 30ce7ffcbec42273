/* A sampler that outlives controllers. It appends its events to a file in the agent's directory,
 * and each controller reads on from where the previous one stopped. */
#include "sampler.h"

#include "e2c/base/clock.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/protocol/frame.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#define PREFIX "samples-"

/* Beyond this much unread data, samples are dropped to protect the node. The agent's directory may
 * be in memory, which the experiment needs too. */
constexpr double MAX_BYTES_ON_DISK = 0x1p30;
constexpr double MAX_BYTES_IN_MEMORY = 0x1p26;
constexpr double MAX_SHARE_OF_MEMORY = 0.05;

/* A follower counts as work, which would keep an abandoned agent alive. */
constexpr double IDLE_TIMEOUT_SECONDS = 600.0;

constexpr double STOP_SECONDS = 5.0;

struct spool {
    int file;      /* frames; the sampler holds a lock on it */
    int notify_fd; /* a FIFO, with a byte for each record */
    off_t position;
    double max_bytes;
    bool is_full;
};

static double choose_max_bytes(int file, const struct node_capacity *capacity)
{
    struct statfs system;
    if (fstatfs(file, &system) < 0 || system.f_type != TMPFS_MAGIC)
        return MAX_BYTES_ON_DISK;
    return fmin(MAX_BYTES_IN_MEMORY, capacity->memory_bytes > 0
                                         ? MAX_SHARE_OF_MEMORY * (double)capacity->memory_bytes
                                         : INFINITY);
}

/* Appends `record` completely or not at all. */
static bool append_frame(const struct spool *spool, off_t end, const struct monitor_event *event)
{
    autobuffer struct buffer payload = {0};
    autobuffer struct buffer bytes = {0};
    message_encode(&payload, MESSAGE_REF(monitor_event, event));
    frame_add(&bytes, &(struct frame){
                          .kind = FRAME_ITEM, .payload = payload.data, .length = payload.length});
    if (pwrite(spool->file, bytes.data, bytes.length, end) == (ssize_t)bytes.length) {
        (void)write_all(spool->notify_fd, "", 1);
        return true;
    }
    if (ftruncate(spool->file, end) < 0)
        _exit(1);
    return false;
}

/* Space may become available later. Meanwhile one small record marks the gap. */
[[nodiscard]] static int append_record(const struct sample_record *record, void *context,
                                       struct error *err)
{
    struct spool *spool = context;
    struct stat status;
    if (fstat(spool->file, &status) < 0)
        return error_errno(err, "fstat failed on the sample spool");
    if (record->capacity)
        spool->max_bytes = choose_max_bytes(spool->file, record->capacity);
    if (512.0 * (double)status.st_blocks < spool->max_bytes &&
        append_frame(spool, status.st_size, &(struct monitor_event){.record = record})) {
        spool->is_full = false;
    } else if (!spool->is_full) {
        const struct monitor_event overflow = {.overflow_boot_time = {record->boot_time, true}};
        spool->is_full = append_frame(spool, status.st_size, &overflow);
    }
    return 0;
}

[[noreturn]] static void run_sampler(struct spool *spool, const struct sampler_settings *settings,
                                     pid_t agent, int ready)
{
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, nullptr);
    if (fcntl(spool->file, F_SETLK, &(struct flock){.l_type = F_WRLCK}) < 0)
        _exit(1);
    close(ready);
    struct error err = {0};
    struct sampler *sampler = sampler_create(settings, agent);
    _exit(sampler_run(sampler, signalfd(-1, &stop, SFD_CLOEXEC), append_record, spool, &err) < 0);
}

/* Returns the pid of the sampler that writes `file`, or 0. */
static pid_t find_sampler(int file)
{
    struct flock lock = {.l_type = F_WRLCK};
    return fcntl(file, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

[[nodiscard]] static int start_sampler(struct request *request, struct spool *spool,
                                       const struct sampler_settings *settings, struct error *err)
{
    int pipe_fds[2];
    if (pipe2(pipe_fds, O_CLOEXEC) < 0)
        return error_errno(err, "cannot start the sampler");
    autoclose int from = pipe_fds[0];
    autoclose int to = pipe_fds[1];
    pid_t agent = getppid();
    int pid = request_fork_service(request, err);
    if (pid == 0)
        run_sampler(spool, settings, agent, to);
    close_fd(&to);
    (void)read_all(from, &(char){0}, 1);
    return pid < 0 ? -1 : 0;
}

/* Returns once its last record is written. */
static void stop_sampler(int file)
{
    pid_t pid = find_sampler(file);
    if (pid <= 0 || kill(pid, SIGTERM) < 0)
        return;
    for (double deadline = clock_now() + STOP_SECONDS; find_sampler(file) == pid; usleep(1000)) {
        if (clock_now() >= deadline) {
            kill(pid, SIGKILL);
            return;
        }
    }
}

/* Removes the spools of earlier runs on these nodes that were never finalized. */
static void discard_other_spools(const char *current_name)
{
    autoerror struct error ignored = {0};
    autovalue struct value *names = directory_list(agent_get_directory(), &ignored);
    LIST_EACH (name, names) {
        if (!text_starts_with(value_get_text(name), PREFIX) ||
            text_equal(value_get_text(name), current_name))
            continue;
        autofree char *path = path_join(agent_get_directory(), value_get_text(name));
        autoclose int file = open(path, O_RDWR | O_CLOEXEC);
        stop_sampler(file);
        unlink(path);
    }
}

/* Sends the complete records not yet sent, each with the position after it. */
[[nodiscard]] static int forward_records(struct request *request, struct spool *spool,
                                         struct error *err)
{
    autobuffer struct buffer bytes = {0};
    for (;;) {
        char header[FRAME_HEADER_SIZE];
        ssize_t got = pread(spool->file, header, sizeof header, spool->position);
        ssize_t size = frame_get_size(header, got > 0 ? (size_t)got : 0, err);
        if (size <= 0)
            return (int)size;
        char *frame = buffer_reserve(&bytes, (size_t)size);
        if (pread(spool->file, frame, (size_t)size, spool->position) != size)
            return 0;
        automessage struct monitor_event event = {0};
        if (message_decode(MESSAGE_REF(monitor_event, &event), frame + FRAME_HEADER_SIZE,
                           (size_t)size - FRAME_HEADER_SIZE, err) < 0)
            return error_wrap(err, "the sample spool is corrupt at offset %jd",
                              (intmax_t)spool->position);
        spool->position += size;
        event.spool_offset = (optional_int64){spool->position, true};
        if (request_write_item(request, MESSAGE_REF(monitor_event, &event), err) < 0)
            return -1;
    }
}

static void free_saved(const struct spool *spool, off_t saved)
{
    if (saved > 0 && saved <= spool->position)
        fallocate(spool->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, saved);
}

enum follow_action { FOLLOW_CONTINUE, FOLLOW_LEAVE, FOLLOW_STOP };

[[nodiscard]] static int read_control_item(struct request *request, const struct spool *spool,
                                           struct error *err)
{
    struct request_input input = {0};
    int has_more = request_read(request, &input, err);
    if (has_more <= 0)
        return has_more < 0 ? -1 : FOLLOW_LEAVE;
    const struct spool_control *control = MESSAGE_CAST(spool_control, input.message);
    if (!control)
        return FOLLOW_CONTINUE;
    free_saved(spool, control->saved_offset);
    return control->stops_sampler ? FOLLOW_STOP : FOLLOW_CONTINUE;
}

[[nodiscard]] static int relay_records(struct request *request, struct spool *spool,
                                       struct error *err)
{
    int action = FOLLOW_CONTINUE;
    for (double last_message_at = clock_now(); action == FOLLOW_CONTINUE;) {
        if (forward_records(request, spool, err) < 0)
            return -1;
        struct pollfd poll_fds[] = {{request_get_fd(request), POLLIN}, {spool->notify_fd, POLLIN}};
        poll(poll_fds, ARRAY_LEN(poll_fds), (int)(IDLE_TIMEOUT_SECONDS * 1000));
        char notifications[256];
        if (poll_fds[1].revents &&
            read(spool->notify_fd, notifications, sizeof notifications) < 0 && errno != EAGAIN)
            return error_errno(err, "cannot wait for samples");
        if (poll_fds[0].revents) {
            action = read_control_item(request, spool, err);
            last_message_at = clock_now();
        } else if (clock_now() - last_message_at >= IDLE_TIMEOUT_SECONDS) {
            action = FOLLOW_LEAVE;
        }
    }
    if (action == FOLLOW_STOP)
        stop_sampler(spool->file);
    return action < 0 || forward_records(request, spool, err) < 0 ? -1 : action;
}

int serve_monitor_follow(struct request *request, const struct monitor_follow_request *args,
                         struct empty *, struct error *err)
{
    autofree char *name = xasprintf(PREFIX "%s", path_get_basename(args->spool_name));
    autofree char *path = path_join(agent_get_directory(), name);
    autofree char *notify_path = path_join(agent_get_directory(), "sample-bell");
    discard_other_spools(name);
    bool is_resumed = path_exists(path);
    mkfifo(notify_path, 0600);
    autoclose int notify_fd = open(notify_path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    autoclose int file = notify_fd < 0 ? -1 : open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0)
        return error_errno(err, "cannot open the sample spool %s", path);
    struct spool spool = {file, notify_fd, is_resumed ? args->offset : 0};
    free_saved(&spool, args->saved_offset);
    if ((!find_sampler(file) && start_sampler(request, &spool, &args->settings, err) < 0) ||
        request_write_item(
            request,
            MESSAGE_REF(monitor_event, &(struct monitor_event){.is_resumed = {is_resumed, true}}),
            err) < 0)
        return -1;
    int action = relay_records(request, &spool, err);
    if (action == FOLLOW_STOP)
        unlink(path);
    return action < 0 ? -1 : 0;
}
