#include "e2c/record/provenance.h"

#include "e2c/record/provenance/listing.h"
#include "e2c/record/provenance/snapshot.h"
#include "e2c/record/provenance/stored.h"
#include "lookups.h"

#include "e2c/base/collections.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"
#include "e2c/record/archive_format.h"
#include "e2c/record/document.h"
#include "e2c/record/record.h"

#include <string.h>

enum { MAX_SWEEP_DEPTH = 3 };

void provenance_destroy(struct provenance *provenance)
{
    if (!provenance)
        return;
    free(provenance->results);
    free(provenance->scenario);
    free(provenance->artifacts);
    free(provenance->store);
    value_unref(provenance->record);
    value_unref(provenance->files);
    value_unref(provenance->secrets);
    value_unref(provenance->missing);
    value_unref(provenance->created);
    free(provenance);
}

static bool has_file(const char *directory, const char *name)
{
    autofree char *path = path_join(directory, name);
    return path_exists(path);
}

[[nodiscard]] static struct value *read_document(const char *directory, const char *name,
                                                 int format, struct error *err)
{
    autofree char *path = path_join(directory, name);
    return document_read(path, format, err);
}

/* Returns the real path of the directory `name`, or NULL unless it exists within `root`. */
static char *resolve_subdirectory(const char *root, const char *name)
{
    autofree char *path = root && name ? path_join(root, name) : nullptr;
    autofree char *real = path ? realpath(path, nullptr) : nullptr;
    return real && path_strip_prefix(real, root) && path_is_directory(real) ? STEAL(real) : nullptr;
}

static void add_missing_message(struct provenance *provenance, struct value *message)
{
    autovalue struct value *owned_message = message;
    if (!list_has_text(provenance->missing, value_get_text(owned_message)))
        list_add(provenance->missing, STEAL(owned_message));
}

[[nodiscard]] static int read_records(const char *directory, int depth, struct value *records,
                                      struct error *err)
{
    if (has_file(directory, "run.json")) {
        /* A run that was killed while it copied its inputs has none; its sweep is still valid. */
        if (!has_file(directory, "provenance.json"))
            return 0;
        autovalue struct value *run = result_read(directory, err);
        struct value *record =
            run ? read_document(directory, "provenance.json", PROVENANCE_FORMAT, err) : nullptr;
        list_add(records, record);
        return record ? 0 : -1;
    }
    autoerror struct error ignored = {0};
    autovalue struct value *names =
        depth < MAX_SWEEP_DEPTH ? directory_list(directory, &ignored) : nullptr;
    LIST_EACH (name, names) {
        bool is_copy = text_starts_with(value_get_text(name), SCENARIO_COPY) ||
                       text_equal(value_get_text(name), "provenance");
        autofree char *inner = path_join(directory, value_get_text(name));
        struct stat status;
        if (!is_copy && lstat(inner, &status) == 0 && S_ISDIR(status.st_mode) &&
            read_records(inner, depth + 1, records, err) < 0)
            return -1;
    }
    return 0;
}

static void add_missing_inputs(struct provenance *provenance, const struct value *record)
{
    LIST_EACH (secret, map_get(record, "secrets")) {
        if (map_get_text(secret, "name") && map_get_text(secret, "kind"))
            add_secret_record(provenance->secrets, map_get_text(secret, "name"),
                              map_get_text(secret, "kind"));
    }
    LIST_EACH (path, map_get(record, "outside")) {
        const char *copy =
            map_get_text(map_get(record, "outside_copies"), value_get_text(path) ?: "");
        add_missing_message(
            provenance, value_printf("%s was read from outside the scenario and artifacts "
                                     "directories, and %s%s",
                                     value_get_text(path) ?: "",
                                     copy ? "its copy is results/" : "was not copied", copy ?: ""));
    }
    MAP_EACH (each, map_get(record, "changed")) {
        const char *name = value_get_text(each->key) ?: "";
        if (text_equal(value_get_text(each->value), "new"))
            map_set(provenance->created, name, value_null());
        else
            add_missing_message(provenance,
                                value_printf("%s changed during the run, so tasks may have read "
                                             "another version than that of its start",
                                             name));
    }
    LIST_EACH (command, map_get(record, "commands")) {
        if (!value_equal(map_get(command, "inputs"), map_get(provenance->record, "inputs")))
            add_missing_message(provenance,
                                value_string("the inputs changed between commands or runs; the "
                                             "other versions are among the results"));
    }
}

[[nodiscard]] static int read_results(struct provenance *provenance, struct error *err)
{
    provenance->is_sweep =
        has_file(provenance->results, "sweep.json") && !has_file(provenance->results, "run.json");
    autovalue struct value *records = value_list();
    if (read_records(provenance->results, 0, records, err) < 0)
        return -1;
    const struct value *first = nullptr;
    LIST_EACH (record, records) {
        if (!first || map_get_float(record, "started", 0) < map_get_float(first, "started", 0))
            first = record;
    }
    if (!first) {
        error_set(err, "%s has no provenance.json, so its inputs and options are unknown",
                  provenance->results);
        return error_hint(err, "none of its runs recorded its inputs; run it again");
    }
    provenance->record = value_copy(first);
    LIST_EACH (record, records) {
        add_missing_inputs(provenance, record);
        if (!map_get(provenance->record, "nodes"))
            map_set(provenance->record, "nodes", value_ref(map_get(record, "nodes")));
    }
    return 0;
}

void add_omission_message(struct value *missing, const char *name, const struct value *entry)
{
    const char *reason = map_get_text(entry, "left_out");
    if (text_equal(reason, "large"))
        list_add(missing, value_printf("%s is large, and was recorded by its hash alone", name));
    else if (text_equal(reason, "secret"))
        list_add(missing, value_printf("%s holds a key or other secret, and was left out", name));
    else if (text_equal(reason, "excluded"))
        list_add(missing, value_printf("%s was left out by --exclude", name));
    else if (text_equal(reason, "linked"))
        list_add(missing, value_printf("%s is reached through a link that leaves the scenario and "
                                       "artifacts directories, and was left out",
                                       name));
    else if (reason)
        list_add(missing, value_printf("%s could not be read", name));
}

void add_file_secrets(struct value *secrets, const char *name, const struct value *entry)
{
    LIST_EACH (location, map_get(entry, "hidden")) {
        struct value *secret =
            add_secret_record(secrets, map_get_text(location, "name") ?: "secret", "file");
        list_add(map_ensure_list(secret, "places"),
                 MAP({"file", value_string(name)},
                     {"offset", value_ref(map_get(location, "offset"))},
                     {"path", value_ref(map_get(location, "path"))}));
    }
}

[[nodiscard]] static int read_index(struct provenance *provenance, const char *kind,
                                    struct error *err)
{
    const char *snapshot_version = map_get_text(map_get(provenance->record, "inputs"), kind);
    if (!snapshot_version)
        return 0;
    autovalue struct value *index = snapshot_read_index(provenance->store, snapshot_version, err);
    if (!index)
        return -1;
    if (!map_get_bool(index, "complete", false))
        add_missing_message(provenance,
                            value_printf("the %s directory was recorded only in part", kind));
    MAP_EACH (each, map_get(index, "files")) {
        autofree char *name = path_join(kind, value_get_text(each->key));
        map_set(provenance->files, name, value_ref(each->value));
        add_omission_message(provenance->missing, name, each->value);
        add_file_secrets(provenance->secrets, name, each->value);
    }
    return 0;
}

[[nodiscard]] static int open_result_directory(struct provenance *provenance, const char *root,
                                               struct error *err)
{
    provenance->results = xstrdup(root);
    if (read_results(provenance, err) < 0)
        return -1;
    const char *relative_store =
        provenance->is_sweep ? nullptr : map_get_text(provenance->record, "store");
    autofree char *store =
        path_join(root, relative_store && !relative_store[strspn(relative_store, "./")] &&
                                *relative_store != '/'
                            ? relative_store
                            : "");
    provenance->store = path_resolve(store, err);
    if (!provenance->store)
        return -1;
    const struct value *inputs = map_get(provenance->record, "inputs");
    provenance->scenario =
        resolve_subdirectory(provenance->store, map_get_text(inputs, "scenario"));
    provenance->artifacts =
        resolve_subdirectory(provenance->store, map_get_text(inputs, "artifacts"))
            ?: resolve_subdirectory(provenance->scenario,
                                    map_get_text(inputs, "artifacts_in_scenario"));
    if (!map_get(provenance->record, "nodes"))
        add_missing_message(provenance,
                            value_string("the run ended before its nodes were described"));
    if (read_index(provenance, "scenario", err) < 0 || read_index(provenance, "artifacts", err) < 0)
        return error_wrap(err, "the record of %s is incomplete", root);
    return 0;
}

static void replace_field(struct value **field, const struct value *map, const char *key)
{
    value_unref(*field);
    bool is_map = text_equal(key, "files");
    const struct value *input_value = map_get(map, key);
    *field = value_is(input_value, is_map ? VALUE_MAP : VALUE_LIST) ? value_copy(input_value)
             : is_map                                               ? value_map()
                                                                    : value_list();
}

[[nodiscard]] static int open_archive_directory(struct provenance *provenance, const char *root,
                                                struct error *err)
{
    autovalue struct value *metadata = read_document(root, "archive.json", ARCHIVE_FORMAT, err);
    if (!metadata)
        return -1;
    provenance->results = resolve_subdirectory(root, "results");
    if (!provenance->results)
        return error_set(err, "%s has no directory of results", root);
    if (read_results(provenance, err) < 0)
        return -1;
    provenance->store = xstrdup(provenance->results);
    provenance->scenario = resolve_subdirectory(root, "scenario");
    provenance->artifacts = resolve_subdirectory(root, map_get_text(metadata, "artifacts"));
    replace_field(&provenance->files, metadata, "files");
    replace_field(&provenance->secrets, metadata, "secrets");
    replace_field(&provenance->missing, metadata, "missing");
    return 0;
}

struct provenance *provenance_open(const char *directory, struct error *err)
{
    autofree char *root = path_resolve(directory, err);
    scoped(provenance) struct provenance *provenance = xmalloc(sizeof *provenance);
    *provenance = (struct provenance){.files = value_map(),
                                      .secrets = value_list(),
                                      .missing = value_list(),
                                      .created = value_map()};
    int result = -1;
    if (root && (has_file(root, "run.json") || has_file(root, "sweep.json"))) {
        result = open_result_directory(provenance, root, err);
    } else if (root && has_file(root, "archive.json")) {
        result = open_archive_directory(provenance, root, err);
    } else if (root) {
        error_set(err, "%s is not a result directory: it has neither run.json nor sweep.json",
                  directory);
        error_hint(err, "`e2c get-output-dir SCENARIO` names a scenario's latest");
    }
    if (result == 0)
        return STEAL(provenance);
    error_status(err, STATUS_USAGE);
    return nullptr;
}

/* The result is borrowed from `cache`. */
[[nodiscard]] static struct value *read_stored(const struct provenance *provenance,
                                               const char *kind, const char *id,
                                               struct value *cache, struct error *err)
{
    if (!is_stored_id(id)) {
        error_set(err, "the record of %s has an invalid id for its %s", provenance->results, kind);
        return nullptr;
    }
    autofree char *name = xasprintf("provenance/%s/%s.json", kind, id);
    if (!map_get(cache, name))
        map_set(cache, name, read_document(provenance->store, name, PROVENANCE_FORMAT, err));
    return map_get(cache, name);
}

struct value *provenance_read_nodes(const struct provenance *provenance, struct error *err)
{
    autovalue struct value *cache = value_map();
    autovalue struct value *nodes = value_map();
    MAP_EACH (each, map_get(provenance->record, "nodes")) {
        struct value *node =
            read_stored(provenance, "nodes", value_get_text(each->value), cache, err);
        if (!node)
            return nullptr;
        map_remove(node, "format");
        const char *id = map_get_text(node, "packages");
        const struct value *list =
            id ? read_stored(provenance, "packages", id, cache, err) : nullptr;
        if (id && !list)
            return nullptr;
        if (list)
            map_set(node, "packages", value_ref(map_get(list, "packages")) ?: value_map());
        map_put(nodes, value_ref(each->key), value_ref(node));
    }
    return STEAL(nodes);
}
