/* Filters to and from JSON, YAML, base64, URLs and checksums. */
#include "../builtin.h"
#include "../unicode.h"

#include "e2c/base/digest.h"
#include "e2c/base/json.h"
#include "e2c/base/regex.h"
#include "e2c/base/text.h"
#include "e2c/base/yaml.h"

#include <ctype.h>
#include <string.h>

enum { PLAIN, NICE, FOR_HTML, MAX_INDENT = 16 };

static bool get_flag_or_default(const struct value *flag, bool fallback)
{
    return flag ? value_is_truthy(flag) : fallback;
}

/* Rewrites the separators of JSON text, or with `for_html`, escapes characters in its strings. */
static void restyle_json(const struct buffer *json, const struct value *separators, bool for_html,
                         struct buffer *out)
{
    bool in_string = false;
    for (size_t i = 0; i < json->length && out->length <= MAX_TEXT_BYTES; i++) {
        char c = json->data[i];
        in_string ^= c == '"';
        if (c == '\\') {
            buffer_add(out, json->data + i++, 2);
        } else if (for_html && strchr("<>&'", c)) {
            buffer_printf(out, "\\u%04x", (unsigned)c);
        } else if (separators && !in_string && (c == ',' || c == ':')) {
            value_print(out, list_get(separators, c == ':'));
            i += json->data[i + 1] == ' ';
        } else {
            buffer_add_char(out, c);
        }
    }
}

[[nodiscard]] static struct value *to_json(struct builtin_call_args *call)
{
    int64_t indent = get_integer_or_default(call->arg[0], call->variant == NICE ? 4 : 0);
    const struct value *separators = is_not_none(call->arg[3]) ? call->arg[3] : nullptr;
    if (indent < 0 || indent > MAX_INDENT)
        return call_fail(call, "indent must be from 0 to %d", MAX_INDENT);
    if (separators &&
        (!value_get_text(list_get(separators, 0)) || !value_get_text(list_get(separators, 1))))
        return call_fail(call, "separators must be two strings");
    struct json_style style = {(int)indent,
                               get_flag_or_default(call->arg[1], call->variant != PLAIN),
                               get_flag_or_default(call->arg[2], true), .python = true};
    autobuffer struct buffer json = {0};
    value_print_json(&json, call->input, style);
    if (!render_charge_steps(call->render, json.length / 4))
        return nullptr;
    struct buffer out = {0};
    restyle_json(&json, separators, call->variant == FOR_HTML, &out);
    struct value *text = value_from_buffer(&out);
    return call->variant == FOR_HTML ? text : mark_verbatim(text);
}

[[nodiscard]] static struct value *from_json(struct builtin_call_args *call)
{
    if (!render_charge_steps(call->render, call->input->string.length / 8))
        return nullptr;
    struct value *value =
        value_from_json(value_get_text(call->input), call->input->string.length, call->render->err);
    if (!value)
        error_wrap(call->render->err, "from_json");
    return value;
}

[[nodiscard]] static struct value *to_yaml(struct builtin_call_args *call)
{
    int64_t indent = get_integer_or_default(call->arg[0], call->variant == NICE ? 4 : 2);
    int64_t width = get_integer_or_default(call->arg[1], 80);
    const struct value *flow = call->arg[3];
    struct yaml_style style = {
        .indent = indent > 0 && indent < MAX_INDENT ? (int)indent : 2,
        .width = width > 0 && width < INT32_MAX ? (int)width : -1,
        .sort_keys = get_flag_or_default(call->arg[2], true),
        .flow_leaves = is_not_none(flow) ? value_is_truthy(flow) : call->variant == PLAIN,
        .flow_everywhere = value_is_truthy(flow),
    };
    autobuffer struct buffer out = {0};
    /* The emitter is slow, so its cost is charged in advance from the size of the data. */
    value_print_repr(&out, call->input);
    if (!render_charge_steps(call->render, 50 + 2 * out.length))
        return nullptr;
    buffer_resize(&out, 0);
    buffer_add_text(&out, value_is_truthy(call->arg[4]) ? "--- " : "");
    size_t start = out.length;
    value_print_yaml(&out, call->input, style);
    if (start > 0 && value_get_count(call->input) > 0 && !strchr("[{", out.data[start]))
        out.data[start - 1] = '\n';
    buffer_add_text(&out, value_is_truthy(call->arg[5]) ? "...\n" : "");
    return mark_verbatim(value_from_buffer(&out));
}

static struct value *read_yaml(struct builtin_call_args *call, const char *text, size_t length)
{
    struct render *render = call->render;
    autovalue struct value *value = render_charge_steps(render, 50 + length / 2)
                                        ? value_from_yaml(text, length, render->err)
                                        : nullptr;
    /* The copy has no parts shared through aliases. */
    return render_export(render, value, false);
}

static struct value *from_yaml(struct builtin_call_args *call)
{
    if (!value_get_text(call->input))
        return value_ref(call->input);
    return read_yaml(call, value_get_text(call->input), call->input->string.length);
}

[[nodiscard]] static struct value *from_yaml_all(struct builtin_call_args *call)
{
    autovalue struct value *documents = value_list();
    const char *text = value_get_text(call->input);
    for (const char *start = text, *end = text; *start; start = end) {
        while ((end = strstr(end, "\n---")) && end[4] && !isspace((unsigned char)end[4]))
            end++;
        end = end ? end + 1 : start + strlen(start);
        autovalue struct value *document = read_yaml(call, start, (size_t)(end - start));
        if (!document)
            return nullptr;
        if (is_not_none(document) || text_starts_with(start, "---"))
            list_add(documents, STEAL(document));
    }
    return STEAL(documents);
}

/* `value` is resolved. */
[[nodiscard]] static struct value *copy_with_sorted_keys(struct render *render,
                                                         const struct value *value)
{
    if (value->type < VALUE_LIST)
        return value_ref(value);
    autovalue struct value *keys = render_iterate(render, value);
    autovalue struct value *order =
        value->type == VALUE_MAP ? render_sort(render, keys, keys, false) : value_ref(keys);
    autovalue struct value *sorted = value->type == VALUE_MAP ? value_map() : value_list();
    sorted->is_tuple = value->is_tuple;
    LIST_EACH (each, order) {
        const struct pair *pair = map_find(value, each);
        struct value *member = copy_with_sorted_keys(render, pair ? pair->value : each);
        if (!member)
            return nullptr;
        if (value->type == VALUE_MAP)
            map_put(sorted, value_ref(each), member);
        else
            list_add(sorted, member);
    }
    return order ? STEAL(sorted) : nullptr;
}

[[nodiscard]] static struct value *filter_pprint(struct builtin_call_args *call)
{
    autovalue struct value *sorted = copy_with_sorted_keys(call->render, call->input);
    if (!sorted)
        return nullptr;
    struct buffer out = {0};
    value_print_repr(&out, sorted);
    return value_from_buffer(&out);
}

[[nodiscard]] static struct value *filter_base64(struct builtin_call_args *call)
{
    const char *encoding = get_text_or_default(call->arg[0], "utf-8");
    if (strcasecmp(encoding, "utf-8") != 0 && strcasecmp(encoding, "utf8") != 0)
        return call_fail(call, "the only encoding supported is utf-8");
    autobuffer struct buffer out = {0};
    const char *text = value_get_text(call->input);
    if (!call->variant)
        base64_add_encoded(&out, text, call->input->string.length);
    else if (base64_add_decoded(&out, text, call->input->string.length, call->render->err) < 0)
        return nullptr;
    return value_from_buffer(&out);
}

static struct value *filter_checksum(struct builtin_call_args *call)
{
    const char *algorithm = get_text_or_default(call->arg[0], call->variant ? "md5" : "sha1");
    autofree char *hex = digest_hash_bytes(algorithm, value_get_text(call->input),
                                           call->input->string.length, call->render->err);
    return value_string(hex);
}

void hex_add_decoded(struct buffer *out, const char *hex)
{
    while (strspn(hex, "0123456789abcdefABCDEF") >= 2) {
        autofree char *pair = xstrndup(hex, 2);
        buffer_add_char(out, (char)strtol(pair, nullptr, 16));
        hex += 2;
        hex += strspn(hex, "-");
    }
}

/* Version 5, in Ansible's namespace by default. */
[[nodiscard]] static struct value *to_uuid(struct builtin_call_args *call)
{
    autobuffer struct buffer name = {0};
    hex_add_decoded(&name,
                    get_text_or_default(call->arg[0], "361E6D51-FAEC-444A-9079-341386DA8E2E"));
    if (name.length != 16)
        return call_fail(call, "the namespace must be a UUID");
    value_print(&name, call->input);
    autofree char *hex = digest_hash_bytes("sha1", name.data, name.length, call->render->err);
    if (!hex)
        return nullptr;
    long variant = strtol((char[]){hex[16], '\0'}, nullptr, 16) % 4 + 8;
    return value_printf("%.8s-%.4s-5%.3s-%lx%.3s-%.12s", hex, hex + 8, hex + 13, variant, hex + 17,
                        hex + 20);
}

[[nodiscard]] static int add_url_quoted(struct render *render, const struct value *value,
                                        bool in_query, struct buffer *out)
{
    autovalue struct value *text = render_to_text(render, value);
    if (!text || !render_charge_steps(render, text->string.length))
        return -1;
    for (size_t i = 0; i < text->string.length; i++) {
        unsigned char c = (unsigned char)text->string.text[i];
        if ((c < 0x80 && isalnum(c)) || (c && strchr(in_query ? "_.-~ " : "_.-~/", c)))
            buffer_add_char(out, (char)(c == ' ' ? '+' : c));
        else
            buffer_printf(out, "%%%02X", c);
    }
    return 0;
}

[[nodiscard]] static struct value *url_encode(struct builtin_call_args *call)
{
    struct render *render = call->render;
    autobuffer struct buffer out = {0};
    if (call->input->type < VALUE_LIST)
        return add_url_quoted(render, call->input, false, &out) < 0 ? nullptr
                                                                    : value_from_buffer(&out);
    autovalue struct value *pairs =
        call->input->type == VALUE_MAP ? map_items(call) : value_ref(call->input);
    LIST_EACH (pair, pairs) {
        if (pair->type != VALUE_LIST || value_get_count(pair) != 2)
            return call_fail(call, "it takes a string, a map or a list of pairs");
        for (size_t i = 0; i < 2; i++) {
            buffer_add_text(&out, i ? "=" : out.length ? "&" : "");
            if (add_url_quoted(render, list_get(pair, i), true, &out) < 0)
                return nullptr;
        }
    }
    return pairs ? value_from_buffer(&out) : nullptr;
}

static struct value *url_decode(struct builtin_call_args *call)
{
    struct buffer out = {0};
    for (const char *cursor = value_get_text(call->input); *cursor; cursor++) {
        if (*cursor == '%' && isxdigit((unsigned char)cursor[1]) &&
            isxdigit((unsigned char)cursor[2])) {
            hex_add_decoded(&out, (char[]){cursor[1], cursor[2], '\0'});
            cursor += 2;
        } else {
            buffer_add_char(&out, (char)(*cursor == '+' ? ' ' : *cursor));
        }
    }
    return value_from_buffer(&out);
}

struct value *render_split_url(struct render *render, const struct value *url)
{
    static const char *const names[] = {"fragment", "hostname", "netloc", "password", "path",
                                        "port",     "query",    "scheme", "username"};
    scoped(regex) struct regex *regex = regex_create(
        "(?:(?<scheme>[A-Za-z][A-Za-z0-9+.-]*+):)?(?://(?<netloc>(?:(?<username>[^:/?#]*)"
        "(?::(?<password>[^/?#]*))?@)?\\[?(?<hostname>(?<=\\[)[^]/?#]+|[^:/?#]+)?]?"
        "(?::(?<port>[0-9]{1,5}))?[^/"
        "?#]*))?(?<path>[^?#]*)(?:\\?(?<query>[^#]*))?(?:#(?<fragment>.*))?",
        REGEX_ANCHORED | REGEX_DOT_ALL, render->err);
    if (!regex || !render_charge_steps(render, 400) ||
        regex_search(regex, value_get_text(url), url->string.length, 0, render->err) < 0)
        return nullptr;
    struct value *parts = value_map();
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        const char *name = names[i];
        size_t start = 0;
        size_t end = 0;
        bool is_matched = regex_get_group(
            regex, (size_t)regex_get_group_index(regex, name, render->err), &start, &end);
        autovalue struct value *part = string_slice(url, start, end);
        if (!is_matched && text_is_one_of(name, (const char *[]){"hostname", "password", "port",
                                                                 "username", nullptr}))
            map_set(parts, name, value_null());
        else if (text_equal(name, "port"))
            map_set(parts, name, value_int(strtol(value_get_text(part), nullptr, 10)));
        else if (text_equal(name, "hostname") || text_equal(name, "scheme"))
            map_set(parts, name, string_convert_case(part, CASE_LOWER));
        else
            map_set(parts, name, STEAL(part));
    }
    return parts;
}

static struct value *url_split(struct builtin_call_args *call)
{
    autovalue struct value *parts = render_split_url(call->render, call->input);
    if (!parts || !value_is_truthy(call->arg[0]))
        return STEAL(parts);
    const struct value *part = map_get(parts, value_get_text(call->arg[0]));
    return part ? value_ref(part)
                : call_fail(call, "a URL has no '%s'", value_get_text(call->arg[0]));
}

#define JSON_PARAMETERS "indent# sort_keys ensure_ascii separators"
#define YAML_PARAMETERS "indent# width# sort_keys default_flow_style explicit_start explicit_end"

const struct builtin encoding_filters[] = {
    {"b64decode", filter_base64, INPUT_TEXT, "encoding$", true},
    {"b64encode", filter_base64, INPUT_TEXT, "encoding$"},
    {"checksum", filter_checksum, INPUT_TEXT},
    {"from_json", from_json, INPUT_STRING},
    {"from_yaml", from_yaml, INPUT_ANY},
    {"from_yaml_all", from_yaml_all, INPUT_STRING},
    {"hash", filter_checksum, INPUT_TEXT, "hashtype$"},
    {"md5", filter_checksum, INPUT_TEXT, nullptr, true},
    {"pprint", filter_pprint, INPUT_DATA},
    {"sha1", filter_checksum, INPUT_TEXT},
    {"to_json", to_json, INPUT_DATA, JSON_PARAMETERS, PLAIN},
    {"to_nice_json", to_json, INPUT_DATA, JSON_PARAMETERS, NICE},
    {"to_nice_yaml", to_yaml, INPUT_DATA, YAML_PARAMETERS, NICE},
    {"to_uuid", to_uuid, INPUT_TEXT, "namespace$"},
    {"to_yaml", to_yaml, INPUT_DATA, YAML_PARAMETERS, PLAIN},
    {"tojson", to_json, INPUT_DATA, "indent#", FOR_HTML},
    {"urldecode", url_decode, INPUT_TEXT},
    {"urlencode", url_encode, INPUT_DATA},
    {"urlsplit", url_split, INPUT_STRING, "query$"},
    {0},
};
