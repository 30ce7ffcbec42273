#include "reads.h"

#include "e2c/record/provenance/listing.h"
#include "e2c/record/provenance/redact.h"
#include "e2c/record/provenance/snapshot.h"

#include "e2c/base/blocking.h"
#include "e2c/base/digest.h"
#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"

#include <string.h>

enum {
    CLOCK_TOLERANCE_S = 120,
    MAX_COMPARED = 50000,
    MAX_OUTSIDE_BYTES = 10 << 20,
    ID_DIGITS = 16
};

/* The index has the hash of a masked file's copy. */
static char *hash_as_copied(const char *path, const char *name, const struct value *entry)
{
    autoerror struct error ignored = {0};
    if (map_get(entry, "left_out"))
        return hash_large_file(path, nullptr, &ignored);
    autobuffer struct buffer content = {0};
    if (file_read(path, MAX_REDACTED_BYTES, &content, &ignored) < 0)
        return nullptr;
    autofree char *unmasked_hash = compute_sha256(buffer_get_text(&content), content.length);
    if (text_equal(unmasked_hash, map_get_text(entry, "sha256")))
        return STEAL(unmasked_hash);
    redact_content(name, &content, REDACT_INPUT, nullptr);
    return compute_sha256(buffer_get_text(&content), content.length);
}

static void add_difference(const struct read_input *input, const char *key, const char *change,
                           struct value *differences)
{
    autofree char *name = path_join(input->kind, key);
    map_set(differences, name, value_string(change));
}

static void compare_file(const struct read_input *input, const char *path, const char *name,
                         const struct stat *status, struct value *differences)
{
    autofree char *key = escape_file_name(name);
    const struct value *entry = map_get(map_get(input->index, "files"), key);
    if (!entry && map_get_bool(input->index, "complete", false))
        add_difference(input, key, "new", differences);
    if (!map_get_text(entry, "sha256") || status->st_ctime < input->copied - CLOCK_TOLERANCE_S)
        return;
    autofree char *sum = hash_as_copied(path, name, entry);
    if (!text_equal(sum, map_get_text(entry, "sha256")))
        add_difference(input, key, "changed", differences);
}

static void compare_directory(const struct read_input *input, struct value *differences)
{
    autolisting struct listing listing = {0};
    autoerror struct error ignored = {0};
    struct listing_rules rules = {true, MAX_COMPARED, .skips_archives = !*input->name};
    if (listing_create(&listing, input->path, rules, &ignored) < 0 || listing.is_truncated)
        return;
    autovalue struct value *present = value_map();
    for (size_t i = 0; i < listing.count; i++) {
        const struct listing_entry *item = &listing.items[i];
        autofree char *name = path_join(input->name, item->name);
        autofree char *key = escape_file_name(name);
        map_set(present, key, value_null());
        if (S_ISREG(item->status.st_mode))
            compare_file(input, item->path, name, &item->status, differences);
    }
    /* The copy's top-level directory also holds external plugins. */
    autofree char *directory = escape_file_name(input->name);
    bool has_external_plugins = !*directory && text_equal(input->kind, "scenario");
    MAP_EACH (each, has_external_plugins ? nullptr : map_get(input->index, "files")) {
        const char *key = value_get_text(each->key);
        autofree char *path =
            path_join(input->path, *directory ? path_strip_prefix(key, directory) ?: "" : key);
        if (map_get(each->value, "sha256") && !map_get(present, key) && !path_exists(path))
            add_difference(input, key, "gone", differences);
    }
}

void reads_compare(const struct read_input *input, struct value *differences)
{
    struct stat status;
    if (stat(input->path, &status) < 0)
        return;
    if (S_ISDIR(status.st_mode))
        compare_directory(input, differences);
    else if (S_ISREG(status.st_mode))
        compare_file(input, input->path, input->name, &status, differences);
}

int reads_copy_external_file(const char *path, const char *store, uint64_t *available_bytes,
                             char **copy, struct error *err)
{
    autofree char *real = realpath(path, nullptr);
    struct stat status;
    autobuffer struct buffer content = {0};
    autoerror struct error ignored = {0};
    if (!real || stat(real, &status) < 0 || !S_ISREG(status.st_mode) || status.st_size == 0 ||
        path_looks_private(real) || (uint64_t)status.st_size > *available_bytes ||
        file_read(real, MAX_OUTSIDE_BYTES, &content, &ignored) < 0)
        return 0;
    autofree char *trimmed = text_trim(buffer_get_text(&content));
    bool is_one_word = strlen(content.data) == content.length && !strpbrk(trimmed, " \t\n");
    if (is_one_word || redact_content(real, &content, REDACT_INPUT, nullptr) == REDACT_WITHHELD)
        return 0;
    *available_bytes -= (uint64_t)status.st_size;
    autofree char *sum = compute_sha256(buffer_get_text(&content), content.length);
    autofree char *file_name = escape_file_name(path_get_basename(real));
    autofree char *name = xasprintf("provenance/outside/%.*s/%s", ID_DIGITS, sum, file_name);
    autofree char *target = path_join(store, name);
    autofree char *directory = path_get_parent(target);
    if (!path_exists(target) &&
        (directory_create(directory, 0777, err) < 0 ||
         blocking_replace_file(target, content.data, content.length, err) < 0))
        return -1;
    *copy = STEAL(name);
    return 1;
}
