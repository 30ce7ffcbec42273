#include "e2c/protocol/stream.h"

#include <criterion/criterion.h>
#include <errno.h>

Test(wire, a_value_survives_and_no_part_of_it_passes_for_one)
{
    autoerror struct error err = {0};
    autovalue struct value *value = MAP(
        {"bytes", value_bytes("a\0\xff", 3)},
        {"list", LIST(value_int(INT64_MIN), value_float(0.1), value_null(), value_bool(false))});
    autobuffer struct buffer bytes = {0};
    wire_encode(&bytes, value);
    autovalue struct value *back = wire_decode(bytes.data, bytes.length, &err);
    cr_assert(value_equal(value, back));
    for (size_t length = 0; length < bytes.length; length++)
        cr_assert_null(wire_decode(bytes.data, length, &err));
    cr_assert_null(wire_decode(bytes.data, bytes.length + 1, &err));
}

Test(wire, refuses_deep_nesting_and_oversized_frames)
{
    autoerror struct error err = {0};
    autobuffer struct buffer bytes = {0};
    for (int i = 0; i < 100000; i++)
        buffer_add(&bytes, "l\0\0\0\1", 5);
    buffer_add_char(&bytes, 'n');
    cr_assert_null(wire_decode(bytes.data, bytes.length, &err));
    cr_assert_eq(frame_get_size("\1\0\0\1\6\1\0\0\0\0\0\1", FRAME_HEADER_SIZE, &err), -1);
    cr_assert_eq(frame_get_size(WIRE_PREAMBLE, FRAME_HEADER_SIZE, &err), -1);
}

Test(wire, finds_a_preamble_that_follows_a_banner_byte_by_byte)
{
    struct queue queue = {0};
    const char text[] = "Welcome to \177e2c!\n" WIRE_PREAMBLE;
    for (size_t i = 0; text[i]; i++) {
        buffer_add_char(queue_get_back(&queue), text[i]);
        cr_assert_eq(queue_skip_to_preamble(&queue), text[i + 1] == '\0');
    }
    cr_assert_eq(queue_get_length(&queue), 0);
    queue_clear(&queue);
}

Test(wire, refuses_an_acknowledgement_of_what_was_never_sent)
{
    autoerror struct error err = {0};
    struct stream stream = {0};
    struct frame ack = {.kind = FRAME_ACK, .payload = "\0\0\0\0\0\0\0\x20", .length = 8};
    cr_assert_eq(stream_receive(&stream, &ack, &err), -1);
}

Test(wire, a_hello_of_another_version_is_read_and_then_refused)
{
    autoerror struct error err = {0};
    autovalue struct value *fields = MAP({"version", value_int(WIRE_VERSION - 1)},
                                         {"session", value_string("s")}, {"old", value_null()});
    autobuffer struct buffer payload = {0};
    wire_encode(&payload, fields);
    const struct frame frame = {
        .kind = FRAME_HELLO, .payload = payload.data, .length = payload.length};
    automessage struct hello hello = {0};
    cr_assert_eq(hello_decode(&hello, &frame, &err), 0);
    cr_assert_str_eq(hello.session, "s");
    struct stream stream = {0};
    cr_assert_eq(stream_resume(&stream, &hello, &err), -1);
    cr_assert_eq(err.code, EPROTONOSUPPORT);
    hello.version = WIRE_VERSION;
    cr_assert_eq(stream_resume(&stream, &hello, &err), 0);
}
