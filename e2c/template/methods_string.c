/* The methods of Python's strings. Several also serve as filters. */
#include "builtin.h"
#include "unicode.h"

#include "e2c/base/text.h"

#include <string.h>

static bool is_stripped(const struct value *string, size_t offset, const struct value *set)
{
    uint32_t c = 0;
    size_t size = unicode_decode(string, offset, &c);
    return set ? memmem(set->string.text, set->string.length, string->string.text + offset, size) !=
                     nullptr
               : unicode_is_space(c);
}

struct value *string_strip(struct builtin_call_args *call)
{
    const struct value *string = call->input;
    const struct value *set = call->arg[0];
    size_t start = 0;
    size_t end = string->string.length;
    if (set && !render_charge_steps(call->render, end * (set->string.length / 256)))
        return nullptr;
    while ((call->variant & SIDE_LEFT) && start < end && is_stripped(string, start, set))
        start += unicode_decode(string, start, nullptr);
    while ((call->variant & SIDE_RIGHT) && end > start &&
           is_stripped(string, unicode_find_previous(string, end), set))
        end = unicode_find_previous(string, end);
    return string_slice(string, start, end);
}

static bool is_cased(uint32_t c)
{
    return iswupper_l(c, unicode_get_locale()) || iswlower_l(c, unicode_get_locale());
}

static bool should_be_upper(enum letter_case expected, uint32_t previous, uint32_t c, bool is_first)
{
    switch (expected) {
    case CASE_CAPITAL:
        return is_first;
    case CASE_TITLE:
        return !is_cased(previous);
    case CASE_WORDS:
        return is_first || unicode_is_space(previous) ||
               (previous > 0 && previous < 0x80 && strchr("-({[<", (int)previous));
    case CASE_SWAP:
        return !iswupper_l(c, unicode_get_locale());
    default:
        return expected == CASE_UPPER;
    }
}

struct value *string_convert_case(const struct value *string, enum letter_case expected)
{
    enum { SHARP_S = 0xdf };
    struct buffer out = {0};
    uint32_t previous = 0;
    for (size_t offset = 0, size = 0; offset < string->string.length; offset += size) {
        uint32_t c = 0;
        size = unicode_decode(string, offset, &c);
        bool upper = should_be_upper(expected, previous, c, offset == 0);
        if (c == NOT_A_CHARACTER)
            buffer_add_char(&out, string->string.text[offset]);
        else if (c == SHARP_S && upper)
            buffer_add_text(&out, "SS");
        else
            utf8_encode(&out, upper ? towupper_l(c, unicode_get_locale())
                                    : towlower_l(c, unicode_get_locale()));
        previous = c;
    }
    return value_from_buffer(&out);
}

struct value *string_recase(struct builtin_call_args *call)
{
    return render_charge_steps(call->render, call->input->string.length / 4)
               ? string_convert_case(call->input, (enum letter_case)call->variant)
               : nullptr;
}

struct value *string_is_cased(struct builtin_call_args *call)
{
    autovalue struct value *same = string_recase(call);
    if (!same)
        return nullptr;
    autovalue struct value *swapped = string_convert_case(call->input, CASE_SWAP);
    return value_bool(value_equal(same, call->input) && !value_equal(swapped, call->input));
}

enum character_class { DIGITS, LETTERS, LETTERS_OR_DIGITS, SPACES, ASCII };

static struct value *has_only_class(struct builtin_call_args *call)
{
    bool all = call->input->string.length > 0 || call->variant == ASCII;
    for (size_t offset = 0; all && offset < call->input->string.length;) {
        uint32_t c = 0;
        offset += unicode_decode(call->input, offset, &c);
        bool is_digit = c >= '0' && c <= '9';
        bool is_letter = iswalpha_l(c, unicode_get_locale());
        all = (bool[]){is_digit, is_letter, is_digit || is_letter, unicode_is_space(c),
                       c < 0x80}[call->variant];
    }
    return value_bool(all);
}

static size_t get_padding_width(const struct value *string, int64_t width)
{
    int64_t length = (int64_t)unicode_get_length(string);
    return width > length ? (size_t)(width - length) : 0;
}

struct value *string_pad(struct builtin_call_args *call)
{
    int64_t width = get_integer_or_default(call->arg[0], 80);
    const char *fill = get_text_or_default(call->arg[1], " ");
    if (unicode_count(fill, strlen(fill)) != 1)
        return call_fail(call, "the fill must be one character");
    size_t missing = get_padding_width(call->input, width);
    if (!render_check_length(call->render, missing))
        return nullptr;
    size_t left = call->variant == SIDE_BOTH   ? missing / 2 + (missing & (size_t)width & 1)
                  : call->variant == SIDE_LEFT ? missing
                                               : 0;
    struct buffer out = {0};
    buffer_add_copies(&out, fill, strlen(fill), left);
    value_print(&out, call->input);
    buffer_add_copies(&out, fill, strlen(fill), missing - left);
    return value_from_buffer(&out);
}

[[nodiscard]] static struct value *zero_fill(struct builtin_call_args *call)
{
    size_t missing = get_padding_width(call->input, get_integer_or_default(call->arg[0], 0));
    if (!render_check_length(call->render, missing))
        return nullptr;
    const char *text = call->input->string.text;
    size_t sign = *text == '-' || *text == '+';
    struct buffer out = {0};
    buffer_add(&out, text, sign);
    buffer_add_copies(&out, "0", 1, missing);
    buffer_add(&out, text + sign, call->input->string.length - sign);
    return value_from_buffer(&out);
}

static struct value *reverse_bytes(const struct value *string)
{
    struct value *copy = string_slice(string, 0, string->string.length);
    for (size_t i = 0; i < string->string.length; i++)
        copy->string.text[i] = string->string.text[string->string.length - 1 - i];
    return copy;
}

/* Returns the offset of the first or last `part` within [start, end), or SIZE_MAX. */
static size_t find_bytes(const struct value *string, size_t start, size_t end,
                         const struct value *part, enum string_side from)
{
    const char *text = string->string.text;
    if (start > end)
        return SIZE_MAX;
    if (from == SIDE_LEFT) {
        const char *match =
            memmem(text + start, end - start, part->string.text, part->string.length);
        return match ? (size_t)(match - text) : SIZE_MAX;
    }
    /* Searching the reversed strings keeps the time linear. */
    autovalue struct value *range = string_slice(string, start, end);
    autovalue struct value *reversed = reverse_bytes(range);
    autovalue struct value *reversed_part = reverse_bytes(part);
    size_t match = find_bytes(reversed, 0, end - start, reversed_part, SIDE_LEFT);
    return match == SIZE_MAX ? match : end - match - part->string.length;
}

static size_t skip_while(const struct value *string, size_t offset, enum string_side from,
                         bool spaces)
{
    while (offset != (from == SIDE_LEFT ? string->string.length : 0)) {
        size_t start = from == SIDE_LEFT ? offset : unicode_find_previous(string, offset);
        if (is_stripped(string, start, nullptr) != spaces)
            break;
        offset = from == SIDE_LEFT ? offset + unicode_decode(string, offset, nullptr) : start;
    }
    return offset;
}

[[nodiscard]] static struct value *split_at_spaces(struct builtin_call_args *call, int64_t limit)
{
    const struct value *string = call->input;
    enum string_side from = (enum string_side)call->variant;
    size_t last = from == SIDE_LEFT ? string->string.length : 0;
    autovalue struct value *parts = value_list();
    for (size_t offset = string->string.length - last;
         (offset = skip_while(string, offset, from, true)) != last;) {
        if (!render_charge_steps(call->render, 3))
            return nullptr;
        size_t next = (int64_t)value_get_count(parts) == limit
                          ? last
                          : skip_while(string, offset, from, false);
        list_add(parts, from == SIDE_LEFT ? string_slice(string, offset, next)
                                          : string_slice(string, next, offset));
        offset = next;
    }
    return STEAL(parts);
}

[[nodiscard]] static struct value *split_at_separator(struct builtin_call_args *call, int64_t limit)
{
    bool backwards = call->variant == SIDE_RIGHT;
    autovalue struct value *string =
        backwards ? reverse_bytes(call->input) : value_ref(call->input);
    autovalue struct value *mark =
        backwards ? reverse_bytes(call->arg[0]) : value_ref(call->arg[0]);
    size_t length = string->string.length;
    if (mark->string.length == 0)
        return call_fail(call, "the separator is empty");
    autovalue struct value *parts = value_list();
    for (size_t offset = 0; offset <= length;) {
        if (!render_charge_steps(call->render, 3))
            return nullptr;
        size_t end = (int64_t)value_get_count(parts) == limit
                         ? length
                         : find_bytes(string, offset, length, mark, SIDE_LEFT);
        end = end == SIZE_MAX ? length : end;
        list_add(parts, backwards ? string_slice(call->input, length - end, length - offset)
                                  : string_slice(string, offset, end));
        offset = end + mark->string.length;
    }
    return STEAL(parts);
}

struct value *string_split(struct builtin_call_args *call)
{
    int64_t limit = get_integer_or_default(call->arg[1], -1);
    struct value *parts =
        call->arg[0] ? split_at_separator(call, limit) : split_at_spaces(call, limit);
    if (parts && call->variant == SIDE_RIGHT)
        list_reverse(parts);
    return parts;
}

static bool ends_line(uint32_t c)
{
    return (c >= '\n' && c <= '\r') || (c >= 0x1c && c <= 0x1e) || c == 0x85 || c == 0x2028 ||
           c == 0x2029;
}

struct value *render_split_lines(struct render *render, const struct value *string, bool keep_ends)
{
    autovalue struct value *lines = value_list();
    size_t start = 0;
    for (size_t offset = 0; offset < string->string.length;) {
        uint32_t c = 0;
        size_t end = offset;
        offset += unicode_decode(string, offset, &c);
        if (!ends_line(c))
            continue;
        if (!render_charge_steps(render, 3))
            return nullptr;
        offset += c == '\r' && string->string.text[offset] == '\n';
        list_add(lines, string_slice(string, start, keep_ends ? offset : end));
        start = offset;
    }
    if (start < string->string.length)
        list_add(lines, string_slice(string, start, string->string.length));
    return STEAL(lines);
}

[[nodiscard]] static struct value *split_lines(struct builtin_call_args *call)
{
    return render_split_lines(call->render, call->input, value_is_truthy(call->arg[0]));
}

[[nodiscard]] static struct value *method_partition(struct builtin_call_args *call)
{
    const struct value *string = call->input;
    const struct value *mark = call->arg[0];
    size_t length = string->string.length;
    if (mark->string.length == 0)
        return call_fail(call, "the separator is empty");
    size_t start = find_bytes(string, 0, length, mark, (enum string_side)call->variant);
    size_t end = start + mark->string.length;
    if (start == SIZE_MAX)
        start = end = call->variant == SIDE_LEFT ? length : 0;
    return mark_tuple(LIST(string_slice(string, 0, start), string_slice(string, start, end),
                           string_slice(string, end, length)));
}

struct value *string_replace(struct builtin_call_args *call)
{
    const struct value *string = call->input;
    const struct value *old = call->arg[0];
    size_t length = string->string.length;
    autobuffer struct buffer out = {0};
    size_t copied = 0;
    size_t offset = 0;
    for (uint64_t left = (uint64_t)get_integer_or_default(call->arg[2], -1); left > 0; left--) {
        if ((offset = find_bytes(string, offset, length, old, SIDE_LEFT)) == SIZE_MAX)
            break;
        buffer_add(&out, string->string.text + copied, offset - copied);
        if (render_print(call->render, call->arg[1], &out) < 0 ||
            !render_charge_steps(call->render, 1))
            return nullptr;
        copied = offset += old->string.length;
        if (old->string.length == 0)
            offset += offset < length ? unicode_decode(string, offset, nullptr) : 1;
    }
    buffer_add(&out, string->string.text + copied, length - copied);
    return value_from_buffer(&out);
}

/* Converts the optional start or end argument `index` to a byte offset. */
static size_t resolve_bound(const struct value *string, const struct value *index, size_t fallback)
{
    if (!index)
        return fallback;
    int64_t position = get_integer_or_default(index, 0);
    position += position < 0 ? (int64_t)unicode_get_length(string) : 0;
    return position < 0 ? 0 : unicode_get_offset(string, (size_t)position);
}

enum { MUST_FIND = 4 };

static struct value *method_find_text(struct builtin_call_args *call)
{
    const struct value *string = call->input;
    size_t match = find_bytes(string, resolve_bound(string, call->arg[1], 0),
                              resolve_bound(string, call->arg[2], string->string.length),
                              call->arg[0], (enum string_side)(call->variant & SIDE_BOTH));
    if (match != SIZE_MAX)
        return value_int((int64_t)unicode_count(string->string.text, match));
    return call->variant & MUST_FIND
               ? call_fail(call, "'%.60s' is not in the string", value_get_text(call->arg[0]))
               : value_int(-1);
}

static struct value *method_count(struct builtin_call_args *call)
{
    const struct value *string = call->input;
    size_t offset = resolve_bound(string, call->arg[1], 0);
    size_t end = resolve_bound(string, call->arg[2], string->string.length);
    size_t step = call->arg[0]->string.length;
    if (step == 0)
        return value_int(
            offset > end ? 0
                         : (int64_t)unicode_count(string->string.text + offset, end - offset) + 1);
    int64_t occurrence_count = 0;
    for (; (offset = find_bytes(string, offset, end, call->arg[0], SIDE_LEFT)) != SIZE_MAX;
         offset += step)
        occurrence_count++;
    return value_int(occurrence_count);
}

static bool has_affix(const struct value *string, size_t start, size_t end,
                      const struct value *affix, int side)
{
    size_t size = affix->string.length;
    return start + size <= end &&
           memcmp(string->string.text + (side == SIDE_LEFT ? start : end - size),
                  affix->string.text, size) == 0;
}

[[nodiscard]] static struct value *method_has_affix(struct builtin_call_args *call)
{
    const struct value *string = call->input;
    size_t start = resolve_bound(string, call->arg[1], 0);
    size_t end = resolve_bound(string, call->arg[2], string->string.length);
    autovalue struct value *affixes = render_resolve(call->render, call->arg[0]);
    if (!affixes)
        return nullptr;
    if (affixes->type != VALUE_LIST)
        affixes = LIST(affixes);
    LIST_EACH (affix, affixes) {
        if (!value_get_text(affix))
            return call_fail(call, "it takes strings, not %s", value_get_type_name(affix));
        if (has_affix(string, start, end, affix, call->variant))
            return value_bool(true);
    }
    return value_bool(false);
}

static struct value *remove_affix(struct builtin_call_args *call)
{
    size_t length = call->input->string.length;
    size_t size = call->arg[0]->string.length;
    if (!has_affix(call->input, 0, length, call->arg[0], call->variant))
        return value_ref(call->input);
    return call->variant == SIDE_LEFT ? string_slice(call->input, size, length)
                                      : string_slice(call->input, 0, length - size);
}

struct value *render_join(struct render *render, const struct value *items,
                          const struct value *separator)
{
    autobuffer struct buffer out = {0};
    for (size_t i = 0; i < value_get_count(items); i++) {
        if ((i > 0 && separator && render_print(render, separator, &out) < 0) ||
            !render_charge_steps(render, 1) || render_print(render, list_get(items, i), &out) < 0)
            return nullptr;
    }
    return value_from_buffer(&out);
}

[[nodiscard]] static struct value *method_join(struct builtin_call_args *call)
{
    LIST_EACH (item, call->arg[0]) {
        if (!value_get_text(item) && !is_undefined(item)) {
            call_fail(call, "it takes strings, not %s", value_get_type_name(item));
            return render_set_hint(call->render, "the join filter takes anything");
        }
    }
    return render_join(call->render, call->arg[0], call->input);
}

[[nodiscard]] static struct value *method_format(struct builtin_call_args *call)
{
    return format_braces(call->render, call->input, call->varargs, call->options);
}

const struct builtin string_methods[] = {
    {"capitalize", string_recase, INPUT_TEXT, nullptr, CASE_CAPITAL},
    {"casefold", string_recase, INPUT_TEXT, nullptr, CASE_LOWER},
    {"center", string_pad, INPUT_TEXT, "width!# fillchar$", SIDE_BOTH},
    {"count", method_count, INPUT_TEXT, "sub!$ start# end#"},
    {"endswith", method_has_affix, INPUT_TEXT, "suffix! start# end#", SIDE_RIGHT},
    {"find", method_find_text, INPUT_TEXT, "sub!$ start# end#", SIDE_LEFT},
    {"format", method_format, INPUT_TEXT, "* **"},
    {"index", method_find_text, INPUT_TEXT, "sub!$ start# end#", SIDE_LEFT | MUST_FIND},
    {"isalnum", has_only_class, INPUT_TEXT, nullptr, LETTERS_OR_DIGITS},
    {"isalpha", has_only_class, INPUT_TEXT, nullptr, LETTERS},
    {"isascii", has_only_class, INPUT_TEXT, nullptr, ASCII},
    {"isdecimal", has_only_class, INPUT_TEXT, nullptr, DIGITS},
    {"isdigit", has_only_class, INPUT_TEXT, nullptr, DIGITS},
    {"islower", string_is_cased, INPUT_TEXT, nullptr, CASE_LOWER},
    {"isnumeric", has_only_class, INPUT_TEXT, nullptr, DIGITS},
    {"isspace", has_only_class, INPUT_TEXT, nullptr, SPACES},
    {"istitle", string_is_cased, INPUT_TEXT, nullptr, CASE_TITLE},
    {"isupper", string_is_cased, INPUT_TEXT, nullptr, CASE_UPPER},
    {"join", method_join, INPUT_TEXT, "iterable!@"},
    {"ljust", string_pad, INPUT_TEXT, "width!# fillchar$", SIDE_RIGHT},
    {"lower", string_recase, INPUT_TEXT, nullptr, CASE_LOWER},
    {"lstrip", string_strip, INPUT_TEXT, "chars$", SIDE_LEFT},
    {"partition", method_partition, INPUT_TEXT, "sep!$", SIDE_LEFT},
    {"removeprefix", remove_affix, INPUT_TEXT, "prefix!$", SIDE_LEFT},
    {"removesuffix", remove_affix, INPUT_TEXT, "suffix!$", SIDE_RIGHT},
    {"replace", string_replace, INPUT_TEXT, "old!$ new!$ count#"},
    {"rfind", method_find_text, INPUT_TEXT, "sub!$ start# end#", SIDE_RIGHT},
    {"rindex", method_find_text, INPUT_TEXT, "sub!$ start# end#", SIDE_RIGHT | MUST_FIND},
    {"rjust", string_pad, INPUT_TEXT, "width!# fillchar$", SIDE_LEFT},
    {"rpartition", method_partition, INPUT_TEXT, "sep!$", SIDE_RIGHT},
    {"rsplit", string_split, INPUT_TEXT, "sep$ maxsplit#", SIDE_RIGHT},
    {"rstrip", string_strip, INPUT_TEXT, "chars$", SIDE_RIGHT},
    {"split", string_split, INPUT_TEXT, "sep$ maxsplit#", SIDE_LEFT},
    {"splitlines", split_lines, INPUT_TEXT, "keepends"},
    {"startswith", method_has_affix, INPUT_TEXT, "prefix! start# end#", SIDE_LEFT},
    {"strip", string_strip, INPUT_TEXT, "chars$", SIDE_BOTH},
    {"swapcase", string_recase, INPUT_TEXT, nullptr, CASE_SWAP},
    {"title", string_recase, INPUT_TEXT, nullptr, CASE_TITLE},
    {"upper", string_recase, INPUT_TEXT, nullptr, CASE_UPPER},
    {"zfill", zero_fill, INPUT_TEXT, "width!#"},
    {0},
};
