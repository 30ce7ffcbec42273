/* Grouping and sorting values. */
#pragma once

#include "e2c/base/value.h"

/* Returns the list or map under `key`, borrowed. Inserts an empty one if `key` is missing or has
 * another type. */
NEVER_NULL struct value *map_ensure_list(struct value *map, const char *key);
NEVER_NULL struct value *map_ensure_map(struct value *map, const char *key);

/* Sorts in place with qsort(); `compare` receives pointers to `struct value *`. */
void list_sort(struct value *list, int (*compare)(const void *, const void *));
void list_sort_texts(struct value *strings); /* in strcmp() order */
