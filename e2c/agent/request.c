/* A worker process: it reads a request from the daemon, runs it and replies. */
#include "request.h"

#include "descendants.h"
#include "e2c/base/environment.h"
#include "e2c/base/files.h"
#include "e2c/protocol/frame.h"
#include "identity.h"
#include "request_cache.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { DATA_STEP = 256 << 10, MAX_IDLE_CAPACITY = 64 << 10 };

struct request {
    int fd; /* -1 once detached */
    uint32_t id;
    bool input_has_ended;
    bool has_changed_account;
    struct buffer in;
    struct buffer out;
    struct request_envelope envelope;
    const struct operation_type *operation;
    struct message_ref reply;
    struct message_ref borrowed_message;
    struct cache_writer cache_writer;
};

static char scratch[PATH_MAX];

static void on_cancel(int)
{
    if (scratch[0])
        unlink(scratch);
    _exit(1);
}

void request_set_scratch(struct request *, const char *path)
{
    /* The first byte is written last, so that the cancellation handler never sees a partial
     * path. */
    scratch[0] = '\0';
    if (path && path[0] && snprintf(scratch + 1, PATH_MAX - 1, "%s", path + 1) < PATH_MAX - 1)
        __atomic_store_n(&scratch[0], path[0], __ATOMIC_SEQ_CST);
}

/* Reads no further than the frame, so that request_get_fd() is readable only if another one is
 * pending. */
[[nodiscard]] static int read_frame(struct request *request, struct frame *frame, struct error *err)
{
    struct buffer *in = &request->in;
    buffer_resize(in, 0);
    if (read_all(request->fd, buffer_reserve(in, FRAME_HEADER_SIZE), FRAME_HEADER_SIZE) ==
        FRAME_HEADER_SIZE) {
        buffer_resize(in, FRAME_HEADER_SIZE);
        ssize_t rest = frame_get_size(in->data, in->length, err) - FRAME_HEADER_SIZE;
        if (rest >= 0 &&
            read_all(request->fd, buffer_reserve(in, (size_t)rest), (size_t)rest) == rest) {
            buffer_resize(in, in->length + (size_t)rest);
            (void)frame_parse(in->data, in->length, frame, err);
            return 0;
        }
    }
    error_set(err, "the agent has ended");
    return -1;
}

int request_read(struct request *request, struct request_input *input, struct error *err)
{
    message_destroy(&request->borrowed_message);
    struct frame frame = {.kind = FRAME_END};
    if (!request->input_has_ended && read_frame(request, &frame, err) < 0)
        return -1;
    if (frame.kind == FRAME_ITEM) {
        request->borrowed_message = message_create(request->operation->get_input_type());
        *input = (struct request_input){.message = request->borrowed_message};
        return message_decode(request->borrowed_message, frame.payload, frame.length, err) < 0 ? -1
                                                                                               : 1;
    }
    *input = (struct request_input){.bytes = frame.payload, .length = frame.length};
    request->input_has_ended = frame.kind != FRAME_DATA;
    return !request->input_has_ended;
}

const struct operation_type *request_get_operation(const struct request *request)
{
    return request->operation;
}

const struct request_options *request_get_options(const struct request *request)
{
    return &request->envelope.options;
}

int request_get_fd(const struct request *request)
{
    return request->fd;
}

[[nodiscard]] static int write_frame(struct request *request, struct frame frame, struct error *err)
{
    frame.id = request->id;
    buffer_resize(&request->out, 0);
    frame_add(&request->out, &frame);
    request_cache_add_frame(&request->cache_writer, frame.kind, &request->out);
    if (write_all(request->fd, request->out.data, request->out.length) < 0)
        return error_errno(err, "the agent has ended");
    return 0;
}

[[nodiscard]] static int write_payload(struct request *request, struct frame frame,
                                       const struct buffer *payload, struct error *err)
{
    return frame_set_payload(&frame, payload, err) < 0 ? -1 : write_frame(request, frame, err);
}

int request_write(struct request *request, int stream, const void *bytes, size_t length,
                  struct error *err)
{
    struct frame frame = {.kind = FRAME_DATA, .stream = stream, .payload = bytes};
    for (; length > 0; length -= frame.length, frame.payload += frame.length) {
        frame.length = length < DATA_STEP ? length : DATA_STEP;
        if (write_frame(request, frame, err) < 0)
            return -1;
    }
    return 0;
}

int request_write_item(struct request *request, struct message_ref item, struct error *err)
{
    assert(item.type == request->operation->get_output_type());
    autobuffer struct buffer payload = {0};
    message_encode(&payload, item);
    return write_payload(request, (struct frame){.kind = FRAME_ITEM}, &payload, err);
}

/* Sends the encoded `reply`, or `err` if that is NULL or too long. */
static void send_reply(struct request *request, const struct buffer *reply, bool is_free,
                       struct error *err)
{
    struct frame frame = {.kind = FRAME_REPLY, .stream = is_free ? WORKER_IS_FREE : 0};
    if (reply && write_payload(request, frame, reply, err) == 0)
        return;
    frame.kind = FRAME_FAILURE;
    autobuffer struct buffer failure = {0};
    failure_encode(&failure, err);
    (void)write_payload(request, frame, &failure, err);
}

void request_detach(struct request *request)
{
    autoerror struct error err = {0};
    autobuffer struct buffer payload = {0};
    message_encode(&payload, request->reply);
    send_reply(request, &payload, false, &err);
    close_fd(&request->fd);
}

int request_fork_service(struct request *request, struct error *err)
{
    int pipe_fds[2];
    if (pipe2(pipe_fds, O_CLOEXEC) < 0)
        return error_errno(err, "cannot start a process");
    autoclose int from = pipe_fds[0];
    autoclose int to = pipe_fds[1];
    /* The intermediate process leaves an orphan, which the daemon adopts while this worker is not a
     * subreaper. */
    prctl(PR_SET_CHILD_SUBREAPER, 0);
    pid_t middle = fork();
    pid_t service = -1;
    if (middle == 0) {
        if ((service = fork()) != 0)
            _exit(write_all(to, &service, sizeof service) < 0);
        close_fd(&request->fd);
        signal(SIGTERM, SIG_DFL);
        return 0;
    }
    close_fd(&to);
    if (middle > 0)
        TEMP_FAILURE_RETRY(waitpid(middle, nullptr, 0));
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (read_all(from, &service, sizeof service) != sizeof service || service < 0)
        return error_set(err, "cannot start a process");
    return service;
}

[[nodiscard]] static int change_account(struct request *request, struct error *err)
{
    const struct account *account = nullptr;
    if (identity_resolve(request->envelope.options.user, &account, err) < 0)
        return -1;
    if (!account)
        return 0;
    request->has_changed_account = true;
    if (identity_switch(account) < 0)
        return error_errno(err, "cannot become %s", account->name);
    prctl(PR_SET_DUMPABLE, 0);
    autovalue struct value *variables = identity_get_variables(account);
    MAP_EACH (entry, variables)
        setenv(value_get_text(entry->key), value_get_text(entry->value), true);
    return 0;
}

/* Paths are expanded, and programs run, with the variables of `options.env`. */
[[nodiscard]] static int run_in_environment(struct request *request, struct buffer *reply,
                                            struct error *err)
{
    const struct value *changes = request->envelope.options.env;
    autovalue struct value *variables = changes ? environment_with(changes) : nullptr;
    autofree char **changed = changes ? list_to_argv(variables) : nullptr;
    char **original = environ;
    if (changed)
        environ = changed;
    request->reply = message_create(request->operation->get_reply_type());
    int result = operation_serve(request->operation, request, request->envelope.args,
                                 request->reply, reply, err);
    if (changed)
        environ = original;
    return result;
}

/* Adds the encoded reply to `reply`. */
[[nodiscard]] static int run_request(struct request *request, const struct frame *frame,
                                     struct buffer *reply, struct error *err)
{
    if (message_decode(MESSAGE_REF(request_envelope, &request->envelope), frame->payload,
                       frame->length, err) < 0)
        return -1;
    request->operation = operation_type_find(request->envelope.operation);
    if (!request->operation)
        return error_set(err, "the agent has no operation '%s'", request->envelope.operation);
    int is_cached = request_cache_begin(&request->cache_writer, request, reply, err);
    if (is_cached != 0)
        return is_cached;
    accounts_clear_cache();
    if (request->operation->runner == RUN_AS_USER && change_account(request, err) < 0)
        return -1;
    return run_in_environment(request, reply, err);
}

/* Returns true if the worker can accept another request. */
static bool process_request(struct request *request, const struct frame *frame)
{
    autoerror struct error err = {0};
    request->id = frame->id;
    request->input_has_ended = false;
    autobuffer struct buffer reply = {0};
    int result = run_request(request, frame, &reply, &err);
    request_set_scratch(request, nullptr);
    message_destroy(&request->borrowed_message);
    message_destroy(&request->reply);
    message_clear(&request->envelope);
    if (request->fd < 0)
        return false;
    /* A worker that handled a large request would hold that memory while idle. */
    bool is_free = !request->has_changed_account && !has_remaining_children() &&
                   request->in.capacity + request->out.capacity <= MAX_IDLE_CAPACITY;
    send_reply(request, result < 0 ? nullptr : &reply, is_free, &err);
    return is_free;
}

void requests_serve(int fd)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    signal(SIGTERM, on_cancel);
    sigset_t empty_set;
    sigemptyset(&empty_set);
    sigprocmask(SIG_SETMASK, &empty_set, nullptr);

    struct request request = {.fd = fd, .cache_writer.fd = -1};
    struct error err = {0};
    struct frame frame;
    /* Other frames are input that the last request did not read. */
    while (read_frame(&request, &frame, &err) == 0 &&
           (frame.kind != FRAME_REQUEST || process_request(&request, &frame)))
        continue;
    _exit(0);
}
