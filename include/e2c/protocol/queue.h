/* A FIFO of bytes. Initialize with {0}. */
#pragma once

#include "e2c/protocol/frame.h"

struct queue {
    struct buffer buffer;
    size_t start;
};

size_t queue_get_length(const struct queue *queue);
NEVER_NULL const char *queue_get_bytes(const struct queue *queue);

/* Removes `length` bytes from the front. They stay readable until the next append or trim. */
void queue_drop(struct queue *queue, size_t length);

/* Returns the buffer to append to. */
NEVER_NULL struct buffer *queue_get_back(struct queue *queue);

/* Frees an empty queue whose buffer is large, or is so small that allocating it again is cheap. */
void queue_trim(struct queue *queue);
void queue_clear(struct queue *queue);

/* Call read(2) or write(2) once, and return its result. */
ssize_t queue_read(struct queue *queue, int fd);
ssize_t queue_write(struct queue *queue, int fd);

/* Removes the first frame. Returns 1, 0 if it is incomplete, or -1. */
[[nodiscard]] int queue_take_frame(struct queue *queue, struct frame *frame, struct error *err);

/* Drops everything up to the end of the first preamble. Returns false if there is none yet. */
bool queue_skip_to_preamble(struct queue *queue);
