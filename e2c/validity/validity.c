#include "e2c/validity/validity.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"

const char *const validity_check_names[] = {
    [CHECK_LINK_MISMATCH] = "link_mismatch",   [CHECK_EMULATOR_OVERLOAD] = "emulator_overload",
    [CHECK_EVENT_MISSED] = "event_missed",     [CHECK_JOB_FAILED] = "job_failed",
    [CHECK_RESOURCE_LIMIT] = "resource_limit", [CHECK_RESULTS_INCOMPLETE] = "results_incomplete",
    [CHECK_INPUTS_CHANGED] = "inputs_changed", nullptr,
};

struct violation {
    enum validity_check check;
    struct source_location location;
    char *message;
};

static bool allowed_checks[ARRAY_LEN(validity_check_names) - 1];
static bool is_run_open;
static struct violation *pending_violations;
static size_t pending_count;

static void emit_pending_violations(void)
{
    for (size_t i = 0; i < pending_count; i++) {
        const struct violation *violation = &pending_violations[i];
        autofree char *message = violation->message;
        autofree char *location = source_location_format(violation->location);
        const char *check = validity_check_names[violation->check];
        bool is_allowed = validity_is_allowed(violation->check);
        event_emit("violation",
                   MAP({"check", value_string(check)}, {"text", value_string(message)},
                       {"place", value_string(location)}, {"allowed", value_bool(is_allowed)}));
        event_emit("message", MAP({"level", value_string(is_allowed ? "warning" : "error")},
                                  {"text", value_printf("%s [%s%s]", message, check,
                                                        is_allowed ? ", allowed" : "")},
                                  {"place", value_string(location)}, {"check", value_string(check)},
                                  {"error_kind", value_string("violation")}));
    }
    free(STEAL(pending_violations));
    pending_count = 0;
}

void violation_report(enum validity_check check, struct source_location location,
                      const char *format, ...)
{
    va_list args;
    va_start(args, format);
    *APPEND(pending_violations, pending_count) =
        (struct violation){check, location, xvasprintf(format, args)};
    va_end(args);
    if (is_run_open)
        emit_pending_violations();
}

bool validity_is_allowed(enum validity_check check)
{
    return allowed_checks[check];
}

void validity_set_allowed(const struct value *names)
{
    for (size_t i = 0; i < ARRAY_LEN(allowed_checks); i++)
        allowed_checks[i] = list_has_text(names, validity_check_names[i]);
}

void validity_begin_run(void)
{
    is_run_open = true;
    emit_pending_violations();
}

void validity_end_run(void)
{
    is_run_open = false;
}

int validity_verify_name(const char *name, struct error *err)
{
    if (text_is_one_of(name, validity_check_names))
        return 0;
    error_set(err, "unknown validity check '%.60s'", name);
    const char *closest = text_find_closest(name, validity_check_names);
    autovalue struct value *names = value_strings(validity_check_names);
    autofree char *choices = text_join(names, ", ");
    if (closest)
        error_hint(err, "did you mean '%s'?", closest);
    else
        error_hint(err, "the checks are %s", choices);
    return error_status(err, STATUS_USAGE);
}
