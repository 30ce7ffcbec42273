/* Converts messages to values and back, by their descriptors. codec.c turns values into bytes. */
#include "e2c/protocol/message.h"

#include "e2c/base/text.h"
#include "e2c/protocol/frame.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#define DEFINE_TYPE(name, c_type, kind)                                                            \
    const struct message_type *message_get_##name##_type(void)                                     \
    {                                                                                              \
        static const struct message_type type = {#name, kind, sizeof(c_type)};                     \
        return &type;                                                                              \
    }
MESSAGE_NUMBER_TYPES(DEFINE_TYPE)
MESSAGE_POINTER_TYPES(DEFINE_TYPE)

static_assert(sizeof(size_t) == sizeof(int64_t));

/* The object of type `c_type` that is `offset` bytes into `base`. */
#define MEMBER(c_type, base, offset) (*(typeof(c_type) *)((char *)(base) + (offset)))

static bool is_number(const struct message_type *type)
{
    return type->kind < TYPE_TEXT;
}

/* Storage */

void *message_store_value(struct value **storage, struct value *value)
{
    if (!*storage)
        *storage = value_list();
    list_add(*storage, value);
    return value;
}

void *message_store_memory(struct value **storage, void *memory)
{
    static const struct value_class memory_class = {"memory", free};
    if (memory)
        message_store_value(storage, value_object(&memory_class, memory));
    return memory;
}

void message_clear(void *fields)
{
    value_unref(STEAL(MEMBER(struct value *, fields, 0)));
}

void message_copy(void *destination, struct message_ref source)
{
    value_ref(MEMBER(struct value *, source.fields, 0));
    message_clear(destination);
    memmove(destination, source.fields, source.type->size);
}

struct message_ref message_create(const struct message_type *type)
{
    return (struct message_ref){type, xcalloc(1, type->size)};
}

void message_destroy(struct message_ref *message)
{
    if (message->fields)
        message_clear(message->fields);
    free(message->fields);
    *message = (struct message_ref){0};
}

const void *message_cast(const struct message_type *type, struct message_ref ref)
{
    assert(!ref.type || ref.type == type);
    return ref.fields;
}

/* Encoding */

/* Returns NULL for a NULL pointer. */
static struct value *encode_element(const struct message_type *type, const void *element)
{
    switch (type->kind) {
    case TYPE_BOOLEAN:
        return value_bool(MEMBER(bool, element, 0));
    case TYPE_INT32:
        return value_int(MEMBER(int32_t, element, 0));
    case TYPE_UINT16:
        return value_int(MEMBER(uint16_t, element, 0));
    case TYPE_INT64:
    case TYPE_UINT64:
    case TYPE_SIZE:
        return value_int(MEMBER(int64_t, element, 0));
    case TYPE_REAL:
        return value_float(MEMBER(double, element, 0));
    case TYPE_TEXT:
        return value_string(MEMBER(const char *, element, 0));
    case TYPE_BYTES: {
        const struct byte_span *span = element;
        return value_bytes(span->data ?: "", span->length);
    }
    case TYPE_MESSAGE:
        return message_to_value((struct message_ref){type, (void *)element});
    default:
        return value_ref(MEMBER(const struct value *, element, 0));
    }
}

/* Returns NULL for an absent field. */
static struct value *encode_field(const struct message_field *field, const void *fields)
{
    const struct message_type *type = field->get_type();
    const char *member = (const char *)fields + field->offset;
    if (field->label == FIELD_REQUIRED)
        return encode_element(type, member);
    if (field->label == FIELD_OPTIONAL && is_number(type))
        return MEMBER(bool, member, type->size) ? encode_element(type, member) : nullptr;
    const char *target = MEMBER(const char *, member, 0);
    if (field->label == FIELD_OPTIONAL)
        return target ? encode_element(type, type->kind == TYPE_MESSAGE ? target : member)
                      : nullptr;
    struct value *list = value_list();
    for (size_t i = 0; i < MEMBER(size_t, fields, field->count_offset); i++)
        list_add(list, encode_element(type, target + i * type->size) ?: value_null());
    return list;
}

struct value *message_to_value(struct message_ref message)
{
    struct value *map = value_map();
    for (const struct message_field *field = message.type->fields; field->name; field++)
        map_set(map, field->name, encode_field(field, message.fields));
    return map;
}

void message_encode(struct buffer *out, struct message_ref message)
{
    autovalue struct value *value = message_to_value(message);
    wire_encode(out, value);
}

/* Decoding */

static bool is_string_list(const struct value *value)
{
    LIST_EACH (item, value) {
        if (item->type != VALUE_STRING)
            return false;
    }
    return value->type == VALUE_LIST;
}

static bool has_type(const struct value *value, const struct message_type *type)
{
    switch (type->kind) {
    case TYPE_BOOLEAN:
        return value->type == VALUE_BOOL;
    case TYPE_REAL:
        return value->type == VALUE_FLOAT || value->type == VALUE_INT;
    case TYPE_TEXT:
    case TYPE_BYTES:
        return value->type == VALUE_STRING;
    case TYPE_STRINGS:
        return is_string_list(value);
    case TYPE_MAP:
    case TYPE_MESSAGE:
        return value->type == VALUE_MAP;
    case TYPE_VALUE:
        return true;
    default:
        return value->type == VALUE_INT;
    }
}

/* Returns whether the integer fits. A uint64 travels as the int64 with the same bits. */
static bool store_integer(enum type_kind kind, void *element, int64_t integer)
{
    if (kind == TYPE_INT32)
        return (MEMBER(int32_t, element, 0) = (int32_t)integer) == integer;
    if (kind == TYPE_UINT16)
        return (MEMBER(uint16_t, element, 0) = (uint16_t)integer) == integer;
    MEMBER(int64_t, element, 0) = integer;
    return kind != TYPE_SIZE || integer >= 0;
}

[[nodiscard]] static int decode_fields(struct message_ref message, const struct value *map,
                                       struct value **storage, struct error *err);

[[nodiscard]] static int decode_element(const struct message_type *type, void *element,
                                        const struct value *value, struct value **storage,
                                        struct error *err)
{
    if (!has_type(value, type))
        return error_set(err, "expected %s, got %s", type->name, value_get_type_name(value));
    /* Only these are kept, since the tree with its keys is several times larger. */
    if (!is_number(type) && type->kind != TYPE_MESSAGE)
        message_store_value(storage, value_ref(value));
    switch (type->kind) {
    case TYPE_BOOLEAN:
        MEMBER(bool, element, 0) = value->boolean;
        return 0;
    case TYPE_REAL:
        MEMBER(double, element, 0) = value_as_float(value, 0);
        return 0;
    case TYPE_TEXT:
        if (strlen(value->string.text) != value->string.length)
            return error_set(err, "the text holds a NUL byte");
        MEMBER(const char *, element, 0) = value->string.text;
        return 0;
    case TYPE_BYTES:
        MEMBER(struct byte_span, element, 0) =
            (struct byte_span){value->string.text, value->string.length};
        return 0;
    case TYPE_STRINGS:
    case TYPE_MAP:
    case TYPE_VALUE:
        MEMBER(const struct value *, element, 0) = value;
        return 0;
    case TYPE_MESSAGE:
        return decode_fields((struct message_ref){type, element}, value, storage, err);
    default:
        if (!store_integer(type->kind, element, value->integer))
            return error_set(err, "%" PRId64 " is out of range for %s", value->integer, type->name);
        return 0;
    }
}

/* Points `*member` to a new array of `count` elements, and returns the array. */
static char *allocate_elements(const struct message_type *type, void *member, size_t count,
                               struct value **storage)
{
    char *elements = count ? message_store_memory(storage, xcalloc(count, type->size)) : nullptr;
    return MEMBER(char *, member, 0) = elements;
}

[[nodiscard]] static int decode_field(const struct message_field *field, void *fields,
                                      const struct value *value, struct value **storage,
                                      struct error *err)
{
    const struct message_type *type = field->get_type();
    char *member = (char *)fields + field->offset;
    if (field->label == FIELD_OPTIONAL && is_number(type))
        MEMBER(bool, member, type->size) = true;
    if (field->label == FIELD_OPTIONAL && type->kind == TYPE_MESSAGE)
        member = allocate_elements(type, member, 1, storage);
    if (field->label != FIELD_REPEATED)
        return decode_element(type, member, value, storage, err);

    if (value->type != VALUE_LIST)
        return error_set(err, "expected a list, got %s", value_get_type_name(value));
    size_t count = MEMBER(size_t, fields, field->count_offset) = value->list.count;
    char *elements = allocate_elements(type, member, count, storage);
    for (size_t i = 0; i < count; i++) {
        if (decode_element(type, elements + i * type->size, list_get(value, i), storage, err) < 0)
            return error_wrap(err, "item %zu", i);
    }
    return 0;
}

static const struct message_field *find_field(const struct message_type *type,
                                              const struct value *key)
{
    for (const struct message_field *field = type->fields; field->name; field++) {
        if (text_equal(field->name, value_get_text(key)) &&
            strlen(field->name) == key->string.length)
            return field;
    }
    return nullptr;
}

static int reject_key(const struct value *key, struct error *err)
{
    enum { MAX_NAME_LENGTH = 60 };
    const char *name = value_get_text(key) ?: "";
    autobuffer struct buffer printable = {0};
    text_add_printable(&printable, name, strnlen(name, MAX_NAME_LENGTH));
    return error_set(err, "unknown field '%s'", buffer_get_text(&printable));
}

static int decode_fields(struct message_ref message, const struct value *map,
                         struct value **storage, struct error *err)
{
    size_t known_count = 0;
    for (const struct message_field *field = message.type->fields; field->name; field++) {
        const struct value *value = map_get(map, field->name);
        if (!value && field->label != FIELD_OPTIONAL)
            return error_set(err, "missing field '%s'", field->name);
        if (value && decode_field(field, message.fields, value, storage, err) < 0)
            return error_wrap(err, "%s", field->name);
        known_count += value != nullptr;
    }
    MAP_EACH (entry, known_count < value_get_count(map) ? map : nullptr) {
        if (!find_field(message.type, entry->key))
            return reject_key(entry->key, err);
    }
    return 0;
}

static void reset_message(struct message_ref message)
{
    message_clear(message.fields);
    memset(message.fields, 0, message.type->size);
}

int message_from_value(struct message_ref message, const struct value *value, struct error *err)
{
    autovalue struct value *shared =
        value_ref(value) ?: value_null(); /* it may be in the old storage */
    reset_message(message);
    struct value **storage = message.fields;

    if (decode_element(message.type, message.fields, shared, storage, err) == 0)
        return 0;
    reset_message(message);
    return error_wrap(err, "malformed %s", message.type->name);
}

struct message_ref message_clone(struct message_ref source)
{
    autovalue struct value *value = message_to_value(source);
    struct message_ref clone = message_create(source.type);
    autoerror struct error err = {0};
    [[maybe_unused]] int result = message_from_value(clone, value, &err);
    assert(result == 0);
    return clone;
}

int message_decode(struct message_ref message, const char *bytes, size_t length, struct error *err)
{
    autovalue struct value *value = wire_decode(bytes, length, err);
    if (value)
        return message_from_value(message, value, err);
    reset_message(message);
    return -1;
}

/* Returns 1 if `argument` named a field, 0 if not, or -1. */
[[nodiscard]] static int update_field(struct message_ref message, const struct pair *argument,
                                      struct value **storage, struct error *err)
{
    const struct message_field *field = find_field(message.type, argument->key);
    if (field)
        return decode_field(field, message.fields, argument->value, storage, err) < 0
                   ? error_wrap(err, "%s", field->name)
                   : 1;
    int result = 0;
    for (field = message.type->fields; field->name && result == 0; field++) {
        struct message_ref nested = {field->get_type(), (char *)message.fields + field->offset};
        if (field->label == FIELD_REQUIRED && nested.type->kind == TYPE_MESSAGE)
            result = update_field(nested, argument, storage, err);
    }
    return result;
}

int message_update(struct message_ref message, const struct value *arguments, struct error *err)
{
    struct value **storage = message.fields;

    MAP_EACH (argument, arguments) {
        int result = update_field(message, argument, storage, err);
        if (result <= 0)
            return result < 0 ? -1 : reject_key(argument->key, err);
    }
    return 0;
}
