#include "page.h"

#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/base/yaml.h"

#include <nettle/base64.h>
#include <nettle/sha2.h>
#include <string.h>

static const char report_style[] = {
#embed "report.css" suffix(, 0)
};

static const char report_script[] = {
#embed "report.js" suffix(, 0)
};

enum {
    MAX_EXPANDED_WARNINGS = 6,
    MAX_WARNINGS = 200,
    MAX_TEXT_BYTES = 1000,
    MAX_OUTPUT_BYTES = 4096,
    FULL_PAGE_BYTES = 7000000,
    MAX_DOCUMENT_BYTES = 256 << 20,
};

void page_clear(struct page *page)
{
    struct buffer *buffers[] = {&page->subtitle, &page->explanation, &page->facts, &page->contents,
                                &page->body};
    for (size_t i = 0; i < ARRAY_LEN(buffers); i++)
        buffer_clear(buffers[i]);
    value_unref(STEAL(page->warnings));
}

enum severity_level get_status_level(const char *status)
{
    if (text_is_one_of(status ?: "", (const char *[]){"ok", "changed", nullptr}))
        return LEVEL_GOOD;
    if (text_is_one_of(status ?: "",
                       (const char *[]){"failed", "unreachable", "mismatch", nullptr}))
        return LEVEL_BAD;
    if (text_is_one_of(status ?: "",
                       (const char *[]){"interrupted", "running", "unfinished", "ignored",
                                        "rescued", "inconclusive", nullptr}))
        return LEVEL_WARNING;
    return LEVEL_NEUTRAL;
}

const char *get_level_class(enum severity_level level)
{
    return (const char *[]){"good", "neutral", "warning", "bad"}[level];
}

void add_truncated(struct buffer *out, const char *text)
{
    size_t length = strnlen(text ?: "", MAX_TEXT_BYTES);
    while (length == MAX_TEXT_BYTES || (length > 0 && (text[length] & 0xc0) == 0x80))
        length--;
    html_add_bytes(out, text ?: "", length);
    buffer_add_text(out, text && text[length] ? "…" : "");
}

void page_set_verdict(struct page *page, enum severity_level level, const char *headline)
{
    page->level = level;
    page->headline = label_printf("%s", headline);
}

void page_explain(struct page *page, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    autofree char *text = xvasprintf(format, args);
    va_end(args);
    buffer_add_text(&page->explanation, "<p>");
    add_truncated(&page->explanation, text);
    buffer_add_text(&page->explanation, "</p>\n");
}

void page_warn(struct page *page, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    autofree char *text = xvasprintf(format, args);
    va_end(args);
    if (!page->warnings)
        page->warnings = value_map();
    map_set(page->warnings, text, value_int(map_get_int(page->warnings, text, 0) + 1));
}

/* Removes the directory's path from the message, so that the page does not depend on its
 * location. */
void page_warn_unreadable(struct page *page, const char *name, const struct error *err)
{
    autofree char *prefix = path_join(page->directory, "");
    autobuffer struct buffer reason = {0};
    const char *remainder = err->message;
    for (const char *match = nullptr; *prefix && (match = strstr(remainder, prefix));
         remainder = match + strlen(prefix))
        buffer_add(&reason, remainder, (size_t)(match - remainder));
    page_warn(page, "%s is left out of this report: %s%s", name, buffer_get_text(&reason),
              remainder);
}

/* Returns the first line after the one at `line` that is indented by less than `indentation`. */
static char *skip_block(char *line, size_t indentation)
{
    do {
        line = strchrnul(line, '\n');
        line += *line != '\0';
    } while (strspn(line, " ") >= indentation);
    return line;
}

static void abridge_map(struct buffer *text, const char *key)
{
    autofree char *heading = xasprintf("\n%s:\n  ", key);
    char *map = text->length ? strstr(text->data, heading) : nullptr;
    if (!map)
        return;
    char *second_entry = skip_block(map + strlen(heading), 3), *end = skip_block(map + 1, 1);
    memmove(second_entry, end, (size_t)(text->data + text->length - end));
    buffer_resize(text, text->length - (size_t)(end - second_entry));
}

struct value *page_read_document(struct page *page, const char *name, int newest_format)
{
    return page_read_abridged_document(page, name, newest_format, nullptr);
}

struct value *page_read_abridged_document(struct page *page, const char *name, int newest_format,
                                          const char *key)
{
    autofree char *path = path_join(page->directory, name);
    if (!path_exists(path))
        return nullptr;
    autoerror struct error err = {0};
    autobuffer struct buffer text = {0};
    autovalue struct value *content = nullptr;
    if (file_read(path, MAX_DOCUMENT_BYTES, &text, &err) == 0) {
        if (key)
            abridge_map(&text, key);
        content = (text_ends_with(name, ".json") ? value_from_json : value_from_yaml)(
            buffer_get_text(&text), text.length, &err);
    }
    if (content && !value_is(content, VALUE_MAP))
        error_set(&err, "it is damaged");
    else if (map_get_int(content, "format", 0) > newest_format)
        error_set(&err, "a newer e2c wrote it");
    if (!err.message)
        return STEAL(content);
    page_warn_unreadable(page, name, &err);
    return nullptr;
}

void page_add_fact(struct page *page, const char *name, const char *figure, const char *detail)
{
    html_printf(&page->facts, "<div><dt>%s</dt><dd>%s <small>%s</small></dd></div>\n", name, figure,
                detail);
}

bool page_is_full(const struct page *page)
{
    return page->body.length > FULL_PAGE_BYTES;
}

void page_begin_section(struct page *page, const char *id, const char *title)
{
    html_printf(&page->contents, "<a href=\"#%s\">%s</a>\n", id, title);
    buffer_add_text(&page->body, page->body.length ? "</section>\n" : "");
    html_printf(&page->body, "<section id=\"%s\">\n<h2>%s</h2>\n", id, title);
}

/* Text between backticks is formatted as code. */
static void add_prose(struct buffer *out, const char *text)
{
    autovalue struct value *parts = text_split(text, '`');
    for (size_t i = 0; i < value_get_count(parts); i++) {
        buffer_add_text(out, i % 2 ? "<code>" : "");
        add_truncated(out, value_get_text(list_get(parts, i)));
        buffer_add_text(out, i % 2 ? "</code>" : "");
    }
}

void page_add_note(struct page *page, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    autofree char *text = xvasprintf(format, args);
    va_end(args);
    buffer_add_text(&page->body, "<p class=\"note\">");
    add_prose(&page->body, text);
    buffer_add_text(&page->body, "</p>\n");
}

void table_begin(struct buffer *out, const char *const *columns)
{
    buffer_add_text(out, "<div class=\"table\"><table><thead><tr>");
    for (; *columns; columns++) {
        bool is_figure = **columns == '>';
        buffer_add_text(out, is_figure ? "<th class=\"figure\">" : "<th>");
        add_truncated(out, *columns + is_figure);
    }
    buffer_add_text(out, "<tbody>");
}

void table_begin_row(struct buffer *out)
{
    buffer_add_text(out, "\n<tr>");
}

void table_add_text(struct buffer *out, const char *text)
{
    buffer_add_text(out, "<td>");
    add_truncated(out, text);
}

void table_add_number(struct buffer *out, const char *text)
{
    buffer_add_text(out, "<td class=\"figure\">");
    add_truncated(out, text);
}

void table_add_status(struct buffer *out, const char *status)
{
    html_printf(out, "<td><span class=\"status %s\">%s</span>",
                get_level_class(get_status_level(status)), status);
}

void table_end(struct buffer *out, size_t rows_left_out)
{
    buffer_add_text(out, "\n</table></div>\n");
    if (rows_left_out > 0)
        html_printf(out, "<p class=\"note\">Left out: %s.</p>\n",
                    label_count(rows_left_out, "more row").text);
}

void add_definition(struct buffer *out, const char *term, const char *text)
{
    if (!text || !*text)
        return;
    html_printf(out, "<dt>%s</dt><dd>", term);
    add_truncated(out, text);
    buffer_add_text(out, "</dd>\n");
}

void add_output(struct buffer *out, const char *caption, const char *text, size_t length)
{
    if (length == 0)
        return;
    size_t start = length > MAX_OUTPUT_BYTES ? length - MAX_OUTPUT_BYTES : 0;
    while (start > 0 && start < length && (text[start] & 0xc0) == 0x80)
        start++;
    html_printf(out, "<div class=\"output\"><span>%s</span><pre>\n%s", caption, start ? "…" : "");
    html_add_bytes(out, text + start, length - start);
    buffer_add_text(out, "</pre></div>\n");
}

char *format_command_line(const struct value *words)
{
    struct buffer line = {0};
    LIST_EACH (word, words) {
        buffer_add_text(&line, line.length ? " " : "");
        shell_add_quoted(&line, value_get_text(word) ?: "");
    }
    return buffer_steal(&line);
}

/* The Content-Security-Policy forbids all fetches, and all scripts except the page's own. */
static void print_head(const struct page *page, struct buffer *out)
{
    struct sha256_ctx context;
    uint8_t digest[SHA256_DIGEST_SIZE];
    char hash[BASE64_ENCODE_RAW_LENGTH(SHA256_DIGEST_SIZE) + 1] = {0};
    sha256_init(&context);
    sha256_update(&context, strlen(report_script), (const uint8_t *)report_script);
    sha256_digest(&context, sizeof digest, digest);
    base64_encode_raw(hash, sizeof digest, digest);
    html_printf(out,
                PAGE_OPENING
                "<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
                "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
                "style-src 'unsafe-inline'; img-src data:; script-src 'sha256-%s'\">\n"
                "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                "<link rel=\"icon\" href=\"data:,\">\n<title>%s: %s</title>\n",
                hash, page->title.text, page->headline.text);
    buffer_printf(out, "<style>\n%s</style>\n</head>\n", report_style);
}

static void print_warnings(const struct value *warnings, struct buffer *out)
{
    size_t total = value_get_count(warnings), index = 0;
    buffer_add_text(out, total ? "<ul>\n" : "");
    MAP_EACH (each, warnings) {
        if (index == MAX_EXPANDED_WARNINGS)
            html_printf(out, "</ul><details><summary>%s</summary><ul>\n",
                        label_count(total - index, "more warning").text);
        if (index++ == MAX_WARNINGS) {
            html_printf(out, "<li>and %zu more</li>\n", total - MAX_WARNINGS);
            break;
        }
        buffer_add_text(out, "<li>");
        add_truncated(out, value_get_text(each->key));
        if (each->value->integer > 1)
            html_printf(out, " (%ld times)", (long)each->value->integer);
        buffer_add_text(out, "</li>\n");
    }
    buffer_add_text(out, total > MAX_EXPANDED_WARNINGS ? "</ul></details>\n"
                         : total                       ? "</ul>\n"
                                                       : "");
}

static void print_verdict(const struct page *page, struct buffer *out)
{
    size_t warnings = value_get_count(page->warnings);
    bool has_caveats = warnings > 0 && page->level < LEVEL_WARNING;
    html_printf(out, "<section id=\"verdict\" class=\"%s\">\n<h2>%s",
                get_level_class(has_caveats ? LEVEL_WARNING : page->level), page->headline.text);
    if (has_caveats)
        html_printf(out, ", with %s", label_count(warnings, "warning").text);
    buffer_printf(out, "</h2>\n%s", buffer_get_text(&page->explanation));
    print_warnings(page->warnings, out);
    buffer_add_text(out, "</section>\n");
}

void page_print(const struct page *page, struct buffer *out)
{
    print_head(page, out);
    html_printf(out, "<body>\n<header>\n<p class=\"kind\">%s</p>\n<h1>%s</h1>\n", page->kind,
                page->title.text);
    buffer_printf(out, "<p class=\"note\">%s</p>\n</header>\n<main>\n",
                  buffer_get_text(&page->subtitle));
    print_verdict(page, out);
    buffer_printf(out, "<dl class=\"facts\">\n%s</dl>\n<nav>\n%s</nav>\n",
                  buffer_get_text(&page->facts), buffer_get_text(&page->contents));
    buffer_add(out, buffer_get_text(&page->body), page->body.length);
    buffer_printf(out, "%s</main>\n<script>%s</script>\n</body>\n</html>\n",
                  page->body.length ? "</section>\n" : "", report_script);
}
