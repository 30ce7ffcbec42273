#include "format.h"

#include <inttypes.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

[[gnu::nonstring]] static const char MAGIC[8] = TRACE_MAGIC;

enum {
    HEADER_BYTES = sizeof(MAGIC) + 4 + 8,
    CHECKSUM_BYTES = 4,
    MAX_ZSTD_RATIO = 1 << 15,
    FLOAT_ONE = 0x3f800000,
    FLOAT_BITS_DROPPED = 13,
};

bool call_is_idle(const struct trace_call *call)
{
    switch (call->kind) {
    case CALL_IPROBE:
    case CALL_IMPROBE:
    case CALL_TEST:
    case CALL_TESTALL:
    case CALL_TESTANY:
    case CALL_TESTSOME:
    case CALL_REQUEST_GET_STATUS:
        return call->value[TRACE_FLAG] == 0;
    default:
        return false;
    }
}

size_t step_count_columns(enum trace_kind kind, bool is_idle)
{
    size_t count = is_idle;
    for (const uint8_t *field = trace_signatures[kind].fields; *field; field++)
        count += *field < TRACE_FIRST_LIST ? 1 : 2;
    return count;
}

int64_t call_get_posted(const struct trace_call *call, enum trace_field field)
{
    bool is_exchange = call->kind == CALL_SENDRECV || call->kind == CALL_SENDRECV_REPLACE;
    if (field == TRACE_SOURCE)
        return call->value[is_exchange ? TRACE_RECV_PEER : TRACE_PEER];
    return call->value[is_exchange ? TRACE_RECV_TAG : TRACE_TAG];
}

void put_duration(struct buffer *out, double nanoseconds)
{
    float number = nanoseconds > 0 ? (float)nanoseconds + 1 : 1;
    uint32_t bits;
    memcpy(&bits, &number, sizeof(bits));
    uint32_t code = (bits - FLOAT_ONE + (1 << (FLOAT_BITS_DROPPED - 1))) >> FLOAT_BITS_DROPPED;
    put_fixed(out, code < UINT16_MAX ? code : UINT16_MAX, 2);
}

double get_duration(struct input *in)
{
    uint32_t bits = ((uint32_t)get_fixed(in, 2) << FLOAT_BITS_DROPPED) + FLOAT_ONE;
    float number;
    memcpy(&number, &bits, sizeof(number));
    return (double)number - 1;
}

int container_write(const struct buffer *structure, const struct buffer *times, int level,
                    struct buffer *out, struct error *err)
{
    size_t capacity = ZSTD_compressBound(structure->length);
    autofree char *packed = xmalloc(capacity);
    size_t length =
        ZSTD_compress(packed, capacity, buffer_get_text(structure), structure->length, level);
    if (ZSTD_isError(length))
        return error_set(err, "cannot compress the trace: %s", ZSTD_getErrorName(length));
    size_t start = out->length;
    buffer_add(out, MAGIC, sizeof(MAGIC));
    put_fixed(out, TRACE_VERSION, 4);
    put_fixed(out, HEADER_BYTES + length + times->length + CHECKSUM_BYTES, 8);
    buffer_add(out, packed, length);
    buffer_add(out, buffer_get_text(times), times->length);
    put_fixed(out, crc32_z(0, (uint8_t *)out->data + start, out->length - start), CHECKSUM_BYTES);
    return 0;
}

/* Narrows `file` to the bytes between the header and the checksum. */
[[nodiscard]] static int check_frame(struct input *file, struct error *err)
{
    const uint8_t *start = file->cursor;
    size_t length = input_get_remaining(file);
    if (length == 0)
        return error_set(err, "the file is empty");
    if (memcmp(start, MAGIC, length < sizeof(MAGIC) ? length : sizeof(MAGIC)) != 0)
        return error_set(err, "not an e2c trace");
    if (length < HEADER_BYTES + CHECKSUM_BYTES)
        return error_set(err, "the trace is truncated: it ends within its header");
    file->cursor += sizeof(MAGIC);
    uint64_t version = get_fixed(file, 4);
    uint64_t declared = get_fixed(file, 8);
    if (version != TRACE_VERSION) {
        error_set(err, "the trace has format version %" PRIu64 ", and this e2c reads version %d",
                  version, TRACE_VERSION);
        return error_hint(err, "it comes from a newer e2c, or is corrupt");
    }
    if (declared != length)
        return error_set(err, "the trace is %s: it has %zu bytes, and should have %" PRIu64,
                         length < declared ? "truncated" : "corrupt", length, declared);
    file->end -= CHECKSUM_BYTES;
    struct input checksum = input_create(file->end, CHECKSUM_BYTES);
    if (get_fixed(&checksum, CHECKSUM_BYTES) != crc32_z(0, start, length - CHECKSUM_BYTES))
        return error_set(err, "the trace is corrupt: its checksum does not match");
    return 0;
}

int container_open(struct input file, struct buffer *structure, struct input *times,
                   struct error *err)
{
    if (check_frame(&file, err) < 0)
        return -1;
    size_t packed = ZSTD_findFrameCompressedSize(file.cursor, input_get_remaining(&file));
    unsigned long long length = ZSTD_getFrameContentSize(file.cursor, input_get_remaining(&file));
    if (ZSTD_isError(packed) || length / MAX_ZSTD_RATIO > packed ||
        ZSTD_decompress(buffer_reserve(structure, length), length, file.cursor, packed) != length)
        return error_set(err, "the trace is corrupt: it cannot be decompressed");
    buffer_resize(structure, length);
    *times = input_create(file.cursor + packed, input_get_remaining(&file) - packed);
    return 0;
}
