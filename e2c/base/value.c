/* Reference counting, scalars and lists. Maps are in map.c. */
#include "e2c/base/value.h"

#include <string.h>

/* Only a list that contains itself nests deeper. */
enum { MAX_COMPARE_DEPTH = 500 };

static struct value *allocate_value(struct value fields)
{
    struct value *value = xmalloc(sizeof *value);
    *value = fields;
    value->references = 1;
    return value;
}

struct value *value_null(void)
{
    return allocate_value((struct value){.type = VALUE_NULL});
}

struct value *value_bool(bool boolean)
{
    return allocate_value((struct value){.type = VALUE_BOOL, .boolean = boolean});
}

struct value *value_int(int64_t integer)
{
    return allocate_value((struct value){.type = VALUE_INT, .integer = integer});
}

struct value *value_float(double real)
{
    return allocate_value((struct value){.type = VALUE_FLOAT, .real = real});
}

struct value *value_set_verbatim(struct value *scalar, const char *spelling)
{
    if (scalar) {
        free(scalar->spelling);
        scalar->spelling = xstrdup(spelling);
        scalar->is_verbatim = true;
    }
    return scalar;
}

struct value *value_from_buffer(struct buffer *buffer)
{
    size_t length = buffer->length;
    return allocate_value(
        (struct value){.type = VALUE_STRING, .string = {buffer_steal(buffer), length}});
}

struct value *value_bytes(const void *bytes, size_t length)
{
    /* The text follows the value, which saves an allocation and its overhead. */
    struct value *value = xmalloc(sizeof *value + length + 1);
    char *text = (char *)(value + 1);
    if (length)
        memcpy(text, bytes, length);
    text[length] = '\0';
    *value = (struct value){.type = VALUE_STRING, .references = 1, .string = {text, length}};
    return value;
}

struct value *value_string(const char *text)
{
    return text ? value_bytes(text, strlen(text)) : nullptr;
}

struct value *value_printf(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    autofree char *text = xvasprintf(format, args);
    va_end(args);
    return value_bytes(text, strlen(text));
}

struct value *value_list(void)
{
    return allocate_value((struct value){.type = VALUE_LIST, .list = {0}});
}

struct value *value_list_from_array(struct value *const *items, size_t count)
{
    struct value *list = value_list();
    for (size_t i = 0; i < count; i++)
        list_add(list, items[i]);
    return list;
}

struct value *value_strings(const char *const *texts)
{
    struct value *list = value_list();
    for (; *texts; texts++)
        list_add(list, value_string(*texts));
    return list;
}

struct value *value_map(void)
{
    return allocate_value((struct value){.type = VALUE_MAP, .map = {0}});
}

struct value *value_map_from_fields(const struct field *fields, size_t count)
{
    struct value *map = value_map();
    for (size_t i = 0; i < count; i++)
        map_set(map, fields[i].key, fields[i].value);
    return map;
}

struct value *value_object(const struct value_class *class, void *data)
{
    return allocate_value((struct value){.type = VALUE_OBJECT, .object = {class, data}});
}

struct value *value_ref(const struct value *value)
{
    struct value *shared = (struct value *)value;
    if (shared)
        shared->references++;
    return shared;
}

void value_unref(struct value *value)
{
    if (!value || --value->references > 0)
        return;
    if (value->type == VALUE_STRING) {
        if (value->string.text != (char *)(value + 1))
            free(value->string.text);
    } else if (value->type == VALUE_LIST) {
        LIST_EACH (item, value)
            value_unref(item);
        free(value->list.items);
    } else if (value->type == VALUE_MAP) {
        MAP_EACH (each, value) {
            value_unref(each->key);
            value_unref(each->value);
        }
        free(value->map.pairs);
        free(value->map.index);
    } else if (value->type == VALUE_OBJECT && value->object.class->destroy) {
        value->object.class->destroy(value->object.data);
    }
    free(value->spelling);
    free(value);
}

struct value *value_copy(const struct value *value)
{
    if (!value_is(value, VALUE_LIST) && !value_is(value, VALUE_MAP))
        return value_ref(value);
    struct value *copy = value->type == VALUE_LIST ? value_list() : value_map();
    copy->location = value->location;
    copy->is_tuple = value->is_tuple;
    LIST_EACH (item, value)
        list_add(copy, value_ref(item));
    map_update(copy, value);
    return copy;
}

const char *value_get_text(const struct value *value)
{
    return value_is(value, VALUE_STRING) ? value->string.text : nullptr;
}

int64_t value_as_int(const struct value *value, int64_t fallback)
{
    return value_is(value, VALUE_INT) ? value->integer : fallback;
}

double value_as_float(const struct value *value, double fallback)
{
    if (value_is(value, VALUE_INT))
        return (double)value->integer;
    return value_is(value, VALUE_FLOAT) ? value->real : fallback;
}

bool value_as_bool(const struct value *value, bool fallback)
{
    return value_is(value, VALUE_BOOL) ? value->boolean : fallback;
}

size_t value_get_count(const struct value *value)
{
    if (value_is(value, VALUE_LIST))
        return value->list.count;
    return value_is(value, VALUE_MAP) ? value->map.count : 0;
}

const char *value_get_type_name(const struct value *value)
{
    static const char *const names[] = {
        [VALUE_NULL] = "nothing",   [VALUE_BOOL] = "a boolean",   [VALUE_INT] = "an integer",
        [VALUE_FLOAT] = "a number", [VALUE_STRING] = "a string",  [VALUE_LIST] = "a list",
        [VALUE_MAP] = "a map",      [VALUE_OBJECT] = "an object",
    };
    return names[value ? value->type : VALUE_NULL];
}

bool value_is_truthy(const struct value *value)
{
    switch (value ? value->type : VALUE_NULL) {
    case VALUE_BOOL:
        return value->boolean;
    case VALUE_INT:
        return value->integer != 0;
    case VALUE_FLOAT:
        return value->real != 0;
    case VALUE_STRING:
        return value->string.length > 0;
    case VALUE_LIST:
    case VALUE_MAP:
        return value_get_count(value) > 0;
    case VALUE_OBJECT:
        return true;
    default:
        return false;
    }
}

/* A long double holds every int64_t and every double exactly. */
static bool convert_to_number(const struct value *value, long double *number)
{
    if (value->type == VALUE_BOOL)
        *number = value->boolean;
    else if (value->type == VALUE_INT)
        *number = (long double)value->integer;
    else if (value->type == VALUE_FLOAT)
        *number = value->real;
    else
        return false;
    return true;
}

static bool is_spelled_as(const struct value *scalar, const struct value *text)
{
    return scalar->is_verbatim && value_get_text(text) &&
           strcmp(scalar->spelling, value_get_text(text)) == 0;
}

static bool compare_to_depth(const struct value *a, const struct value *b, int depth);

static bool members_equal(const struct value *a, const struct value *b, int depth)
{
    if (a == b)
        return true;
    if (depth == 0 || value_get_count(a) != value_get_count(b) || a->is_tuple != b->is_tuple)
        return false;
    size_t index = 0;
    LIST_EACH (item, a) {
        if (!compare_to_depth(item, list_get(b, index++), depth - 1))
            return false;
    }
    MAP_EACH (each, a) {
        const struct pair *other = map_find(b, each->key);
        if (!other || !compare_to_depth(each->value, other->value, depth - 1))
            return false;
    }
    return true;
}

static bool compare_to_depth(const struct value *a, const struct value *b, int depth)
{
    long double left = 0;
    long double right = 0;
    if (!a || !b)
        return a == b;
    if (convert_to_number(a, &left) && convert_to_number(b, &right))
        return left == right;
    if (a->type != b->type)
        return is_spelled_as(a, b) || is_spelled_as(b, a);
    if (a->type == VALUE_STRING)
        return a->string.length == b->string.length &&
               memcmp(a->string.text, b->string.text, a->string.length) == 0;
    if (a->type == VALUE_OBJECT)
        return a == b;
    return a->type == VALUE_NULL || members_equal(a, b, depth);
}

bool value_equal(const struct value *a, const struct value *b)
{
    return compare_to_depth(a, b, MAX_COMPARE_DEPTH);
}

struct value *list_get(const struct value *list, size_t index)
{
    return value_is(list, VALUE_LIST) && index < list->list.count ? list->list.items[index]
                                                                  : nullptr;
}

void list_add(struct value *list, struct value *item)
{
    if (item)
        *APPEND(list->list.items, list->list.count) = item;
}

void list_insert(struct value *list, size_t index, struct value *item)
{
    size_t following = list->list.count - index;
    list_add(list, item);
    struct value **slot = &list->list.items[index];
    memmove(slot + 1, slot, following * sizeof(struct value *));
    *slot = item;
}

void list_remove(struct value *list, size_t index)
{
    struct value **slot = &list->list.items[index];
    value_unref(*slot);
    memmove(slot, slot + 1, (--list->list.count - index) * sizeof(struct value *));
}

bool list_has_text(const struct value *list, const char *text)
{
    LIST_EACH (item, list) {
        if (item->type == VALUE_STRING && strcmp(item->string.text, text) == 0)
            return true;
    }
    return false;
}

struct value **list_begin(const struct value *list)
{
    return value_is(list, VALUE_LIST) ? list->list.items : nullptr;
}

struct value **list_end(const struct value *list)
{
    struct value **begin = list_begin(list);
    return begin ? begin + list->list.count : nullptr;
}
