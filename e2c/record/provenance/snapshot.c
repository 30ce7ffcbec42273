#include "e2c/record/provenance/snapshot.h"

#include "e2c/record/provenance/listing.h"
#include "e2c/record/provenance/redact.h"

#include "e2c/base/digest.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"
#include "e2c/record/document.h"
#include "e2c/record/provenance.h"
#include "e2c/record/recorder.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    DEFAULT_FILE_LIMIT = 10 << 20,
    DEFAULT_TOTAL_LIMIT = 100 << 20,
    MAX_ENTRIES = 50000,
    BLOCK_BYTES = 4096, /* the minimum disk usage of a file */
};

struct snapshot_writer {
    const struct snapshot_request *request;
    struct listing listing;
    uint64_t file_limit;
    char *directory;
};

[[nodiscard]] static int read_limit(const char *variable, uint64_t *bytes, struct error *err)
{
    const char *text = getenv(variable);
    if (!text || !*text || parse_size(text, bytes, err) == 0)
        return 0;
    error_wrap(err, "$%s", variable);
    return error_status(err, STATUS_USAGE);
}

[[nodiscard]] static int read_limits(uint64_t *each, uint64_t *total, struct error *err)
{
    *each = DEFAULT_FILE_LIMIT;
    *total = DEFAULT_TOTAL_LIMIT;
    if (read_limit("E2C_COPY_LIMIT", each, err) < 0 || read_limit("E2C_COPY_TOTAL", total, err) < 0)
        return -1;
    *each = *each < MAX_REDACTED_BYTES ? *each : MAX_REDACTED_BYTES;
    return 0;
}

int recorder_check_settings(struct error *err)
{
    uint64_t each = 0;
    uint64_t total = 0;
    return read_limits(&each, &total, err);
}

static int compare_sizes(const void *left, const void *right)
{
    return (*(const uint64_t *)left > *(const uint64_t *)right) -
           (*(const uint64_t *)left < *(const uint64_t *)right);
}

/* Lowers the per-file limit until the copies fit in the total, so that small files are always
 * copied. */
[[nodiscard]] static int resolve_limit(struct snapshot_writer *writer, struct error *err)
{
    uint64_t available_bytes = 0;
    if (read_limits(&writer->file_limit, &available_bytes, err) < 0)
        return -1;
    autofree uint64_t *sizes = xcalloc(writer->listing.count + 1, sizeof *sizes);
    size_t count = 0;
    for (size_t i = 0; i < writer->listing.count; i++) {
        const struct stat *status = &writer->listing.items[i].status;
        if (S_ISREG(status->st_mode) && (uint64_t)status->st_size <= writer->file_limit)
            sizes[count++] = (uint64_t)status->st_size;
    }
    qsort(sizes, count, sizeof *sizes, compare_sizes);
    for (size_t i = 0; i < count; available_bytes -= sizes[i++]) {
        if (sizes[i] > available_bytes) {
            writer->file_limit = sizes[i] - 1;
            break;
        }
    }
    return 0;
}

static void list_required(struct snapshot_writer *writer)
{
    struct listing *listing = &writer->listing;
    MAP_EACH (each, writer->request->required) {
        size_t offset = 0;
        while (offset < listing->count &&
               !text_equal(listing->items[offset].name, value_get_text(each->key)))
            offset++;
        if (offset < listing->count)
            continue;
        struct listing_entry *item = APPEND(listing->items, listing->count);
        *item = (struct listing_entry){xstrdup(value_get_text(each->key)),
                                       xstrdup(value_get_text(each->value))};
        if (stat(item->path, &item->status) < 0)
            item->status = (struct stat){0};
    }
}

[[nodiscard]] static char *compute_listing_signature(const struct listing *listing,
                                                     struct error *err)
{
    scoped(digest) struct digest *digest = digest_create("sha256", err);
    for (size_t i = 0; i < listing->count; i++) {
        const struct listing_entry *item = &listing->items[i];
        autofree char *signature =
            S_ISDIR(item->status.st_mode) ? xstrdup("") : file_get_signature(&item->status);
        digest_add(digest, item->name, strlen(item->name) + 1);
        digest_add(digest, signature, strlen(signature) + 1);
    }
    return digest_finish_hex(digest);
}

/* Makes a reflink if the file system supports it. Unlike a hard link, it preserves the content. */
static bool clone_unchanged(int fd, const struct listing_entry *item)
{
    autoclose int source =
        item->status.st_size > BLOCK_BYTES ? open(item->path, O_RDONLY | O_CLOEXEC) : -1;
    struct stat status;
    if (source < 0 || ioctl(fd, FICLONE, source) < 0 || fstat(source, &status) < 0)
        return false;
    autofree char *before = file_get_signature(&item->status);
    autofree char *after = file_get_signature(&status);
    return text_equal(before, after);
}

[[nodiscard]] static int write_copy(const char *path, const struct listing_entry *item,
                                    const struct buffer *content, bool is_masked, struct error *err)
{
    autofree char *parent = path_get_parent(path);
    if (!path_is_directory(parent) && directory_create(parent, 0777, err) < 0)
        return -1;
    mode_t mode = (item->status.st_mode & 0777) | S_IRUSR | S_IWUSR;
    autoclose int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd >= 0 && !is_masked && clone_unchanged(fd, item))
        return 0;
    if (fd < 0 || write_all(fd, buffer_get_text(content), content->length) < 0 ||
        (item->status.st_size > BLOCK_BYTES && ftruncate(fd, (off_t)content->length) < 0) ||
        close(steal_fd(&fd)) < 0)
        return error_errno(err, "cannot write %s", path);
    return 0;
}

static struct value *create_omitted_entry(const char *reason)
{
    return MAP({"left_out", value_string(reason)});
}

static void describe_content(struct value *entry, const struct buffer *content,
                             const struct value *locations)
{
    autofree char *sum = compute_sha256(buffer_get_text(content), content->length);
    map_set(entry, "sha256", value_string(sum));
    map_set(entry, "size", value_int((int64_t)content->length));
    map_set(entry, "hidden", value_get_count(locations) > 0 ? value_ref(locations) : nullptr);
}

[[nodiscard]] static struct value *describe_large_file(const struct snapshot_writer *writer,
                                                       const struct listing_entry *item,
                                                       struct error *err)
{
    autoerror struct error cause = {0};
    autofree char *sum = hash_large_file(item->path, writer->request->is_interrupted, &cause);
    if (!sum && cause.status == STATUS_INTERRUPTED) {
        error_copy(err, &cause);
        return nullptr;
    }
    if (!sum)
        return create_omitted_entry("unreadable");
    return MAP({"sha256", value_string(sum)}, {"size", value_int(item->status.st_size)},
               {"executable", item->status.st_mode & S_IXUSR ? value_bool(true) : nullptr},
               {"left_out", value_string("large")}, {"path", value_string(item->path)});
}

[[nodiscard]] static struct value *copy_file(const struct snapshot_writer *writer,
                                             const struct listing_entry *item, const char *path,
                                             struct error *err)
{
    if (is_credentials_file(item->name))
        return create_omitted_entry("secret");
    if ((uint64_t)item->status.st_size > writer->file_limit &&
        !map_get(writer->request->required, item->name))
        return describe_large_file(writer, item, err);
    autobuffer struct buffer content = {0};
    autoerror struct error ignored = {0};
    if (file_read(item->path, MAX_REDACTED_BYTES, &content, &ignored) < 0)
        return create_omitted_entry("unreadable");
    autovalue struct value *locations = value_list();
    enum redact_result verdict = redact_content(item->name, &content, REDACT_INPUT, locations);
    if (verdict == REDACT_WITHHELD)
        return create_omitted_entry("secret");
    if (write_copy(path, item, &content, verdict == REDACT_MASKED, err) < 0)
        return nullptr;
    struct value *entry = value_map();
    describe_content(entry, &content, locations);
    map_set(entry, "executable", item->status.st_mode & S_IXUSR ? value_bool(true) : nullptr);
    return entry;
}

[[nodiscard]] static struct value *copy_item(const struct snapshot_writer *writer,
                                             const struct listing_entry *item, struct error *err)
{
    autofree char *path = path_join(writer->directory, item->name);
    if (S_ISREG(item->status.st_mode))
        return copy_file(writer, item, path, err);
    if (S_ISDIR(item->status.st_mode))
        return directory_create(path, (item->status.st_mode & 0777) | S_IRWXU, err) < 0
                   ? nullptr
                   : MAP({"folder", value_bool(true)});
    if (!item->target)
        return create_omitted_entry("unreadable");
    if (symlink(item->target, path) < 0) {
        error_errno(err, "cannot write %s", path);
        return nullptr;
    }
    autofree char *target = escape_file_name(item->target);
    return MAP({"link", value_string(target)});
}

/* Returns whether `item` is reached through a link that leaves both input directories. Files that
 * e2c parsed count as the scenario, wherever they are. */
static bool is_linked_from_outside(const struct snapshot_request *request,
                                   const struct listing_entry *item)
{
    autofree char *real = item->is_behind_link ? realpath(item->path, nullptr) : nullptr;
    if (!real || map_get(request->required, item->name))
        return false;
    LIST_EACH (directory, request->input_directories) {
        if (path_strip_prefix(real, value_get_text(directory)))
            return false;
    }
    return true;
}

[[nodiscard]] static struct value *copy_all(const struct snapshot_writer *writer, struct error *err)
{
    if (directory_create(writer->directory, 0777, err) < 0)
        return nullptr;
    autovalue struct value *files = value_map();
    for (size_t i = 0; i < writer->listing.count; i++) {
        const struct listing_entry *item = &writer->listing.items[i];
        struct value *entry = copy_item(writer, item, err);
        if (!entry)
            return nullptr;
        if (is_linked_from_outside(writer->request, item))
            map_set(entry, "linked", value_bool(true));
        autofree char *key = escape_file_name(item->name);
        map_set(files, key, entry);
    }
    return STEAL(files);
}

static char *get_index_path(const char *store, const char *snapshot_version)
{
    return xasprintf("%s/provenance/%s.json", store, path_get_basename(snapshot_version));
}

struct value *snapshot_read_index(const char *store, const char *snapshot_version,
                                  struct error *err)
{
    autofree char *path = get_index_path(store, snapshot_version);
    return document_read(path, PROVENANCE_FORMAT, err);
}

[[nodiscard]] static int write_index(const char *store, const char *snapshot_version,
                                     const struct value *index, struct error *err)
{
    autofree char *path = get_index_path(store, snapshot_version);
    autofree char *directory = path_get_parent(path);
    return directory_create(directory, 0777, err) < 0 ? -1
                                                      : document_write(path, index, false, err);
}

static char *format_version_name(const char *copy, size_t number)
{
    return number <= 1 ? xstrdup(copy) : xasprintf("%s-%zu", copy, number);
}

/* Returns the highest version number that has an index, or 0. */
static size_t find_newest_version(const struct snapshot_request *request)
{
    autoerror struct error ignored = {0};
    autofree char *directory = path_join(request->store, "provenance");
    autovalue struct value *names = directory_list(directory, &ignored);
    const char *stem = path_get_basename(request->copy);
    size_t newest = 0;
    LIST_EACH (each, names) {
        const char *name = value_get_text(each);
        if (!text_starts_with(name, stem) || !text_ends_with(name, ".json"))
            continue;
        size_t number =
            name[strlen(stem)] == '-' ? strtoul(name + strlen(stem) + 1, nullptr, 10) : 1;
        newest = number > newest ? number : newest;
    }
    return newest;
}

static char *find_unused_version(const struct snapshot_request *request, size_t newest)
{
    for (size_t number = newest + 1;; number++) {
        autofree char *name = format_version_name(request->copy, number);
        autofree char *path = path_join(request->store, name);
        if (!path_exists(path) && (number == 1 || number >= request->number))
            return STEAL(name);
    }
}

[[nodiscard]] static char *copy_unless_same(struct snapshot_writer *writer, struct error *err)
{
    const struct snapshot_request *request = writer->request;
    size_t newest = find_newest_version(request);
    autoerror struct error ignored = {0};
    autofree char *last = format_version_name(request->copy, newest);
    autovalue struct value *previous = snapshot_read_index(request->store, last, &ignored);
    autofree char *signature = compute_listing_signature(&writer->listing, err);
    if (text_equal(map_get_text(previous, "signature"), signature))
        return STEAL(last);

    autofree char *snapshot_version = find_unused_version(request, newest);
    writer->directory = path_join(request->store, snapshot_version);
    autovalue struct value *files = copy_all(writer, err);
    autovalue struct value *index =
        MAP({"format", value_int(PROVENANCE_FORMAT)}, {"source", value_string(request->source)},
            {"signature", value_string(signature)}, {"marks_linked", value_bool(true)},
            {"complete", value_bool(!writer->listing.is_truncated)}, {"files", value_ref(files)});
    bool is_same = files && previous && value_equal(map_get(previous, "files"), files);
    bool is_saved =
        files && write_index(request->store, is_same ? last : snapshot_version, index, err) == 0;
    if (is_same || !is_saved)
        (void)tree_remove(writer->directory, &ignored);
    if (is_saved && writer->listing.is_truncated)
        event_warning("%s contains more than %d files; the run records only that many",
                      request->source, MAX_ENTRIES);
    return !is_saved ? nullptr : is_same ? STEAL(last) : STEAL(snapshot_version);
}

char *snapshot_create(const struct snapshot_request *request, struct error *err)
{
    struct snapshot_writer writer = {request};
    struct listing *listing = &writer.listing;
    autoerror struct error unlisted = {0};
    /* A directory may allow reading its files but not listing them. */
    struct listing_rules rules = {true, MAX_ENTRIES, text_equal(request->copy, SCENARIO_COPY)};
    if (listing_create(listing, request->source, rules, &unlisted) < 0)
        listing->is_truncated = true;
    list_required(&writer);
    for (size_t i = 0; i < listing->count; i++) {
        const struct listing_entry *item = &listing->items[i];
        if (S_ISREG(item->status.st_mode))
            redact_register_file(item->name, item->path, (uint64_t)item->status.st_size);
    }
    char *snapshot_version =
        resolve_limit(&writer, err) < 0 ? nullptr : copy_unless_same(&writer, err);
    listing_clear(listing);
    free(writer.directory);
    return snapshot_version;
}

/* Returns 1 if it changed `entry`. */
[[nodiscard]] static int redact_copy(const struct listing_entry *item, struct value *entry,
                                     struct error *err)
{
    autobuffer struct buffer content = {0};
    if (file_read(item->path, MAX_REDACTED_BYTES, &content, err) < 0)
        return -1;
    autovalue struct value *locations = value_ref(map_get(entry, "hidden")) ?: value_list();
    enum redact_result verdict = redact_content(item->name, &content, REDACT_VALUES, locations);
    if (verdict == REDACT_CLEAN)
        return 0;
    /* run.json has the hash of the unmasked file, from which the secret could be guessed. */
    secret_add("sha256", map_get_text(entry, "sha256") ?: "", false);
    if (unlink(item->path) < 0)
        return error_errno(err, "cannot remove %s", item->path);
    if (verdict == REDACT_MASKED) {
        describe_content(entry, &content, locations);
        return write_copy(item->path, item, &content, true, err) < 0 ? -1 : 1;
    }
    map_remove(entry, "sha256");
    map_set(entry, "left_out", value_string("secret"));
    return 1;
}

int snapshot_redact_again(const char *store, const char *snapshot_version, struct error *err)
{
    if (!secret_has_distinctive())
        return 0;
    autovalue struct value *index = snapshot_read_index(store, snapshot_version, err);
    autofree char *directory = path_join(store, snapshot_version);
    autolisting struct listing listing = {0};
    if (!index || listing_create(&listing, directory, (struct listing_rules){0}, err) < 0)
        return -1;
    bool has_changed = false;
    for (size_t i = 0; i < listing.count; i++) {
        autofree char *key = escape_file_name(listing.items[i].name);
        struct value *entry = map_get(map_get(index, "files"), key);
        if (!S_ISREG(listing.items[i].status.st_mode) || !value_is(entry, VALUE_MAP))
            continue;
        int result = redact_copy(&listing.items[i], entry, err);
        if (result < 0)
            return -1;
        has_changed |= result > 0;
    }
    return has_changed ? write_index(store, snapshot_version, index, err) : 0;
}
