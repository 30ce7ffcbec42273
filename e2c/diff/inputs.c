/* Compares the scenario's files and the artifacts: YAML by key, other files by hash. */
#include "diff.h"

#include "e2c/base/paths.h"
#include "e2c/base/regex.h"
#include "e2c/base/text.h"

#include <string.h>

#define SCENARIO "scenario/"
#define ARTIFACTS "artifacts/"
#define SWEEP_FILE "e2c-sweep.yaml"

static bool has_stem(const char *name, const char *stem)
{
    return text_starts_with(name, stem) &&
           text_is_one_of(name + strlen(stem), (const char *[]){".yaml", ".yml", nullptr});
}

static bool is_scenario_file(const char *name)
{
    return has_stem(name, "layers_services") || has_stem(name, "network") ||
           has_stem(name, "workflow") || has_stem(name, "workflow_env");
}

/* Returns whether `key` sets where or how often the experiment runs, instead of what it does. */
static bool is_environment_key(const char *name, const char *key)
{
    static const char placement[] =
        "^((environment|tolerance)\\b|layers\\[\\d+]\\.services\\[\\d+]\\.(cluster|environment)$|"
        "layers\\[\\d+]\\.services\\[\\d+]\\.servers\\b)";
    if (text_equal(name, SWEEP_FILE))
        return text_is_one_of(key, (const char *[]){"repeats", "shuffle", nullptr});
    autoerror struct error unused_error = {0};
    scoped(regex) struct regex *regex =
        has_stem(name, "layers_services") ? regex_create(placement, 0, &unused_error) : nullptr;
    return regex && regex_search(regex, key, strlen(key), 0, &unused_error) > 0;
}

/* Returns the number of keys that differ. */
static size_t compare_documents(const char *name, const struct value *a, const struct value *b,
                                const struct changes *changes)
{
    autovalue struct value *differences = value_list();
    changes_add_by_key(differences, name, a, b);
    LIST_EACH (change, differences)
        list_add(is_environment_key(name, map_get_text(change, "key")) ? changes->environment
                                                                       : changes->inputs,
                 value_ref(change));
    return value_get_count(differences);
}

static const char *get_display_name(const char *path)
{
    return text_starts_with(path, SCENARIO) ? path + strlen(SCENARIO) : path;
}

static struct value *read_copy(const struct side *side, const char *path)
{
    if (!text_ends_with(path, ".yaml") && !text_ends_with(path, ".yml"))
        return nullptr;
    if (text_starts_with(path, ARTIFACTS))
        return read_yaml_within(side->provenance->artifacts, path + strlen(ARTIFACTS));
    return read_yaml_within(side->provenance->scenario, get_display_name(path));
}

static struct value *describe_file(const struct value *file)
{
    if (map_get_text(file, "link"))
        return value_printf("link:%s", map_get_text(file, "link"));
    if (map_get_text(file, "sha256"))
        return value_printf("sha256:%.12s", map_get_text(file, "sha256"));
    return value_string(map_get(file, "folder") ? "folder" : "unreadable");
}

static bool has_same_content(const struct value *a, const struct value *b)
{
    static const char *const keys[] = {"sha256", "link"};
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        if (strcmp(map_get_text(a, keys[i]) ?: "", map_get_text(b, keys[i]) ?: "") != 0)
            return false;
    }
    return true;
}

static void compare_contents(const struct side *a, const struct side *b, const char *path,
                             const struct changes *changes)
{
    const char *name = get_display_name(path);
    autovalue struct value *before = read_copy(a, path);
    autovalue struct value *after = read_copy(b, path);
    if (before && after && compare_documents(name, before, after, changes) > 0)
        return;
    /* Another program may depend on its file's formatting; e2c does not. */
    if (before && after && is_scenario_file(name)) {
        change_describe(changes->environment, name, "only comments, layout or secrets differ");
        return;
    }
    autovalue struct value *was_executable = describe_file(map_get(a->provenance->files, path));
    autovalue struct value *is = describe_file(map_get(b->provenance->files, path));
    change_describe(changes->inputs, name, "content %s -> %s", value_get_text(was_executable),
                    value_get_text(is));
}

static bool is_omitted(const struct value *file)
{
    return text_is_one_of(map_get_text(file, "left_out") ?: "",
                          (const char *[]){"secret", "unreadable", nullptr});
}

/* An external plugin is recorded without an entry for its directory. */
static bool has_directory(const struct side *side, const char *path)
{
    MAP_EACH (each, side->provenance->files) {
        if (value_get_text(each->key) && path_is_within(value_get_text(each->key), path))
            return true;
    }
    return false;
}

static void compare_file(const struct side *a, const struct side *b, const char *path,
                         const struct changes *changes)
{
    const struct value *before = map_get(a->provenance->files, path);
    const struct value *after = map_get(b->provenance->files, path);
    const char *name = get_display_name(path);
    if (is_omitted(before) || is_omitted(after)) {
        change_describe(changes->environment, name,
                        "not compared, as it was left out of the record");
    } else if (!before || !after) {
        const struct side *other = before ? b : a;
        if (map_get(before ?: after, "folder") && has_directory(other, path))
            return;
        change_describe(changes->inputs, name, "only in %s", before ? "A" : "B");
    } else if (!has_same_content(before, after)) {
        compare_contents(a, b, path, changes);
    } else {
        autovalue struct value *was_executable =
            value_bool(map_get_bool(before, "executable", false));
        autovalue struct value *is = value_bool(map_get_bool(after, "executable", false));
        change_add(changes->inputs, name, "executable", was_executable, is);
    }
}

/* A sweep may have used a file other than the scenario's, and stores the one that it read. */
static void compare_sweep_files(const struct side *a, const struct side *b,
                                const struct changes *changes)
{
    autovalue struct value *before = read_yaml_within(a->provenance->results, SWEEP_FILE);
    autovalue struct value *after = read_yaml_within(b->provenance->results, SWEEP_FILE);
    compare_documents(SWEEP_FILE, before, after, changes);
}

void compare_inputs(const struct side *a, const struct side *b, const struct changes *changes)
{
    if (a->provenance->is_sweep != b->provenance->is_sweep)
        change_describe(changes->inputs, "kind", "%s",
                        a->provenance->is_sweep ? "sweep -> single run" : "single run -> sweep");
    else if (a->provenance->is_sweep)
        compare_sweep_files(a, b, changes);
    autovalue struct value *paths = list_key_union(a->provenance->files, b->provenance->files);
    LIST_EACH (path, paths) {
        if (value_get_text(path) && !text_equal(value_get_text(path), SCENARIO SWEEP_FILE))
            compare_file(a, b, value_get_text(path), changes);
    }
}
