#include "journal.h"

#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/record/task_call.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* The file is opened on the first write. */
struct log_file {
    char *path;
    int fd;
};

struct journal {
    char *directory;
    struct log_file events;
    struct log_file full_log;
    struct log_file error_log;
    struct log_file workflow;
    struct log_file stub_calls;
    struct value *tasks;  /* maps the number of each running task to its task_started event */
    struct value *calls;  /* maps "TASK NODE" to its task_call events, until its task_result */
    size_t pending_count; /* of the entries of `calls` that are not null */
};

static struct log_file log_create(const char *directory, const char *name)
{
    return (struct log_file){.path = path_join(directory, name), .fd = -1};
}

static void log_close(struct log_file *log)
{
    close_fd(&log->fd);
    free(STEAL(log->path));
}

/* Appends all of `lines` or nothing, so that the file still parses after the disk fills. */
[[nodiscard]] static int log_add(struct log_file *log, const struct buffer *lines,
                                 struct error *err)
{
    if (log->fd < 0)
        log->fd = open(log->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (log->fd < 0)
        return error_errno(err, "cannot write %s", log->path);
    off_t length = lseek(log->fd, 0, SEEK_END);
    if (write_all(log->fd, buffer_get_text(lines), lines->length) == 0)
        return 0;
    error_errno(err, "cannot write %s", log->path);
    if (ftruncate(log->fd, length) < 0)
        error_hint(err, "its last line may be truncated");
    return -1;
}

[[nodiscard]] static int log_add_json(struct log_file *log, const struct value *value,
                                      struct error *err)
{
    autobuffer struct buffer line = {0};
    value_print_json(&line, value, (struct json_style){0});
    buffer_add_char(&line, '\n');
    return log_add(log, &line, err);
}

struct journal *journal_open(const char *directory, struct error *err)
{
    struct journal *journal = xmalloc(sizeof *journal);
    *journal = (struct journal){
        .directory = xstrdup(directory),
        .events = log_create(directory, "events.jsonl"),
        .full_log = log_create(directory, "e2clab.log"),
        .error_log = log_create(directory, "e2clab.err"),
        .workflow = log_create(directory, "workflow-validate.out"),
        .stub_calls = log_create(directory, "stub-calls.log"),
        .tasks = value_map(),
        .calls = value_map(),
    };
    struct log_file *always[] = {&journal->events, &journal->full_log, &journal->error_log,
                                 &journal->workflow};
    for (size_t i = 0; i < ARRAY_LEN(always); i++) {
        if (log_add(always[i], &(struct buffer){0}, err) < 0) {
            journal_close(journal);
            return nullptr;
        }
    }
    return journal;
}

void journal_close(struct journal *journal)
{
    if (!journal)
        return;
    log_close(&journal->events);
    log_close(&journal->full_log);
    log_close(&journal->error_log);
    log_close(&journal->workflow);
    log_close(&journal->stub_calls);
    value_unref(journal->tasks);
    value_unref(journal->calls);
    free(journal->directory);
    free(journal);
}

/* Appends one line to e2clab.log, and also to e2clab.err for a warning or an error. Takes ownership
 * of `text`. */
[[nodiscard]] static int add_log_line(struct journal *journal, const struct value *event,
                                      const char *level, char *text, struct error *err)
{
    autofree char *owned_text = text;
    time_t time = (time_t)map_get_float(event, "time", 0);
    struct tm local;
    char timestamp[32];
    strftime(timestamp, sizeof timestamp, "%F %T", localtime_r(&time, &local));

    autobuffer struct buffer line = {0};
    buffer_printf(&line, "%s %s: ", timestamp, level);
    text_add_printable(&line, owned_text, strlen(owned_text));
    buffer_add_char(&line, '\n');
    bool is_problem = text_equal(level, "warning") || text_equal(level, "error");
    if (is_problem && log_add(&journal->error_log, &line, err) < 0)
        return -1;
    return log_add(&journal->full_log, &line, err);
}

[[nodiscard]] static int add_message(struct journal *journal, const struct value *event,
                                     struct error *err)
{
    const char *location = map_get_text(event, "place");
    char *text = xasprintf("%s%s%s", location ?: "", location ? ": " : "",
                           map_get_text(event, "text") ?: "");
    return add_log_line(journal, event, map_get_text(event, "level") ?: "info", text, err);
}

[[nodiscard]] static int add_step_start(struct journal *journal, const struct value *event,
                                        struct error *err)
{
    const char *app_conf = map_get_text(event, "app_conf");
    autofree char *directory = path_join(journal->directory, app_conf ?: "");
    log_close(&journal->workflow);
    journal->workflow = log_create(directory, "workflow-validate.out");
    char *text = xasprintf("%s%s%s started", map_get_text(event, "step"), app_conf ? " of " : "",
                           app_conf ?: "");
    return add_log_line(journal, event, "info", text, err);
}

[[nodiscard]] static int add_step_end(struct journal *journal, const struct value *event,
                                      struct error *err)
{
    char *text = xasprintf("%s %s after %.3f s", map_get_text(event, "step"),
                           map_get_text(event, "status"), map_get_float(event, "seconds", 0));
    return add_log_line(journal, event, "info", text, err);
}

[[nodiscard]] static int add_entry(struct journal *journal, const struct value *event,
                                   struct error *err)
{
    autofree char *nodes = text_fold_names(map_get(event, "nodes"));
    autofree char *text =
        xasprintf("# %s of %s on %s (%s)", map_get_text(event, "phase") ?: "",
                  map_get_text(event, "hosts") ?: "", nodes, map_get_text(event, "place") ?: "");
    for (char *cursor = text; (cursor = strchr(cursor, '\n'));)
        *cursor = ' ';
    autobuffer struct buffer line = {0};
    text_add_printable(&line, text, strlen(text));
    buffer_add_char(&line, '\n');
    return log_add(&journal->workflow, &line, err);
}

[[nodiscard]] static int add_task_start(struct journal *journal, const struct value *event,
                                        struct error *)
{
    map_put(journal->tasks, value_int(map_get_int(event, "task", 0)), value_ref(event));
    return 0;
}

[[nodiscard]] static int add_task_end(struct journal *journal, const struct value *event,
                                      struct error *)
{
    autovalue struct value *number = value_int(map_get_int(event, "task", 0));
    map_remove_key(journal->tasks, number);
    return 0;
}

static char *format_call_key(const struct value *event)
{
    return xasprintf("%" PRId64 " %s", map_get_int(event, "task", 0),
                     map_get_text(event, "node") ?: "");
}

[[nodiscard]] static int add_task_call(struct journal *journal, const struct value *event,
                                       struct error *)
{
    autofree char *key = format_call_key(event);
    if (!value_is(map_get(journal->calls, key), VALUE_LIST)) {
        map_set(journal->calls, key, value_list());
        journal->pending_count++;
    }
    list_add(map_get(journal->calls, key), value_ref(event));
    return 0;
}

/* Adds each call of the task_result `event` to `line`, or to its loop item in `items`. */
static void merge_calls(struct journal *journal, const struct value *event, struct value *line,
                        struct value *items)
{
    autofree char *key = format_call_key(event);
    const struct value *calls = map_get(journal->calls, key);
    if (!value_is(calls, VALUE_LIST))
        return;
    LIST_EACH (call, calls) {
        int64_t index = map_get_int(call, "index", -1);
        task_call_copy_fields((index < 0 ? nullptr : list_get(items, (size_t)index)) ?: line, call);
    }
    /* map_remove() takes linear time, which would make a task quadratic in its nodes. */
    map_set(journal->calls, key, value_null());
    if (--journal->pending_count == 0) {
        value_unref(journal->calls);
        journal->calls = value_map();
    }
}

[[nodiscard]] static int add_task_result(struct journal *journal, const struct value *event,
                                         struct error *err)
{
    autovalue struct value *number = value_int(map_get_int(event, "task", 0));
    const struct pair *task = map_find(journal->tasks, number);
    const char *name = map_get_text(task ? task->value : nullptr, "name") ?: "";
    const char *node = map_get_text(event, "node") ?: "";
    autovalue struct value *line = MAP({"host", value_string(node)}, {"task", value_string(name)});
    autovalue struct value *items = map_get(event, "items") ? value_list() : nullptr;
    LIST_EACH (item, map_get(event, "items"))
        list_add(items, value_copy(item));
    merge_calls(journal, event, line, items);
    static const char *const copied[] = {"status", "rc", "msg", "show", "stdout", "stderr"};
    for (size_t i = 0; i < ARRAY_LEN(copied); i++)
        map_set(line, copied[i], value_ref(map_get(event, copied[i])));
    map_set(line, "items", STEAL(items));
    if (log_add_json(&journal->workflow, line, err) < 0)
        return -1;

    const char *status = map_get_text(event, "status");
    if (!text_equal(status, "failed") && !text_equal(status, "unreachable"))
        return 0;
    char *text = xasprintf("%s: '%s' %s: %s", node, name, status, map_get_text(event, "msg") ?: "");
    return add_log_line(journal, event, "error", text, err);
}

[[nodiscard]] static int add_link(struct journal *journal, const struct value *event,
                                  struct error *err)
{
    bool is_mismatch = text_equal(map_get_text(event, "verdict"), "mismatch");
    return add_log_line(journal, event, is_mismatch ? "warning" : "info",
                        xstrdup(map_get_text(event, "text") ?: ""), err);
}

[[nodiscard]] static int add_stub_call(struct journal *journal, const struct value *event,
                                       struct error *err)
{
    autobuffer struct buffer words = {0};
    buffer_printf(&words, "%s:", map_get_text(event, "node"));
    LIST_EACH (word, map_get(event, "argv")) {
        buffer_add_char(&words, ' ');
        shell_add_quoted(&words, value_get_text(word));
    }
    autobuffer struct buffer line = {0};
    text_add_printable(&line, words.data, words.length);
    buffer_add_char(&line, '\n');
    return log_add(&journal->stub_calls, &line, err);
}

static const struct {
    const char *kind;
    int (*add)(struct journal *journal, const struct value *event, struct error *err);
} writers[] = {
    {"message", add_message},         {"step_started", add_step_start},
    {"step_ended", add_step_end},     {"entry_started", add_entry},
    {"task_started", add_task_start}, {"task_result", add_task_result},
    {"task_ended", add_task_end},     {"link_checked", add_link},
    {"link_changed", add_link},       {"stub_called", add_stub_call},
    {"task_call", add_task_call},
};

int journal_add(struct journal *journal, const char *kind, const struct value *event,
                struct error *err)
{
    int result = log_add_json(&journal->events, event, err);
    for (size_t i = 0; i < ARRAY_LEN(writers); i++) {
        if (text_equal(kind, writers[i].kind) && writers[i].add(journal, event, err) < 0)
            result = -1;
    }
    return result;
}
