#include "e2c/base/collections.h"

#include <string.h>

static struct value *ensure_member(struct value *map, const char *key, enum value_type type)
{
    struct value *member = map_get(map, key);
    if (!value_is(member, type)) {
        member = type == VALUE_MAP ? value_map() : value_list();
        map_set(map, key, member);
    }
    return member;
}

struct value *map_ensure_list(struct value *map, const char *key)
{
    return ensure_member(map, key, VALUE_LIST);
}

struct value *map_ensure_map(struct value *map, const char *key)
{
    return ensure_member(map, key, VALUE_MAP);
}

void list_sort(struct value *list, int (*compare)(const void *, const void *))
{
    if (value_is(list, VALUE_LIST) && list->list.count > 1)
        qsort(list->list.items, list->list.count, sizeof(struct value *), compare);
}

static int compare_texts(const void *left, const void *right)
{
    return strcmp(value_get_text(*(struct value *const *)left),
                  value_get_text(*(struct value *const *)right));
}

void list_sort_texts(struct value *strings)
{
    list_sort(strings, compare_texts);
}
