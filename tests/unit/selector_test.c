#include "sample_plan.h"

#include "e2c/base/text.h"

#include <criterion/criterion.h>
#include <ctype.h>
#include <string.h>

static struct sample sample;

static void set_up(void)
{
    sample_open(&sample);
}

static void tear_down(void)
{
    sample_close(&sample);
}

TestSuite(selector, .init = set_up, .fini = tear_down);

/* Returns the selected indexes as digits, in order. */
[[nodiscard]] static char *format_selection(int (*select)(const struct plan *, const char *,
                                                          struct index_set *, struct error *),
                                            const char *selector)
{
    autoerror struct error err = {0};
    autoset struct index_set set = {0};
    if (select(sample.plan, selector, &set, &err) < 0)
        return xasprintf("error: %s", err.message);
    struct buffer digits = {0};
    for (size_t i = 0; i < set.count; i++)
        buffer_printf(&digits, "%zu", set.items[i]);
    return buffer_steal(&digits);
}

Test(selector, selects_nodes_in_ansibles_order)
{
    static const char *const cases[][2] = {
        {"all", "0123456"},
        {"*", "0123456"},
        {"cloud", "012"},
        {"CLOUD.App.*", "012"},
        {"*.worker.*", "120"},
        {"edge.*, cloud.*.master.*", "34560"},
        {"node5:node1", "51"},
        {"node5 node1", "51"},
        {"G5k:!edge", "012"},
        {"!edge:all", "012"},
        {"!cloud", "3456"},
        {"all:&monitoring:!node1", "02"},
        {"2_1", "3456"},
        {"edge[0]", "3"},
        {"edge[-1]", "6"},
        {"edge[1:2]", "45"},
        {"edge[2:]", "56"},
        {"edge[9]", ""},
        {"edge.default.1.[13]", ""},
        {"edge.default.1.[!1-3]", "6"},
        {"node[1-2,5]", "125"},
        {"edge.default.1.[2-3]", "45"},
        {"~(?:Edge).*[12]$", "34"},
        {"~node\\d{1,2}$, edge", "0123456"},
        {"~default.1", ""},
        {"cloud.app", ""},
        {"node?", "0123456"},
        {"", ""},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        autofree char *nodes = format_selection(plan_select_nodes, cases[i][0]);
        cr_expect_str_eq(nodes, cases[i][1], "'%s' gave '%s'", cases[i][0], nodes);
    }
}

Test(selector, selects_roles_by_id_before_group)
{
    static const char *const cases[][2] = {{"*.master.*", "0"},
                                           {"edge.*, cloud.*.worker.1", "14567"},
                                           {"cloud.*:!*.master.*", "123"},
                                           {"edge", "4567"},
                                           {"node0", "03"}};
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        autofree char *roles = format_selection(plan_select_roles, cases[i][0]);
        cr_expect_str_eq(roles, cases[i][1], "'%s' gave '%s'", cases[i][0], roles);
    }
}

Test(selector, self_is_the_matched_role_over_the_last)
{
    struct index_set first = {(size_t[]){0}, 1};
    autovalue struct value *as_master = plan_create_self_records(sample.plan, "*.master.*", &first);
    autovalue struct value *as_worker = plan_create_self_records(sample.plan, "*.worker.*", &first);
    const struct value *self = list_get(as_master, 0);
    cr_expect_str_eq(map_get_text(self, "part"), "leader");
    cr_expect_eq(map_get_int(self, "slot", 0), 3);
    cr_expect_str_eq(map_get_text(self, "_id"), "1_1_1");
    cr_expect_str_eq(map_get_text(self, "url"), "10.0.0.1:80");
    cr_expect_str_eq(map_get_text(self, "url6"), "[fd00::1]:80");
    cr_expect_str_eq(map_get_text(list_get(as_worker, 0), "machine_id"), "3");
    cr_expect_str_eq(map_get_text(list_get(as_worker, 0), "url"), "10.0.0.1");
}

Test(selector, no_match_suggests_a_fix)
{
    static const char *const cases[][2] = {{"cloud.ap.*", "'cloud.app.*'"},
                                           {"egde", "'edge'"},
                                           {"cloud.app.1", "'cloud.app.1.*'"},
                                           {"edge[7]", "count from 0"},
                                           {"edge.default.2.*", "edge.default.1.[1-4]"},
                                           {"edge:&cloud", "exclude every node"}};
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        autoerror struct error err = {0};
        plan_report_no_match(sample.plan, cases[i][0], (struct source_location){0}, &err);
        cr_expect_not_null(strstr(err.hint, cases[i][1]), "'%s': %s", cases[i][0], err.hint);
    }
    autofree char *message = format_selection(plan_select_nodes, "~(");
    cr_expect(text_starts_with(message, "error: the selector '~(' is not valid"), "%s", message);
}

/* Against plain set algebra on bit masks, with terms in any order, case and punctuation. */
Test(selector, property_terms_combine_as_sets)
{
    static const struct {
        const char *text;
        unsigned nodes;
    } terms[] = {{"cloud", 0x07},         {"edge.*", 0x78},    {"*.master.*", 0x01},
                 {"node4", 0x10},         {"edge[1:2]", 0x30}, {"all", 0x7f},
                 {"nothing", 0},          {"~.*[.]2$", 0x14},  {"node[0-1,6]", 0x43},
                 {"monitoring[-1]", 0x04}};
    static const char *const separators[] = {",", ":", ", ", " , "};
    unsigned short seed[3] = {7, 8, 9};
    for (int round = 0; round < 3000; round++) {
        autobuffer struct buffer text = {0};
        unsigned union_mask = 0;
        unsigned allowed = 0x7f;
        bool has_union = false;
        for (long left = 1 + nrand48(seed) % 5; left > 0; left--) {
            size_t term = (size_t)nrand48(seed) % ARRAY_LEN(terms);
            const char *sign = (const char *[]){"", "", "&", "!"}[nrand48(seed) % 4];
            has_union |= !*sign;
            union_mask |= *sign ? 0 : terms[term].nodes;
            allowed &= *sign == '&' ? terms[term].nodes : *sign == '!' ? ~terms[term].nodes : ~0U;
            buffer_printf(&text, "%s%s%s", sign, terms[term].text,
                          left > 1 ? separators[nrand48(seed) % 4] : "");
        }
        for (size_t i = 0; i < text.length; i++)
            text.data[i] = (char)(nrand48(seed) % 4 ? text.data[i] : toupper(text.data[i]));
        autofree char *digits = format_selection(plan_select_nodes, text.data);
        unsigned actual = 0;
        for (const char *digit = digits; *digit; digit++)
            actual += isdigit(*digit) ? 1U << (*digit - '0') : 1000;
        if (actual != ((has_union ? union_mask : 0x7f) & allowed))
            cr_assert_fail("'%s' gave '%s'", text.data, digits);
    }
}
