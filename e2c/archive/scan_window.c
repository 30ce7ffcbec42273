#include "scan_window.h"

#include "e2c/record/provenance/encoding.h"

#include "e2c/base/text.h"

#include <string.h>

/* A match is reported by the window that has this much context before and after its start. */
enum { CONTEXT_BYTES = 4 << 10, LOOKAHEAD_BYTES = 32 << 10, MIN_WIDE_CHARACTERS = 4 };

void scan_window_clear(struct scan_window *window)
{
    buffer_clear(&window->bytes);
    free(window->last_reason);
}

char *describe_redaction(const struct scan *scan, const char *text,
                         const struct redaction *redaction)
{
    const char *start = text + redaction->start;
    bool is_masked = redaction->end - redaction->start <= strlen(SECRET_MASK) + 2 &&
                     text_starts_with(start + strspn(start, "\"'"), SECRET_MASK);
    if (is_masked || list_has_text(scan->accepted_secrets, redaction->name))
        return nullptr;
    return xasprintf(redaction->is_by_value ? "the value of %s" : "a credential (%s)",
                     redaction->name);
}

static uint64_t count_newlines(const char *bytes, size_t from, size_t to)
{
    uint64_t count = 0;
    for (const char *cursor = bytes + from;
         (cursor = memchr(cursor, '\n', (size_t)(bytes + to - cursor))); cursor++)
        count++;
    return count;
}

/* Reports the matches that start between `from` and `to` in `text`. */
static void search_range(struct scan_window *window, const struct buffer *text, size_t from,
                         size_t to, enum secret_syntax syntax, bool is_complete)
{
    struct redactions redactions = {0};
    bool is_values_only = window->redact_mode == REDACT_VALUES;
    if (!is_values_only && is_complete && syntax != SYNTAX_BINARY)
        find_under_keys(window->member ?: window->scan->name, text, window->redact_mode,
                        &redactions);
    if (!is_values_only) {
        /* A value truncated by the end of the window must not be registered. */
        const char *end = memchr(text->data + to, '\n', text->length - to);
        struct buffer lines = {text->data, end ? (size_t)(end - text->data) : text->length};
        find_by_format(&lines, syntax, window->redact_mode, &redactions);
    }
    find_by_value(text, is_values_only ? SECRET_DISTINCTIVE : SECRET_KNOWN, &redactions);
    redactions_sort(&redactions);
    uint64_t line = window->line_count + 1;
    for (size_t i = 0, counted = from, end = 0; i < redactions.count; i++) {
        const struct redaction *redaction = &redactions.items[i];
        if (redaction->start < from || redaction->start >= to || redaction->end <= end)
            continue;
        end = redaction->end;
        line += count_newlines(text->data, counted, redaction->start);
        counted = redaction->start;
        autofree char *reason = describe_redaction(window->scan, text->data, redaction);
        if (!reason || (line == window->last_line && text_equal(reason, window->last_reason)))
            continue;
        scan_add_finding(window->report ?: window->scan, window->member, line, "%s", reason);
        free(window->last_reason);
        window->last_reason = STEAL(reason);
        window->last_line = line;
    }
    free(redactions.items);
}

/* Collects the runs of Latin-1 characters that are stored in two bytes, in either order, as in
 * UTF-16 without a byte order mark. Each run ends with a NUL. */
static void add_wide_strings(struct buffer *out, const char *bytes, size_t length)
{
    for (size_t offset = 0; offset + 1 < length; offset++) {
        size_t end = offset;
        while (end + 1 < length && bytes[end] && !bytes[end + 1])
            end += 2;
        if ((end - offset) / 2 < MIN_WIDE_CHARACTERS)
            continue;
        for (; offset <= end && offset < length; offset += 2)
            utf8_encode(out, (unsigned char)bytes[offset]);
        buffer_add_char(out, '\0');
        offset = end;
    }
}

/* Offsets do not carry over to the converted text, so it is searched from `from` on; a match in the
 * lookahead is reported again by the next window, for the same line. */
static void search_wide_text(struct scan_window *window, size_t from, bool is_complete)
{
    autobuffer struct buffer text = {0};
    buffer_add(&text, window->bytes.data + from, window->bytes.length - from);
    if (!window->encoding || !convert_encoding(&text, window->encoding, "UTF-8")) {
        buffer_resize(&text, 0);
        add_wide_strings(&text, window->bytes.data + from, window->bytes.length - from);
    }
    const char *name = window->member ?: window->scan->name;
    if (text.length > 0)
        search_range(window, &text, 0, text.length,
                     secret_detect_syntax(name, text.data, strlen(text.data)), is_complete);
}

void scan_window_add(struct scan_window *window, const struct buffer *chunk, bool is_last)
{
    struct buffer *bytes = &window->bytes;
    bool is_complete = !window->has_started && is_last;
    buffer_add(bytes, chunk->data, chunk->length);
    if (!window->has_started) {
        window->syntax =
            secret_detect_syntax(window->member ?: window->scan->name, bytes->data, bytes->length);
        window->encoding = detect_utf16(bytes);
        window->has_started = true;
    }
    size_t from = window->searched_length;
    size_t to = is_last ? bytes->length : bytes->length - LOOKAHEAD_BYTES;
    search_range(window, bytes, from, to, window->syntax, is_complete);
    if (window->encoding || memchr(bytes->data, '\0', bytes->length))
        search_wide_text(window, from, is_complete);
    if (is_last)
        return;
    window->line_count += count_newlines(bytes->data, from, to);
    buffer_drop_front(bytes, to - CONTEXT_BYTES);
    window->searched_length = CONTEXT_BYTES;
}
