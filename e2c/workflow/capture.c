/* Captures the output that a result holds. It is bounded, and output over the limit is never
 * returned truncated. */
#include "run.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/validity/validity.h"

#include <string.h>

enum {
    MIB = 1 << 20,
    MAX_STREAM_BYTES = 32 * MIB,
    MAX_TASK_BYTES = 512 * MIB, /* over all nodes and items */
    /* A line costs far more as a value than as text, so many lines are split only when used. */
    MAX_EAGER_LINES = 200,
    MAX_LINES = 2000000,
};

struct captured_stream {
    struct buffer text;
    bool overflows;
};

/* Placeholder members of a result, which result_seal() resolves. */
static void release_value(void *data)
{
    value_unref(data);
}

static const struct value_class too_long_class = {"output too long to keep", release_value};
static const struct value_class unsplit_class = {"lines not yet split", release_value};

/* Returns the length of the line terminator at `cursor`, as Python's splitlines() defines them. */
static size_t get_line_end_length(const char *cursor)
{
    unsigned char c = (unsigned char)*cursor;
    if (c == '\r')
        return cursor[1] == '\n' ? 2 : 1;
    if ((c >= '\n' && c <= '\f') || (c >= 0x1c && c <= 0x1e))
        return 1;
    if (c == 0xc2 && cursor[1] == '\x85')
        return 2;
    return c == 0xe2 && cursor[1] == '\x80' && (cursor[2] == '\xa8' || cursor[2] == '\xa9') ? 3 : 0;
}

/* NULL when there are more than `limit`. */
static struct value *split_lines(const struct value *text, size_t limit)
{
    autovalue struct value *lines = value_list();
    const char *end = text->string.text + text->string.length;
    for (const char *line = text->string.text; line < end;) {
        if (value_get_count(lines) == limit)
            return nullptr;
        const char *cursor = line;
        while (cursor < end && get_line_end_length(cursor) == 0)
            cursor++;
        list_add(lines, value_bytes(line, (size_t)(cursor - line)));
        line = cursor + get_line_end_length(cursor);
    }
    return STEAL(lines);
}

static void capture_chunk(struct task_run *run, struct captured_stream *captured,
                          const struct call_output *chunk)
{
    if (captured->overflows)
        return;
    size_t *total = &run->execution->retained_bytes;
    captured->overflows = captured->text.length + chunk->length > MAX_STREAM_BYTES ||
                          *total + chunk->length > MAX_TASK_BYTES;
    if (captured->overflows) {
        *total -= captured->text.length;
        run->retained_bytes -= captured->text.length;
        buffer_clear(&captured->text);
        return;
    }
    buffer_add(&captured->text, chunk->bytes, chunk->length);
    *total += chunk->length;
    run->retained_bytes += chunk->length;
}

[[nodiscard]] static int add_stream(struct value *output, const char *name,
                                    struct captured_stream *captured, unsigned flags,
                                    struct error *err)
{
    autofree char *lines_name = xasprintf("%s_lines", name);
    if (captured->overflows) {
        if (!(flags & CAPTURE_OPTIONAL))
            return error_set(err, "the program printed more than %d MiB", MAX_STREAM_BYTES / MIB);
        map_set(output, name, value_object(&too_long_class, nullptr));
        map_set(output, lines_name, value_object(&too_long_class, nullptr));
        return 0;
    }
    size_t length = captured->text.length;
    while ((flags & CAPTURE_STRIP) && length > 0 &&
           (captured->text.data[length - 1] == '\n' || captured->text.data[length - 1] == '\r'))
        buffer_resize(&captured->text, --length);
    struct value *text = value_from_buffer(&captured->text);
    struct value *lines = split_lines(text, flags & CAPTURE_OPTIONAL ? MAX_EAGER_LINES : MAX_LINES);
    map_set(output, name, text);
    map_set(output, lines_name, lines ? lines : value_object(&unsplit_class, value_ref(text)));
    return 0;
}

[[nodiscard]] static int read_output(struct task_run *run, struct call *call, bool should_capture,
                                     struct captured_stream captured[2], bool *is_partial,
                                     struct error *err)
{
    struct call_output chunk;
    int status = 0;
    while ((status = call_read(call, &chunk, err)) > 0) {
        const struct exec_event *event = MESSAGE_CAST(exec_event, chunk.message);
        *is_partial |= event && event->is_output_partial;
        if (event && event->is_restarted)
            event_warning("%s: '%s' was stopped before it ended, so it starts again",
                          run->host->node->name, run->execution->name);
        if (event)
            continue;
        if (!run->is_secret &&
            output_write(&run->output, chunk.stream, chunk.bytes, chunk.length, err) < 0)
            return -1;
        if (should_capture)
            capture_chunk(run, &captured[chunk.stream == 2], &chunk);
    }
    return status < 0 ? -1 : call_wait(call, err);
}

struct value *capture_output(struct task_run *run, struct call *call, unsigned flags,
                             struct error *err)
{
    bool should_capture = !(flags & CAPTURE_OPTIONAL) || run->host->rescues > 0 ||
                          map_get(run->execution->task->keywords, "register");
    struct captured_stream captured[2] = {0};
    bool is_partial = false;
    autovalue struct value *output =
        read_output(run, call, should_capture, captured, &is_partial, err) < 0 ? nullptr
                                                                               : value_map();
    if (output && is_partial) {
        violation_report(CHECK_RESULTS_INCOMPLETE, run->execution->task->location,
                         "%s could not keep all that '%s' printed", run->host->node->name,
                         run->execution->name);
        captured[0].overflows = captured[1].overflows = should_capture;
    }
    bool is_complete = output && add_stream(output, "stdout", &captured[0], flags, err) == 0 &&
                       add_stream(output, "stderr", &captured[1], flags, err) == 0;
    buffer_clear(&captured[0].text);
    buffer_clear(&captured[1].text);
    return is_complete ? STEAL(output) : nullptr;
}

[[nodiscard]] static int get_member(void *data, const char *key, struct value **out,
                                    struct error *err)
{
    const struct value *member = map_get(data, key);
    if (!member)
        return 0;
    const struct value_class *class = member->type == VALUE_OBJECT ? member->object.class : nullptr;
    if (class == &too_long_class) {
        error_set(err, "'%s' is too long to keep: the limit is %d MiB a node and %d MiB a task",
                  key, MAX_STREAM_BYTES / MIB, MAX_TASK_BYTES / MIB);
        return error_hint(err,
                          "all of it is under tasks/ in the result directory; have the command "
                          "print only what is needed, as with tail or grep");
    }
    *out =
        class == &unsplit_class ? split_lines(member->object.data, MAX_LINES) : value_ref(member);
    if (!*out)
        return error_set(err, "'%s' would have more than %d items", key, MAX_LINES);
    if (class == &unsplit_class)
        map_set(data, key, value_ref(*out));
    return 1;
}

static struct value *list_member_names(void *data)
{
    struct value *names = value_list();
    MAP_EACH (entry, (struct value *)data)
        list_add(names, value_ref(entry->key));
    return names;
}

struct value *make_lazy_map(struct value *map)
{
    static const struct value_class class = {"map", release_value, get_member, list_member_names};
    return value_object(&class, map);
}

struct value *result_seal(const struct value *result)
{
    struct value *copy = value_copy(result);
    MAP_EACH (entry, copy) {
        if (entry->value->type == VALUE_OBJECT)
            return make_lazy_map(copy);
    }
    return copy;
}

/* When serialized, each list or object is a list whose first item gives its kind. */
enum serialized_kind {
    SERIALIZED_LIST,
    SERIALIZED_TUPLE,
    SERIALIZED_TOO_LONG,
    SERIALIZED_UNSPLIT,
    SERIALIZED_LAZY_MAP
};

static struct value *serialize_object(const struct value *value)
{
    const struct value_class *class = value->object.class;
    if (class == &too_long_class)
        return LIST(value_int(SERIALIZED_TOO_LONG));
    if (class == &unsplit_class)
        return LIST(value_int(SERIALIZED_UNSPLIT), value_ref(value->object.data));
    struct value *members =
        class->get == get_member ? result_serialize(value->object.data) : nullptr;
    return members ? LIST(value_int(SERIALIZED_LAZY_MAP), members) : nullptr;
}

struct value *result_serialize(const struct value *result)
{
    if (value_is(result, VALUE_OBJECT))
        return serialize_object(result);
    bool is_list = value_is(result, VALUE_LIST);
    if (!is_list && !value_is(result, VALUE_MAP))
        return value_ref(result);
    autovalue struct value *serialized =
        is_list ? LIST(value_int(result->is_tuple ? SERIALIZED_TUPLE : SERIALIZED_LIST))
                : value_map();
    for (size_t i = 0; i < value_get_count(result); i++) {
        struct value *member =
            result_serialize(is_list ? list_get(result, i) : result->map.pairs[i].value);
        if (!member)
            return nullptr;
        if (is_list)
            list_add(serialized, member);
        else
            map_put(serialized, value_ref(result->map.pairs[i].key), member);
    }
    return STEAL(serialized);
}

struct value *result_deserialize(const struct value *serialized)
{
    if (value_is(serialized, VALUE_MAP)) {
        struct value *map = value_map();
        MAP_EACH (entry, serialized)
            map_put(map, value_ref(entry->key), result_deserialize(entry->value));
        return map;
    }
    if (!value_is(serialized, VALUE_LIST))
        return value_ref(serialized) ?: value_null();
    int64_t kind = value_as_int(list_get(serialized, 0), SERIALIZED_LIST);
    if (kind == SERIALIZED_TOO_LONG)
        return value_object(&too_long_class, nullptr);
    if (kind == SERIALIZED_UNSPLIT)
        return value_object(&unsplit_class, result_deserialize(list_get(serialized, 1)));
    if (kind == SERIALIZED_LAZY_MAP)
        return make_lazy_map(result_deserialize(list_get(serialized, 1)));
    struct value *list = value_list();
    list->is_tuple = kind == SERIALIZED_TUPLE;
    for (size_t i = 1; i < value_get_count(serialized); i++)
        list_add(list, result_deserialize(list_get(serialized, i)));
    return list;
}
