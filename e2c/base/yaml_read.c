/* Builds values from libyaml's events. An alias shares its anchor's value, but counts against the
 * limits like a copy, because every later traversal visits it again. */
#include "yaml_read.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

enum {
    MAX_FILE_MIB = 8,
    MAX_DEPTH = 100,
    MAX_VALUES = 1000000,
    MAX_EXPANDED_MIB = 64,
};

struct yaml_reader {
    yaml_parser_t parser;
    yaml_event_t event; /* the current event */
    const char *text;
    const char *file;                /* NULL for text that is not a user's file */
    struct diagnostics *diagnostics; /* for recoverable errors in a file */
    struct error *err;
    struct value *anchors; /* maps a name to [value, value count, byte count, height] */
    int64_t values;
    int64_t bytes;
    int64_t depth;
    int64_t max_depth; /* the maximum depth within the current value */
    int unsafe_levels;
};

static struct value *read_value(struct yaml_reader *reader);

[[nodiscard]] static int read_event(struct yaml_reader *reader)
{
    yaml_event_delete(&reader->event);
    if (!yaml_parser_parse(&reader->parser, &reader->event))
        return yaml_diagnose_failure(&reader->parser, reader->text, reader->file, reader->err);
    return 0;
}

static struct source_location get_event_location(const struct yaml_reader *reader)
{
    return yaml_mark_to_location(reader->file, reader->event.start_mark);
}

[[nodiscard]] static int account_size(struct yaml_reader *reader, int64_t values, int64_t bytes,
                                      int64_t height)
{
    reader->values += values;
    reader->bytes += bytes;
    reader->max_depth = MAX(reader->max_depth, reader->depth + height);
    if (reader->max_depth > MAX_DEPTH)
        return error_at(reader->err, get_event_location(reader),
                        "lists and maps are nested deeper than the limit of %d levels", MAX_DEPTH);
    if (reader->values > MAX_VALUES || reader->bytes > (int64_t)MAX_EXPANDED_MIB << 20)
        return error_at(reader->err, get_event_location(reader),
                        "with its aliases expanded, this exceeds the limit of %d values or %d MiB",
                        MAX_VALUES, MAX_EXPANDED_MIB);
    return 0;
}

[[nodiscard]] static struct value *read_alias(struct yaml_reader *reader)
{
    const char *name = (const char *)reader->event.data.alias.anchor;
    const struct value *anchor = map_get(reader->anchors, name);
    if (!anchor) {
        error_at(reader->err, get_event_location(reader),
                 "the alias '*%s' has no complete anchor before it", name);
        error_hint(reader->err, "define '&%s' above, or use quotes if this is text", name);
        return nullptr;
    }
    if (account_size(reader, list_get(anchor, 1)->integer, list_get(anchor, 2)->integer,
                     list_get(anchor, 3)->integer) < 0)
        return nullptr;
    return value_ref(list_get(anchor, 0));
}

[[nodiscard]] static struct value *read_scalar(struct yaml_reader *reader)
{
    if (account_size(reader, 1, (int64_t)reader->event.data.scalar.length, 0) < 0)
        return nullptr;
    struct value *value = yaml_convert_scalar(&reader->event, reader->err);
    if (!value)
        reader->err->location = get_event_location(reader);
    else if (value->type == VALUE_STRING)
        value->is_template = reader->file && reader->unsafe_levels == 0;
    return value;
}

[[nodiscard]] static struct value *read_list(struct yaml_reader *reader)
{
    autovalue struct value *list = value_list();
    while (read_event(reader) == 0) {
        if (reader->event.type == YAML_SEQUENCE_END_EVENT)
            return STEAL(list);
        struct value *item = read_value(reader);
        if (!item)
            break;
        list_add(list, item);
    }
    return nullptr;
}

/* If a merge key lists several maps, the earlier one takes precedence. */
[[nodiscard]] static int merge_into(struct yaml_reader *reader, struct value *inherited,
                                    const struct value *from, struct source_location location)
{
    bool is_list = from->type == VALUE_LIST;
    for (size_t i = is_list ? value_get_count(from) : 1; i > 0; i--) {
        const struct value *map = is_list ? list_get(from, i - 1) : from;
        if (map->type != VALUE_MAP)
            return error_at(reader->err, location, "'<<' merges maps, but this is %s",
                            value_get_type_name(map));
        map_update(inherited, map);
    }
    return 0;
}

static void check_key(struct yaml_reader *reader, const struct value *map, const struct value *key,
                      struct source_location location)
{
    const struct pair *previous = map_find(map, key);
    if (previous) {
        autofree char *name = value_to_text(key);
        diagnose(reader->diagnostics, SEVERITY_ERROR, location,
                 "duplicate key '%.80s': it is already given on line %d", name,
                 previous->key->location.line);
        diagnose_hint(reader->diagnostics,
                      "keep one; if a new list item begins here, add its '- '");
    } else if (value_get_text(key) && text_starts_with(value_get_text(key), "\u00a0")) {
        diagnose(reader->diagnostics, SEVERITY_ERROR, location,
                 "YAML does not allow a no-break space in indentation");
        diagnose_hint(reader->diagnostics, "indent with ordinary spaces only");
    }
}

[[nodiscard]] static int read_pair(struct yaml_reader *reader, struct value *explicit_pairs,
                                   struct value *inherited)
{
    const yaml_event_t *event = &reader->event;
    struct source_location location = get_event_location(reader);
    bool is_merge = event->type == YAML_SCALAR_EVENT && event->data.scalar.plain_implicit &&
                    text_equal((const char *)event->data.scalar.value, "<<");
    if (event->type == YAML_MAPPING_START_EVENT || event->type == YAML_SEQUENCE_START_EVENT)
        return yaml_diagnose_bad_key(reader->text, location, reader->err);
    autovalue struct value *key = read_value(reader);
    if (value_is(key, VALUE_LIST) || value_is(key, VALUE_MAP))
        return yaml_diagnose_bad_key(reader->text, location, reader->err);
    autovalue struct value *value = key && read_event(reader) == 0 ? read_value(reader) : nullptr;
    if (!value)
        return -1;
    if (is_merge)
        return merge_into(reader, inherited, value, location);
    if (reader->diagnostics)
        check_key(reader, explicit_pairs, key, location);
    map_put(explicit_pairs, STEAL(key), STEAL(value));
    return 0;
}

static struct value *merge_maps(struct value *inherited, const struct value *explicit_pairs)
{
    map_update(inherited, explicit_pairs);
    MAP_EACH (each, explicit_pairs) { /* an overriding key keeps its own location */
        struct pair *pair = map_find(inherited, each->key);
        if (pair) {
            value_unref(pair->key);
            pair->key = value_ref(each->key);
        }
    }
    return value_ref(inherited);
}

[[nodiscard]] static struct value *read_map(struct yaml_reader *reader)
{
    autovalue struct value *explicit_pairs = value_map();
    autovalue struct value *inherited = value_map();
    while (read_event(reader) == 0) {
        if (reader->event.type == YAML_MAPPING_END_EVENT)
            return value_get_count(inherited) ? merge_maps(inherited, explicit_pairs)
                                              : STEAL(explicit_pairs);
        if (read_pair(reader, explicit_pairs, inherited) < 0)
            break;
    }
    return nullptr;
}

[[nodiscard]] static struct value *read_collection(struct yaml_reader *reader, const char *tag)
{
    static const char *const tags[] = {YAML_MAP_TAG, YAML_SEQ_TAG, "!unsafe", nullptr};
    if (tag && !text_is_one_of(tag, tags)) {
        error_at(reader->err, get_event_location(reader), "the YAML tag '%s' is not supported",
                 tag);
        return nullptr;
    }
    if (account_size(reader, 1, 0, 1) < 0)
        return nullptr;
    reader->depth++;
    struct value *value =
        reader->event.type == YAML_SEQUENCE_START_EVENT ? read_list(reader) : read_map(reader);
    reader->depth--;
    return value;
}

/* Reads the value that begins with the current event, and stops on its last event. */
[[nodiscard]] static struct value *read_value(struct yaml_reader *reader)
{
    const yaml_event_t *event = &reader->event;
    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(reader);

    /* Scalars, lists and maps keep their anchor and tag in the same members of the union. */
    autofree char *anchor = xstrdup((const char *)event->data.scalar.anchor);
    const char *tag = (const char *)event->data.scalar.tag;
    bool is_unsafe = text_equal(tag, "!unsafe");
    struct source_location location = get_event_location(reader);
    int64_t values = reader->values;
    int64_t bytes = reader->bytes;
    int64_t deepest = reader->max_depth;

    reader->max_depth = reader->depth;
    reader->unsafe_levels += is_unsafe;
    struct value *value =
        event->type == YAML_SCALAR_EVENT ? read_scalar(reader) : read_collection(reader, tag);
    reader->unsafe_levels -= is_unsafe;
    if (value && reader->file)
        value->location = location;
    if (value && anchor)
        map_set(reader->anchors, anchor,
                LIST(value_ref(value), value_int(reader->values - values),
                     value_int(reader->bytes - bytes),
                     value_int(reader->max_depth - reader->depth)));
    reader->max_depth = MAX(reader->max_depth, deepest);
    return value;
}

/* Ignores empty documents, which a stray `---` creates. */
[[nodiscard]] static struct value *read_single_document(struct yaml_reader *reader)
{
    autovalue struct value *document = value_null();
    document->location.file = reader->file;
    while (read_event(reader) == 0) {
        if (reader->event.type == YAML_STREAM_END_EVENT)
            return STEAL(document);
        if (reader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        struct source_location start = get_event_location(reader);
        autovalue struct value *value = read_event(reader) == 0 ? read_value(reader) : nullptr;
        if (!value)
            break;
        if (value->type == VALUE_NULL)
            continue;
        if (document->type != VALUE_NULL) {
            error_at(reader->err, start, "a second YAML document begins here");
            error_hint(reader->err, "remove this '---', so that there is one document");
            break;
        }
        value_unref(document);
        document = STEAL(value);
    }
    return nullptr;
}

[[nodiscard]] static struct value *parse_yaml(const char *bytes, size_t length, const char *file,
                                              struct diagnostics *diagnostics, struct error *err)
{
    autofree char *text = memcpy(xcalloc(length + 1, 1), bytes, length);
    if (yaml_reject_inner_byte_order_mark(text, file, err) < 0)
        return nullptr;
    autovalue struct value *anchors = value_map();
    struct yaml_reader reader = {
        .text = text, .file = file, .diagnostics = diagnostics, .err = err, .anchors = anchors};
    if (!yaml_parser_initialize(&reader.parser)) {
        error_set(err, "out of memory while reading YAML");
        return nullptr;
    }
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text, length);
    struct value *value = read_single_document(&reader);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    return value;
}

struct value *yaml_file_read_lenient(const char *path, struct diagnostics *diagnostics)
{
    autobuffer struct buffer bytes = {0};
    autoerror struct error err = {0};
    const char *file = text_intern(path);
    struct value *value = nullptr;
    if (file_read(path, (size_t)MAX_FILE_MIB << 20, &bytes, &err) == 0)
        value = parse_yaml(buffer_get_text(&bytes), bytes.length, file, diagnostics, &err);
    else if (err.code == EFBIG)
        error_at(&err, (struct source_location){file, 1, 1},
                 "the file is too large: the limit for a YAML file is %d MiB", MAX_FILE_MIB);
    if (!value)
        diagnose_error(diagnostics, &err);
    return value;
}

struct value *yaml_file_read(const char *path, struct diagnostics *diagnostics)
{
    size_t before = diagnostics->count;
    autovalue struct value *value = yaml_file_read_lenient(path, diagnostics);
    return diagnostics->count == before ? STEAL(value) : nullptr;
}

struct value *value_from_yaml(const char *text, size_t length, struct error *err)
{
    struct value *value = parse_yaml(text, length, nullptr, nullptr, err);
    if (!value) {
        error_wrap(err, "line %d, column %d", err->location.line, err->location.column);
        err->location = (struct source_location){0};
    }
    return value;
}
