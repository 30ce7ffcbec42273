/* Writes reproducible archives: no owner, no per-file timestamp, and no mode except the executable
 * bit. */
#include "bundle.h"
#include "e2c/record/provenance/long_path.h"
#include "e2c/record/provenance/neutral.h"

#include "e2c/base/files.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>

enum { CHUNK_BYTES = 1 << 20 };

/* Records a write error instead of returning it, so that libarchive can close normally. */
struct sink {
    int fd;
    int error_code; /* the first errno */
};

static la_ssize_t write_block(struct archive *, void *context, const void *bytes, size_t length)
{
    struct sink *sink = context;
    if (!sink->error_code && write_all(sink->fd, bytes, length) < 0)
        sink->error_code = errno;
    return (la_ssize_t)length;
}

static int set_archive_error(struct archive *archive, struct error *err)
{
    return error_set(err, "%s", archive_error_string(archive) ?: "libarchive failed");
}

/* GNU tar stores names as bytes, whereas pax would convert them. ARCHIVE_WARN from a filter means
 * that it would run an external program. */
static bool choose_format(struct archive *archive, enum container container)
{
    if (container == CONTAINER_ZIP)
        return archive_write_set_format_zip(archive) == ARCHIVE_OK;
    if (archive_write_set_format_gnutar(archive) != ARCHIVE_OK)
        return false;
    if (container == CONTAINER_TAR_ZST)
        return archive_write_add_filter_zstd(archive) == ARCHIVE_OK;
    return archive_write_add_filter_gzip(archive) == ARCHIVE_OK &&
           archive_write_set_filter_option(archive, "gzip", "timestamp", nullptr) == ARCHIVE_OK;
}

[[nodiscard]] static int write_header(struct archive *archive, const char *path,
                                      const struct member *member, time_t time, struct error *err)
{
    static const unsigned types[] = {
        [MEMBER_FILE] = AE_IFREG, [MEMBER_DIRECTORY] = AE_IFDIR, [MEMBER_LINK] = AE_IFLNK};
    struct archive_entry *entry = archive_entry_new();
    archive_entry_copy_pathname(entry, path);
    archive_entry_set_filetype(entry, types[member->kind]);
    archive_entry_set_perm(entry,
                           member->kind != MEMBER_FILE || member->is_executable ? 0755 : 0644);
    archive_entry_set_size(entry, (la_int64_t)member->size);
    archive_entry_set_mtime(entry, time, 0);
    if (member->kind == MEMBER_LINK)
        archive_entry_copy_symlink(entry, member->source);
    int status = archive_write_header(archive, entry);
    archive_entry_free(entry);
    return status < ARCHIVE_WARN ? set_archive_error(archive, err) : 0;
}

[[nodiscard]] static int write_content(struct archive *archive, const struct member *member,
                                       char *chunk, struct error *err)
{
    if (member->size == 0)
        return 0;
    if (member->content)
        return archive_write_data(archive, value_get_text(member->content), member->size) < 0
                   ? set_archive_error(archive, err)
                   : 0;
    autoalias struct path_alias alias = path_alias_open(member->source);
    autoclose int fd = open(alias.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    for (uint64_t left = member->size; left > 0;) {
        ssize_t count = fd < 0 ? -1 : read_all(fd, chunk, left < CHUNK_BYTES ? left : CHUNK_BYTES);
        if (count < 0)
            return error_errno(err, "cannot read %s", member->source);
        if (count == 0)
            return error_set(err, "%s changed while it was being packed", member->source);
        if (archive_write_data(archive, chunk, (size_t)count) < 0)
            return set_archive_error(archive, err);
        left -= (uint64_t)count;
    }
    return 0;
}

[[nodiscard]] static int write_members(struct archive *archive, const struct bundle *bundle,
                                       const struct sink *sink, struct error *err)
{
    time_t time = bundle_get_timestamp(bundle);
    struct tm utc;
    char root[64];
    strftime(root, sizeof root, "e2c-%Y%m%d-%H%M%S", gmtime_r(&time, &utc));
    if (write_header(archive, root, &(struct member){.kind = MEMBER_DIRECTORY}, time, err) < 0)
        return -1;
    autofree char *chunk = xmalloc(CHUNK_BYTES);
    for (size_t i = 0; i < bundle->count && !sink->error_code; i++) {
        const struct member *member = &bundle->members[i];
        autofree char *path = path_join(root, member->name);
        if (write_header(archive, path, member, time, err) < 0 ||
            write_content(archive, member, chunk, err) < 0)
            return -1;
    }
    return 0;
}

int bundle_write(const struct bundle *bundle, enum container container, int fd, struct error *err)
{
    [[maybe_unused]] autoneutral struct neutral_settings settings = neutral_settings_enter();
    struct archive *archive = archive_write_new();
    struct sink sink = {fd};
    bool is_open = choose_format(archive, container) &&
                   archive_write_set_bytes_in_last_block(archive, 1) == ARCHIVE_OK &&
                   archive_write_open(archive, &sink, nullptr, write_block, nullptr) == ARCHIVE_OK;
    int result =
        is_open ? write_members(archive, bundle, &sink, err) : set_archive_error(archive, err);
    if (result == 0 && archive_write_close(archive) != ARCHIVE_OK)
        result = set_archive_error(archive, err);
    archive_write_free(archive);
    errno = sink.error_code;
    return sink.error_code ? error_errno(err, "a write failed") : result;
}
