#include "handles.h"

#include "../../bytes.h"

#include <string.h>

enum { WORD_BITS = 64 };

static uint32_t *get_bucket(const struct handles *handles, uintptr_t key)
{
    return &handles->buckets[hash_mix(key) & (handles->capacity - 1)];
}

static void link_handle(struct handles *handles, size_t number)
{
    struct handle *handle = &handles->all[number];
    uint32_t *bucket = get_bucket(handles, handle->key);
    handle->next = *bucket;
    handle->is_listed = true;
    *bucket = (uint32_t)number + 1;
}

static void unlink_handle(struct handles *handles, int64_t number)
{
    if (number < 0 || !handles->all[number].is_listed)
        return;
    struct handle *handle = &handles->all[number];
    uint32_t *link = get_bucket(handles, handle->key);
    while (*link != number + 1)
        link = &handles->all[*link - 1].next;
    *link = handle->next;
    handle->is_listed = false;
}

static void grow_table(struct handles *handles)
{
    size_t old = handles->capacity;
    size_t capacity = handles->capacity = old ? 2 * old : WORD_BITS;
    handles->all = xrealloc(handles->all, capacity * sizeof(*handles->all));
    handles->in_use = xrealloc(handles->in_use, capacity / 8);
    memset(handles->in_use + old / WORD_BITS, 0, (capacity - old) / 8);
    free(handles->buckets);
    handles->buckets = xcalloc(capacity, sizeof(*handles->buckets));
    for (size_t i = 0; i < old; i++) {
        if (handles->all[i].is_listed)
            link_handle(handles, i);
    }
}

int64_t handles_add(struct handles *handles, uintptr_t key)
{
    unlink_handle(handles, handles_find(handles, key));
    size_t word = handles->full_words;
    while (word < handles->capacity / WORD_BITS && handles->in_use[word] == UINT64_MAX)
        word++;
    if (word == handles->capacity / WORD_BITS)
        grow_table(handles);
    handles->full_words = word;
    int bit = __builtin_ctzll(~handles->in_use[word]);
    handles->in_use[word] |= (uint64_t)1 << bit;
    size_t number = word * WORD_BITS + (size_t)bit;
    handles->all[number] = (struct handle){.key = key, .peer = TRACE_NONE, .tag = TRACE_NONE};
    link_handle(handles, number);
    return (int64_t)number;
}

int64_t handles_find(const struct handles *handles, uintptr_t key)
{
    uint32_t link = handles->capacity ? *get_bucket(handles, key) : 0;
    while (link && handles->all[link - 1].key != key)
        link = handles->all[link - 1].next;
    return link ? (int64_t)link - 1 : TRACE_UNKNOWN;
}

void handles_release(struct handles *handles, int64_t number)
{
    if (number < 0)
        return;
    unlink_handle(handles, number);
    size_t word = (size_t)number / WORD_BITS;
    handles->in_use[word] &= ~((uint64_t)1 << number % WORD_BITS);
    if (word < handles->full_words)
        handles->full_words = word;
}
