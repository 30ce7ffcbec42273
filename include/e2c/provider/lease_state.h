/* A provider's own part of a lease: a struct with a table of its fields, and the one codec between
 * such structs and "state" in state.json. */
#pragma once

#include "e2c/base/text.h"

enum state_field_type {
    STATE_TEXT,    /* const char *, interned */
    STATE_BOOLEAN, /* bool */
    STATE_INTEGER, /* int64_t */
    STATE_REAL,    /* double */
    STATE_VALUE,   /* struct value *, owned: a list or a map */
    STATE_ARRAY,   /* structs, grown with APPEND */
};

/* A field that is zero is not stored, unless `is_always_stored`. A key that is missing or has
 * another type is decoded as zero. */
struct state_field {
    const char *key;
    enum state_field_type type;
    size_t offset;
    bool is_always_stored;
    /* Of a STATE_ARRAY. */
    size_t count_offset;
    const struct state_schema *element_schema;
};

struct state_schema {
    size_t size;
    const struct state_field *fields; /* ends with a NULL key */
    /* Optional: fails if a decoded state is inconsistent. */
    int (*validate)(const void *state, struct error *err);
};

/* Both give the initial members of a `struct state_field`, for a member of `struct tag`. */
#define STATE_FIELD(tag, member, stored_key)                                                       \
    stored_key,                                                                                    \
        _Generic(((struct tag *)nullptr)->member,                                                  \
        const char *: STATE_TEXT,                                                                  \
        bool: STATE_BOOLEAN,                                                                       \
        int64_t: STATE_INTEGER,                                                                    \
        double: STATE_REAL,                                                                        \
        struct value *: STATE_VALUE),                                                              \
        offsetof(struct tag, member)
#define STATE_ARRAY_FIELD(tag, member, count_member, stored_key, schema)                           \
    stored_key, STATE_ARRAY, offsetof(struct tag, member),                                         \
        .count_offset = offsetof(struct tag, count_member), .element_schema = &(schema)

/* Sets a STATE_TEXT field, unless `text` is nullptr. */
static inline void lease_state_update_text(const char **field, const char *text)
{
    if (text)
        *field = text_intern(text);
}

/* Replaces a STATE_VALUE field. Takes ownership of `value`, which may be nullptr. */
static inline void lease_state_set_value(struct value **field, struct value *value)
{
    value_unref(*field);
    *field = value;
}

/* Returns a zeroed state. */
NEVER_NULL void *lease_state_create(const struct state_schema *schema);
void lease_state_destroy(const struct state_schema *schema, void *state);

/* Frees what `state` owns, and zeroes it. */
void lease_state_clear(const struct state_schema *schema, void *state);

/* Whether every field is zero. */
bool lease_state_is_empty(const struct state_schema *schema, const void *state);

NEVER_NULL struct value *lease_state_to_value(const struct state_schema *schema, const void *state);
[[nodiscard]] void *lease_state_from_value(const struct state_schema *schema,
                                           const struct value *map, struct error *err);
