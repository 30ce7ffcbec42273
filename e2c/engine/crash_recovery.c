#include "crash_recovery.h"

#include "user_index.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/record/record.h"
#include "e2c/report/report.h"

#include <unistd.h>

static void mark_abandoned_runs(const struct state *state)
{
    autoerror struct error ignored = {0};
    autofree char *current = state_get_result_directory(state);
    autofree char *latest = result_find_latest_run(state->directory, &ignored);
    if (current)
        (void)result_mark_abandoned(current, report_write_or_warn, &ignored);
    if (latest && !text_equal(latest, current))
        (void)result_mark_abandoned(latest, report_write_or_warn, &ignored);
}

static void remove_temporary_files_of(const char *document)
{
    autoerror struct error ignored = {0};
    autofree char *directory = path_get_parent(document);
    autovalue struct value *names = directory_list(directory, &ignored);
    LIST_EACH (name, names) {
        autofree char *path = path_join(directory, value_get_text(name));
        if (text_starts_with(path, document) && text_ends_with(path, ".tmp"))
            unlink(path);
    }
}

void crash_recovery_run(const struct state *state)
{
    mark_abandoned_runs(state);
    autofree char *state_path = path_join(state->directory, ".e2c/state.json");
    autofree char *copy = user_index_get_copy_path(state->directory);
    remove_temporary_files_of(state_path);
    if (copy)
        remove_temporary_files_of(copy);
    if (!state_exists(state->directory))
        user_index_update(state->directory, nullptr, false);
}
