#include "stream.h"

enum {
    MAX_STDERR_BYTES = 2048,
    WRITE_LIMIT = 256 << 10,
    WINDOW = 4 << 20,
    INPUT_LIMIT = 64 << 20,
};

static int on_data(ssh_session, ssh_channel, void *bytes, uint32_t length, int is_stderr,
                   void *context)
{
    struct channel_stream *stream = context;
    if (is_stderr) {
        buffer_add(&stream->errors, bytes, length);
        if (stream->errors.length > MAX_STDERR_BYTES)
            buffer_drop_front(&stream->errors, stream->errors.length - MAX_STDERR_BYTES);
    } else if (stream->input.length < INPUT_LIMIT && !stream->is_closed) {
        buffer_add(&stream->input, bytes, length);
    } else {
        /* The protocol inside a stream has its own flow control, which this peer ignores. */
        stream->input_has_ended = stream->is_closed = true;
    }
    condition_wake(&stream->changed);
    return (int)length;
}

static void on_end(ssh_session, ssh_channel, void *context)
{
    struct channel_stream *stream = context;
    stream->input_has_ended = true;
    condition_wake(&stream->changed);
}

static void on_close(ssh_session session, ssh_channel channel, void *context)
{
    ((struct channel_stream *)context)->is_closed = true;
    on_end(session, channel, context);
}

static void on_exit_status(ssh_session, ssh_channel, int status, void *context)
{
    ((struct channel_stream *)context)->exit_status = status;
}

struct channel_stream *stream_create(struct login *login)
{
    struct channel_stream *stream = xmalloc(sizeof *stream);
    *stream = (struct channel_stream){
        .login = login,
        .channel = ssh_channel_new(login->session),
        .exit_status = -1,
        .callbacks = {.userdata = stream,
                      .channel_data_function = on_data,
                      .channel_eof_function = on_end,
                      .channel_close_function = on_close,
                      .channel_exit_status_function = on_exit_status},
    };
    ssh_callbacks_init(&stream->callbacks);
    ssh_set_channel_callbacks(stream->channel, &stream->callbacks);
    return stream;
}

void stream_destroy(struct channel_stream *stream)
{
    if (!stream)
        return;
    /* libssh keeps the channel until the server has closed it too. */
    ssh_remove_channel_callbacks(stream->channel, &stream->callbacks);
    ssh_channel_free(stream->channel);
    buffer_clear(&stream->input);
    buffer_clear(&stream->errors);
    free(stream);
}

int stream_run(struct channel_stream *stream, const char *command, struct error *err)
{
    int result;
    while ((result = ssh_channel_open_session(stream->channel)) == SSH_AGAIN)
        if (login_wait(stream->login, err) < 0)
            return -1;
    if (result == SSH_OK) {
        while ((result = ssh_channel_request_exec(stream->channel, command)) == SSH_AGAIN)
            if (login_wait(stream->login, err) < 0)
                return -1;
    }
    return result == SSH_OK ? 0 : login_set_error(stream->login, err);
}

void stream_consume(struct channel_stream *stream, size_t length)
{
    buffer_drop_front(&stream->input, length);
    stream->consumed += length;
    if (stream->consumed < WINDOW / 16 || stream->input_has_ended)
        return;
    /* libssh's default window gives a third of OpenSSH's throughput on a long link. Only a read
     * enlarges it; this one copies nothing, as on_data() has consumed all data. */
    static char unused[WINDOW];
    stream->consumed = 0;
    ssh_channel_read_timeout(stream->channel, unused, sizeof unused, 0, 0);
}

size_t stream_get_write_capacity(const struct channel_stream *stream)
{
    size_t window =
        login_has_pending_output(stream->login) ? 0 : ssh_channel_window_size(stream->channel);
    return window < WRITE_LIMIT ? window : WRITE_LIMIT;
}

ssize_t stream_write(struct channel_stream *stream, const void *bytes, size_t length,
                     struct error *err)
{
    size_t capacity = stream_get_write_capacity(stream);
    if (capacity == 0)
        return 0;
    int written = ssh_channel_write(stream->channel, bytes,
                                    (uint32_t)(length < capacity ? length : capacity));
    return written < 0 ? login_set_error(stream->login, err) : written;
}
