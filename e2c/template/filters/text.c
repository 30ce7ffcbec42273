/* Filters that format text. */
#include "../builtin.h"
#include "../unicode.h"

#include "e2c/base/text.h"

#include <string.h>

static struct value *to_string(struct builtin_call_args *call)
{
    return mark_verbatim(string_slice(call->input, 0, call->input->string.length));
}

static struct value *return_input(struct builtin_call_args *call)
{
    return value_ref(call->input);
}

[[nodiscard]] static struct value *filter_format(struct builtin_call_args *call)
{
    bool has_names = value_get_count(call->options) > 0;
    if (has_names && value_get_count(call->varargs) > 0)
        return call_fail(call, "its arguments must be all named, or none");
    return format_percent(call->render, call->input,
                          has_names ? call->options : mark_tuple(call->varargs));
}

[[nodiscard]] static struct value *filter_indent(struct builtin_call_args *call)
{
    struct render *render = call->render;
    autovalue struct value *space = value_string(" ");
    autovalue struct value *width = call->arg[0] ? value_ref(call->arg[0]) : value_int(4);
    autovalue struct value *margin =
        value_get_text(width) ? value_ref(width) : render_arithmetic(render, "*", space, width);
    autobuffer struct buffer out = {0};
    value_print(&out, call->input);
    buffer_add_char(&out, '\n');
    autovalue struct value *text = value_from_buffer(&out);
    autovalue struct value *lines = margin ? render_split_lines(render, text, false) : nullptr;
    for (size_t i = 0; i < value_get_count(lines); i++) {
        const struct value *line = list_get(lines, i);
        bool is_indented = i == 0 ? value_is_truthy(call->arg[1])
                                  : line->string.length > 0 || value_is_truthy(call->arg[2]);
        buffer_add_text(&out, i > 0 ? "\n" : "");
        if (is_indented && render_print(render, margin, &out) < 0)
            return nullptr;
        value_print(&out, line);
    }
    return lines ? value_from_buffer(&out) : nullptr;
}

[[nodiscard]] static struct value *truncate_text(struct builtin_call_args *call)
{
    const struct value *string = call->input;
    int64_t length = get_integer_or_default(call->arg[0], 255);
    int64_t leeway = get_integer_or_default(call->arg[3], 5);
    const char *suffix = get_text_or_default(call->arg[2], "...");
    int64_t suffix_length = (int64_t)unicode_count(suffix, strlen(suffix));
    if (length < suffix_length || leeway < 0)
        return call_fail(call, "the length must leave room for the ending");
    if ((int64_t)unicode_get_length(string) - length <= leeway)
        return value_ref(string);
    size_t end = unicode_get_offset(string, (size_t)(length - suffix_length));
    const char *space =
        value_is_truthy(call->arg[1]) ? nullptr : memrchr(string->string.text, ' ', end);
    return value_printf("%.*s%s", (int)(space ? (size_t)(space - string->string.text) : end),
                        string->string.text, suffix);
}

static struct value *count_words(struct builtin_call_args *call)
{
    int64_t count = 0;
    bool in_word = false;
    for (size_t offset = 0; offset < call->input->string.length;) {
        uint32_t c = 0;
        offset += unicode_decode(call->input, offset, &c);
        count += !in_word && unicode_is_word(c);
        in_word = unicode_is_word(c);
    }
    return value_int(count);
}

struct wrap_options {
    size_t width;
    bool breaks_words, breaks_at_hyphens;
};

static bool is_blank_at(const struct value *line, size_t offset)
{
    return line->string.text[offset] == ' ' || line->string.text[offset] == '\t';
}

static bool can_break_at(const struct value *line, size_t offset, struct wrap_options options)
{
    const char *text = line->string.text;
    if (offset == line->string.length || is_blank_at(line, offset) != is_blank_at(line, offset - 1))
        return true;
    return options.breaks_at_hyphens && offset > 2 && text[offset - 1] == '-' &&
           iswalpha_l((unsigned char)text[offset - 2], unicode_get_locale()) &&
           iswalpha_l((unsigned char)text[offset - 3], unicode_get_locale()) &&
           iswalpha_l((unsigned char)text[offset], unicode_get_locale());
}

/* Returns the end of the row that starts at `start`. */
static size_t find_row_end(const struct value *line, size_t start, struct wrap_options options)
{
    size_t offset = start;
    size_t last_break = start;
    size_t word_length = 0;
    for (size_t column = 0; column < options.width && offset < line->string.length; column++) {
        offset += unicode_decode(line, offset, nullptr);
        word_length++;
        if (can_break_at(line, offset, options)) {
            last_break = offset;
            word_length = 0;
        }
    }
    size_t full = offset;
    for (; !can_break_at(line, offset, options); word_length++) {
        if (word_length > options.width && (options.breaks_words || last_break > start))
            break;
        offset += unicode_decode(line, offset, nullptr);
    }
    if (word_length > options.width && options.breaks_words)
        return full;
    return last_break > start ? last_break : offset;
}

[[nodiscard]] static struct value *wrap_words(struct builtin_call_args *call)
{
    int64_t width = get_integer_or_default(call->arg[0], 79);
    if (width <= 0)
        return call_fail(call, "the width must be positive");
    struct wrap_options options = {(size_t)width, !call->arg[1] || value_is_truthy(call->arg[1]),
                                   !call->arg[3] || value_is_truthy(call->arg[3])};
    autovalue struct value *lines =
        render_charge_steps(call->render, 2 * call->input->string.length)
            ? render_split_lines(call->render, call->input, false)
            : nullptr;
    autovalue struct value *rows = value_list();
    LIST_EACH (line, lines) {
        size_t offset = 0;
        do {
            size_t next = find_row_end(line, offset, options);
            size_t end = next;
            while (end > offset && is_blank_at(line, end - 1))
                end--;
            list_add(rows, string_slice(line, offset, end));
            offset = next + strspn(line->string.text + next, " \t");
        } while (offset < line->string.length);
    }
    autovalue struct value *newline = value_string(get_text_or_default(call->arg[2], "\n"));
    return lines ? render_join(call->render, rows, newline) : nullptr;
}

static const struct comment_style {
    const char *name, *beginning, *decoration, *end;
} comment_styles[] = {
    {"plain", "", "# ", ""},        {"erlang", "", "% ", ""},      {"c", "", "// ", ""},
    {"cblock", "/*", " * ", " */"}, {"xml", "<!--", " - ", "-->"}, {0},
};

[[nodiscard]] static int add_comment_lines(struct render *render, const char *line, int64_t count,
                                           struct buffer *out)
{
    for (; count > 0; count--) {
        buffer_printf(out, "%s\n", line);
        if (!render_charge_steps(render, 4 + strlen(line)) ||
            !render_check_length(render, out->length))
            return -1;
    }
    return 0;
}

[[nodiscard]] static struct value *filter_comment(struct builtin_call_args *call)
{
    const struct comment_style *style = comment_styles;
    while (style->name && !text_equal(style->name, get_text_or_default(call->arg[0], "plain")))
        style++;
    if (!style->name)
        return call_fail(call, "the style must be plain, erlang, c, cblock or xml");
    const char *decoration = get_text_or_default(call->arg[1], style->decoration);
    const char *beginning = get_text_or_default(call->arg[2], style->beginning);
    const char *end = get_text_or_default(call->arg[3], style->end);
    autofree char *trimmed_decoration = xstrdup(decoration);
    for (size_t length = strlen(trimmed_decoration);
         length > 0 && trimmed_decoration[length - 1] == ' ';)
        trimmed_decoration[--length] = '\0';
    const char *prefix = get_text_or_default(call->arg[4], trimmed_decoration);
    autobuffer struct buffer out = {0};
    autovalue struct value *lines = render_charge_steps(call->render, call->input->string.length)
                                        ? text_split(value_get_text(call->input), '\n')
                                        : nullptr;
    int status = lines ? add_comment_lines(call->render, beginning, *beginning != 0, &out) : -1;
    status |= add_comment_lines(call->render, *prefix == '\n' ? "" : prefix,
                                *prefix ? get_integer_or_default(call->arg[5], 1) : 0, &out);
    for (size_t i = 0; status == 0 && i < value_get_count(lines); i++) {
        const char *text = value_get_text(list_get(lines, i));
        autofree char *line = xasprintf(
            "%s%s", *text || i + 1 == value_get_count(lines) ? decoration : trimmed_decoration,
            text);
        status = add_comment_lines(call->render, line, 1, &out);
    }
    status |= add_comment_lines(call->render, get_text_or_default(call->arg[6], trimmed_decoration),
                                get_integer_or_default(call->arg[7], 1), &out);
    status |= add_comment_lines(call->render, end, *end != 0, &out);
    return status < 0 ? nullptr : value_bytes(out.data, out.length - (out.length > 0));
}

static void add_escaped(struct buffer *out, const struct value *string)
{
    static const char special[] = "&<>\"'";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#34;", "&#39;"};
    for (size_t i = 0; i < string->string.length; i++) {
        const char *match = memchr(special, string->string.text[i], ARRAY_LEN(entities));
        if (match)
            buffer_add_text(out, entities[match - special]);
        else
            buffer_add_char(out, string->string.text[i]);
    }
}

static struct value *filter_escape(struct builtin_call_args *call)
{
    struct buffer out = {0};
    add_escaped(&out, call->input);
    return value_from_buffer(&out);
}

[[nodiscard]] static struct value *filter_xml_attributes(struct builtin_call_args *call)
{
    autobuffer struct buffer out = {0};
    MAP_EACH (each, call->input) {
        if (each->value->type == VALUE_NULL || is_undefined(each->value))
            continue;
        autovalue struct value *key = render_to_text(call->render, each->key);
        autovalue struct value *text = key ? render_to_text(call->render, each->value) : nullptr;
        if (!text)
            return nullptr;
        if (strpbrk(value_get_text(key), " \t\r\n/>="))
            return call_fail(call, "'%.60s' cannot name an attribute", value_get_text(key));
        buffer_add_text(
            &out, out.length > 0 || !call->arg[0] || value_is_truthy(call->arg[0]) ? " " : "");
        add_escaped(&out, key);
        buffer_add_text(&out, "=\"");
        add_escaped(&out, text);
        buffer_add_char(&out, '"');
    }
    return value_from_buffer(&out);
}

static struct value *strip_tags(struct builtin_call_args *call)
{
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#34;", "&quot;", "&#39;"};
    struct buffer out = {0};
    bool after_space = false;
    bool has_tags = true;
    for (const char *cursor = value_get_text(call->input); *cursor; cursor++) {
        if (*cursor == '<' && has_tags) {
            const char *end_delimiter = text_starts_with(cursor, "<!--") ? "-->" : ">";
            const char *close = strstr(cursor, end_delimiter);
            if ((has_tags = close != nullptr)) {
                cursor = close + strlen(end_delimiter) - 1;
                continue;
            }
        }
        char c = *cursor;
        for (size_t i = 0; *cursor == '&' && i < ARRAY_LEN(entities); i++) {
            if (text_starts_with(cursor, entities[i])) {
                c = "&<>\"\"'"[i];
                cursor += strlen(entities[i]) - 1;
            }
        }
        bool is_space = c > 0 && unicode_is_space((uint32_t)c);
        if (!is_space)
            buffer_add(&out, after_space ? (char[]){' ', c} : &c, after_space ? 2 : 1);
        after_space = is_space && out.length > 0;
    }
    return value_from_buffer(&out);
}

[[nodiscard]] static struct value *filter_quote(struct builtin_call_args *call)
{
    autovalue struct value *text =
        is_not_none(call->input) ? render_to_text(call->render, call->input) : value_string("");
    if (!text)
        return nullptr;
    if (strlen(value_get_text(text)) != text->string.length)
        return call_fail(call, "a shell word cannot contain a NUL byte");
    struct buffer out = {0};
    shell_add_quoted(&out, value_get_text(text));
    return value_from_buffer(&out);
}

const struct builtin text_filters[] = {
    {"capitalize", string_recase, INPUT_TEXT, nullptr, CASE_CAPITAL},
    {"center", string_pad, INPUT_TEXT, "width#", SIDE_BOTH},
    {"comment", filter_comment, INPUT_STRING,
     "style$ decoration$ beginning$ end$ prefix$ prefix_count# postfix$ postfix_count#"},
    {"e", filter_escape, INPUT_TEXT},
    {"escape", filter_escape, INPUT_TEXT},
    {"forceescape", filter_escape, INPUT_TEXT},
    {"format", filter_format, INPUT_TEXT, "* **"},
    {"indent", filter_indent, INPUT_STRING, "width first blank"},
    {"lower", string_recase, INPUT_TEXT, nullptr, CASE_LOWER},
    {"quote", filter_quote, INPUT_ANY},
    {"replace", string_replace, INPUT_TEXT, "old!% new!% count#"},
    {"safe", return_input, INPUT_TEXT},
    {"split", string_split, INPUT_STRING, "sep$ maxsplit#", SIDE_LEFT},
    {"string", to_string, INPUT_TEXT},
    {"striptags", strip_tags, INPUT_TEXT},
    {"title", string_recase, INPUT_TEXT, nullptr, CASE_WORDS},
    {"trim", string_strip, INPUT_TEXT, "chars$", SIDE_BOTH},
    {"truncate", truncate_text, INPUT_STRING, "length# killwords end$ leeway#"},
    {"upper", string_recase, INPUT_TEXT, nullptr, CASE_UPPER},
    {"wordcount", count_words, INPUT_TEXT},
    {"wordwrap", wrap_words, INPUT_STRING, "width# break_long_words wrapstring$ break_on_hyphens"},
    {"xmlattr", filter_xml_attributes, INPUT_MAP, "autospace"},
    {0},
};
