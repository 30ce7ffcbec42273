#include "e2c/engine/state.h"

#include "user_index.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"
#include "e2c/record/document.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char state_name[] = ".e2c/state.json";

static bool has_copy(const char *directory)
{
    autofree char *copy = user_index_get_copy_path(directory);
    return copy && path_exists(copy);
}

bool state_exists(const char *directory)
{
    autofree char *path = path_join(directory, state_name);
    return path_exists(path) || has_copy(directory);
}

struct value *state_list_directories(void)
{
    struct value *directories = value_list();
    autovalue struct value *listed = user_index_list_scenarios();
    LIST_EACH (directory, listed) {
        if (state_exists(value_get_text(directory)))
            list_add(directories, value_ref(directory));
    }
    return directories;
}

/* Returns the absolute path that a directory had, although it and some of its ancestors may be
 * gone. */
static char *resolve_deleted_path(const char *path)
{
    autoerror struct error err = {0};
    char *resolved = path_resolve(path, &err);
    if (resolved || !*path || text_equal(path, "."))
        return resolved;
    autofree char *bare = xstrdup(path);
    for (size_t end = strlen(bare); end > 1 && bare[end - 1] == '/'; end--)
        bare[end - 1] = '\0';
    autofree char *parent = path_get_parent(bare);
    autofree char *resolved_parent = resolve_deleted_path(parent);
    return resolved_parent ? path_join(resolved_parent, path_get_basename(bare)) : nullptr;
}

char *state_find_directory_or_deleted(const char *scenario_directory, struct error *err)
{
    autofree char *deleted_path = resolve_deleted_path(scenario_directory);
    return deleted_path && has_copy(deleted_path) ? STEAL(deleted_path)
                                                  : state_find_directory(scenario_directory, err);
}

char *state_find_directory(const char *scenario_directory, struct error *err)
{
    autofree char *directory = path_resolve(scenario_directory, err);
    if (directory && path_is_directory(directory))
        return STEAL(directory);
    if (directory) {
        error_set(err, "%s is not a directory", scenario_directory);
        error_hint(err, "name the directory that holds layers_services.yaml");
    } else {
        error_wrap(err, "cannot open the scenario directory");
    }
    error_status(err, STATUS_USAGE);
    return nullptr;
}

/* Returns an identifier that survives a move of `directory`, but not a copy. */
static struct value *get_directory_id(const char *directory)
{
    struct stat status;
    if (stat(directory, &status) < 0)
        return nullptr;
    return value_printf("%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
}

struct state *state_create(const char *directory)
{
    struct state *state = xcalloc(1, sizeof *state);
    state->directory = xstrdup(directory);
    state->option_storage = value_list();
    return state;
}

[[nodiscard]] static int save_lease(void *state, struct error *err)
{
    return state_write(state, err);
}

struct lease_record *state_add_lease_record(struct state *state, const struct provider *provider)
{
    struct lease_record *lease_record = xcalloc(1, sizeof *lease_record);
    lease_record->lease =
        (struct lease){.provider = provider, .save = save_lease, .save_context = state};
    *APPEND(state->lease_records, state->lease_count) = lease_record;
    return lease_record;
}

int lease_record_create_directory(const struct state *state, struct lease_record *lease_record,
                                  struct error *err)
{
    struct lease *lease = &lease_record->lease;
    if (!lease->directory)
        lease->directory = user_index_get_lease_directory(lease->id);
    if (lease->directory && directory_create(lease->directory, 0700, err) == 0)
        return 0;
    error_clear(err);
    free(lease->directory);
    lease->directory = xasprintf("%s/.e2c/leases/%s", state->directory, lease->id);
    return directory_create(lease->directory, 0700, err);
}

void state_drop_lease_record(struct state *state, struct lease_record *lease_record)
{
    size_t retained_count = 0;
    for (size_t i = 0; i < state->lease_count; i++) {
        if (state->lease_records[i] != lease_record)
            state->lease_records[retained_count++] = state->lease_records[i];
    }
    state->lease_count = retained_count;
    autoerror struct error ignored = {0};
    if (lease_record->lease.directory)
        (void)tree_remove(lease_record->lease.directory, &ignored);
    lease_record_destroy(lease_record);
}

void state_destroy(struct state *state)
{
    if (!state)
        return;
    for (size_t i = 0; i < state->lease_count; i++)
        lease_record_destroy(state->lease_records[i]);
    free(state->lease_records);
    free(state->directory);
    free(state->copied_from);
    free(state->moved_from);
    free(state->artifacts_directory);
    free(state->roles);
    free(state->result);
    value_unref(state->option_storage);
    value_unref(state->service_vars);
    free(state);
}

[[nodiscard]] static int read_fields(struct state *state, const struct value *saved,
                                     struct error *err)
{
    const char *origin = map_get_text(saved, "scenario");
    if (!origin || !value_is(map_get(saved, "leases"), VALUE_LIST))
        return error_set(err, "it lacks its scenario or leases");
    autovalue struct value *identity = get_directory_id(state->directory);
    if (!text_equal(origin, state->directory) &&
        !text_equal(value_get_text(identity), map_get_text(saved, "scenario_inode")))
        state->copied_from = xstrdup(origin);
    else if (!text_equal(origin, state->directory))
        state->moved_from = xstrdup(origin);

    state->artifacts_directory = xstrdup(map_get_text(saved, "artifacts"));
    if (options_load(&state->options, STORE_STATE, saved, state->option_storage, err) < 0)
        return -1;
    if (value_is(map_get(saved, "service_vars"), VALUE_MAP))
        state->service_vars = value_ref(map_get(saved, "service_vars"));
    for (enum phase phase = 0; phase < PHASE_COUNT; phase++)
        state->has_stopped[phase] = list_has_text(map_get(saved, "stopped"), phase_get_name(phase));
    state->roles = xstrdup(map_get_text(saved, "roles"));
    state->result = xstrdup(map_get_text(saved, "result"));
    state->may_be_shaped = map_get_bool(saved, "may_be_shaped", true);
    LIST_EACH (lease, map_get(saved, "leases")) {
        if (lease_record_from_value(state_add_lease_record(state, nullptr), lease, err) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static struct state *read_state_file(const char *directory, const char *path,
                                                   struct error *err)
{
    scoped(state) struct state *state = state_create(directory);
    autovalue struct value *saved = document_read(path, STATE_FORMAT, err);
    if (!saved && err->code == ENOENT) {
        error_clear(err);
        return STEAL(state);
    }
    if (saved && read_fields(state, saved, err) == 0)
        return STEAL(state);
    if (saved)
        error_wrap(err, "cannot use %s", path);
    if (!err->hint && !err->code)
        error_hint(err, "`e2c destroy --force` discards it, and frees nothing that it lists");
    error_status(err, STATUS_USAGE);
    return nullptr;
}

struct state *state_read(const char *directory, struct error *err)
{
    autofree char *path = path_join(directory, state_name);
    scoped(state) struct state *primary = read_state_file(directory, path, err);
    if ((primary && primary->lease_count > 0 && !primary->copied_from) || !has_copy(directory))
        return STEAL(primary);
    autofree char *copy = user_index_get_copy_path(directory);
    autoerror struct error ignored = {0};
    struct state *state = read_state_file(directory, copy, &ignored);
    if (!state)
        return STEAL(primary);
    if (!primary)
        event_warning("%s; using its copy in %s", err->message, copy);
    error_clear(err);
    return state;
}

[[nodiscard]] static int write_state_files(const struct state *state, struct error *err)
{
    autofree char *path = path_join(state->directory, state_name);
    if (state->moved_from)
        user_index_update(state->moved_from, nullptr, false);
    if (state->lease_count == 0) {
        user_index_update(state->directory, nullptr, false);
        return unlink(path) < 0 && errno != ENOENT ? error_errno(err, "cannot remove %s", path) : 0;
    }

    /* A power cut ends disposable nodes too, so only the others are worth an fsync. */
    bool durable = false;
    struct value *leases = value_list();
    for (size_t i = 0; i < state->lease_count; i++) {
        list_add(leases, lease_record_to_value(state->lease_records[i]));
        durable |= !state->lease_records[i]->lease.provider->is_disposable;
    }
    struct value *stopped = value_list();
    for (enum phase phase = 0; phase < PHASE_COUNT; phase++)
        list_add(stopped,
                 state->has_stopped[phase] ? value_string(phase_get_name(phase)) : nullptr);
    autovalue struct value *saved =
        MAP({"format", value_int(STATE_FORMAT)}, {"scenario", value_string(state->directory)},
            {"scenario_inode", get_directory_id(state->directory)},
            {"artifacts", value_string(state->artifacts_directory)},
            {"service_vars", value_ref(state->service_vars)}, {"roles", value_string(state->roles)},
            {"result", value_string(state->result)},
            {"may_be_shaped", value_bool(state->may_be_shaped)}, {"stopped", stopped},
            {"leases", leases});
    autovalue struct value *options = options_save(&state->options, STORE_STATE);
    map_update(saved, options);
    user_index_update(state->directory, saved, durable);
    autofree char *parent = path_get_parent(path);
    if (!path_exists(parent) && has_copy(state->directory))
        return 0;
    return document_write(path, saved, durable, err);
}

int state_write(const struct state *state, struct error *err)
{
    /* A write suspends the fiber, and an older state must not replace a newer one. */
    static struct semaphore writers = {.available = 1};
    semaphore_acquire(&writers);
    int result = write_state_files(state, err);
    semaphore_release(&writers);
    return result;
}

char *state_get_result_directory(const struct state *state)
{
    return state->result ? path_join(state->directory, state->result) : nullptr;
}

[[nodiscard]] static int skip_save(void *, struct error *)
{
    return 0;
}

void state_disable_saving(struct state *state)
{
    for (size_t i = 0; i < state->lease_count; i++)
        state->lease_records[i]->lease.save = skip_save;
}
