/* A node's output: one file per stream, created at its first byte. */
#include "result_parser.h"
#include "run.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/secret.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

enum { TAIL_BYTES = 4096 };

static const char *const stream_names[] = {"stdout", "stderr"};

char *safe_file_name(const char *name)
{
    struct buffer escaped = {0};
    for (const char *cursor = name; *cursor; cursor++) {
        if (isalnum((unsigned char)*cursor) || strchr("-_@:+,", *cursor) ||
            (*cursor == '.' && cursor != name))
            buffer_add_char(&escaped, *cursor);
        else
            buffer_printf(&escaped, "%%%02X", (unsigned char)*cursor);
    }
    return buffer_steal(&escaped);
}

[[nodiscard]] static int open_file(struct output *output, size_t index, struct error *err)
{
    autofree char *directory =
        xasprintf("%s/tasks/%s", output->result_directory, output->directory_name);
    autofree char *node = safe_file_name(output->node);
    autofree char *path = xasprintf("%s/%s.%s", directory, node, stream_names[index]);
    int flags = O_WRONLY | O_CREAT | O_CLOEXEC | (output->replaces ? O_TRUNC : O_APPEND);
    int fd = open(path, flags, 0666);
    if (fd < 0 && errno == ENOENT) {
        if (directory_create(directory, 0777, err) < 0)
            return -1;
        fd = open(path, flags, 0666);
    }
    if (fd < 0) {
        error_errno(err, "cannot write %s", path);
        return error_set_kind(err, ERROR_STORAGE);
    }
    output->streams[index].fd = fd;
    output->streams[index].path = STEAL(path);
    return 0;
}

[[nodiscard]] static int write_to_file(struct output *output, size_t index, const char *bytes,
                                       size_t length, struct error *err)
{
    struct output_file *file = &output->streams[index];
    if (!file->path && open_file(output, index, err) < 0)
        return -1;
    if (write_all(file->fd, bytes, length) < 0) {
        error_errno(err, "cannot write %s", file->path);
        return error_set_kind(err, ERROR_STORAGE);
    }
    return 0;
}

static void update_tail(struct buffer *tail, const char *bytes, size_t length)
{
    size_t count = length < TAIL_BYTES ? length : TAIL_BYTES;
    if (tail->length + count > TAIL_BYTES)
        buffer_drop_front(tail, tail->length + count - TAIL_BYTES);
    buffer_add(tail, bytes + length - count, count);
}

[[nodiscard]] static int emit_output(struct output *output, size_t index, const char *bytes,
                                     size_t length, struct error *err)
{
    update_tail(&output->streams[index].tail, bytes, length);
    if (length == 0 || !output->result_directory)
        return 0;
    if (!output->is_saved_elsewhere && write_to_file(output, index, bytes, length, err) < 0)
        return -1;
    if (output->task >= 0)
        event_emit("task_output",
                   MAP({"task", value_int(output->task)}, {"node", value_string(output->node)},
                       {"stream", value_string(stream_names[index])},
                       {"text", value_bytes(bytes, length)}));
    return 0;
}

int output_write(struct output *output, int stream, const char *bytes, size_t length,
                 struct error *err)
{
    size_t index = stream == 2;
    /* Before masking, which would rewrite any name or value that contains a secret's text. */
    if (output->result_parser)
        result_parser_feed(output->result_parser, stream, bytes, length);
    if (!secret_has_distinctive())
        return emit_output(output, index, bytes, length, err);
    autobuffer struct buffer masked = {0};
    secret_mask_chunk(&output->streams[index].withheld, bytes, length, &masked);
    return emit_output(output, index, buffer_get_text(&masked), masked.length, err);
}

static void flush_withheld(struct output *output, size_t index)
{
    autobuffer struct buffer masked = {0};
    autoerror struct error err = {0};
    secret_mask_chunk(&output->streams[index].withheld, nullptr, 0, &masked);
    buffer_clear(&output->streams[index].withheld);
    if (masked.length > 0 && emit_output(output, index, masked.data, masked.length, &err) < 0)
        event_warning("%s", err.message);
}

struct value *output_take_tail(struct output *output, int stream)
{
    flush_withheld(output, stream == 2);
    struct buffer *tail = &output->streams[stream == 2].tail;
    return tail->length ? value_from_buffer(tail) : nullptr;
}

void output_close(struct output *output)
{
    result_parser_destroy(STEAL(output->result_parser));
    for (size_t i = 0; i < ARRAY_LEN(output->streams); i++) {
        struct output_file *file = &output->streams[i];
        flush_withheld(output, i);
        if (file->path)
            close_fd(&file->fd);
        free(STEAL(file->path));
        buffer_clear(&file->tail);
    }
}
