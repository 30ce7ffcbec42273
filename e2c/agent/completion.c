#include "completion.h"

#include "e2c/base/clock.h"
#include "e2c/base/files.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/* A file holds an int, which is this until the work has ended, and then an encoded job_status. */
constexpr int UNKNOWN_RC = INT_MIN;

/* A server that exits with its last client must not be reported for exiting a moment later. */
constexpr double GRACE_S = 2;

int completion_begin(const struct exec_request *args, double start)
{
    if (!args->completion_key)
        return -1;
    autofree char *directory = path_join(agent_get_directory(), "tracked");
    autofree char *path = xasprintf("%s/%.0f.%d", directory, start * 1e6, getpid());
    autobuffer struct buffer bytes = {0};
    buffer_add(&bytes, &UNKNOWN_RC, sizeof UNKNOWN_RC);
    const struct job_status status = {.id = args->completion_key, .label = args->label};
    message_encode(&bytes, MESSAGE_REF(job_status, &status));
    autoerror struct error ignored = {0}; /* a node with a full disk still runs the task */
    if (directory_create(directory, 0700, &ignored) < 0)
        return -1;
    autoclose int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (flock(fd, LOCK_EX | LOCK_NB) < 0 || write_all(fd, bytes.data, bytes.length) < 0)
        return -1;
    return steal_fd(&fd);
}

/* The failure of the program itself is its task's or its job's to report. */
void completion_end(int fd, const struct program *program)
{
    if (fd >= 0 && program->has_exited && program->rc == 0 && lseek(fd, 0, SEEK_SET) == 0)
        (void)write_all(fd, &program->orphan_rc, sizeof program->orphan_rc);
}

/* Returns false if the file is corrupt. */
[[nodiscard]] static bool read_entry(const char *path, struct job_status *status)
{
    autobuffer struct buffer bytes = {0};
    autoerror struct error ignored = {0};
    constexpr size_t rc_size = sizeof status->rc;
    if (file_read(path, FRAME_MAX_PAYLOAD, &bytes, &ignored) < 0 || bytes.length < rc_size ||
        message_decode(MESSAGE_REF(job_status, status), bytes.data + rc_size,
                       bytes.length - rc_size, &ignored) < 0)
        return false;
    memcpy(&status->rc, bytes.data, rc_size);
    return true;
}

/* Returns whether the work has ended by `deadline`. */
static bool wait_for_entry(const char *path, double deadline)
{
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    while (flock(fd, LOCK_SH | LOCK_NB) < 0) {
        if (clock_now() >= deadline)
            return false;
        usleep(10000);
    }
    return true;
}

struct completion_review {
    const char *completed_directory;
    double deadline;
    struct value *key_counts; /* a task that loops or is included twice has several entries */
    struct job_status *incomplete;
    struct job_list *reply;
};

[[nodiscard]] static int review_entry(struct completion_review *review, const char *path,
                                      struct error *err)
{
    automessage struct job_status status = {0};
    if (!read_entry(path, &status))
        return 0;
    const char *key = status.id;
    int index = (int)map_get_int(review->key_counts, key, 0);
    map_set(review->key_counts, key, value_int(index + 1));
    autofree char *marker =
        xasprintf("%s/%s.%d", review->completed_directory, path_get_basename(key), index);
    bool has_completed_before = path_exists(marker);
    bool has_ended = wait_for_entry(path, has_completed_before ? review->deadline : 0);
    if (!read_entry(path, &status))
        return 0;
    if (status.rc == 0)
        return has_completed_before ? 0 : file_write(marker, "", 0, err);
    if (has_completed_before && (!has_ended || status.rc != UNKNOWN_RC)) {
        status.is_finished = has_ended;
        status.rc = has_ended ? status.rc : 0;
        message_store_value(&review->reply->storage, STEAL(status.storage));
        *APPEND(review->incomplete, review->reply->jobs_count) = status;
    }
    return 0;
}

bool completion_has_entries(void)
{
    autofree char *directory = path_join(agent_get_directory(), "tracked");
    return path_exists(directory);
}

int serve_completion_review(struct request *, const struct empty *, struct job_list *reply,
                            struct error *err)
{
    autofree char *directory = path_join(agent_get_directory(), "tracked");
    autofree char *completed_directory = path_join(agent_get_directory(), "completed");
    if (!path_exists(directory))
        return 0;
    autovalue struct value *names = directory_list(directory, err);
    autovalue struct value *key_counts = value_map();
    if (!names || directory_create(completed_directory, 0700, err) < 0)
        return -1;
    struct completion_review review = {completed_directory, clock_now() + GRACE_S, key_counts,
                                       .reply = reply};
    int result = 0;
    for (size_t i = 0; i < value_get_count(names) && result == 0; i++) {
        autofree char *path = path_join(directory, value_get_text(list_get(names, i)));
        result = review_entry(&review, path, err);
    }
    reply->jobs = MESSAGE_OWN(reply, review.incomplete);
    return result < 0 ? -1 : tree_remove(directory, err);
}
