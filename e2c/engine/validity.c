/* What violations do to a command: which checks are allowed, and when the run fails. */
#include "e2c/engine/session.h"

#include "e2c/base/text.h"
#include "e2c/validity/validity.h"

void run_apply_allowed_checks(const struct run_options *options, const struct scenario *scenario)
{
    autovalue struct value *names = value_list();
    LIST_EACH (name, options->allowed_checks)
        list_add(names, value_ref(name));
    LIST_EACH (name, options->strict ? nullptr : scenario->allowed_checks)
        list_add(names, value_ref(name));
    validity_set_allowed(names);
}

int session_fail_if_invalid(const struct session *session, const char *consequence,
                            struct error *err)
{
    autofree char *checks = violations_join_checks(record_get_violations(session->record), false);
    if (!checks)
        return 0;
    error_set(err, "the run violates %s, so %s", checks, consequence);
    return error_hint(err, "fix the cause, or accept it with --allow %s", checks);
}

void session_check_validity(struct session *session)
{
    autoerror struct error err = {0};
    if (!session_has_failed(session) &&
        session_fail_if_invalid(session, "its results are invalid", &err) < 0)
        session_fail(session, &err);
}

bool session_has_link_mismatch(const struct session *session)
{
    LIST_EACH (violation, record_get_violations(session->record)) {
        const struct value *steps = map_get(violation, "steps");
        if (!map_get_bool(violation, "allowed", false) &&
            (list_has_text(steps, "network") || list_has_text(steps, "network_check")))
            return true;
    }
    return false;
}

void session_reset_violations(const struct session *session, const char *step)
{
    static const char *const repeatable_steps[] = {
        "network", "network_check", "services_check", "prepare", "launch", "finalize", nullptr};
    bool skips_measuring =
        text_starts_with(step, "network") && session->options->validation == VALIDATE_NONE;
    if (!text_is_one_of(step, repeatable_steps) || skips_measuring ||
        progress_is_resuming_step(session->progress))
        return;
    record_restart_step(session->record, step, session->app_conf);
    if (text_equal(step, "network"))
        record_restart_step(session->record, "network_check", nullptr);
}
