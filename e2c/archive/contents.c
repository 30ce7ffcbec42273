#include "contents.h"

#include "bundle.h"
#include "e2c/record/provenance/listing.h"
#include "e2c/record/provenance/long_path.h"
#include "e2c/record/provenance/neutral.h"

#include "e2c/base/digest.h"
#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum {
    CHUNK_BYTES = 256 << 10,
    MAX_MEMORY_BYTES =
        256 << 20, /* of names and texts, in memory, for each 500,000 entries allowed */
    MAX_PATH_BYTES = 32 << 10,
};

struct archive_reader {
    struct contents *contents;
    struct archive *archive;
    const char *target;
    struct archive_limits limits;
    uint64_t bytes, memory_bytes;
    struct value *directories; /* set of the parent directories of all paths */
    char *chunk;
};

struct value *problem_create(const char *problem, const char *path, const char *detail)
{
    return MAP({"path", value_string(path)}, {"problem", value_string(problem)},
               {"detail", value_string(detail)});
}

void contents_clear(struct contents *contents)
{
    value_unref(STEAL(contents->entries));
    value_unref(STEAL(contents->problems));
}

static size_t get_path_depth(const char *path)
{
    size_t depth = 0;
    for (const char *cursor = path; *cursor; cursor++)
        depth += *cursor == '/';
    return depth;
}

static bool has_expected_text(const char *path)
{
    return get_path_depth(path) <= 1 &&
           text_is_one_of(path_get_basename(path),
                          (const char *const[]){MANIFEST_NAME, METADATA_NAME, nullptr});
}

static int fail_damaged(struct archive *archive, struct error *err)
{
    return error_set(err, "it is damaged or truncated: %s",
                     archive_error_string(archive) ?: "its data is unreadable");
}

[[nodiscard]] static int account_unpacked_bytes(struct archive_reader *reader, uint64_t bytes,
                                                struct error *err)
{
    if (bytes <= reader->limits.bytes - reader->bytes) {
        reader->bytes += bytes;
        return 0;
    }
    error_set(err, "it unpacks to more than the limit of %.1f MiB",
              (double)reader->limits.bytes / (1 << 20));
    return error_hint(err, "if you trust it, raise the limit with --max-size");
}

[[nodiscard]] static int account_memory(struct archive_reader *reader, size_t bytes,
                                        struct error *err)
{
    reader->memory_bytes += bytes;
    uint64_t scale = reader->limits.entries / ARCHIVE_DEFAULT_ENTRIES ?: 1;
    if (reader->memory_bytes / scale <= MAX_MEMORY_BYTES)
        return 0;
    error_set(err, "its names and manifest exceed the limit of %ju MiB",
              (uintmax_t)scale * (MAX_MEMORY_BYTES >> 20));
    return error_hint(err, "if you trust it, raise the limit with --max-files");
}

[[nodiscard]] static int create_file(const char *target, const char *path, bool is_executable,
                                     struct error *err)
{
    autofree char *full_path = path_join(target, path);
    autofree char *parent = path_get_parent(full_path);
    if (create_deep_directory(parent, err) < 0)
        return -1;
    autoalias struct path_alias alias = path_alias_open(full_path);
    int fd = open(alias.path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, is_executable ? 0777 : 0666);
    return fd < 0 ? error_errno(err, "cannot write %s", full_path) : fd;
}

/* The size in the header is untrusted, so the bytes are counted as they are read. */
[[nodiscard]] static struct value *read_file(struct archive_reader *reader, const char *path,
                                             bool is_executable, struct error *err)
{
    autoclose int fd = reader->target ? create_file(reader->target, path, is_executable, err) : -1;
    if (reader->target && fd < 0)
        return nullptr;
    scoped(digest) struct digest *digest = digest_create("sha256", err);
    autobuffer struct buffer text = {0};
    bool keeps_text = has_expected_text(path);
    for (la_ssize_t count;
         (count = archive_read_data(reader->archive, reader->chunk, CHUNK_BYTES));) {
        if (count < 0) {
            fail_damaged(reader->archive, err);
            error_wrap(err, "at %s", path);
            return nullptr;
        }
        if (account_unpacked_bytes(reader, (uint64_t)count, err) < 0 ||
            (keeps_text && account_memory(reader, (size_t)count, err) < 0))
            return nullptr;
        if (fd >= 0 && write_all(fd, reader->chunk, (size_t)count) < 0) {
            error_errno(err, "cannot write %s", path);
            return nullptr;
        }
        digest_add(digest, reader->chunk, (size_t)count);
        buffer_add(&text, reader->chunk, keeps_text ? (size_t)count : 0);
    }
    if (fd >= 0 && close(steal_fd(&fd)) < 0) {
        error_errno(err, "cannot write %s", path);
        return nullptr;
    }
    autofree char *sum = digest_finish_hex(digest);
    return MAP({"sha256", value_string(sum)}, {"executable", value_bool(is_executable)},
               {"text", keeps_text ? value_from_buffer(&text) : nullptr});
}

static char *normalize_entry_path(const char *path)
{
    while (text_starts_with(path, "./"))
        path += 2;
    size_t length = strlen(path);
    return xstrndup(path, length > 1 && path[length - 1] == '/' ? length - 1 : length);
}

/* Records the ancestors of `path` as directories. Returns whether one of them is not a
 * directory. */
static bool has_non_directory_ancestor(struct archive_reader *reader, const char *path)
{
    autofree char *ancestor = xstrdup(path);
    for (char *slash; (slash = strrchr(ancestor, '/'));) {
        *slash = '\0';
        const struct value *entry = map_get(reader->contents->entries, ancestor);
        if (entry && !map_get(entry, "folder"))
            return true;
        if (map_get(reader->directories, ancestor))
            break;
        map_set(reader->directories, ancestor, value_null());
        reader->memory_bytes += strlen(ancestor);
    }
    return false;
}

static const char *find_unsafe_reason(struct archive_reader *reader, const char *path,
                                      struct archive_entry *header)
{
    unsigned type = archive_entry_filetype(header);
    if (!path_is_safe_relative(path))
        return "its path leaves the archive";
    if (strlen(path) > MAX_PATH_BYTES)
        return "its path is longer than 32 KiB";
    if (archive_entry_hardlink(header))
        return "it is a hard link";
    if (type != AE_IFREG && type != AE_IFDIR && type != AE_IFLNK)
        return "it is a device, pipe or socket";
    if (type == AE_IFREG && archive_entry_perm(header) & (S_ISUID | S_ISGID))
        return "it is setuid or setgid";
    if (has_non_directory_ancestor(reader, path))
        return "its path passes through a link or a file";
    if (type != AE_IFDIR && map_get(reader->directories, path))
        return "it is the parent of other paths, but is not a directory";
    return nullptr;
}

[[nodiscard]] static struct value *read_directory(const struct archive_reader *reader,
                                                  const char *path, struct error *err)
{
    autofree char *full_path = reader->target ? path_join(reader->target, path) : nullptr;
    return full_path && create_deep_directory(full_path, err) < 0
               ? nullptr
               : MAP({"folder", value_bool(true)});
}

[[nodiscard]] static int read_entry(struct archive_reader *reader, struct archive_entry *header,
                                    struct error *err)
{
    struct contents *contents = reader->contents;
    if (!archive_entry_pathname(header))
        return fail_damaged(reader->archive, err);
    autofree char *path = normalize_entry_path(archive_entry_pathname(header));
    const char *link = archive_entry_symlink(header) ?: "";
    unsigned type = archive_entry_filetype(header);
    if (account_memory(reader, strlen(path) + strlen(link), err) < 0)
        return -1;
    /* A skipped file is still decompressed, so its size counts. */
    uint64_t size = (uint64_t)archive_entry_size(header);
    if (account_unpacked_bytes(reader, size, err) < 0)
        return -1;
    if (type == AE_IFDIR && (!*path || text_equal(path, ".")))
        return 0;
    const char *unsafe_reason = find_unsafe_reason(reader, path, header);
    const struct value *previous = map_get(contents->entries, path);
    if (unsafe_reason || previous) {
        if (unsafe_reason || type != AE_IFDIR || !map_get(previous, "folder"))
            list_add(contents->problems,
                     problem_create(unsafe_reason ? "unsafe" : "duplicate", path, unsafe_reason));
        return 0;
    }
    reader->bytes -= type == AE_IFREG ? size : 0;
    struct value *entry = type == AE_IFLNK ? MAP({"link", value_string(link)})
                          : type == AE_IFDIR
                              ? read_directory(reader, path, err)
                              : read_file(reader, path, archive_entry_perm(header) & S_IXUSR, err);
    map_set(contents->entries, path, entry);
    return entry ? 0 : -1;
}

[[nodiscard]] static int read_entries(struct archive_reader *reader, struct error *err)
{
    struct archive_entry *header = nullptr;
    for (uint64_t count = 1;; count++) {
        int status = archive_read_next_header(reader->archive, &header);
        if (status == ARCHIVE_EOF)
            return 0;
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return fail_damaged(reader->archive, err);
        if (count > reader->limits.entries ||
            value_get_count(reader->directories) > reader->limits.entries) {
            error_set(err, "it holds more than the limit of %ju files",
                      (uintmax_t)reader->limits.entries);
            return error_hint(err, "if you trust it, raise the limit with --max-files");
        }
        if (read_entry(reader, header, err) < 0)
            return -1;
    }
}

/* ARCHIVE_WARN from a filter means that it would run an external program. */
[[nodiscard]] static int open_archive(struct archive *archive, int fd, struct error *err)
{
    if (archive_read_support_filter_zstd(archive) != ARCHIVE_OK ||
        archive_read_support_filter_gzip(archive) != ARCHIVE_OK)
        return error_set(err, "this libarchive lacks zstd or gzip");
    archive_read_support_format_tar(archive);
    archive_read_support_format_zip_seekable(archive);
    if (archive_read_open_fd(archive, fd, CHUNK_BYTES) != ARCHIVE_OK)
        return error_set(err, "it is damaged, or is not a .tar.zst, .tar.gz or .zip file: %s",
                         archive_error_string(archive) ?: "unreadable");
    return 0;
}

int contents_read_archive(struct contents *contents, const char *file, const char *target,
                          struct archive_limits limits, struct error *err)
{
    *contents = (struct contents){value_map(), value_list()};
    autoclose int fd = open(file, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        error_errno(err, "cannot read it");
        return error_status(err, STATUS_USAGE);
    }
    [[maybe_unused]] autoneutral struct neutral_settings settings = neutral_settings_enter();
    autovalue struct value *directories = value_map();
    autofree char *chunk = xmalloc(CHUNK_BYTES);
    struct archive_reader reader = {
        contents,
        archive_read_new(),
        target,
        {limits.bytes ?: ARCHIVE_DEFAULT_BYTES, limits.entries ?: ARCHIVE_DEFAULT_ENTRIES},
        .directories = directories,
        .chunk = chunk};
    int result = open_archive(reader.archive, fd, err) < 0 ? -1 : read_entries(&reader, err);
    archive_read_free(reader.archive);
    return result;
}

[[nodiscard]] static struct value *describe_file(const struct listing_entry *item,
                                                 struct error *err)
{
    autoalias struct path_alias alias = path_alias_open(item->path);
    autofree char *sum = digest_hash_file("sha256", alias.path, err);
    autobuffer struct buffer text = {0};
    bool keeps_text = has_expected_text(item->name);
    if (!sum || (keeps_text && file_read(item->path, MAX_MEMORY_BYTES, &text, err) < 0))
        return nullptr;
    return MAP({"sha256", value_string(sum)},
               {"executable", value_bool(item->status.st_mode & S_IXUSR)},
               {"text", keeps_text ? value_from_buffer(&text) : nullptr});
}

int contents_read_directory(struct contents *contents, const char *directory, struct error *err)
{
    *contents = (struct contents){value_map(), value_list()};
    autolisting struct listing listing = {0};
    if (listing_create(&listing, directory, (struct listing_rules){0}, err) < 0)
        return -1;
    for (size_t i = 0; i < listing.count; i++) {
        const struct listing_entry *item = &listing.items[i];
        mode_t mode = item->status.st_mode;
        if (mode == 0)
            return error_set(err, "cannot read %s", item->path);
        if (!S_ISREG(mode) && !S_ISDIR(mode) && !item->target) {
            list_add(contents->problems,
                     problem_create("unsafe", item->name, "it is a device, pipe or socket"));
            continue;
        }
        struct value *entry = item->target    ? MAP({"link", value_string(item->target)})
                              : S_ISDIR(mode) ? MAP({"folder", value_bool(true)})
                                              : describe_file(item, err);
        if (!entry)
            return -1;
        map_set(contents->entries, item->name, entry);
    }
    return 0;
}
