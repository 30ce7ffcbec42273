#include "jobs.h"
#include "completion.h"

#include "descendants.h"
#include "e2c/base/clock.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

constexpr double TIMEOUT_GRACE_SECONDS = 1.0;

static const char *const stream_names[] = {"stdout", "stderr"};

static char *get_job_path(const char *id, const char *name)
{
    return xasprintf("%s/jobs/%s/%s", agent_get_directory(), id, name);
}

/* The content of "ended". job_create() writes it zeroed, so that a job which has filled the disk
 * can still record its failure. It is read only after the job's lock is released. */
struct job_outcome {
    bool has_ended;
    bool has_timed_out;
    bool has_lost_output;
    int rc;
    double end;
};

[[nodiscard]] static int write_outcome(const char *id, const struct job_outcome *outcome)
{
    autofree char *path = get_job_path(id, "ended");
    autoclose int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    return fd < 0 ? -1 : write_all(fd, outcome, sizeof *outcome);
}

static struct job_outcome read_outcome(const char *id)
{
    autofree char *path = get_job_path(id, "ended");
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct job_outcome outcome;
    return read_all(fd, &outcome, sizeof outcome) == sizeof outcome ? outcome
                                                                    : (struct job_outcome){0};
}

/* Renamed into place, but not synced: it need not outlive the agent. */
[[nodiscard]] static int write_initial_status(const struct job_status *status, struct error *err)
{
    autobuffer struct buffer bytes = {0};
    message_encode(&bytes, MESSAGE_REF(job_status, status));
    autofree char *path = get_job_path(status->id, "started");
    autofree char *temporary = xasprintf("%s.%d", path, getpid());
    if (file_write(temporary, bytes.data, bytes.length, err) < 0)
        return -1;
    return rename(temporary, path) < 0 ? error_errno(err, "cannot write %s", path) : 0;
}

struct job {
    char *id;
    int lock;
    int files[2];
    bool has_lost_output;
};

static void job_clear(struct job *job)
{
    free(job->id);
    close_fd(&job->lock);
    close_fd(&job->files[0]);
    close_fd(&job->files[1]);
}

[[nodiscard]] static int job_create(struct job *job, const struct job_label *label, double start,
                                    struct error *err)
{
    /* Ids sort by start time, and have the format of Ansible's. */
    job->id = xasprintf("j%.0f.%d", start * 1e6, getpid());
    autofree char *directory = get_job_path(job->id, "");
    if (directory_create(directory, 0700, err) < 0)
        return -1;
    job->lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (job->lock < 0 || TEMP_FAILURE_RETRY(flock(job->lock, LOCK_EX)) < 0)
        return error_errno(err, "cannot lock %s", directory);
    for (size_t i = 0; i < ARRAY_LEN(stream_names); i++) {
        job->files[i] = openat(job->lock, stream_names[i], O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        if (job->files[i] < 0)
            return error_errno(err, "cannot write in %s", directory);
    }
    if (write_outcome(job->id, &(struct job_outcome){0}) < 0)
        return error_errno(err, "cannot write in %s", directory);
    return write_initial_status(
        &(struct job_status){.id = job->id, .label = *label, .start = start}, err);
}

/* A full disk must not end the job; its status says that output is missing. */
[[nodiscard]] static int save_output(void *context, int stream, const char *bytes, size_t length,
                                     struct error *)
{
    struct job *job = context;
    job->has_lost_output |= write_all(job->files[stream - 1], bytes, length) < 0;
    return 0;
}

int job_run(struct request *request, struct program *program, const struct job_label *label,
            struct exec_reply *reply, struct error *err)
{
    [[gnu::cleanup(job_clear)]] struct job job = {.lock = -1, .files = {-1, -1}};
    if (job_create(&job, label, reply->start, err) < 0)
        return -1;
    program->input_source = nullptr;
    reply->job_id = MESSAGE_OWN(reply, xstrdup(job.id));
    request_detach(request);

    double deadline = label->limit_s > 0 ? clock_now() + label->limit_s : NO_DEADLINE;
    bool has_timed_out = program_follow(program, deadline, save_output, &job, err) == 0;
    if (has_timed_out) {
        descendants_terminate(&(pid_t){getpid()}, 1, TIMEOUT_GRACE_SECONDS);
        (void)program_follow(program, clock_now() + 1, save_output, &job, err);
    }
    const struct job_outcome outcome = {.has_ended = program->has_exited || has_timed_out,
                                        .has_timed_out = has_timed_out,
                                        .has_lost_output = job.has_lost_output,
                                        .rc = program->has_exited ? program->rc : -SIGKILL,
                                        .end = clock_wall()};
    (void)write_outcome(job.id, &outcome);
    close_fd(&job.lock);
    program_wait_for_orphans(program);
    return 0;
}

static bool is_running(const char *id)
{
    autofree char *directory = get_job_path(id, "");
    autoclose int lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return lock >= 0 && flock(lock, LOCK_SH | LOCK_NB) < 0;
}

/* Returns false if there is no such job. */
[[nodiscard]] static bool read_status(const char *id, struct job_status *status)
{
    autofree char *path = get_job_path(id, "started");
    autobuffer struct buffer bytes = {0};
    autoerror struct error ignored = {0};
    if (id[0] != 'j' || strchr(id, '/') ||
        file_read(path, FRAME_MAX_PAYLOAD, &bytes, &ignored) < 0 ||
        message_decode(MESSAGE_REF(job_status, status), bytes.data, bytes.length, &ignored) < 0)
        return false;
    status->is_finished = !is_running(id);
    autofree char *noticed = get_job_path(id, "noticed");
    status->is_noticed = path_exists(noticed);
    if (!status->is_finished) {
        status->age_s = clock_wall() - status->start;
        return true;
    }
    struct job_outcome outcome = read_outcome(id);
    if (!outcome.has_ended)
        outcome = (struct job_outcome){.rc = -SIGTERM, .end = clock_wall()};
    status->is_stopped = !outcome.has_ended;
    status->has_timed_out = outcome.has_timed_out;
    status->has_lost_output = outcome.has_lost_output;
    status->rc = outcome.rc;
    status->end = outcome.end;
    return true;
}

[[nodiscard]] static int send_output(struct request *request, const char *id, struct error *err)
{
    enum { STEP = 64 << 10 };
    autofree char *bytes = xmalloc(STEP);
    for (int i = 0; i < 2; i++) {
        autofree char *path = get_job_path(id, stream_names[i]);
        autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
        /* A running job may print for ever, so only what is there now is sent. */
        off_t left = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
        for (off_t offset = 0; offset < left;) {
            ssize_t count = pread(fd, bytes, STEP, offset);
            if (count <= 0)
                return error_errno(err, "cannot read %s", path);
            if (request_write(request, i + 1, bytes, (size_t)count, err) < 0)
                return -1;
            offset += count;
        }
    }
    return 0;
}

int serve_job_status(struct request *request, const struct job_status_request *args,
                     struct job_status *status, struct error *err)
{
    double deadline = clock_now() + args->wait_s;
    while (clock_now() < deadline && is_running(args->id))
        usleep(10000);
    if (!read_status(args->id, status)) {
        error_set(err, "could not find job");
        err->code = ENOENT;
        return -1;
    }
    bool sends_output = args->sends_partial_output || (status->is_finished && args->sends_output);
    if (sends_output && send_output(request, args->id, err) < 0)
        return -1;
    autofree char *noticed = get_job_path(args->id, "noticed"); /* empty, as the disk may be full */
    if (status->is_finished && args->marks_noticed && file_write(noticed, "", 0, err) < 0)
        return -1;
    autofree char *directory = get_job_path(args->id, "");
    return args->erases ? tree_remove(directory, err) : 0;
}

bool jobs_exist(void)
{
    autofree char *directory = path_join(agent_get_directory(), "jobs");
    return path_exists(directory);
}

int serve_jobs(struct request *, const struct empty *, struct job_list *reply, struct error *err)
{
    reply->needs_completion_review = (optional_boolean){true, completion_has_entries()};
    if (!jobs_exist())
        return 0;
    autofree char *directory = path_join(agent_get_directory(), "jobs");
    autovalue struct value *ids = directory_list(directory, err);
    if (!ids)
        return -1;
    struct job_status *jobs = nullptr;
    LIST_EACH (id, ids) {
        struct job_status status = {0};
        if (!read_status(value_get_text(id), &status))
            continue;
        message_store_value(&reply->storage, status.storage);
        *APPEND(jobs, reply->jobs_count) = status;
    }
    reply->jobs = MESSAGE_OWN(reply, jobs);
    return 0;
}
