#include "e2c/protocol/queue.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { READ_STEP = 256 << 10, MIN_KEPT_CAPACITY = 16 << 10, MAX_KEPT_CAPACITY = 1 << 20 };

size_t queue_get_length(const struct queue *queue)
{
    return queue->buffer.length - queue->start;
}

const char *queue_get_bytes(const struct queue *queue)
{
    return buffer_get_text(&queue->buffer) + queue->start;
}

void queue_drop(struct queue *queue, size_t length)
{
    queue->start += length;
}

struct buffer *queue_get_back(struct queue *queue)
{
    /* Moving no more bytes than were dropped keeps the cost linear. */
    if (queue->start >= queue_get_length(queue)) {
        buffer_drop_front(&queue->buffer, queue->start);
        queue->start = 0;
    }
    return &queue->buffer;
}

void queue_trim(struct queue *queue)
{
    size_t capacity = queue->buffer.capacity;
    if (queue_get_length(queue) == 0 &&
        (capacity < MIN_KEPT_CAPACITY || capacity > MAX_KEPT_CAPACITY))
        queue_clear(queue);
}

void queue_clear(struct queue *queue)
{
    buffer_clear(&queue->buffer);
    queue->start = 0;
}

ssize_t queue_read(struct queue *queue, int fd)
{
    struct buffer *back = queue_get_back(queue);
    ssize_t count = TEMP_FAILURE_RETRY(read(fd, buffer_reserve(back, READ_STEP), READ_STEP));
    if (count > 0)
        buffer_resize(back, back->length + (size_t)count);
    return count;
}

ssize_t queue_write(struct queue *queue, int fd)
{
    ssize_t count = TEMP_FAILURE_RETRY(write(fd, queue_get_bytes(queue), queue_get_length(queue)));
    if (count > 0)
        queue_drop(queue, (size_t)count);
    return count;
}

int queue_take_frame(struct queue *queue, struct frame *frame, struct error *err)
{
    ssize_t size = frame_parse(queue_get_bytes(queue), queue_get_length(queue), frame, err);
    if (size <= 0)
        return (int)size;
    queue_drop(queue, (size_t)size);
    return 1;
}

bool queue_skip_to_preamble(struct queue *queue)
{
    const size_t size = strlen(WIRE_PREAMBLE);
    const char *bytes = queue_get_bytes(queue);
    size_t length = queue_get_length(queue);
    const char *preamble = memmem(bytes, length, WIRE_PREAMBLE, size);
    if (preamble)
        queue_drop(queue, (size_t)(preamble - bytes) + size);
    else if (length > size)
        queue_drop(queue, length - size);
    return preamble != nullptr;
}
