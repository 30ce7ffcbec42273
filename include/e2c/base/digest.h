/* Checksums and base64, through Nettle. */
#pragma once

#include "e2c/base/value.h"

struct digest;

/* `algorithm` is md5, sha1, sha224, sha256, sha384 or sha512. */
[[nodiscard]] struct digest *digest_create(const char *algorithm, struct error *err);
void digest_add(struct digest *digest, const void *bytes, size_t length);
NEVER_NULL char *
digest_finish_hex(struct digest *digest); /* returns the digest and resets the state */
void digest_destroy(struct digest *digest);
DEFINE_SCOPED(digest, digest_destroy)

[[nodiscard]] char *digest_hash_bytes(const char *algorithm, const void *bytes, size_t length,
                                      struct error *err);
[[nodiscard]] char *digest_hash_file(const char *algorithm, const char *path, struct error *err);
NEVER_NULL char *compute_sha256(const void *bytes, size_t length);

void base64_add_encoded(struct buffer *out, const void *bytes, size_t length);
[[nodiscard]] int base64_add_decoded(struct buffer *out, const char *text, size_t length,
                                     struct error *err);
