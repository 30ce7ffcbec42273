/* The dynamic value type for YAML, templates, Lua and JSON. It has Python's semantics, as workflows
 * do: maps preserve insertion order and accept any scalar as a key.
 *
 * Values are reference-counted. Constructors return a new reference, getters return a borrowed one,
 * and functions that store a value take ownership of the reference. Getters return their fallback
 * for NULL or the wrong type, so lookups can be chained. A shared value is never modified. */
#pragma once

#include "e2c/base/buffer.h"
#include "e2c/base/error.h"

#include <stdint.h>

enum value_type {
    VALUE_NULL,
    VALUE_BOOL,
    VALUE_INT,
    VALUE_FLOAT,
    VALUE_STRING, /* any bytes, usually UTF-8; always followed by a NUL */
    VALUE_LIST,
    VALUE_MAP,
    VALUE_OBJECT,
};

struct value;

/* The operations of a VALUE_OBJECT. With `get` and `keys`, templates treat it as a lazy map. */
struct value_class {
    const char *name;
    void (*destroy)(void *data); /* optional */
    /* Returns 1 and a new reference in `out`, 0 if `key` does not exist, or -1 on error. */
    int (*get)(void *data, const char *key, struct value **out, struct error *err);
    struct value *(*keys)(void *data); /* returns a new list of strings */
};

struct pair {
    struct value *key;
    struct value *value;
};

struct value {
    enum value_type type;
    bool is_tuple; /* a list that prints in parentheses */
    /* Set only on strings read from the user's files. No other string is ever rendered, so a node's
     * output cannot inject templates. */
    bool is_template;
    /* A number or boolean that prints as its `spelling`, and equals that text: 3.10 is never 3.1.
     */
    bool is_verbatim;
    size_t references;
    struct source_location location; /* its position in a user's file */
    char *spelling; /* an unquoted YAML scalar that is not a string, as written; else NULL */
    union {
        bool boolean;
        int64_t integer;
        double real;
        struct {
            char *text;
            size_t length;
        } string;
        struct {
            struct value **items;
            size_t count;
        } list;
        struct {
            struct pair *pairs;
            size_t count;
            struct map_index *index;
        } map;
        struct {
            const struct value_class *class;
            void *data;
        } object;
    };
};

NEVER_NULL struct value *value_null(void);
NEVER_NULL struct value *value_bool(bool boolean);
NEVER_NULL struct value *value_int(int64_t integer);
NEVER_NULL struct value *value_float(double real);
struct value *value_string(const char *text); /* NULL for NULL, which MAP() omits */
NEVER_NULL struct value *value_bytes(const void *bytes, size_t length);
PRINTF_LIKE(1) NEVER_NULL struct value *value_printf(const char *format, ...);
NEVER_NULL struct value *value_from_buffer(struct buffer *buffer); /* resets `buffer` */
NEVER_NULL struct value *value_list(void);
NEVER_NULL struct value *value_strings(const char *const *texts); /* NULL-terminated */
NEVER_NULL struct value *value_map(void);
NEVER_NULL struct value *value_object(const struct value_class *class, void *data);

/* LIST(value_int(1), value_int(2)) and MAP({"rc", value_int(0)}, {"msg", value_string(text)}). Both
 * take ownership of their values and omit those that are NULL. */
struct field {
    const char *key;
    struct value *value;
};
#define LIST(...)                                                                                  \
    value_list_from_array((struct value *[]){__VA_ARGS__},                                         \
                          sizeof((struct value *[]){__VA_ARGS__}) / sizeof(struct value *))
#define MAP(...)                                                                                   \
    value_map_from_fields((struct field[]){__VA_ARGS__},                                           \
                          sizeof((struct field[]){__VA_ARGS__}) / sizeof(struct field))
NEVER_NULL struct value *value_list_from_array(struct value *const *items, size_t count);
NEVER_NULL struct value *value_map_from_fields(const struct field *fields, size_t count);

struct value *value_ref(const struct value *value); /* returns NULL for NULL */
void value_unref(struct value *value);
DEFINE_SCOPED(value, value_unref)
#define autovalue scoped(value)

/* Marks `scalar`, an unshared number or boolean or NULL, as verbatim and returns it. */
struct value *value_set_verbatim(struct value *scalar, const char *spelling);

/* Returns whether `value` is verbatim and its spelling differs from its canonical form. */
bool value_needs_spelling(const struct value *value);

/* Returns whether passing `value` to a program as a number would lose digits: true for a verbatim
 * 3.10, false for 1e-3. Such a value is passed as text. */
bool value_is_spelled_decimal(const struct value *value);

/* Returns a shallow copy of a list or map, or a new reference to any other value. */
struct value *value_copy(const struct value *value);

static inline bool value_is(const struct value *value, enum value_type type)
{
    return value && value->type == type;
}

const char *value_get_text(const struct value *value); /* NULL unless a string */
int64_t value_as_int(const struct value *value, int64_t fallback);
double value_as_float(const struct value *value, double fallback); /* also converts integers */
bool value_as_bool(const struct value *value, bool fallback);
size_t
value_get_count(const struct value *value); /* the item count of a list or map, otherwise 0 */

/* Returns "a string", "a list", etc., for messages. */
const char *value_get_type_name(const struct value *value);

/* Python's truthiness and equality: 1 == 1.0 == True, and map order is ignored. */
bool value_is_truthy(const struct value *value);
bool value_equal(const struct value *a, const struct value *b);

struct value *list_get(const struct value *list, size_t index); /* borrowed */
void list_add(struct value *list, struct value *item);
void list_insert(struct value *list, size_t index, struct value *item);
void list_remove(struct value *list, size_t index);
bool list_has_text(const struct value *list, const char *text);

struct value *map_get(const struct value *map, const char *key);         /* borrowed */
struct pair *map_find(const struct value *map, const struct value *key); /* borrowed */
struct pair *map_find_text(const struct value *map, const char *key);    /* borrowed */
/* No effect if `value` is NULL. */
void map_set(struct value *map, const char *key, struct value *value);
/* Takes ownership of both. */
void map_put(struct value *map, struct value *key, struct value *value);
void map_update(struct value *map, const struct value *from);
bool map_remove(struct value *map, const char *key);
bool map_remove_key(struct value *map, const struct value *key);

const char *map_get_text(const struct value *map, const char *key); /* NULL unless a string */
int64_t map_get_int(const struct value *map, const char *key, int64_t fallback);
double map_get_float(const struct value *map, const char *key, double fallback);
bool map_get_bool(const struct value *map, const char *key, bool fallback);

/* Neither iterates over NULL or a value of another type. Both support `break`. */
#define LIST_EACH(item, from)                                                                      \
    for (struct value **item##_at = list_begin(from), **item##_end = list_end(from),               \
                      *item = nullptr;                                                             \
         item##_at != item##_end && ((item) = *item##_at); item##_at++)
#define MAP_EACH(each, from)                                                                       \
    for (struct pair *each = map_begin(from), *each##_end = map_end(from); (each) != each##_end;   \
         (each)++)
struct value **list_begin(const struct value *list);
struct value **list_end(const struct value *list);
struct pair *map_begin(const struct value *map);
struct pair *map_end(const struct value *map);

/* The formats of Python's str() and repr(). Nesting deeper than 200 levels prints as "...". */
void value_print(struct buffer *out, const struct value *value);
void value_print_repr(struct buffer *out, const struct value *value);
void value_print_float(struct buffer *out, double real);
NEVER_NULL char *value_to_text(const struct value *value);
