/* Restores masked secrets in the input copies. */
#include "e2c/record/provenance/encoding.h"
#include "e2c/record/provenance/listing.h"
#include "e2c/record/provenance/redact.h"

#include "e2c/base/collections.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/paths.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"
#include "e2c/record/provenance.h"

#include <string.h>

/* An entire YAML value needs quotes; in JSON the mask left them in place. */
static struct value *encode_secret(const struct value *secret, const struct value *location)
{
    autofree char *text = value_to_text(secret);
    autovalue struct value *string = value_string(text);
    if (!map_get_text(location, "path"))
        return STEAL(string);
    autobuffer struct buffer json = {0};
    value_print_json(&json, string, (struct json_style){0});
    size_t quotes = text_ends_with(map_get_text(location, "file"), ".json");
    return value_bytes(json.data + quotes, json.length - 2 * quotes);
}

static int compare_offsets(const void *left, const void *right)
{
    int64_t a = map_get_int(*(struct value *const *)left, "offset", 0);
    int64_t b = map_get_int(*(struct value *const *)right, "offset", 0);
    return (a > b) - (a < b);
}

[[nodiscard]] static char *resolve_input_path(const struct provenance *provenance, const char *name,
                                              struct error *err)
{
    const char *in_scenario = path_strip_prefix(name, "scenario");
    const char *inner = in_scenario ?: path_strip_prefix(name, "artifacts");
    const char *directory = in_scenario ? provenance->scenario : provenance->artifacts;
    autofree char *root = directory && inner ? realpath(directory, nullptr) : nullptr;
    autofree char *path = root && path_is_safe_relative(inner) ? path_join(root, inner) : nullptr;
    autofree char *real = path ? realpath(path, nullptr) : nullptr;
    if (text_equal(path, real))
        return STEAL(path);
    error_set(err, "the archive records a secret in %s, which is not one of its inputs", name);
    return nullptr;
}

[[nodiscard]] static int restore_file(const struct provenance *provenance, const char *name,
                                      struct value *replacements, struct error *err)
{
    autofree char *path = resolve_input_path(provenance, name, err);
    autobuffer struct buffer content = {0};
    if (!path || file_read(path, MAX_REDACTED_BYTES, &content, err) < 0)
        return -1;
    const char *encoding = detect_utf16(&content);
    if (encoding && !convert_encoding(&content, encoding, "UTF-8"))
        encoding = nullptr;
    list_sort(replacements, compare_offsets);
    autobuffer struct buffer filled = {0};
    size_t done = 0;
    LIST_EACH (filling, replacements) {
        size_t offset = (size_t)map_get_int(filling, "offset", -1);
        if (offset < done || offset >= content.length ||
            !text_starts_with(content.data + offset, SECRET_MASK))
            return error_set(err, "%s has no masked secret at the recorded offset", path);
        buffer_add(&filled, content.data + done, offset - done);
        buffer_add_text(&filled, map_get_text(filling, "text"));
        done = offset + strlen(SECRET_MASK);
    }
    buffer_add(&filled, content.data + done, content.length - done);
    if (encoding && !convert_encoding(&filled, "UTF-8", encoding))
        return error_set(err, "a secret for %s cannot be written in %s", path, encoding);
    return file_write(path, filled.data, filled.length, err);
}

int provenance_restore_secrets(const struct provenance *provenance, const struct value *values,
                               struct error *err)
{
    autovalue struct value *by_file = value_map();
    LIST_EACH (secret, provenance->secrets) {
        const char *name = map_get_text(secret, "name") ?: "";
        const struct value *value = map_get(values, name);
        if (value_get_text(value))
            secret_add(name, value_get_text(value), true); /* the new run must mask it too */
        LIST_EACH (location, value ? map_get(secret, "places") : nullptr) {
            const char *file = map_get_text(location, "file");
            if (!file)
                continue;
            list_add(map_ensure_list(by_file, file),
                     MAP({"offset", value_ref(map_get(location, "offset"))},
                         {"text", encode_secret(value, location)}));
        }
    }
    MAP_EACH (each, by_file) {
        if (restore_file(provenance, value_get_text(each->key), each->value, err) < 0)
            return -1;
    }
    return 0;
}
