#include "e2c/record/replay.h"

#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { CHUNK_BYTES = 65536 };

struct replay {
    char *directory;
    char *path;
    int events;
    struct buffer unread; /* an incomplete last line */
    event_listener *listener;
    void *context;

    char *tasks_directory;          /* of the current step */
    struct value *task_directories; /* its entries, listed since the last read of events; or NULL */
    int64_t task;                   /* the running task, or -1 */
    struct value *offsets;          /* maps each of its file names to the bytes read so far */
};

struct replay *replay_open(const char *directory, event_listener *listener, void *context,
                           struct error *err)
{
    scoped(replay) struct replay *replay = xmalloc(sizeof *replay);
    *replay = (struct replay){.directory = xstrdup(directory),
                              .path = path_join(directory, "events.jsonl"),
                              .listener = listener,
                              .context = context,
                              .tasks_directory = path_join(directory, "tasks"),
                              .task = -1};
    replay->events = open(replay->path, O_RDONLY | O_CLOEXEC);
    if (replay->events >= 0)
        return STEAL(replay);
    error_errno(err, "cannot read %s", replay->path);
    return nullptr;
}

void replay_close(struct replay *replay)
{
    if (!replay)
        return;
    close_fd(&replay->events);
    buffer_clear(&replay->unread);
    value_unref(replay->offsets);
    value_unref(replay->task_directories);
    free(replay->tasks_directory);
    free(replay->path);
    free(replay->directory);
    free(replay);
}

/* `name` is NODE.stdout or NODE.stderr. */
static void replay_file(struct replay *replay, const char *directory, const char *name)
{
    if (!text_ends_with(name, ".stdout") && !text_ends_with(name, ".stderr"))
        return;
    const char *dot = strrchr(name, '.');
    autofree char *path = path_join(directory, name);
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    autofree char *chunk = xmalloc(CHUNK_BYTES);
    off_t offset = map_get_int(replay->offsets, name, 0);
    for (ssize_t count = 0; fd >= 0 && (count = pread(fd, chunk, CHUNK_BYTES, offset)) > 0;) {
        autovalue struct value *event = MAP(
            {"task", value_int(replay->task)}, {"node", value_bytes(name, (size_t)(dot - name))},
            {"stream", value_string(dot + 1)}, {"text", value_bytes(chunk, (size_t)count)});
        replay->listener("task_output", event, replay->context);
        offset += count;
    }
    map_set(replay->offsets, name, value_int(offset));
}

static void replay_output(struct replay *replay)
{
    if (replay->task < 0)
        return;
    autoerror struct error ignored = {0}; /* a task that prints nothing has no directory */
    if (!replay->task_directories)
        replay->task_directories = directory_list(replay->tasks_directory, &ignored);
    LIST_EACH (task, replay->task_directories) {
        if (strtoll(value_get_text(task), nullptr, 10) != replay->task)
            continue;
        autofree char *directory = path_join(replay->tasks_directory, value_get_text(task));
        autovalue struct value *names = directory_list(directory, &ignored);
        LIST_EACH (name, names)
            replay_file(replay, directory, value_get_text(name));
    }
}

static void replay_event(struct replay *replay, const struct value *event)
{
    const char *kind = map_get_text(event, "event") ?: "";
    if (text_ends_with(kind, "_started") || text_ends_with(kind, "_ended")) {
        replay_output(replay);
        replay->task = text_equal(kind, "task_started") ? map_get_int(event, "task", -1) : -1;
        value_unref(replay->offsets);
        replay->offsets = value_map();
    }
    if (text_equal(kind, "step_started")) {
        value_unref(STEAL(replay->task_directories));
        free(replay->tasks_directory);
        replay->tasks_directory =
            xasprintf("%s/%s/tasks", replay->directory, map_get_text(event, "app_conf") ?: ".");
    }
    replay->listener(kind, event, replay->context);
}

/* A line that does not parse was truncated by a crash; later lines are still valid. */
static void replay_complete_lines(struct replay *replay)
{
    const char *line = buffer_get_text(&replay->unread);
    const char *end = line + replay->unread.length;
    for (const char *stop = nullptr; (stop = memchr(line, '\n', (size_t)(end - line)));
         line = stop + 1) {
        autoerror struct error ignored = {0};
        autovalue struct value *event = value_from_json(line, (size_t)(stop - line), &ignored);
        if (event)
            replay_event(replay, event);
    }
    buffer_drop_front(&replay->unread, replay->unread.length - (size_t)(end - line));
}

int replay_advance(struct replay *replay, struct error *err)
{
    struct buffer *unread = &replay->unread;
    ssize_t count = 0;
    while ((count = read_all(replay->events, buffer_reserve(unread, CHUNK_BYTES), CHUNK_BYTES)) >
           0) {
        buffer_resize(unread, unread->length + (size_t)count);
        value_unref(STEAL(replay->task_directories));
        replay_complete_lines(replay);
    }
    if (count < 0)
        return error_errno(err, "cannot read %s", replay->path);
    value_unref(STEAL(replay->task_directories));
    replay_output(replay);
    return 0;
}
