/* Maps MPI handles, which differ between runs, to small numbers. Initialize with {0}. */
#pragma once

#include "e2c/trace/writer.h"

struct handle {
    uintptr_t key;
    uint32_t next; /* next in its bucket: a number plus 1 */
    bool is_listed;

    /* For requests. */
    bool is_persistent;
    bool is_cancelled;
    int64_t peer, tag;   /* as posted; TRACE_NONE unless it is a receive */
    struct match *match; /* while a receive is pending */
};

struct handles {
    struct handle *all; /* indexed by number; reallocated by handles_add() */
    uint32_t *buckets;
    uint64_t *in_use; /* a bit for each number */
    size_t capacity;
    size_t full_words; /* at the start of `in_use` */
};

/* Returns the lowest free number. An older handle with the same `key` keeps its number but can no
 * longer be found, since another thread may be about to release it. */
int64_t handles_add(struct handles *handles, uintptr_t key);
int64_t handles_find(const struct handles *handles, uintptr_t key); /* or TRACE_UNKNOWN */
void handles_release(struct handles *handles, int64_t number); /* ignores a negative `number` */
