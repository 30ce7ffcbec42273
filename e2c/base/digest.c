#include "e2c/base/digest.h"
#include "e2c/base/blocking.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <fcntl.h>
#include <nettle/base64.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha2.h>

struct digest {
    const struct nettle_hash *hash;
    void *state;
};

struct digest *digest_create(const char *algorithm, struct error *err)
{
    const struct nettle_hash *const hashes[] = {&nettle_md5,    &nettle_sha1,   &nettle_sha224,
                                                &nettle_sha256, &nettle_sha384, &nettle_sha512};
    for (size_t i = 0; i < ARRAY_LEN(hashes); i++) {
        if (!text_equal(algorithm, hashes[i]->name))
            continue;
        struct digest *digest = xmalloc(sizeof *digest);
        *digest = (struct digest){hashes[i], xmalloc(hashes[i]->context_size)};
        digest->hash->init(digest->state);
        return digest;
    }
    error_set(err, "unknown checksum '%s'", algorithm);
    error_hint(err, "use md5, sha1, sha224, sha256, sha384 or sha512");
    return nullptr;
}

void digest_add(struct digest *digest, const void *bytes, size_t length)
{
    if (length > 0)
        digest->hash->update(digest->state, length, bytes);
}

char *digest_finish_hex(struct digest *digest)
{
    uint8_t sum[SHA512_DIGEST_SIZE];
    size_t size = digest->hash->digest_size;
    digest->hash->digest(digest->state, size, sum);
    char *hex = xcalloc(2 * size + 1, 1);
    for (size_t i = 0; i < 2 * size; i++)
        hex[i] = "0123456789abcdef"[i % 2 ? sum[i / 2] & 0xf : sum[i / 2] >> 4];
    return hex;
}

void digest_destroy(struct digest *digest)
{
    if (digest)
        free(digest->state);
    free(digest);
}

char *digest_hash_bytes(const char *algorithm, const void *bytes, size_t length, struct error *err)
{
    scoped(digest) struct digest *digest = digest_create(algorithm, err);
    if (!digest)
        return nullptr;
    digest_add(digest, bytes, length);
    return digest_finish_hex(digest);
}

char *compute_sha256(const void *bytes, size_t length)
{
    autoerror struct error unused_error = {0};
    scoped(digest) struct digest *digest = digest_create("sha256", &unused_error);
    digest_add(digest, bytes, length);
    return digest_finish_hex(digest);
}

char *digest_hash_file(const char *algorithm, const char *path, struct error *err)
{
    scoped(digest) struct digest *digest = digest_create(algorithm, err);
    if (!digest)
        return nullptr;
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    int has_more = fd < 0 ? -1 : 1;
    while (has_more > 0)
        has_more = blocking_hash_chunk(digest, fd);
    if (has_more < 0) {
        error_errno(err, "cannot read %s", path);
        return nullptr;
    }
    return digest_finish_hex(digest);
}

void base64_add_encoded(struct buffer *out, const void *bytes, size_t length)
{
    size_t size = BASE64_ENCODE_RAW_LENGTH(length);
    char *destination = buffer_reserve(out, size);
    if (length > 0)
        base64_encode_raw(destination, length, bytes);
    buffer_resize(out, out->length + size);
}

int base64_add_decoded(struct buffer *out, const char *text, size_t length, struct error *err)
{
    struct base64_decode_ctx state;
    base64_decode_init(&state);
    size_t size = BASE64_DECODE_LENGTH(length);
    uint8_t *destination = (uint8_t *)buffer_reserve(out, size);
    bool valid = base64_decode_update(&state, &size, destination, length, text) &&
                 base64_decode_final(&state);
    buffer_resize(out, out->length + (valid ? size : 0));
    return valid ? 0 : error_set(err, "the text is not base64");
}
