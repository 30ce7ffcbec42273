/* A blob is the content of one broadcast: files, or bytes in memory, concatenated and cut into
 * chunks. Its digest is the first link of a hash chain,
 *
 *     link[i] = SHA-256(SHA-256(chunk[i]) || link[i + 1]),   link[chunk count] = 0
 *
 * and record i is chunk[i] || link[i + 1]. A node that knows only the digest thus verifies each
 * record on arrival, before it writes or forwards any of it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { BLOB_CHUNK_SIZE = 128 << 10, BROADCAST_KEY_SIZE = 16 };

struct blob_digest {
    uint8_t bytes[32];
};

enum { BLOB_MAX_RECORD_SIZE = BLOB_CHUNK_SIZE + sizeof(struct blob_digest) };

/* The file `path`, which must hold exactly `size` bytes, or else `bytes`. */
struct blob_segment {
    const char *path;
    const char *bytes;
    int64_t size;
};

size_t blob_count_chunks(int64_t blob_size);
size_t blob_get_chunk_size(int64_t blob_size, size_t index);

/* Whether `record`, with a chunk of `chunk_size` bytes, is the one that `link` names. */
bool blob_verify_record(const struct blob_digest *link, const uint8_t *record, size_t chunk_size);

/* Reads a blob's chunks in ascending order. Start from {segments, segment_count}. The functions
 * that take it allocate nothing, so they can run in blocking_call(). */
struct blob_reader {
    const struct blob_segment *segments;
    size_t segment_count;
    size_t segment_index;
    int64_t segment_start; /* its offset in the blob */
};

int64_t blob_get_size(const struct blob_reader *reader);

/* Sets `digest` to the SHA-256 of the chunk `index`, which it reads into `scratch`. Returns false
 * if a file cannot be read or has another size than its segment. */
[[nodiscard]] bool blob_hash_chunk(struct blob_reader *reader, size_t index,
                                   uint8_t scratch[static BLOB_CHUNK_SIZE],
                                   struct blob_digest *digest);

/* Turns `chunk_count` digests of chunks, followed by a zero one, into the links of the chain. */
void blob_link_digests(struct blob_digest *digests, size_t chunk_count);

/* Fills `record`, and returns its size; or 0 if the chunk cannot be read or no longer matches
 * `links`. */
[[nodiscard]] size_t blob_read_record(struct blob_reader *reader, const struct blob_digest *links,
                                      size_t index, uint8_t record[static BLOB_MAX_RECORD_SIZE]);
