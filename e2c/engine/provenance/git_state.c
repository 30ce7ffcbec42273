#include "git_state.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/loop/process.h"
#include "e2c/record/recorder.h"

#include <string.h>

static bool is_in_repository(const char *directory)
{
    autofree char *git_path = path_join(directory, ".git");
    autofree char *parent = path_get_parent(directory);
    return path_exists(git_path) ||
           (strlen(parent) < strlen(directory) && is_in_repository(parent));
}

/* Returns git's NUL-terminated output fields, or NULL if it failed. */
static struct value *run_git(const char *directory, const struct value *settings,
                             const char *const *argv)
{
    autovalue struct value *environment =
        MAP({"GIT_OPTIONAL_LOCKS", value_string("0")}, {"GIT_NO_LAZY_FETCH", value_string("1")},
            {"GIT_ALLOW_PROTOCOL", value_string("none")},
            {"GIT_CONFIG_COUNT", value_printf("%zu", value_get_count(settings))});
    size_t number = 0;
    MAP_EACH (entry, settings) {
        map_put(environment, value_printf("GIT_CONFIG_KEY_%zu", number), value_ref(entry->key));
        map_put(environment, value_printf("GIT_CONFIG_VALUE_%zu", number++),
                value_ref(entry->value));
    }
    autobuffer struct buffer out = {0};
    autoerror struct error ignored = {0};
    if (process_run(&(struct process_request){argv, directory, environment, &out}, &ignored) != 0)
        return nullptr;
    struct value *parts = value_list();
    for (size_t offset = 0; offset < out.length; offset += strlen(out.data + offset) + 1)
        list_add(parts, value_string(out.data + offset));
    return parts;
}

/* Returns settings that disable every program that `git status` could start. */
static struct value *build_safe_settings(const char *directory)
{
    autovalue struct value *names =
        run_git(directory, nullptr,
                (const char *const[]){"git", "config", "--list", "--name-only", "-z", nullptr});
    if (!names)
        return nullptr;
    struct value *settings =
        MAP({"core.fsmonitor", value_string("")}, {"core.hooksPath", value_string("/dev/null")});
    LIST_EACH (name, names) {
        if (text_starts_with(value_get_text(name), "filter."))
            map_set(settings, value_get_text(name), value_string(""));
    }
    return settings;
}

struct value *git_read_state(const char *directory)
{
    static const char *const status[] = {"git",      "status",       "--porcelain=v2",
                                         "--branch", "--no-renames", "--ignore-submodules=dirty",
                                         "-z",       "-unormal",     nullptr};
    if (!is_in_repository(directory))
        return nullptr;
    autovalue struct value *settings = build_safe_settings(directory);
    autovalue struct value *lines = settings ? run_git(directory, settings, status) : nullptr;
    if (!lines) {
        event_debug("git did not report the state of %s", directory);
        return nullptr;
    }
    struct value *state = value_map();
    bool is_dirty = false;
    LIST_EACH (item, lines) {
        const char *line = value_get_text(item);
        if (text_starts_with(line, "# branch.oid ") && !strchr(line, '('))
            map_set(state, "commit", value_string(strrchr(line, ' ') + 1));
        else if (text_starts_with(line, "# branch.head ") && !strchr(line, '('))
            map_set(state, "branch", value_string(strrchr(line, ' ') + 1));
        else if (*line != '#')
            is_dirty |= !text_starts_with(line, "? ") || !path_is_run_output(line + 2);
    }
    map_set(state, "dirty", value_bool(is_dirty));
    return state;
}
