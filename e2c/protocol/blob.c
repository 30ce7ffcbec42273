#include "e2c/protocol/blob.h"

#include "e2c/base/files.h"

#include <fcntl.h>
#include <nettle/sha2.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

size_t blob_count_chunks(int64_t blob_size)
{
    return (size_t)(blob_size / BLOB_CHUNK_SIZE) + (blob_size % BLOB_CHUNK_SIZE > 0);
}

size_t blob_get_chunk_size(int64_t blob_size, size_t index)
{
    return MIN((size_t)blob_size - index * BLOB_CHUNK_SIZE, (size_t)BLOB_CHUNK_SIZE);
}

int64_t blob_get_size(const struct blob_reader *reader)
{
    int64_t size = 0;
    for (size_t i = 0; i < reader->segment_count; i++)
        size += reader->segments[i].size;
    return size;
}

static struct blob_digest hash_bytes(const void *bytes, size_t length)
{
    struct blob_digest digest;
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, length, bytes);
    sha256_digest(&hash, sizeof digest, digest.bytes);
    return digest;
}

bool blob_verify_record(const struct blob_digest *link, const uint8_t *record, size_t chunk_size)
{
    struct blob_digest pair[2] = {hash_bytes(record, chunk_size)};
    memcpy(&pair[1], record + chunk_size, sizeof pair[1]);
    struct blob_digest actual = hash_bytes(pair, sizeof pair);
    return memcmp(&actual, link, sizeof actual) == 0;
}

[[nodiscard]] static bool read_segment(const struct blob_segment *segment, int64_t offset,
                                       uint8_t *out, int64_t length)
{
    if (!segment->path) {
        memcpy(out, segment->bytes + offset, (size_t)length);
        return true;
    }
    autoclose int fd = open(segment->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd >= 0 && lseek(fd, offset, SEEK_SET) >= 0 &&
           read_all(fd, out, (size_t)length) == length &&
           (offset + length < segment->size || read_all(fd, &(char){}, 1) == 0);
}

/* Returns the chunk's size, or 0. Also checks the empty segments in it and right after it. */
[[nodiscard]] static size_t read_chunk(struct blob_reader *reader, size_t index, uint8_t *out)
{
    int64_t start = (int64_t)index * BLOB_CHUNK_SIZE, filled = 0;
    while (reader->segment_index < reader->segment_count) {
        const struct blob_segment *segment = &reader->segments[reader->segment_index];
        int64_t offset = start + filled - reader->segment_start;
        if (offset <= segment->size) {
            int64_t length = MIN(segment->size - offset, BLOB_CHUNK_SIZE - filled);
            if (!read_segment(segment, offset, out + filled, length))
                return 0;
            filled += length;
            if (offset + length < segment->size)
                break;
        }
        reader->segment_start += segment->size;
        reader->segment_index++;
    }
    return (size_t)filled;
}

bool blob_hash_chunk(struct blob_reader *reader, size_t index,
                     uint8_t scratch[static BLOB_CHUNK_SIZE], struct blob_digest *digest)
{
    size_t size = read_chunk(reader, index, scratch);
    *digest = hash_bytes(scratch, size);
    return size > 0;
}

void blob_link_digests(struct blob_digest *digests, size_t chunk_count)
{
    for (size_t i = chunk_count; i > 0; i--)
        digests[i - 1] = hash_bytes(&digests[i - 1], 2 * sizeof *digests);
}

size_t blob_read_record(struct blob_reader *reader, const struct blob_digest *links, size_t index,
                        uint8_t record[static BLOB_MAX_RECORD_SIZE])
{
    size_t size = read_chunk(reader, index, record);
    memcpy(record + size, &links[index + 1], sizeof *links);
    return size > 0 && blob_verify_record(&links[index], record, size) ? size + sizeof *links : 0;
}
