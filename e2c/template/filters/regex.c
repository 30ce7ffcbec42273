/* Filters and tests on regular expressions. */
#include "../builtin.h"
#include "../unicode.h"

#include "e2c/base/regex.h"
#include "e2c/base/text.h"

#include <string.h>
#include <time.h>

[[nodiscard]] static struct regex *compile_pattern(struct builtin_call_args *call,
                                                   const struct value *pattern,
                                                   const struct value *ignore_case,
                                                   const struct value *multiline, unsigned flags)
{
    if (!render_charge_steps(call->render, 30 + pattern->string.length))
        return nullptr;
    flags |= value_is_truthy(ignore_case) ? REGEX_IGNORE_CASE : 0;
    flags |= value_is_truthy(multiline) ? REGEX_MULTILINE : 0;
    return regex_create(value_get_text(pattern), flags | REGEX_TIMED, call->render->err);
}

/* PCRE2 limits a match but does not report its cost, so steps are derived from CPU time. */
static size_t read_cpu_steps(void)
{
    enum { NANOSECONDS_PER_STEP = 80 };
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return ((size_t)used.tv_sec * 1000000000 + (size_t)used.tv_nsec) / NANOSECONDS_PER_STEP;
}

[[nodiscard]] static int search_input(struct builtin_call_args *call, struct regex *regex,
                                      bool is_first)
{
    const char *text = call->input->string.text;
    size_t length = call->input->string.length;
    size_t before = read_cpu_steps();
    int match_status = is_first ? regex_search(regex, text, length, 0, call->render->err)
                                : regex_search_next(regex, text, length, call->render->err);
    size_t steps = read_cpu_steps() - before + 2 * regex_get_group_count(regex);
    return match_status >= 0 && render_charge_steps(call->render, steps) ? match_status : -1;
}

/* Returns NULL if the group did not participate in the match. */
[[nodiscard]] static struct value *get_group_text(struct builtin_call_args *call,
                                                  const struct regex *regex, size_t group)
{
    size_t start = 0;
    size_t end = 0;
    if (!regex_get_group(regex, group, &start, &end))
        return nullptr;
    call->render->steps += end > start ? (end - start) / BYTES_PER_STEP : 0;
    return string_slice(call->input, start, end);
}

[[nodiscard]] static struct value *filter_regex_replace(struct builtin_call_args *call)
{
    autovalue struct value *pattern = call->arg[0] ? value_ref(call->arg[0]) : value_string("");
    scoped(regex) struct regex *regex =
        compile_pattern(call, pattern, call->arg[2], call->arg[3], 0);
    const char *text = value_get_text(call->input);
    const char *replacement = get_text_or_default(call->arg[1], "");
    int64_t left = get_integer_or_default(call->arg[4], 0);
    autobuffer struct buffer out = {0};
    size_t copied = 0;
    int match_status = regex ? search_input(call, regex, true) : -1;
    for (; match_status > 0 && left >= 0;
         match_status = left > 0 && --left == 0 ? 0 : search_input(call, regex, false)) {
        size_t start = 0;
        size_t end = 0;
        regex_get_group(regex, 0, &start, &end);
        buffer_add(&out, text + copied, start > copied ? start - copied : 0);
        if (!render_charge_steps(call->render, strlen(replacement) / 4) ||
            regex_expand(regex, text, replacement, &out, call->render->err) < 0 ||
            !render_check_length(call->render, out.length))
            return nullptr;
        copied = end;
    }
    buffer_add(&out, text + copied, call->input->string.length - copied);
    return match_status < 0 ? nullptr : value_from_buffer(&out);
}

/* `reference` is \1 or \g<name>. */
[[nodiscard]] static struct value *get_referenced_group(struct builtin_call_args *call,
                                                        const struct regex *regex,
                                                        const char *reference)
{
    if (!reference || reference[0] != '\\')
        return call_fail(call, "a group reference must be '\\1' or '\\g<name>'");
    const char *start = reference + (text_starts_with(reference, "\\g<") ? 3 : 1);
    autofree char *name = xstrndup(start, strcspn(start, ">"));
    int group = regex_get_group_index(regex, name, call->render->err);
    if (group < 0) {
        if (*name == '\\')
            render_set_hint(call->render, "inside {{ }} in a task, one backslash is enough");
        return nullptr;
    }
    struct value *text = get_group_text(call, regex, (size_t)group);
    return text ? text : value_null();
}

[[nodiscard]] static struct value *search_groups(struct builtin_call_args *call)
{
    scoped(regex) struct regex *regex =
        compile_pattern(call, call->arg[0], call->arg[1], call->arg[2], 0);
    int match_status = regex ? search_input(call, regex, true) : -1;
    if (match_status <= 0)
        return match_status < 0 ? nullptr : value_null();
    if (value_get_count(call->varargs) == 0)
        return get_group_text(call, regex, 0);
    autovalue struct value *groups = value_list();
    LIST_EACH (reference, call->varargs) {
        struct value *group = get_referenced_group(call, regex, value_get_text(reference));
        list_add(groups, group);
        if (!group || !render_charge_steps(call->render, 1))
            return nullptr;
    }
    return STEAL(groups);
}

[[nodiscard]] static struct value *find_all(struct builtin_call_args *call)
{
    scoped(regex) struct regex *regex =
        compile_pattern(call, call->arg[0], call->arg[2], call->arg[1], 0);
    autovalue struct value *matches = value_list();
    int match_status = regex ? search_input(call, regex, true) : -1;
    for (; match_status > 0; match_status = search_input(call, regex, false)) {
        size_t count = regex_get_group_count(regex);
        autovalue struct value *groups = mark_tuple(value_list());
        for (size_t i = count > 0; i <= count; i++) {
            struct value *text = get_group_text(call, regex, i);
            list_add(groups, text ? text : value_string(""));
        }
        list_add(matches, value_ref(count > 1 ? groups : list_get(groups, 0)));
    }
    return match_status < 0 ? nullptr : STEAL(matches);
}

[[nodiscard]] static struct value *filter_regex_escape(struct builtin_call_args *call)
{
    const char *type = get_text_or_default(call->arg[0], "python");
    bool is_python = text_equal(type, "python");
    if (!is_python && !text_equal(type, "posix_basic"))
        return call_fail(call, "re_type must be 'python' or 'posix_basic'");
    const char *special = is_python ? "()[]{}?*+-|^$\\.&~# \t\n\r\v\f" : "].[^$*\\";
    struct buffer out = {0};
    for (size_t i = 0; i < call->input->string.length; i++) {
        char c = call->input->string.text[i];
        if (c && strchr(special, c))
            buffer_add_char(&out, '\\');
        buffer_add_char(&out, c);
    }
    return value_from_buffer(&out);
}

[[nodiscard]] static struct value *test_regex(struct builtin_call_args *call)
{
    const char *type = get_text_or_default(call->arg[3], call->variant ? "match" : "search");
    if (!text_is_one_of(type, (const char *[]){"search", "match", "fullmatch", nullptr}))
        return call_fail(call, "match_type must be 'search', 'match' or 'fullmatch'");
    autovalue struct value *pattern = *type == 'f'
                                          ? value_printf("(?:%s)\\Z", value_get_text(call->arg[0]))
                                          : value_ref(call->arg[0]);
    scoped(regex) struct regex *regex = compile_pattern(call, pattern, call->arg[1], call->arg[2],
                                                        *type == 's' ? 0 : REGEX_ANCHORED);
    return regex ? condition_to_value(search_input(call, regex, true)) : nullptr;
}

const struct builtin regex_filters[] = {
    {"regex_escape", filter_regex_escape, INPUT_TEXT, "re_type$"},
    {"regex_findall", find_all, INPUT_TEXT, "regex!$ multiline ignorecase"},
    {"regex_replace", filter_regex_replace, INPUT_TEXT,
     "pattern$ replacement% ignorecase multiline count#"},
    {"regex_search", search_groups, INPUT_TEXT, "regex!$ * ignorecase multiline"},
    {0},
};

const struct builtin regex_tests[] = {
    {"match", test_regex, INPUT_TEXT, "pattern!$ ignorecase multiline", REGEX_ANCHORED},
    {"regex", test_regex, INPUT_TEXT, "pattern!$ ignorecase multiline match_type$"},
    {"search", test_regex, INPUT_TEXT, "pattern!$ ignorecase multiline"},
    {0},
};
