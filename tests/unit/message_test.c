#include "e2c/protocol/frame.h"
#include "e2c/protocol/operations.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

enum { ROUND_COUNT = 20 };

static message_type_getter *const message_types[] = {
#define MESSAGE(name, ...) message_get_##name##_type,
#include "e2c/protocol/operations.def"
};

static struct value *generate_value(const struct message_type *type, unsigned *seed);

static struct value *generate_list(const struct message_type *type, unsigned *seed)
{
    struct value *list = value_list();
    for (int count = rand_r(seed) % 3; count > 0; count--)
        list_add(list, generate_value(type, seed));
    return list;
}

static struct value *generate_message(const struct message_type *type, unsigned *seed)
{
    struct value *map = value_map();
    for (const struct message_field *field = type->fields; field->name; field++) {
        if (field->label == FIELD_REPEATED)
            map_set(map, field->name, generate_list(field->get_type(), seed));
        else if (field->label == FIELD_REQUIRED || rand_r(seed) % 2)
            map_set(map, field->name, generate_value(field->get_type(), seed));
    }
    return map;
}

/* A random valid encoding of `type`. */
static struct value *generate_value(const struct message_type *type, unsigned *seed)
{
    int64_t number = rand_r(seed);
    switch (type->kind) {
    case TYPE_BOOLEAN:
        return value_bool(number % 2);
    case TYPE_INT32:
        return value_int(number - RAND_MAX / 2);
    case TYPE_UINT16:
        return value_int(number % (UINT16_MAX + 1));
    case TYPE_INT64:
    case TYPE_UINT64:
        return value_int((number - RAND_MAX / 2) * INT32_MAX);
    case TYPE_SIZE:
        return value_int(number * INT32_MAX);
    case TYPE_REAL:
        return value_float((double)number / 7);
    case TYPE_TEXT:
        return value_printf("\xff%d", (int)number);
    case TYPE_BYTES:
        return value_bytes(&number, (size_t)number % (sizeof number + 1));
    case TYPE_STRINGS:
        return generate_list(message_get_text_type(), seed);
    case TYPE_MAP:
    case TYPE_VALUE:
        return MAP({"key", LIST(value_int(number), value_null())});
    default:
        return generate_message(type, seed);
    }
}

static bool is_accepted(const struct message_type *type, const struct value *value)
{
    autoerror struct error err = {0};
    [[gnu::cleanup(message_destroy)]] struct message_ref message = message_create(type);
    int result = message_from_value(message, value, &err);
    cr_assert_eq(result < 0, err.message != nullptr);
    return result == 0;
}

Test(message, every_type_survives_a_round_trip)
{
    unsigned seed = 1;
    for (size_t i = 0; i < ARRAY_LEN(message_types) * ROUND_COUNT; i++) {
        const struct message_type *type = message_types[i / ROUND_COUNT]();
        autoerror struct error err = {0};
        autobuffer struct buffer sent = {0};
        autobuffer struct buffer returned = {0};
        autovalue struct value *value = generate_value(type, &seed);
        wire_encode(&sent, value);
        [[gnu::cleanup(message_destroy)]] struct message_ref message = message_create(type);
        cr_assert_eq(message_decode(message, sent.data, sent.length, &err), 0, "%s", err.message);
        message_encode(&returned, message);
        cr_assert(sent.length == returned.length && !memcmp(sent.data, returned.data, sent.length),
                  "%s changed", type->name);
    }
}

Test(message, every_type_rejects_missing_unknown_and_mistyped_fields)
{
    unsigned seed = 2;
    for (size_t i = 0; i < ARRAY_LEN(message_types); i++) {
        const struct message_type *type = message_types[i]();
        autovalue struct value *valid = generate_value(type, &seed);
        autovalue struct value *extended = value_copy(valid);
        map_set(extended, "misspelt", value_int(0));
        cr_assert_not(is_accepted(type, extended), "%s", type->name);
        cr_assert_not(is_accepted(type, nullptr), "%s", type->name);
        for (const struct message_field *field = type->fields; field->name; field++) {
            autovalue struct value *changed = value_copy(valid);
            map_set(changed, field->name, value_null());
            bool accepts_null =
                field->get_type()->kind == TYPE_VALUE && field->label != FIELD_REPEATED;
            cr_assert_eq(is_accepted(type, changed), accepts_null, "%s.%s", type->name,
                         field->name);
            map_remove(changed, field->name);
            cr_assert_eq(is_accepted(type, changed), field->label == FIELD_OPTIONAL, "%s.%s",
                         type->name, field->name);
        }
    }
}

/* Takes ownership of `value`. */
static void assert_rejected(const struct message_type *type, struct value *value)
{
    cr_assert_not(is_accepted(type, value), "%s", type->name);
    value_unref(value);
}

Test(message, rejects_values_that_a_conversion_would_change)
{
    const struct message_type *connect_type = message_get_connect_request_type();
    assert_rejected(connect_type, MAP({"port", value_int(UINT16_MAX + 1)}));
    assert_rejected(connect_type, MAP({"port", value_int(-1)}));
    assert_rejected(connect_type, MAP({"port", value_float(80.5)}));
    assert_rejected(connect_type, MAP({"port", value_bool(true)}));
    assert_rejected(connect_type,
                    MAP({"port", value_int(80)}, {"address", value_bytes("a\0b", 3)}));
    assert_rejected(message_get_stop_reply_type(), MAP({"stopped_count", value_int(-1)}));
    assert_rejected(message_get_workers_reply_type(),
                    MAP({"workers", LIST(MAP({"pid", value_int(INT64_C(1) << 32)},
                                             {"is_paused", value_bool(false)}))}));
}

Test(message, decodes_into_the_members_of_the_struct)
{
    autoerror struct error err = {0};
    autobuffer struct buffer bytes = {0};
    const struct worker_status workers[] = {{.pid = 7}, {.pid = -8, .is_paused = true, .tag = "a"}};
    message_encode(&bytes, MESSAGE_REF(workers_reply, &(struct workers_reply){.workers = workers,
                                                                              .workers_count = 2}));
    automessage struct workers_reply reply = {0};
    cr_assert_eq(message_decode(MESSAGE_REF(workers_reply, &reply), bytes.data, bytes.length, &err),
                 0);
    cr_assert_eq(reply.workers_count, 2);
    cr_assert(reply.workers[0].pid == 7 && !reply.workers[0].is_paused && !reply.workers[0].tag);
    cr_assert(reply.workers[1].pid == -8 && reply.workers[1].is_paused);
    cr_assert_str_eq(reply.workers[1].tag, "a");

    cr_assert_eq(message_decode(MESSAGE_REF(workers_reply, &reply), "n", 1, &err), -1);
    cr_assert(!reply.workers && reply.workers_count == 0);
}

Test(message, an_update_reaches_nested_fields_and_leaves_the_others)
{
    autoerror struct error err = {0};
    automessage struct request_envelope envelope = {.operation = "stop", .options.tag = "launch"};
    autovalue struct value *arguments = MAP({"user", value_string("root")});
    cr_assert_eq(message_update(MESSAGE_REF(request_envelope, &envelope), arguments, &err), 0);
    cr_assert_str_eq(envelope.options.user, "root");
    cr_assert_str_eq(envelope.options.tag, "launch");
    cr_assert_str_eq(envelope.operation, "stop");

    autovalue struct value *unknown = MAP({"usr", value_string("root")});
    cr_assert_eq(message_update(MESSAGE_REF(request_envelope, &envelope), unknown, &err), -1);
}

Test(message, a_failure_keeps_its_kind_errno_and_hint)
{
    autoerror struct error sent = {0};
    error_set(&sent, "cannot enter /absent");
    error_hint(&sent, "create it");
    sent.kind = ERROR_WORKING_DIRECTORY;
    sent.code = ENOENT;
    autobuffer struct buffer bytes = {0};
    failure_encode(&bytes, &sent);

    autoerror struct error received = {0};
    autoerror struct error err = {0};
    cr_assert_eq(failure_decode(&received, bytes.data, bytes.length, &err), 0);
    cr_assert(received.kind == sent.kind && received.code == ENOENT);
    cr_assert_str_eq(received.message, sent.message);
    cr_assert_str_eq(received.hint, sent.hint);
}
