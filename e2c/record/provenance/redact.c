#include "e2c/record/provenance/redact.h"

#include "e2c/record/provenance/encoding.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <ctype.h>
#include <string.h>

enum {
    HEADING_BYTES = 64,
    MAX_SCANNED_BYTES = 256 << 10,
    MIN_PHRASE_LENGTH = 16,
    MAX_LINE_BYTES = 4096
};

static bool is_text(const struct buffer *content)
{
    return strlen(buffer_get_text(content)) == content->length;
}

static bool is_key_file(const struct buffer *content)
{
    const char *start = buffer_get_text(content) + strspn(buffer_get_text(content), " \t\r\n");
    autofree char *heading = xstrndup(start, strnlen(start, HEADING_BYTES));
    return text_starts_with(heading, "-----BEGIN ") && strstr(heading, "PRIVATE KEY");
}

/* Converts UTF-16 `content` to UTF-8 and returns its original encoding. Returns NULL for other
 * content. */
static const char *decode_text(struct buffer *content)
{
    const char *encoding = detect_utf16(content);
    return encoding && convert_encoding(content, encoding, "UTF-8") ? encoding : nullptr;
}

static const char *find_start_of_line(const struct buffer *text, size_t offset)
{
    size_t length = offset < MAX_LINE_BYTES ? offset : MAX_LINE_BYTES;
    const char *newline = memrchr(text->data + offset - length, '\n', length);
    return newline ? newline + 1 : text->data + offset - length;
}

/* Comments often contain an old password. */
static bool is_in_comment(const struct buffer *text, size_t offset)
{
    const char *line = find_start_of_line(text, offset);
    const char *mark = line + strcspn(line, "#\"'\n");
    return *mark == '#' && mark < text->data + offset &&
           (mark == line || isspace((unsigned char)mark[-1]));
}

void find_by_format(const struct buffer *text, enum secret_syntax syntax,
                    enum redact_mode redact_mode, struct redactions *redactions)
{
    autofree struct secret_span *spans = nullptr;
    size_t count = secret_find_credentials(buffer_get_text(text), text->length, syntax, &spans);
    size_t keyed_count = redactions->count;
    redactions_sort(redactions);
    for (size_t i = 0, keyed = 0; i < count; i++) {
        struct redaction redaction = {spans[i].start, spans[i].end, spans[i].name};
        while (keyed < keyed_count && redactions->items[keyed].end <= redaction.start)
            keyed++;
        if (keyed < keyed_count && redactions->items[keyed].start < redaction.end)
            continue; /* the parser has already found the exact end of that value */
        autofree char *value =
            xstrndup(text->data + redaction.start, redaction.end - redaction.start);
        redaction.is_commented = syntax == SYNTAX_SHELL && is_in_comment(text, redaction.start);
        if (!redaction.is_commented &&
            (redact_mode == REDACT_INPUT || secret_is_distinctive(value)))
            redaction.name = secret_add(redaction.name, value, true);
        *APPEND(redactions->items, redactions->count) = redaction;
    }
}

void find_by_value(const struct buffer *text, enum secret_scope scope,
                   struct redactions *redactions)
{
    autofree struct secret_span *spans = nullptr;
    size_t count = secret_find(buffer_get_text(text), text->length, scope, &spans);
    for (size_t i = 0; i < count; i++)
        *APPEND(redactions->items, redactions->count) =
            (struct redaction){spans[i].start, spans[i].end, spans[i].name, .is_by_value = true};
}

static void find_credentials(const char *file_name, const struct buffer *text,
                             enum redact_mode redact_mode, struct redactions *redactions)
{
    if (is_text(text))
        find_under_keys(file_name, text, redact_mode, redactions);
    find_by_format(text, secret_detect_syntax(file_name, buffer_get_text(text), text->length),
                   redact_mode, redactions);
}

void redact_register_file(const char *file_name, const char *path, uint64_t size)
{
    autobuffer struct buffer content = {0};
    autoerror struct error ignored = {0};
    bool is_script =
        size <= MAX_SCANNED_BYTES &&
        (is_credentials_file(file_name) || secret_detect_syntax(file_name, "", 0) != SYNTAX_TEXT);
    if ((!is_script && !may_have_keys(file_name, size)) ||
        file_read(path, size, &content, &ignored) < 0)
        return;
    decode_text(&content);
    struct redactions redactions = {0};
    find_credentials(file_name, &content, REDACT_INPUT, &redactions);
    free(redactions.items);
}

/* Orders by start offset, then by descending length, then those with a key path first. */
static int compare_redactions(const void *left, const void *right)
{
    const struct redaction *a = left;
    const struct redaction *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    if (a->end != b->end)
        return a->end > b->end ? -1 : 1;
    return (!a->path - !b->path) ?: (a->is_by_value - b->is_by_value) ?: strcmp(a->name, b->name);
}

void redactions_sort(struct redactions *redactions)
{
    if (redactions->count > 1)
        qsort(redactions->items, redactions->count, sizeof *redactions->items, compare_redactions);
}

/* Adds the masks of an earlier pass as redactions, so that their offsets are recomputed. */
static void add_existing_masks(struct value *locations, const struct buffer *content,
                               struct redactions *redactions)
{
    LIST_EACH (location, locations) {
        size_t start = (size_t)map_get_int(location, "offset", -1);
        if (start > content->length ||
            !text_starts_with(buffer_get_text(content) + start, SECRET_MASK))
            continue;
        const char *path = map_get_text(location, "path");
        struct redaction previous = {start, start + strlen(SECRET_MASK),
                                     text_intern(map_get_text(location, "name") ?: "secret"),
                                     path ? text_intern(path) : nullptr};
        for (size_t i = 0; i < redactions->count; i++) {
            if (redactions->items[i].start == start)
                redactions->items[i] = previous;
        }
        *APPEND(redactions->items, redactions->count) = previous;
    }
    while (value_get_count(locations) > 0)
        list_remove(locations, value_get_count(locations) - 1);
}

static bool apply_masks(struct buffer *content, struct redactions *redactions,
                        struct value *locations)
{
    redactions_sort(redactions);
    struct buffer masked = {0};
    size_t done = 0;
    for (size_t i = 0; i < redactions->count; i++) {
        const struct redaction *each = &redactions->items[i];
        if (each->start >= done) {
            buffer_add(&masked, content->data + done, each->start - done);
            if (locations && !each->is_commented)
                list_add(locations, MAP({"name", value_string(each->name)},
                                        {"offset", value_int((int64_t)masked.length)},
                                        {"path", value_string(each->path)}));
            buffer_add_text(&masked, SECRET_MASK);
        }
        done = each->end > done ? each->end : done;
    }
    buffer_add(&masked, content->data + done, content->length - done);
    bool differs = !text_equal(masked.data, content->data);
    buffer_clear(content);
    *content = masked;
    return differs;
}

/* A number may be a result in any context, and so may a plain word or name that equals a secret by
 * coincidence. */
static bool may_be_measurement(const struct buffer *text, const struct redaction *redaction)
{
    autofree char *value =
        xstrndup(text->data + redaction->start, redaction->end - redaction->start);
    const char *line = find_start_of_line(text, redaction->start);
    return !value[strspn(value, "0123456789.+-")] ||
           (redaction->is_by_value && strlen(value) < MIN_PHRASE_LENGTH &&
            !strpbrk(value, "0123456789")) ||
           text_starts_with(line, "E2C_RESULT ") || text_starts_with(line, VALUES_EVENT_PREFIX);
}

static void drop_measurements(const struct buffer *text, struct redactions *redactions)
{
    size_t count = 0;
    for (size_t i = 0; i < redactions->count; i++) {
        if (!may_be_measurement(text, &redactions->items[i]))
            redactions->items[count++] = redactions->items[i];
    }
    redactions->count = count;
}

static enum redact_result redact_decoded(const char *file_name, struct buffer *content,
                                         enum redact_mode redact_mode, struct value *locations)
{
    bool searches = redact_mode != REDACT_VALUES;
    if (searches && (is_credentials_file(file_name) || is_key_file(content)))
        return REDACT_WITHHELD;
    struct redactions redactions = {0};
    bool can_be_masked = is_text(content);
    if (searches && can_be_masked)
        find_credentials(file_name, content, redact_mode, &redactions);
    find_by_value(content, SECRET_DISTINCTIVE, &redactions);
    if (redact_mode == REDACT_RESULT)
        drop_measurements(content, &redactions);
    enum redact_result verdict = redactions.count > 0 ? REDACT_WITHHELD : REDACT_CLEAN;
    if (redactions.count > 0 && can_be_masked) {
        add_existing_masks(locations, content, &redactions);
        verdict = apply_masks(content, &redactions, locations) ? REDACT_MASKED : REDACT_CLEAN;
    }
    free(redactions.items);
    return verdict;
}

enum redact_result redact_content(const char *file_name, struct buffer *content,
                                  enum redact_mode redact_mode, struct value *locations)
{
    const char *encoding = decode_text(content);
    enum redact_result verdict = redact_decoded(file_name, content, redact_mode, locations);
    return !encoding || convert_encoding(content, "UTF-8", encoding) ? verdict : REDACT_WITHHELD;
}
