/* The turns of a transfer, as items. */
#include "parts.h"

#include "e2c/base/paths.h"
#include "e2c/base/text.h"

#include <string.h>

enum { LISTING_LIMIT = 20000000 };

void tree_listing_clear(struct tree_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        free(listing->entries[i].name);
        free(listing->entries[i].target);
    }
    free(listing->entries);
    *listing = (struct tree_listing){0};
}

int tree_pause(const struct tree_side *side, size_t step, struct error *err)
{
    return side->pause && step % TREE_BATCH == 0 ? side->pause(err) : 0;
}

static struct value *entry_to_value(const struct tree_entry *entry)
{
    return LIST(value_string(entry->name), value_int(entry->mode), value_int(entry->size),
                value_int(entry->modified.tv_sec), value_int(entry->modified.tv_nsec),
                value_int(entry->uid), value_int(entry->gid), value_string(entry->target));
}

[[nodiscard]] static int add_entry(struct tree_listing *listing, const struct value *item,
                                   struct error *err)
{
    int64_t numbers[6];
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        numbers[i] = value_as_int(list_get(item, i + 1), 0);
    const char *name = value_get_text(list_get(item, 0)) ?: "";
    const char *target = value_get_text(list_get(item, 7));
    mode_t mode = (mode_t)numbers[0] & (S_IFMT | MODE_BITS);
    bool is_top = text_equal(name, ".") && S_ISDIR(mode);
    if (!(is_top || path_is_safe_relative(name)) || !target != !S_ISLNK(mode))
        return error_set(err, "the other side listed '%s', which is no name in the tree", name);
    if (listing->count >= LISTING_LIMIT)
        return error_set(err, "the tree has more than %d entries", LISTING_LIMIT);
    *APPEND(listing->entries, listing->count) = (struct tree_entry){
        xstrdup(name),        xstrdup(target),      mode, numbers[1], {numbers[2], numbers[3]},
        (uint32_t)numbers[4], (uint32_t)numbers[5],
    };
    return 0;
}

/* Owners are sent by name if both sides know it, as with rsync. Returns a map from id to name. */
static struct value *map_ids_to_names(const struct tree_source *source, bool is_group)
{
    struct value *names = value_map();
    if (!(is_group ? source->options->group : source->options->owner) ||
        source->options->numeric_ids)
        return names;
    for (size_t i = 0; i < source->listing.count; i++) {
        const struct tree_entry *entry = &source->listing.entries[i];
        autovalue struct value *id = value_int(is_group ? entry->gid : entry->uid);
        if (id->integer == 0 || map_find(names, id))
            continue;
        autofree char *name = source->side->get_name(is_group, (uint32_t)id->integer);
        map_put(names, STEAL(id), value_string(name) ?: value_null());
    }
    return names;
}

static void translate_ids(const struct tree_side *side, struct tree_listing *listing,
                          const struct value *names, bool is_group)
{
    autovalue struct value *local_ids = value_map();
    MAP_EACH (pair, names) {
        const char *name = value_get_text(pair->value);
        int64_t id = name ? side->get_id(is_group, name) : -1;
        if (id >= 0)
            map_put(local_ids, value_ref(pair->key), value_int(id));
    }
    for (size_t i = 0; value_get_count(local_ids) > 0 && i < listing->count; i++) {
        uint32_t *id = is_group ? &listing->entries[i].gid : &listing->entries[i].uid;
        autovalue struct value *remote_id = value_int(*id);
        const struct pair *pair = map_find(local_ids, remote_id);
        if (pair)
            *id = (uint32_t)pair->value->integer;
    }
}

[[nodiscard]] static int send_listing(const struct tree_source *source, struct error *err)
{
    const struct tree_side *side = source->side;
    for (size_t i = 0; i < source->listing.count;) {
        struct value *batch = value_list();
        while (i < source->listing.count && value_get_count(batch) < TREE_BATCH)
            list_add(batch, entry_to_value(&source->listing.entries[i++]));
        if (side->write(side->context, batch, err) < 0)
            return -1;
    }
    struct value *end =
        MAP({"users", map_ids_to_names(source, false)}, {"groups", map_ids_to_names(source, true)},
            {"is_partial", value_bool(value_get_count(source->problems) > 0)});
    return side->write(side->context, end, err);
}

char *tree_report_get_changes(const struct value *report, struct error *err)
{
    const char *changes = map_get_text(report, "changes");
    if (!changes)
        error_set(err, "the receiver's report has no list of changes");
    return xstrdup(changes);
}

char *tree_send(const struct tree_side *side, const char *source,
                const struct tree_options *options, struct error *err)
{
    scoped(tree_source) struct tree_source *tree = tree_source_create(side, source, options, err);
    if (!tree || send_listing(tree, err) < 0)
        return nullptr;
    autovalue struct value *requested = value_list();
    const struct value *item = nullptr;
    while (value_is(item = side->read(side->context, err), VALUE_LIST)) {
        LIST_EACH (request, item)
            list_add(requested, value_ref(request));
        if (value_get_count(requested) > tree->listing.count) {
            error_set(err, "the other side asked for more files than were offered");
            return nullptr;
        }
    }
    if (!item || tree_source_read(tree, requested, side->write, side->context, err) < 0 ||
        side->write(side->context, value_map(), err) < 0)
        return nullptr;
    const struct value *report = side->read(side->context, err);
    return report && tree_source_finish(tree, err) == 0 ? tree_report_get_changes(report, err)
                                                        : nullptr;
}

/* Returns whether the listing is partial, or -1. */
[[nodiscard]] static int receive_listing(const struct tree_side *side, struct tree_listing *listing,
                                         struct error *err)
{
    const struct value *item = nullptr;
    while (value_is(item = side->read(side->context, err), VALUE_LIST)) {
        LIST_EACH (entry, item) {
            if (add_entry(listing, entry, err) < 0)
                return -1;
        }
    }
    if (!item)
        return -1;
    translate_ids(side, listing, map_get(item, "users"), false);
    translate_ids(side, listing, map_get(item, "groups"), true);
    return map_get_bool(item, "is_partial", false);
}

[[nodiscard]] static int send_requested(const struct tree_side *side, const struct value *requested,
                                        struct error *err)
{
    for (size_t i = 0; i < value_get_count(requested);) {
        struct value *batch = value_list();
        while (i < value_get_count(requested) && value_get_count(batch) < TREE_BATCH)
            list_add(batch, value_ref(list_get(requested, i++)));
        if (side->write(side->context, batch, err) < 0)
            return -1;
    }
    return side->write(side->context, value_map(), err);
}

char *tree_receive(const struct tree_side *side, const char *destination,
                   const struct tree_options *options, struct error *err)
{
    [[gnu::cleanup(tree_listing_clear)]] struct tree_listing listing = {0};
    int is_partial = receive_listing(side, &listing, err);
    if (is_partial < 0)
        return nullptr;
    scoped(tree_target) struct tree_target *target =
        tree_target_create(side, destination, options, &listing, is_partial, err);
    autovalue struct value *requested = target ? tree_target_prepare(target, err) : nullptr;
    if (!requested || send_requested(side, requested, err) < 0)
        return nullptr;
    const struct value *item = nullptr;
    while (value_is(item = side->read(side->context, err), VALUE_LIST)) {
        if (tree_target_write(target, item, err) < 0)
            return nullptr;
    }
    autofree char *changes = item ? tree_target_finish(target, err) : nullptr;
    if (!changes || side->write(side->context, MAP({"changes", value_string(changes)}), err) < 0)
        return nullptr;
    return STEAL(changes);
}

[[nodiscard]] static int write_directly(void *target, struct value *pieces, struct error *err)
{
    autovalue struct value *owned_value = pieces;
    return tree_target_write(target, owned_value, err);
}

char *tree_copy(const struct tree_side *side, const char *source, const char *destination,
                const struct tree_options *options, struct error *err)
{
    scoped(tree_source) struct tree_source *tree = tree_source_create(side, source, options, err);
    if (!tree)
        return nullptr;
    scoped(tree_target) struct tree_target *target = tree_target_create(
        side, destination, options, &tree->listing, value_get_count(tree->problems) > 0, err);
    autovalue struct value *requested = target ? tree_target_prepare(target, err) : nullptr;
    if (!requested || tree_source_read(tree, requested, write_directly, target, err) < 0)
        return nullptr;
    autofree char *changes = tree_target_finish(target, err);
    return changes && tree_source_finish(tree, err) == 0 ? STEAL(changes) : nullptr;
}
