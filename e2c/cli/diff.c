#include "comparison.h"
#include "running.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/diff/diff.h"
#include "e2c/scenario/tolerance.h"

#include <fnmatch.h>

/* A reproduction's directory resolves to the one result in it. */
static char *find_operand(const struct invocation *invocation, size_t position)
{
    const char *operand = value_get_text(list_get(invocation->operands, position));
    autofree char *marker_path = path_join(operand, "original/archive.json");
    autofree char *scenario = path_join(operand, "scenario");
    autoerror struct error ignored = {0};
    autovalue struct value *names =
        path_exists(marker_path) ? directory_list(scenario, &ignored) : nullptr;
    autovalue struct value *results = value_list();
    LIST_EACH (name, names) {
        if (fnmatch("?(sweep-)20+([0-9])-+([0-9-])", value_get_text(name), FNM_EXTMATCH) == 0)
            list_add(results, value_ref(name));
    }
    return value_get_count(results) == 1 ? path_join(scenario, value_get_text(list_get(results, 0)))
                                         : xstrdup(operand);
}

[[nodiscard]] static int handle_diff(const struct invocation *invocation, struct error *err)
{
    autovalue struct value *tolerances =
        tolerances_parse(map_get(invocation->flags, "tolerance[]"), err);
    if (!tolerances)
        return -1;
    autofree char *a = find_operand(invocation, 0);
    autofree char *b = find_operand(invocation, 1);
    autovalue struct value *comparison = diff_compare(a, b, tolerances, err);
    if (!comparison)
        return -1;
    if (map_get_bool(invocation->flags, "json", false))
        print_json(comparison);
    else
        comparison_print(comparison, map_get_bool(invocation->flags, "all", false));
    return text_equal(map_get_text(comparison, "verdict"), "agree") ? STATUS_OK : STATUS_FAILED;
}

const struct command diff_command = {
    .name = "diff",
    .operands = "A B",
    .summary = "say whether two runs, sweeps or archives agree",
    .example = "e2c diff paper.tar.zst scenario/20260105-093000 --tolerance 5%",
    .flags =
        (const struct flag[]){
            FLAG_TOLERANCE,
            {"all", 0, nullptr, "do not truncate long lists"},
            {"json", 0, nullptr, "print the comparison as JSON"},
            {nullptr},
        },
    .run = handle_diff,
};
