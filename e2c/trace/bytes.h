/* Binary encoding of numbers and strings, and a table that interns byte strings. */
#pragma once

#include "e2c/base/buffer.h"

#include <stdint.h>

/* A read cursor. Reading past the end returns zeros and sets `is_bad`, so that a parser needs to
 * check only once. */
struct input {
    const uint8_t *cursor, *end;
    bool is_bad;
};

struct input input_create(const void *bytes, size_t length);

static inline size_t input_get_remaining(const struct input *in)
{
    return (size_t)(in->end - in->cursor);
}

void put_number(struct buffer *out, uint64_t number); /* LEB128 */
uint64_t get_number(struct input *in);
uint64_t get_below(struct input *in, uint64_t limit);
size_t get_count(struct input *in); /* a count of following items, each at least one byte */

void put_fixed(struct buffer *out, uint64_t number, size_t width); /* little-endian */
uint64_t get_fixed(struct input *in, size_t width);

void put_bytes(struct buffer *out, const void *bytes, size_t length); /* length-prefixed */
struct input get_bytes(struct input *in);

void put_text(struct buffer *out, const char *text);
/* Replaces bytes other than printable ASCII with '?'. */
NEVER_NULL char *get_text(struct input *in);

/* Assigns each distinct string an index from 0, in insertion order. Initialize with {0}. */
struct pool {
    struct buffer bytes;
    size_t *ends;
    size_t count;
    uint32_t *slots; /* a string's index plus 1 */
    size_t slot_count;
};

#define NOT_IN_POOL SIZE_MAX

size_t pool_add(struct pool *pool, const void *bytes, size_t length);
size_t pool_find(const struct pool *pool, const void *bytes, size_t length);
/* Borrowed until the next pool_add(). */
struct input pool_get(const struct pool *pool, size_t number);
void pool_write(const struct pool *pool, struct buffer *out); /* the count, then each string */
void pool_clear(struct pool *pool);

static inline uint64_t hash_mix(uint64_t bits)
{
    bits *= 0x9e3779b97f4a7c15;
    return bits ^ bits >> 32;
}
