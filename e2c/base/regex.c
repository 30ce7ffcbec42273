#include "e2c/base/regex.h"

#include "e2c/base/text.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <string.h>
#include <time.h>

enum { MAX_BACKTRACKS = 10000000, MAX_HEAP_KIB = 256 << 10, MAX_REPLACED = 1 << 30 };

struct regex {
    pcre2_code *characters; /* NULL when the pattern is not UTF-8 */
    pcre2_code *bytes;      /* for text that is not UTF-8, where `.` must still match anything */
    pcre2_match_data *match;
    pcre2_match_context *limits;
    uint32_t group_count;
    bool text_is_utf8; /* in the last search */
    int64_t tick;      /* coarse monotonic time at which the CPU time was last read */
    int64_t started;   /* CPU time at the first reading in this search, or 0 */
};

static int64_t read_clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* PCRE2's match limit restarts at each start offset, so this callout, which runs at each one,
 * enforces a total CPU time limit. */
static int check_time_limit(pcre2_callout_block *, void *context)
{
    enum { MAX_NANOSECONDS = 500000000 };
    struct regex *regex = context;
    int64_t tick = read_clock_ns(CLOCK_MONOTONIC_COARSE);
    if (tick == regex->tick)
        return 0;
    regex->tick = tick;
    int64_t used = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    regex->started = regex->started ?: used;
    return used - regex->started > MAX_NANOSECONDS ? PCRE2_ERROR_CALLOUT : 0;
}

static bool is_utf8(const char *text, size_t length)
{
    uint32_t c = 0;
    for (size_t offset = 0, size = 0; offset < length; offset += size) {
        size = utf8_decode(text + offset, length - offset, &c);
        if (size == 0)
            return false;
    }
    return true;
}

/* Rewrites the syntax whose meaning differs between Python and PCRE2. */
static void translate_pattern(const char *pattern, struct buffer *out)
{
    for (const char *cursor = pattern; *cursor; cursor++) {
        size_t digits = cursor[0] == '{' && cursor[1] == ',' ? strspn(cursor + 2, "0123456789") : 0;
        if (digits > 0 && cursor[2 + digits] == '}') {
            buffer_add_text(out, "{0");
        } else if (cursor[0] != '\\' || !cursor[1]) {
            buffer_add_char(out, *cursor);
        } else if (*++cursor == 'Z' || *cursor == 'v') {
            buffer_add_text(out, *cursor == 'Z' ? "\\z" : "\\x0b");
        } else {
            buffer_add(out, cursor - 1, 2);
        }
    }
}

[[nodiscard]] static pcre2_code *compile_pattern(const char *pattern, unsigned flags,
                                                 uint32_t options, struct error *err)
{
    autobuffer struct buffer translated = {0};
    buffer_add_text(&translated, flags & REGEX_TIMED ? "(?C)" : "");
    size_t added = translated.length;
    translate_pattern(pattern, &translated);
    options |= PCRE2_ALT_BSUX | PCRE2_ALT_CIRCUMFLEX | PCRE2_NEVER_BACKSLASH_C |
               (flags & REGEX_IGNORE_CASE ? PCRE2_CASELESS : 0) |
               (flags & REGEX_MULTILINE ? PCRE2_MULTILINE : 0) |
               (flags & REGEX_DOT_ALL ? PCRE2_DOTALL : 0) |
               (flags & REGEX_ANCHORED ? PCRE2_ANCHORED : 0);
    int fault = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)buffer_get_text(&translated), translated.length,
                                     options, &fault, &offset, nullptr);
    if (!code) {
        PCRE2_UCHAR cause[160];
        pcre2_get_error_message(fault, cause, sizeof cause);
        error_set(err, "bad regular expression '%s': %s at position %zu", pattern, cause,
                  offset > added ? offset - added : 0);
    }
    return code;
}

static const pcre2_code *get_compiled_code(const struct regex *regex)
{
    return regex->characters ? regex->characters : regex->bytes;
}

struct regex *regex_create(const char *pattern, unsigned flags, struct error *err)
{
    scoped(regex) struct regex *regex = xcalloc(1, sizeof *regex);
    autoerror struct error ignored = {0};
    bool is_text = is_utf8(pattern, strlen(pattern));
    if (is_text &&
        !(regex->characters = compile_pattern(pattern, flags, PCRE2_UTF | PCRE2_UCP, err)))
        return nullptr;
    regex->bytes = compile_pattern(pattern, flags, PCRE2_NEVER_UTF, is_text ? &ignored : err);
    if (!get_compiled_code(regex))
        return nullptr;
    pcre2_pattern_info(get_compiled_code(regex), PCRE2_INFO_CAPTURECOUNT, &regex->group_count);
    regex->match = pcre2_match_data_create(regex->group_count + 1, nullptr);
    regex->limits = pcre2_match_context_create(nullptr);
    if (!regex->match || !regex->limits) {
        error_set(err, "no memory for a regular expression");
        return nullptr;
    }
    pcre2_set_match_limit(regex->limits, MAX_BACKTRACKS);
    pcre2_set_callout(regex->limits, flags & REGEX_TIMED ? check_time_limit : nullptr, regex);
    pcre2_set_heap_limit(regex->limits, MAX_HEAP_KIB);
    return STEAL(regex);
}

void regex_destroy(struct regex *regex)
{
    if (!regex)
        return;
    pcre2_match_context_free(regex->limits);
    pcre2_match_data_free(regex->match);
    pcre2_code_free(regex->characters);
    pcre2_code_free(regex->bytes);
    free(regex);
}

[[nodiscard]] static int run_search(struct regex *regex, const char *text, size_t length,
                                    size_t from, uint32_t options, struct error *err)
{
    const pcre2_code *code = regex->text_is_utf8 ? get_compiled_code(regex) : regex->bytes;
    if (!code)
        return error_set(err, "the regular expression needs text that is UTF-8");
    while (regex->text_is_utf8 && from < length && (text[from] & 0xc0) == 0x80)
        from++;
    if (from > length)
        return 0;
    regex->started = 0;
    int match_status = pcre2_match(code, (PCRE2_SPTR)(text ? text : ""), length, from,
                                   options | PCRE2_NO_UTF_CHECK, regex->match, regex->limits);
    if (match_status >= 0 || match_status == PCRE2_ERROR_NOMATCH)
        return match_status >= 0;
    error_set(err, "the regular expression takes too long to match");
    return error_hint(err, "avoid a repetition inside another, as in (a+)+");
}

int regex_search(struct regex *regex, const char *text, size_t length, size_t from,
                 struct error *err)
{
    regex->text_is_utf8 = is_utf8(text, length);
    return run_search(regex, text, length, from, 0, err);
}

int regex_search_next(struct regex *regex, const char *text, size_t length, struct error *err)
{
    const PCRE2_SIZE *span = pcre2_get_ovector_pointer(regex->match);
    return run_search(regex, text, length, span[1], span[0] >= span[1] ? PCRE2_NOTEMPTY_ATSTART : 0,
                      err);
}

size_t regex_get_group_count(const struct regex *regex)
{
    return regex->group_count;
}

bool regex_get_group(const struct regex *regex, size_t group, size_t *start, size_t *end)
{
    const PCRE2_SIZE *spans = pcre2_get_ovector_pointer(regex->match);
    if (group > regex->group_count || spans[2 * group] == PCRE2_UNSET)
        return false;
    *start = spans[2 * group];
    *end = spans[2 * group + 1];
    return true;
}

int regex_get_group_index(const struct regex *regex, const char *name, struct error *err)
{
    long number =
        *name && !name[strspn(name, "0123456789")]
            ? strtol(name, nullptr, 10)
            : pcre2_substring_number_from_name(get_compiled_code(regex), (PCRE2_SPTR)name);
    if (number < 0 || number > regex->group_count)
        return error_set(err, "the regular expression has no group '%s'", name);
    return (int)number;
}

[[nodiscard]] static int add_group(const struct regex *regex, const char *text, const char *name,
                                   size_t length, struct buffer *out, struct error *err)
{
    autofree char *terminated = xstrndup(name, length);
    int group = regex_get_group_index(regex, terminated, err);
    size_t start = 0;
    size_t end = 0;
    if (group >= 0 && regex_get_group(regex, (size_t)group, &start, &end) && end > start)
        buffer_add(out, text + start, end - start);
    return group < 0 ? -1 : 0;
}

/* `cursor` points after a backslash. Returns the length of the escape from there, or -1. */
[[nodiscard]] static int expand_escape(const struct regex *regex, const char *text,
                                       const char *cursor, struct buffer *out, struct error *err)
{
    static const char letters[] = "abfnrtv\\";
    const char *close = cursor[0] == 'g' && cursor[1] == '<' ? strchr(cursor, '>') : nullptr;
    if (close)
        return add_group(regex, text, cursor + 2, (size_t)(close - cursor - 2), out, err) < 0
                   ? -1
                   : (int)(close - cursor + 1);
    size_t octal = strspn(cursor, "01234567");
    if (*cursor == '0' || octal >= 3) {
        autofree char *digits = xstrndup(cursor, octal < 3 ? octal : 3);
        utf8_encode(out, (uint32_t)strtol(digits, nullptr, 8));
        return (int)strlen(digits);
    }
    if (isdigit((unsigned char)*cursor)) {
        int digits = isdigit((unsigned char)cursor[1]) ? 2 : 1;
        return add_group(regex, text, cursor, (size_t)digits, out, err) < 0 ? -1 : digits;
    }
    if (*cursor && strchr(letters, *cursor))
        buffer_add_char(out, "\a\b\f\n\r\t\v\\"[strchr(letters, *cursor) - letters]);
    else if (!*cursor || isalpha((unsigned char)*cursor))
        return error_set(err, "bad escape \\%.1s in the replacement", cursor);
    else
        buffer_add(out, cursor - 1, 2);
    return 1;
}

int regex_expand(const struct regex *regex, const char *text, const char *replacement,
                 struct buffer *out, struct error *err)
{
    for (const char *cursor = replacement;;) {
        size_t literal_length = strcspn(cursor, "\\");
        buffer_add(out, cursor, literal_length);
        if (!cursor[literal_length])
            return 0;
        int escape_length = expand_escape(regex, text, cursor + literal_length + 1, out, err);
        if (escape_length < 0)
            return -1;
        if (out->length > MAX_REPLACED)
            return error_set(err, "the replaced text is larger than 1 GiB");
        cursor += literal_length + 1 + (size_t)escape_length;
    }
}

int64_t regex_replace(struct regex *regex, const char *text, size_t length, const char *replacement,
                      size_t limit, struct buffer *out, struct error *err)
{
    size_t count = 0;
    size_t copied = 0;
    text = text ? text : "";
    int match_status = regex_search(regex, text, length, 0, err);
    for (; match_status > 0; match_status = regex_search_next(regex, text, length, err)) {
        const PCRE2_SIZE *span = pcre2_get_ovector_pointer(regex->match);
        if (span[0] > copied)
            buffer_add(out, text + copied, span[0] - copied);
        if (regex_expand(regex, text, replacement, out, err) < 0)
            return -1;
        if (out->length > MAX_REPLACED)
            return error_set(err, "the replaced text is larger than 1 GiB");
        copied = span[1];
        if (++count == limit)
            break;
    }
    buffer_add(out, text + copied, length - copied);
    return match_status < 0 ? -1 : (int64_t)count;
}
