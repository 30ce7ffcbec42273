/* The allocator of one Lua state. It enforces a limit, and lists the blocks so that they can be
 * freed without lua_close() after the watchdog aborts the state. Initialize with {0}. */
#pragma once

#include <stddef.h>
#include <sys/queue.h>

enum { HEAP_LIMIT_MIB = 256 };

struct heap {
    LIST_HEAD(, heap_block) blocks;
    size_t bytes;
};

/* Like realloc(); a `size` of 0 frees. Returns NULL if the limit would be exceeded. */
void *heap_resize(struct heap *heap, void *data, size_t old_size, size_t size);

void heap_clear(struct heap *heap);
