/* Compares the measured links. Each run has validated its own links against their specification,
 * with allowances for sampling error and machine load, so two runs differ only if one found a
 * mismatch or their specifications differ. Distant values that a run could not validate are
 * inconclusive. */
#include "diff.h"

#include "e2c/base/text.h"
#include "e2c/base/units.h"

#include <math.h>

constexpr double close_fraction = 0.05;
constexpr double far_fraction = 0.25;

static bool is_mismatch(const struct value *check)
{
    return text_equal(map_get_text(check, "verdict"), "mismatch");
}

static bool is_ok(const struct value *check)
{
    return text_equal(map_get_text(check, "verdict"), "ok");
}

/* Among the repeats of a point, retains a mismatch first, then an "ok" check. Takes ownership of
 * `check`. */
static void retain_check(struct value *checks, const char *link, const char *name,
                         struct value *check)
{
    autofree char *key = xasprintf("%s: %s", link, name);
    const struct value *previous = map_get(checks, key);
    if (!previous || (!is_mismatch(previous) && (is_mismatch(check) || is_ok(check))))
        map_set(checks, key, check);
    else
        value_unref(check);
}

static void collect_link_checks(struct value *checks, const struct value *run,
                                const struct value *link)
{
    const char *point = map_get_text(run, "point");
    const struct value *summary = map_get(run, "run");
    autofree char *name = xasprintf("%s%s%s to %s", point, *point ? ", " : "",
                                    get_node_label(summary, map_get_text(link, "src")),
                                    get_node_label(summary, map_get_text(link, "dst")));
    MAP_EACH (each, link) {
        if (value_get_text(each->key) && map_get(each->value, "verdict") &&
            map_get(each->value, "measured"))
            retain_check(checks, name, value_get_text(each->key), value_ref(each->value));
    }
    if (map_get_text(link, "fault"))
        retain_check(checks, name, "shaping", MAP({"fault", value_ref(map_get(link, "fault"))}));
}

static struct value *collect_checks(const struct side *side)
{
    struct value *checks = value_map();
    LIST_EACH (run, side->runs) {
        autovalue struct value *report =
            read_yaml_within(map_get_text(run, "folder"), "network-validate.yaml");
        LIST_EACH (link, map_get(report, "links"))
            collect_link_checks(checks, run, link);
    }
    return checks;
}

static bool are_within(const struct value *a, const struct value *b, double fraction)
{
    double before = map_get_float(a, "measured", 0), after = map_get_float(b, "measured", 0);
    double uncertainty = map_get_float(a, "uncertainty", 0) + map_get_float(b, "uncertainty", 0);
    return fabs(after - before) <= fmax(uncertainty, fraction * fabs(before));
}

static enum verdict evaluate_checks(const struct value *a, const struct value *b)
{
    bool have_same_target = map_get_float(a, "asked", 0) == map_get_float(b, "asked", 0);
    if (!have_same_target || is_mismatch(a) || is_mismatch(b))
        return are_within(a, b, close_fraction) ? VERDICT_AGREE : VERDICT_DIFFER;
    return (is_ok(a) && is_ok(b)) || are_within(a, b, far_fraction) ? VERDICT_AGREE
                                                                    : VERDICT_INCONCLUSIVE;
}

static char *format_measurement(const struct value *check, const char *key)
{
    const char *unit = map_get_text(check, "unit") ?: "";
    double figure = map_get_float(check, key, 0);
    return text_equal(unit, "bit/s") ? format_rate(figure) : xasprintf("%.4g %s", figure, unit);
}

static char *describe_check(const struct value *check)
{
    autofree char *measured = format_measurement(check, "measured");
    autofree char *specified = format_measurement(check, "asked");
    return !is_ok(check) ? xasprintf("%s (%s was specified)", measured, specified)
                         : STEAL(measured);
}

static void add_difference(struct value *changes, const char *key, const struct value *a,
                           const struct value *b)
{
    autofree char *before = describe_check(a);
    autofree char *after = describe_check(b);
    list_add(changes, MAP({"where", value_string(key)}, {"a", value_ref(a)}, {"b", value_ref(b)},
                          {"text", value_printf("%s %s -> %s", key, before, after)}));
}

enum verdict compare_networks(const struct side *a, const struct side *b, struct value *section)
{
    autovalue struct value *checks_a = collect_checks(a);
    autovalue struct value *checks_b = collect_checks(b);
    autovalue struct value *keys = list_key_union(checks_a, checks_b);
    struct value *changes = value_list();
    enum verdict worst_verdict = VERDICT_AGREE;
    int64_t compared = 0, unmatched = 0;
    LIST_EACH (each, keys) {
        const char *key = value_get_text(each);
        const struct value *before = map_get(checks_a, key), *after = map_get(checks_b, key);
        const char *fault = map_get_text(before ?: after, "fault");
        enum verdict verdict = before && after ? evaluate_checks(before, after)
                               : fault         ? VERDICT_DIFFER
                                               : VERDICT_AGREE;
        if (verdict != VERDICT_AGREE && before && after)
            add_difference(changes, key, before, after);
        else if (verdict != VERDICT_AGREE)
            change_describe(changes, key, "only in %s, %s", before ? "A" : "B", fault);
        worst_verdict = verdict > worst_verdict ? verdict : worst_verdict;
        *(before && after ? &compared : &unmatched) += !fault;
    }
    map_set(section, "compared", value_int(compared));
    map_set(section, "unmatched", value_int(unmatched));
    map_set(section, "changes", changes);
    return worst_verdict;
}
