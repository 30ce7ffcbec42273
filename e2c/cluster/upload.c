#include "e2c/cluster/upload.h"

#include "e2c/base/blocking.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"
#include "e2c/protocol/tree_file.h"

#include <fcntl.h>
#include <unistd.h>

enum { SLOT_COUNT = 64, MAX_CACHED_CHECKSUMS = 200000 };

static size_t used_slot_count;
static struct condition slot_released;

int transfer_slot_acquire(bool *has_slot, struct error *err)
{
    while (!*has_slot && used_slot_count >= SLOT_COUNT) {
        if (condition_wait(&slot_released, NO_DEADLINE, err) < 0)
            return -1;
    }
    used_slot_count += !*has_slot;
    *has_slot = true;
    return 0;
}

void transfer_slot_release(bool *has_slot)
{
    if (!*has_slot)
        return;
    *has_slot = false;
    used_slot_count--;
    condition_wake(&slot_released);
}

[[nodiscard]] static char *hash_file(int fd, const char *path, struct error *err)
{
    scoped(digest) struct digest *digest = digest_create("sha1", err);
    int has_more = 0;
    while ((has_more = blocking_hash_chunk(digest, fd)) > 0) {
        if (loop_sleep(0, err) < 0)
            return nullptr;
    }
    if (has_more == 0 && loop_yield(err) < 0) /* a tree may hold many small files */
        return nullptr;
    if (has_more == 0)
        return digest_finish_hex(digest);
    error_errno(err, "cannot read %s", path);
    return nullptr;
}

/* Identifies one version of a file. A recently changed file could change again within the same
 * ctime, so its key also includes its age. */
static char *format_version_key(const struct stat *status)
{
    double age = clock_wall() - (double)status->st_ctim.tv_sec;
    return xasprintf("%lx:%lx:%lx:%lx.%lx:%.1f", (long)status->st_dev, (long)status->st_ino,
                     (long)status->st_size, (long)status->st_ctim.tv_sec, status->st_ctim.tv_nsec,
                     age < 2 ? age : -1);
}

char *transfer_get_checksum(const char *path, struct error *err)
{
    static struct value *cache; /* null while a fiber computes it */
    static struct condition computed;
    struct stat status;
    autoclose int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0) {
        error_errno(err, "cannot read %s", path);
        return nullptr;
    }
    autofree char *key = format_version_key(&status);
    while (value_is(map_get(cache, key), VALUE_NULL)) {
        if (condition_wait(&computed, NO_DEADLINE, err) < 0)
            return nullptr;
    }
    if (map_get_text(cache, key))
        return xstrdup(map_get_text(cache, key));
    if (!cache || value_get_count(cache) >= MAX_CACHED_CHECKSUMS) {
        value_unref(cache);
        cache = value_map();
    }
    map_set(cache, key, value_null());
    char *checksum = hash_file(fd, path, err);
    map_set(cache, key, value_string(checksum) ?: value_bool(false));
    condition_wake(&computed);
    return checksum;
}

const struct transfer_item *transfer_read_item(struct call *call, struct error *err)
{
    struct call_output output;
    int status = call_read(call, &output, err);
    if (status > 0 && output.message.type)
        return MESSAGE_CAST(transfer_item, output.message);
    if (status > 0 || (status == 0 && call_wait(call, err) == 0))
        error_set(err, "the node ended the transfer early");
    return nullptr;
}

/* Reads to the end of the file, whatever its size was at first. */
[[nodiscard]] static int stream_file(struct call *put, const char *path, struct error *err)
{
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    autofree char *bytes = xmalloc(TRANSFER_STEP);
    ssize_t count = fd < 0 ? -1 : 1;
    while (count > 0 && !call_has_ended(put) && (count = read_all(fd, bytes, TRANSFER_STEP)) > 0) {
        if (call_write(put, bytes, (size_t)count, err) < 0)
            return -1;
    }
    return count < 0 ? error_errno(err, "cannot read %s", path) : 0;
}

[[nodiscard]] static int send_content(struct upload *upload, struct call *put,
                                      const struct blob_segment *source, struct error *err)
{
    /* Members wait for each other, so a slot held meanwhile would limit the chain's length. */
    if (upload->is_candidate)
        transfer_slot_release(&upload->has_slot);
    int64_t delivered =
        upload_broadcast(upload, put, (struct blob_reader){source, 1}, nullptr, err);
    if (delivered < 0)
        return -1;
    if (delivered < source->size &&
        (transfer_slot_acquire(&upload->has_slot, err) < 0 ||
         (source->path ? stream_file(put, source->path, err)
                       : call_write(put, source->bytes, (size_t)source->size, err)) < 0))
        return -1;
    return call_write_item(put, MESSAGE_REF(transfer_item, &(struct transfer_item){}), err);
}

/* Returns whether `source` has the SHA-1 `checksum`, which may be NULL; or -1. */
[[nodiscard]] static int compare_checksum(const struct blob_segment *source, const char *checksum,
                                          struct error *err)
{
    if (!checksum)
        return 0;
    autofree char *actual =
        source->path ? transfer_get_checksum(source->path, err)
                     : digest_hash_bytes("sha1", source->bytes, (size_t)source->size, err);
    return actual ? text_equal(actual, checksum) : -1;
}

[[nodiscard]] static int upload_stream(const struct node *node, struct rpc rpc,
                                       const struct blob_segment *source, bool may_broadcast,
                                       struct error *err)
{
    scoped_upload struct upload upload = upload_begin(node, may_broadcast);
    if (transfer_slot_acquire(&upload.has_slot, err) < 0)
        return -1;
    scoped(call) struct call *put = cluster_start_call(node, rpc);
    struct call_output output;
    int status = call_read(put, &output, err);
    if (status <= 0)
        return status < 0 ? -1 : call_wait(put, err);
    const struct transfer_item *offer = MESSAGE_CAST(transfer_item, output.message);
    int is_unchanged = compare_checksum(source, offer ? offer->checksum : nullptr, err);
    const struct transfer_item answer = {.is_unchanged = {is_unchanged > 0, true}};
    if (is_unchanged < 0 || call_write_item(put, MESSAGE_REF(transfer_item, &answer), err) < 0 ||
        (!is_unchanged && send_content(&upload, put, source, err) < 0))
        return -1;
    transfer_slot_release(&upload.has_slot);
    return call_wait(put, err);
}

int cluster_upload_file(const struct node *node, struct rpc rpc, struct blob_segment source,
                        bool may_broadcast, struct error *err)
{
    struct put_request request = *(const struct put_request *)rpc.request;
    rpc.request = &request;
    request.size = source.size;
    request.content = (struct byte_span){};
    if (source.size > TRANSFER_STEP)
        return upload_stream(node, rpc, &source, may_broadcast, err);
    autobuffer struct buffer content = {0};
    if (source.path && file_read(source.path, SIZE_MAX, &content, err) < 0)
        return -1;
    /* A file in /proc may be much larger than its size says. */
    if (content.length > TRANSFER_STEP) {
        source = (struct blob_segment){.bytes = content.data, .size = (int64_t)content.length};
        return cluster_upload_file(node, rpc, source, may_broadcast, err);
    }
    request.content = source.path ? (struct byte_span){buffer_get_text(&content), content.length}
                                  : (struct byte_span){source.bytes, (size_t)source.size};
    return cluster_call(node, rpc, err);
}
