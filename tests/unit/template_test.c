/* Behaviour that differs from Ansible or cannot be tested with it. tests/e2e/test_templates.py
 * compares the rest with Ansible itself. */
#include "e2c/base/regex.h"
#include "e2c/base/text.h"
#include "e2c/template/template.h"

#include <criterion/criterion.h>
#include <string.h>

static struct value *variables;

[[nodiscard]] static int get_variable(void *, const char *name, struct value **out, struct error *)
{
    *out = value_ref(map_get(variables, name));
    return *out != nullptr;
}

static const struct template_scope scope = {.variable = get_variable};

static struct value *create_template(const char *text)
{
    struct value *string = value_string(text);
    string->is_template = true;
    string->location = (struct source_location){"workflow.yaml", 7, 3};
    return string;
}

/* Has every key, and fails on "huge". */
[[nodiscard]] static int get_field(void *, const char *key, struct value **out, struct error *err)
{
    if (text_equal(key, "huge"))
        return error_set(err, "too large to load");
    *out = value_string(key);
    return 1;
}

static struct value *list_fields(void *)
{
    return LIST(value_string("failed"), value_string("huge"));
}

static void set_up(void)
{
    static const struct value_class lazy = {"result", nullptr, get_field, list_fields};
    variables = MAP({"n", value_int(3)}, {"sizes", LIST(value_int(1), LIST(value_int(2)))},
                    {"link", MAP({"delay", value_string("2ms")})},
                    {"rule", create_template("n > 2")}, {"printed", value_string("{{ n }}")},
                    {"attack", value_string("x' or 'a")}, {"code", value_string("1 or 1")},
                    {"bytes", value_string("a\xffz")}, {"lazy", value_object(&lazy, nullptr)});
}

static void tear_down(void)
{
    value_unref(variables);
}

TestSuite(template, .init = set_up, .fini = tear_down);

/* The result's text, or "error: MESSAGE; HINT". */
static char *render_to_string(const char *template)
{
    autovalue struct value *string = create_template(template);
    autoerror struct error err = {0};
    autovalue struct value *result = template_expand(string, &scope, &err);
    if (result)
        return value_to_text(result);
    cr_expect_eq(err.location.line, 7, "%s has no place", template);
    return xasprintf("error: %s; %s", err.message, err.hint ? err.hint : "");
}

static void expect_renders(const char *template, const char *expected)
{
    autofree char *actual = render_to_string(template);
    cr_expect_str_eq(actual, expected, "%s gave %s, not %s", template, actual, expected);
}

static void expect_fails(const char *template, const char *words)
{
    autofree char *actual = render_to_string(template);
    cr_expect(text_starts_with(actual, "error: ") && strstr(actual, words), "%.80s gave %.200s",
              template, actual);
}

[[nodiscard]] static int evaluate_condition(const char *condition)
{
    autovalue struct value *string = create_template(condition);
    autoerror struct error err = {0};
    return template_evaluate_condition(string, &scope, &err);
}

Test(template, errors_name_the_cause_and_a_fix)
{
    expect_fails("{{ nope.a }}", "'nope' is undefined");
    expect_fails("{{ link.dealy }}",
                 "'dealy' is undefined in 'link' (a map); did you mean 'delay'?");
    expect_fails("{{ sizes[1][n] }}", "index 3 is undefined: 'sizes[1]'");
    expect_fails("{{ n | defualt(1) }}", "did you mean 'default'?");
    expect_fails("{{ n | defined }}", "write 'is defined'");
    expect_fails("{{ n | round(digits=1) }}", "unexpected argument 'digits'");
    expect_fails("docker ps --format {{ .Names }}", "{% raw %}");
}

Test(template, a_file_error_has_its_own_line)
{
    static const char text[] = "one\n{% if n %}\n  {{ nope }}\n{% endif %}\n";
    autobuffer struct buffer out = {0};
    autoerror struct error err = {0};
    cr_assert_lt(template_render_file(text, strlen(text), "a.j2", (struct template_file_options){0},
                                      &scope, &out, &err),
                 0);
    cr_expect_str_eq(err.location.file, "a.j2");
    cr_expect_eq(err.location.line, 3);
    cr_expect_eq(err.kind, ERROR_UNDEFINED_VARIABLE);
}

Test(template, overflow_is_an_error)
{
    expect_renders("{{ 2 ** 62 - 1 + 2 ** 62 }}", "9223372036854775807");
    expect_fails("{{ 2 ** 63 }}", "overflow");
    expect_fails("{{ (-9223372036854775807 - 1) // -1 }}", "overflow");
    expect_fails("{{ '99999999999999999999' | int }}", "overflow");
    expect_fails("{{ 1e30 | int }}", "overflow");
    expect_fails("{{ 99999999999999999999 }}", "64 bits");
}

Test(template, mutation_stays_within_one_template)
{
    expect_renders("{{ sizes[1].append(9) }}{{ link.clear() }}{{ sizes }} {{ link }}",
                   "[1, [2, 9]] {}");
    expect_renders("{{ sizes }} {{ link }}", "[1, [2]] {'delay': '2ms'}");
    expect_renders("{% set a = [] %}{{ a.append(a) }}{{ a | length }}", "1");
    expect_fails("{% set a = [] %}{{ a.append(a) }}{{ a }}", "contain itself");
}

Test(template, what_a_node_printed_is_never_code)
{
    expect_renders("{{ printed }} {{ [printed] | first }}", "{{ n }} {{ n }}");
    cr_expect_eq(evaluate_condition("'{{ attack }}' == 'y'"), 0);
    cr_expect_eq(evaluate_condition("'{{ attack }}' == attack"), 1);
    cr_expect_eq(evaluate_condition("{{ code }}"), -1);
}

Test(template, conditions_work_with_and_without_braces)
{
    cr_expect_eq(evaluate_condition("n > 2"), 1);
    cr_expect_eq(evaluate_condition("{{ n > 3 }}"), 0);
    cr_expect_eq(evaluate_condition("{{ n }} == 3"), 1);
    cr_expect_eq(evaluate_condition("{{ rule }}"), 1);
    cr_expect_eq(evaluate_condition("1 in {{ sizes }}"), 1);
    cr_expect_eq(evaluate_condition("'a\\tb' | length == 3"), 1);
    cr_expect_eq(evaluate_condition("nope"), -1);
}

Test(template, omitted_members_are_left_out)
{
    autovalue struct value *arguments = MAP({"mode", create_template("{{ nope | default(omit) }}")},
                                            {"list", create_template("{{ [omit, n] }}")});
    autoerror struct error err = {0};
    autovalue struct value *result = template_expand(arguments, &scope, &err);
    autofree char *text = value_to_text(result);
    cr_expect_str_eq(text, "{'list': [3]}");
}

Test(template, a_lazy_map_is_read_only_where_it_is_used)
{
    expect_renders("{{ lazy is failed }} {{ lazy.get('rc') }} {{ lazy | length }}", "True rc 2");
    expect_fails("{{ lazy }}", "too large to load");
}

Test(template, bytes_that_are_not_utf8_pass_through)
{
    expect_renders("{{ bytes | upper }} {{ bytes | length }} {{ bytes | regex_replace('a.', '') }}",
                   "A\xffZ 3 z");
}

Test(template, limits_reject_unbounded_work)
{
    expect_fails("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
                 "steps");
    expect_fails("{{ range(10 ** 12) }}", "steps");
    expect_fails("{{ 'a' * 10 ** 12 }}", "MiB");
    expect_fails("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recurses");
    expect_fails("{{ ('a' * 40 ~ '!') is match('(a+)+$') }}", "too long");
    autofree char *brackets = render_to_string("{{ '{{' ~ '(' * 5000 ~ ')' * 5000 ~ '}}' }}");
    expect_fails(brackets, "nests");
    expect_renders(
        "{% set s = namespace(a=[]) %}{% for i in range(200000) %}{% set s.a = [s.a] %}{% "
        "endfor %}freed",
        "freed");
}

static void record_use(const struct template_use *use, void *context)
{
    buffer_printf(context, "%s%s%s%s ", use->variable ? use->variable : use->lookup,
                  use->attribute ? "." : "", use->attribute ? use->attribute : "",
                  use->guarded ? "?" : "");
}

Test(template, check_reports_what_comes_from_outside)
{
    autovalue struct value *string = create_template(
        "{% for x in range(n) %}{{ x }}{{ loop.index }}{{ _self.url.split() }}{% endfor %}"
        "{{ a.b | default(c) }}{{ d if d is defined }}{{ lookup('pipe', e['f']) }}");
    autobuffer struct buffer uses = {0};
    autoerror struct error err = {0};
    cr_assert_eq(template_check(string, false, record_use, &uses, &err), 0);
    cr_expect_str_eq(buffer_get_text(&uses), "n _self.url a.b? c d? d? pipe e.f ");
    autovalue struct value *bad = create_template("sizes | map('nope')");
    cr_expect_lt(template_check(bad, true, nullptr, nullptr, &err), 0);
}

/* Properties, from a fixed seed. */

static int64_t draw_integer(int64_t bound)
{
    static uint64_t state = 20240611;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)((state >> 33) % (uint64_t)bound);
}

static struct value *draw_text(void)
{
    static const char *const fragments[] = {"a",  " ",  "'",  "\"", "\\", "\n", "é", "日",
                                            "{{", "}}", ": ", "1",  "no", "#",  ","};
    struct buffer text = {0};
    for (int64_t left = draw_integer(6); left > 0; left--)
        buffer_add_text(&text, fragments[draw_integer(ARRAY_LEN(fragments))]);
    return value_from_buffer(&text);
}

static struct value *draw_value(int depth)
{
    int64_t kind = draw_integer(depth > 0 ? 6 : 4);
    if (kind < 2)
        return kind ? value_int(draw_integer(2001) - 1000)
                    : value_float((double)draw_integer(1000000) / 7e3);
    if (kind < 4)
        return kind == 2         ? draw_text()
               : draw_integer(2) ? value_null()
                                 : value_bool(draw_integer(2));
    struct value *collection = kind == 4 ? value_list() : value_map();
    for (int64_t left = draw_integer(4); left > 0; left--) {
        struct value *member = draw_value(depth - 1);
        if (kind == 4)
            list_add(collection, member);
        else
            map_put(collection, draw_text(), member);
    }
    return collection;
}

Test(template, data_survives_every_way_of_writing_it)
{
    for (int round = 0; round < 300; round++) {
        map_set(variables, "v", LIST(draw_value(3)));
        autofree char *expected = value_to_text(map_get(variables, "v"));
        expect_renders("{% if true %}{{ v }}{% endif %}", expected);
        expect_renders("{{ v | to_json | from_json }}", expected);
        expect_renders("{{ v | to_yaml | from_yaml == v and v | to_nice_yaml | from_yaml == v }}",
                       "True");
    }
}

Test(template, arithmetic_and_slices_keep_their_laws)
{
    for (int round = 0; round < 300; round++) {
        map_set(variables, "a", value_int(draw_integer(2001) - 1000));
        map_set(variables, "b", value_int((1 + draw_integer(5)) * (draw_integer(2) ? 1 : -1)));
        map_set(variables, "s", draw_text());
        expect_renders("{{ a // b * b + a % b == a and 0 <= (a % b) / b < 1 }}", "True");
        expect_renders("{{ s[:b] ~ s[b:] == s and s[a % 7::b] == (s | list)[a % 7::b] | join }}",
                       "True");
        expect_renders("{{ ' '.join(s.rsplit(' ', b)) == s and s is match(s | regex_escape) }}",
                       "True");
    }
}

Test(regex, replaces_as_python_does)
{
    autoerror struct error err = {0};
    scoped(regex) struct regex *regex = regex_create("(?P<run>x*)", 0, &err);
    autobuffer struct buffer out = {0};
    cr_expect_eq(regex_replace(regex, "éxd", strlen("éxd"), "<\\g<run>>", 0, &out, &err), 4);
    cr_expect_str_eq(buffer_get_text(&out), "<>é<x><>d<>");
    cr_expect_eq(regex_replace(regex, "x", 1, "\\2", 0, &out, &err), -1);
}
