#include "e2c/base/diagnostics.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

Test(error, each_kind_has_a_distinct_name)
{
    for (enum error_kind kind = ERROR_UNCLASSIFIED + 1; kind < ERROR_KIND_COUNT; kind++) {
        cr_assert_not_null(error_kind_get_name(kind), "kind %d", kind);
        for (enum error_kind other = ERROR_UNCLASSIFIED + 1; other < kind; other++)
            cr_expect_str_neq(error_kind_get_name(kind), error_kind_get_name(other));
    }
}

Test(error, the_kind_survives_wrapping_and_diagnostics_but_not_replacement)
{
    autoerror struct error err = {0};
    errno = ENOSPC;
    error_errno(&err, "cannot write");
    error_wrap(&err, "saving");
    cr_expect_str_eq(error_get_kind_name(&err), "storage");

    autodiagnostics struct diagnostics diagnostics = {0};
    diagnose_error(&diagnostics, &err);
    diagnostic_to_error(&diagnostics.items[0], &err);
    cr_expect_eq(err.kind, ERROR_STORAGE);
    error_status(&err, STATUS_INTERRUPTED);
    cr_expect_str_eq(error_get_kind_name(&err), "interrupted");

    error_set(&err, "cannot write: No space left on device");
    cr_expect_str_eq(error_get_kind_name(&err), "failed");
}

Test(error, an_agent_cannot_report_a_failure_of_the_controller)
{
    cr_expect_eq(error_kind_from_agent(ERROR_WORKING_DIRECTORY), ERROR_WORKING_DIRECTORY);
    cr_expect_eq(error_kind_from_agent(ERROR_STORAGE), ERROR_UNCLASSIFIED);
    cr_expect_eq(error_kind_from_agent(-1), ERROR_UNCLASSIFIED);
    cr_expect_eq(error_kind_from_agent(ERROR_KIND_COUNT), ERROR_UNCLASSIFIED);
}

Test(error, a_node_is_named_once)
{
    autoerror struct error err = {0};
    error_set(&err, "node10 refused");
    error_wrap_node(&err, "node1");
    error_wrap_node(&err, "node1");
    cr_expect_str_eq(err.message, "node1: node10 refused");
    cr_expect_str_eq(err.message + err.node_prefix_length, "node10 refused");
}
