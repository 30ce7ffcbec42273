/* Compares the entries of an archive with its manifest and archive.json. */
#include "bundle.h"
#include "contents.h"
#include "e2c/record/provenance/listing.h"

#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"

#include <inttypes.h>
#include <string.h>

struct verification {
    struct value *entries;  /* by name relative to the root directory */
    struct value *sums;     /* the manifest */
    struct value *metadata; /* archive.json, or NULL if it cannot be trusted */
    struct value *problems;
};

char *archive_describe_problem(const struct value *problem)
{
    autofree char *path = escape_file_name(map_get_text(problem, "path"));
    const char *detail = map_get_text(problem, "detail");
    return xasprintf("%s: %s%s%s%s", map_get_text(problem, "problem"), path, detail ? " (" : "",
                     detail ?: "", detail ? ")" : "");
}

char *contents_find_root(const struct contents *contents, struct error *err)
{
    static const char *const marks[] = {MANIFEST_NAME, METADATA_NAME};
    for (size_t i = 0; i < ARRAY_LEN(marks); i++) {
        if (map_get(map_get(contents->entries, marks[i]), "text"))
            return xstrdup("");
    }
    MAP_EACH (each, contents->entries) {
        if (map_get(each->value, "text"))
            return path_get_parent(value_get_text(each->key));
    }
    error_set(err, "it is not an e2c archive: it has neither " MANIFEST_NAME " nor " METADATA_NAME);
    if (value_get_count(contents->problems) > 0) {
        autofree char *first = archive_describe_problem(list_get(contents->problems, 0));
        error_hint(err, "do not unpack it; %s", first);
    }
    return nullptr;
}

static void add_problem(const struct verification *verification, const char *problem,
                        const char *name, const char *detail)
{
    list_add(verification->problems, problem_create(problem, name, detail));
}

static const char *get_relative_name(const char *root, const char *path)
{
    return *root ? path_strip_prefix(path, root) : path;
}

static void index_entries(const struct verification *verification, const struct contents *contents,
                          const char *root)
{
    LIST_EACH (each, contents->problems) {
        const char *path = map_get_text(each, "path");
        add_problem(verification, map_get_text(each, "problem"),
                    get_relative_name(root, path) ?: path, map_get_text(each, "detail"));
    }
    MAP_EACH (each, contents->entries) {
        const char *path = value_get_text(each->key);
        const char *name = get_relative_name(root, path);
        const char *link = map_get_text(each->value, "link");
        if (name && link && !link_is_confined(name, link))
            add_problem(verification, "unsafe", name, "it is a link that leaves the archive");
        else if (name)
            map_set(verification->entries, name, value_ref(each->value));
        else if (!map_get(each->value, "folder"))
            add_problem(verification, "extra", path, "outside the archive's directory");
    }
}

/* A newer format is rejected even if the manifest does not match, since its semantics may
 * differ. */
[[nodiscard]] static int read_metadata(struct verification *verification, struct error *err)
{
    const struct value *text = map_get(map_get(verification->entries, METADATA_NAME), "text");
    autoerror struct error ignored = {0};
    autovalue struct value *metadata =
        text ? value_from_json(value_get_text(text), text->string.length, &ignored) : nullptr;
    int64_t format = map_get_int(metadata, "format", 0);
    if (format > ARCHIVE_FORMAT) {
        error_set(err, "it has format %" PRId64 ", and this e2c reads up to format %d", format,
                  ARCHIVE_FORMAT);
        return error_hint(err, "use the newer e2c that wrote it");
    }
    const char *sum = map_get_text(verification->sums, METADATA_NAME);
    if (format > 0)
        verification->metadata = STEAL(metadata);
    else if (!text && !sum)
        add_problem(verification, "missing", METADATA_NAME, nullptr);
    else if (text_equal(sum, map_get_text(map_get(verification->entries, METADATA_NAME), "sha256")))
        add_problem(verification, "changed", METADATA_NAME, "it has no format number");
    return 0;
}

static void verify_present_files(const struct verification *verification)
{
    autovalue struct value *executables = value_map();
    LIST_EACH (name, map_get(verification->metadata, "executables"))
        map_set(executables, value_get_text(name) ?: "", value_null());
    MAP_EACH (each, verification->entries) {
        const char *name = value_get_text(each->key);
        autofree char *key = escape_file_name(name);
        const char *link = map_get_text(each->value, "link");
        autofree char *target = link ? escape_file_name(link) : nullptr;
        const char *listed_target = map_get_text(map_get(verification->metadata, "links"), key);
        const char *sum = map_get_text(verification->sums, name);
        bool is_executable = map_get_bool(each->value, "executable", false);
        if (sum ? !text_equal(sum, map_get_text(each->value, "sha256"))
                : listed_target && !text_equal(listed_target, target))
            add_problem(verification, "changed", name, nullptr);
        else if (sum && verification->metadata &&
                 is_executable != (map_get(executables, key) != nullptr))
            add_problem(verification, "changed", name,
                        is_executable ? "made executable" : "no longer executable");
        else if (!sum && !listed_target && !map_get(each->value, "folder") &&
                 !text_equal(name, MANIFEST_NAME))
            add_problem(verification, "extra", name, nullptr);
    }
}

static void verify_absent_files(const struct verification *verification)
{
    autovalue struct value *present = value_map();
    MAP_EACH (each, verification->entries) {
        autofree char *key = escape_file_name(value_get_text(each->key));
        map_set(present, key, value_null());
    }
    LIST_EACH (problem, verification->problems) { /* already reported */
        autofree char *key = escape_file_name(map_get_text(problem, "path"));
        map_set(present, key, value_null());
    }
    autovalue struct value *promised = value_list();
    MAP_EACH (each, verification->sums)
        list_add(promised, value_ref(each->key));
    MAP_EACH (each, map_get(verification->metadata, "links"))
        list_add(promised, value_ref(each->key));
    LIST_EACH (name, map_get(verification->metadata, "empty_folders"))
        list_add(promised, value_ref(name));
    LIST_EACH (name, promised) {
        autofree char *key = escape_file_name(value_get_text(name) ?: "");
        if (!map_get(present, key))
            add_problem(verification, "missing", key, nullptr);
    }
}

struct value *contents_verify(const struct contents *contents, const char *root, struct error *err)
{
    autovalue struct value *entries = value_map();
    autovalue struct value *problems = value_list();
    struct verification verification = {entries, .problems = problems};
    index_entries(&verification, contents, root);
    const struct value *manifest = map_get(map_get(entries, MANIFEST_NAME), "text");
    autoerror struct error malformed = {0};
    autovalue struct value *sums = manifest ? manifest_parse(manifest, &malformed) : nullptr;
    if (!sums) {
        add_problem(&verification, manifest ? "changed" : "missing", MANIFEST_NAME,
                    malformed.message);
        return STEAL(problems);
    }
    verification.sums = sums;
    if (read_metadata(&verification, err) < 0)
        return nullptr;
    verify_present_files(&verification);
    verify_absent_files(&verification);
    value_unref(verification.metadata);
    return STEAL(problems);
}

struct value *archive_verify(const char *path, struct archive_limits limits, struct error *err)
{
    autocontents struct contents contents = {0};
    int result = path_is_directory(path)
                     ? contents_read_directory(&contents, path, err)
                     : contents_read_archive(&contents, path, nullptr, limits, err);
    autofree char *root = result < 0 ? nullptr : contents_find_root(&contents, err);
    struct value *problems = root ? contents_verify(&contents, root, err) : nullptr;
    if (!problems)
        error_wrap(err, "%s", path);
    return problems;
}
