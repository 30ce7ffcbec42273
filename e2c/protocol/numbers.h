/* Big-endian numbers of 1 to 8 bytes. */
#pragma once

#include "e2c/base/buffer.h"

#include <stdint.h>

static inline void number_add(struct buffer *out, uint64_t number, size_t size)
{
    unsigned char bytes[8];
    for (size_t i = 0; i < size; i++)
        bytes[i] = (unsigned char)(number >> (8 * (size - 1 - i)));
    buffer_add(out, bytes, size);
}

[[nodiscard]] static inline uint64_t number_read(const char *bytes, size_t size)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | (unsigned char)bytes[i];
    return number;
}
