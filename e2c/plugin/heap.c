#include "heap.h"

#include "watchdog.h"

#include <stdlib.h>

/* Precedes the data. Its size is malloc()'s alignment. */
struct heap_block {
    LIST_ENTRY(heap_block) in_heap;
};

static void *resize_block(struct heap *heap, struct heap_block *block, size_t old_size, size_t size)
{
    size_t other_bytes = heap->bytes - (block ? old_size : 0);
    if (size > ((size_t)HEAP_LIMIT_MIB << 20) - other_bytes)
        return nullptr;
    if (block)
        LIST_REMOVE(block, in_heap);
    if (size == 0) {
        free(block);
        heap->bytes = other_bytes;
        return nullptr;
    }
    struct heap_block *moved = realloc(block, sizeof *block + size);
    if (!moved) {
        if (block)
            LIST_INSERT_HEAD(&heap->blocks, block, in_heap);
        return nullptr;
    }
    LIST_INSERT_HEAD(&heap->blocks, moved, in_heap);
    heap->bytes = other_bytes + size;
    return moved + 1;
}

void *heap_resize(struct heap *heap, void *data, size_t old_size, size_t size)
{
    watchdog_hold();
    void *resized =
        resize_block(heap, data ? (struct heap_block *)data - 1 : nullptr, old_size, size);
    watchdog_release();
    return resized;
}

void heap_clear(struct heap *heap)
{
    for (struct heap_block *block = LIST_FIRST(&heap->blocks), *next = nullptr; block;
         block = next) {
        next = LIST_NEXT(block, in_heap);
        free(block);
    }
    *heap = (struct heap){0};
}
