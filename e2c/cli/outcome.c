#include "outcome.h"

#include "running.h"

#include "e2c/base/event.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"
#include "e2c/record/results.h"

enum { OUTCOME_FORMAT = 1 };

struct deploy_outcome {
    struct value *runs;
    struct value *errors;
    struct value *error_kinds; /* one for each of `errors` */
};

static void collect_event(const char *kind, const struct value *event, void *context)
{
    struct deploy_outcome *outcome = context;
    const char *location = map_get_text(event, "place");
    if (text_equal(kind, "run_ended"))
        list_add(outcome->runs, MAP({"folder", value_ref(map_get(event, "folder"))},
                                    {"status", value_ref(map_get(event, "status"))},
                                    {"error_kind", value_ref(map_get(event, "error_kind"))},
                                    {"violations", value_ref(map_get(event, "violations"))}));
    if (text_equal(kind, "message") && text_equal(map_get_text(event, "level"), "error")) {
        list_add(outcome->errors, value_printf("%s%s%s", location ?: "", location ? ": " : "",
                                               map_get_text(event, "text")));
        list_add(outcome->error_kinds, value_string(map_get_text(event, "error_kind") ?: "failed"));
    }
}

struct deploy_outcome *outcome_start_collecting(void)
{
    struct deploy_outcome *outcome = xmalloc(sizeof *outcome);
    *outcome = (struct deploy_outcome){value_list(), value_list(), value_list()};
    event_subscribe(collect_event, outcome);
    return outcome;
}

[[nodiscard]] static int collect_rows(const struct value *runs, struct value *rows,
                                      struct error *err)
{
    LIST_EACH (run, runs) {
        scoped(results) struct results *results = results_read(map_get_text(run, "folder"), err);
        if (!results)
            return -1;
        LIST_EACH (row, results->rows) {
            if (!text_equal(map_get_text(run, "status"), "ok"))
                map_set(row, "status", value_string("failed"));
            list_add(rows, value_ref(row));
        }
    }
    return 0;
}

/* Keys the results by name, or by CONFIGURATION/NAME if there are several configurations. */
static struct value *index_results(const struct value *summary)
{
    bool has_several = false;
    LIST_EACH (item, summary)
        has_several |= !text_equal(map_get_text(item, "configuration"),
                                   map_get_text(list_get(summary, 0), "configuration"));
    struct value *results = value_map();
    LIST_EACH (item, summary) {
        const char *configuration = has_several ? map_get_text(item, "configuration") : "";
        map_put(results,
                value_printf("%s%s%s", configuration, *configuration ? "/" : "",
                             map_get_text(item, "name")),
                value_ref(item));
    }
    return results;
}

static const char *get_status_name(int status, const struct error *err)
{
    int code = status < 0 ? (int)err->status : status;
    return status == STATUS_OK ? "ok" : code >= STATUS_INTERRUPTED ? "interrupted" : "failed";
}

int outcome_print(struct deploy_outcome *outcome, int status, struct error *err)
{
    autofree struct deploy_outcome *owned_outcome = outcome;
    event_unsubscribe(collect_event, owned_outcome);
    autovalue struct value *rows = value_list();
    autoerror struct error read_error = {0};
    if (collect_rows(owned_outcome->runs, rows, &read_error) < 0 && status == STATUS_OK)
        status = error_copy(err, &read_error);
    if (status < 0) {
        list_add(owned_outcome->errors, value_string(err->message ?: "failed"));
        list_add(owned_outcome->error_kinds, value_string(error_get_kind_name(err)));
    }
    autovalue struct value *summary = results_summarise(&(struct results){.rows = rows});
    autovalue struct value *errors = owned_outcome->errors;
    autovalue struct value *document =
        MAP({"format", value_int(OUTCOME_FORMAT)},
            {"status", value_string(get_status_name(status, err))},
            {"errors", secret_mask_value(errors)}, {"error_kinds", owned_outcome->error_kinds},
            {"runs", owned_outcome->runs}, {"results", index_results(summary)},
            {"rows", value_ref(rows)});
    print_json(document);
    return status;
}
