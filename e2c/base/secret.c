/* The registry of secret values, and the search for them. */
#include "e2c/base/secret.h"

#include "e2c/base/collections.h"
#include "e2c/base/digest.h"
#include "e2c/base/html.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"

#include <ctype.h>
#include <string.h>

enum { MIN_LINE_LENGTH = 24, PREFIX_BYTES = 4, BUCKET_BITS = 14, MIN_ENCODED_LENGTH = 8 };

/* One encoding of a secret. */
struct pattern {
    const char *text;
    size_t length;
    const char *name;
    enum secret_scope scope;
    uint32_t next; /* next pattern in the bucket: an index plus 1, or 0 */
};

static struct value *known_secrets;  /* maps each secret to its name */
static struct value *private_values; /* a set */
static struct value *pattern_scopes; /* maps the text of each pattern to its narrowest scope */
static struct value *reserved_names; /* maps each name used by a file's secret to its values */
static secret_listener *listener;

/* Patterns are chained by a hash of their prefix, so a search is one pass for any pattern count. */
static struct pattern *patterns;
static size_t pattern_count, scope_counts[SECRET_PRIVATE + 1];
static uint32_t buckets[1 << BUCKET_BITS], short_bucket;

static uint32_t *get_bucket(const char *prefix)
{
    uint32_t word = 0;
    memcpy(&word, prefix, PREFIX_BYTES);
    return &buckets[(word * 2654435761U) >> (32 - BUCKET_BITS)];
}

static void add_pattern(const char *text, const char *name, enum secret_scope scope)
{
    pattern_scopes = pattern_scopes ?: value_map();
    if (strstr(SECRET_MASK, text) || strstr(text, SECRET_MASK) ||
        map_get_int(pattern_scopes, text, INT64_MAX) <= scope)
        return;
    map_set(pattern_scopes, text, value_int(scope));
    size_t length = strlen(text);
    uint32_t *bucket = length < PREFIX_BYTES ? &short_bucket : get_bucket(text);
    *APPEND(patterns, pattern_count) =
        (struct pattern){text_intern(text), length, text_intern(name), scope, *bucket};
    *bucket = (uint32_t)pattern_count;
    scope_counts[scope]++;
}

static void add_encoding(const char *text, const char *name)
{
    add_pattern(text, name, secret_is_distinctive(text) ? SECRET_DISTINCTIVE : SECRET_KNOWN);
}

/* Within longer data, the encoding depends on the offset modulo 3. */
static void add_base64_encodings(const char *value, const char *name)
{
    autofree char *encoded_name = xasprintf("%s_base64", name);
    for (int offset = 0; offset < 3; offset++) {
        autofree char *shifted = xasprintf("%*s%s", offset, "", value);
        autobuffer struct buffer encoded = {0};
        base64_add_encoded(&encoded, shifted, strlen(shifted));
        if (offset == 0)
            add_encoding(encoded.data, encoded_name);
        buffer_resize(&encoded, strlen(shifted) * 4 / 3);
        add_encoding(encoded.data + (offset * 4 + 2) / 3, encoded_name);
    }
}

/* Programs print a secret in JSON, HTML, a URL or base64, or one line of it at a time. */
static void add_encodings(const char *value, const char *name)
{
    autofree char *trimmed = text_trim(value);
    add_encoding(trimmed, name);
    autovalue struct value *string = value_string(trimmed);
    for (int is_ascii = 0; is_ascii < 2; is_ascii++) {
        autobuffer struct buffer json = {0};
        value_print_json(&json, string, (struct json_style){.ascii_only = is_ascii});
        buffer_resize(&json, json.length - 1);
        add_encoding(json.data + 1, name);
    }
    autobuffer struct buffer html = {0};
    html_add_text(&html, trimmed);
    add_encoding(buffer_get_text(&html), name);
    autobuffer struct buffer url = {0};
    for (const char *cursor = trimmed; *cursor; cursor++)
        buffer_printf(&url,
                      isalnum((unsigned char)*cursor) || strchr("-._~", *cursor) ? "%c" : "%%%02X",
                      (unsigned char)*cursor);
    autofree char *url_name = xasprintf("%s_urlencoded", name);
    add_encoding(buffer_get_text(&url), url_name);
    if (strlen(trimmed) >= MIN_ENCODED_LENGTH && secret_is_distinctive(trimmed))
        add_base64_encodings(trimmed, name);
    autovalue struct value *lines = text_split(trimmed, '\n');
    LIST_EACH (each, lines) {
        autofree char *line = text_trim(value_get_text(each));
        if (strlen(line) >= MIN_LINE_LENGTH && !strchr(line, ' '))
            add_encoding(line, name);
    }
}

/* A name already in use gets the next numeric suffix; a value keeps its first name. */
static const char *reserve_name(const char *name, const char *value)
{
    reserved_names = reserved_names ?: value_map();
    struct value *names = map_ensure_map(reserved_names, name);
    if (!map_get(names, value))
        map_set(names, value,
                value_get_count(names) == 0
                    ? value_string(name)
                    : value_printf("%s_%zu", name, value_get_count(names) + 1));
    return map_get_text(names, value);
}

/* These occur in example configurations and test fixtures, but also in most other text. */
static bool is_common_password(const char *value)
{
    static const char *const words[] = {
        "admin", "root",  "test",      "testing", "guest",  "user",     "example", "default",
        "dummy", "demo",  "sample",    "foo",     "bar",    "postgres", "mysql",   "redis",
        "mongo", "neo4j", "cassandra", "grafana", "ubuntu", "vagrant",  "docker",  nullptr};
    return text_is_one_of(value, words);
}

const char *secret_add(const char *name, const char *value, bool is_from_file)
{
    known_secrets = known_secrets ?: value_map();
    name = text_intern(is_from_file ? reserve_name(name, value) : name);
    if (is_from_file && is_common_password(value)) {
        secret_add_private(value);
    } else if (*value && !map_get(known_secrets, value) && !text_equal(value, SECRET_MASK)) {
        map_set(known_secrets, value, value_string(name));
        add_encodings(value, name);
        if (listener)
            listener(name, value);
    }
    return name;
}

void secret_add_private(const char *value)
{
    private_values = private_values ?: value_map();
    if (!*value || map_get(private_values, value))
        return;
    map_set(private_values, value, value_null());
    add_pattern(value, "private", SECRET_PRIVATE);
    if (listener)
        listener(nullptr, value);
}

void secret_set_listener(secret_listener *new_listener)
{
    listener = new_listener;
    if (!listener)
        return;
    MAP_EACH (each, known_secrets)
        listener(value_get_text(each->value), value_get_text(each->key));
    MAP_EACH (each, private_values)
        listener(nullptr, value_get_text(each->key));
}

bool secret_has_distinctive(void)
{
    return scope_counts[SECRET_DISTINCTIVE] > 0;
}

bool secret_is_known(const char *value)
{
    return value && map_get(known_secrets, value);
}

size_t secret_count_known(void)
{
    return value_get_count(known_secrets);
}

/* A word may follow an option or an escape, as in -pVALUE and \nVALUE. Digits beside a decimal
 * point are part of a longer number. */
static bool is_entire_word(const char *bytes, size_t length, size_t start, size_t end)
{
    const unsigned char *text = (const unsigned char *)bytes;
    bool follows_flag = start >= 2 && isalpha(text[start - 1]) &&
                        (text[start - 2] == '\\' ||
                         (text[start - 2] == '-' && (start == 2 || !isalnum(text[start - 3]))));
    bool is_in_number =
        (start >= 2 && isdigit(text[start]) && text[start - 1] == '.' &&
         isdigit(text[start - 2])) ||
        (end + 1 < length && isdigit(text[end - 1]) && text[end] == '.' && isdigit(text[end + 1]));
    return (start == 0 || !isalnum(text[start - 1]) || follows_flag) &&
           (end == length || !isalnum(text[end])) && !is_in_number;
}

struct pattern_search {
    const char *bytes;
    size_t length;
    enum secret_scope scope;
    struct secret_span *spans;
    size_t count;
};

static void match_bucket(struct pattern_search *search, uint32_t link, size_t start)
{
    for (; link; link = patterns[link - 1].next) {
        const struct pattern *pattern = &patterns[link - 1];
        size_t end = start + pattern->length;
        if (pattern->scope > search->scope || end > search->length ||
            search->bytes[start] != pattern->text[0] ||
            memcmp(search->bytes + start, pattern->text, pattern->length) != 0)
            continue;
        bool matches_anywhere =
            pattern->scope == SECRET_DISTINCTIVE ||
            (search->scope == SECRET_PRIVATE && pattern->length >= PREFIX_BYTES);
        if (matches_anywhere || is_entire_word(search->bytes, search->length, start, end))
            *APPEND(search->spans, search->count) = (struct secret_span){start, end, pattern->name};
    }
}

static int compare_spans(const void *left, const void *right)
{
    const struct secret_span *a = left;
    const struct secret_span *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->end < b->end) - (a->end > b->end);
}

size_t secret_find(const char *bytes, size_t length, enum secret_scope scope,
                   struct secret_span **spans)
{
    struct pattern_search search = {bytes, length, scope};
    bool has_patterns = scope == SECRET_DISTINCTIVE ? secret_has_distinctive() : pattern_count > 0;
    for (size_t offset = 0; has_patterns && offset + PREFIX_BYTES <= length; offset++) {
        uint32_t link = *get_bucket(bytes + offset);
        if (link)
            match_bucket(&search, link, offset);
    }
    for (size_t offset = 0; short_bucket && scope != SECRET_DISTINCTIVE && offset < length;
         offset++)
        match_bucket(&search, short_bucket, offset);
    if (search.count > 1)
        qsort(search.spans, search.count, sizeof *search.spans, compare_spans);
    *spans = search.spans;
    return search.count;
}

/* Appends `bytes`, masked, up to offset `stop` or to the start of a secret that spans it. Returns
 * the offset reached. */
static size_t add_masked(struct buffer *out, const char *bytes, size_t length, size_t stop,
                         enum secret_scope scope)
{
    autofree struct secret_span *spans = nullptr;
    size_t count = secret_find(bytes, length, scope, &spans);
    for (size_t i = count; i-- > 0;) {
        if (spans[i].start < stop && spans[i].end > stop)
            stop = spans[i].start;
    }
    size_t done = 0;
    for (size_t i = 0; i < count && spans[i].start < stop; i++) {
        if (spans[i].start >= done) {
            buffer_add(out, bytes + done, spans[i].start - done);
            buffer_add_text(out, SECRET_MASK);
        }
        done = spans[i].end > done ? spans[i].end : done;
    }
    if (done < stop)
        buffer_add(out, bytes + done, stop - done);
    return done > stop ? done : stop;
}

struct value *secret_mask_bytes(const char *bytes, size_t length, enum secret_scope scope)
{
    struct buffer text = {0};
    add_masked(&text, bytes, length, length, scope);
    return value_from_buffer(&text);
}

/* Returns the offset of the longest suffix of `text` that is a prefix of a secret. */
static size_t find_partial_match(const struct buffer *text)
{
    size_t from = text->length;
    for (size_t i = 0; i < pattern_count; i++) {
        const struct pattern *pattern = &patterns[i];
        if (pattern->scope != SECRET_DISTINCTIVE)
            continue;
        size_t offset = text->length < pattern->length ? 0 : text->length - pattern->length + 1;
        while (offset < from &&
               (text->data[offset] != pattern->text[0] ||
                memcmp(text->data + offset, pattern->text, text->length - offset) != 0))
            offset++;
        from = offset < from ? offset : from;
    }
    return from;
}

void secret_mask_chunk(struct buffer *pending, const char *bytes, size_t length, struct buffer *out)
{
    if (bytes)
        buffer_add(pending, bytes, length);
    if (pending->length == 0)
        return;
    size_t stop = bytes ? find_partial_match(pending) : pending->length;
    buffer_drop_front(pending,
                      add_masked(out, pending->data, pending->length, stop, SECRET_DISTINCTIVE));
}
