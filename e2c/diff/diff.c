/* Combines the sections of a comparison into the verdict. */
#include "e2c/diff/diff.h"

#include "diff.h"

#include "e2c/base/collections.h"
#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/scenario/tolerance.h"

const char *diff_verdict_get_name(enum verdict verdict)
{
    static const char *const names[] = {[VERDICT_AGREE] = "agree",
                                        [VERDICT_INCONCLUSIVE] = "inconclusive",
                                        [VERDICT_DIFFER] = "differ"};
    return names[verdict];
}

static const char *get_status(const struct side *side)
{
    return map_get_text(side->summary, "status") ?: "unknown";
}

/* Returns the sorted checks that any run of `side` violated, with `allowed` equal to
 * `are_allowed`. */
static struct value *list_violated_checks(const struct side *side, bool are_allowed)
{
    struct value *checks = value_list();
    LIST_EACH (run, side->runs) {
        LIST_EACH (violation, map_get(map_get(run, "run"), "violations")) {
            const char *check = map_get_text(violation, "check") ?: "unknown";
            if (map_get_bool(violation, "allowed", false) == are_allowed &&
                !list_has_text(checks, check))
                list_add(checks, value_string(check));
        }
    }
    list_sort_texts(checks);
    return checks;
}

static struct value *describe_side(const struct side *side)
{
    return MAP({"path", value_string(side->path)},
               {"kind", value_string(side->provenance->is_sweep ? "sweep" : "run")},
               {"status", value_string(get_status(side))},
               {"violations", list_violated_checks(side, false)},
               {"allowed_violations", list_violated_checks(side, true)});
}

/* Sides that were accepted with the same violations are comparable. */
static enum verdict compare_violations(const struct side *a, const struct side *b,
                                       struct value *section)
{
    autovalue struct value *before = describe_side(a);
    autovalue struct value *after = describe_side(b);
    const char *reason = nullptr;
    if (value_get_count(map_get(before, "violations")) +
            value_get_count(map_get(after, "violations")) >
        0)
        reason = "a run with a violation is not a valid measurement";
    else if (!value_equal(map_get(before, "allowed_violations"),
                          map_get(after, "allowed_violations")))
        reason = "A and B have different allowed violations";
    map_set(section, "reason", value_string(reason));
    return reason ? VERDICT_INCONCLUSIVE : VERDICT_AGREE;
}

/* The output of a failed run is not reliable. A sweep may have points that always fail. */
static enum verdict compare_outcomes(const struct side *a, const struct side *b,
                                     struct value *section)
{
    const char *before = get_status(a), *after = get_status(b);
    bool are_finished_sweeps = a->provenance->is_sweep && text_equal(before, "failed");
    if (text_equal(before, after) && (text_equal(before, "ok") || are_finished_sweeps))
        return compare_violations(a, b, section);
    map_set(section, "reason", value_printf("the status of A is %s, and of B %s", before, after));
    bool one_failed = (text_equal(before, "ok") && text_equal(after, "failed")) ||
                      (text_equal(before, "failed") && text_equal(after, "ok"));
    return one_failed ? VERDICT_DIFFER : VERDICT_INCONCLUSIVE;
}

static void warn_unused_tolerances(const struct value *tolerances, const struct value *items)
{
    MAP_EACH (each, value_get_count(items) > 0 ? tolerances : nullptr) {
        autovalue struct value *one = MAP({value_get_text(each->key), value_ref(each->value)});
        bool is_used = false;
        LIST_EACH (item, items)
            is_used |= tolerance_find(one, map_get_text(item, "name")) != nullptr;
        if (!is_used)
            event_warning("--tolerance names '%s', which is not a result",
                          value_get_text(each->key));
    }
}

static struct value *add_section(struct value *comparison, const char *name, struct value *changes)
{
    map_set(comparison, name, MAP({"verdict", value_null()}, {"changes", changes}));
    return map_get(comparison, name);
}

static void set_section_verdict(struct value *section, enum verdict verdict,
                                enum verdict *worst_verdict)
{
    map_set(section, "verdict", value_string(diff_verdict_get_name(verdict)));
    *worst_verdict = verdict > *worst_verdict ? verdict : *worst_verdict;
}

struct value *diff_compare(const char *path_a, const char *path_b, const struct value *tolerances,
                           struct error *err)
{
    autoside struct side a = {0};
    autoside struct side b = {0};
    if (side_open(&a, path_a, err) < 0 || side_open(&b, path_b, err) < 0)
        return nullptr;
    autovalue struct value *comparison =
        MAP({"format", value_int(DIFF_FORMAT)}, {"verdict", value_null()}, {"a", describe_side(&a)},
            {"b", describe_side(&b)});
    struct changes changes = {value_list(), value_list()};
    struct value *inputs = add_section(comparison, "inputs", changes.inputs);
    map_set(comparison, "environment", MAP({"changes", changes.environment}));
    compare_inputs(&a, &b, &changes);
    compare_options(&a, &b, &changes);
    if (compare_environments(&a, &b, changes.environment, err) < 0)
        return nullptr;

    enum verdict worst_verdict = VERDICT_AGREE;
    set_section_verdict(inputs,
                        value_get_count(changes.inputs) > 0 ? VERDICT_DIFFER : VERDICT_AGREE,
                        &worst_verdict);
    struct value *network = add_section(comparison, "network", nullptr);
    set_section_verdict(network, compare_networks(&a, &b, network), &worst_verdict);
    struct value *results = add_section(comparison, "results", nullptr);
    set_section_verdict(results, compare_results(&a, &b, tolerances, results), &worst_verdict);
    struct value *outcome = add_section(comparison, "outcome", nullptr);
    set_section_verdict(outcome, compare_outcomes(&a, &b, outcome), &worst_verdict);
    warn_unused_tolerances(tolerances, map_get(results, "items"));
    set_section_verdict(comparison, worst_verdict, &worst_verdict);
    return STEAL(comparison);
}
