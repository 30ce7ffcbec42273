/* Ordered maps: an array of pairs, plus a hash index above MAX_UNINDEXED_COUNT entries. */
#include "e2c/base/collections.h"
#include "e2c/base/value.h"

#include <string.h>

enum { MAX_UNINDEXED_COUNT = 8 };

struct map_index {
    size_t mask;
    size_t slots[]; /* a pair's index plus 1; 0 is an empty slot */
};

static uint64_t hash_combine(uint64_t hash, uint64_t input)
{
    hash = (hash ^ input) * 0x9e3779b97f4a7c15U;
    return hash ^ (hash >> 29);
}

/* Equal keys must have equal hashes, so 1, 1.0 and True all hash as a double. */
static uint64_t hash_key(const struct value *key)
{
    uint64_t hash = 1;
    if (key->type == VALUE_STRING) {
        for (size_t i = 0; i < key->string.length; i++)
            hash = hash_combine(hash, (unsigned char)key->string.text[i]);
    } else if (key->type == VALUE_LIST) {
        LIST_EACH (item, key)
            hash = hash_combine(hash, item->type == VALUE_LIST ? 0 : hash_key(item));
    } else {
        double number = value_as_float(key, value_as_bool(key, false));
        uint64_t bits = 0;
        if (number != 0)
            memcpy(&bits, &number, sizeof bits);
        hash = hash_combine(hash_combine(hash, bits), bits >> 32);
    }
    return hash;
}

/* Returns the slot that holds `key`, or the empty slot in which to insert it. */
static size_t *find_slot(const struct value *map, const struct value *key)
{
    struct map_index *index = map->map.index;
    size_t slot = hash_key(key) & index->mask;
    while (index->slots[slot] && !value_equal(map->map.pairs[index->slots[slot] - 1].key, key))
        slot = (slot + 1) & index->mask;
    return &index->slots[slot];
}

static void rebuild_index(struct value *map)
{
    free(STEAL(map->map.index));
    if (map->map.count <= MAX_UNINDEXED_COUNT)
        return;
    size_t size = 32;
    while (size < 3 * map->map.count)
        size *= 2;
    map->map.index = xcalloc(1, sizeof(struct map_index) + size * sizeof(size_t));
    map->map.index->mask = size - 1;
    for (size_t i = 0; i < map->map.count; i++)
        *find_slot(map, map->map.pairs[i].key) = i + 1;
}

struct pair *map_find(const struct value *map, const struct value *key)
{
    if (value_is(map, VALUE_MAP) && map->map.index) {
        size_t position = *find_slot(map, key);
        return position ? &map->map.pairs[position - 1] : nullptr;
    }
    MAP_EACH (each, map) {
        if (value_equal(each->key, key))
            return each;
    }
    return nullptr;
}

struct pair *map_find_text(const struct value *map, const char *key)
{
    const struct value probe = {.type = VALUE_STRING, .string = {(char *)key, strlen(key)}};
    return map_find(map, &probe);
}

struct value *map_get(const struct value *map, const char *key)
{
    const struct pair *pair = map_find_text(map, key);
    return pair ? pair->value : nullptr;
}

void map_put(struct value *map, struct value *key, struct value *value)
{
    struct pair *pair = map_find(map, key);
    if (pair) {
        value_unref(key);
        value_unref(pair->value);
        pair->value = value;
        return;
    }
    *APPEND(map->map.pairs, map->map.count) = (struct pair){key, value};
    if (map->map.index && 2 * map->map.count <= map->map.index->mask)
        *find_slot(map, key) = map->map.count;
    else
        rebuild_index(map);
}

/* Returns a new reference. Recent short keys are cached, so that maps with the same keys, such as
 * one for each node, share them and take half the memory. */
static struct value *intern_key(const char *text)
{
    constexpr size_t MAX_CACHED_LENGTH = 32;
    static struct value *cache[4096];
    const struct value probe = {.type = VALUE_STRING, .string = {(char *)text, strlen(text)}};
    if (probe.string.length > MAX_CACHED_LENGTH)
        return value_string(text);
    struct value **slot = &cache[hash_key(&probe) % ARRAY_LEN(cache)];
    if (!*slot || !value_equal(*slot, &probe)) {
        value_unref(*slot);
        *slot = value_string(text);
    }
    return value_ref(*slot);
}

void map_set(struct value *map, const char *key, struct value *value)
{
    if (value)
        map_put(map, intern_key(key), value);
}

void map_update(struct value *map, const struct value *from)
{
    MAP_EACH (each, from)
        map_put(map, value_ref(each->key), value_ref(each->value));
}

static bool remove_pair(struct value *map, struct pair *pair)
{
    if (!pair)
        return false;
    value_unref(pair->key);
    value_unref(pair->value);
    memmove(pair, pair + 1, (size_t)(map_end(map) - pair - 1) * sizeof *pair);
    map->map.count--;
    rebuild_index(map);
    return true;
}

bool map_remove(struct value *map, const char *key)
{
    return remove_pair(map, map_find_text(map, key));
}

bool map_remove_key(struct value *map, const struct value *key)
{
    return remove_pair(map, map_find(map, key));
}

const char *map_get_text(const struct value *map, const char *key)
{
    return value_get_text(map_get(map, key));
}

int64_t map_get_int(const struct value *map, const char *key, int64_t fallback)
{
    return value_as_int(map_get(map, key), fallback);
}

double map_get_float(const struct value *map, const char *key, double fallback)
{
    return value_as_float(map_get(map, key), fallback);
}

bool map_get_bool(const struct value *map, const char *key, bool fallback)
{
    return value_as_bool(map_get(map, key), fallback);
}

struct pair *map_begin(const struct value *map)
{
    return value_is(map, VALUE_MAP) ? map->map.pairs : nullptr;
}

struct pair *map_end(const struct value *map)
{
    struct pair *begin = map_begin(map);
    return begin ? begin + map->map.count : nullptr;
}
