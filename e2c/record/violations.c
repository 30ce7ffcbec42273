#include "violations.h"

#include "e2c/base/collections.h"
#include "e2c/base/similar_text.h"
#include "e2c/base/text.h"
#include "e2c/record/record.h"
#include "e2c/validity/validity.h"

static struct value *format_step_key(const char *step, const char *app_conf)
{
    return value_printf("%s%s%s", step ?: "run", app_conf ? "/" : "", app_conf ?: "");
}

/* The job check and finalize only detect failures that occurred during launch. */
static struct value *find_invalidated_step(const struct value *run, const char *check)
{
    const struct value *steps = map_get(run, "steps");
    const struct value *step = list_get(steps, value_get_count(steps) - 1);
    const char *name =
        text_equal(map_get_text(step, "status"), "running") ? map_get_text(step, "step") : nullptr;
    bool concerns_launch = text_equal(name, "jobs") ||
                           (text_equal(name, "finalize") &&
                            !text_equal(check, validity_check_names[CHECK_RESULTS_INCOMPLETE]));
    return format_step_key(concerns_launch ? "launch" : name,
                           name ? map_get_text(step, "app_conf") : nullptr);
}

bool violations_add(struct value *run, const struct value *event)
{
    const char *check = map_get_text(event, "check");
    const char *message = map_get_text(event, "text");
    autovalue struct value *step = find_invalidated_step(run, check);
    autofree char *key = similar_text_make_key(message);
    struct value *violations = map_ensure_list(run, "violations");
    int similar_count = 0;
    LIST_EACH (violation, violations) {
        if (!text_equal(map_get_text(violation, "check"), check) ||
            !list_has_text(map_get(violation, "steps"), value_get_text(step)))
            continue;
        if (text_equal(map_get_text(violation, "message"), message))
            return false;
        autofree char *other_key = similar_text_make_key(map_get_text(violation, "message") ?: "");
        if (text_equal(key, other_key) && ++similar_count == FOLD_THRESHOLD) {
            map_set(violation, "similar", value_int(map_get_int(violation, "similar", 0) + 1));
            return false;
        }
    }
    list_add(violations,
             MAP({"check", value_string(check)}, {"message", value_string(message)},
                 {"allowed", value_ref(map_get(event, "allowed"))},
                 {"place", value_ref(map_get(event, "place"))}, {"steps", LIST(STEAL(step))}));
    return true;
}

static bool concerns_deployment(const struct value *violation)
{
    LIST_EACH (step, map_get(violation, "steps")) {
        const char *key = value_get_text(step) ?: "";
        if (!text_starts_with(key, "launch") && !text_starts_with(key, "finalize"))
            return true;
    }
    return false;
}

void violations_restart_step(struct value *run, const char *step, const char *app_conf)
{
    autovalue struct value *key = format_step_key(step, app_conf);
    struct value *violations = map_ensure_list(run, "violations");
    for (size_t i = value_get_count(violations); i-- > 0;) {
        struct value *violation = list_get(violations, i);
        struct value *steps = map_get(violation, "steps");
        if (!value_is(steps, VALUE_LIST))
            continue;
        for (size_t k = value_get_count(steps); k-- > 0;) {
            if (value_equal(list_get(steps, k), key))
                list_remove(steps, k);
        }
        /* Fixing the deployment afterwards does not validate what was measured on it. */
        if (text_equal(step, "launch") && concerns_deployment(violation))
            list_add(steps, value_ref(key));
        if (value_get_count(steps) == 0)
            list_remove(violations, i);
    }
}

void violations_update_allowed(struct value *run)
{
    LIST_EACH (violation, map_get(run, "violations")) {
        for (enum validity_check check = 0; validity_check_names[check]; check++) {
            if (text_equal(map_get_text(violation, "check"), validity_check_names[check]))
                map_set(violation, "allowed", value_bool(validity_is_allowed(check)));
        }
    }
}

bool violations_block_launch(const struct value *run)
{
    LIST_EACH (violation, map_get(run, "violations")) {
        if (!map_get_bool(violation, "allowed", false) && concerns_deployment(violation))
            return true;
    }
    return false;
}

char *violations_join_checks(const struct value *violations, bool is_allowed)
{
    autovalue struct value *checks = value_list();
    LIST_EACH (violation, violations) {
        const char *check = map_get_text(violation, "check");
        if (check && map_get_bool(violation, "allowed", false) == is_allowed &&
            !list_has_text(checks, check))
            list_add(checks, value_string(check));
    }
    return value_get_count(checks) > 0 ? text_join(checks, ",") : nullptr;
}
