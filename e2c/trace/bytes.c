#include "bytes.h"

#include <string.h>

struct input input_create(const void *bytes, size_t length)
{
    const uint8_t *start = bytes ? bytes : "";
    return (struct input){start, start + length, false};
}

static uint64_t mark_bad(struct input *in)
{
    in->is_bad = true;
    in->cursor = in->end;
    return 0;
}

void put_number(struct buffer *out, uint64_t number)
{
    uint8_t bytes[10];
    size_t length = 0;
    for (; number >= 0x80; number >>= 7)
        bytes[length++] = (uint8_t)(number | 0x80);
    bytes[length++] = (uint8_t)number;
    buffer_add(out, bytes, length);
}

uint64_t get_number(struct input *in)
{
    uint64_t number = 0;
    for (unsigned shift = 0; shift < 64 && in->cursor < in->end; shift += 7) {
        uint8_t byte = *in->cursor++;
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return number;
    }
    return mark_bad(in);
}

uint64_t get_below(struct input *in, uint64_t limit)
{
    uint64_t number = get_number(in);
    return number < limit ? number : mark_bad(in);
}

size_t get_count(struct input *in)
{
    uint64_t count = get_number(in);
    return count <= input_get_remaining(in) ? count : mark_bad(in);
}

void put_fixed(struct buffer *out, uint64_t number, size_t width)
{
    for (size_t i = 0; i < width; i++)
        buffer_add_char(out, (char)(number >> 8 * i));
}

uint64_t get_fixed(struct input *in, size_t width)
{
    if (input_get_remaining(in) < width)
        return mark_bad(in);
    uint64_t number = 0;
    for (size_t i = 0; i < width; i++)
        number |= (uint64_t)*in->cursor++ << 8 * i;
    return number;
}

void put_bytes(struct buffer *out, const void *bytes, size_t length)
{
    put_number(out, length);
    if (length > 0)
        buffer_add(out, bytes, length);
}

struct input get_bytes(struct input *in)
{
    size_t length = get_count(in);
    in->cursor += length;
    return input_create(in->cursor - length, length);
}

void put_text(struct buffer *out, const char *text)
{
    put_bytes(out, text, strlen(text));
}

char *get_text(struct input *in)
{
    struct input bytes = get_bytes(in);
    char *text = xcalloc(input_get_remaining(&bytes) + 1, 1);
    for (char *to = text; bytes.cursor < bytes.end; bytes.cursor++)
        *to++ = (char)(*bytes.cursor >= ' ' && *bytes.cursor <= '~' ? *bytes.cursor : '?');
    return text;
}

static uint64_t hash_bytes(const uint8_t *bytes, size_t length)
{
    uint64_t hash = length;
    for (; length >= sizeof(hash); length -= sizeof(hash), bytes += sizeof(hash)) {
        uint64_t word;
        memcpy(&word, bytes, sizeof(word));
        hash = hash_mix(hash ^ word);
    }
    while (length > 0)
        hash = hash_mix(hash ^ bytes[--length]);
    return hash_mix(hash);
}

struct input pool_get(const struct pool *pool, size_t number)
{
    size_t start = number ? pool->ends[number - 1] : 0;
    return input_create(buffer_get_text(&pool->bytes) + start, pool->ends[number] - start);
}

/* Returns the slot that holds the string, or the empty slot in which to insert it. */
static uint32_t *find_slot(const struct pool *pool, const void *bytes, size_t length)
{
    for (uint64_t hash = hash_bytes(bytes, length);; hash++) {
        uint32_t *slot = &pool->slots[hash & (pool->slot_count - 1)];
        if (*slot == 0)
            return slot;
        struct input stored = pool_get(pool, *slot - 1);
        if (input_get_remaining(&stored) == length && memcmp(stored.cursor, bytes, length) == 0)
            return slot;
    }
}

static void grow_slots(struct pool *pool)
{
    free(pool->slots);
    pool->slot_count = pool->slot_count ? 2 * pool->slot_count : 8;
    pool->slots = xcalloc(pool->slot_count, sizeof(*pool->slots));
    for (size_t i = 0; i < pool->count; i++) {
        struct input stored = pool_get(pool, i);
        *find_slot(pool, stored.cursor, input_get_remaining(&stored)) = (uint32_t)i + 1;
    }
}

size_t pool_add(struct pool *pool, const void *bytes, size_t length)
{
    if (2 * pool->count >= pool->slot_count)
        grow_slots(pool);
    uint32_t *slot = find_slot(pool, bytes, length);
    if (*slot == 0) {
        buffer_add(&pool->bytes, bytes, length);
        *APPEND(pool->ends, pool->count) = pool->bytes.length;
        *slot = (uint32_t)pool->count;
    }
    return *slot - 1;
}

size_t pool_find(const struct pool *pool, const void *bytes, size_t length)
{
    uint32_t slot_value = pool->count ? *find_slot(pool, bytes, length) : 0;
    return slot_value ? slot_value - 1 : NOT_IN_POOL;
}

void pool_write(const struct pool *pool, struct buffer *out)
{
    put_number(out, pool->count);
    for (size_t i = 0; i < pool->count; i++) {
        struct input stored = pool_get(pool, i);
        put_bytes(out, stored.cursor, input_get_remaining(&stored));
    }
}

void pool_clear(struct pool *pool)
{
    buffer_clear(&pool->bytes);
    free(pool->ends);
    free(pool->slots);
    *pool = (struct pool){0};
}
