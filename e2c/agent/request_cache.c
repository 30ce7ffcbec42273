#include "request_cache.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_ENTRY_BYTES = 64 << 20, FOLLOW_PAUSE_US = 20000 };

/* The mode of a file that lacks some frames; a mode can be set even on a full disk. */
enum { MODE_WITH_GAP = 0400 };

char *request_cache_format_key(const struct cache_key *key)
{
    return key ? xasprintf("%s.%s", key->group, key->name) : nullptr;
}

char *request_cache_get_path(const struct cache_key *key)
{
    autofree char *name = request_cache_format_key(key);
    return name && !strchr(name, '/')
               ? xasprintf("%s/request_cache/%d/%s", agent_get_directory(), key->slot, name)
               : nullptr;
}

/* A new group means that the controller has the outcomes of the previous one. Within a group,
 * requests run one at a time, even if a later controller sends different ones. Returns true if
 * `group` is new. */
static bool prepare_slot(const char *entry_path, const char *group)
{
    autofree char *slot = path_get_parent(entry_path);
    autoerror struct error ignored = {0};
    autovalue struct value *names = directory_list(slot, &ignored);
    if (!names)
        (void)directory_create(slot, 0700, &ignored);
    bool is_known = list_has_text(names, path_get_basename(entry_path));
    bool is_new = true;
    LIST_EACH (name, names) {
        autofree char *path = path_join(slot, value_get_text(name));
        if (!text_starts_with(value_get_text(name), group)) {
            unlink(path);
            continue;
        }
        is_new = false;
        if (!is_known) {
            autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
            TEMP_FAILURE_RETRY(flock(fd, LOCK_SH));
        }
    }
    return is_new;
}

/* This worker's last entry, if it began a group. Whichever worker starts another group in its slot
 * removes it, so while it exists the slot holds no other group. */
static char *previous_path;

/* The usual case, a new group after this worker's own, needs no listing of the slot. Entries that
 * other workers added to the old group stay until the next listing. */
static bool replace_previous_group(const char *path, const struct cache_key *key)
{
    size_t slot_length = (size_t)(path_get_basename(path) - path);
    return previous_path && strncmp(previous_path, path, slot_length) == 0 &&
           !text_starts_with(previous_path + slot_length, key->group) && unlink(previous_path) == 0;
}

static bool has_gap(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && (status.st_mode & 0777) == MODE_WITH_GAP;
}

[[nodiscard]] static bool read_frame_at(int fd, off_t offset, struct buffer *bytes,
                                        struct frame *frame)
{
    autoerror struct error ignored = {0};
    char header[FRAME_HEADER_SIZE];
    if (pread(fd, header, sizeof header, offset) != (ssize_t)sizeof header)
        return false;
    ssize_t size = frame_get_size(header, sizeof header, &ignored);
    buffer_resize(bytes, 0);
    if (size <= 0 || pread(fd, buffer_reserve(bytes, (size_t)size), (size_t)size, offset) != size)
        return false;
    buffer_resize(bytes, (size_t)size);
    return frame_parse(bytes->data, bytes->length, frame, &ignored) > 0;
}

[[nodiscard]] static int send_event(struct request *request, const struct exec_event *event,
                                    struct error *err)
{
    if (request_get_operation(request) != &operation_types[OPERATION_exec])
        return 0;
    return request_write_item(request, MESSAGE_REF(exec_event, event), err);
}

[[nodiscard]] static int read_outcome(int fd, const struct frame *frame, struct request *request,
                                      struct buffer *reply, struct error *err)
{
    if (frame->kind == FRAME_FAILURE) {
        (void)failure_decode(err, frame->payload, frame->length, err);
        return -1;
    }
    if (has_gap(fd) &&
        send_event(request, &(struct exec_event){.is_output_partial = true}, err) < 0)
        return -1;
    buffer_add(reply, frame->payload, frame->length);
    return 1;
}

/* Returns 0 if the earlier request ended without a reply. Its output is forwarded only if that is
 * not already known to be the case. */
[[nodiscard]] static int follow_cached_request(int fd, struct request *request,
                                               struct buffer *reply, struct error *err)
{
    autobuffer struct buffer bytes = {0};
    struct frame frame = {0};
    bool has_ended = flock(fd, LOCK_SH | LOCK_NB) == 0;
    for (off_t offset = 0; has_ended && read_frame_at(fd, offset, &bytes, &frame);)
        offset += (off_t)bytes.length;
    if (has_ended && frame.kind != FRAME_REPLY && frame.kind != FRAME_FAILURE && !has_gap(fd))
        return 0;
    for (off_t offset = 0;;) {
        has_ended = flock(fd, LOCK_SH | LOCK_NB) == 0;
        for (; read_frame_at(fd, offset, &bytes, &frame); offset += (off_t)bytes.length) {
            if (frame.kind != FRAME_DATA)
                return read_outcome(fd, &frame, request, reply, err);
            if (request_write(request, frame.stream, frame.payload, frame.length, err) < 0)
                return -1;
        }
        if (has_ended)
            return error_set(err, "the command was started before, and how it ended is not known");
        usleep(FOLLOW_PAUSE_US);
    }
}

int request_cache_begin(struct cache_writer *writer, struct request *request, struct buffer *reply,
                        struct error *err)
{
    *writer = (struct cache_writer){.fd = -1};
    const struct cache_key *key = request_get_options(request)->cache_key;
    autofree char *path = request_cache_get_path(key);
    if (!path)
        return 0;
    bool is_new = !key->continues_group.value && replace_previous_group(path, key);
    free(STEAL(previous_path));
    /* The group's first request may have failed before it could create the slot. */
    autofree char *slot = path_get_parent(path);
    bool is_prepared = key->continues_group.value && path_exists(slot);
    if (is_new || (!is_prepared && prepare_slot(path, key->group)))
        previous_path = xstrdup(path);

    autoclose int cached_fd = is_new ? -1 : open(path, O_RDONLY | O_CLOEXEC);
    if (cached_fd >= 0) {
        int result = follow_cached_request(cached_fd, request, reply, err);
        if (result != 0)
            return result;
        unlink(path);
        if (send_event(request, &(struct exec_event){.is_restarted = true}, err) < 0)
            return -1;
    }
    /* A node without space for the file still runs the task. */
    writer->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (writer->fd >= 0)
        TEMP_FAILURE_RETRY(flock(writer->fd, LOCK_EX));
    return 0;
}

void request_cache_add_frame(struct cache_writer *writer, enum frame_kind kind,
                             const struct buffer *bytes)
{
    bool is_last = kind == FRAME_REPLY || kind == FRAME_FAILURE;
    if (writer->fd < 0 || (!is_last && (writer->has_gap || kind != FRAME_DATA)))
        return;
    bool may_fit = is_last || writer->length + (off_t)bytes->length <= MAX_ENTRY_BYTES;
    if (may_fit &&
        pwrite(writer->fd, bytes->data, bytes->length, writer->length) == (ssize_t)bytes->length) {
        writer->length += (off_t)bytes->length;
    } else {
        writer->has_gap = true;
        fchmod(writer->fd, MODE_WITH_GAP);
    }
    if (is_last) {
        flock(writer->fd, LOCK_UN);
        close_fd(&writer->fd);
    }
}
