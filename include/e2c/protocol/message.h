/* Messages: structs with a type descriptor, and the one strict codec that serves all of them.
 * operations.def declares the messages.
 *
 * A message borrows what its fields point to, unless that is in its `storage`, which is its first
 * member. Decoding puts everything there, so a message that is decoded into or passed to
 * MESSAGE_OWN() must be cleared:
 *
 *     automessage struct exec_reply reply = {0}; */
#pragma once

#include "e2c/base/value.h"

/* `data` is followed by a NUL once decoded, and is NULL for an absent OPTIONAL field. */
struct byte_span {
    const char *data;
    size_t length;
};

/* X(name in the table, C type, kind). An OPTIONAL field of these has `value` and `is_set`. */
#define MESSAGE_NUMBER_TYPES(X)                                                                    \
    X(boolean, bool, TYPE_BOOLEAN)                                                                 \
    X(int32, int32_t, TYPE_INT32)                                                                  \
    X(int64, int64_t, TYPE_INT64)                                                                  \
    X(uint16, uint16_t, TYPE_UINT16)                                                               \
    X(uint64, uint64_t, TYPE_UINT64)                                                               \
    X(size, size_t, TYPE_SIZE)                                                                     \
    X(real, double, TYPE_REAL)

/* An OPTIONAL field of these is NULL when absent. `text` has no NUL byte, `strings` is a list of
 * strings, and `map` and `value` are for users' data. */
#define MESSAGE_POINTER_TYPES(X)                                                                   \
    X(text, const char *, TYPE_TEXT)                                                               \
    X(bytes, struct byte_span, TYPE_BYTES)                                                         \
    X(strings, const struct value *, TYPE_STRINGS)                                                 \
    X(map, const struct value *, TYPE_MAP)                                                         \
    X(value, const struct value *, TYPE_VALUE)

#define LIST_KIND(name, c_type, kind) kind,
enum type_kind { MESSAGE_NUMBER_TYPES(LIST_KIND) MESSAGE_POINTER_TYPES(LIST_KIND) TYPE_MESSAGE };
#undef LIST_KIND

struct message_type {
    const char *name;
    enum type_kind kind;
    size_t size;
    const struct message_field *fields; /* of a TYPE_MESSAGE; ends with a NULL name */
};

typedef const struct message_type *message_type_getter(void);

enum field_label { FIELD_REQUIRED, FIELD_OPTIONAL, FIELD_REPEATED };

struct message_field {
    const char *name;
    enum field_label label;
    message_type_getter *get_type;
    size_t offset;
    size_t count_offset; /* of a FIELD_REPEATED */
};

#define DECLARE_TYPE(name, c_type, ...)                                                            \
    typedef c_type required_##name;                                                                \
    typedef __VA_ARGS__ optional_##name;                                                           \
    message_type_getter message_get_##name##_type;

/* clang-format off */
#define DECLARE_NUMBER(name, c_type, kind) DECLARE_TYPE(name, c_type, struct { c_type value; bool is_set; })
#define DECLARE_POINTER(name, c_type, kind) DECLARE_TYPE(name, c_type, c_type)
MESSAGE_NUMBER_TYPES(DECLARE_NUMBER)
MESSAGE_POINTER_TYPES(DECLARE_POINTER)
#undef DECLARE_NUMBER
#undef DECLARE_POINTER
/* clang-format on */

/* The value of an OPTIONAL number or boolean, or `fallback` if it is absent. */
#define OPTIONAL_OR(field, fallback) ((field).is_set ? (field).value : (fallback))

/* A message of any type. Both members are NULL for no message. */
struct message_ref {
    const struct message_type *type;
    void *fields;
};

/* MESSAGE_REF(NAME, POINTER) compiles only if POINTER points to a `struct NAME`. */
#define MESSAGE_REF(name, ...)                                                                     \
    ((struct message_ref){message_get_##name##_type(), (void *)(const struct name *){__VA_ARGS__}})

/* The fields of `ref`, or NULL for no message. Aborts if it is of another type. */
#define MESSAGE_CAST(name, ref)                                                                    \
    ((const struct name *)message_cast(message_get_##name##_type(), ref))
const void *message_cast(const struct message_type *type, struct message_ref ref);

/* Moves `object`, a `struct value *` or memory from malloc(), to the storage of `*message`, and
 * evaluates to it. NULL gives NULL. */
#define MESSAGE_OWN(message, object)                                                               \
    ((typeof(object))_Generic((object),                                                            \
         struct value *: message_store_value,                                                      \
         default: message_store_memory)(&(message)->storage, (object)))
void *message_store_value(struct value **storage, struct value *value);
void *message_store_memory(struct value **storage, void *memory);

/* Frees the storage of the message that `fields` points to. */
void message_clear(void *fields);
#define automessage [[gnu::cleanup(message_clear)]]

/* Replaces `*destination`, a message of the same type, with a copy that shares the storage of
 * `source`. A nested message has no storage of its own: its copy borrows from the outer one. */
void message_copy(void *destination, struct message_ref source);

/* A zeroed message on the heap. message_destroy() zeroes `*message`, and accepts no message. */
struct message_ref message_create(const struct message_type *type);
void message_destroy(struct message_ref *message);

/* A copy on the heap that borrows nothing. `source` must have all its REQUIRED fields. */
struct message_ref message_clone(struct message_ref source);

/* A map with a key for each field, except the absent OPTIONAL ones. */
NEVER_NULL struct value *message_to_value(struct message_ref message);

/* Replaces the content of `message`, which then shares parts of `value`. Fails, and leaves it
 * zeroed, if a field is missing, unknown, of another type or out of range. */
[[nodiscard]] int message_from_value(struct message_ref message, const struct value *value,
                                     struct error *err);

/* Sets the fields that the map `arguments` names, also those of REQUIRED nested messages, and
 * leaves the others. Fails on a key that names no field, or on a value of another type. */
[[nodiscard]] int message_update(struct message_ref message, const struct value *arguments,
                                 struct error *err);

/* As message_to_value() and message_from_value(), with the bytes of a frame's payload. */
void message_encode(struct buffer *out, struct message_ref message);
[[nodiscard]] int message_decode(struct message_ref message, const char *bytes, size_t length,
                                 struct error *err);
