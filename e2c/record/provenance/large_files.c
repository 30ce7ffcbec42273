/* Caches the hashes of large inputs, so that a data set is not read at every run. */
#include "e2c/record/provenance/snapshot.h"

#include "e2c/base/blocking.h"
#include "e2c/base/digest.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

enum { SUM_DIGITS = 64, MIN_CACHED_BYTES = 8 << 20, MIN_LOGGED_BYTES = 1 << 30, MIN_AGE_S = 2 };

char *file_get_signature(const struct stat *status)
{
    return xasprintf("%ju %ju %o %jd %jd.%ld %jd.%ld", (uintmax_t)status->st_dev,
                     (uintmax_t)status->st_ino, status->st_mode, (intmax_t)status->st_size,
                     (intmax_t)status->st_mtim.tv_sec, status->st_mtim.tv_nsec,
                     (intmax_t)status->st_ctim.tv_sec, status->st_ctim.tv_nsec);
}

/* Each path has one cache file, which contains "SUM SIGNATURE". */
static char *get_cache_path(const char *path)
{
    autofree char *cache = path_get_cache_directory();
    autofree char *name = compute_sha256(path, strlen(path));
    return xasprintf("%s/hashes/%s", cache, name);
}

[[nodiscard]] static char *hash_file(const char *path, int (*is_interrupted)(void),
                                     struct error *err)
{
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    scoped(digest) struct digest *digest = digest_create("sha256", err);
    for (int has_more = 1; has_more;) {
        if (is_interrupted && is_interrupted()) {
            error_set(err, "interrupted");
            error_status(err, STATUS_INTERRUPTED);
            return nullptr;
        }
        has_more = fd < 0 ? -1 : blocking_hash_chunk(digest, fd);
        if (has_more < 0) {
            error_errno(err, "cannot read %s", path);
            return nullptr;
        }
    }
    return digest_finish_hex(digest);
}

char *hash_large_file(const char *path, int (*is_interrupted)(void), struct error *err)
{
    struct stat status;
    if (stat(path, &status) < 0 || status.st_size < MIN_CACHED_BYTES)
        return hash_file(path, is_interrupted, err);
    autofree char *signature = file_get_signature(&status);
    autofree char *cache_path = get_cache_path(path);
    autobuffer struct buffer text = {0};
    autoerror struct error ignored = {0};
    if (file_read(cache_path, 1024, &text, &ignored) == 0 && text.length > SUM_DIGITS &&
        strcmp(text.data + SUM_DIGITS + 1, signature) == 0)
        return xstrndup(text.data, SUM_DIGITS);

    if (status.st_size >= MIN_LOGGED_BYTES)
        event_info("hashing %s for the run's record", path);
    /* A write within the file system's timestamp granularity would not change the signature. */
    bool is_cacheable = status.st_ctime + MIN_AGE_S < time(nullptr);
    char *sum = hash_file(path, is_interrupted, err);
    autofree char *directory = path_get_parent(cache_path);
    autofree char *line = sum ? xasprintf("%s %s", sum, signature) : nullptr;
    if (line && is_cacheable && directory_create(directory, 0700, &ignored) == 0)
        (void)blocking_replace_file(cache_path, line, strlen(line), &ignored);
    return sum;
}
