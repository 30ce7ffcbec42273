/* Selects the files of an archive and scans them for secrets. */
#include "review.h"

#include "e2c/record/provenance/listing.h"
#include "e2c/record/provenance/secret_store.h"
#include "e2c/record/provenance/snapshot.h"
#include "e2c/record/provenance/stored.h"

#include "e2c/base/digest.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"

#include <fnmatch.h>
#include <string.h>

enum { MAX_LISTED_LARGE_FILES = 10, MAX_SCAN_PASSES = 4 };

/* A run without a secret store creates this marker beside a fetched file that contains a secret. */
#define SECRET_MARKER_SUFFIX ".holds-secret"

static struct member *add_member(struct bundle *bundle, const char *name, enum member_kind kind)
{
    struct member *member = APPEND(bundle->members, bundle->count);
    *member = (struct member){xstrdup(name), kind};
    return member;
}

void bundle_add_text(struct bundle *bundle, const char *name, struct buffer *text)
{
    struct member *member = add_member(bundle, name, MEMBER_FILE);
    member->sha256 = compute_sha256(buffer_get_text(text), text->length);
    member->size = text->length;
    member->content = value_from_buffer(text);
}

static void omit_file(struct bundle *bundle, const char *name, const char *reason)
{
    autofree char *formatted_text = escape_file_name(name);
    list_add(map_get(bundle->metadata, "missing"), value_printf("%s %s", formatted_text, reason));
}

/* Together with the masked copy or the file name, the hash would allow guessing the secret. */
static void withdraw_hash(struct bundle *bundle, const char *sha256)
{
    if (sha256)
        map_set(bundle->withdrawn_hashes, sha256, value_null());
}

/* `entry` is an item of "files" in archive.json. */
static void omit_input(struct bundle *bundle, struct value *entry, const char *reason)
{
    withdraw_hash(bundle, map_get_text(entry, "sha256"));
    map_set(entry, "left_out", value_string(reason));
    map_remove(entry, "sha256");
    map_remove(entry, "hidden");
}

[[nodiscard]] static int check_unchanged(const struct value *entry, const char *path,
                                         const char *sha256, struct error *err)
{
    if (!map_get_text(entry, "sha256") || text_equal(map_get_text(entry, "sha256"), sha256))
        return 0;
    error_set(err, "%s has changed since the run", path);
    return error_hint(err,
                      map_get(entry, "left_out")
                          ? "restore the file that the run used, or pack without it: --omit-large"
                          : "the copies in the result directory must not be modified");
}

static bool is_record_file(const char *name)
{
    static const char patterns[] =
        "results/@(provenance/+([!/])|?(runs/+([!/])/)@(run|sweep|provenance)).json";
    return text_ends_with(name, ".json") && fnmatch(patterns, name, FNM_EXTMATCH) == 0;
}

/* Overwrites the withdrawn hashes in `member`, a file that e2c generated. */
[[nodiscard]] static int mask_hashes(const struct bundle *bundle, struct member *member,
                                     struct error *err)
{
    constexpr size_t HASH_DIGITS = 64;
    autobuffer struct buffer content = {0};
    if (!member->content && file_read(member->source, MAX_REDACTED_BYTES, &content, err) < 0)
        return -1;
    struct buffer masked = {0};
    const char *copied = value_get_text(member->content) ?: buffer_get_text(&content);
    for (const char *cursor = copied; (cursor = strchr(cursor, '"'));) {
        cursor++;
        autofree char *hash = xstrndup(cursor, strnlen(cursor, HASH_DIGITS));
        if (!map_get(bundle->withdrawn_hashes, hash))
            continue;
        buffer_add(&masked, copied, (size_t)(cursor - copied));
        buffer_add_text(&masked, SECRET_MASK);
        copied = cursor += strlen(hash);
    }
    buffer_add_text(&masked, copied);
    free(member->sha256);
    value_unref(member->content);
    member->sha256 = compute_sha256(masked.data, masked.length);
    member->size = masked.length;
    member->content = value_from_buffer(&masked);
    return 0;
}

/* `entry` is the file's item of "files" in archive.json, or NULL for a result. */
[[nodiscard]] static int add_file(struct bundle *bundle, const char *name, const char *path,
                                  const struct stat *status, struct value *entry, struct error *err)
{
    /* A package may be called passwd. */
    bool describes_nodes =
        fnmatch("results/provenance/@(packages|nodes)/*", name, FNM_EXTMATCH) == 0;
    enum redact_mode redact_mode = entry             ? REDACT_INPUT
                                   : describes_nodes ? REDACT_VALUES
                                                     : REDACT_RESULT;
    autovalue struct value *locations = value_copy(map_get(entry, "hidden")) ?: value_list();
    struct member *member = add_member(bundle, name, MEMBER_FILE);
    autofree char *sha256 =
        review_file(bundle, member, path, redact_mode, entry ? locations : nullptr, err);
    if (!sha256 || check_unchanged(entry, path, sha256, err) < 0)
        return -1;
    if (member->content)
        withdraw_hash(bundle, sha256);
    member->is_executable =
        entry ? map_get_bool(entry, "executable", false) : (status->st_mode & S_IXUSR) != 0;
    if (entry) {
        map_set(entry, "sha256", value_string(member->sha256));
        map_set(entry, "size", value_int((int64_t)member->size));
        map_set(entry, "hidden", value_get_count(locations) > 0 ? STEAL(locations) : nullptr);
        map_remove(entry, "left_out");
    }
    return 0;
}

[[nodiscard]] static int add_listing_entry(struct bundle *bundle, const char *name,
                                           const struct listing_entry *item, struct value *entry,
                                           struct error *err)
{
    review_name(bundle, name,
                item->target && link_is_confined(item->name, item->target) ? item->target
                                                                           : nullptr);
    if (S_ISREG(item->status.st_mode))
        return add_file(bundle, name, item->path, &item->status, entry, err);
    if (item->status.st_mode == 0)
        return error_set(err, "cannot read %s", item->path);
    if (S_ISDIR(item->status.st_mode))
        add_member(bundle, name, MEMBER_DIRECTORY);
    else if (item->target && link_is_confined(item->name, item->target))
        add_member(bundle, name, MEMBER_LINK)->source = xstrdup(item->target);
    else
        omit_file(bundle, name,
                  item->target ? "is a link that leaves its directory, and was left out"
                               : "is not a regular file, and was left out");
    return 0;
}

static bool matches_record(const struct listing_entry *item, const struct value *entry)
{
    autofree char *target = item->target ? escape_file_name(item->target) : nullptr;
    if (map_get(entry, "link"))
        return text_equal(map_get_text(entry, "link"), target);
    return map_get(entry, "folder") ? S_ISDIR(item->status.st_mode) : S_ISREG(item->status.st_mode);
}

static bool is_omitted(const struct value *entry)
{
    return text_is_one_of(map_get_text(entry, "left_out") ?: "",
                          (const char *const[]){"linked", "excluded", nullptr});
}

/* An index without `marks_linked` does not record which files were behind links, so the original
 * directory is consulted. `files` holds the index's entries under `prefix`. */
static void mark_linked_inputs(const struct bundle *bundle, const struct value *index,
                               const char *prefix, struct value *files)
{
    if (map_get(index, "marks_linked") || !map_get_text(index, "source"))
        return;
    autovalue struct value *directories = value_list();
    list_add(directories, value_ref(map_get(index, "source")));
    list_add(directories, value_ref(map_get(bundle->run, "scenario")));
    list_add(directories, value_ref(map_get(bundle->run, "artifacts")));
    bool is_scenario =
        text_equal(map_get_text(index, "source"), map_get_text(bundle->run, "scenario"));
    MAP_EACH (each, map_get(index, "files")) {
        const char *name = value_get_text(each->key);
        autofree char *path = path_join(map_get_text(index, "source"), name);
        autofree char *real = realpath(path, nullptr);
        autofree char *key = path_join(prefix, name);
        bool is_required =
            is_scenario && fnmatch("@(+([!/]).y?(a)ml|services/*.lua)", name, FNM_EXTMATCH) == 0;
        if (real && !is_required && !path_is_within_any(real, directories) && map_get(files, key))
            map_set(map_get(files, key), "linked", value_bool(true));
    }
}

/* Marks the inputs that the options exclude. Their directories are not listed. */
static void mark_excluded_inputs(struct bundle *bundle)
{
    autovalue struct value *files = value_ref(map_get(bundle->metadata, "files"));
    MAP_EACH (snapshot_version, map_get(bundle->provenance->record, "inputs")) {
        autoerror struct error ignored = {0};
        autovalue struct value *index = snapshot_read_index(
            bundle->provenance->store, value_get_text(snapshot_version->value) ?: "", &ignored);
        mark_linked_inputs(bundle, index, value_get_text(snapshot_version->key), files);
    }
    struct value *listed = value_map();
    MAP_EACH (each, files) {
        bool is_excluded = review_is_excluded(bundle, value_get_text(each->key));
        bool is_linked = map_get(each->value, "linked") && !bundle->options->includes_linked;
        if ((is_excluded || is_linked) && map_get(each->value, "folder"))
            continue;
        if (is_excluded || is_linked)
            omit_input(bundle, each->value, is_excluded ? "excluded" : "linked");
        map_put(listed, value_ref(each->key), value_ref(each->value));
    }
    map_set(bundle->metadata, "files", listed);
}

/* Adds the name of each file found to the set `seen`. */
[[nodiscard]] static int add_copy(struct bundle *bundle, const char *kind, const char *directory,
                                  struct value *seen, struct error *err)
{
    autolisting struct listing listing = {0};
    add_member(bundle, kind, MEMBER_DIRECTORY);
    if (directory && listing_create(&listing, directory, (struct listing_rules){0}, err) < 0)
        return -1;
    for (size_t i = 0; i < listing.count; i++) {
        const struct listing_entry *item = &listing.items[i];
        autofree char *name = path_join(kind, item->name);
        autofree char *key = escape_file_name(name);
        struct value *entry = map_get(map_get(bundle->metadata, "files"), key);
        if (entry ? is_omitted(entry) : S_ISDIR(item->status.st_mode))
            continue;
        if (!entry || map_get(entry, "left_out")) {
            event_warning("%s did not exist during the run, and is not packed", item->path);
            continue;
        }
        if (!matches_record(item, entry))
            return error_set(err, "%s has changed since the run", item->path);
        if (add_listing_entry(bundle, name, item, entry, err) < 0)
            return -1;
        map_set(seen, key, value_null());
    }
    return 0;
}

[[nodiscard]] static int add_inputs(struct bundle *bundle, struct error *err)
{
    const struct provenance *provenance = bundle->provenance;
    autovalue struct value *seen = value_map();
    if (add_copy(bundle, "scenario", provenance->scenario, seen, err) < 0)
        return -1;
    if (text_equal(map_get_text(bundle->metadata, "artifacts"), "artifacts") &&
        add_copy(bundle, "artifacts", provenance->artifacts, seen, err) < 0)
        return -1;
    MAP_EACH (each, map_get(bundle->metadata, "files")) {
        const char *name = value_get_text(each->key);
        if (map_get(seen, name) || map_get(each->value, "left_out"))
            continue;
        if (!map_get(each->value, "folder") || !path_is_safe_relative(name))
            return error_set(err, "the run's copy of %s is missing from %s", name,
                             provenance->store);
        add_member(bundle, name, MEMBER_DIRECTORY);
    }
    return 0;
}

[[nodiscard]] static int reject_large_files(const struct value *files, struct error *err)
{
    autobuffer struct buffer names = {0};
    size_t count = 0;
    MAP_EACH (each, files) {
        if (text_equal(map_get_text(each->value, "left_out"), "large") &&
            count++ < MAX_LISTED_LARGE_FILES)
            buffer_printf(&names, "\n  %s (%.1f MiB)", value_get_text(each->key),
                          map_get_float(each->value, "size", 0) / (1 << 20));
    }
    if (count == 0)
        return 0;
    error_set(err, "the run recorded %zu large file%s by hash alone:%s%s", count,
              count == 1 ? "" : "s", names.data, count > MAX_LISTED_LARGE_FILES ? "\n  ..." : "");
    return error_hint(err, "--include-large packs large files, and --omit-large omits them");
}

[[nodiscard]] static int add_large_file(struct bundle *bundle, const char *name,
                                        struct value *entry, struct error *err)
{
    const char *path = map_get_text(entry, "path") ?: "";
    struct stat status;
    if (stat(path, &status) < 0) {
        error_errno(err, "cannot read %s", path);
        return error_hint(err,
                          "restore the file that the run used, or pack without it: --omit-large");
    }
    if (!S_ISREG(status.st_mode) || !path_is_safe_relative(name) || !map_get_text(entry, "sha256"))
        return error_set(err, "%s has changed since the run", path);
    review_name(bundle, name, nullptr);
    return add_file(bundle, name, path, &status, entry, err);
}

[[nodiscard]] static int add_large_files(struct bundle *bundle, struct error *err)
{
    MAP_EACH (each, map_get(bundle->metadata, "files")) {
        if (text_equal(map_get_text(each->value, "left_out"), "large") &&
            add_large_file(bundle, value_get_text(each->key), each->value, err) < 0)
            return -1;
    }
    return 0;
}

static bool is_packed_as_input(const struct provenance *provenance, const char *path)
{
    return (provenance->scenario && path_strip_prefix(path, provenance->scenario)) ||
           (provenance->artifacts && path_strip_prefix(path, provenance->artifacts));
}

/* Other snapshot versions of the inputs are stored among the results. Returns their index entries
 * by path, each with the `input` of which it is a version. */
static struct value *index_snapshot_versions(const struct bundle *bundle)
{
    const struct provenance *provenance = bundle->provenance;
    struct value *entries = value_map();
    autoerror struct error ignored = {0};
    autofree char *directory = path_join(provenance->results, "provenance");
    autovalue struct value *names = directory_list(directory, &ignored);
    LIST_EACH (name, names) {
        if (fnmatch("@(inputs|artifacts)?(-+([0-9])).json", value_get_text(name), FNM_EXTMATCH) !=
            0)
            continue;
        autofree char *snapshot_version =
            xstrndup(value_get_text(name), strcspn(value_get_text(name), "."));
        autovalue struct value *index =
            snapshot_read_index(provenance->results, snapshot_version, &ignored);
        bool is_scenario = text_starts_with(snapshot_version, SCENARIO_COPY);
        autofree char *prefix =
            xasprintf("results/%s%s", is_scenario ? "" : "provenance/", snapshot_version);
        MAP_EACH (each, map_get(index, "files")) {
            struct value *entry =
                MAP({"input", value_printf("%s/%s", is_scenario ? "scenario" : "artifacts",
                                           value_get_text(each->key))});
            map_update(entry, each->value);
            map_put(entries, value_printf("%s/%s", prefix, value_get_text(each->key)), entry);
        }
        mark_linked_inputs(bundle, index, prefix, entries);
    }
    return entries;
}

/* Both files are used only by later commands, and would allow decrypting or guessing secrets. */
static bool is_private_state(const struct bundle *bundle, const char *name)
{
    return text_equal(name, "results/" SECRET_STORE_NAME) ||
           (bundle->provenance->is_sweep && text_equal(name, "results/fingerprints.json"));
}

[[nodiscard]] static int add_result(struct bundle *bundle, const char *name,
                                    const struct listing_entry *item, const struct value *versions,
                                    struct error *err)
{
    autofree char *key = escape_file_name(name);
    const struct value *entry = map_get(versions, key);
    bool is_excluded = review_is_excluded(bundle, name);
    is_excluded |= entry && review_is_excluded(bundle, map_get_text(entry, "input"));
    if (is_excluded && is_record_file(name) && !text_starts_with(name, "results/provenance/")) {
        error_set(err, "--exclude matches %s, without which an archive cannot be opened", key);
        return error_status(err, STATUS_USAGE);
    }
    if (is_excluded || (map_get(entry, "linked") && !bundle->options->includes_linked)) {
        withdraw_hash(bundle, map_get_text(entry, "sha256"));
        autovalue struct value *omitted =
            MAP({"left_out", value_string(is_excluded ? "excluded" : "linked")});
        if (!S_ISDIR(item->status.st_mode))
            add_omission_message(map_get(bundle->metadata, "missing"), key, omitted);
        return 0;
    }
    autofree char *mark = xasprintf("%s" SECRET_MARKER_SUFFIX, item->path);
    if (path_exists(mark)) {
        autoscan struct scan scan = {name};
        scan_add_finding(&scan, nullptr, 0, "the run found a secret in it");
        review_add_rejections(bundle, &scan);
    }
    return add_listing_entry(bundle, name, item, nullptr, err);
}

[[nodiscard]] static int add_results(struct bundle *bundle, const char *directory,
                                     const char *prefix, struct error *err)
{
    autolisting struct listing listing = {0};
    struct listing_rules rules = {.changed_modes = bundle->changed_modes};
    if (listing_create(&listing, directory, rules, err) < 0)
        return -1;
    autovalue struct value *versions = index_snapshot_versions(bundle);
    for (size_t i = 0; i < listing.count; i++) {
        const struct listing_entry *item = &listing.items[i];
        autofree char *name = path_join(prefix, item->name);
        if (!is_packed_as_input(bundle->provenance, item->path) &&
            !is_private_state(bundle, name) && add_result(bundle, name, item, versions, err) < 0)
            return -1;
    }
    return 0;
}

/* For one run of a sweep, the node descriptions are in the sweep's directory. */
[[nodiscard]] static int add_shared_results(struct bundle *bundle, struct error *err)
{
    static const char *const shared[] = {"provenance/nodes", "provenance/packages",
                                         "provenance/outside"};
    const struct provenance *provenance = bundle->provenance;
    for (size_t i = 0; i < ARRAY_LEN(shared); i++) {
        autofree char *directory = path_join(provenance->store, shared[i]);
        autofree char *prefix = path_join("results", shared[i]);
        if (!text_equal(provenance->store, provenance->results) && path_is_directory(directory) &&
            add_results(bundle, directory, prefix, err) < 0)
            return -1;
    }
    return 0;
}

static void register_directory_secrets(const char *directory, struct listing_rules rules)
{
    autolisting struct listing listing = {0};
    autoerror struct error ignored = {0};
    if (directory)
        (void)listing_create(&listing, directory, rules, &ignored);
    for (size_t i = 0; i < listing.count; i++) {
        const struct listing_entry *item = &listing.items[i];
        if (S_ISREG(item->status.st_mode))
            redact_register_file(item->name, item->path, (uint64_t)item->status.st_size);
    }
}

/* For a run whose secret store is absent or unreadable: the input copies are masked, so the values
 * are read from their original locations, if those still exist. */
static void register_original_secrets(const struct bundle *bundle)
{
    const struct provenance *provenance = bundle->provenance;
    register_directory_secrets(provenance->scenario, (struct listing_rules){0});
    LIST_EACH (secret, provenance->secrets) {
        const char *name = map_get_text(secret, "name");
        if (text_equal(map_get_text(secret, "kind"), "env") && getenv(name))
            secret_add(name, getenv(name), false);
    }
    MAP_EACH (each, provenance->files) {
        const char *name = value_get_text(each->key);
        autofree char *kind = xstrndup(name, strcspn(name, "/"));
        const char *directory = map_get_text(bundle->run, kind);
        if (!directory || !map_get(each->value, "hidden"))
            continue;
        autofree char *path = path_join(directory, path_strip_prefix(name, kind));
        struct stat status;
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
            redact_register_file(name, path, (uint64_t)status.st_size);
    }
}

static struct value *create_metadata(const struct provenance *provenance)
{
    struct value *files = value_map();
    struct value *missing = value_list();
    autovalue struct value *of_files = value_list();
    MAP_EACH (each, provenance->files) {
        struct value *entry = value_map();
        map_update(entry, each->value);
        map_put(files, value_ref(each->key), entry);
        add_omission_message(of_files, value_get_text(each->key), entry);
    }
    LIST_EACH (sentence, provenance->missing)
        list_add(missing,
                 list_has_text(of_files, value_get_text(sentence)) ? nullptr : value_ref(sentence));
    const char *inner =
        map_get_text(map_get(provenance->record, "inputs"), "artifacts_in_scenario");
    return MAP({"format", value_int(ARCHIVE_FORMAT)},
               {"kind", value_string(provenance->is_sweep ? "sweep" : "run")},
               {"scenario", value_string("scenario")},
               {"artifacts", inner ? value_printf("scenario%s%s", *inner ? "/" : "", inner)
                                   : value_string("artifacts")},
               {"secrets", value_list()}, {"missing", missing}, {"files", files});
}

static void finish_metadata(const struct bundle *bundle)
{
    struct value *secrets = map_get(bundle->metadata, "secrets");
    LIST_EACH (secret, bundle->provenance->secrets)
        list_add(secrets,
                 text_equal(map_get_text(secret, "kind"), "file") ? nullptr : value_ref(secret));
    MAP_EACH (each, map_get(bundle->metadata, "files")) {
        add_omission_message(map_get(bundle->metadata, "missing"), value_get_text(each->key),
                             each->value);
        add_file_secrets(secrets, value_get_text(each->key), each->value);
    }
}

void bundle_clear_members(struct bundle *bundle)
{
    for (size_t i = 0; i < bundle->count; i++) {
        struct member *member = &bundle->members[i];
        free(member->name);
        free(member->source);
        free(member->sha256);
        value_unref(member->content);
    }
    free(STEAL(bundle->members));
    bundle->count = 0;
    value_unref(STEAL(bundle->metadata));
    value_unref(STEAL(bundle->rejections));
    value_unref(STEAL(bundle->masked_names));
    value_unref(STEAL(bundle->matched_patterns));
    value_unref(STEAL(bundle->withdrawn_hashes));
}

[[nodiscard]] static int collect_members(struct bundle *bundle, struct error *err)
{
    bundle_clear_members(bundle);
    bundle->metadata = create_metadata(bundle->provenance);
    bundle->rejections = value_map();
    bundle->masked_names = value_list();
    bundle->matched_patterns = value_map();
    bundle->withdrawn_hashes = value_map();
    mark_excluded_inputs(bundle);
    enum large_files large = bundle->options->large;
    if (large == LARGE_REJECT && reject_large_files(map_get(bundle->metadata, "files"), err) < 0)
        return -1;
    add_member(bundle, "results", MEMBER_DIRECTORY);
    if (add_inputs(bundle, err) < 0 ||
        (large == LARGE_INCLUDE && add_large_files(bundle, err) < 0) ||
        add_results(bundle, bundle->provenance->results, "results", err) < 0)
        return -1;
    return add_shared_results(bundle, err);
}

[[nodiscard]] static int load_secrets(const struct bundle *bundle, struct error *err)
{
    autoerror struct error cause = {0};
    bool is_loaded = secret_store_load(bundle->provenance->store, &cause) == 0;
    if (!is_loaded && !list_has_text(bundle->options->accepted, "results/" SECRET_STORE_NAME)) {
        error_set(err, "nothing was packed: the run's secrets cannot be searched for, as %s",
                  cause.message);
        return error_hint(err,
                          "pack it as the user and on the machine that ran it, or copy that key to "
                          "DIR/e2c/secrets.key and set XDG_STATE_HOME=DIR; "
                          "--accept results/" SECRET_STORE_NAME " packs it without that search");
    }
    if (!is_loaded)
        event_warning("the run's secrets are not searched for, so fetched files may hold them: %s",
                      cause.message);
    register_original_secrets(bundle);
    return 0;
}

int bundle_collect(struct bundle *bundle, struct error *err)
{
    if (load_secrets(bundle, err) < 0)
        return -1;
    /* Repeat: a credential detected by its format in one file may occur without context in a file
     * that was already scanned. */
    size_t known_count = SIZE_MAX;
    for (int pass = 0; pass < MAX_SCAN_PASSES && known_count != secret_count_known(); pass++) {
        known_count = secret_count_known();
        if (collect_members(bundle, err) < 0)
            return -1;
    }
    if (review_finish(bundle, err) < 0)
        return -1;
    for (size_t i = 0; value_get_count(bundle->withdrawn_hashes) > 0 && i < bundle->count; i++) {
        struct member *member = &bundle->members[i];
        if (member->kind == MEMBER_FILE && is_record_file(member->name) &&
            mask_hashes(bundle, member, err) < 0)
            return -1;
    }
    finish_metadata(bundle);
    return 0;
}
