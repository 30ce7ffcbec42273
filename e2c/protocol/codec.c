/* A value is a tag, then 8 bytes for a number, or a 4-byte count and the bytes or members. */
#include "e2c/protocol/frame.h"

#include "numbers.h"

#include <math.h>
#include <string.h>

/* A decoded value takes about 80 bytes, so the count bounds what one frame can cost. */
enum { MAX_DEPTH = 100, MAX_VALUES = 1 << 20 };

enum tag {
    TAG_NULL = 'n',
    TAG_TRUE = 't',
    TAG_FALSE = 'f',
    TAG_INT = 'i',
    TAG_FLOAT = 'd',
    TAG_STRING = 's',
    TAG_LIST = 'l',
    TAG_MAP = 'm',
};

static void add_tagged(struct buffer *out, enum tag tag, uint64_t number, size_t size)
{
    buffer_add_char(out, (char)tag);
    number_add(out, number, size);
}

void wire_encode(struct buffer *out, const struct value *value)
{
    uint64_t bits = 0;
    switch (value ? value->type : VALUE_NULL) {
    case VALUE_BOOL:
        buffer_add_char(out, value->boolean ? TAG_TRUE : TAG_FALSE);
        break;
    case VALUE_INT:
        add_tagged(out, TAG_INT, (uint64_t)value->integer, 8);
        break;
    case VALUE_FLOAT:
        memcpy(&bits, &value->real, sizeof bits);
        add_tagged(out, TAG_FLOAT, bits, 8);
        break;
    case VALUE_STRING:
        add_tagged(out, TAG_STRING, value->string.length, 4);
        buffer_add(out, value->string.text, value->string.length);
        break;
    case VALUE_LIST:
        add_tagged(out, TAG_LIST, value->list.count, 4);
        LIST_EACH (item, value)
            wire_encode(out, item);
        break;
    case VALUE_MAP:
        add_tagged(out, TAG_MAP, value->map.count, 4);
        MAP_EACH (entry, value) {
            wire_encode(out, entry->key);
            wire_encode(out, entry->value);
        }
        break;
    default:
        buffer_add_char(out, TAG_NULL);
    }
}

struct wire_reader {
    const char *cursor;
    size_t remaining;
    size_t value_count;
};

[[nodiscard]] static const char *read_bytes(struct wire_reader *reader, size_t size)
{
    if (size > reader->remaining)
        return nullptr;
    reader->remaining -= size;
    reader->cursor += size;
    return reader->cursor - size;
}

static bool read_number(struct wire_reader *reader, size_t size, uint64_t *number)
{
    const char *bytes = read_bytes(reader, size);
    *number = bytes ? number_read(bytes, size) : 0;
    return bytes != nullptr;
}

static struct value *decode_value(struct wire_reader *reader, int depth);

/* Keys with colliding hashes would make a map's cost quadratic in its size. */
static bool is_valid_key(const struct value *key)
{
    return key->type != VALUE_LIST && key->type != VALUE_MAP &&
           (key->type != VALUE_FLOAT || !isnan(key->real));
}

[[nodiscard]] static struct value *decode_members(struct wire_reader *reader, bool is_map,
                                                  int depth)
{
    uint64_t count = 0;
    if (!read_number(reader, 4, &count))
        return nullptr;
    autovalue struct value *members = is_map ? value_map() : value_list();
    while (count-- > 0) {
        autovalue struct value *key = is_map ? decode_value(reader, depth) : nullptr;
        struct value *member =
            !is_map || (key && is_valid_key(key)) ? decode_value(reader, depth) : nullptr;
        if (!member)
            return nullptr;
        if (is_map)
            map_put(members, STEAL(key), member);
        else
            list_add(members, member);
    }
    return STEAL(members);
}

[[nodiscard]] static struct value *decode_value(struct wire_reader *reader, int depth)
{
    uint64_t tag = 0;
    uint64_t number = 0;
    double real = 0;
    if (depth > MAX_DEPTH || ++reader->value_count > MAX_VALUES || !read_number(reader, 1, &tag))
        return nullptr;
    switch (tag) {
    case TAG_NULL:
        return value_null();
    case TAG_TRUE:
    case TAG_FALSE:
        return value_bool(tag == TAG_TRUE);
    case TAG_INT:
    case TAG_FLOAT:
        if (!read_number(reader, 8, &number))
            return nullptr;
        memcpy(&real, &number, sizeof real);
        return tag == TAG_INT ? value_int((int64_t)number) : value_float(real);
    case TAG_STRING: {
        const char *bytes = read_number(reader, 4, &number) ? read_bytes(reader, number) : nullptr;
        return bytes ? value_bytes(bytes, number) : nullptr;
    }
    case TAG_LIST:
    case TAG_MAP:
        return decode_members(reader, tag == TAG_MAP, depth + 1);
    default:
        return nullptr;
    }
}

struct value *wire_decode(const char *bytes, size_t length, struct error *err)
{
    struct wire_reader reader = {.cursor = bytes, .remaining = length};
    autovalue struct value *value = decode_value(&reader, 0);
    if (value && reader.remaining == 0)
        return STEAL(value);
    error_set(err, reader.value_count > MAX_VALUES ? "a message with too many values"
                                                   : "a malformed message");
    return nullptr;
}
