/* The file is a sequence of protocol frames, so that output need not be UTF-8. Each holds a key and
 * a value; a long one is split over DATA frames that precede its ITEM. */
#include "checkpoint_log.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/protocol/frame.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ID_DIGITS = 16, PART_BYTES = 1 << 20 };

/* Marks a file that lacks an outcome, and can be set on a full disk too. */
enum { MODE_INCOMPLETE = 0400 };

struct checkpoint_log {
    int fd; /* -1 after a failure */
    struct value *stored;
};

[[nodiscard]] static int load_entry(struct checkpoint_log *checkpoint_log,
                                    const struct buffer *bytes, struct error *err)
{
    autovalue struct value *entry = wire_decode(bytes->data, bytes->length, err);
    if (!value_get_text(list_get(entry, 0)) || !list_get(entry, 1))
        return error_set(err, "an entry is corrupt or too large");
    map_put(checkpoint_log->stored, value_ref(list_get(entry, 0)), value_ref(list_get(entry, 1)));
    return 0;
}

/* Truncates a partially written entry. */
[[nodiscard]] static int read_entries(struct checkpoint_log *checkpoint_log, const char *path,
                                      struct error *err)
{
    struct stat status;
    if (fstat(checkpoint_log->fd, &status) == 0 && (status.st_mode & 0777) == MODE_INCOMPLETE)
        return error_set(err, "not every task's outcome could be written");
    autobuffer struct buffer file = {0};
    autobuffer struct buffer entry = {0};
    if (file_read(path, SIZE_MAX / 2, &file, err) < 0)
        return -1;
    size_t valid_length = 0;
    for (size_t offset = 0; offset < file.length;) {
        struct frame frame;
        ssize_t size = frame_parse(file.data + offset, file.length - offset, &frame, err);
        if (size < 0)
            return -1;
        if (size == 0)
            break;
        offset += (size_t)size;
        buffer_add(&entry, frame.payload, frame.length);
        if (frame.kind == FRAME_DATA)
            continue;
        if (load_entry(checkpoint_log, &entry, err) < 0)
            return -1;
        buffer_resize(&entry, 0);
        valid_length = offset;
    }
    return ftruncate(checkpoint_log->fd, (off_t)valid_length) < 0
               ? error_errno(err, "cannot write it")
               : 0;
}

struct checkpoint_log *checkpoint_log_open(const char *path, struct error *err)
{
    scoped(checkpoint_log) struct checkpoint_log *checkpoint_log = xmalloc(sizeof *checkpoint_log);
    checkpoint_log->stored = value_map();
    checkpoint_log->fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (checkpoint_log->fd < 0) {
        error_errno(err, "cannot write %s", path);
        return nullptr;
    }
    if (read_entries(checkpoint_log, path, err) < 0) {
        error_wrap(err, "cannot determine from %s which tasks have run", path);
        return nullptr;
    }
    if (!checkpoint_log_get_id(checkpoint_log)) {
        autofree char *id = text_random_hex(ID_DIGITS);
        map_set(checkpoint_log->stored, "id", value_string(id));
        checkpoint_log_put(checkpoint_log, "id", value_string(id));
    }
    return STEAL(checkpoint_log);
}

void checkpoint_log_close(struct checkpoint_log *checkpoint_log)
{
    if (!checkpoint_log)
        return;
    close_fd(&checkpoint_log->fd);
    value_unref(checkpoint_log->stored);
    free(checkpoint_log);
}

const char *checkpoint_log_get_id(const struct checkpoint_log *checkpoint_log)
{
    return map_get_text(checkpoint_log->stored, "id");
}

const struct value *checkpoint_log_get(const struct checkpoint_log *checkpoint_log, const char *key)
{
    return map_get(checkpoint_log->stored, key);
}

void checkpoint_log_put(struct checkpoint_log *checkpoint_log, const char *key, struct value *value)
{
    autovalue struct value *entry = LIST(value_string(key), value);
    autobuffer struct buffer bytes = {0};
    autobuffer struct buffer frames = {0};
    wire_encode(&bytes, entry);
    for (size_t offset = 0; offset < bytes.length; offset += PART_BYTES) {
        bool is_last = bytes.length - offset <= PART_BYTES;
        frame_add(&frames, &(struct frame){.kind = is_last ? FRAME_ITEM : FRAME_DATA,
                                           .payload = bytes.data + offset,
                                           .length = is_last ? bytes.length - offset : PART_BYTES});
    }
    if (checkpoint_log->fd < 0 || write_all(checkpoint_log->fd, frames.data, frames.length) == 0)
        return;
    autoerror struct error err = {0};
    error_errno(&err, "cannot record a task's outcome");
    event_warning("%s; this phase cannot be resumed", err.message);
    fchmod(checkpoint_log->fd, MODE_INCOMPLETE);
    close_fd(&checkpoint_log->fd);
}
