/* Applies settings to a scenario's documents. Each collection on a path is copied first, since an
 * anchor may share it with other paths. */
#include "read.h"

#include "e2c/base/text.h"
#include "e2c/scenario/settings.h"

#include <ctype.h>
#include <string.h>

static const struct {
    const char *first_part;
    const char *stem;
} roots[] = {
    {"layers_services", "layers_services"},
    {"network", "network"},
    {"workflow", "workflow"},
    {"workflow_env", "workflow_env"},
    {"environment", "layers_services"},
    {"layers", "layers_services"},
    {"monitoring", "layers_services"},
    {"tolerance", "layers_services"},
    {"kwollect", "layers_services"},
    {"networks", "network"},
    {"events", "network"},
};

struct path_walk {
    struct scenario *scenario;
    const char *name;
    const char *provider;
    struct value *parts;
    struct value *value;        /* NULL removes the key */
    struct value *visited_keys; /* the keys visited so far, starting with the file's stem */
    size_t matches;
    bool is_ambiguous;
    struct error mismatch; /* why the last branch did not match */
};

/* Returns a deep copy of `value` that contains no template and has `location`, that of the
 * setting. */
static struct value *copy_as_data(const struct value *value, struct source_location location)
{
    struct value *copy = nullptr;
    if (value->type == VALUE_LIST) {
        copy = value_list();
        LIST_EACH (item, value)
            list_add(copy, copy_as_data(item, location));
    } else if (value->type == VALUE_MAP) {
        copy = value_map();
        MAP_EACH (each, value)
            map_put(copy, copy_as_data(each->key, location), copy_as_data(each->value, location));
    } else if (value->type == VALUE_STRING) {
        copy = value_bytes(value->string.text, value->string.length);
    } else {
        copy = value->type == VALUE_INT     ? value_int(value->integer)
               : value->type == VALUE_FLOAT ? value_float(value->real)
               : value->type == VALUE_BOOL  ? value_bool(value->boolean)
                                            : value_null();
        copy->spelling = xstrdup(value->spelling);
        copy->is_verbatim = value->is_verbatim;
    }
    copy->location = location;
    return copy;
}

static const char *get_path_part(const struct path_walk *walk, size_t depth)
{
    return value_get_text(list_get(walk->parts, depth));
}

static void descend_value(struct path_walk *walk, struct value **slot, size_t depth);

static void enter_key(struct path_walk *walk, struct value **slot, const char *key, size_t depth)
{
    list_add(walk->visited_keys, value_string(key));
    descend_value(walk, slot, depth);
    list_remove(walk->visited_keys, value_get_count(walk->visited_keys) - 1);
}

static struct pair *find_key(const struct value *map, const char *key)
{
    MAP_EACH (each, map) {
        if (text_equal(scalar_get_text(each->key), key))
            return each;
    }
    return nullptr;
}

static void add_key(const struct path_walk *walk, struct value *map, const char *key,
                    struct value *value)
{
    struct value *placed = value_string(key);
    placed->location = setting_get_location(walk->name);
    map_put(map, placed, value);
}

static void record_mismatch(struct path_walk *walk, const char *part, const struct value *choices)
{
    autofree char *visited_keys = text_join(walk->visited_keys, ".");
    autofree char *listed = text_join(choices, ", ");
    error_set(&walk->mismatch, "%s has no '%s'", visited_keys, part);
    if (*listed)
        error_hint(&walk->mismatch, "it has %.300s", listed);
}

static void record_missing_key(struct path_walk *walk, const struct value *map, const char *key)
{
    autovalue struct value *keys = value_list();
    MAP_EACH (each, map)
        list_add(keys, value_ref(each->key));
    record_mismatch(walk, key, keys);
}

static void set_key(struct path_walk *walk, struct value *map, const char *key)
{
    struct pair *pair = find_key(map, key);
    if (!pair && !walk->value) {
        record_missing_key(walk, map, key);
        return;
    }
    walk->matches++;
    if (!walk->value) {
        autovalue struct value *key_reference = value_ref(pair->key);
        map_remove_key(map, key_reference);
    } else if (pair) {
        value_unref(pair->value);
        pair->value = value_ref(walk->value);
    } else {
        add_key(walk, map, key, value_ref(walk->value));
        list_add(walk->scenario->new_keys,
                 MAP({"setting", value_string(walk->name)}, {"key", value_string(key)},
                     {"trail", value_copy(walk->visited_keys)},
                     {"owner", value_ref(map_get(map, "name"))}));
    }
}

/* Returns whether `key` is a map that a file may omit: that of a service or task, or of the testbed
 * of --on. */
static bool may_be_added(const struct path_walk *walk, const char *key)
{
    size_t level = value_get_count(walk->visited_keys);
    bool is_layers = text_equal(value_get_text(list_get(walk->visited_keys, 0)), "layers_services");
    if (!walk->value)
        return false;
    if (is_layers && level == 1)
        return text_is_one_of(key,
                              (const char *[]){"environment", "monitoring", "tolerance", nullptr});
    if (is_layers && level == 2)
        return text_equal(value_get_text(list_get(walk->visited_keys, 1)), "environment") &&
               text_equal(key, walk->provider);
    return level > 1 && text_equal(key, is_layers ? "env" : "vars");
}

static void descend_map(struct path_walk *walk, struct value *map, size_t depth)
{
    const char *part = get_path_part(walk, depth);
    bool is_last = depth + 1 == value_get_count(walk->parts);
    struct pair *services =
        value_get_count(walk->visited_keys) == 3 ? find_key(map, "services") : nullptr;
    if (text_equal(part, "*") && is_last) {
        error_set(&walk->mismatch, "a path must end in a key, not in '*'");
    } else if (services && !is_last && !find_key(map, part)) { /* a layer's services are implied */
        enter_key(walk, &services->value, "services", depth);
    } else if (is_last) {
        set_key(walk, map, part);
    } else if (text_equal(part, "*")) {
        MAP_EACH (each, map)
            enter_key(walk, &each->value, scalar_get_text(each->key) ?: "", depth + 1);
    } else {
        if (!find_key(map, part) && may_be_added(walk, part))
            add_key(walk, map, part, value_map());
        if (find_key(map, part))
            enter_key(walk, &find_key(map, part)->value, part, depth + 1);
        else
            record_missing_key(walk, map, part);
    }
}

static bool has_name(const struct value *item, const char *key, const char *part)
{
    const char *name = scalar_get_text(map_get(item, key));
    return name && part && (strcasecmp(name, part) == 0 || text_equal(part, "*"));
}

/* Returns the number of path components that select `item`, or 0 if it is not selected. */
static size_t count_matching_parts(const struct path_walk *walk, const struct value *item,
                                   size_t index, size_t depth)
{
    const char *part = get_path_part(walk, depth);
    bool has_ends = map_get(item, "src") && map_get(item, "dst") && get_path_part(walk, depth + 2);
    autofree char *position = xasprintf("%zu", index + 1);
    if (has_ends)
        return has_name(item, "src", part) && has_name(item, "dst", get_path_part(walk, depth + 1))
                   ? 2
                   : text_equal(part, position);
    if (isdigit((unsigned char)*part) && part[strspn(part, "0123456789")] == '\0')
        return text_equal(part, position);
    return text_equal(part, "*") || has_name(item, "name", part) || has_name(item, "hosts", part);
}

static struct value *describe_items(const struct value *list)
{
    struct value *names = value_list();
    LIST_EACH (item, list) {
        const char *name = scalar_get_text(map_get(item, "name") ?: map_get(item, "hosts"));
        const char *src = scalar_get_text(map_get(item, "src"));
        const char *dst = scalar_get_text(map_get(item, "dst"));
        size_t position = value_get_count(names) + 1;
        list_add(names, src && dst ? value_printf("%zu or [%s].[%s]", position, src, dst)
                        : name     ? value_printf("%zu or [%s]", position, name)
                                   : value_printf("%zu", position));
    }
    return names;
}

static void descend_list(struct path_walk *walk, struct value *list, size_t depth)
{
    const char *part = get_path_part(walk, depth);
    size_t match_count = 0;
    for (size_t i = value_get_count(list); i-- > 0;) {
        size_t used = count_matching_parts(walk, list_get(list, i), i, depth);
        if (used == 0)
            continue;
        autofree char *position = xasprintf("%zu", i + 1);
        bool is_many =
            text_equal(part, "*") || text_equal(get_path_part(walk, depth + used - 1), "*");
        walk->is_ambiguous |= ++match_count > 1 && !is_many;
        if (depth + used < value_get_count(walk->parts)) {
            enter_key(walk, &list->list.items[i], position, depth + used);
            continue;
        }
        walk->matches++;
        list_remove(list, i);
        if (walk->value)
            list_insert(list, i, value_ref(walk->value));
    }
    autovalue struct value *names = match_count == 0 ? describe_items(list) : nullptr;
    if (names)
        record_mismatch(walk, part, names);
}

static void descend_value(struct path_walk *walk, struct value **slot, size_t depth)
{
    struct value *shared = *slot;
    bool is_empty = shared->type == VALUE_NULL && walk->value;
    if (!is_empty && shared->type != VALUE_MAP && shared->type != VALUE_LIST) {
        record_mismatch(walk, get_path_part(walk, depth), nullptr);
        return;
    }
    *slot = is_empty ? value_map() : value_copy(shared);
    (*slot)->location = shared->location;
    value_unref(shared);
    if ((*slot)->type == VALUE_MAP)
        descend_map(walk, *slot, depth);
    else
        descend_list(walk, *slot, depth);
}

[[nodiscard]] static const char *find_stem(const char *first_part, struct error *err)
{
    const char *known[ARRAY_LEN(roots) + 1] = {0};
    for (size_t i = 0; i < ARRAY_LEN(roots); i++) {
        if (text_equal(first_part, roots[i].first_part))
            return roots[i].stem;
        known[i] = roots[i].first_part;
    }
    autovalue struct value *names = value_strings(known);
    autofree char *listed = text_join(names, ", ");
    const char *closest = text_find_closest(first_part, known);
    error_set(err, "a path cannot begin with '%s'", first_part);
    error_hint(err, closest ? "did you mean '%s'?" : "it begins with one of %s", closest ?: listed);
    return nullptr;
}

[[nodiscard]] static int follow_path(struct path_walk *walk, struct error *err)
{
    const char *stem = find_stem(get_path_part(walk, 0), err);
    if (!stem)
        return -1;
    struct value *documents = walk->scenario->documents;
    if (!map_get(documents, stem) && walk->value && text_equal(stem, "network"))
        map_set(documents, stem, value_map());
    struct pair *file = map_find_text(documents, stem);
    if (file)
        enter_key(walk, &file->value, stem, text_equal(stem, get_path_part(walk, 0)));
    else
        error_set(&walk->mismatch, "the scenario has no %s.yaml", stem);
    if (walk->is_ambiguous) {
        error_set(err, "several items have that name");
        return error_hint(err, "pick one by its position, from 1, or all with '*'");
    }
    if (walk->matches > 0 || text_ends_with(walk->name, "?"))
        return 0;
    return walk->mismatch.message ? error_copy(err, &walk->mismatch)
                                  : error_set(err, "it matches nothing");
}

static void apply_path(struct scenario *scenario, const char *name, const struct value *value,
                       const char *provider, struct diagnostics *diagnostics)
{
    autovalue struct value *parts = setting_split_path(name);
    autovalue struct value *visited_keys = value_list();
    struct path_walk walk = {.scenario = scenario,
                             .name = name,
                             .provider = provider,
                             .parts = parts,
                             .value = value->type == VALUE_NULL ? nullptr : (struct value *)value,
                             .visited_keys = visited_keys};
    autoerror struct error err = {0};
    if (list_has_text(parts, "") || value_get_count(parts) < 2)
        error_set(&err, "a path is a list of keys separated by dots");
    if (err.message || follow_path(&walk, &err) < 0) {
        error_locate(&err, setting_get_location(name));
        diagnose_error(diagnostics, &err);
    }
    error_clear(&walk.mismatch);
}

void settings_apply(struct scenario *scenario, const struct scenario_options *options,
                    struct diagnostics *diagnostics)
{
    MAP_EACH (each, options->settings) {
        const char *name = value_get_text(each->key);
        autovalue struct value *value = copy_as_data(each->value, setting_get_location(name));
        autofree char *variable = setting_is_variable(name) ? setting_get_last_key(name) : nullptr;
        if (variable)
            map_set(scenario->variables, variable, STEAL(value));
        else
            apply_path(scenario, name, value, options->provider, diagnostics);
    }
}
