/* Unpacks the archive, analyzes its accesses, obtains consent, and runs it under the access
 * policy. */
#include "consent.h"
#include "landlock.h"
#include "path_mapping.h"
#include "recorded_options.h"
#include "workspace.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"
#include "e2c/provider/visibility.h"

#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct reproduction_state {
    const struct reproduce_options *options;
    struct workspace space;
    struct provenance *recorded;
    struct recorded_options restored_options;
    struct consent consent;
    struct landlock_policy policy;
    struct value *shared_directories, *system_directories, *home_directories;
    bool uses_landlock;
    char *rerun;
};

static void reproduction_state_clear(struct reproduction_state *state)
{
    workspace_clear(&state->space);
    provenance_destroy(state->recorded);
    recorded_options_clear(&state->restored_options);
    consent_clear(&state->consent);
    landlock_policy_clear(&state->policy);
    value_unref(state->shared_directories);
    value_unref(state->system_directories);
    value_unref(state->home_directories);
    free(state->rerun);
}

[[nodiscard]] static int fill_secrets(const struct reproduction_state *state, struct error *err)
{
    struct provenance copies = *state->recorded;
    copies.scenario = state->space.scenario;
    copies.artifacts = state->space.artifacts;
    return provenance_restore_secrets(&copies, state->restored_options.file_secrets, err);
}

/* The copies get the user's own secrets and key files, which other accounts must not read. */
[[nodiscard]] static int protect_secrets(const struct reproduction_state *state, struct error *err)
{
    bool has_secrets = value_get_count(state->restored_options.file_secrets) > 0 ||
                       value_get_count(state->options->supplies) > 0;
    if (has_secrets && chmod(state->space.top, 0700) < 0)
        return error_errno(err, "cannot make %s private", state->space.top);
    return 0;
}

[[nodiscard]] static int unpack_archive(struct reproduction_state *state, struct error *err)
{
    const struct reproduce_options *options = state->options;
    struct workspace *space = &state->space;
    if (archive_unpack(options->archive, space->original, options->limits, err) < 0 ||
        !(state->recorded = provenance_open(space->original, err)))
        return -1;
    LIST_EACH (description, state->recorded->missing)
        event_note("the archive says: %s", value_get_text(description) ?: "");
    if (recorded_options_read(&state->restored_options, state->recorded, options, err) < 0 ||
        protect_secrets(state, err) < 0 || workspace_fill(space, state->recorded, err) < 0 ||
        workspace_restore_outside_files(space, state->recorded,
                                        state->restored_options.outside_files, err) < 0 ||
        fill_secrets(state, err) < 0 ||
        workspace_supply(space, state->recorded, options->supplies, err) < 0)
        return -1;
    struct experiment_options *experiment = &state->restored_options.options.run.experiment;
    experiment->scenario_directory = space->scenario;
    experiment->artifacts_directory = space->artifacts;
    return 0;
}

/* Some accounts have a system directory as their home, and nodes need those directories. */
static bool is_system_directory(const char *directory)
{
    static const char *const directories[] = {"/",     "/usr", "/usr/bin", "/usr/sbin", "/bin",
                                              "/sbin", "/etc", "/var",     nullptr};
    autofree char *real = realpath(directory, nullptr);
    return !real || text_is_one_of(real, directories);
}

static struct value *list_home_directories(void)
{
    const struct passwd *account = getpwuid(geteuid());
    const char *const homes[] = {"/home",
                                 account ? account->pw_dir : nullptr,
                                 getenv("HOME"),
                                 getenv("XDG_CONFIG_HOME"),
                                 getenv("XDG_DATA_HOME"),
                                 getenv("XDG_STATE_HOME")};
    struct value *directories = value_list();
    for (size_t i = 0; i < ARRAY_LEN(homes); i++) {
        autofree char *resolved =
            homes[i] && homes[i][0] == '/' ? realpath(homes[i], nullptr) : nullptr;
        if (resolved && !is_system_directory(resolved))
            list_add(directories, value_string(resolved));
    }
    return directories;
}

[[nodiscard]] static int resolve_shared_directories(struct reproduction_state *state,
                                                    struct error *err)
{
    LIST_EACH (word, state->options->shared_directories) {
        autofree char *expanded = path_expand_home(value_get_text(word));
        autofree char *path = path_resolve(expanded, err);
        if (!path)
            return error_wrap(err, "--share");
        if (!path_is_directory(path) || strchr(path, '\n'))
            return error_set(
                err, "--share takes a directory with no line break in its path, not '%s'", path);
        if (text_equal(path, "/")) {
            error_set(err, "--share cannot share the root directory");
            return error_hint(err, "--trust runs the archive unconfined");
        }
        list_add(state->shared_directories, value_string(path));
    }
    return 0;
}

static void confine_nodes(const struct reproduction_state *state)
{
    autofree char *hidden = text_join(state->home_directories, "\n");
    autofree char *shared = text_join(state->shared_directories, "\n");
    setenv(HIDDEN_DIRECTORIES_VARIABLE, hidden, true);
    setenv(SHARED_DIRECTORIES_VARIABLE, shared, true);
    setenv(CONFINED_VARIABLE, state->options->is_trusted ? "" : "1", true);
}

/* Returns PATH without the directories that a confined program cannot execute from. */
static char *get_search_path(const struct reproduction_state *state)
{
    autovalue struct value *entries = text_split(getenv("PATH") ?: "/usr/bin:/bin", ':');
    autovalue struct value *usable = value_list();
    LIST_EACH (entry, entries) {
        autofree char *path = realpath(value_get_text(entry), nullptr);
        if (state->options->is_trusted ||
            (path && (path_is_within_any(path, state->system_directories) ||
                      path_is_within_any(path, state->shared_directories))))
            list_add(usable, value_ref(entry));
    }
    return text_join(usable, ":");
}

static bool uses_disposable_nodes(const struct reproduction_state *state)
{
    autofree char *name = text_to_lower(state->options->provider ?: "local");
    const struct provider *provider = provider_find(name);
    return provider && provider->is_disposable;
}

/* Paths in these are relative to a working directory that is about to change. */
static void make_path_variables_absolute(void)
{
    static const char *const names[] = {"E2C_NODES_DIR", "E2C_CACHE_DIR", "TMPDIR"};
    autofree char *current = getcwd(nullptr, 0);
    for (size_t i = 0; current && i < ARRAY_LEN(names); i++) {
        const char *value = getenv(names[i]);
        autofree char *path = value && *value ? path_join(current, value) : nullptr;
        if (path)
            setenv(names[i], path, true);
    }
}

[[nodiscard]] static int enter_workspace(struct reproduction_state *state, struct error *err)
{
    const struct workspace *space = &state->space;
    make_path_variables_absolute();
    confine_nodes(state);
    /* The scenario must neither read the user's plugins nor get them in place of the built-in
     * ones. */
    unsetenv("E2C_SERVICES_PATH");
    setenv("XDG_DATA_HOME", space->state, true);
    /* A reservation must stay on the user's own list, where `e2c status` finds it after a kill. */
    state->consent.is_on_testbed = !uses_disposable_nodes(state);
    if (!state->consent.is_on_testbed)
        setenv("XDG_STATE_HOME", space->state, true);
    else
        event_note("on %s, tasks can read whatever your account there can",
                   state->options->provider);
    const char *seed = map_get_text(state->recorded->record, "seed");
    if (seed)
        setenv("E2C_SEED", seed, true);
    if (!map_get(state->restored_options.variables, "HOME"))
        map_set(state->restored_options.variables, "HOME", value_string(space->home));
    return chdir(space->home) < 0 ? error_errno(err, "cannot enter %s", space->home) : 0;
}

static void apply_landlock(struct reproduction_state *state)
{
    autoerror struct error err = {0};
    state->uses_landlock = false;
    state->consent.is_landlocked = landlock_restrict_controller(&state->policy, &err) == 0;
    if (state->consent.is_landlocked)
        event_debug("Landlock keeps the controller within %s", state->space.top);
    else
        event_note("only e2c's own checks confine the scenario: %s", err.message);
}

static void on_nodes_acquired(struct reproduction_state *state, const char *status)
{
    if (state->uses_landlock && text_equal(status, "ok"))
        apply_landlock(state);
    else if (state->consent.is_landlocked && text_equal(status, "failed"))
        event_note("under Landlock a lost node cannot be replaced; with --ask or --trust it can");
}

static void on_run_event(const char *kind, const struct value *event, void *context)
{
    struct reproduction_state *state = context;
    if (text_equal(kind, "step_ended") && text_equal(map_get_text(event, "step"), "nodes"))
        on_nodes_acquired(state, map_get_text(event, "status"));
    bool is_start = text_equal(kind, state->recorded->is_sweep ? "sweep_started" : "run_started");
    if (is_start && !state->rerun)
        state->rerun = xstrdup(map_get_text(event, "folder"));
}

[[nodiscard]] static int analyze_access(struct reproduction_state *state, struct error *err)
{
    const struct sweep_options *options = &state->restored_options.options;
    if (!state->recorded->is_sweep)
        return run_check(&options->run, err);
    autovalue struct value *plan = sweep_plan(options, err);
    return plan ? 0 : -1;
}

[[nodiscard]] static int analyze_and_run(struct reproduction_state *state, struct error *err)
{
    const struct reproduce_options *options = state->options;
    if (analyze_access(state, err) < 0 || consent_confirm(&state->consent, err) < 0)
        return -1;
    if (state->consent.runs_programs && !options->is_trusted && landlock_check_support(err) < 0) {
        error_wrap(err, "cannot confine the scenario's commands on this machine");
        error_hint(err, "--trust runs them unconfined");
        return error_status(err, STATUS_USAGE);
    }
    /* Landlock cannot be lifted for a later consent, nor for a testbed provider's own accesses. */
    state->uses_landlock = !state->consent.is_on_testbed && !options->is_trusted &&
                           !(options->asks_while_running && options->prompt);
    event_subscribe(on_run_event, state);
    int status = state->recorded->is_sweep ? run_sweep(&state->restored_options.options, err)
                                           : run_deploy(&state->restored_options.options.run, err);
    event_unsubscribe(on_run_event, state);
    if (status == STATUS_FAILED && !options->is_trusted && !state->consent.is_on_testbed)
        event_note("the scenario saw only system directories and %s; --share DIR adds another",
                   state->space.top);
    return status;
}

[[nodiscard]] static int run_confined(struct reproduction_state *state, struct error *err)
{
    const struct workspace *space = &state->space;
    autovalue struct value *reserved =
        LIST(value_string(space->original), value_string(space->state),
             value_printf("%s/.e2c", space->scenario), value_printf("%s/.e2c_env", space->top));
    [[gnu::cleanup(path_mapping_clear)]] struct path_mapping mapping =
        path_mapping_create(space, state->recorded, state->restored_options.outside_files);
    autofree char *search_path = get_search_path(state);
    const struct access_policy access_policy = {
        .directory = space->top,
        .home = space->home,
        .reserved = reserved,
        .variables = state->restored_options.variables,
        .temporary_directory = space->temporary_directory,
        .search_path = search_path,
        .spawn_confined = state->options->is_trusted ? nullptr : landlock_spawn,
        .policy = &state->policy,
        .allows = consent_allows,
        .context = &state->consent,
        .find_copies = path_mapping_find_copies,
        .path_mapping = &mapping};
    access_policy_enable(&access_policy);
    testbeds_set_consent(&state->consent, state->restored_options.user_settings);
    int status = analyze_and_run(state, err);
    testbeds_set_consent(nullptr, nullptr);
    access_policy_disable();
    return status;
}

int run_reproduce(const struct reproduce_options *options, struct reproduction *reproduction,
                  struct error *err)
{
    [[gnu::cleanup(reproduction_state_clear)]] struct reproduction_state state = {
        .options = options,
        .shared_directories = value_list(),
        .system_directories = visibility_list_system_directories(),
        .home_directories = list_home_directories()};
    if (resolve_shared_directories(&state, err) < 0)
        return error_status(err, STATUS_USAGE);
    consent_init(&state.consent, options, state.shared_directories, state.system_directories);
    state.policy = (struct landlock_policy){&state.space, &state.consent, state.system_directories,
                                            state.home_directories};
    if (workspace_create(&state.space, options->directory, err) < 0)
        return -1;
    int status = unpack_archive(&state, err) < 0 || enter_workspace(&state, err) < 0
                     ? error_status(err, STATUS_USAGE)
                     : run_confined(&state, err);
    if (status < 0 && !state.rerun)
        workspace_discard(&state.space);
    *reproduction = (struct reproduction){xstrdup(state.space.original), STEAL(state.rerun)};
    return status;
}

void reproduction_clear(struct reproduction *reproduction)
{
    free(reproduction->original);
    free(reproduction->rerun);
}
