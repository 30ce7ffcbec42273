/* Single files, to and from the controller. */
#include "../broadcast/receiver.h"
#include "../expand.h"
#include "files.h"

#include "e2c/base/digest.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

struct checksums {
    struct digest *sha1, *md5;
    int64_t size;
};

[[nodiscard]] static struct checksums checksums_begin(int64_t expected_size, struct error *err)
{
    return (struct checksums){digest_create("sha1", err), expected_size <= MD5_SIZE_LIMIT
                                                              ? digest_create("md5", err)
                                                              : nullptr};
}

static void checksums_add(struct checksums *sums, const void *bytes, size_t length)
{
    if (sums->sha1)
        digest_add(sums->sha1, bytes, length);
    if (sums->md5)
        digest_add(sums->md5, bytes, length);
    sums->size += (int64_t)length;
}

static void checksums_report(struct checksums *sums, struct value *result)
{
    autofree char *sha1 = sums->sha1 ? digest_finish_hex(sums->sha1) : nullptr;
    autofree char *md5 = sums->md5 ? digest_finish_hex(sums->md5) : nullptr;
    map_set(result, "checksum", value_string(sha1));
    map_set(result, "md5sum", value_string(md5) ?: value_null());
    map_set(result, "size", value_int(sums->size));
}

static void checksums_clear(struct checksums *sums)
{
    digest_destroy(sums->sha1);
    digest_destroy(sums->md5);
}
#define scoped_checksums [[gnu::cleanup(checksums_clear)]]

[[nodiscard]] static int open_to_read(const char *path, struct stat *status, struct error *err)
{
    autoclose int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fstat(fd, status) < 0)
        return error_errno(err, "cannot read %s", path);
    if (S_ISREG(status->st_mode))
        return steal_fd(&fd);
    errno = S_ISDIR(status->st_mode) ? EISDIR : EINVAL;
    return error_errno(err, "cannot read %s as a regular file", path);
}

int serve_get(struct request *request, const struct get_request *args, struct get_reply *reply,
              struct error *err)
{
    reply->path = MESSAGE_OWN(reply, expand_path(args->path));
    struct stat status = {0};
    autoclose int fd = open_to_read(reply->path, &status, err);
    if (fd < 0)
        return -1;
    bool is_inline = args->inline_limit.is_set;
    scoped_checksums struct checksums sums = checksums_begin(status.st_size, err);
    autobuffer struct buffer content = {0};
    for (ssize_t count = TRANSFER_STEP; count == TRANSFER_STEP;) {
        reply->size = MAX(status.st_size, sums.size);
        if (is_inline && reply->size > args->inline_limit.value)
            return 0;
        char *bytes = buffer_reserve(&content, TRANSFER_STEP);
        if ((count = read_all(fd, bytes, TRANSFER_STEP)) < 0)
            return error_errno(err, "cannot read %s", reply->path);
        checksums_add(&sums, bytes, (size_t)count);
        if (is_inline)
            buffer_resize(&content, content.length + (size_t)count);
        else if (!args->only_hashes && request_write(request, 1, bytes, (size_t)count, err) < 0)
            return -1;
    }
    reply->size = sums.size;
    reply->checksum = MESSAGE_OWN(reply, digest_finish_hex(sums.sha1));
    if (sums.md5)
        reply->md5sum = MESSAGE_OWN(reply, digest_finish_hex(sums.md5));
    if (is_inline)
        reply->content =
            (struct byte_span){MESSAGE_OWN(reply, buffer_steal(&content)), (size_t)sums.size};
    return 0;
}

const struct transfer_item *read_transfer_item(struct request *request, struct error *err)
{
    struct request_input input;
    int status = request_read(request, &input, err);
    if (status > 0 && input.message.type)
        return MESSAGE_CAST(transfer_item, input.message);
    if (status >= 0)
        error_set(err, "the controller ended the transfer early");
    return nullptr;
}

struct put_state {
    struct request *request;
    const struct put_request *args;
    struct install_options install; /* that of `args`, with the mode "preserve" resolved */
    char *path;
    char *from;
    int from_fd;
    int64_t size;
    char *old_checksum; /* only if the old file may be the same */
    struct temporary_file temporary;
    struct checksums sums;
};

static void put_clear(struct put_state *put)
{
    temporary_file_discard(&put->temporary);
    checksums_clear(&put->sums);
    close_fd(&put->from_fd);
    message_clear(&put->install);
    free(put->path);
    free(put->from);
    free(put->old_checksum);
}

[[nodiscard]] static int find_content(struct put_state *put, struct error *err)
{
    put->size = put->args->content.data ? (int64_t)put->args->content.length : put->args->size;
    if (!put->args->from)
        return 0;
    struct stat status = {0};
    put->from = expand_path(put->args->from);
    put->from_fd = open_to_read(put->from, &status, err);
    if (put->from_fd < 0)
        return -1;
    put->size = status.st_size;
    if (text_equal(put->install.attributes.mode, "preserve"))
        put->install.attributes.mode =
            MESSAGE_OWN(&put->install, xasprintf("0%o", status.st_mode & MODE_BITS));
    return 0;
}

[[nodiscard]] static int find_destination(struct put_state *put, struct error *err)
{
    autofree char *dest = expand_path(put->args->dest);
    const char *name = put->args->name;
    struct attributes attributes;
    if (attributes_read(&put->install.attributes, &attributes, err) < 0)
        return -1;
    bool is_directory = text_ends_with(dest, "/") || path_is_directory(dest);
    if (is_directory && !name) {
        error_set(err, "can not use content with a dir as dest");
        return -1;
    }
    attributes.mode = put->args->directory_mode;
    if (is_directory && create_directories(dest, &attributes, err) < 0)
        return -1;
    autofree char *path = is_directory ? path_join(dest, name) : STEAL(dest);
    put->path = put->args->follow ? path_follow(path) : STEAL(path);
    return 0;
}

/* Returns whether the old file has the new content, or -1. */
[[nodiscard]] static int compare_content(struct put_state *put, struct error *err)
{
    struct stat old;
    autoerror struct error ignored = {0}; /* then it is replaced */
    if (lstat(put->path, &old) == 0 && S_ISREG(old.st_mode) && old.st_size == put->size)
        put->old_checksum = digest_hash_file("sha1", put->path, &ignored);
    struct byte_span content = put->args->content;
    if (!content.data && !put->from) {
        const struct transfer_item offer = {.checksum = put->old_checksum};
        if (request_write_item(put->request, MESSAGE_REF(transfer_item, &offer), err) < 0)
            return -1;
        const struct transfer_item *reply = read_transfer_item(put->request, err);
        return reply ? reply->is_unchanged.value : -1;
    }
    if (!put->old_checksum)
        return 0;
    autofree char *checksum = content.data
                                  ? digest_hash_bytes("sha1", content.data, content.length, err)
                                  : digest_hash_file("sha1", put->from, err);
    return checksum ? text_equal(checksum, put->old_checksum) : -1;
}

[[nodiscard]] static int write_part(struct put_state *put, const char *bytes, size_t length,
                                    struct error *err)
{
    checksums_add(&put->sums, bytes, length);
    if (write_all(put->temporary.fd, bytes, length) < 0)
        return error_errno(err, "cannot write %s", put->path);
    return 0;
}

[[nodiscard]] static int write_broadcast(struct put_state *put, const char *listen_address,
                                         struct error *err)
{
    scoped(broadcast_receiver) struct broadcast_receiver *receiver =
        broadcast_receiver_create(put->request, listen_address, err);
    struct byte_span chunk;
    int status = -1;
    while (receiver && (status = broadcast_receiver_read(receiver, &chunk, err)) > 0) {
        if (write_part(put, chunk.data, chunk.length, err) < 0)
            return -1;
    }
    if (status < 0 || put->sums.size == put->size)
        return status;
    /* The controller now sends the content from its start. */
    checksums_clear(&put->sums);
    put->sums = put->args->omits_checksums ? (struct checksums){} : checksums_begin(put->size, err);
    if (ftruncate(put->temporary.fd, 0) < 0 || lseek(put->temporary.fd, 0, SEEK_SET) < 0)
        return error_errno(err, "cannot write %s", put->path);
    return 0;
}

/* Only the closing item proves that the input is complete. */
[[nodiscard]] static int write_input(struct put_state *put, struct error *err)
{
    struct request_input input;
    int status = 0;
    while ((status = request_read(put->request, &input, err)) > 0) {
        const struct transfer_item *item = MESSAGE_CAST(transfer_item, input.message);
        if (item && !item->invitation)
            return 0;
        if ((item ? write_broadcast(put, item->invitation->listen_address, err)
                  : write_part(put, input.bytes, input.length, err)) < 0)
            return -1;
    }
    return status < 0 ? -1 : error_set(err, "the controller ended the transfer early");
}

[[nodiscard]] static int write_content(struct put_state *put, struct error *err)
{
    if (put->args->content.data)
        return write_part(put, put->args->content.data, put->args->content.length, err);
    if (!put->from)
        return write_input(put, err);
    autofree char *bytes = xmalloc(TRANSFER_STEP);
    ssize_t count = 0;
    while ((count = read_all(put->from_fd, bytes, TRANSFER_STEP)) > 0) {
        if (write_part(put, bytes, (size_t)count, err) < 0)
            return -1;
    }
    return count < 0 ? error_errno(err, "cannot read %s", put->from) : 0;
}

[[nodiscard]] static int check_content(const struct put_state *put, const struct value *result,
                                       struct error *err)
{
    const char *expected = put->args->checksum;
    autofree char *lower = text_to_lower(expected ?: "");
    if (!lower[0] || text_equal(lower, map_get_text(result, "checksum")))
        return 0;
    return error_set(err, "Copied file does not match the expected checksum: it has %s, not %s",
                     map_get_text(result, "checksum"), expected);
}

/* Returns whether anything changed, or -1. */
[[nodiscard]] static int put_file(struct put_state *put, struct value *result, struct error *err)
{
    int is_same = compare_content(put, err);
    if (is_same < 0)
        return -1;
    if (is_same) {
        struct attributes attributes;
        map_set(result, "checksum", value_string(put->old_checksum));
        map_set(result, "path", value_string(put->path));
        if (check_content(put, result, err) < 0 ||
            attributes_read(&put->install.attributes, &attributes, err) < 0)
            return -1;
        return attributes_apply(&attributes, put->path, err);
    }
    if (!put->args->omits_checksums)
        put->sums = checksums_begin(put->size, err);
    if (install_begin(put->request, &put->temporary, put->path, &put->install, err) < 0 ||
        write_content(put, err) < 0)
        return -1;
    checksums_report(&put->sums, result);
    if (check_content(put, result, err) < 0)
        return -1;
    return install_finish(&put->temporary, put->path, &put->install, result, err) < 0 ? -1 : 1;
}

int serve_put(struct request *request, const struct put_request *args, struct put_reply *reply,
              struct error *err)
{
    [[gnu::cleanup(put_clear)]] struct put_state put = {request, args, args->install,
                                                        .from_fd = -1};
    if (find_content(&put, err) < 0 || find_destination(&put, err) < 0)
        return -1;
    struct value *result = MAP({"changed", value_bool(false)}, {"dest", value_string(put.path)});
    reply->result = MESSAGE_OWN(reply, result);
    reply->dest = MESSAGE_OWN(reply, xstrdup(put.path));
    if (args->keeps_existing && path_exists(put.path))
        return 0;
    int changed = put_file(&put, result, err);
    if (changed < 0)
        return -1;
    map_set(result, "changed", value_bool(changed > 0));
    describe_path(result, put.path);
    return 0;
}
