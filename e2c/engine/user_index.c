#include "user_index.h"

#include "e2c/base/digest.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/record/document.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static char *get_index_path(const char *part, const char *name)
{
    const char *base = getenv("XDG_STATE_HOME");
    if (base && base[0] == '/')
        return xasprintf("%s/e2c/%s/%s", base, part, name);
    const char *home = getenv("HOME");
    return home && home[0] == '/' ? xasprintf("%s/.local/state/e2c/%s/%s", home, part, name)
                                  : nullptr;
}

static char *get_entry_path(const char *part, const char *scenario_directory, const char *suffix)
{
    autoerror struct error ignored = {0};
    autofree char *sum =
        digest_hash_bytes("sha1", scenario_directory, strlen(scenario_directory), &ignored);
    autofree char *name = xasprintf("%s%s", sum, suffix);
    return get_index_path(part, name);
}

char *user_index_get_copy_path(const char *scenario_directory)
{
    return get_entry_path("reservations", scenario_directory, ".json");
}

char *user_index_get_lease_directory(const char *id)
{
    return get_index_path("leases", id);
}

[[nodiscard]] static int make_parent(const char *path, struct error *err)
{
    autofree char *parent = path_get_parent(path);
    return directory_create(parent, 0700, err);
}

void user_index_update(const char *scenario_directory, const struct value *state, bool keeps_copy)
{
    autofree char *link = get_entry_path("deployments", scenario_directory, "");
    autofree char *copy = user_index_get_copy_path(scenario_directory);
    if (!link || !copy)
        return;
    autoerror struct error err = {0};
    if (!state)
        unlink(link);
    else if (make_parent(link, &err) < 0 ||
             (symlink(scenario_directory, link) < 0 && errno != EEXIST))
        event_debug("cannot list the deployment as %s", link);

    if (state && keeps_copy && make_parent(copy, &err) == 0 &&
        document_write(copy, state, true, &err) == 0)
        return;
    unlink(copy); /* a stale copy would mislead */
    static bool has_warned;
    if (state && keeps_copy && !has_warned) {
        event_warning("%s; the nodes cannot be freed if the scenario's directory is deleted",
                      err.message);
        has_warned = true;
    }
}

static char *read_scenario_from_link(const char *path)
{
    autoerror struct error ignored = {0};
    return path_resolve(path, &ignored);
}

static char *read_scenario_from_copy(const char *path)
{
    autoerror struct error ignored = {0};
    autovalue struct value *copy =
        text_ends_with(path, ".json") ? json_file_read(path, &ignored) : nullptr;
    return xstrdup(map_get_text(copy, "scenario"));
}

static void add_scenarios(struct value *scenarios, const char *part,
                          char *(*read)(const char *path))
{
    autoerror struct error ignored = {0};
    autofree char *directory = get_index_path(part, "");
    autovalue struct value *names = directory ? directory_list(directory, &ignored) : nullptr;
    LIST_EACH (name, names) {
        autofree char *path = path_join(directory, value_get_text(name));
        autofree char *scenario = read(path);
        if (scenario && !list_has_text(scenarios, scenario))
            list_add(scenarios, value_string(scenario));
    }
}

struct value *user_index_list_scenarios(void)
{
    struct value *scenarios = value_list();
    add_scenarios(scenarios, "deployments", read_scenario_from_link);
    add_scenarios(scenarios, "reservations", read_scenario_from_copy);
    return scenarios;
}
