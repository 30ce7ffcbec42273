/* Each line is a JSON object: `key`, the path of the key file, and `data`, the base64 of a nonce,
 * the ChaCha20-Poly1305 ciphertext of NAME NUL VALUE NUL with padding, and its tag. */
#include "e2c/record/provenance/secret_store.h"

#include "e2c/base/digest.h"
#include "e2c/base/environment.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <nettle/chacha-poly1305.h>
#include <nettle/memops.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    KEY_BYTES = CHACHA_POLY1305_KEY_SIZE,
    NONCE_BYTES = CHACHA_POLY1305_NONCE_SIZE,
    TAG_BYTES = CHACHA_POLY1305_DIGEST_SIZE,
    PADDING_BYTES = 128, /* hides a value's length */
    MAX_STORE_BYTES = 1 << 30,
};

static char *store_path;
static struct value *stored; /* set of the plaintexts in the store */
static struct error write_failure;

static char *get_key_path(void)
{
    autofree char *directory = environment_get_state_directory();
    return directory ? path_join(directory, "secrets.key") : nullptr;
}

[[nodiscard]] static bool read_key(const char *path, uint8_t key[static KEY_BYTES])
{
    autoclose int fd = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    return fd >= 0 && read_all(fd, key, KEY_BYTES) == KEY_BYTES;
}

/* link() is atomic, so exactly one of several concurrent commands creates the key. */
[[nodiscard]] static bool create_key(const char *path, uint8_t key[static KEY_BYTES])
{
    autoerror struct error ignored = {0};
    autofree char *directory = path_get_parent(path);
    autofree char *temporary_path = xasprintf("%s.XXXXXX", path);
    autoclose int fd =
        directory_create(directory, 0700, &ignored) < 0 ? -1 : mkostemp(temporary_path, O_CLOEXEC);
    if (fd < 0)
        return false;
    arc4random_buf(key, KEY_BYTES);
    bool exists = write_all(fd, key, KEY_BYTES) == 0 && fsync(fd) == 0 &&
                  (link(temporary_path, path) == 0 || errno == EEXIST);
    unlink(temporary_path);
    return exists && read_key(path, key);
}

static struct value *make_plaintext(const char *name, const char *value)
{
    struct buffer text = {0};
    buffer_add(&text, name ?: "", strlen(name ?: "") + 1);
    buffer_add(&text, value, strlen(value) + 1);
    while (text.length % PADDING_BYTES != 0)
        buffer_add_char(&text, '\0');
    return value_from_buffer(&text);
}

static void append_secret(const char *name, const char *value)
{
    autovalue struct value *plaintext = make_plaintext(name, value);
    if (map_find(stored, plaintext))
        return;
    map_put(stored, value_ref(plaintext), value_null());
    uint8_t key[KEY_BYTES];
    autofree char *key_path = get_key_path();
    /* Without a key file the line cannot be decrypted later, so `archive` will fail. */
    if (!key_path || (!read_key(key_path, key) && !create_key(key_path, key)))
        arc4random_buf(key, sizeof key);

    size_t length = plaintext->string.length;
    autofree uint8_t *data = xmalloc(NONCE_BYTES + length + TAG_BYTES);
    arc4random_buf(data, NONCE_BYTES);
    struct chacha_poly1305_ctx cipher;
    chacha_poly1305_set_key(&cipher, key);
    chacha_poly1305_set_nonce(&cipher, data);
    chacha_poly1305_encrypt(&cipher, length, data + NONCE_BYTES,
                            (const uint8_t *)plaintext->string.text);
    chacha_poly1305_digest(&cipher, TAG_BYTES, data + NONCE_BYTES + length);
    struct buffer encoded = {0};
    base64_add_encoded(&encoded, data, NONCE_BYTES + length + TAG_BYTES);
    autovalue struct value *entry =
        MAP({"key", value_string(key_path)}, {"data", value_from_buffer(&encoded)});
    autobuffer struct buffer line = {0};
    value_print_json(&line, entry, (struct json_style){0});
    buffer_add_char(&line, '\n');

    autofree char *directory = path_get_parent(store_path);
    mkdir(directory, 0777);
    autoclose int fd = open(store_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (fd < 0 || write_all(fd, line.data, line.length) < 0)
        error_errno(&write_failure, "cannot write %s", store_path);
}

/* Returns the plaintext, or NULL if the key is missing or wrong. */
static struct value *decrypt_entry(const struct buffer *data, const char *key_path)
{
    uint8_t key[KEY_BYTES];
    if (data->length <= NONCE_BYTES + TAG_BYTES || !read_key(key_path, key))
        return nullptr;
    const uint8_t *bytes = (const uint8_t *)data->data;
    size_t length = data->length - NONCE_BYTES - TAG_BYTES;
    autofree uint8_t *plaintext = xmalloc(length);
    uint8_t tag[TAG_BYTES];
    struct chacha_poly1305_ctx cipher;
    chacha_poly1305_set_key(&cipher, key);
    chacha_poly1305_set_nonce(&cipher, bytes);
    chacha_poly1305_decrypt(&cipher, length, plaintext, bytes + NONCE_BYTES);
    chacha_poly1305_digest(&cipher, TAG_BYTES, tag);
    return memeql_sec(tag, bytes + NONCE_BYTES + length, TAG_BYTES) ? value_bytes(plaintext, length)
                                                                    : nullptr;
}

/* Tries the recorded key file second, because `reproduce` uses its own state directory. */
[[nodiscard]] static int load_line(const struct value *line, struct value *plaintexts,
                                   struct error *err)
{
    autovalue struct value *entry = value_from_json(value_get_text(line), line->string.length, err);
    const char *encoded = map_get_text(entry, "data") ?: "";
    autobuffer struct buffer data = {0};
    if (!entry || base64_add_decoded(&data, encoded, strlen(encoded), err) < 0)
        return error_set(err, SECRET_STORE_NAME " is damaged");
    autofree char *key_path = get_key_path();
    autovalue struct value *plaintext =
        decrypt_entry(&data, key_path) ?: decrypt_entry(&data, map_get_text(entry, "key"));
    const char *name = value_get_text(plaintext);
    if (!plaintext || strlen(name) >= plaintext->string.length)
        return error_set(err, "the run's key file, %s, is missing or does not match",
                         map_get_text(entry, "key") ?: "secrets.key");
    if (*name)
        secret_add(name, name + strlen(name) + 1, false);
    else
        secret_add_private(name + 1);
    map_put(plaintexts, STEAL(plaintext), value_null());
    return 0;
}

[[nodiscard]] static int load_file(const char *path, struct value *plaintexts, struct error *err)
{
    autobuffer struct buffer content = {0};
    if (path_exists(path) && file_read(path, MAX_STORE_BYTES, &content, err) < 0)
        return -1;
    autovalue struct value *lines = text_split(buffer_get_text(&content), '\n');
    int result = 0;
    LIST_EACH (line, lines) {
        if (line->string.length > 0 && load_line(line, plaintexts, err) < 0)
            result = -1;
    }
    return result;
}

int secret_store_load(const char *store, struct error *err)
{
    autofree char *path = path_join(store, SECRET_STORE_NAME);
    autovalue struct value *plaintexts = value_map();
    return load_file(path, plaintexts, err);
}

void secret_store_attach(const char *store)
{
    autofree char *path = path_join(store, SECRET_STORE_NAME);
    if (text_equal(path, store_path))
        return;
    secret_set_listener(nullptr);
    free(store_path);
    value_unref(stored);
    error_clear(&write_failure);
    store_path = STEAL(path);
    stored = value_map();
    autoerror struct error ignored = {0}; /* `archive` reports it */
    (void)load_file(store_path, stored, &ignored);
    secret_set_listener(append_secret);
}

int secret_store_check(struct error *err)
{
    return write_failure.message ? error_copy(err, &write_failure) : 0;
}
