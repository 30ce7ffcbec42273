/* Scans a file recursively through nested compressed streams and archives. */
#include "e2c/record/provenance/neutral.h"
#include "scan_window.h"

#include "e2c/base/digest.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <stdckdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    CHUNK_BYTES = 1 << 20,
    MAX_NESTING = 8,
    MAX_EXPANSION_RATIO = 200,
    HEADER_COST_BYTES = 4096
};
constexpr uint64_t MIN_EXPANSION_LIMIT = 2ULL << 30;

struct container_format {
    const char *magic;
    size_t magic_length, offset;
    const char *name;
    int (*enable)(struct archive *); /* NULL if libarchive cannot decode it in this process */
    bool is_filter;
    bool needs_seek;
};

#define MAGIC(bytes) bytes, sizeof(bytes) - 1

static const struct container_format formats[] = {
    {MAGIC("\x1F\x8B\x08"), 0, "gzip", archive_read_support_filter_gzip, true},
    {MAGIC("1AY&SY"), 4, "bzip2", archive_read_support_filter_bzip2, true},
    {MAGIC("\3757zXZ\0"), 0, "xz", archive_read_support_filter_xz, true},
    {MAGIC("\x5D\0\0"), 0, "lzma", archive_read_support_filter_lzma, true},
    {MAGIC("LZIP\x01"), 0, "lzip", archive_read_support_filter_lzip, true},
    {MAGIC("\x28\xB5\x2F\xFD"), 0, "zstd", archive_read_support_filter_zstd, true},
    {MAGIC("\x50\x2A\x4D\x18"), 0, "zstd", archive_read_support_filter_zstd, true},
    {MAGIC("\x04\x22\x4D\x18"), 0, "lz4", archive_read_support_filter_lz4, true},
    {MAGIC("\x02\x21\x4C\x18"), 0, "lz4", archive_read_support_filter_lz4, true},
    {MAGIC("\x1F\x9D\x90"), 0, "compress", archive_read_support_filter_compress, true},
    {MAGIC("\xED\xAB\xEE\xDB"), 0, "rpm", archive_read_support_filter_rpm, true},
    {MAGIC("ustar\0"), 257, "tar", archive_read_support_format_tar},
    {MAGIC("ustar  \0"), 257, "tar", archive_read_support_format_tar},
    {MAGIC("!<arch>\n"), 0, "ar", archive_read_support_format_ar},
    {MAGIC("07070100"), 0, "cpio", archive_read_support_format_cpio},
    {MAGIC("MSCF\0\0\0\0"), 0, "cab", archive_read_support_format_cab},
    {MAGIC("PK\x03\x04"), 0, "zip", archive_read_support_format_zip_seekable, .needs_seek = true},
    {MAGIC("7z\xBC\xAF\x27\x1C"), 0, "7z", archive_read_support_format_7zip, .needs_seek = true},
    {MAGIC("Rar!\x1A\x07\0"), 0, "rar", archive_read_support_format_rar, .needs_seek = true},
    {MAGIC("Rar!\x1A\x07\x01"), 0, "rar", archive_read_support_format_rar5, .needs_seek = true},
    {MAGIC("\x89LZO\0"), 0, "lzop"},
    {MAGIC("LRZI\0"), 0, "lrzip"},
    {MAGIC("\xFF\x06\0\0sNaPpY"), 0, "Snappy"},
    {MAGIC("hsqs"), 0, "SquashFS"},
    {MAGIC("PAR1\x15"), 0, "Parquet"},
    {MAGIC("Obj\x01"), 0, "Avro"},
};

/* The bytes of a file, or of an entry in the enclosing stream. Every read feeds `window`, so a
 * container's headers and trailing bytes are also searched. */
struct stream {
    struct scan_window window;
    int fd;                 /* outermost stream only */
    struct digest *digest;  /* outermost stream only */
    struct archive *reader; /* nested streams only */
    uint64_t *remaining_bytes;
    int depth;
    struct buffer chunk;
    bool is_chunk_unread; /* by the decoder */
    bool has_ended;
    char *failure;
};

void scan_add_finding(struct scan *scan, const char *member, uint64_t line, const char *format, ...)
{
    if (scan->finding_count > MAX_FILE_FINDINGS)
        return;
    va_list args;
    va_start(args, format);
    struct scan_finding finding =
        scan->finding_count < MAX_FILE_FINDINGS
            ? (struct scan_finding){xstrdup(member), line, xvasprintf(format, args)}
            : (struct scan_finding){.reason = xstrdup("more findings")};
    va_end(args);
    *APPEND(scan->findings, scan->finding_count) = finding;
}

void scan_clear(struct scan *scan)
{
    for (size_t i = 0; i < scan->finding_count; i++) {
        free(scan->findings[i].member);
        free(scan->findings[i].reason);
    }
    free(scan->findings);
    free(scan->sha256);
    *scan = (struct scan){scan->name, scan->redact_mode, scan->accepted_secrets};
}

void scan_name(struct scan *scan, const char *text, const char *subject)
{
    autobuffer struct buffer bytes = {0};
    buffer_add_text(&bytes, text);
    struct redactions redactions = {0};
    find_by_format(&bytes, SYNTAX_TEXT, REDACT_RESULT, &redactions);
    find_by_value(&bytes, SECRET_KNOWN, &redactions);
    autofree char *reason = nullptr;
    for (size_t i = 0; i < redactions.count && !reason; i++)
        reason = describe_redaction(scan, text, &redactions.items[i]);
    if (reason)
        scan_add_finding(scan, nullptr, 0, "%s holds %s", subject, reason);
    free(redactions.items);
}

static void stream_clear(struct stream *stream)
{
    scan_window_clear(&stream->window);
    buffer_clear(&stream->chunk);
    free(stream->failure);
}

static const char *get_decoder_error(struct archive *reader)
{
    return archive_error_string(reader) ?: "its data is damaged";
}

/* Fills `stream->chunk`; it is short only at the end of the stream. */
static void fill_chunk(struct stream *stream)
{
    buffer_resize(&stream->chunk, 0);
    while (stream->chunk.length < CHUNK_BYTES && !stream->has_ended) {
        /* Most files are small, so the buffer grows. */
        size_t size = stream->chunk.length < 4096 ? 4096 : stream->chunk.length;
        size =
            size < CHUNK_BYTES - stream->chunk.length ? size : CHUNK_BYTES - stream->chunk.length;
        char *destination = buffer_reserve(&stream->chunk, size);
        ssize_t count = stream->reader ? archive_read_data(stream->reader, destination, size)
                                       : read_all(stream->fd, destination, size);
        if (count < 0)
            stream->failure =
                xstrdup(stream->reader ? get_decoder_error(stream->reader) : strerror(errno));
        stream->has_ended = count <= 0;
        buffer_resize(&stream->chunk, stream->chunk.length + (count > 0 ? (size_t)count : 0));
    }
    if (!stream->reader) {
        digest_add(stream->digest, stream->chunk.data, stream->chunk.length);
        stream->window.scan->size += stream->chunk.length;
    } else if (ckd_sub(stream->remaining_bytes, *stream->remaining_bytes,
                       stream->chunk.length + HEADER_COST_BYTES)) {
        *stream->remaining_bytes = 0;
        stream->has_ended = true;
    }
}

/* Returns false at the end of the stream. */
static bool read_chunk(struct stream *stream)
{
    if (stream->is_chunk_unread) {
        stream->is_chunk_unread = false;
        return true;
    }
    if (stream->has_ended)
        return false;
    fill_chunk(stream);
    scan_window_add(&stream->window, &stream->chunk, stream->has_ended);
    return true;
}

static la_ssize_t supply_chunk(struct archive *, void *context, const void **bytes)
{
    struct stream *stream = context;
    size_t length = read_chunk(stream) ? stream->chunk.length : 0;
    *bytes = stream->chunk.data;
    return (la_ssize_t)length;
}

static const struct container_format *detect_format(const struct stream *stream)
{
    static const struct container_format brotli = {.name = "Brotli"};
    static const struct container_format zlib = {.name = "zlib"};
    const struct buffer *head = &stream->chunk;
    const char *name = stream->window.member ?: stream->window.scan->name;
    for (const struct container_format *format = formats; format < formats + ARRAY_LEN(formats);
         format++) {
        /* An array of numbers may begin as lzma does. */
        if (head->length >= format->offset + format->magic_length &&
            memcmp(head->data + format->offset, format->magic, format->magic_length) == 0 &&
            (!text_equal(format->name, "lzma") || text_ends_with(name, "lzma")))
            return format;
    }
    return text_ends_with(name, ".br")                                    ? &brotli
           : text_ends_with(name, ".zz") || text_ends_with(name, ".zlib") ? &zlib
                                                                          : nullptr;
}

static void scan_stream(struct stream *stream);

static void scan_entry(const struct stream *outer, struct archive *reader,
                       struct archive_entry *header, bool is_filter)
{
    struct scan *scan = outer->window.scan;
    const char *outer_name = outer->window.member;
    const char *entry_name = archive_entry_pathname(header) ?: "?";
    autofree char *member = nullptr;
    if (is_filter) { /* app.env.gz holds app.env */
        member = xstrdup(outer_name ?: path_get_basename(scan->name));
        *(strrchr(path_get_basename(member), '.') ?: strchr(member, '\0')) = '\0';
    } else {
        member = outer_name ? xasprintf("%s/%s", outer_name, entry_name) : xstrdup(entry_name);
        scan_name(scan, entry_name, "the name of a file in it");
        scan_name(scan, archive_entry_symlink(header) ?: "", "a link in it");
    }
    if (archive_entry_is_encrypted(header)) {
        scan_add_finding(scan, member, 0, "cannot be scanned: it is encrypted");
        return;
    }
    [[gnu::cleanup(stream_clear)]] struct stream inner = {
        .window = {scan, member, REDACT_RESULT},
        .reader = reader,
        .remaining_bytes = outer->remaining_bytes,
        .depth = outer->depth + 1,
    };
    scan_stream(&inner);
    if (inner.failure && *inner.remaining_bytes > 0)
        scan_add_finding(scan, member, 0, "cannot be scanned: %s", inner.failure);
}

/* Returns a seekable descriptor for the entire stream, at offset 0, or -1. */
[[nodiscard]] static int open_seekable(struct stream *stream)
{
    FILE *spool = stream->reader ? tmpfile() : nullptr;
    int source_fd = spool ? fileno(spool) : stream->reader ? -1 : stream->fd;
    autoclose int fd = source_fd < 0 ? -1 : dup(source_fd);
    if (spool)
        fclose(spool);
    while (fd >= 0 && read_chunk(stream)) {
        if (stream->reader && write_all(fd, stream->chunk.data, stream->chunk.length) < 0)
            return -1;
    }
    return fd < 0 || lseek(fd, 0, SEEK_SET) < 0 ? -1 : steal_fd(&fd);
}

/* Returns the reason why decoding failed, or NULL. ARCHIVE_WARN from a filter means that it would
 * run an external program. */
static char *decode_container(struct stream *stream, const struct container_format *format,
                              struct archive *reader)
{
    if (!format->enable || format->enable(reader) != ARCHIVE_OK)
        return xasprintf("the %s format is not supported", format->name);
    if (stream->depth >= MAX_NESTING)
        return xasprintf("it is nested more than %d levels deep", MAX_NESTING);
    if (format->is_filter)
        archive_read_support_format_raw(reader);
    archive_read_support_format_empty(reader);
    /* Otherwise data after a tar end marker would be skipped. */
    if (text_equal(format->name, "tar"))
        archive_read_set_format_option(reader, "tar", "read_concatenated_archives", "1");
    autoclose int fd = format->needs_seek ? open_seekable(stream) : -1;
    if (format->needs_seek && fd < 0)
        return xasprintf("cannot write a temporary file: %s", strerror(errno));
    int status = format->needs_seek
                     ? archive_read_open_fd(reader, fd, CHUNK_BYTES)
                     : archive_read_open(reader, stream, nullptr, supply_chunk, nullptr);
    if (status == ARCHIVE_OK && format->is_filter && archive_filter_count(reader) < 2)
        return xasprintf("its %s header is damaged", format->name);
    while (status >= ARCHIVE_WARN && *stream->remaining_bytes > 0) {
        struct archive_entry *header = nullptr;
        status = archive_read_next_header(reader, &header);
        if (status == ARCHIVE_EOF)
            return nullptr;
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            break;
        scan_entry(stream, reader, header, format->is_filter);
    }
    return *stream->remaining_bytes > 0 ? xstrdup(get_decoder_error(reader)) : nullptr;
}

static void scan_stream(struct stream *stream)
{
    struct scan *scan = stream->window.scan;
    const char *member = stream->window.member;
    fill_chunk(stream);
    const struct container_format *format = detect_format(stream);
    if (stream->chunk.length > 0 && is_credentials_file(member ?: scan->name))
        scan_add_finding(scan, member, 0, "a credentials file");
    /* A container's raw bytes are searched only for known values, which are then reported only if
     * its entries do not account for them. */
    autoscan struct scan raw = {scan->name, .accepted_secrets = scan->accepted_secrets};
    if (format) {
        scan->is_container = true;
        stream->window.redact_mode = REDACT_VALUES;
        stream->window.report = &raw;
    }
    size_t previous_count = scan->finding_count;
    scan_window_add(&stream->window, &stream->chunk, stream->has_ended);
    if (format) {
        [[maybe_unused]] autoneutral struct neutral_settings settings = neutral_settings_enter();
        stream->is_chunk_unread = true;
        struct archive *reader = archive_read_new();
        autofree char *failure = decode_container(stream, format, reader);
        archive_read_free(reader);
        if (failure)
            scan_add_finding(scan, member, 0, "cannot be scanned: %s", failure);
    }
    while (read_chunk(stream))
        continue;
    if (raw.finding_count > 0 && scan->finding_count == previous_count)
        scan_add_finding(scan, member, 0, "%s", raw.findings[0].reason);
    stream->window.report = nullptr;
}

int scan_file(struct scan *scan, int fd, struct error *err)
{
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_set(err, "%s", strerror(errno));
    uint64_t limit = 0;
    if (ckd_mul(&limit, (uint64_t)status.st_size, MAX_EXPANSION_RATIO))
        limit = UINT64_MAX;
    limit = limit > MIN_EXPANSION_LIMIT ? limit : MIN_EXPANSION_LIMIT;
    uint64_t remaining_bytes = limit;
    scoped(digest) struct digest *digest = digest_create("sha256", err);
    [[gnu::cleanup(stream_clear)]] struct stream stream = {
        .window = {scan, nullptr, scan->redact_mode},
        .fd = fd,
        .digest = digest,
        .remaining_bytes = &remaining_bytes,
    };
    scan_stream(&stream);
    if (remaining_bytes == 0)
        scan_add_finding(scan, nullptr, 0, "cannot be scanned: it expands to more than %ju MiB",
                         (uintmax_t)limit >> 20);
    scan->sha256 = digest_finish_hex(digest);
    return stream.failure ? error_set(err, "%s", stream.failure) : 0;
}
