#include "e2c/provider/lease_state.h"

#include <string.h>

#define MEMBER(type, state, offset) (*(type *)((char *)(state) + (offset)))

static size_t count_elements(const struct state_field *field, const void *state)
{
    return field->type == STATE_ARRAY ? MEMBER(size_t, state, field->count_offset) : 0;
}

static void *get_element(const struct state_field *field, const void *state, size_t index)
{
    return (char *)MEMBER(void *, state, field->offset) + index * field->element_schema->size;
}

void *lease_state_create(const struct state_schema *schema)
{
    return xcalloc(1, schema->size);
}

void lease_state_clear(const struct state_schema *schema, void *state)
{
    for (const struct state_field *field = schema->fields; field->key; field++) {
        for (size_t i = 0; i < count_elements(field, state); i++)
            lease_state_clear(field->element_schema, get_element(field, state, i));
        if (field->type == STATE_ARRAY)
            free(MEMBER(void *, state, field->offset));
        else if (field->type == STATE_VALUE)
            value_unref(MEMBER(struct value *, state, field->offset));
    }
    memset(state, 0, schema->size);
}

void lease_state_destroy(const struct state_schema *schema, void *state)
{
    if (state)
        lease_state_clear(schema, state);
    free(state);
}

/* Returns nullptr for a field that is zero, unless `includes_zero` and it is a number or boolean.
 */
static struct value *encode_field(const struct state_field *field, const void *state,
                                  bool includes_zero)
{
    switch (field->type) {
    case STATE_TEXT:
        return value_string(MEMBER(const char *, state, field->offset));
    case STATE_BOOLEAN:
        bool boolean = MEMBER(bool, state, field->offset);
        return boolean || includes_zero ? value_bool(boolean) : nullptr;
    case STATE_INTEGER:
        int64_t integer = MEMBER(int64_t, state, field->offset);
        return integer != 0 || includes_zero ? value_int(integer) : nullptr;
    case STATE_REAL:
        double real = MEMBER(double, state, field->offset);
        return real != 0 || includes_zero ? value_float(real) : nullptr;
    case STATE_VALUE:
        return value_ref(MEMBER(struct value *, state, field->offset));
    case STATE_ARRAY:
        struct value *list = count_elements(field, state) > 0 ? value_list() : nullptr;
        for (size_t i = 0; i < count_elements(field, state); i++)
            list_add(list,
                     lease_state_to_value(field->element_schema, get_element(field, state, i)));
        return list;
    }
    unreachable();
}

bool lease_state_is_empty(const struct state_schema *schema, const void *state)
{
    for (const struct state_field *field = schema->fields; field->key; field++) {
        autovalue struct value *encoded = encode_field(field, state, false);
        if (encoded)
            return false;
    }
    return true;
}

struct value *lease_state_to_value(const struct state_schema *schema, const void *state)
{
    struct value *map = value_map();
    for (const struct state_field *field = schema->fields; field->key; field++)
        map_set(map, field->key, encode_field(field, state, field->is_always_stored));
    return map;
}

static void decode_fields(const struct state_schema *schema, void *state, const struct value *map);

static void decode_array(const struct state_field *field, void *state, const struct value *list)
{
    void **elements = &MEMBER(void *, state, field->offset);
    size_t *count = &MEMBER(size_t, state, field->count_offset);
    LIST_EACH (item, list) {
        *elements = array_reserve(*elements, *count, field->element_schema->size);
        decode_fields(field->element_schema, get_element(field, state, (*count)++), item);
    }
}

static void decode_fields(const struct state_schema *schema, void *state, const struct value *map)
{
    for (const struct state_field *field = schema->fields; field->key; field++) {
        const struct value *value = map_get(map, field->key);
        switch (field->type) {
        case STATE_TEXT:
            lease_state_update_text(&MEMBER(const char *, state, field->offset),
                                    value_get_text(value));
            break;
        case STATE_BOOLEAN:
            MEMBER(bool, state, field->offset) = value_as_bool(value, false);
            break;
        case STATE_INTEGER:
            MEMBER(int64_t, state, field->offset) = value_as_int(value, 0);
            break;
        case STATE_REAL:
            MEMBER(double, state, field->offset) = value_as_float(value, 0);
            break;
        case STATE_VALUE:
            if (value_is(value, VALUE_LIST) || value_is(value, VALUE_MAP))
                MEMBER(struct value *, state, field->offset) = value_ref(value);
            break;
        case STATE_ARRAY:
            decode_array(field, state, value);
            break;
        }
    }
}

void *lease_state_from_value(const struct state_schema *schema, const struct value *map,
                             struct error *err)
{
    void *state = lease_state_create(schema);
    decode_fields(schema, state, map);
    if (!schema->validate || schema->validate(state, err) == 0)
        return state;
    lease_state_destroy(schema, state);
    return nullptr;
}
