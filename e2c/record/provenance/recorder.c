#include "e2c/record/recorder.h"

#include "e2c/record/provenance/listing.h"
#include "e2c/record/provenance/secret_store.h"
#include "e2c/record/provenance/snapshot.h"
#include "lookups.h"
#include "reads.h"

#include "e2c/base/collections.h"
#include "e2c/base/digest.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/paths.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"
#include "e2c/record/document.h"
#include "e2c/record/provenance.h"

#include <string.h>

enum { MAX_SWEEP_DEPTH = 3, ID_DIGITS = 16, MAX_OUTSIDE_TOTAL = 100 << 20 };

static const char *const kinds[] = {"scenario", "artifacts"};

struct recorder {
    char *directory;
    char *store;
    struct value *record;   /* the content of provenance.json */
    struct value *required; /* maps the copy's name of each parsed file to its path */
    struct value *sources;  /* the directories that were copied */
    struct value *stored;   /* set of the ids of stored node descriptions */
    time_t start_time;
    bool is_first_command;
};

void recorder_destroy(struct recorder *recorder)
{
    if (!recorder)
        return;
    free(recorder->directory);
    free(recorder->store);
    value_unref(recorder->record);
    value_unref(recorder->required);
    value_unref(recorder->sources);
    value_unref(recorder->stored);
    free(recorder);
}

/* Sets `*store` to the run's sweep directory, or else to `result_directory`. Returns its relative
 * path: "..", "../.." or ".". */
static char *find_store(const char *result_directory, const char *scenario_directory, char **store)
{
    autofree char *relative_path = xstrdup("..");
    *store = path_get_parent(result_directory);
    for (int depth = 0; depth < MAX_SWEEP_DEPTH && !text_equal(*store, scenario_directory);
         depth++) {
        autofree char *marker_path = path_join(*store, "sweep.json");
        if (path_exists(marker_path))
            return STEAL(relative_path);
        autofree char *previous_store = STEAL(*store);
        autofree char *previous_path = STEAL(relative_path);
        *store = path_get_parent(previous_store);
        relative_path = path_join(previous_path, "..");
    }
    free(*store);
    *store = xstrdup(result_directory);
    return xstrdup(".");
}

/* Files outside the scenario directory are plugins. They are copied to services/, where a rerun
 * finds them. */
static struct value *map_required_files(const struct recorder_request *request)
{
    struct value *required = value_map();
    LIST_EACH (file, request->files) {
        const char *path = value_get_text(file);
        const char *inner = path_strip_prefix(path, request->scenario_directory);
        autofree char *name = inner && path_is_safe_relative(inner)
                                  ? xstrdup(inner)
                                  : path_join(text_ends_with(path, ".lua") ? "services" : "outside",
                                              path_get_basename(path));
        map_set(required, name, value_ref(file));
    }
    return required;
}

static void add_new_texts(struct value *list, const struct value *added)
{
    LIST_EACH (text, added) {
        if (value_get_text(text) && !list_has_text(list, value_get_text(text)))
            list_add(list, value_ref(text));
    }
}

/* Each step command supplies part of the options that one `deploy` would have. */
static void merge_options(struct value *record, const struct value *new_options)
{
    struct value *options = map_ensure_map(record, "options");
    MAP_EACH (each, new_options) {
        const char *key = value_get_text(each->key);
        if (value_is(each->value, VALUE_LIST)) {
            autovalue struct value *words = secret_mask_words(each->value);
            add_new_texts(map_ensure_list(options, key), words);
        } else if (!value_is_truthy(map_get(options, key)) ||
                   (text_equal(key, "validate") &&
                    !text_equal(value_get_text(each->value), "quick"))) {
            map_set(options, key, value_ref(each->value));
        }
    }
    LIST_EACH (assignment, map_get(options, "set")) {
        const char *text = value_get_text(assignment) ?: "";
        autofree char *name = xstrndup(text, strcspn(text, "="));
        if (strstr(text, SECRET_MASK))
            add_secret_record(map_ensure_list(record, "secrets"), name, "set");
    }
}

[[nodiscard]] static int copy_inputs(struct recorder *recorder,
                                     const struct recorder_request *request, struct error *err)
{
    struct snapshot_request snapshot = {request->scenario_directory,
                                        recorder->store,
                                        SCENARIO_COPY,
                                        recorder->required,
                                        value_get_count(map_get(recorder->record, "commands")) + 1,
                                        request->is_interrupted,
                                        recorder->sources};
    autofree char *scenario = snapshot_create(&snapshot, err);
    if (!scenario)
        return -1;
    struct value *inputs = MAP({"scenario", value_string(scenario)});
    map_set(recorder->record, "inputs", inputs);
    if (!request->artifacts_directory)
        return 0;
    const char *inner =
        path_strip_prefix(request->artifacts_directory, request->scenario_directory);
    if (inner && !path_is_run_output(inner)) {
        map_set(inputs, "artifacts_in_scenario", value_string(inner));
        return 0;
    }
    snapshot.source = request->artifacts_directory;
    snapshot.copy = ARTIFACTS_COPY;
    snapshot.required = nullptr;
    autofree char *artifacts = snapshot_create(&snapshot, err);
    map_set(inputs, "artifacts", value_string(artifacts));
    return artifacts ? 0 : -1;
}

int recorder_save(const struct recorder *recorder, struct error *err)
{
    autofree char *path = path_join(recorder->directory, "provenance.json");
    return document_write(path, recorder->record, false, err);
}

[[nodiscard]] static struct value *open_record(const char *directory, const char *relative_path,
                                               const char *seed, struct error *err)
{
    autofree char *path = path_join(directory, "provenance.json");
    if (path_exists(path))
        return document_read(path, PROVENANCE_FORMAT, err);
    return MAP({"format", value_int(PROVENANCE_FORMAT)}, {"e2c_version", value_string(E2C_VERSION)},
               {"started", document_get_timestamp()}, {"store", value_string(relative_path)},
               {"seed", value_string(seed)}, {"options", value_map()}, {"secrets", value_list()});
}

struct recorder *recorder_begin(const struct recorder_request *request, struct error *err)
{
    scoped(recorder) struct recorder *recorder = xmalloc(sizeof *recorder);
    *recorder = (struct recorder){
        .directory = xstrdup(request->result_directory),
        .required = map_required_files(request),
        .sources = LIST(value_string(request->scenario_directory),
                        value_string(request->artifacts_directory)),
        .stored = value_map(),
        .start_time = time(nullptr),
    };
    autofree char *relative_path =
        find_store(recorder->directory, request->scenario_directory, &recorder->store);
    recorder->record = open_record(recorder->directory, relative_path, request->seed, err);
    if (!recorder->record)
        return nullptr;
    recorder->is_first_command = value_get_count(map_get(recorder->record, "commands")) == 0;
    secret_store_attach(recorder->store);
    merge_options(recorder->record, request->options);
    if (copy_inputs(recorder, request, err) < 0)
        return nullptr;
    list_add(map_ensure_list(recorder->record, "commands"),
             MAP({"argv", secret_mask_words(request->command_line)},
                 {"seed", value_string(request->seed)},
                 {"inputs", value_ref(map_get(recorder->record, "inputs"))}));
    return secret_store_check(err) < 0 || recorder_save(recorder, err) < 0 ? nullptr
                                                                           : STEAL(recorder);
}

struct value *recorder_describe_inputs(const struct recorder *recorder)
{
    const char *snapshot_version = map_get_text(map_get(recorder->record, "inputs"), "scenario");
    const char *relative_path = map_get_text(recorder->record, "store") ?: ".";
    autoerror struct error ignored = {0};
    autovalue struct value *index =
        snapshot_read_index(recorder->store, snapshot_version, &ignored);
    struct value *sums = value_map();
    MAP_EACH (each, recorder->required) {
        const char *name = value_get_text(each->key);
        map_set(sums, name, value_ref(map_get(map_get(map_get(index, "files"), name), "sha256")));
    }
    autofree char *directory =
        path_join(text_equal(relative_path, ".") ? "" : relative_path, snapshot_version);
    return MAP({"folder", value_string(directory)}, {"sha256", sums});
}

bool recorder_needs_git(const struct recorder *recorder)
{
    return recorder->is_first_command;
}

void recorder_set_git(struct recorder *recorder, const char *directory_kind, struct value *state)
{
    map_set(map_ensure_map(recorder->record, "git"), directory_kind, state);
}

struct value *recorder_list_package_ids(const struct recorder *recorder)
{
    autoerror struct error ignored = {0};
    autofree char *directory = path_join(recorder->store, "provenance/packages");
    autovalue struct value *names = directory_list(directory, &ignored);
    struct value *ids = value_list();
    LIST_EACH (name, names) {
        if (text_ends_with(value_get_text(name), ".json"))
            list_add(ids, value_bytes(value_get_text(name), name->string.length - strlen(".json")));
    }
    return ids;
}

/* Takes ownership of `content`. */
[[nodiscard]] static int store_once(const struct recorder *recorder, const char *kind,
                                    const char *id, struct value *content, struct error *err)
{
    autovalue struct value *owned_content = content;
    autofree char *path = xasprintf("%s/provenance/%s/%s.json", recorder->store, kind, id);
    autofree char *directory = path_get_parent(path);
    if (path_exists(path))
        return 0;
    autovalue struct value *document = MAP({"format", value_int(PROVENANCE_FORMAT)});
    map_update(document, owned_content);
    return directory_create(directory, 0777, err) < 0 ? -1
                                                      : document_write(path, document, false, err);
}

int recorder_add_packages(struct recorder *recorder, const char *id, const struct value *packages,
                          struct error *err)
{
    if (!is_stored_id(id))
        return error_set(err, "a node sent an invalid id for its package list");
    return store_once(recorder, "packages", id, MAP({"packages", value_ref(packages)}), err);
}

int recorder_add_node(struct recorder *recorder, const char *name, const struct value *description,
                      struct error *err)
{
    autobuffer struct buffer text = {0};
    value_print_json(&text, description, (struct json_style){0});
    autofree char *id = compute_sha256(text.data, text.length);
    id[ID_DIGITS] = '\0';
    if (!map_get(recorder->stored, id) &&
        store_once(recorder, "nodes", id, value_ref(description), err) < 0)
        return -1;
    map_set(recorder->stored, id, value_null());
    map_set(map_ensure_map(recorder->record, "nodes"), name, value_string(id));
    return 0;
}

bool recorder_has_node(const struct recorder *recorder, const char *name)
{
    return map_get(map_get(recorder->record, "nodes"), name) != nullptr;
}

/* Normalizes "./a//b/" to "a/b". */
static char *normalize_name(const char *name)
{
    autovalue struct value *parts = text_split(name, '/');
    autovalue struct value *components = value_list();
    LIST_EACH (part, parts)
        list_add(components,
                 text_is_one_of(value_get_text(part), (const char *const[]){"", ".", nullptr})
                     ? nullptr
                     : value_ref(part));
    return text_join(components, "/");
}

/* Returns the index of the input copy that contains `path` and sets `*name`, or returns -1. */
[[nodiscard]] static int find_in_copies(const struct recorder *recorder, const char *path,
                                        char **name)
{
    autofree char *real = realpath(path, nullptr);
    for (size_t i = 0; i < value_get_count(recorder->sources); i++) {
        const char *directory = value_get_text(list_get(recorder->sources, i));
        const char *inner = real ? path_strip_prefix(real, directory) : nullptr;
        if (!inner || path_is_run_output(inner))
            inner = strstr(path, "/../") ? nullptr : path_strip_prefix(path, directory);
        if (inner && !path_is_run_output(inner)) {
            *name = normalize_name(inner);
            return (int)i;
        }
    }
    return -1;
}

[[nodiscard]] static int record_external_file(struct recorder *recorder, const struct value *path,
                                              bool may_be_copied, uint64_t *available_bytes,
                                              struct error *err)
{
    autofree char *real = realpath(value_get_text(path), nullptr);
    if (real && path_strip_prefix(real, recorder->store))
        return 0;
    autovalue struct value *masked = LIST(secret_mask_value(path));
    add_new_texts(map_ensure_list(recorder->record, "outside"), masked);
    autofree char *copy = nullptr;
    if (may_be_copied && reads_copy_external_file(value_get_text(path), recorder->store,
                                                  available_bytes, &copy, err) < 0)
        return -1;
    if (copy)
        map_put(map_ensure_map(recorder->record, "outside_copies"), value_ref(list_get(masked, 0)),
                value_string(copy));
    return 0;
}

/* Tasks often create a file for later tasks, so a new file causes no warning. */
static void record_differences(struct recorder *recorder, const struct value *differences)
{
    autovalue struct value *edited = value_list();
    MAP_EACH (each, differences) {
        map_put(map_ensure_map(recorder->record, "changed"), value_ref(each->key),
                value_ref(each->value));
        if (!text_equal(value_get_text(each->value), "new"))
            list_add(edited, value_ref(each->key));
    }
    if (value_get_count(edited) > 0)
        event_warning("%s%s changed during the run, so the record may differ from what tasks read",
                      value_get_text(list_get(edited, 0)),
                      value_get_count(edited) > 1 ? " and more" : "");
}

[[nodiscard]] static int record_reads(struct recorder *recorder, const struct value *paths,
                                      struct error *err)
{
    autovalue struct value *indexes = value_map();
    autovalue struct value *differences = value_map();
    uint64_t available_bytes = MAX_OUTSIDE_TOTAL;
    MAP_EACH (each, paths) {
        autofree char *name = nullptr;
        int source = find_in_copies(recorder, value_get_text(each->key), &name);
        if (source < 0 && record_external_file(recorder, each->key, value_is_truthy(each->value),
                                               &available_bytes, err) < 0)
            return -1;
        const char *kind = source < 0 ? "" : kinds[source];
        const char *snapshot_version = map_get_text(map_get(recorder->record, "inputs"), kind);
        if (!snapshot_version)
            continue;
        if (!map_get(indexes, kind))
            map_set(indexes, kind, snapshot_read_index(recorder->store, snapshot_version, err));
        if (!map_get(indexes, kind))
            return -1;
        reads_compare(&(struct read_input){value_get_text(each->key), name, kind,
                                           map_get(indexes, kind), recorder->start_time},
                      differences);
    }
    record_differences(recorder, differences);
    return 0;
}

int recorder_end(struct recorder *recorder, const struct value *lookups, const struct value *paths,
                 struct error *err)
{
    struct value *record = recorder->record;
    record_lookups(map_ensure_list(record, "lookups"), map_ensure_list(record, "secrets"), lookups);
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        const char *snapshot_version = map_get_text(map_get(record, "inputs"), kinds[i]);
        if (snapshot_version && snapshot_redact_again(recorder->store, snapshot_version, err) < 0)
            return -1;
    }
    if (record_reads(recorder, paths, err) < 0 || recorder_save(recorder, err) < 0)
        return -1;
    return secret_store_check(err);
}

bool path_is_run_output(const char *path)
{
    autovalue struct value *parts = text_split(path, '/');
    LIST_EACH (part, parts) {
        if (has_non_input_name(value_get_text(part)))
            return true;
    }
    return false;
}
