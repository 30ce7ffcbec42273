#include "e2c/base/blocking.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <unistd.h>

constexpr ssize_t HASH_BLOCK_BYTES = 256 << 10;
constexpr int HASH_BLOCKS_PER_CHUNK = 64;

static void (*current_executor)(blocking_function *function, void *context);

void blocking_set_executor(void (*executor)(blocking_function *function, void *context))
{
    current_executor = executor;
}

void blocking_call(blocking_function *function, void *context)
{
    if (current_executor)
        current_executor(function, context);
    else
        function(context);
}

struct sync {
    const char *path;
    int result;
};

static void sync_path(void *context)
{
    struct sync *request = context;
    autoclose int fd = open(request->path, O_RDONLY | O_CLOEXEC);
    request->result = fd < 0 ? -1 : fsync(fd);
}

int blocking_sync(const char *path)
{
    struct sync request = {path};
    blocking_call(sync_path, &request);
    return request.result;
}

int blocking_replace_file(const char *path, const void *bytes, size_t length, struct error *err)
{
    autofree char *suffix = text_random_hex(8);
    autofree char *temporary_path = xasprintf("%s.%s.tmp", path, suffix);
    if (file_write(temporary_path, bytes, length, err) < 0)
        errno = err->code;
    else if (blocking_sync(temporary_path) == 0 && rename(temporary_path, path) == 0)
        return 0;
    error_errno(err, "cannot write %s", path);
    unlink(temporary_path);
    return -1;
}

int copy_file_data(int output_fd, int input_fd)
{
    ssize_t count = 0;
    while ((count = TEMP_FAILURE_RETRY(sendfile(output_fd, input_fd, nullptr, 1 << 30))) > 0)
        continue;
    return (int)count;
}

struct copy {
    int output_fd;
    int input_fd;
    int result;
};

static void copy_data(void *context)
{
    struct copy *copy = context;
    copy->result = copy_file_data(copy->output_fd, copy->input_fd);
}

int blocking_copy_data(int output_fd, int input_fd)
{
    struct copy copy = {output_fd, input_fd};
    blocking_call(copy_data, &copy);
    return copy.result;
}

struct hashing {
    struct digest *digest;
    int fd;
    char *block;
    ssize_t last_length;
};

/* Returns whether the block was full. */
static bool hash_block(struct hashing *hashing)
{
    hashing->last_length = read_all(hashing->fd, hashing->block, HASH_BLOCK_BYTES);
    if (hashing->last_length > 0)
        digest_add(hashing->digest, hashing->block, (size_t)hashing->last_length);
    return hashing->last_length == HASH_BLOCK_BYTES;
}

static void hash_remaining_blocks(void *context)
{
    for (int i = 1; i < HASH_BLOCKS_PER_CHUNK && hash_block(context); i++)
        continue;
}

int blocking_hash_chunk(struct digest *digest, int fd)
{
    autofree char *block = xmalloc(HASH_BLOCK_BYTES);
    struct hashing hashing = {digest, fd, block};
    /* A small file takes less time than starting a thread. */
    if (hash_block(&hashing))
        blocking_call(hash_remaining_blocks, &hashing);
    return hashing.last_length < 0 ? -1 : hashing.last_length == HASH_BLOCK_BYTES;
}
